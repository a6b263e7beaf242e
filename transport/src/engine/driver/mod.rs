//! The engine's state, as whoever holds its lock sees it.

mod peers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::control::Mailbox;
use crate::links::{Link, Rails};
use crate::os::poller::Bell;
use crate::protocol::{
    Absence, Batch, ChannelId, Completion, ContextId, Label, Protocol, RequestId, Route, Source,
};
use crate::rail::shm::{HeapView, Shm};
use crate::rail::{Network, PeerId};
use crate::{Address, Counters, Credential, Error, ErrorKind, Received, Result, Span};

/// A message this long is worth a system call of its own.
const BURST_BYTES_MAX: usize = 64 << 10;

/// Starts and ends requests. Get one from [`Engine::drive`](crate::Engine::drive), or as a [`Task`](super::Task).
pub struct Driver {
    pub(crate) protocol: Protocol,
    pub(crate) rails: Rails,
    pub(super) control: Mailbox,
    pub(super) own_id: u64,
    peers_by_id: FxHashMap<u64, PeerId>,
    /// How to reach the peers that have not been dialled yet. Each group and listener has a port of its own,
    /// which closes with it, so all are kept.
    directory: FxHashMap<u32, Vec<(Address, Credential)>>,
    round: u64,
    short_cuts: u8,
    /// How many messages `hold_back` has taken since the last flush.
    held: u32,
    /// Who sleeps on the poller. Whoever takes its events or changes what they wait for must ring them.
    sleepers: Vec<Arc<Bell>>,
}

impl Driver {
    pub(crate) fn new(protocol: Protocol, rails: Rails, control: Mailbox, own_id: u64) -> Self {
        let (peers_by_id, directory) = Default::default();
        Self {
            protocol,
            rails,
            control,
            own_id,
            peers_by_id,
            directory,
            round: 1,
            short_cuts: 0,
            held: 0,
            sleepers: Vec::with_capacity(16),
        }
    }

    /// What a forked child gets in its place. It reads only what no thread can have left half changed.
    pub(super) fn for_forked_child(&self) -> Self {
        let poller = &self.rails.poller;
        let shm = Shm::new(self.rails.shm.heap().clone(), poller.clone());
        let rails = Rails::new(shm, Network::without_devices(poller.clone()), poller.clone());
        Self::new(self.protocol.for_forked_child(), rails, self.control.clone(), self.own_id)
    }

    /// Starts a send. If it cannot be made, the request ends with the reason.
    ///
    /// # Safety
    /// `data` must stay readable and unchanged until the request has ended.
    #[inline(always)]
    pub unsafe fn send(&mut self, to: ChannelId, label: Label, data: Span) -> RequestId {
        // SAFETY: passed on from the caller.
        match unsafe { self.try_send(to, label, data) } {
            Some(pending) => pending,
            None => self.protocol.done_request(),
        }
    }

    /// As `send`, with no request for a message that has left at once.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub(super) unsafe fn try_send(
        &mut self,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> Option<RequestId> {
        // SAFETY: passed on from the caller.
        unsafe {
            if self.protocol.send_at_once(&mut self.rails, to, label, data) {
                return None;
            }
            Some(self.start_send(to, label, data, true))
        }
    }

    /// As [`send`](Self::send), but the message may wait for [`flush`](Self::flush), to leave with others.
    ///
    /// # Safety
    /// As for `send`.
    pub unsafe fn send_with_others(
        &mut self,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> RequestId {
        // SAFETY: passed on from the caller.
        unsafe { self.start_send(to, label, data, false) }
    }

    /// As [`send`](Self::send), but even a short message waits for its receive, so that a card can write it in place.
    /// That spares a receiver on a GPU its copy.
    ///
    /// # Safety
    /// As for `send`.
    pub unsafe fn send_in_place(&mut self, to: ChannelId, label: Label, data: Span) -> RequestId {
        // SAFETY: passed on from the caller.
        let id = unsafe { self.protocol.start_announced_send(&mut self.rails, to, label, data) };
        self.dispatch(to, data.len, true);
        id
    }

    /// # Safety
    /// As for `send`.
    #[inline(never)]
    pub(super) unsafe fn start_send(
        &mut self,
        to: ChannelId,
        label: Label,
        data: Span,
        may_flush: bool,
    ) -> RequestId {
        // SAFETY: passed on from the caller.
        let id = unsafe { self.protocol.start_send(&mut self.rails, to, label, data) };
        if self.protocol.lacks_credit(&self.rails, to, data.len) {
            self.rails.poll(&mut self.protocol);
        }
        self.dispatch(to, data.len, may_flush);
        id
    }

    /// Copies a short message for TCP, and keeps it for some microseconds in case more follow, since one system
    /// call takes as long as dozens of such sends. It needs no request. Returns whether the message was fit for that.
    ///
    /// # Safety
    /// `data` must be readable.
    pub unsafe fn hold_back(&mut self, to: ChannelId, label: Label, data: Span) -> bool {
        const MESSAGES_MAX: u32 = 128;
        const TIME_MAX: Duration = Duration::from_micros(80);
        // SAFETY: passed on from the caller.
        if !unsafe { self.protocol.send_copy(&mut self.rails, to, label, data) } {
            return false;
        }
        self.held += 1;
        if self.held == 1 {
            self.control.flush_after(TIME_MAX);
        } else if self.held == MESSAGES_MAX {
            self.flush();
        }
        true
    }

    /// A lone message leaves at once. Those that follow it leave together, with the next progress.
    #[inline(always)]
    fn dispatch(&mut self, to: ChannelId, bytes: usize, may_flush: bool) {
        self.protocol.transmit(&mut self.rails);
        if may_flush && (self.protocol.starts_burst(to, self.round) || bytes > BURST_BYTES_MAX) {
            self.rails.flush(&mut self.protocol);
        }
        self.settle();
    }

    /// Starts a one-sided read or write. If it cannot be made, the request ends with the reason.
    ///
    /// `locate` gives the local bytes from an offset on, as far as they lie together, or none if there are none.
    ///
    /// # Safety
    /// Those must be part of `batch.whole`, which must stay readable, and for a read writable, until the request
    /// has ended.
    #[inline(always)]
    pub unsafe fn access(
        &mut self,
        to: ChannelId,
        batch: &Batch<'_>,
        locate: impl Fn(usize) -> Span,
    ) -> RequestId {
        // Another domain's keys could mean something at this one's devices.
        let is_owner = self.peers_by_id.get(&batch.key.0.owner) == Some(&self.protocol.peer_of(to));
        // SAFETY: passed on from the caller.
        let id = unsafe {
            if is_owner && self.protocol.access_at_once(&mut self.rails, to, batch, &locate) {
                return self.protocol.done_request();
            }
            self.protocol.start_access(to, batch, is_owner, locate)
        };
        let bytes = if let [entry] = batch.entries { entry.len } else { usize::MAX };
        self.dispatch(to, bytes, true);
        id
    }

    /// Starts a receive. If it cannot be made, the request ends with the reason.
    ///
    /// # Safety
    /// `buffer` must stay writable, and nothing else may use it, until the request has ended.
    #[inline(always)]
    pub unsafe fn recv(&mut self, from: Source, tag: u64, buffer: Span) -> RequestId {
        // SAFETY: passed on from the caller.
        let (id, has_more) = unsafe { self.protocol.start_receive(from, tag, buffer) };
        if has_more && self.protocol.has_chores() {
            self.flush();
        }
        id
    }

    /// See `Protocol::receive_at_once`.
    ///
    /// # Safety
    /// `buffer` must be writable.
    #[inline(always)]
    pub(super) unsafe fn recv_at_once(
        &mut self,
        from: ChannelId,
        tag: u64,
        buffer: Span,
        looks: u32,
    ) -> Option<Received> {
        // Other peers get their turn, however promptly this one sends.
        self.short_cuts = self.short_cuts.wrapping_add(1);
        if self.short_cuts.is_multiple_of(32) {
            return None;
        }
        self.protocol.return_credit();
        // What we wait for may be the answer to something that has yet to leave.
        if self.flush() || self.protocol.is_busy() {
            return None;
        }
        // SAFETY: passed on from the caller.
        unsafe { self.protocol.receive_at_once(&mut self.rails, from, tag, buffer, looks) }
    }

    /// Says that `buffer` is about to be sent or received into in many parts.
    pub fn prepare(&self, buffer: Span, is_written: bool) {
        self.rails.network.prepare(buffer, is_written);
    }

    /// The outcome of a request that has ended. That consumes it.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Completion> {
        self.protocol.take(id)
    }

    /// Keeps a number with a request, to come back in its [`Completion`]. Returns whether there is such a request.
    #[inline(always)]
    pub fn set_cookie(&mut self, id: RequestId, cookie: usize) -> bool {
        self.protocol.set_cookie(id, cookie)
    }

    /// Ends a request as cancelled, unless it is done first. Returns whether there is such a request.
    pub fn cancel(&mut self, id: RequestId) -> bool {
        let exists =
            self.protocol.stop(id, Error::new(ErrorKind::Cancelled, "the request was cancelled"));
        self.flush();
        exists
    }

    /// Ends a request as timed out at `deadline`, or at an earlier one that it has. Returns whether there is
    /// such a request.
    pub fn set_deadline(&mut self, id: RequestId, deadline: Instant) -> bool {
        self.protocol.add_deadline(id, deadline)
    }

    /// A request that a task will finish.
    #[inline]
    pub fn begin_operation(&mut self) -> RequestId {
        self.protocol.begin_operation()
    }

    /// Ends such a request.
    ///
    /// # Safety
    /// It must be the caller's own, and nothing may touch its buffers any more.
    #[inline]
    pub unsafe fn finish_operation(&mut self, id: RequestId, result: Result<()>) {
        self.protocol.finish_operation(id, result.err());
    }

    /// A request that has already succeeded.
    #[inline(always)]
    pub fn done_request(&mut self) -> RequestId {
        self.protocol.done_request()
    }

    /// A request that has already ended with `error`.
    #[cold]
    pub fn refuse(&mut self, error: Error) -> RequestId {
        let id = self.begin_operation();
        self.protocol.finish_operation(id, Some(error));
        id
    }

    /// Why a task should end an operation early: it was cancelled, or has timed out.
    #[inline]
    pub fn interruption(&mut self, id: RequestId) -> Option<&Error> {
        self.protocol.interruption(id)
    }

    /// Changes whenever some operation gets an [`interruption`](Self::interruption).
    #[inline]
    pub fn interruptions(&self) -> u64 {
        self.protocol.interruptions
    }

    /// Says whether the domain's timeout applies to a request, and starts it afresh.
    #[inline]
    pub fn set_limited(&mut self, id: RequestId, limited: bool) {
        self.protocol.set_limited(id, limited);
    }

    /// A space of tags for a group. Messages that reach it before their channel is open are kept.
    pub fn open_context(&mut self) -> ContextId {
        self.protocol.open_context(true)
    }

    /// Closes a context and its channels, whose other ends get `farewell`. Unless that is 0, their receives
    /// from any rank fail too.
    pub fn close_context(&mut self, id: ContextId, farewell: u64) {
        self.protocol.close_context(id, farewell);
        self.flush();
    }

    /// Whether a send or receive in a context still has its buffer.
    pub fn has_pending_in(&self, context: ContextId) -> bool {
        self.protocol.has_pending_in(context)
    }

    /// A channel to the domain at `address`, which connects on first use.
    pub fn open_channel(
        &mut self,
        address: &Address,
        credential: &Credential,
        route: Route,
    ) -> ChannelId {
        let peer = self.peer_at(address, credential);
        self.protocol.open_channel(peer, route)
    }

    /// Closes a channel, if it is open, and frees its id.
    pub fn release_channel(&mut self, id: ChannelId) {
        self.protocol.release_channel(id);
        self.flush();
    }

    /// Why nothing more will come over a channel.
    #[inline]
    pub fn channel_error(&self, id: ChannelId) -> Option<&Error> {
        self.protocol.channel_error(id)
    }

    /// What dialling the other end has found, if that failed.
    pub fn absence(&self, id: ChannelId) -> Option<Absence> {
        self.protocol.absence(self.protocol.peer_of(id))
    }

    /// What the other end said when it closed the channel.
    pub fn farewell(&self, id: ChannelId) -> Option<u64> {
        self.protocol.farewell(id)
    }

    /// Changes whenever a farewell other than 0 comes.
    #[inline(always)]
    pub fn farewells(&self) -> u64 {
        self.protocol.farewells
    }

    /// Changes while bytes of a request move, or those that it queues behind.
    pub fn mark_of(&mut self, id: RequestId) -> u32 {
        self.protocol.mark_of(id)
    }

    /// The least farewell other than 0 that has come over any channel of a context.
    pub fn least_farewell(&self, context: ContextId) -> Option<u64> {
        self.protocol.least_farewell(context)
    }

    /// Starts connecting to a channel's peer, without waiting for its first use.
    pub fn connect(&mut self, id: ChannelId) {
        self.protocol.need_link(self.protocol.peer_of(id));
    }

    /// What to call the other end in a message, such as `rank 3 (process 4711 on node7)`.
    pub fn name_of(&self, id: ChannelId) -> String {
        self.protocol.name_of(id)
    }

    #[inline(always)]
    fn link_of(&self, id: ChannelId) -> Option<Link> {
        self.protocol.link(self.protocol.peer_of(id))
    }

    /// What carries a channel's data, such as `tcp (io_uring)`, once it is connected.
    pub fn describe_rail(&self, id: ChannelId) -> Option<String> {
        self.rails.describe(self.link_of(id)?)
    }

    /// What each rail has carried to the other end of a channel, over all channels to it.
    pub fn counters_of(&self, id: ChannelId) -> Vec<Counters> {
        self.protocol.counters(&self.rails, self.protocol.peer_of(id))
    }

    pub(crate) fn counters(&self) -> Vec<Counters> {
        self.protocol.all_counters(&self.rails)
    }

    /// When `handle_time` next has something to do.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.protocol.next_deadline().into_iter().chain(self.rails.bonds.next_deadline()).min()
    }

    /// Returns whether a request was stopped. A poll must follow, for what it has left to send.
    pub(crate) fn handle_time(&mut self, now: Instant) -> bool {
        self.rails.bonds.handle_time(&self.rails.network, now, &mut self.protocol);
        let has_stopped = self.protocol.handle_time(now);
        self.protocol.to_warn.drain(..).for_each(crate::log::warn_of_stall);
        has_stopped
    }

    /// The `alloc` memory of the other end, if shared memory joins us.
    pub fn peer_heap(&self, id: ChannelId) -> Option<Arc<HeapView>> {
        self.rails.shm.peer_heap(self.link_of(id).filter(|link| link.is_shm)?.id)
    }

    /// Where peers find `span` in their [`HeapView`] of us, if it is part of an `alloc` buffer.
    pub fn heap_offset(&self, span: Span) -> Option<u64> {
        self.rails.shm.heap().offset_of(span)
    }

    /// Takes the whole pages of `span` away from peers that may still be writing them.
    ///
    /// # Safety
    /// No other thread may be using `span`.
    pub unsafe fn cut_off(&self, span: Span) {
        // SAFETY: passed on from the caller.
        unsafe { self.rails.shm.heap().cut_off(span) };
    }

    /// Makes the other end step its tasks, if it sleeps, to see what we have stored in memory that we share.
    #[inline(always)]
    pub fn nudge(&self, id: ChannelId) {
        if let Some(link) = self.link_of(id).filter(|link| link.is_shm) {
            self.rails.shm.wake(link.id);
        }
    }

    /// Starts on the rails whatever can go now. Returns whether anything did.
    #[inline(always)]
    pub fn flush(&mut self) -> bool {
        (self.protocol.has_chores() || self.rails.uses_network) && self.flush_now()
    }

    #[inline(never)]
    fn flush_now(&mut self) -> bool {
        self.held = 0;
        self.protocol.transmit(&mut self.rails)
            | self.rails.flush(&mut self.protocol)
            | self.settle()
    }

    /// Polls each rail once. Returns whether anything moved.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> bool {
        self.round += 1;
        self.protocol.return_credit();
        let sent = self.flush();
        let received = self.rails.poll(&mut self.protocol);
        if received {
            self.flush();
        }
        #[cfg(feature = "cuda")]
        let sent = sent | self.poll_devices();
        sent | received
    }

    /// Attends to the poller's events, which `poll` may leave alone to save a system call.
    pub(crate) fn read_poller(&mut self) -> bool {
        self.rails.read_poller(&mut self.protocol) | self.settle()
    }

    /// Has `bell` rung when somebody else makes progress, or starts or stops a request.
    pub(crate) fn add_sleeper(&mut self, bell: &Arc<Bell>) {
        self.remove_sleeper(bell);
        self.sleepers.push(bell.clone());
    }

    pub(crate) fn remove_sleeper(&mut self, bell: &Arc<Bell>) {
        self.sleepers.retain(|other| !Arc::ptr_eq(other, bell));
    }

    #[inline(always)]
    pub(crate) fn wake_sleepers(&mut self) {
        if !self.sleepers.is_empty() {
            self.ring_sleepers();
        }
    }

    #[cold]
    fn ring_sleepers(&mut self) {
        self.sleepers.drain(..).for_each(|bell| bell.ring());
    }
}
