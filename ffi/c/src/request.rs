//! Driving the engine, and ending requests.

use std::mem::MaybeUninit;

use fishplate::raw::{Completion, Driver, RequestId};
use fishplate::{Engine, Error, Result};

use crate::group::fishplate_group;
use crate::status::{boundary, fishplate_status, required};

/// An operation under way. A wait, or a test that sets `done`, consumes it.
pub type fishplate_request = u64;

/// What a receive got.
#[repr(C)]
pub struct fishplate_received {
    /// How many bytes were written.
    pub bytes: usize,
    /// The sender's rank.
    pub from: u32,
}

/// Runs an operation to its end or, given a place for its request, only starts it.
#[inline(always)]
pub(crate) fn run_or_start(
    engine: &Engine,
    request: Option<&mut MaybeUninit<fishplate_request>>,
    start: impl FnOnce(&mut Driver) -> RequestId,
) -> Result<()> {
    match request {
        None => conclude(engine.run(start)),
        Some(request) => {
            request.write(engine.drive(start).0);
            Ok(())
        }
    }
}

/// A request's cookie is where its `fishplate_received` goes, if anywhere.
#[inline(always)]
fn conclude(Completion { result, cookie }: Completion) -> Result<()> {
    if cookie != 0
        && let Some(received) =
            result.as_ref().map_or_else(Error::received, |received| Some(*received))
    {
        let place = std::ptr::with_exposed_provenance_mut::<fishplate_received>(cookie);
        // SAFETY: the caller of the receive keeps this place until the request is consumed.
        unsafe { place.write(fishplate_received { bytes: received.bytes, from: received.from }) };
    }
    result.map(drop)
}

/// Polls each rail once, steps the collectives and runs the callbacks that are due. It never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_progress(g: Option<&fishplate_group>) -> fishplate_status {
    boundary(|| {
        required(g, "g")?.group.engine().progress();
        Ok(())
    })
}

/// Sets `done`, after one round of progress if need be. If it is true, the request is consumed and the status
/// is the operation's.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_test(
    g: Option<&fishplate_group>,
    request: fishplate_request,
    done: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| {
        let (g, done) = (required(g, "g")?, required(done, "done")?);
        let completion = g.group.engine().test(RequestId(request));
        done.write(completion.is_some());
        completion.map_or(Ok(()), conclude)
    })
}

/// Blocks until the request ends, consumes it, and returns the operation's status.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_wait(
    g: Option<&fishplate_group>,
    request: fishplate_request,
) -> fishplate_status {
    boundary(|| conclude(required(g, "g")?.group.engine().wait(RequestId(request))))
}

/// Makes the request end as `FISHPLATE_CANCELLED`, unless it is done first. Any thread may call it. The request
/// must still be consumed, and keeps its buffers until then.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_cancel(
    g: Option<&fishplate_group>,
    request: fishplate_request,
) -> fishplate_status {
    boundary(|| {
        let exists =
            required(g, "g")?.group.engine().drive(|driver| driver.cancel(RequestId(request)));
        if exists {
            Ok(())
        } else {
            Err(Error::invalid(format_args!(
                "request {request:#x} is unknown, or has been consumed"
            )))
        }
    })
}
