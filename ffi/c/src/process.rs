//! What a process can ask before it has a domain.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use fishplate::{Error, RANKS_MAX, Rendezvous, share_cores};

use crate::argument::{list, required, write_list};
use crate::status::{boundary, fishplate_status};

/// The most ranks in a group.
pub const FISHPLATE_RANKS_MAX: u32 = 65536;
const _: () = assert!(FISHPLATE_RANKS_MAX == RANKS_MAX);

/// The release of the library that has been loaded, such as `0.1.0`. The text is the library's, and lasts for ever. Any
/// thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Sets `rank` and `size` to what `fishplate_join` would take from the launcher's environment, without joining. Any
/// thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_launched_as(
    rank: Option<&mut MaybeUninit<u32>>,
    size: Option<&mut MaybeUninit<u32>>,
) -> fishplate_status {
    boundary(|| {
        let (rank, size) = (required(rank, "rank")?, required(size, "size")?);
        let rendezvous = Rendezvous::from_env()?;
        rank.write(rendezvous.rank());
        size.write(rendezvous.size());
        Ok(())
    })
}

/// For launchers: divides `core_count` cores, as the scheduler numbers them, among `size` ranks, evenly over packages and
/// NUMA nodes. `count` is how many `rank` gets, of which the first `capacity` are written to the caller's `share`.
/// `cores` is copied. Either list may be null if it is empty. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_share_cores(
    cores: *const usize,
    core_count: usize,
    rank: u32,
    size: u32,
    share: *mut usize,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    boundary(|| {
        if rank >= size || size > RANKS_MAX {
            return Err(Error::invalid(format_args!("there is no rank {rank} of {size}")));
        }
        // SAFETY: the caller's lists are that long.
        unsafe {
            let shares = share_cores(list(cores, core_count, "cores")?, size as usize);
            write_list(shares[rank as usize].iter().copied(), (share, "share"), capacity, count)
        }
    })
}
