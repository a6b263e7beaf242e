//! The committed header is what the pinned cbindgen makes of the sources, and strict compilers accept it.

use std::path::{Path, PathBuf};
use std::process::Command;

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

#[test]
fn the_header_is_current_and_compiles_as_c_and_cpp() {
    let (header, generated) = (in_package("include/fishplate.h"), generate());
    if std::env::var_os("FISHPLATE_WRITE_HEADER").is_some_and(|value| value == "1") {
        std::fs::write(&header, &generated).unwrap();
    }
    let committed = std::fs::read_to_string(&header).unwrap();
    assert!(committed == generated, "fishplate.h differs from the sources: run `make header`");

    for (compiler, language, standard) in
        [("cc", "c", "-std=c99"), ("cc", "c", "-std=c11"), ("c++", "c++", "-std=c++17")]
    {
        let status = Command::new(compiler)
            .args(["-x", language, standard, "-fsyntax-only"])
            .args(["-Wall", "-Wextra", "-Wpedantic", "-Werror"])
            .arg(&header)
            .status();
        assert!(status.unwrap().success(), "fishplate.h does not compile with {standard}");
    }
}
