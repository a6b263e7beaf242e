//! Our own streams, and events.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUevent, CUstream};

use super::library::Failure;
use super::{Context, DeviceSpan};
use crate::{Result, Span};

driver_calls! {
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, len: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, len: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: CUstream);
}

const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;

/// What a query has said.
fn is_ready(answer: Result<(), Failure>) -> Result<bool> {
    match answer {
        Err(Failure { code: Failure::NOT_READY, .. }) => Ok(false),
        answer => Ok(answer.map(|()| true)?),
    }
}

/// A stream of ours, which waits for no other. Dropping it waits for its work.
pub struct Queue {
    raw: CUstream,
    context: Context,
}

// SAFETY: any thread may use a stream.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Queue {
    /// With no work yet.
    pub fn new(context: Context) -> Result<Self> {
        let (_entered, mut raw) = (context.enter()?, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { cuStreamCreate(&mut raw, STREAM_NON_BLOCKING) }?;
        Ok(Self { raw, context })
    }

    pub(super) fn raw(&self) -> CUstream {
        self.raw
    }

    /// The one that it was made in.
    pub fn context(&self) -> Context {
        self.context
    }

    pub(super) fn enqueue(
        &self,
        len: usize,
        call: impl FnOnce(usize) -> Result<(), Failure>,
    ) -> Result<()> {
        if len > 0 {
            let _entered = self.context.enter()?;
            call(len)?;
        }
        Ok(())
    }

    /// Starts copying as much of `from` as fits. Unless that is [`Pinned`](super::Pinned), this may block.
    ///
    /// # Safety
    /// Both must stay valid until the queue has got through the copy.
    pub unsafe fn upload(&self, to: DeviceSpan, from: Span) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.enqueue(to.len.min(from.len), |len| unsafe {
            cuMemcpyHtoDAsync_v2(to.at, from.at.cast(), len, self.raw)
        })
    }

    /// The same, from the device.
    ///
    /// # Safety
    /// As for `upload`.
    pub unsafe fn download(&self, to: Span, from: DeviceSpan) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.enqueue(to.len.min(from.len), |len| unsafe {
            cuMemcpyDtoHAsync_v2(to.at.cast(), from.at, len, self.raw)
        })
    }

    /// The same, within a device or between two.
    ///
    /// # Safety
    /// As for `upload`, and they must not overlap.
    pub unsafe fn copy(&self, to: DeviceSpan, from: DeviceSpan) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.enqueue(to.len.min(from.len), |len| unsafe {
            cuMemcpyDtoDAsync_v2(to.at, from.at, len, self.raw)
        })
    }

    /// Makes `event`, which is of the same context, stand for all the work so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { event.record(self.raw) }
    }

    /// Waits for all the work so far.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is ours.
        Ok(unsafe { cuStreamSynchronize(self.raw) }?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and is not used again.
        self.context.clean_up(|| unsafe {
            cuStreamSynchronize(self.raw).and(cuStreamDestroy_v2(self.raw))
        });
    }
}

/// A point in a stream's work.
pub struct Event {
    raw: CUevent,
    context: Context,
}

// SAFETY: any thread may use an event.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    /// It is done until it has been recorded.
    pub fn new(context: Context) -> Result<Self> {
        let (_entered, mut raw) = (context.enter()?, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe { cuEventCreate(&mut raw, EVENT_DISABLE_TIMING) }?;
        Ok(Self { raw, context })
    }

    /// # Safety
    /// `stream` must be live.
    pub(super) unsafe fn record(&self, stream: CUstream) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: passed on from the caller, and the event is ours.
        Ok(unsafe { cuEventRecord(self.raw, stream) }?)
    }

    /// Whether its stream has got there. After an error, the context does no more work.
    pub fn is_done(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the event is ours.
        is_ready(unsafe { cuEventQuery(self.raw) })
    }

    /// Waits until it has.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the event is ours.
        Ok(unsafe { cuEventSynchronize(self.raw) }?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.context.clean_up(|| unsafe { cuEventDestroy_v2(self.raw) });
    }
}
