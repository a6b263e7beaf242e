//! Exposing memory to peers.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::raw::{Grant, Span};
use fishplate::{Domain, RegionKey, Result};

use crate::argument::{required, span};
use crate::domain::{OnDomain, fishplate_domain};
use crate::handle::{Handle, Slot, end, handle, live};
use crate::status::{boundary, fishplate_status};

/// Keeps some of the caller's memory open to peers' reads and writes.
pub struct fishplate_region(Slot<OnDomain<Grant>>);
handle!(fishplate_region(OnDomain<Grant>), "region");

/// Lets whoever is connected to a region's owner read and write the region. It holds a secret, so pass it by a way
/// that you trust.
#[repr(C)]
pub struct fishplate_region_key {
    /// Plain bytes, with a checksum.
    pub bytes: [u8; 128],
}

const _: () = assert!(size_of::<fishplate_region_key>() == RegionKey::BYTES);

/// Sets `bytes` to the length of the region of `key`, which is copied. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_region_key_bytes(
    key: Option<&fishplate_region_key>,
    bytes: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    boundary(|| {
        let key = RegionKey::from_bytes(&required(key, "key")?.bytes)?;
        required(bytes, "bytes")?.write(key.region_bytes());
        Ok(())
    })
}

/// Lets peers that are given `key` read and write `bytes` at `buffer`, also while this process computes. Any
/// writable host memory will do. It stays the caller's, and must stay mapped until the caller has passed `region` to
/// `fishplate_withdraw`. `buffer` may be null if `bytes` is 0. Any thread may call it.
///
/// Peers on this host copy by themselves, which is quickest, if the memory is all of a `fishplate_alloc` or
/// `fishplate_domain_alloc` buffer, or whole pages of one. Regions in such memory must not overlap, and it is not
/// really freed until they have been withdrawn.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_expose(
    domain: Option<&fishplate_domain>,
    buffer: *mut c_void,
    bytes: usize,
    key: Option<&mut MaybeUninit<fishplate_region_key>>,
    region: Option<&mut MaybeUninit<*mut fishplate_region>>,
) -> fishplate_status {
    // SAFETY: the caller keeps the memory until the region is withdrawn.
    expose(domain, (buffer, bytes), key, region, |domain, memory| unsafe {
        Grant::new(domain, memory)
    })
}

pub(crate) fn expose(
    domain: Option<&fishplate_domain>,
    (buffer, bytes): (*mut c_void, usize),
    key: Option<&mut MaybeUninit<fishplate_region_key>>,
    region: Option<&mut MaybeUninit<*mut fishplate_region>>,
    grant: impl FnOnce(&Domain, Span) -> Result<Grant>,
) -> fishplate_status {
    boundary(|| {
        let (home, memory, key) =
            (&live(domain)?.home, span(buffer, bytes)?, required(key, "key")?);
        fishplate_region::create_in(region, || {
            let grant = grant(&home.domain, memory)?;
            key.write(fishplate_region_key { bytes: grant.key().to_bytes() });
            Ok(home.keep(grant))
        })
    })
}

/// Refuses peers from now on, ends the handle, and returns once no peer can touch the memory. Reads that are being
/// answered get the rest of their data first, and a peer that takes none of it for 5 seconds is disconnected. No
/// other thread may write the memory during the call. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_withdraw(region: *mut fishplate_region) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other function takes one.
    boundary(|| unsafe { end(region) }.map(drop))
}
