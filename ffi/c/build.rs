//! Gives the shared library its soname.

use std::path::PathBuf;

/// The number rises when a program that was linked against the last release could no longer run.
const SONAME: &str = "libfishplate.so.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The library's threads may outlast a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME},-z,nodelete");

    // A program that is linked against cargo's folder looks there for the soname. Installing does not need this.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let builds = out.ancestors().find(|folder| folder.ends_with("build"));
    if let Some(builds) = builds {
        let _ = std::os::unix::fs::symlink("libfishplate.so", builds.with_file_name(SONAME));
    }
}
