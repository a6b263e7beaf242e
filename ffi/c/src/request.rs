//! Starting and ending requests.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::raw::{ChannelId, Completion, Driver, Label, RequestId, Source, Span};
use fishplate::{Engine, Error, Result};

use crate::argument::{deadline_in, required};
use crate::callback::Context;
use crate::cuda::{CallerStream, calls};
use crate::domain::{engine_of, fishplate_domain};
use crate::group::fishplate_group;
use crate::handle::{pin, viewed};
use crate::status::{boundary, fishplate_status};

/// An operation under way on one domain. It is never 0. A wait, a test that sets `done`, or a callback consumes it.
pub type fishplate_request = u64;

/// What a receive got.
#[repr(C)]
pub struct fishplate_received {
    /// How many bytes were written.
    pub bytes: usize,
    /// The sender: its rank in a group, or at a listener the `fishplate_recv_comm_id` of its comm.
    pub from: u32,
}

/// Told how a request ended. Unless `status` is `FISHPLATE_OK`, `fishplate_last_error` has the details.
pub type fishplate_callback =
    Option<unsafe extern "C" fn(context: *mut c_void, status: fishplate_status)>;

/// Runs an operation to its end or, given a place for its request, only starts it.
#[inline(always)]
pub(crate) fn run_or_start(
    engine: &Engine,
    request: Option<&mut MaybeUninit<fishplate_request>>,
    start: impl FnOnce(&mut Driver) -> RequestId,
) -> Result<()> {
    wait_or_yield(engine, engine.drive(start), request)
}

/// The same for one that has been started.
#[inline(always)]
pub(crate) fn wait_or_yield(
    engine: &Engine,
    id: RequestId,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    let Some(request) = request else { return conclude(engine.wait(id)) };
    request.write(id.0);
    Ok(())
}

/// As `run_or_start`, for a send. With a `stream`, the data is on a GPU.
///
/// # Safety
/// The caller of the exported function keeps `data`.
#[inline(always)]
pub(crate) unsafe fn send(
    engine: &Engine,
    (to, tag, data): (ChannelId, u64, Span),
    stream: Option<CallerStream>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    let label = Label::tag(tag);
    // SAFETY: passed on from the caller.
    unsafe {
        match (stream, request) {
            (None, None) => engine.send(to, label, data),
            (None, request) => run_or_start(
                engine,
                request,
                #[inline(always)]
                move |driver| driver.send(to, label, data),
            ),
            (Some(stream), request) => {
                wait_or_yield(engine, calls::send(engine, (to, label, data), stream)?, request)
            }
        }
    }
}

/// As `send`, for a receive. Its end fills `received`, unless that is null.
///
/// # Safety
/// The caller of the exported function keeps `buffer` and `received`.
#[inline(always)]
pub(crate) unsafe fn receive(
    engine: &Engine,
    (from, tag, buffer): (Source, u64, Span),
    stream: Option<CallerStream>,
    received: *mut fishplate_received,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    let cookie = received.expose_provenance();
    if let Some(stream) = stream {
        // SAFETY: passed on from the caller.
        let id = unsafe { calls::receive(engine, (from, tag, buffer), cookie, stream) }?;
        return wait_or_yield(engine, id, request);
    }
    let Some(request) = request else {
        // SAFETY: passed on from the caller.
        return conclude(Completion { result: unsafe { engine.recv(from, tag, buffer) }, cookie });
    };
    request.write(engine.drive(
        #[inline(always)]
        move |driver| {
            // SAFETY: passed on from the caller.
            let id = unsafe { driver.recv(from, tag, buffer) };
            if cookie != 0 {
                driver.set_cookie(id, cookie);
            }
            id.0
        },
    ));
    Ok(())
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

#[inline(always)]
fn test(
    engine: &Engine,
    request: fishplate_request,
    done: Option<&mut MaybeUninit<bool>>,
) -> Result<()> {
    let done = required(done, "done")?;
    let completion = engine.test(RequestId(request));
    done.write(completion.is_some());
    completion.map_or(Ok(()), conclude)
}

/// Applies a `change` that returns whether there is such a request.
fn alter(
    engine: &Engine,
    request: fishplate_request,
    change: impl FnOnce(&mut Driver, RequestId) -> bool,
) -> Result<()> {
    if engine.drive(|driver| change(driver, RequestId(request))) {
        return Ok(());
    }
    Err(Error::invalid(format_args!("request {request:#x} is unknown, or has been consumed")))
}

/// Sets `done`, after one round of progress if need be. If it is true, the request is consumed and the status
/// is the operation's. An unknown request is done, with `FISHPLATE_INVALID_ARGUMENT`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_test(
    g: Option<&fishplate_group>,
    request: fishplate_request,
    done: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| test(viewed(g)?.0.group.engine(), request, done))
}

/// Blocks until the request ends, consumes it, and returns the operation's status. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_wait(
    g: Option<&fishplate_group>,
    request: fishplate_request,
) -> fishplate_status {
    boundary(|| conclude(viewed(g)?.0.group.engine().wait(RequestId(request))))
}

/// Makes the request end as `FISHPLATE_CANCELLED`, unless it is done first. It must still be consumed, and keeps
/// its buffers until then. Any thread may call it, even while another waits for the request or leaves.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_cancel(
    g: Option<&fishplate_group>,
    request: fishplate_request,
) -> fishplate_status {
    boundary(|| {
        let _pin = pin(g)?;
        alter(viewed(g)?.0.group.engine(), request, Driver::cancel)
    })
}

/// As `fishplate_test`, for a request of any of the domain's groups and comms. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_test(
    domain: Option<&fishplate_domain>,
    request: fishplate_request,
    done: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| test(engine_of(domain)?, request, done))
}

/// As `fishplate_domain_test`, after waiting for `seconds` at most. Unlike a deadline, that stops nothing. Any thread
/// may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_test_for(
    domain: Option<&fishplate_domain>,
    request: fishplate_request,
    seconds: f64,
    done: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| {
        let (engine, done) = (engine_of(domain)?, required(done, "done")?);
        engine.await_end_or(RequestId(request), deadline_in(seconds)?);
        test(engine, request, Some(done))
    })
}

/// As `fishplate_wait`, for a request of any of the domain's groups and comms. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_wait(
    domain: Option<&fishplate_domain>,
    request: fishplate_request,
) -> fishplate_status {
    boundary(|| conclude(engine_of(domain)?.wait(RequestId(request))))
}

/// As `fishplate_cancel`, for a request of any of the domain's groups and comms. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_cancel(
    domain: Option<&fishplate_domain>,
    request: fishplate_request,
) -> fishplate_status {
    boundary(|| {
        let _pin = pin(domain)?;
        alter(engine_of(domain)?, request, Driver::cancel)
    })
}

/// Makes the request end as `FISHPLATE_TIMED_OUT` in `seconds` from now, unless it is done first or has an
/// earlier deadline. It must still be consumed. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_set_deadline(
    domain: Option<&fishplate_domain>,
    request: fishplate_request,
    seconds: f64,
) -> fishplate_status {
    boundary(|| {
        let deadline = deadline_in(seconds)?;
        alter(engine_of(domain)?, request, |driver, id| driver.set_deadline(id, deadline))
    })
}

/// Changes the `received` of a receive that has been started, for a caller whose record of the request has moved. The
/// old place is the caller's again. The new one may be null, and is lent until the request is consumed. Any thread may
/// call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_set_received(
    domain: Option<&fishplate_domain>,
    request: fishplate_request,
    received: *mut fishplate_received,
) -> fishplate_status {
    let cookie = received.expose_provenance();
    boundary(|| alter(engine_of(domain)?, request, |driver, id| driver.set_cookie(id, cookie)))
}

/// Has `callback` consume the request, which can then still be cancelled or given a deadline. It allocates
/// nothing. `context` stays the caller's, and may be null. Any thread may call it.
///
/// The callback runs exactly once, after a receive's `received` has been filled, and never within this call. It
/// runs on a thread that makes progress, tests or waits on the domain, or that ends the group or the domain. It
/// may start other requests, but must not throw, nor end a handle that its thread is in a call on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_on_complete(
    domain: Option<&fishplate_domain>,
    request: fishplate_request,
    callback: fishplate_callback,
    context: *mut c_void,
) -> fishplate_status {
    boundary(|| {
        let (callback, context) = (required(callback, "callback")?, Context::new(context));
        let conclude = move |completion| {
            let status = boundary(|| conclude(completion));
            // SAFETY: the caller keeps both usable, from any thread, until this has run.
            unsafe { callback(context.get(), status) };
        };
        // SAFETY: the caller hands the request over.
        unsafe { engine_of(domain)?.on_complete(RequestId(request), conclude) }
    })
}
