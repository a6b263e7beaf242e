//! Joining and leaving a group, and its memory.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use fishplate::{Error, Group, SharedBuffer};

use crate::status::{boundary, fishplate_status, required};

/// Ranks that have joined each other. Any thread may use it.
pub struct fishplate_group {
    pub(crate) group: Group,
    /// By address. Dropped after the group, which may still be using them.
    buffers: Mutex<HashMap<usize, SharedBuffer<u8>>>,
}

/// Joins the group that the launcher's environment describes. Returns once all ranks have come.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_join(
    g: Option<&mut MaybeUninit<*mut fishplate_group>>,
) -> fishplate_status {
    boundary(|| {
        let g = required(g, "g")?;
        g.write(Box::into_raw(Box::new(fishplate_group {
            group: Group::join()?,
            buffers: Mutex::default(),
        })));
        Ok(())
    })
}

/// Leaves and frees the group and its `fishplate_alloc` buffers, and cancels its pending requests. It does not
/// wait for the other ranks. Call it once, when no other thread is using the group.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_leave(g: Option<Box<fishplate_group>>) -> fishplate_status {
    boundary(|| required(g, "g").map(drop))
}

/// This process's rank, or `UINT32_MAX` if `g` is null.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_rank(g: Option<&fishplate_group>) -> u32 {
    g.map_or(u32::MAX, |g| g.group.rank())
}

/// The number of ranks, or 0 if `g` is null.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_size(g: Option<&fishplate_group>) -> u32 {
    g.map_or(0, |g| g.group.size())
}

/// Allocates zeroed, page-aligned memory that ranks on this host use in place. It is not collective, and any
/// part of the buffer may be passed.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_alloc(
    g: Option<&fishplate_group>,
    bytes: usize,
    buffer: Option<&mut MaybeUninit<*mut c_void>>,
) -> fishplate_status {
    boundary(|| {
        let (g, buffer) = (required(g, "g")?, required(buffer, "buffer")?);
        let mut owner = g.group.alloc::<u8>(bytes)?;
        let at = *buffer.write(owner.as_mut_ptr().cast());
        g.buffers.lock().unwrap_or_else(PoisonError::into_inner).insert(at.addr(), owner);
        Ok(())
    })
}

/// Frees a buffer from `fishplate_alloc` that no request is using. A null `buffer` is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_free(
    g: Option<&fishplate_group>,
    buffer: *mut c_void,
) -> fishplate_status {
    boundary(|| {
        let owner = required(g, "g")?
            .buffers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&buffer.addr());
        if owner.is_none() && !buffer.is_null() {
            return Err(Error::invalid(format_args!(
                "{buffer:p} is not a live buffer from this group's fishplate_alloc"
            )));
        }
        Ok(())
    })
}
