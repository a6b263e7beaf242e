//! Domains, and what keeps one alive.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Arc;

use fishplate::{Domain, Engine, Error, Result, Settings};

use crate::argument::{required, text};
use crate::handle::{Handle, Slot, end, handle, live};
use crate::memory::Buffers;
use crate::settings::{fishplate_settings, translate};
use crate::status::{boundary, fishplate_status};

/// A process's rails, connections and memory, and the engine that makes its requests advance.
pub struct fishplate_domain(Slot<DomainState>);
handle!(fishplate_domain(DomainState), "domain");

pub(crate) struct DomainState {
    pub home: Arc<Home>,
    /// A `LentDomain` ends the handle.
    is_lent: bool,
}

/// A domain, and a handle to it that the caller may use for as long as this lasts.
pub(crate) struct LentDomain {
    pub home: Arc<Home>,
    handle: &'static fishplate_domain,
}

impl LentDomain {
    pub fn new(home: Arc<Home>) -> Self {
        let handle = fishplate_domain::create(DomainState { home: home.clone(), is_lent: true });
        Self { home, handle }
    }

    pub fn as_ptr(&self) -> *mut fishplate_domain {
        self.handle.as_ptr()
    }
}

impl Drop for LentDomain {
    fn drop(&mut self) {
        // SAFETY: the handle is lent only for as long as its owner.
        drop(unsafe { end(self.as_ptr()) });
    }
}

/// Held by everything that was made on a domain.
pub(crate) struct Home {
    /// Dropped first, which stops the last requests that could touch the buffers.
    pub domain: Domain,
    pub buffers: Buffers,
}

impl Home {
    pub fn new(settings: Settings) -> Result<Arc<Self>> {
        Domain::new(settings).map(Self::on)
    }

    pub fn on(domain: Domain) -> Arc<Self> {
        Arc::new(Self { domain, buffers: Buffers::default() })
    }

    pub fn keep<T>(self: &Arc<Self>, value: T) -> OnDomain<T> {
        OnDomain { value, home: self.clone() }
    }
}

/// A value that is dropped before its domain's buffers can be.
pub(crate) struct OnDomain<T> {
    pub value: T,
    pub home: Arc<Home>,
}

#[inline(always)]
pub(crate) fn engine_of(domain: Option<&fishplate_domain>) -> Result<&Engine> {
    Ok(live(domain)?.home.domain.engine())
}

/// Makes a domain, which the caller ends with `fishplate_domain_destroy`. Nothing listens yet. `settings` is
/// copied, and may be null. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_create(
    settings: Option<&fishplate_settings>,
    domain: Option<&mut MaybeUninit<*mut fishplate_domain>>,
) -> fishplate_status {
    // SAFETY: passed on from the caller.
    unsafe { fishplate_domain_create_near(settings, std::ptr::null(), -1, domain) }
}

/// As `fishplate_domain_create`, and says which network cards to prefer. `gpu` is the PCI address of the GPU that they
/// should be near, as `cudaDeviceGetPCIBusId` gives it. `local_rank` is this rank's number among those of its host, by
/// which they spread over equally near cards. A null `gpu` or a negative `local_rank` comes from the environment. Any
/// thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_create_near(
    settings: Option<&fishplate_settings>,
    gpu: *const c_char,
    local_rank: i32,
    domain: Option<&mut MaybeUninit<*mut fishplate_domain>>,
) -> fishplate_status {
    boundary(|| {
        fishplate_domain::create_in(domain, || {
            // SAFETY: the caller's texts end in zeros.
            let (mut settings, gpu) = unsafe { (translate(settings)?, text(gpu, "gpu")?) };
            settings.gpu = gpu.map(str::parse).transpose()?.or(settings.gpu);
            settings.local_rank = u32::try_from(local_rank).ok().or(settings.local_rank);
            Ok(DomainState { home: Home::new(settings)?, is_lent: false })
        })
    })
}

/// Makes another handle for the same domain, which may be a group's or a clique cache's. It keeps the domain until the
/// caller ends it with `fishplate_domain_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_share(
    domain: Option<&fishplate_domain>,
    shared: Option<&mut MaybeUninit<*mut fishplate_domain>>,
) -> fishplate_status {
    boundary(|| {
        let (home, shared) = (live(domain)?.home.clone(), required(shared, "shared")?);
        shared.write(fishplate_domain::create(DomainState { home, is_lent: false }).as_ptr());
        Ok(())
    })
}

/// Sets `seconds` to how long a join or an operation may make no progress. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_timeout(
    domain: Option<&fishplate_domain>,
    seconds: Option<&mut MaybeUninit<f64>>,
) -> fishplate_status {
    boundary(|| {
        let timeout = live(domain)?.home.domain.settings().timeout;
        required(seconds, "seconds")?.write(timeout.as_secs_f64());
        Ok(())
    })
}

/// Ends the handle, which no other thread may be using. The domain lasts until all that was made on it has ended
/// too. Then its remaining requests are cancelled, their callbacks run, and its buffers are freed, in that order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_destroy(
    domain: *mut fishplate_domain,
) -> fishplate_status {
    boundary(|| {
        // SAFETY: the pointer is null or a handle.
        if live(unsafe { domain.as_ref() })?.is_lent {
            return Err(Error::invalid(
                "`domain` belongs to a group or a clique cache, and ends with that",
            ));
        }
        // SAFETY: no other thread is using it.
        unsafe { end(domain) }.map(drop)
    })
}
