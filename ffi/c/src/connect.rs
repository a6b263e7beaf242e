//! Connecting to a listener.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use fishplate::raw::lock;
use fishplate::{Canceller, Connecting, Domain, Error, Result};

use crate::argument::{deadline_in, required, required_text};
use crate::comm::fishplate_send_comm;
use crate::domain::{OnDomain, fishplate_domain};
use crate::handle::{Handle, Slot, end, handle, live, pinned};
use crate::listen::fishplate_listen_handle;
use crate::status::{boundary, fishplate_status};

/// A connect under way.
pub struct fishplate_connecting(Slot<OnDomain<Attempt>>);
handle!(fishplate_connecting(OnDomain<Attempt>), "connecting");

pub(crate) struct Attempt {
    /// A wait takes it, and leaves the canceller to other threads.
    connecting: Mutex<Option<Connecting>>,
    canceller: Canceller,
}

fn start(
    domain: Option<&fishplate_domain>,
    connecting: Option<&mut MaybeUninit<*mut fishplate_connecting>>,
    dial: impl FnOnce(&Domain) -> Result<Connecting>,
) -> Result<()> {
    let home = &live(domain)?.home;
    fishplate_connecting::create_in(connecting, || {
        let connecting = dial(&home.domain)?;
        let canceller = connecting.canceller();
        Ok(home.keep(Attempt { connecting: Mutex::new(Some(connecting)), canceller }))
    })
}

/// Takes the connect out of its handle, so that no lock is held while the engine runs callbacks.
fn take(attempt: &Attempt) -> Result<Connecting> {
    let connecting = lock(&attempt.connecting).take();
    connecting.ok_or_else(|| Error::invalid("another call is using `connecting`"))
}

fn update(
    connecting: Option<&fishplate_connecting>,
    change: impl FnOnce(Connecting) -> Connecting,
) -> Result<()> {
    let attempt = &live(connecting)?.value;
    let changed = change(take(attempt)?);
    *lock(&attempt.connecting) = Some(changed);
    Ok(())
}

/// Starts connecting to the listener that `handle` came from, which is copied. It goes on by itself, and needs no
/// call at the listener. The caller ends `connecting` with `fishplate_connecting_wait`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_connect(
    domain: Option<&fishplate_domain>,
    handle: Option<&fishplate_listen_handle>,
    connecting: Option<&mut MaybeUninit<*mut fishplate_connecting>>,
) -> fishplate_status {
    boundary(|| {
        let handle = fishplate::Handle::from_bytes(&required(handle, "handle")?.bytes)?;
        start(domain, connecting, |domain| Ok(domain.connect(&handle)))
    })
}

/// As `fishplate_connect`, to the listener at `host:port`. Only looking a host's name up can block. The text is
/// copied. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_connect_to(
    domain: Option<&fishplate_domain>,
    address: *const c_char,
    connecting: Option<&mut MaybeUninit<*mut fishplate_connecting>>,
) -> fishplate_status {
    boundary(|| {
        // SAFETY: the caller's text ends in a zero.
        let address = unsafe { required_text(address, "address") }?;
        start(domain, connecting, |domain| domain.connect_to(address))
    })
}

/// Sets `ready` to whether `fishplate_connecting_wait` would return at once, after one round of progress if need
/// be. It consumes nothing. One thread at a time may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_connecting_test(
    connecting: Option<&fishplate_connecting>,
    ready: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| {
        let ready = required(ready, "ready")?;
        update(connecting, |mut connecting| {
            ready.write(connecting.test());
            connecting
        })
    })
}

/// As `fishplate_connecting_test`, after waiting for `seconds` at most. One thread at a time may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_connecting_test_for(
    connecting: Option<&fishplate_connecting>,
    seconds: f64,
    ready: Option<&mut MaybeUninit<bool>>,
) -> fishplate_status {
    boundary(|| {
        let (ready, time) = (required(ready, "ready")?, deadline_in(seconds)?);
        update(connecting, |mut connecting| {
            ready.write(connecting.test_until(time));
            connecting
        })
    })
}

/// Makes the connect end as `FISHPLATE_TIMED_OUT` in `seconds` from now, unless it is done first. It must still
/// be waited for. One thread at a time may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_connecting_set_deadline(
    connecting: Option<&fishplate_connecting>,
    seconds: f64,
) -> fishplate_status {
    boundary(|| {
        let deadline = deadline_in(seconds)?;
        update(connecting, |connecting| connecting.with_deadline(deadline))
    })
}

/// Makes the connect end as `FISHPLATE_CANCELLED`, unless it is done first. It must still be waited for. Any
/// thread may call it, even during that wait.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_connecting_cancel(
    connecting: Option<&fishplate_connecting>,
) -> fishplate_status {
    boundary(|| pinned(connecting, |attempt| attempt.value.canceller.cancel()))
}

/// Blocks until the listener's domain has answered, and ends `connecting` whether it worked or not. The caller
/// ends `comm` with `fishplate_send_comm_destroy`. Any one thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_connecting_wait(
    connecting: *mut fishplate_connecting,
    comm: Option<&mut MaybeUninit<*mut fishplate_send_comm>>,
) -> fishplate_status {
    boundary(|| {
        fishplate_send_comm::create_in(comm, || {
            // SAFETY: the pointer is null or a handle.
            let result = take(&live(unsafe { connecting.as_ref() })?.value)?.wait();
            // SAFETY: only a cancel may run beside this call, and that pins the handle.
            let home = unsafe { end(connecting) }?.home;
            Ok(home.keep(result?))
        })
    })
}
