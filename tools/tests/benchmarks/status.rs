//! `fishplate status`, in a network namespace that holds only the test's own job.

use std::process::Command;

use crate::support::*;

/// What `script` prints there, with the command as `$0`.
fn alone(script: &str) -> Ended {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; {script}");
    let namespaces = ["--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"];
    let ended =
        finish(Command::new("unshare").args(namespaces).args(["sh", "-ec", &script, FISHPLATE]));
    assert_eq!(ended.status, Some(0), "{ended:?}");
    ended
}

#[test]
fn no_job_is_no_error() {
    assert!(alone(r#""$0" status"#).stdout.contains("None."));
    assert!(rows(&alone(r#""$0" status --json"#).json()).is_empty());
}

/// The job ends with the namespace.
#[test]
fn a_job_with_a_stopped_rank_0_is_shown() {
    let ended = alone(
        r#""$0" run -n 3 -- "$0" barrier -n 100000000 >/dev/null 2>&1 &
        for try in $(seq 600); do
            process=$("$0" status | awk '$1 == "0" && /barrier/ { print $3 }')
            [ -z "$process" ] || break
            sleep 0.1
        done
        kill -STOP "$process"
        "$0" status >&2 & "$0" status --json; wait $!"#,
    );
    let report = ended.json();
    let [job] = rows(&report) else { panic!("{report}") };
    let ranks = job["ranks"].as_array().unwrap();
    let states = Vec::from_iter(ranks.iter().map(|rank| rank["state"].as_str().unwrap()));
    assert_eq!(states, ["not answering", "waiting", "waiting"], "{job}");
    assert_eq!(
        (&ranks[1]["operation"], &ranks[1]["rails"][0]["name"]),
        (&"barrier".into(), &"shm".into())
    );
    assert!(ended.stderr.contains("is stuck: rank 0 is not answering"), "{ended:?}");
}
