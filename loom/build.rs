//! The product's files have tiny rings under this setting, so that a few messages wrap around them.

fn main() {
    println!("cargo::rustc-cfg=loom");
    println!("cargo::rerun-if-changed=build.rs");
}
