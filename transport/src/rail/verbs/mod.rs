//! The RDMA rail: one reliable-connected queue pair for each link, on InfiniBand or RoCE.
//!
//! A frame is one send into a slot that the peer has posted: inline if it is short, else from a
//! registered ring. A long message is written from the sender's buffer into the receiver's, and the
//! write's immediate data names the receive. A one-sided read or write takes no slot.

mod buffers;
mod counters;
mod credits;
mod device;
mod failures;
mod geometry;
#[cfg(feature = "cuda")]
mod gpu;
mod inbox;
mod link;
mod memlock;
mod offer;
mod outbox;
mod port;
mod request_id;
mod selection;
mod set_up;
mod sys;
mod table;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use counters::VerbsCounters;
pub(crate) use device::{Device, Facts, Region};
pub(crate) use memlock::limit_bytes as lockable_bytes;
pub(crate) use offer::Offer;

use self::link::Link;
use self::sys::Channel;
use self::table::{Polled, Table};
use super::{Backlog, DirectAccess, Exposure, LinkId, PathId, Rail, Sink, Taken, Token};
use crate::Span;
use crate::os::poller::Poller;
use crate::wire::{Header, RemoteKey};

/// Keys for the poller. A link's socket has the link's id.
const CHANNEL_KEY: u32 = u32::MAX;
const EVENTS_KEY: u32 = u32::MAX - 1;

pub(crate) struct Verbs {
    /// Which of the domain's devices it is.
    card: u8,
    table: Table,
    /// The links that have something for `flush`. It has room for all.
    listed: Vec<LinkId>,
    /// Links that were attached since the last poll.
    attached: Vec<LinkId>,
    /// Whether a link may have a failure that has not been reported.
    failing: bool,
    /// Whether the port must be read again before the next link is made.
    port_changed: bool,
    counters: VerbsCounters,
    channel: Option<Arc<Channel>>,
    device: Arc<Device>,
    poller: Arc<Poller>,
}

impl Verbs {
    #[inline(always)]
    pub fn has_links(&self) -> bool {
        self.table.seat_count() > 0
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Makes no queue and pins nothing until the first link.
    pub fn new(card: u8, device: Arc<Device>, poller: Arc<Poller>) -> Self {
        Self {
            card,
            table: Table::default(),
            listed: Vec::new(),
            attached: Vec::new(),
            failing: false,
            port_changed: false,
            counters: VerbsCounters::default(),
            channel: None,
            device,
            poller,
        }
    }

    pub fn counters(&self) -> VerbsCounters {
        self.device.complete(self.counters)
    }

    /// Runs `gather` on a link, and remembers to flush it.
    #[inline]
    fn gather<T>(
        &mut self,
        id: LinkId,
        gather: impl FnOnce(&mut Link, &Device, &mut VerbsCounters) -> T,
    ) -> Option<T> {
        let link = self.table.get_mut(id)?;
        list(&mut self.listed, id, link);
        Some(gather(link, &self.device, &mut self.counters))
    }

    #[inline]
    fn poll_queues(&mut self, sink: &mut impl Sink<PathId>) -> Polled {
        let mut credit_due = false;
        let mut handle = |id, link: &mut Link, completion: &_| {
            link.handle_completion(completion, sink);
            self.failing |= link.failure.is_some();
            if link.owes_credit() {
                credit_due = true;
                list(&mut self.listed, id, link);
            }
        };
        let any_attached = !self.attached.is_empty();
        while let Some(id) = self.attached.pop() {
            if let Some(link) = self.table.get_mut(id) {
                link.take_early().iter().for_each(|completion| handle(id, link, completion));
            }
        }
        let mut polled = self.table.poll(handle);
        polled.any |= any_attached;
        if credit_due {
            self.flush_listed(sink);
        }
        if polled.broken {
            self.fail_all("its completion queue cannot be read");
        }
        polled
    }

    #[inline]
    fn flush_listed(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        let mut moved = false;
        for id in self.listed.drain(..) {
            if let Some(link) = self.table.get_mut(id) {
                link.listed = false;
                moved |= link.flush(sink, &mut self.counters);
                self.failing |= link.failure.is_some();
            }
        }
        moved
    }
}

#[inline]
fn list(listed: &mut Vec<LinkId>, id: LinkId, link: &mut Link) {
    if !link.listed {
        link.listed = true;
        listed.push(id);
    }
}

impl Rail for Verbs {
    type End = PathId;

    #[inline]
    unsafe fn send(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        // SAFETY: the caller vouches for the payload.
        self.gather(link, |link, _, counters| unsafe {
            link.send(header, payload, token, counters)
        })
        .unwrap_or(Taken::No)
    }

    fn expose(&self, _link: LinkId, target: Span, exposure: &mut Exposure) -> bool {
        let Some(region) = self.device.try_register(target, true) else { return false };
        exposure.keys[usize::from(self.card)] = region.0.remote_key;
        exposure.regions[usize::from(self.card)] = Some(region);
        true
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        whole: Span,
        source: Span,
        target: RemoteKey,
        receive: u32,
        token: Token,
    ) -> Option<Taken> {
        // SAFETY: the caller vouches for the source.
        self.gather(link, |link, device, counters| unsafe {
            link.write(device, [whole, source], (target, receive), token, counters)
        })?
    }

    unsafe fn access(
        &mut self,
        link: LinkId,
        access: &DirectAccess,
        token: Token,
    ) -> Option<Taken> {
        // SAFETY: the caller vouches for the memory.
        self.gather(link, |link, device, counters| unsafe {
            link.access(device, access, token, counters)
        })?
    }

    fn registrations(&self) -> u64 {
        self.device.registrations()
    }

    #[inline]
    fn flush(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        self.flush_listed(sink) | (self.failing && self.report_failures(sink))
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink<PathId>) -> bool {
        self.poll_queues(sink).any | (self.failing && self.report_failures(sink))
    }

    fn handle_ready(&mut self, key: u32, sink: &mut impl Sink<PathId>) {
        match key {
            CHANNEL_KEY => {
                while let Some(queue) = self.channel.as_deref().and_then(Channel::next_event) {
                    self.table.handle_notified(queue);
                }
            }
            EVENTS_KEY => self.read_events(),
            link => self.read_socket(LinkId(link), sink),
        }
        if self.failing {
            self.report_failures(sink);
        }
    }

    fn arm(&mut self) {
        if let Err(cause) = self.table.arm() {
            self.fail_all(format_args!("cannot ask for a notification: {cause}"));
        }
    }

    fn backlog(&mut self) -> Backlog {
        let mut drained = true;
        for link in self.table.links() {
            drained &= link.drain(&mut self.counters);
            self.failing |= link.failure.is_some();
        }
        if drained { Backlog::None } else { Backlog::WithDevice }
    }

    /// Soft-RoCE never gives up on a port that is down.
    fn is_cut_off(&self, id: LinkId) -> bool {
        self.table.get(id).is_some_and(|link| link.is_in_doubt && !link.answered)
    }

    fn stop(&mut self, id: LinkId, sink: &mut impl Sink<PathId>) {
        /// A device that is gone may never flush.
        const FLUSH_TIME: Duration = Duration::from_millis(200);
        let Some(link) = self.table.get_mut(id) else { return };
        link.halt();
        // Receives complete in order, so the first that was flushed follows all that arrived.
        let deadline = Instant::now() + FLUSH_TIME;
        while self.table.get(id).is_some_and(|link| !link.is_flushed) {
            let polled = self.poll_queues(sink);
            if polled.broken || (!polled.any && Instant::now() > deadline) {
                break;
            }
            if !polled.any {
                std::thread::yield_now();
            }
        }
    }

    fn close(&mut self, id: LinkId) {
        self.listed.retain(|&listed| listed != id);
        self.attached.retain(|&attached| attached != id);
        if let Some(socket) = self.table.remove(id).and_then(|link| link.socket) {
            self.poller.remove(socket);
        }
    }
}
