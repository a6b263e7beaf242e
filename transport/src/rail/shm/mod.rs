//! The shared-memory rail: a ring each way, and a Unix socket as doorbell and sign of life.

mod gaps;
mod gate;
mod heap;
mod layout;
mod memory;
mod ring;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use gate::Window;
pub(crate) use gate::{Claim, Visit};
pub(crate) use heap::Heap;
pub use heap::{HeapView, JointMemory};
pub use memory::whole_pages;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use slab::Slab;

use super::{Backlog, Exposure, Limits, LinkId, PeerId, Rail, RailKind, Sink, Taken, Token};
use crate::os::fence;
use crate::os::fork::Descriptor;
use crate::os::poller::{Poller, rail_key};
use crate::wire::{Header, RemoteKey};
use crate::{Error, ErrorKind, Result, Span};

pub(crate) const LIMITS: Limits = Limits {
    eager_bytes_max: ring::PAYLOAD_BYTES_MAX,
    data_bytes_max: ring::PAYLOAD_BYTES_MAX / 2,
    direct_bytes_max: 4 << 20,
    head_bytes: 0,
};

pub(crate) struct Shm {
    links: Slab<Link>,
    heap: Arc<Heap>,
    poller: Arc<Poller>,
}

struct Link {
    rings: ring::Rings,
    peer: PeerId,
    /// Both sides have `membarrier`.
    sleeper_fences: bool,
    /// A frame found the ring full.
    blocked: bool,
    /// A domain's link to itself has neither.
    socket: Option<Descriptor>,
    heap: Option<Window>,
}

/// What a peer passed in the handshake.
pub(crate) struct Counterpart {
    pub socket: Descriptor,
    pub ring: OwnedFd,
    pub heap: OwnedFd,
    pub has_membarrier: bool,
    /// Holds on exactly one side.
    pub is_second: bool,
}

/// The file of a ring that we will read.
pub(crate) fn create_ring() -> Result<OwnedFd> {
    layout::create()
}

impl Link {
    #[inline(always)]
    fn wake(&self) {
        if self.rings.must_wake(self.sleeper_fences) {
            self.ring_doorbell();
        }
    }

    #[cold]
    fn ring_doorbell(&self) {
        // If the socket is full the peer is awake, and if it is broken we hear of that when we read it.
        if let Some(socket) = &self.socket {
            let _ = rustix::net::send(socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    #[inline(always)]
    fn has_room(&mut self, payload_bytes: usize) -> bool {
        let has_room = self.rings.has_room(payload_bytes);
        self.blocked |= !has_room;
        has_room
    }

    fn peer_memory(&self, key: RemoteKey, len: usize) -> Result<Span> {
        let heap =
            self.heap.as_ref().ok_or_else(|| Error::invalid("a domain lends itself no memory"))?;
        heap.view.resolve(key.address, len)
    }
}

impl Shm {
    pub fn new(heap: Arc<Heap>, poller: Arc<Poller>) -> Self {
        Self { links: Slab::new(), heap, poller }
    }

    /// Joins our `ring` to a peer's, or without one to itself.
    pub fn attach(
        &mut self,
        peer: PeerId,
        ring: &OwnedFd,
        other: Option<Counterpart>,
    ) -> Result<LinkId> {
        let (outbound, is_first) =
            other.as_ref().map_or((ring, false), |other| (&other.ring, other.is_second));
        let rings = ring::Rings::new(ring, outbound, is_first)?;
        let id = self.links.vacant_key() as u32;
        if let Some(other) = &other {
            self.poller.add(&other.socket, rail_key(RailKind::Shm, 0, id))?;
        }
        let sleeper_fences =
            fence::is_available() && other.as_ref().is_none_or(|other| other.has_membarrier);
        let (socket, heap) =
            other.map(|other| (other.socket, Window::new(HeapView::new(other.heap)))).unzip();
        self.links.insert(Link { rings, peer, sleeper_fences, blocked: false, socket, heap });
        Ok(LinkId(id))
    }

    pub fn heap(&self) -> &Arc<Heap> {
        &self.heap
    }

    pub fn peer_heap(&self, link: LinkId) -> Option<Arc<HeapView>> {
        self.links[link.0 as usize].heap.as_ref().map(|heap| heap.view.clone())
    }

    /// Reports what is left in a link that is about to be closed.
    pub fn drain(&mut self, link: LinkId, sink: &mut impl Sink<PeerId>) {
        let link = &mut self.links[link.0 as usize];
        link.rings.drain_all(link.peer, sink);
    }

    /// Wakes the peer, if it sleeps, to see what we have stored in memory that we share.
    #[inline(always)]
    pub fn wake(&self, link: LinkId) {
        self.links[link.0 as usize].wake();
    }

    /// Watches one link for up to `looks`, and shows `take` the first frame that comes. Unless that yields
    /// something, the frame stays for `poll`.
    #[inline(always)]
    pub fn await_one<T>(
        &mut self,
        link: LinkId,
        mut looks: u32,
        take: impl FnOnce(&Header, Span) -> Option<T>,
    ) -> Option<T> {
        let link = &mut self.links[link.0 as usize];
        while !link.rings.has_input() {
            looks = looks.checked_sub(1)?;
            // A tighter loop takes the line back before the peer has written its reply.
            std::hint::spin_loop();
        }
        let taken = link.rings.take_one(take)?;
        link.wake();
        Some(taken)
    }

    /// The key by which the peer reaches `span`, if it is `alloc` memory.
    pub fn share(&self, link: LinkId, span: Span) -> Option<RemoteKey> {
        self.links[link.0 as usize].heap.as_ref()?;
        self.heap.offset_of(span).map(|address| RemoteKey { address, key: 0 })
    }

    /// Shows `copy` the peer's region behind the gate at `gate`, if there is one and it is open to `ticket`.
    #[inline(always)]
    pub fn visit(
        &mut self,
        link: LinkId,
        gate: u64,
        ticket: u64,
        copy: impl FnOnce(Span),
    ) -> Visit {
        let link = &mut self.links[link.0 as usize];
        match &mut link.heap {
            Some(heap) if gate != 0 && !link.rings.is_closed() => heap.visit(gate, ticket, copy),
            _ => Visit::Impossible,
        }
    }

    /// Copies from memory that the peer shared.
    ///
    /// # Safety
    /// `target` must be writable.
    pub unsafe fn read(&self, id: LinkId, source: RemoteKey, target: Span) -> Result<()> {
        let link = &self.links[id.0 as usize];
        // SAFETY: the peer's memory is mapped, and is none of ours.
        unsafe { target.fill_from(link.peer_memory(source, target.len)?) };
        self.check_open(id)
    }

    /// After a copy from the peer's memory: fails if the peer may have had that memory back before its end.
    pub fn check_open(&self, link: LinkId) -> Result<()> {
        if self.links[link.0 as usize].rings.is_closed() {
            return Err(Error::new(
                ErrorKind::PeerFailed,
                "it closed the connection during a transfer",
            ));
        }
        Ok(())
    }
}

impl Rail for Shm {
    type End = PeerId;

    #[inline(always)]
    unsafe fn send(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: Span,
        _: Option<Token>,
    ) -> Taken {
        let link = &mut self.links[link.0 as usize];
        if !link.has_room(payload.len) {
            return Taken::No;
        }
        // SAFETY: there is room, and the caller vouches for the payload.
        unsafe { link.rings.push(header, payload) };
        link.wake();
        Taken::Done
    }

    /// Only whole pages can be taken back from a peer, so `target` must be such.
    fn expose(&self, link: LinkId, target: Span, exposure: &mut Exposure) -> bool {
        let key = self.share(link, target).filter(|_| whole_pages(target).len == target.len);
        key.inspect(|key| exposure.address = key.address).is_some()
    }

    unsafe fn write(
        &mut self,
        link: LinkId,
        _: Span,
        source: Span,
        target: RemoteKey,
        receive: u32,
        _: Token,
    ) -> Option<Taken> {
        let link = &mut self.links[link.0 as usize];
        let target = link.peer_memory(target, source.len).ok()?;
        if !link.has_room(0) {
            return Some(Taken::No);
        }
        // SAFETY: the peer's memory is mapped and is none of ours, and the caller vouches for the source.
        unsafe { target.overwrite_from(source) };
        link.rings.push_written(receive, source.len);
        link.wake();
        Some(Taken::Done)
    }

    fn flush(&mut self, _: &mut impl Sink<PeerId>) -> bool {
        false
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink<PeerId>) -> bool {
        let mut moved = false;
        for (_, link) in &mut self.links {
            if link.rings.has_input() {
                link.rings.drain(link.peer, sink);
                // The peer may have fallen asleep waiting for room.
                link.wake();
                moved = true;
            }
            if link.blocked && link.rings.look_at_reader() {
                link.blocked = false;
                moved = true;
            }
        }
        moved
    }

    fn handle_ready(&mut self, key: u32, sink: &mut impl Sink<PeerId>) {
        let Some(link) = self.links.get_mut(key as usize) else { return };
        let Some(socket) = &link.socket else { return };
        if let Ok((0, _)) | Err(Errno::CONNRESET) =
            rustix::net::recv(socket, &mut [0; 256], RecvFlags::DONTWAIT)
        {
            sink.handle_failure(
                link.peer,
                Error::new(ErrorKind::PeerFailed, "its connection closed"),
            );
        }
    }

    fn arm(&mut self) {
        let mut must_fence = false;
        for (_, link) in self.links.iter().filter(|(_, link)| link.socket.is_some()) {
            must_fence |= link.rings.fall_asleep() && link.sleeper_fences;
        }
        if must_fence {
            fence::all_processes();
        }
    }

    fn backlog(&mut self) -> Backlog {
        Backlog::None
    }

    fn close(&mut self, link: LinkId) {
        let link = self.links.remove(link.0 as usize);
        link.rings.close();
        if let Some(socket) = &link.socket {
            self.poller.remove(socket);
            let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
        }
    }
}
