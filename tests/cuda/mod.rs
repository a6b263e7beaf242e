//! The stand-in CUDA driver of this folder (see `driver.h`), for any test crate.
//!
//! With `FISHPLATE_TEST_GPU=real`, tests use the host's own driver instead, and need neither these sources nor a
//! compiler.

#![allow(dead_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

/// Tells a child that its parent has built the stand-in, and where.
const FOLDER: &str = "FISHPLATE_TEST_STAND_IN";
const RTLD_LAZY_NOLOAD: i32 = 5;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

pub fn is_real() -> bool {
    env::var_os("FISHPLATE_TEST_GPU").is_some_and(|value| value == "real")
}

/// What a child process needs in its environment to find the driver.
pub fn variables() -> Vec<(String, String)> {
    if is_real() {
        return Vec::new();
    }
    let folder = folder().display().to_string();
    let others = env::var("LD_LIBRARY_PATH").map_or(String::new(), |path| format!(":{path}"));
    vec![("LD_LIBRARY_PATH".into(), format!("{folder}{others}")), (FOLDER.into(), folder)]
}

/// As `variables`, and Soft-RoCE can register the stand-in's memory (see `gpudirect.c`).
pub fn gpudirect_variables() -> Vec<(String, String)> {
    let preload = (!is_real()).then(|| folder().join("libcuda.so.1").display().to_string());
    variables().into_iter().chain(preload.map(|path| ("LD_PRELOAD".into(), path))).collect()
}

/// Where the stand-in is. It is built if its sources have changed.
pub fn folder() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| env::var_os(FOLDER).map_or_else(build, PathBuf::from))
}

fn build() -> PathBuf {
    let mut places =
        Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|it| it.join("tests/cuda"));
    let sources = places.find(|it| it.join("driver.h").exists()).expect("the stand-in's sources");
    let mut files = Vec::from_iter(fs::read_dir(sources).unwrap().map(|it| it.unwrap().path()));
    files.sort();
    let mut hasher = DefaultHasher::new();
    files.iter().for_each(|file| fs::read(file).ok().hash(&mut hasher));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cuda-{:x}", hasher.finish()));
    if !folder.exists() {
        // Another test binary may be doing the same.
        let draft = folder.with_extension(std::process::id().to_string());
        fs::create_dir_all(&draft).unwrap();
        let status = Command::new(env::var_os("CC").unwrap_or("cc".into()))
            .args(["-shared", "-fPIC", "-pthread", "-O1", "-g", "-Wall", "-Wextra", "-Werror"])
            .args(["-Wl,-soname,libcuda.so.1", "-Wl,-z,nodelete", "-o"])
            .arg(draft.join("libcuda.so.1"))
            .args(files.iter().filter(|file| file.extension().is_some_and(|it| it == "c")))
            .arg("-lm")
            .status();
        assert!(status.expect("a C compiler").success(), "the stand-in does not compile");
        // cudarc tries this name first.
        std::os::unix::fs::symlink("libcuda.so.1", draft.join("libcuda.so")).unwrap();
        if fs::rename(&draft, &folder).is_err() {
            fs::remove_dir_all(draft).unwrap();
        }
    }
    folder
}

/// A function of the driver, if this process has loaded one that has it.
pub fn function(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: both names are C strings.
    unsafe {
        let library = dlopen(c"libcuda.so.1".as_ptr(), RTLD_LAZY_NOLOAD);
        (!library.is_null()).then(|| dlsym(library, name.as_ptr())).filter(|it| !it.is_null())
    }
}

/// How often this process has called a function, or one of `bytes up`, `bytes down` (both through pinned memory),
/// `bytes across`, `bytes pinned` and `handles open`. A real driver does not say.
pub fn count(name: &str) -> Option<u64> {
    type Count = unsafe extern "C" fn(*const c_char) -> u64;
    let (count, name) = (function(c"stand_in_count")?, CString::new(name).unwrap());
    // SAFETY: that is its signature in `driver.c`.
    Some(unsafe { std::mem::transmute::<*mut c_void, Count>(count)(name.as_ptr()) })
}

/// Makes the stand-in behave as after a kernel's fault.
pub fn break_device() {
    let found = function(c"stand_in_break").expect("only the stand-in can be broken");
    // SAFETY: that is its signature in `contexts.c`.
    unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn()>(found)() }
}
