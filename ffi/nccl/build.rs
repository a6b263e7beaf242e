//! Links the plugin as `src/reload.rs` needs it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Unlike a RUNPATH, an RPATH is searched before LD_LIBRARY_PATH, where another plugin may lie.
    println!(
        "cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,--disable-new-dtags,-rpath,$ORIGIN/fishplate"
    );
}
