//! Rules that hold for every function of the header, checked from its text so that no new one is missed.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

use crate::artifacts::output_of;
use crate::{BUILT, in_package, run, scratch_file};

struct Function {
    name: String,
    result: String,
    /// Their types.
    parameters: Vec<String>,
    comment: String,
}

fn header() -> String {
    std::fs::read_to_string(in_package("include/fishplate.h")).unwrap()
}

/// Splits `const char *name` before its name.
fn split_declaration(text: &str) -> (&str, &str) {
    let (kind, name) = text.split_at(text.rfind([' ', '*']).map_or(0, |at| at + 1));
    (kind.trim(), name)
}

fn functions() -> Vec<Function> {
    let header = header();
    let (_, body) = header.split_once("extern \"C\" {").unwrap();
    let parse = |paragraph: &str| {
        let (comment, code): (Vec<_>, Vec<_>) =
            paragraph.lines().partition(|it| it.starts_with("//"));
        let code = code.join(" ");
        let (head, parameters) = code.trim().strip_suffix(");")?.split_once('(')?;
        let (result, name) = split_declaration(head);
        let parameters = parameters.split(',').filter(|it| *it != "void");
        Some(Function {
            name: name.to_owned(),
            result: result.to_owned(),
            parameters: parameters.map(|it| split_declaration(it).0.to_owned()).collect(),
            comment: comment.join("").replace("//", ""),
        })
    };
    body.split("\n\n").filter_map(parse).collect()
}

#[test]
fn the_library_exports_the_headers_functions_and_nothing_else() {
    let library = BUILT.library_folder.join("libfishplate.so");
    let symbols = output_of(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(library));
    let declared = BTreeSet::from_iter(functions().into_iter().map(|function| function.name));
    assert_eq!(BTreeSet::from_iter(symbols.lines().map(str::to_owned)), declared);
    assert!(declared.iter().all(|name| name.starts_with("fishplate_")));
}

/// The head of the header speaks for all collectives, and one may be described as another.
#[test]
fn every_comment_says_which_threads_may_call() {
    let is_silent = |function: &&Function| {
        let is_like_a_collective =
            function.comment.starts_with(" As `") && function.parameters[0].contains("_group");
        !is_like_a_collective
            && !["thread", "collective"].iter().any(|it| function.comment.contains(it))
    };
    let all = functions();
    assert_eq!(Vec::from_iter(all.iter().filter(is_silent).map(|it| &it.name)), [""; 0]);
}

/// Each handle parameter in turn is null and then stale, while the call's other arguments are as sound as can be.
#[test]
fn every_function_refuses_null_and_stale_handles() {
    let header = header();
    let handle_in = |kind: &str| {
        let name = kind.strip_suffix(" *")?.rsplit(' ').next()?;
        header.contains(&format!("typedef struct {name} {name};")).then(|| name.to_owned())
    };
    let mut calls = String::new();
    for Function { name, result, parameters, .. } in functions() {
        let handles =
            parameters.iter().enumerate().filter_map(|(at, it)| Some((at, handle_in(it)?)));
        for (tested, handle) in handles {
            // A join takes a null domain for a fresh one.
            let takes_null = name.contains("join") && handle == "fishplate_domain";
            for (bad, text) in [(format!("stale.{handle}"), "stale"), ("NULL".to_owned(), "null")] {
                let argument = |(index, kind): (usize, &String)| match handle_in(kind) {
                    _ if index == tested => bad.clone(),
                    Some(other) => format!("live.{other}"),
                    None if kind.contains("rendezvous") => "NULL".to_owned(),
                    None if kind.contains("_key") && kind.contains("const") => "&key".to_owned(),
                    None if kind.contains("listen_handle") && kind.contains("const") => {
                        "&handle".to_owned()
                    }
                    None if kind == "const char *" => "\"allreduce\"".to_owned(),
                    None if kind.ends_with('*') => "scratch()".to_owned(),
                    None if kind.starts_with("fishplate_") => format!("SOME({kind})"),
                    None => "0".to_owned(),
                };
                let arguments =
                    Vec::from_iter(parameters.iter().enumerate().map(argument)).join(", ");
                let call = format!("{name}({arguments})");
                match result.as_str() {
                    _ if takes_null && text == "null" => Ok(()),
                    "enum fishplate_status" => writeln!(calls, "REFUSED({call}, \"is {text}\");"),
                    _ if name == "fishplate_rank" => {
                        writeln!(calls, "CHECK({call} == UINT32_MAX);")
                    }
                    _ => writeln!(calls, "CHECK(!{call});"),
                }
                .unwrap();
            }
        }
    }
    assert!(calls.lines().count() > 200, "{calls}");
    std::fs::write(scratch_file("calls.inc"), calls).unwrap();
    run("handles", &[1]);
}
