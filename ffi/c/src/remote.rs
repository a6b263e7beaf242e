//! Reading and writing a peer's region.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use fishplate::raw::{Batch, ChannelId, Direction};
use fishplate::{BatchEntry, Engine, Notice, RegionKey, Result};

use crate::argument::{list, required, span};
use crate::comm::{fishplate_recv_comm, fishplate_send_comm};
use crate::cuda::calls;
use crate::group::{fishplate_group, group_of};
use crate::handle::{Handle, Slot, end, handle, live, viewed};
use crate::region::fishplate_region_key;
use crate::request::{fishplate_request, run_or_start, wait_or_yield};
use crate::status::{boundary, fishplate_status};

/// A peer's region, as a group or a comm reaches it.
pub struct fishplate_remote(Slot<Remote>);
handle!(fishplate_remote(Remote), "remote");

/// One range of a batch.
#[repr(C)]
pub struct fishplate_batch_entry {
    /// In the caller's buffer.
    pub local_offset: usize,
    /// In the region.
    pub remote_offset: usize,
    /// How many move.
    pub bytes: usize,
}

const _: () = assert!(size_of::<fishplate_batch_entry>() == size_of::<BatchEntry>());

/// A message of one `uint64_t` to a region's owner, sent once all of a batch is in place, and only if it succeeds.
#[repr(C)]
pub struct fishplate_notice {
    /// What the owner receives it with.
    pub tag: u64,
    /// What the owner receives.
    pub value: u64,
}

pub(crate) struct Remote {
    route: Route,
    key: RegionKey,
}

/// Handles are never freed, so one that has ended gives an error.
enum Route {
    Group(Option<&'static fishplate_group>, u32),
    SendComm(Option<&'static fishplate_send_comm>),
    RecvComm(Option<&'static fishplate_recv_comm>),
}

impl Route {
    #[inline(always)]
    fn follow(&self) -> Result<(&Engine, ChannelId)> {
        match *self {
            Self::Group(g, owner) => group_of(g).and_then(|g| Ok((g.engine(), g.channel(owner)?))),
            Self::SendComm(comm) => live(comm).map(|it| (it.value.engine(), it.value.channel())),
            Self::RecvComm(comm) => live(comm).map(|it| (it.value.engine(), it.value.channel())),
        }
    }

    fn open(
        self,
        key: Option<&fishplate_region_key>,
        remote: Option<&mut MaybeUninit<*mut fishplate_remote>>,
    ) -> Result<()> {
        self.follow()?;
        let key = RegionKey::from_bytes(&required(key, "key")?.bytes)?;
        fishplate_remote::create_in(remote, || Ok(Remote { route: self, key }))
    }
}

/// # Safety
/// The caller of the exported function keeps `buffer`.
#[inline(always)]
unsafe fn access(
    remote: Option<&fishplate_remote>,
    direction: Direction,
    (buffer, bytes): (*const c_void, usize),
    entries: &[BatchEntry],
    notice: Option<&fishplate_notice>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> Result<()> {
    let ((Remote { route, key }, stream), whole) = (viewed(remote)?, span(buffer, bytes)?);
    let (engine, channel) = route.follow()?;
    let notice = notice.map(|&fishplate_notice { tag, value }| Notice { tag, value });
    let batch = Batch { key, direction, whole, entries, notice };
    if let Some(stream) = stream {
        // SAFETY: passed on from the caller. The copy keeps a host call's batch out of memory.
        let id = unsafe { calls::access(engine, channel, &Batch { ..batch }, stream) }?;
        return wait_or_yield(engine, id, request);
    }
    // SAFETY: passed on from the caller.
    run_or_start(engine, request, |driver| unsafe {
        driver.access(channel, &batch, |offset| whole.after(offset))
    })
}

/// Makes a handle for the region of `key`, which the rank `owner` has exposed on the group's domain. Nothing is sent.
/// A damaged key gives `FISHPLATE_INVALID_ARGUMENT`. The handle works for as long as the group, and the caller ends
/// it with `fishplate_remote_destroy`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_group_remote(
    g: Option<&'static fishplate_group>,
    owner: u32,
    key: Option<&fishplate_region_key>,
    remote: Option<&mut MaybeUninit<*mut fishplate_remote>>,
) -> fishplate_status {
    boundary(|| Route::Group(g, owner).open(key, remote))
}

/// As `fishplate_group_remote`, for a region of the comm's peer. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_send_comm_remote(
    comm: Option<&'static fishplate_send_comm>,
    key: Option<&fishplate_region_key>,
    remote: Option<&mut MaybeUninit<*mut fishplate_remote>>,
) -> fishplate_status {
    boundary(|| Route::SendComm(comm).open(key, remote))
}

/// As `fishplate_group_remote`, for a region of the comm's peer. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_recv_comm_remote(
    comm: Option<&'static fishplate_recv_comm>,
    key: Option<&fishplate_region_key>,
    remote: Option<&mut MaybeUninit<*mut fishplate_remote>>,
) -> fishplate_status {
    boundary(|| Route::RecvComm(comm).open(key, remote))
}

/// Ends the handle, which no other thread may be using. Its requests go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_remote_destroy(
    remote: *mut fishplate_remote,
) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(remote) }.map(drop))
}

/// Puts `bytes` at `offset` of the region, and ends once they are in place. `in` may be null if `bytes` is 0, and is
/// lent until then. Reads and writes that run at the same time have no order. A null `request` makes the call block.
/// Any thread may call it.
///
/// One that reaches outside the region, or whose region has been withdrawn or is another process's, ends as
/// `FISHPLATE_DENIED`. That affects nothing else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_write(
    remote: Option<&fishplate_remote>,
    r#in: *const c_void,
    bytes: usize,
    offset: usize,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    let all = [BatchEntry { local_offset: 0, remote_offset: offset, len: bytes }];
    // SAFETY: the caller keeps the buffer.
    boundary(|| unsafe { access(remote, Direction::Write, (r#in, bytes), &all, None, request) })
}

/// As `fishplate_write`, but fills `out` from `offset` of the region. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_read(
    remote: Option<&fishplate_remote>,
    out: *mut c_void,
    bytes: usize,
    offset: usize,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    let all = [BatchEntry { local_offset: 0, remote_offset: offset, len: bytes }];
    // SAFETY: the caller keeps the buffer.
    boundary(|| unsafe { access(remote, Direction::Read, (out, bytes), &all, None, request) })
}

/// As `fishplate_write`, for each of `count` entries, in no order and as one request. `in` has `bytes` in all. If an
/// entry lies outside that or the region, none is written. `entries` is copied, and may be null if `count` is 0.
/// `notice` is copied, and may be null. It arrives as a message over the remote's group or comm. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_write_batch(
    remote: Option<&fishplate_remote>,
    r#in: *const c_void,
    bytes: usize,
    entries: *const fishplate_batch_entry,
    count: usize,
    notice: Option<&fishplate_notice>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    // SAFETY: the caller keeps the buffer, and has `count` entries, which have the layout of ours.
    boundary(|| unsafe {
        let entries = list(entries.cast(), count, "entries")?;
        access(remote, Direction::Write, (r#in, bytes), entries, notice, request)
    })
}

/// As `fishplate_write_batch`, but reads into `out`. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_read_batch(
    remote: Option<&fishplate_remote>,
    out: *mut c_void,
    bytes: usize,
    entries: *const fishplate_batch_entry,
    count: usize,
    notice: Option<&fishplate_notice>,
    request: Option<&mut MaybeUninit<fishplate_request>>,
) -> fishplate_status {
    // SAFETY: as above.
    boundary(|| unsafe {
        let entries = list(entries.cast(), count, "entries")?;
        access(remote, Direction::Read, (out, bytes), entries, notice, request)
    })
}
