//! The caller's streams.

use std::ffi::{c_int, c_void};

use cudarc::driver::sys::{CUcontext, CUstream};

use super::queue::{cuStreamSynchronize, is_ready};
use super::{Context, Entered, Event};
use crate::{Error, Result};

driver_calls! {
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_int);
    cuStreamQuery(stream: CUstream);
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

    /// An event for all its work so far, unless that is done.
    pub fn mark(self, fallback: Context) -> Result<Option<Event>> {
        let (context, _entered) = self.enter(fallback)?;
        // SAFETY: the stream is live.
        if is_ready(unsafe { cuStreamQuery(self.0) })? {
            return Ok(None);
        }
        let event = Event::new(context)?;
        // SAFETY: as above.
        unsafe { event.record(self.0) }.map(|()| Some(event))
    }

    /// Waits for all its work so far.
    pub fn synchronize(self, fallback: Context) -> Result<()> {
        let _entered = self.enter(fallback)?;
        // SAFETY: the stream is live.
        Ok(unsafe { cuStreamSynchronize(self.0) }?)
    }
}
