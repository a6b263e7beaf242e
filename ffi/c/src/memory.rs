//! Memory that peers use in place, and memory registered with an RDMA device.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::DerefMut;
use std::sync::Mutex;

use fishplate::raw::lock;
use fishplate::{Buffer, Domain, Error, Result};

use crate::argument::{required, span};
use crate::domain::{OnDomain, fishplate_domain};
use crate::group::fishplate_group;
use crate::handle::{Handle, Slot, end, handle, live};
use crate::status::{boundary, fishplate_status};

/// Keeps some of the caller's memory registered.
pub struct fishplate_registration(Slot<Registration>);
handle!(fishplate_registration(Registration), "registration");

type Registration = OnDomain<Option<Box<dyn Send + Sync>>>;

/// The owners of the buffers that C has been given, by address.
#[derive(Default)]
pub(crate) struct Buffers(Mutex<HashMap<usize, Box<dyn Send>>>);

impl Buffers {
    /// Keeps `owner`, whose address must be its own, until that is freed.
    pub fn lend(&self, mut owner: impl Buffer + DerefMut) -> *mut c_void {
        let at = owner.as_mut_ptr();
        lock(&self.0).insert(at.addr(), Box::new(owner));
        at.cast()
    }

    fn alloc(
        &self,
        domain: &Domain,
        bytes: usize,
        buffer: Option<&mut MaybeUninit<*mut c_void>>,
    ) -> Result<()> {
        required(buffer, "buffer")?.write(self.lend(domain.alloc::<u8>(bytes)?));
        Ok(())
    }

    fn free(&self, buffer: *mut c_void) -> Result<()> {
        let owner = lock(&self.0).remove(&buffer.addr());
        if owner.is_none() && !buffer.is_null() {
            return Err(Error::invalid(format_args!(
                "{buffer:p} was not allocated here, or has been freed"
            )));
        }
        Ok(())
    }
}

/// Allocates zeroed, page-aligned memory that ranks on this host use in place. It is not collective, and any
/// part of the buffer may be passed. It lasts until `fishplate_free` or `fishplate_leave`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_alloc(
    g: Option<&fishplate_group>,
    bytes: usize,
    buffer: Option<&mut MaybeUninit<*mut c_void>>,
) -> fishplate_status {
    boundary(|| live(g).and_then(|g| g.resources.buffers.alloc(g.group.domain(), bytes, buffer)))
}

/// Frees a buffer that this group gave out, as `fishplate_alloc` does, and that no request is using. A null `buffer`
/// is ignored. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_free(
    g: Option<&fishplate_group>,
    buffer: *mut c_void,
) -> fishplate_status {
    boundary(|| live(g)?.resources.buffers.free(buffer))
}

/// As `fishplate_alloc`, for all the domain's groups and comms. The buffer lasts until `fishplate_domain_free`,
/// or as long as the domain. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_alloc(
    domain: Option<&fishplate_domain>,
    bytes: usize,
    buffer: Option<&mut MaybeUninit<*mut c_void>>,
) -> fishplate_status {
    boundary(|| {
        let home = &live(domain)?.home;
        home.buffers.alloc(&home.domain, bytes, buffer)
    })
}

/// Frees a buffer from `fishplate_domain_alloc` that no request is using. A null `buffer` is ignored. Any thread
/// may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_free(
    domain: Option<&fishplate_domain>,
    buffer: *mut c_void,
) -> fishplate_status {
    boundary(|| live(domain)?.home.buffers.free(buffer))
}

/// Registers writable memory with the domain's RDMA device, if it has one. No transfer needs this; it moves the
/// cost out of the first. The memory stays the caller's, and must stay mapped until the caller has passed
/// `registration` to `fishplate_deregister`. `buffer` may be null if `bytes` is 0. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_register(
    domain: Option<&fishplate_domain>,
    buffer: *mut c_void,
    bytes: usize,
    registration: Option<&mut MaybeUninit<*mut fishplate_registration>>,
) -> fishplate_status {
    boundary(|| {
        let (home, memory) = (&live(domain)?.home, span(buffer, bytes)?);
        fishplate_registration::create_in(registration, || {
            // SAFETY: the caller keeps the pages until the registration ends.
            Ok(home.keep(unsafe { home.domain.register_span(memory) }?))
        })
    })
}

/// Ends a registration and its handle. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_deregister(
    registration: *mut fishplate_registration,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other function takes one.
    boundary(|| unsafe { end(registration) }.map(drop))
}
