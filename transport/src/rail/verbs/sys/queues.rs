//! Completion queues and reliable-connected queue pairs.

use std::ffi::CStr;
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_mummy_sys::*;

use super::{Context, created, set_nonblocking, succeeded};
use crate::os::fork;

/// A descriptor that becomes readable when an armed completion queue gets an entry.
pub(crate) struct Channel {
    raw: NonNull<ibv_comp_channel>,
    context: Arc<Context>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    pub fn new(context: &Arc<Context>) -> io::Result<Self> {
        // SAFETY: the context is open.
        let raw = created(unsafe { ibv_create_comp_channel(context.raw.as_ptr()) })?;
        let channel = Self { raw, context: Arc::clone(context) };
        fork::set_barred(&[channel.as_fd().as_raw_fd()], true);
        set_nonblocking(channel.as_fd())?;
        Ok(channel)
    }

    /// Reads and acknowledges a notification, and returns the label of its queue.
    pub fn next_event(&self) -> Option<usize> {
        let (mut queue, mut label) = (null_mut(), null_mut());
        // SAFETY: both outputs are writable, and the queue lives until the acknowledgement.
        unsafe {
            (ibv_get_cq_event(self.raw.as_ptr(), &mut queue, &mut label) == 0).then(|| {
                ibv_ack_cq_events(queue, 1);
                label as usize
            })
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if !self.context.is_inherited() {
            fork::set_barred(&[self.as_fd().as_raw_fd()], false);
            // SAFETY: every queue held a reference to the channel, and so is gone.
            unsafe { ibv_destroy_comp_channel(self.raw.as_ptr()) };
        }
    }
}

pub(crate) struct CompletionQueue {
    raw: NonNull<ibv_cq>,
    channel: Arc<Channel>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    pub fn new(channel: &Arc<Channel>, entries: u32, label: usize) -> io::Result<Self> {
        let context = channel.context.raw.as_ptr();
        // SAFETY: the context and the channel live. The label is only handed back.
        let raw = created(unsafe {
            ibv_create_cq(context, entries as i32, label as _, channel.raw.as_ptr(), 0)
        })?;
        Ok(Self { raw, channel: Arc::clone(channel) })
    }

    /// Takes as many completions as fit. `None` means that the queue is broken.
    #[inline]
    pub fn poll<'a>(&self, room: &'a mut [MaybeUninit<ibv_wc>]) -> Option<&'a [ibv_wc]> {
        let first = room.as_mut_ptr().cast();
        // SAFETY: the driver fills as many entries as it reports, and no more than we allow.
        unsafe {
            let count = usize::try_from(ibv_poll_cq(self.raw.as_ptr(), room.len() as i32, first));
            Some(std::slice::from_raw_parts(first, count.ok()?))
        }
    }

    /// Asks for one notification, at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the queue lives.
        succeeded(unsafe { ibv_req_notify_cq(self.raw.as_ptr(), 0) })
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        if !self.channel.context.is_inherited() {
            // SAFETY: every queue pair held a reference to the queue, and so is gone.
            unsafe { ibv_destroy_cq(self.raw.as_ptr()) };
        }
    }
}

pub(crate) fn describe_status(status: ibv_wc_status::Type) -> String {
    // SAFETY: the answer is null or a static string.
    let text = unsafe { ibv_wc_status_str(status).as_ref().map(|text| CStr::from_ptr(text)) };
    text.map_or_else(|| format!("status {status}"), |text| text.to_string_lossy().into_owned())
}

/// What joins a queue pair to its peer.
pub(crate) struct Route {
    pub address: ibv_ah_attr,
    pub mtu: ibv_mtu::Type,
    pub remote_number: u32,
    pub remote_first_packet: u32,
    pub first_packet: u32,
    /// A packet is sent again after 4.096 µs times two to this power.
    pub timeout_exponent: u8,
    pub retries: u8,
    /// How many reads may be under way, in either direction.
    pub reads_max: u8,
}

/// Once this is dropped, the device touches no memory on its behalf.
pub(crate) struct QueuePair {
    raw: NonNull<ibv_qp>,
    queue: Arc<CompletionQueue>,
    pub number: u32,
    /// What the driver granted, which may exceed what was asked.
    pub inline_bytes_max: u32,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub fn new(queue: &Arc<CompletionQueue>, cap: ibv_qp_cap) -> io::Result<Self> {
        let mut attributes = ibv_qp_init_attr {
            qp_context: null_mut(),
            send_cq: queue.raw.as_ptr(),
            recv_cq: queue.raw.as_ptr(),
            srq: null_mut(),
            cap,
            qp_type: ibv_qp_type::IBV_QPT_RC,
            sq_sig_all: 0,
        };
        // SAFETY: the domain and the completion queue live.
        let raw = created(unsafe { ibv_create_qp(queue.channel.context.domain, &mut attributes) })?;
        // SAFETY: the pair was just made.
        let number = unsafe { raw.as_ref().qp_num };
        let inline_bytes_max = attributes.cap.max_inline_data;
        Ok(Self { raw, queue: Arc::clone(queue), number, inline_bytes_max })
    }

    /// Moves to INIT, where receives can be posted.
    pub fn bind(&self, port: u8, access: ibv_access_flags) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        self.enter(ibv_qp_state::IBV_QPS_INIT, mask, |attributes| {
            attributes.port_num = port;
            attributes.qp_access_flags = access.0;
        })
    }

    /// Moves through RTR to RTS.
    pub fn connect(&self, route: &Route) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        const RNR_WAIT_640_US: u8 = 12;
        const RNR_RETRY_FOREVER: u8 = 7;
        let mask = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        self.enter(ibv_qp_state::IBV_QPS_RTR, mask, |attributes| {
            attributes.ah_attr = route.address;
            attributes.path_mtu = route.mtu;
            attributes.dest_qp_num = route.remote_number;
            attributes.rq_psn = route.remote_first_packet;
            attributes.max_dest_rd_atomic = route.reads_max;
            attributes.min_rnr_timer = RNR_WAIT_640_US;
        })?;
        let mask = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_TIMEOUT;
        self.enter(ibv_qp_state::IBV_QPS_RTS, mask, |attributes| {
            attributes.sq_psn = route.first_packet;
            attributes.max_rd_atomic = route.reads_max;
            attributes.retry_cnt = route.retries;
            attributes.rnr_retry = RNR_RETRY_FOREVER;
            attributes.timeout = route.timeout_exponent;
        })
    }

    /// Moves to the error state, which stops the peer's writes and flushes our requests.
    pub fn halt(&self) -> io::Result<()> {
        self.enter(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr_mask(0), |_| ())
    }

    fn enter(
        &self,
        state: ibv_qp_state::Type,
        mask: ibv_qp_attr_mask,
        fill: impl FnOnce(&mut ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: the attributes are plain numbers.
        let mut attributes = ibv_qp_attr { qp_state: state, ..unsafe { zeroed() } };
        fill(&mut attributes);
        let mask = mask | ibv_qp_attr_mask::IBV_QP_STATE;
        // SAFETY: the pair lives.
        succeeded(unsafe { ibv_modify_qp(self.raw.as_ptr(), &mut attributes, mask.0 as i32) })
    }

    /// # Safety
    /// `list` must be a valid chain. The memory that it names must stay readable until this call
    /// returns if it goes inline, and else until it completes or the pair is dropped.
    #[inline]
    pub unsafe fn post_sends(&self, list: *mut ibv_send_wr) -> io::Result<()> {
        // SAFETY: the pair lives, and the caller vouches for the rest.
        succeeded(unsafe { ibv_post_send(self.raw.as_ptr(), list, &mut null_mut()) })
    }

    /// # Safety
    /// `list` must be a valid chain. The memory that it names is the device's until it completes or
    /// the pair is dropped.
    #[inline]
    pub unsafe fn post_receives(&self, list: *mut ibv_recv_wr) -> io::Result<()> {
        // SAFETY: the pair lives, and the caller vouches for the rest.
        succeeded(unsafe { ibv_post_recv(self.raw.as_ptr(), list, &mut null_mut()) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if self.queue.channel.context.is_inherited() {
            return;
        }
        // This holds even if destroying fails.
        let stopped = self.halt();
        // SAFETY: the pair is ours, and its events were acknowledged as they were read.
        let destroyed = succeeded(unsafe { ibv_destroy_qp(self.raw.as_ptr()) });
        if let Err(cause) = stopped.and(destroyed) {
            tracing::warn!("cannot close queue pair {}: {cause}", self.number);
        }
    }
}
