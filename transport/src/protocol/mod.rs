//! Matching, flow control and the rendezvous, written once for all rails.
//!
//! Nothing here makes a system call or reads a clock. Rails report to it as their `Sink`, it offers them
//! frames, and it is handed the time.
//!
//! A short message goes *eagerly*, under credit that bounds what the receiver may have to store. Any other
//! is *announced*. Once matched, the receiver *advertises* the range that it wants and the sender delivers
//! it, in place or in frames. Where the receiver can read the sender's memory, it takes the rest itself.
//!
//! The `unsafe` blocks rest on one promise, made by whoever starts a request: its span stays valid until
//! the request is done.

mod absence;
mod access;
mod answer;
mod arrivals;
mod channels;
mod cut;
mod departed;
#[cfg(feature = "cuda")]
mod device;
mod inbound;
mod peer;
mod queues;
mod receive;
mod requests;
mod room;
mod send;
mod stop;
mod transmit;

use std::time::Duration;

pub use absence::Absence;
use access::Accesses;
pub use access::{Batch, Direction};
use arrivals::Arrivals;
pub use channels::{Caller, Casualty, ChannelId, ContextId, Memo, News, Route, Silence, Wait};
use channels::{Channels, TaskWakeup};
use departed::Departed;
use peer::{ANNOUNCEMENTS, CREDIT, Peer, Urgent};
use queues::Queues;
pub use receive::Source;
pub(crate) use requests::REQUESTS_RESERVED;
pub use requests::{Completion, Received, RequestId};
use requests::{NO_PEER, Requests, Stage};
pub use send::Label;
pub use stop::STALL_TIME;
use stop::Timers;

use crate::links::{Link, Rails};
use crate::rail::PeerId;
use crate::{Counters, Error};

pub(crate) struct Protocol {
    requests: Requests,
    posted: Queues,
    posted_for_any: u32,
    /// Counts the receives from any source.
    order: u64,
    arrivals: Arrivals,
    accesses: Accesses,
    #[cfg(feature = "cuda")]
    devices: device::Devices,
    channels: Channels,
    peers: Vec<Peer>,
    departed: Departed,
    links: usize,
    /// Peers with something to transmit.
    busy: Vec<PeerId>,
    owed_credit: Vec<PeerId>,
    /// Peers whose unmatched announcements have filled their allowance, and for which no receive waits.
    saturated: Vec<PeerId>,
    timers: Timers,
    /// Counts the operations that were told to stop.
    pub interruptions: u64,
    /// Counts the ranks that have given a group up.
    pub farewells: u64,
    /// Peers that the engine must connect to.
    pub to_dial: Vec<PeerId>,
    /// Peers whose links the engine must close, before it calls `fail_peer`.
    pub to_fail: Vec<(PeerId, Error)>,
    /// What is stuck, for the engine to warn of.
    pub to_warn: Vec<String>,
    pub task_wakeup: TaskWakeup,
}

impl Protocol {
    pub fn new(timeout: Duration) -> Self {
        let mut posted = Queues::new();
        posted.reserve(REQUESTS_RESERVED);
        Self {
            requests: Requests::new(),
            posted,
            posted_for_any: 0,
            order: 0,
            arrivals: Arrivals::new(),
            accesses: Accesses::default(),
            #[cfg(feature = "cuda")]
            devices: device::Devices::default(),
            channels: Channels::default(),
            peers: Vec::new(),
            departed: Departed::default(),
            links: 0,
            busy: Vec::new(),
            owed_credit: Vec::new(),
            saturated: Vec::new(),
            timers: Timers::new(timeout),
            interruptions: 0,
            farewells: 0,
            to_dial: Vec::new(),
            to_fail: Vec::new(),
            to_warn: Vec::new(),
            task_wakeup: TaskWakeup::default(),
        }
    }

    /// With a seed for each domain, a request that is passed to the wrong one is unknown there.
    pub fn with_request_ids_from(mut self, seed: u32) -> Self {
        self.requests.first_generation = seed | 1;
        self
    }

    /// What a forked child gets in its place: all the same channels, each of which has failed.
    pub fn for_forked_child(&self) -> Self {
        let mut replacement = Self::new(Duration::MAX);
        let peer = replacement.add_peer(String::new());
        replacement.peer(peer).failure = Some(crate::os::fork::inherited());
        replacement.inherit_channels(&self.channels, peer);
        replacement
    }

    #[inline(always)]
    fn peer(&mut self, peer: PeerId) -> &mut Peer {
        &mut self.peers[peer.0 as usize]
    }

    pub fn add_peer(&mut self, name: String) -> PeerId {
        let id = self.departed.vacant.pop().unwrap_or_else(|| {
            self.peers.push(Peer::default());
            PeerId(self.peers.len() as u32 - 1)
        });
        *self.peer(id) = Peer::new(name);
        id
    }

    /// Says what to call a peer until it says so itself.
    pub fn name_peer(&mut self, id: PeerId, name: impl FnOnce() -> String) {
        if !self.is_settled(id) {
            self.peer(id).name = name();
        }
    }

    /// Says where a peer has connected from.
    pub fn locate(&mut self, id: PeerId, address: std::net::SocketAddr) {
        self.peer(id).address = Some(address.to_string().into());
    }

    #[inline(always)]
    pub fn link(&self, peer: PeerId) -> Option<Link> {
        self.peers.get(peer.0 as usize)?.link
    }

    pub fn peers(&self) -> impl Iterator<Item = PeerId> + use<> {
        (0..self.peers.len() as u32).map(PeerId)
    }

    pub fn counters(&self, rails: &Rails, id: PeerId) -> Vec<Counters> {
        let Some(Peer { name, link, traffic, past_rails, .. }) = self.peers.get(id.0 as usize)
        else {
            return Vec::new();
        };
        match link {
            Some(link) if link.is_shm => vec![traffic.show(name, true)],
            Some(link) => {
                rails.bonds.tallies(link.id).map(|(tally, is_up)| tally.show(name, is_up)).collect()
            }
            None if !past_rails.is_empty() => {
                past_rails.iter().map(|tally| tally.show(name, false)).collect()
            }
            None if traffic.messages_sent + traffic.messages_received > 0 => {
                vec![traffic.show(name, false)]
            }
            None => Vec::new(),
        }
    }

    /// Whether the peer has a link, or will never have one.
    pub fn is_settled(&self, peer: PeerId) -> bool {
        let peer = &self.peers[peer.0 as usize];
        peer.link.is_some() || peer.failure.is_some()
    }

    /// Starts using a link, and sets aside all the memory that its traffic will need.
    pub fn handle_link(&mut self, id: PeerId, link: Link, name: String) {
        self.use_link(id, link, name);
        self.arrivals
            .reserve(self.links * usize::from(CREDIT), self.links * ANNOUNCEMENTS as usize);
        for list in [&mut self.busy, &mut self.owed_credit, &mut self.saturated] {
            list.reserve(self.links);
        }
        let peer = self.peer(id);
        peer.urgent.reserve(ANNOUNCEMENTS as usize);
        peer.messages.reserve(REQUESTS_RESERVED);
        peer.bulk.reserve(ANNOUNCEMENTS as usize);
    }

    /// Starts using a link. The tables grow as its traffic needs them to.
    pub fn use_link(&mut self, id: PeerId, link: Link, name: String) {
        self.links += 1;
        let peer = self.peer(id);
        (peer.link, peer.name) = (Some(link), name);
        self.mark_busy(id);
    }

    /// For a new peer at both ranks, so that its counts wrap soon.
    #[cfg(feature = "simulation")]
    pub fn start_counts_at(&mut self, id: PeerId, count: u16) {
        let peer = self.peer(id);
        [peer.next_sequence, peer.expected_sequence, peer.asked_at] = [count; 3];
        [peer.credit_spent, peer.credit_returned, peer.credit_freed, peer.credit_reported] =
            [count; 4];
    }

    /// Has the peer dialled, unless that has happened.
    pub fn need_link(&mut self, id: PeerId) {
        if !self.is_settled(id) && !std::mem::replace(&mut self.peer(id).is_dialled, true) {
            self.to_dial.push(id);
        }
    }

    fn mark_busy(&mut self, id: PeerId) {
        let peer = self.peer(id);
        if peer.link.is_some() && !std::mem::replace(&mut peer.is_busy, true) {
            self.busy.push(id);
        }
    }

    fn queue_urgent(&mut self, id: PeerId, urgent: Urgent) {
        if self.peer(id).failure.is_none() {
            self.peer(id).urgent.push_back(urgent);
            self.mark_busy(id);
        }
    }

    /// Whether frames wait for room on a link.
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Whether there is something to transmit, to dial or to fail.
    #[inline(always)]
    pub fn has_chores(&self) -> bool {
        self.busy.len() | self.to_dial.len() | self.to_fail.len() != 0
    }

    /// A request for a task to finish.
    pub fn begin_operation(&mut self) -> RequestId {
        self.requests.open(Stage::Operation, ChannelId::NONE, NO_PEER).0
    }

    pub fn finish_operation(&mut self, id: RequestId, error: Option<Error>) {
        if let Some(slot) = self.requests.get(id).filter(|slot| slot.stage == Stage::Operation) {
            slot.error = error;
            self.requests.finish(id.index());
        }
    }

    /// Whether a request may not touch its GPU memory yet.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn awaits_stream(&self, index: u32) -> bool {
        #[cfg(feature = "cuda")]
        return self.requests[index].flags.has_job && self.devices.is_gated(index);
        #[cfg(not(feature = "cuda"))]
        false
    }

    /// One less thing keeps a transfer from being done.
    #[inline]
    fn release(&mut self, index: u32) {
        let slot = &mut self.requests[index];
        slot.transfer.holds -= 1;
        if slot.transfer.holds > 0 {
            return;
        }
        if !slot.transfer.is_declined {
            // It came too late to be stopped.
            slot.error = None;
        }
        slot.transfer.exposure = None;
        if slot.stage == Stage::Sending || slot.transfer.is_declined {
            self.requests.finish(index)
        } else {
            self.finish_receive(index)
        }
    }

    #[cold]
    fn fail(&mut self, index: u32, error: Error) {
        if error.kind() == crate::ErrorKind::PeerFailed {
            self.blame_casualty(self.party_of(index).0);
        }
        let slot = &mut self.requests[index];
        slot.error.get_or_insert(error);
        slot.transfer.exposure = None;
        self.requests.finish(index);
    }

    /// The outcome of a finished request, which is then freed.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Completion> {
        match self.requests.get(id) {
            Some(slot) if !slot.flags.has_callback => {
                (slot.stage == Stage::Done).then(|| self.requests.close(id.index()))
            }
            _ => Some(Completion { result: Err(self.unknown_request(id)), cookie: 0 }),
        }
    }

    /// Whether `take` would yield nothing.
    #[inline(always)]
    pub fn is_pending(&mut self, id: RequestId) -> bool {
        self.requests
            .get(id)
            .is_some_and(|slot| slot.stage != Stage::Done && !slot.flags.has_callback)
    }

    #[inline(always)]
    pub fn set_cookie(&mut self, id: RequestId, cookie: usize) -> bool {
        self.requests.get(id).map(|slot| slot.cookie = cookie).is_some()
    }

    /// From now on the outcome comes from `take_due`.
    pub fn await_callback(&mut self, id: RequestId) -> Result<(), Error> {
        let Some(slot) = self.requests.get(id).filter(|slot| !slot.flags.has_callback) else {
            return Err(self.unknown_request(id));
        };
        slot.flags.has_callback = true;
        if slot.stage == Stage::Done {
            self.requests.due.push_back(id);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn callbacks_due(&self) -> usize {
        self.requests.due.len()
    }

    pub fn take_due(&mut self) -> Option<(RequestId, Completion)> {
        self.requests.due.pop_front().map(|id| (id, self.requests.close(id.index())))
    }

    #[cold]
    fn unknown_request(&self, id: RequestId) -> Error {
        if self.channels.are_inherited {
            return crate::os::fork::inherited();
        }
        Error::invalid(format_args!(
            "request {:#x} is unknown, has been consumed, or has a callback",
            id.0
        ))
    }
}
