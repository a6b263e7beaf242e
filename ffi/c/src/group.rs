//! What a group tells about itself, and its end.

use std::ffi::c_char;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use fishplate::{Checkpoint, Clique, Error, Group, Result};

use crate::argument::write_name;
use crate::cuda::CallerStream;
use crate::domain::{Home, LentDomain, fishplate_domain};
use crate::handle::{Slot, end, handle, live, pinned, viewed};
use crate::memory::Buffers;
use crate::status::{boundary, fishplate_status};

/// Ranks that have joined each other.
pub struct fishplate_group(Slot<GroupState>);
handle!(fishplate_group(GroupState), "g");

pub(crate) struct GroupState {
    pub group: Held,
    pub resources: Resources,
}

#[allow(clippy::large_enum_variant, reason = "a box would cost every call a load")]
pub(crate) enum Held {
    Owned(Group),
    /// The group of the local device with this ordinal.
    InClique(Arc<Clique>, u32),
}

impl Deref for Held {
    type Target = Group;

    #[inline(always)]
    fn deref(&self) -> &Group {
        match self {
            Self::Owned(group) => group,
            Self::InClique(clique, ordinal) => group_in(clique, *ordinal),
        }
    }
}

#[inline(never)]
fn group_in(clique: &Clique, ordinal: u32) -> &Group {
    clique.group(ordinal).expect("the ordinal came from the clique")
}

/// What must last until the group has left.
pub(crate) struct Resources {
    pub buffers: Buffers,
    pub domain: LentDomain,
    /// What the caller has pointers into.
    pub loaded: Mutex<Option<Checkpoint>>,
}

impl Drop for Resources {
    fn drop(&mut self) {
        // The domain may live on, and the callbacks should not have to wait for its next progress.
        self.domain.home.domain.engine().progress();
    }
}

impl GroupState {
    pub fn new(group: Held, home: Arc<Home>) -> Self {
        Self {
            group,
            resources: Resources {
                buffers: Buffers::default(),
                domain: LentDomain::new(home),
                loaded: Mutex::default(),
            },
        }
    }
}

#[inline(always)]
pub(crate) fn group_of(g: Option<&fishplate_group>) -> Result<&Group> {
    Ok(&live(g)?.group)
}

/// A group, for a call whose buffers may be on a GPU.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    group: &'a Group,
    /// Set if they are.
    pub stream: Option<CallerStream>,
}

impl Deref for Caller<'_> {
    type Target = Group;

    #[inline(always)]
    fn deref(&self) -> &Group {
        self.group
    }
}

#[inline(always)]
pub(crate) fn caller_of(g: Option<&fishplate_group>) -> Result<Caller<'_>> {
    viewed(g).map(|(g, stream)| Caller { group: &g.group, stream })
}

/// Leaves the group and ends the handle, which no other thread may be using. It returns within a second, whatever
/// the other ranks do. Pending requests are cancelled and give their buffers back, and their callbacks run, which must not use
/// `g`. Then the `fishplate_alloc` buffers are freed, so no request from outside the group may be using them.
/// Its subgroups, and the group that it was split from, go on. A clique's group cannot be left.
///
/// With recovery it is a collective, and waits until all ranks have come to it. The handle ends even if that fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_leave(g: *mut fishplate_group) -> fishplate_status {
    // SAFETY: passed on from the caller.
    boundary(|| unsafe { end_group(g, Group::try_leave) })
}

/// As `fishplate_leave`, for a rank that has failed, and with no other thread using `g`. With recovery it does not wait,
/// and the others take this rank for dead, so that it can be started again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_desert(g: *mut fishplate_group) -> fishplate_status {
    let desert = |group: Group| {
        group.desert();
        Ok(())
    };
    // SAFETY: passed on from the caller.
    boundary(|| unsafe { end_group(g, desert) })
}

/// # Safety
/// `g` must be null or a handle that no other thread is using.
unsafe fn end_group(g: *mut fishplate_group, leave: fn(Group) -> Result<()>) -> Result<()> {
    // SAFETY: passed on from the caller.
    if let Held::InClique(..) = live(unsafe { g.as_ref() })?.group {
        return Err(Error::invalid("`g` belongs to a clique, and ends when that is released"));
    }
    // SAFETY: as above.
    let GroupState { group, resources: _resources } = unsafe { end(g) }?;
    match group {
        Held::Owned(group) => leave(group),
        Held::InClique(..) => Ok(()),
    }
}

/// Cancels all that the group has under way and all that follows. Ranks that depend on this one get an error
/// that names it. Any thread may call it, even while another leaves. It does not wait, and calls that are blocked in
/// the group return within a second. The caller may then shrink, and must still leave.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_abort(g: Option<&fishplate_group>) -> fishplate_status {
    boundary(|| pinned(g, |g| g.group.abort()))
}

/// This process's rank, or `UINT32_MAX` if `g` is null or stale. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_rank(g: Option<&fishplate_group>) -> u32 {
    caller_of(g).map_or(u32::MAX, |group| group.rank())
}

/// The number of ranks, or 0 if `g` is null or stale. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_size(g: Option<&fishplate_group>) -> u32 {
    caller_of(g).map_or(0, |group| group.size())
}

/// The domain that the group runs on, or null if `g` is null or stale. The group's requests are that domain's.
/// The handle is the group's, and ends with `fishplate_leave`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_group_domain(g: Option<&fishplate_group>) -> *mut fishplate_domain {
    live(g).map_or(std::ptr::null_mut(), |g| g.resources.domain.as_ptr())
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
        group.check_rank(rank)?;
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { write_name(&group.rail_to(rank).unwrap_or_default(), name, capacity) }
    })
}

/// Each rank's host, numbered from 0 by first appearance, or null if `g` is null or stale. A host is a machine and a
/// network namespace. The list is the group's, and ends with `fishplate_leave`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_hosts(g: Option<&fishplate_group>) -> *const u32 {
    group_of(g).map_or(std::ptr::null(), |group| group.hosts().as_ptr())
}

/// Makes one round of progress, and returns why the next collective would fail: one has failed before, or a connected
/// rank has died, left or given up. `FISHPLATE_OK` if no reason is known. It never blocks. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_failure(g: Option<&fishplate_group>) -> fishplate_status {
    boundary(|| group_of(g)?.failure().map_or(Ok(()), Err))
}
