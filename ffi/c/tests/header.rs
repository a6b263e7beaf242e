//! The committed header is what the pinned cbindgen makes of the sources, and strict compilers accept it
//! and the examples of the docs.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// An example may ignore a parameter, and its `main` has been renamed.
const LENIENCY: &str = r#"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wreturn-type"
"#;

fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn generate() -> String {
    let config = cbindgen::Config::from_file(in_package("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(in_package("src/lib.rs"));
    let mut text = Vec::new();
    builder.generate().unwrap().write(&mut text);
    String::from_utf8(text).unwrap()
}

#[track_caller]
fn assert_compiles(standard: &str, source: &str) {
    let (compiler, language) = if standard.contains("++") { ("c++", "c++") } else { ("cc", "c") };
    let mut compiler = Command::new(compiler)
        .args(["-x", language, &format!("-std={standard}"), "-fsyntax-only", "-", "-I"])
        .arg(in_package("include"))
        .args(["-Wall", "-Wextra", "-Wpedantic", "-Werror"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success(), "it does not compile as {standard}");
}

#[test]
fn the_header_is_current_and_compiles_as_c_and_cpp() {
    let (header, generated) = (in_package("include/fishplate.h"), generate());
    if std::env::var_os("FISHPLATE_WRITE_HEADER").is_some_and(|value| value == "1") {
        std::fs::write(&header, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(&header).unwrap();
    assert!(committed == generated, "fishplate.h differs from the sources: run `make header`");

    for standard in ["c99", "c11", "c++17"] {
        assert_compiles(standard, &committed);
    }
}

/// The blocks of one language make one file, in which each may have a `main`.
#[test]
fn the_examples_of_the_docs_compile() {
    let pages =
        std::fs::read_dir(in_package("../../docs")).unwrap().map(|page| page.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let pages = pages.chain([in_package("../../README.md")]);
    let text = String::from_iter(pages.map(|page| std::fs::read_to_string(page).unwrap()));
    for (language, standard, header) in
        [("c", "c99", "fishplate.h"), ("cpp", "c++17", "fishplate.hpp")]
    {
        let opening = format!(
            "```{language}
"
        );
        let blocks = text.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap());
        let blocks = blocks
            .enumerate()
            .map(|(index, block)| block.replace("int main(", &format!("int main_{index}(")));
        let blocks = Vec::from_iter(blocks);
        assert!(blocks.len() > 1, "the docs have no {language}");
        assert_compiles(standard, &format!("#include <{header}>{LENIENCY}{}", blocks.concat()));
    }
}
