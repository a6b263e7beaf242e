//! Memory of our own. Freeing it may wait for all work on its GPU.

use std::ffi::{c_uint, c_void};

use super::{Context, DeviceSpan};
use crate::{Result, Span};

driver_calls! {
    cuMemHostAlloc(at: *mut *mut c_void, len: usize, flags: c_uint);
    cuMemFreeHost(at: *mut c_void);
    cuMemAlloc_v2(at: *mut u64, len: usize);
    cuMemFree_v2(at: u64);
}

const HOST_ALLOC_PORTABLE: c_uint = 1;

/// Host memory that GPUs copy to and from while the processor does something else.
pub struct Pinned {
    span: Span,
    context: Context,
}

impl Pinned {
    /// Its contents are undefined.
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        let (_entered, mut at) = (context.enter()?, std::ptr::null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { cuMemHostAlloc(&mut at, bytes.max(1), HOST_ALLOC_PORTABLE) }?;
        Ok(Self { span: Span { at: at.cast(), len: bytes }, context })
    }

    /// All of it.
    pub fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the memory is ours.
        self.context.clean_up(|| unsafe { cuMemFreeHost(self.span.at.cast()) });
    }
}

/// Device memory that other processes can open.
pub struct DeviceBuffer {
    at: u64,
    len: usize,
    context: Context,
}

impl DeviceBuffer {
    /// Its contents are undefined.
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        let (_entered, mut at) = (context.enter()?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { cuMemAlloc_v2(&mut at, bytes.max(1)) }?;
        Ok(Self { at, len: bytes, context })
    }

    /// All of it.
    pub fn span(&self) -> DeviceSpan {
        DeviceSpan::within(self.context, self.at, self.len)
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours.
        self.context.clean_up(|| unsafe { cuMemFree_v2(self.at) });
    }
}
