//! What a group tells about itself, and its end.

use std::ffi::c_char;
use std::sync::Arc;

use fishplate::{Group, Result};

use crate::argument::write_name;
use crate::domain::{DomainState, Home, fishplate_domain};
use crate::handle::{Handle, Slot, end, handle, live};
use crate::memory::Buffers;
use crate::status::{boundary, fishplate_status};

/// Ranks that have joined each other.
pub struct fishplate_group(Slot<GroupState>);
handle!(fishplate_group(GroupState), "g");

pub(crate) struct GroupState {
    pub group: Group,
    /// Only on the caller's domain. On one that came with the group, buffers last as long as the domain.
    own_buffers: Option<Buffers>,
    home: Arc<Home>,
    domain: &'static fishplate_domain,
}

impl GroupState {
    pub fn new(group: Group, home: Arc<Home>, is_on_callers_domain: bool) -> Self {
        let domain =
            fishplate_domain::create(DomainState { home: home.clone(), is_borrowed: true });
        Self { group, own_buffers: is_on_callers_domain.then(Buffers::default), home, domain }
    }

    pub fn buffers(&self) -> &Buffers {
        self.own_buffers.as_ref().unwrap_or(&self.home.buffers)
    }
}

#[inline(always)]
pub(crate) fn group_of(g: Option<&fishplate_group>) -> Result<&Group> {
    Ok(&live(g)?.group)
}

/// Leaves the group and ends the handle, which no other thread may be using. It does not wait for the other
/// ranks. Pending requests are cancelled and give their buffers back, and their callbacks run, which must not use
/// `g`. Then the `fishplate_alloc` buffers are freed, so no request from outside the group may be using them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_leave(g: *mut fishplate_group) -> fishplate_status {
    boundary(|| {
        // SAFETY: the pointer is null or a handle, and no other thread is using it.
        let state = unsafe { end(g) }?;
        drop(state.group);
        // The domain may live on, and the callbacks should not have to wait for its next progress.
        state.home.domain.engine().progress();
        // SAFETY: the group's domain handle is lent only for as long as the group.
        unsafe { end(state.domain.as_ptr()) }.map(drop)
    })
}

/// Cancels all that the group has under way and all that follows. Ranks that depend on this one get an error
/// that names it. The caller must still leave. Any thread may call it, even while another is blocked in the group.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_abort(g: Option<&fishplate_group>) -> fishplate_status {
    boundary(|| live(g).map(|g| g.group.abort()))
}

/// This process's rank, or `UINT32_MAX` if `g` is null or stale. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_rank(g: Option<&fishplate_group>) -> u32 {
    live(g).map_or(u32::MAX, |g| g.group.rank())
}

/// The number of ranks, or 0 if `g` is null or stale. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_size(g: Option<&fishplate_group>) -> u32 {
    live(g).map_or(0, |g| g.group.size())
}

/// The domain that the group runs on, or null if `g` is null or stale. The group's requests are that domain's.
/// The handle is the group's, and ends with `fishplate_leave`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_group_domain(g: Option<&fishplate_group>) -> *mut fishplate_domain {
    live(g).map_or(std::ptr::null_mut(), |g| g.domain.as_ptr())
}

/// Writes what carries the data to `rank`, such as `shm` or `tcp (io_uring)`, into the caller's `name`. That is
/// empty while the two are not connected, which they are from first use. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_rail_to(
    g: Option<&fishplate_group>,
    rank: u32,
    name: *mut c_char,
    capacity: usize,
) -> fishplate_status {
    boundary(|| {
        let group = group_of(g)?;
        group.channel(rank)?;
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { write_name(&group.rail_to(rank).unwrap_or_default(), name, capacity) }
    })
}
