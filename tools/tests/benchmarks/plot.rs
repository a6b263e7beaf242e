//! `fishplate plot`. Python's XML parser reads the pictures.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::*;

/// The tag and the text of every element.
fn elements(svg: &Path) -> Vec<(String, String)> {
    let script = "import json, sys, xml.etree.ElementTree as tree
print(json.dumps([(it.tag.split('}')[1], it.text or '') for it in tree.parse(sys.argv[1]).iter()]))";
    serde_json::from_value(finish(Command::new("python3").args(["-c", script]).arg(svg)).json())
        .unwrap()
}

fn texts(elements: &[(String, String)], tag: &str) -> Vec<String> {
    elements.iter().filter(|(it, _)| it == tag).map(|(_, text)| text.clone()).collect()
}

#[test]
fn each_kind_of_report_is_drawn() {
    let folder = folder();
    for (name, line) in [
        ("lat.json", "send-lat --local -s 64 -n 5"),
        ("bw.json", "write-bw --local -s 4K -n 5"),
        ("sweep.json", "reduce --local 2 -b 8 -e 32 -f 2 -r all -N 2 -J theirs.json"),
    ] {
        let ended = finish(fishplate(line).arg("--json").current_dir(&folder));
        fs::write(folder.join(name), ended.stdout).unwrap();
    }
    let ended = finish(
        fishplate("plot lat.json bw.json sweep.json theirs.json -o all.svg").current_dir(&folder),
    );
    assert_eq!(ended.status, Some(0), "{ended:?}");
    let elements = elements(&folder.join("all.svg"));
    assert_eq!(texts(&elements, "circle").len(), 1 + 1 + 2 * (2 * 2 * 3));
    for label in ["Latency (µs)", "sweep: reduce, 2 ranks, shm, root 1", "theirs: 2 ranks, root 0"]
    {
        assert!(texts(&elements, "text").iter().any(|it| it == label), "{label}: {elements:?}");
    }
}

#[test]
fn a_users_text_stays_text_and_units_are_converted() {
    let (folder, markup) = (folder(), "<script>alert(\"&amp;\")</script> ]]> é");
    let row = json!({ "size_bytes": 2048.0, "average_mib_per_sec": 1000.0 });
    let lacking = json!({ "size": 4096, "bus_bw": "nan" });
    let report = json!({ "command": markup, "setup": { "rail": "\u{1}\u{ffff}" }, "results": [row, lacking] });
    fs::write(folder.join("<a>&.json"), report.to_string()).unwrap();
    let draw = |line: &str, words: &[&str]| {
        let ended = finish(fishplate(line).args(words).current_dir(&folder));
        assert_eq!(ended.status, Some(0), "{ended:?}");
        elements(&folder.join("out.svg"))
    };
    let named = draw("plot <a>&.json -o out.svg", &["--title", markup, "--label", markup]);
    assert_eq!(texts(&named, "text").iter().filter(|text| *text == markup).count(), 2, "{named:?}");
    let elements = draw("plot <a>&.json <a>&.json -o out.svg", &[]);
    let all = texts(&elements, "text");
    assert_eq!(all.last(), Some(&format!("<a>&: {markup}, \u{fffd}\u{fffd}")));
    assert_eq!(texts(&elements, "script"), [""; 0]);
    assert_eq!(texts(&elements, "title"), ["2 KiB: 1.049 GB/s"; 2]);
}

#[test]
fn what_cannot_be_drawn_is_explained_and_nothing_is_written() {
    let folder = folder();
    for (text, output, cause) in [
        ("# a table", "out.svg", "--json"),
        ("[]", "out.svg", "no benchmark's report"),
        (r#"{"results": [], "error": "no server"}"#, "out.svg", "no server"),
        (r#"{"results": [7, {"size_bytes": 8, "median_usec": -1}]}"#, "out.svg", "no figures"),
        (r#"{"results": [{"size": 8, "time": "n/a"}]}"#, "out.svg", "`time` is \"n/a\""),
        (r#"{"results": [{"size_bytes": 8, "median_usec": 1}]}"#, "./in.json", "overwrite"),
    ] {
        fs::write(folder.join("in.json"), text).unwrap();
        finish(fishplate("plot in.json -o").arg(output).current_dir(&folder)).assert_failed(cause);
        assert_eq!(fs::read_to_string(folder.join("in.json")).unwrap(), text);
        assert!(!folder.join("out.svg").exists());
    }
}
