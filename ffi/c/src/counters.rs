//! What each rail has carried to each peer.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use fishplate::{Counters, Domain, Result};

use crate::argument::{required, write_list};
use crate::comm::{fishplate_recv_comm, fishplate_send_comm};
use crate::domain::fishplate_domain;
use crate::group::{fishplate_group, group_of};
use crate::handle::live;
use crate::status::{boundary, fishplate_status};

/// What one rail has carried between this domain and one peer.
///
/// Bytes are those of messages, reads and writes, and count again if they are sent again. A region's owner does not
/// count what a peer or a device moves without its help. Collectives among the ranks of one host work in shared memory
/// without messages, and are not counted.
#[repr(C)]
pub struct fishplate_counters {
    /// Such as `process 4711 on node7`, cut to fit.
    pub peer: [c_char; 128],
    /// Our end: `shm`, or such as `tcp:eth0` or `verbs:mlx5_0`.
    pub rail: [c_char; 96],
    /// Whether it reaches the peer now.
    pub is_up: bool,
    /// To the peer.
    pub bytes_sent: u64,
    /// From the peer.
    pub bytes_received: u64,
    /// A message that is striped counts on the rail that announced it.
    pub messages_sent: u64,
    /// As `messages_sent`.
    pub messages_received: u64,
    /// How often it has failed while the peer lived, so that its work had to move.
    pub failovers: u64,
    /// Transfers that found their buffer registered with the RDMA device already.
    pub cache_hits: u64,
}

/// The whole characters of `text` that fit, and zeros.
fn field<const BYTES: usize>(text: &str) -> [c_char; BYTES] {
    let fits = (0..BYTES).rev().find_map(|len| text.get(..len)).unwrap_or_default().as_bytes();
    std::array::from_fn(|index| fits.get(index).map_or(0, |byte| *byte as c_char))
}

/// # Safety
/// `counters` must be null, or have room for `capacity` entries.
unsafe fn report(
    all: &[Counters],
    counters: *mut fishplate_counters,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> Result<()> {
    let entries = all.iter().map(|one| fishplate_counters {
        peer: field(&one.peer),
        rail: field(&one.rail),
        is_up: one.is_up,
        bytes_sent: one.bytes_sent,
        bytes_received: one.bytes_received,
        messages_sent: one.messages_sent,
        messages_received: one.messages_received,
        failovers: one.failovers,
        cache_hits: one.cache_hits,
    });
    // SAFETY: passed on from the caller.
    unsafe { write_list(entries, (counters, "counters"), capacity, count) }
}

/// Gives an entry for each rail to each peer, past ones included. `count` is how many there are, of which the first
/// `capacity` are written. `counters` may be null if `capacity` is 0. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_domain_counters(
    domain: Option<&fishplate_domain>,
    counters: *mut fishplate_counters,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    // SAFETY: the caller has room for `capacity` entries.
    boundary(|| unsafe { report(&live(domain)?.home.domain.counters(), counters, capacity, count) })
}

/// As `fishplate_domain_counters`, for the domain of `rank` alone, over all comms and groups that the two share. Any
/// thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_group_counters(
    g: Option<&fishplate_group>,
    rank: u32,
    counters: *mut fishplate_counters,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    boundary(|| {
        let group = group_of(g)?;
        group.check_rank(rank)?;
        // SAFETY: as above.
        unsafe { report(&group.counters(rank), counters, capacity, count) }
    })
}

/// As `fishplate_group_counters`, for the comm's peer. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_send_comm_counters(
    comm: Option<&fishplate_send_comm>,
    counters: *mut fishplate_counters,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    // SAFETY: as above.
    boundary(|| unsafe { report(&live(comm)?.value.counters(), counters, capacity, count) })
}

/// As `fishplate_group_counters`, for the comm's peer. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_recv_comm_counters(
    comm: Option<&fishplate_recv_comm>,
    counters: *mut fishplate_counters,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> fishplate_status {
    // SAFETY: as above.
    boundary(|| unsafe { report(&live(comm)?.value.counters(), counters, capacity, count) })
}

/// What a domain has asked of its RDMA devices since it was made.
#[repr(C)]
#[derive(Default)]
pub struct fishplate_verbs_counters {
    /// Whether it has a device. If not, the rest is 0.
    pub has_device: bool,
    /// Requests put on send queues: frames, reads, writes, returned credit and probes.
    pub work_requests: u64,
    /// Those whose bytes went to the device inside the request.
    pub inlined: u64,
    /// Those that asked whether a link lives and how quick it is, or that reported on it.
    pub probes: u64,
    /// Those that asked for a completion.
    pub signalled: u64,
    /// Calls of `ibv_post_send`. Each posts one list of requests.
    pub posts: u64,
    /// RDMA writes straight from a caller's buffer, or inline.
    pub writes: u64,
    /// RDMA reads straight into a caller's buffer.
    pub reads: u64,
    /// Bytes of messages, reads and writes that were copied in order to be sent.
    pub copied_bytes: u64,
    /// Those of them that would have gone in place, if the memory at both ends had been registered.
    pub staged_bytes: u64,
    /// Registrations of callers' memory.
    pub registrations: u64,
    /// Uses of callers' memory that found it registered.
    pub cache_hits: u64,
}

#[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
fn of_verbs(domain: &Domain) -> fishplate_verbs_counters {
    #[cfg(feature = "verbs")]
    if let Some(all) = domain.verbs_counters() {
        return fishplate_verbs_counters {
            has_device: true,
            work_requests: all.work_requests,
            inlined: all.inline,
            probes: all.probes,
            signalled: all.signalled,
            posts: all.posts,
            writes: all.writes,
            reads: all.reads,
            copied_bytes: all.copied_bytes,
            staged_bytes: all.staged_bytes,
            registrations: all.registrations,
            cache_hits: all.cache_hits,
        };
    }
    fishplate_verbs_counters::default()
}

/// Fills the caller's `counters`. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_domain_verbs_counters(
    domain: Option<&fishplate_domain>,
    counters: Option<&mut MaybeUninit<fishplate_verbs_counters>>,
) -> fishplate_status {
    boundary(|| {
        required(counters, "counters")?.write(of_verbs(&live(domain)?.home.domain));
        Ok(())
    })
}
