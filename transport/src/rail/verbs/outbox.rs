//! A link's send queue: gathers work requests into one list, and knows which are still with the
//! device.
//!
//! A completion frees its request and all before it, so few are signalled.

use std::collections::VecDeque;
use std::io;
use std::ptr::null_mut;

use rdma_mummy_sys::{ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode, rdma_t};

use super::buffers::Pinned;
use super::geometry::{FRAME_ALIGNMENT, Geometry};
use super::request_id::RequestId;
use super::sys::QueuePair;
use super::{Region, VerbsCounters};
use crate::Span;
use crate::rail::{DirectAccess, LinkId, Token};
use crate::wire::{HEADER_BYTES, Header, RemoteKey};

/// With this much inline, a request just fills four cache lines of a ConnectX queue.
pub(super) const INLINE_BYTES_MAX: usize = 220;
const SIGNAL_INTERVAL: u32 = 16;
/// A write this long is worth a completion of its own. Shorter ones share that of their list's last
/// request.
const SIGNALLED_WRITE_BYTES_MIN: usize = 256 << 10;

const INLINE: u32 = ibv_send_flags::IBV_SEND_INLINE.0;
const SIGNALLED: u32 = ibv_send_flags::IBV_SEND_SIGNALED.0;

/// A request that waits to be posted.
#[repr(C, align(64))]
struct Gathered {
    request: ibv_send_wr,
    source: ibv_sge,
    inline: [u8; INLINE_BYTES_MAX],
}

// SAFETY: the pointers in a request lead only to its own list.
unsafe impl Send for Gathered {}

/// A caller's buffer, and the registration that was made for it.
#[derive(Clone)]
pub(super) struct Pin {
    pub whole: Span,
    pub is_writable: bool,
    pub region: Region,
}

/// A caller's bytes that the device works on until the request `sequence` completes.
struct Loan {
    sequence: u32,
    token: Token,
    /// Inline bytes need none.
    pin: Option<Pin>,
}

pub(super) struct Outbox {
    link: LinkId,
    inline_bytes_max: usize,
    list: Box<[Gathered]>,
    list_len: usize,
    list_ends_signalled: bool,
    loans: VecDeque<Loan>,

    /// Counts of requests: all so far, those up to the last signalled one, and those that
    /// completed.
    started: u32,
    signalled: u32,
    completed: u32,

    /// Holds the frames that are too long to go inline. Positions count all bytes ever used.
    ring: Pinned,
    ring_offset: usize,
    ring_head: usize,
    ring_signalled: usize,
    ring_tail: usize,
    /// For each place in the send queue, `ring_head` after its request, if that is signalled.
    ring_heads: Box<[usize]>,
}

impl Outbox {
    pub fn new(link: LinkId, ring: Pinned, geometry: &Geometry, inline_bytes_max: u32) -> Self {
        let depth = geometry.send_requests as usize;
        debug_assert!(depth.is_power_of_two() && depth > SIGNAL_INTERVAL as usize);
        Self {
            link,
            inline_bytes_max: INLINE_BYTES_MAX.min(inline_bytes_max as usize),
            // SAFETY: a request is numbers and raw pointers.
            list: (0..geometry.receives()).map(|_| unsafe { std::mem::zeroed() }).collect(),
            list_len: 0,
            list_ends_signalled: false,
            loans: VecDeque::with_capacity(depth),
            started: 0,
            signalled: 0,
            completed: 0,
            ring,
            ring_offset: 0,
            ring_head: 0,
            ring_signalled: 0,
            ring_tail: 0,
            ring_heads: vec![0; depth].into(),
        }
    }

    /// Every `push` needs this. Without room, `post` or a completion that is bound to come will
    /// make some.
    #[inline]
    pub fn has_room(&self) -> bool {
        let unfinished = self.started.wrapping_sub(self.completed) as usize;
        unfinished < self.ring_heads.len() && self.list_len < self.list.len()
    }

    #[inline]
    pub fn has_room_for_frame(&self, payload_bytes: usize) -> bool {
        let bytes = HEADER_BYTES + payload_bytes;
        self.has_room()
            && (bytes <= self.inline_bytes_max || {
                let (skipped, used) = self.ring_placement(bytes);
                self.ring_head - self.ring_tail + skipped + used <= self.ring.span.len
            })
    }

    /// Whether the peer's device has acknowledged every request.
    pub fn is_idle(&self) -> bool {
        self.started == self.completed
    }

    /// Whether `is_idle` will come true with no further request, once all are posted.
    pub fn will_be_idle(&self) -> bool {
        self.started == self.signalled
    }

    /// # Safety
    /// `payload` must be readable, and there must be room for it.
    #[inline]
    pub unsafe fn push_frame(
        &mut self,
        header: &Header,
        payload: Span,
        counters: &mut VerbsCounters,
    ) {
        let bytes = HEADER_BYTES + payload.len;
        let (at, flags) = if bytes <= self.inline_bytes_max {
            counters.inline += 1;
            (self.list[self.list_len].inline.as_mut_ptr(), INLINE)
        } else {
            (self.take_from_ring(bytes), 0)
        };
        // SAFETY: either place has room for `bytes`, and the device is not reading it.
        unsafe {
            at.cast::<Header>().write_unaligned(*header);
            Span { at: at.add(HEADER_BYTES), len: payload.len }.fill_from(payload);
        }
        let source = ibv_sge { addr: at as u64, length: bytes as u32, lkey: self.ring.key };
        self.push(ibv_wr_opcode::IBV_WR_SEND, source, flags, counters);
    }

    /// The registration of a buffer that the device is working on already, and that so cannot have changed its pages.
    pub fn pin_of(&self, whole: Span, is_writable: bool) -> Option<Pin> {
        let suits = |pin: &&Pin| {
            (pin.whole.at, pin.whole.len) == (whole.at, whole.len) && pin.is_writable >= is_writable
        };
        self.loans.back()?.pin.as_ref().filter(suits).cloned()
    }

    pub fn fits_inline(&self, bytes: usize) -> bool {
        bytes <= self.inline_bytes_max
    }

    /// `pin` must cover `source`. Its token comes back from `next_returned`.
    pub fn push_write(
        &mut self,
        (source, pin): (Span, Pin),
        target: RemoteKey,
        receive: u32,
        token: Token,
        counters: &mut VerbsCounters,
    ) {
        counters.writes += 1;
        let opcode = ibv_wr_opcode::IBV_WR_RDMA_WRITE_WITH_IMM;
        let request = self.push_loan(opcode, (source, Some(pin)), target, token, counters);
        request.imm_data_invalidated_rkey_union.imm_data = receive.to_be();
    }

    /// As `push_write`. Without a `pin`, it must be a write that fits inline.
    ///
    /// # Safety
    /// Then its bytes must be readable.
    pub unsafe fn push_errand(
        &mut self,
        access: &DirectAccess,
        pin: Option<Pin>,
        token: Token,
        counters: &mut VerbsCounters,
    ) {
        let (opcode, count) = match access.is_read {
            true => (ibv_wr_opcode::IBV_WR_RDMA_READ, &mut counters.reads),
            false => (ibv_wr_opcode::IBV_WR_RDMA_WRITE, &mut counters.writes),
        };
        *count += 1;
        let mut local = access.local;
        if pin.is_none() {
            counters.inline += 1;
            local = Span::of_mut(&mut self.list[self.list_len].inline).part(0, local.len);
            // SAFETY: passed on from the caller.
            unsafe { local.fill_from(access.local) };
        }
        self.push_loan(opcode, (local, pin), access.remote, token, counters);
    }

    fn push_loan(
        &mut self,
        opcode: ibv_wr_opcode::Type,
        (local, pin): (Span, Option<Pin>),
        remote: RemoteKey,
        token: Token,
        counters: &mut VerbsCounters,
    ) -> &mut ibv_send_wr {
        let (lkey, flags) = match &pin {
            None => (0, INLINE),
            Some(pin) if local.len < SIGNALLED_WRITE_BYTES_MIN => (pin.region.0.local_key, 0),
            Some(pin) => (pin.region.0.local_key, SIGNALLED),
        };
        self.loans.push_back(Loan { sequence: self.started, token, pin });
        self.list_ends_signalled = true;
        let local = ibv_sge { addr: local.address(), length: local.len as u32, lkey };
        let request = self.push(opcode, local, flags, counters);
        request.wr.rdma = rdma_t { remote_addr: remote.address, rkey: remote.key };
        request
    }

    /// The token of the request `sequence`, if that is a read or write that has not completed.
    pub fn token_of(&self, sequence: u32) -> Option<Token> {
        self.loans.iter().find(|loan| loan.sequence == sequence).map(|loan| loan.token)
    }

    /// A message with no bytes, whose immediate data returns credit.
    pub fn push_credit(&mut self, count: u8, counters: &mut VerbsCounters) {
        let request = self.push_empty(ibv_wr_opcode::IBV_WR_SEND_WITH_IMM, 0, counters);
        request.imm_data_invalidated_rkey_union.imm_data = u32::from(count).to_be();
    }

    /// A signalled write of nothing. It needs no key and no receive, and the peer's device answers
    /// alone.
    pub fn push_ping(&mut self, counters: &mut VerbsCounters) {
        let request = self.push_empty(ibv_wr_opcode::IBV_WR_RDMA_WRITE, SIGNALLED, counters);
        request.wr.rdma = rdma_t { remote_addr: 0, rkey: 0 };
    }

    /// Posts what was gathered, and says whether there was anything.
    ///
    /// # Safety
    /// The ring must outlive `pair`, and the sources of writes must stay readable until their
    /// tokens come back or `pair` is dropped.
    #[inline]
    pub unsafe fn post(
        &mut self,
        pair: &QueuePair,
        counters: &mut VerbsCounters,
    ) -> io::Result<bool> {
        if self.list_len == 0 {
            return Ok(false);
        }
        if std::mem::take(&mut self.list_ends_signalled) && self.signalled != self.started {
            self.signal_last(counters);
        }
        let count = std::mem::take(&mut self.list_len);
        counters.work_requests += count as u64;
        counters.posts += 1;
        let mut next = null_mut();
        for entry in self.list[..count].iter_mut().rev() {
            entry.request.next = next;
            entry.request.sg_list = &raw mut entry.source;
            next = &raw mut entry.request;
        }
        // SAFETY: inline bytes are in the list, ring bytes stay until `handle_completion` frees
        // them, and the caller vouches for the rest.
        unsafe { pair.post_sends(next) }.map(|()| true)
    }

    #[inline]
    pub fn handle_completion(&mut self, sequence: u32) {
        self.completed = sequence.wrapping_add(1);
        self.ring_tail = self.ring_heads[sequence as usize & (self.ring_heads.len() - 1)];
    }

    /// The token of a write that has completed. Its registration is released first.
    #[inline]
    pub fn next_returned(&mut self) -> Option<Token> {
        let oldest = self.loans.front()?;
        let done = self.completed.wrapping_sub(oldest.sequence) as i32 > 0;
        done.then(|| self.loans.pop_front()).flatten().map(|loan| loan.token)
    }

    fn push_empty(
        &mut self,
        opcode: ibv_wr_opcode::Type,
        flags: u32,
        counters: &mut VerbsCounters,
    ) -> &mut ibv_send_wr {
        self.push(opcode, ibv_sge { addr: 0, length: 0, lkey: 0 }, flags, counters)
    }

    #[inline]
    fn push(
        &mut self,
        opcode: ibv_wr_opcode::Type,
        source: ibv_sge,
        flags: u32,
        counters: &mut VerbsCounters,
    ) -> &mut ibv_send_wr {
        debug_assert!(self.has_room());
        let index = self.list_len;
        let entry = &mut self.list[index];
        entry.source = source;
        entry.request.wr_id = RequestId::send(self.link, self.started).0;
        entry.request.opcode = opcode;
        entry.request.send_flags = flags;
        // Some devices take a length of 0 for 2 GiB.
        entry.request.num_sge = (source.length != 0).into();
        self.list_len += 1;
        self.started = self.started.wrapping_add(1);
        // Half of the ring holds any frame, so a full ring always has a completion coming.
        if flags & SIGNALLED != 0
            || self.started.wrapping_sub(self.signalled) == SIGNAL_INTERVAL
            || self.ring_head - self.ring_signalled >= self.ring.span.len / 2
        {
            self.signal_last(counters);
        }
        &mut self.list[index].request
    }

    fn signal_last(&mut self, counters: &mut VerbsCounters) {
        self.list[self.list_len - 1].request.send_flags |= SIGNALLED;
        let place = self.started.wrapping_sub(1) as usize & (self.ring_heads.len() - 1);
        self.ring_heads[place] = self.ring_head;
        self.ring_signalled = self.ring_head;
        self.signalled = self.started;
        counters.signalled += 1;
    }

    /// The bytes to skip so that a frame does not wrap around, and the bytes that it takes.
    #[inline]
    fn ring_placement(&self, bytes: usize) -> (usize, usize) {
        let (used, left) =
            (bytes.next_multiple_of(FRAME_ALIGNMENT), self.ring.span.len - self.ring_offset);
        (if used > left { left } else { 0 }, used)
    }

    fn take_from_ring(&mut self, bytes: usize) -> *mut u8 {
        let (skipped, used) = self.ring_placement(bytes);
        let wraps = self.ring_offset + skipped == self.ring.span.len;
        let offset = if wraps { 0 } else { self.ring_offset };
        self.ring_offset = offset + used;
        self.ring_head += skipped + used;
        self.ring.span.at.wrapping_add(offset)
    }
}
