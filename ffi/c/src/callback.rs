//! What the caller's functions are given, and what they give back.

use std::ffi::{c_int, c_void};

use fishplate::{Error, ErrorKind, Result};

/// The caller's pointer, which any thread may hand back to it.
#[derive(Clone, Copy)]
pub(crate) struct Context(usize);

impl Context {
    pub fn new(context: *mut c_void) -> Self {
        Self(context.expose_provenance())
    }

    pub fn get(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

pub(crate) fn succeeded(code: c_int, function: &str, kind: ErrorKind) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    Err(Error::new(kind, format_args!("{function} failed, and returned {code}")))
}
