//! The caller's streams.

use std::ffi::{c_int, c_void};

use cudarc::driver::sys::{CUcontext, CUstream};

use super::{Context, Entered, Event};
use crate::{Error, Result};

driver_calls! {
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_int);
}

/// A stream of the caller's, for the length of one call. The default streams are those of the calling thread.
#[derive(Clone, Copy, Debug)]
pub struct Stream(CUstream);

impl Stream {
    /// A `CUstream` or a `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    /// It must be live whenever the result is used.
    pub unsafe fn from_raw(raw: *mut c_void) -> Self {
        Self(raw.cast())
    }

    /// Only a default stream on a thread with no context has none.
    pub fn context(self) -> Result<Option<Context>> {
        super::library::start()?;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the stream is live, and so is its context. The pointer is to a local.
        unsafe {
            cuStreamGetCtx(self.0, &mut raw).ok().map(|()| Context::from_raw(raw)).transpose()
        }
    }

    /// A default stream on a thread with no context is taken to be `fallback`'s.
    fn enter(self, fallback: Context) -> Result<(Context, Entered)> {
        let (context, mut is_capturing) = (self.context()?.unwrap_or(fallback), 0);
        // SAFETY: the stream is live, and the pointer is to a local.
        unsafe {
            let entered = context.enter()?;
            cuStreamIsCapturing(self.0, &mut is_capturing)?;
            match is_capturing {
                0 => Ok((context, entered)),
                _ => Err(Error::invalid(
                    "the CUDA stream is capturing a graph, which communication cannot be part of",
                )),
            }
        }
    }

    /// An event for all that new work on it would wait for, unless that is done.
    pub fn mark(self, fallback: Context) -> Result<Option<Event>> {
        let (context, _entered) = self.enter(fallback)?;
        // A query of an idle stream may overlook the work of the legacy default stream, which an event waits for.
        let event = Event::new(context)?;
        // SAFETY: the stream is live.
        unsafe { event.record(self.0) }?;
        Ok((!event.is_done()?).then_some(event))
    }

    /// Waits for the same.
    pub fn synchronize(self, fallback: Context) -> Result<()> {
        self.mark(fallback)?.map_or(Ok(()), |event| event.synchronize())
    }
}
