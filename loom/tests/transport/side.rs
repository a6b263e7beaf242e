//! One end of a real link, which checks that the messages that come are whole and in order.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use rustix::net::RecvFlags;

use crate::os::poller::Poller;
use crate::rail::shm::{self, Counterpart, Heap, Shm};
use crate::rail::{LinkId, PeerId, Rail, Sink, Taken, Token};
use crate::wire::{Header, Kind};
use crate::{Error, Span};

/// It fits in a slot.
pub const SHORT: usize = 24;
/// One fragment.
pub const LINE: usize = 64;
/// Two fragments, which a reply puts in the parcel.
pub const LONG: usize = 128;

pub struct Side {
    pub shm: Shm,
    pub link: LinkId,
    pub inbox: Inbox,
    doorbell: OwnedFd,
    sent: u16,
}

/// The first starts with the right to mail.
pub fn pair(has_membarrier: bool) -> [Side; 2] {
    let rings = [(); 2].map(|()| shm::create_ring().unwrap());
    let heaps = [(); 2].map(|()| Arc::new(Heap::new().unwrap()));
    let sockets: [OwnedFd; 2] = <[_; 2]>::from(UnixStream::pair().unwrap()).map(OwnedFd::from);
    let copy = |fd: &OwnedFd| fd.try_clone().unwrap();
    [(0, 1), (1, 0)].map(|(own, other)| {
        let counterpart = Counterpart {
            socket: copy(&sockets[own]),
            ring: copy(&rings[other]),
            heap: copy(heaps[other].file()),
            has_membarrier,
            is_second: other == 1,
        };
        let mut shm = Shm::new(heaps[own].clone(), Arc::new(Poller));
        let link = shm.attach(PeerId(0), &rings[own], Some(counterpart)).unwrap();
        Side { shm, link, inbox: Inbox::default(), doorbell: copy(&sockets[own]), sent: 0 }
    })
}

fn message(sequence: u16, len: usize) -> Vec<u8> {
    (0..len).map(|index| (index + 31 * usize::from(sequence)) as u8 | 1).collect()
}

impl Side {
    pub fn try_send(&mut self, len: usize) -> bool {
        let header = Header { len: len as u32, sequence: self.sent, ..Header::new(Kind::EAGER) };
        let payload = message(self.sent, len);
        // SAFETY: this rail is done with a payload at once.
        let is_sent =
            unsafe { self.shm.send(self.link, &header, Span::of(&payload), None) } == Taken::Done;
        self.sent += u16::from(is_sent);
        is_sent
    }

    pub fn send(&mut self, len: usize) {
        while !self.try_send(len) {
            thread::yield_now();
        }
    }

    pub fn poll(&mut self) -> bool {
        self.shm.poll(&mut self.inbox)
    }

    /// Polls until `count` messages have come in all.
    pub fn receive_up_to(&mut self, count: u16) {
        while self.inbox.count < count {
            if !self.poll() {
                thread::yield_now();
            }
        }
    }

    /// The same, by the short cut of a blocking receive wherever that works.
    pub fn await_up_to(&mut self, count: u16) {
        while self.inbox.count < count {
            let take = |header: &Header, payload| {
                self.inbox.handle_frame(PeerId(0), header, payload);
                Some(())
            };
            if self.shm.await_one(self.link, u32::MAX, take).is_none() {
                self.poll();
            }
        }
    }

    pub fn has_been_rung(&self) -> bool {
        rustix::net::recv(&self.doorbell, &mut [0; 16], RecvFlags::DONTWAIT).is_ok()
    }
}

#[derive(Default)]
pub struct Inbox {
    /// Of whole messages.
    pub count: u16,
    pub written_bytes: usize,
    pub takes_bursts: bool,
    /// As if each message ended the only receive.
    pub takes_one_at_a_time: bool,
    asked_at: std::cell::Cell<u16>,
    /// What has yet to come of the current message.
    missing: Vec<u8>,
}

impl Sink<PeerId> for Inbox {
    fn handle_frame(&mut self, peer: PeerId, header: &Header, payload: Span) {
        assert_eq!(
            (header.sequence, self.missing.len()),
            (self.count, 0),
            "a frame is out of turn"
        );
        self.missing = message(header.sequence, header.len as usize);
        self.handle_bytes(peer, payload);
    }

    fn handle_burst(
        &mut self,
        peer: PeerId,
        frame: impl Fn(usize) -> Option<(Header, Span)>,
    ) -> usize {
        let mut taken = 0;
        while self.takes_bursts
            && let Some((header, payload)) = frame(taken)
            && header.sequence == self.count
        {
            self.handle_frame(peer, &header, payload);
            taken += 1;
        }
        taken
    }

    fn has_receives(&self) -> bool {
        !self.takes_one_at_a_time || self.asked_at.replace(self.count) == self.count
    }

    fn handle_bytes(&mut self, _: PeerId, bytes: Span) {
        // SAFETY: the rail vouches for what it reports.
        let bytes = unsafe { std::model::read_bytes(bytes.at, bytes.len) };
        assert!(self.missing.drain(..bytes.len()).eq(bytes), "a payload is wrong");
        self.count += u16::from(self.missing.is_empty());
    }

    fn landing(&self, _: PeerId) -> Span {
        unreachable!()
    }

    fn handle_landed(&mut self, _: PeerId, _: usize) {
        unreachable!()
    }

    fn handle_written(&mut self, _: PeerId, _: u32, bytes: usize) {
        self.written_bytes += bytes;
    }

    fn handle_sent(&mut self, _: Token) {
        unreachable!()
    }

    fn handle_failure(&mut self, _: PeerId, cause: Error) {
        panic!("{cause}")
    }
}
