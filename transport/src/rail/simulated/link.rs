//! One end of a simulated link, and the pieces that it has in flight.

use std::collections::VecDeque;

use crate::Span;
use crate::rail::{PathId, Token};
use crate::simulation::Framing;
use crate::wire::{HEADER_BYTES, Header, Kind, RemoteKey};

/// What a link is like.
#[derive(Clone, Copy)]
pub(crate) struct Nature {
    pub framing: Framing,
    pub is_between_hosts: bool,
    /// Set if it works as RDMA does.
    pub device: Option<Device>,
}

#[derive(Clone, Copy)]
pub(crate) struct Device {
    pub card: u8,
    pub unregistered_percent: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Open,
    /// Nothing more is taken or sent, but the bond has not closed it.
    Severed,
    Closed,
}

/// What the bytes of a piece are.
#[derive(Clone, Copy)]
pub(crate) enum Cargo {
    /// The start of a frame.
    Frame(Header),
    /// More of it.
    More,
    /// Part of a write.
    Write(RemoteKey, Ending),
    /// Part of a read into this memory. It travels like a write, and is carried out as it arrives.
    Read(RemoteKey, Span, Ending),
    Hangup,
}

/// What follows when a part of a read or write has been carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    More,
    Acknowledgement,
    /// As well, the other end hears that all parts have brought a receive so many bytes.
    Report {
        receive: u32,
        bytes: usize,
    },
}

impl Cargo {
    pub(super) fn wire_bytes(&self, payload_bytes: usize) -> usize {
        payload_bytes + if matches!(self, Self::Frame(_)) { HEADER_BYTES } else { 0 }
    }
}

pub(super) enum Bytes {
    Copied(Vec<u8>),
    /// With the first of them, if that must not change.
    Borrowed(Span, Option<u8>),
}

impl Bytes {
    /// # Safety
    /// `span` must be readable until `into_vec` is called.
    pub unsafe fn new(span: Span, is_borrowed: bool, kind: Kind) -> Self {
        // A bond reuses the memory of a replay once the peer would skip it.
        // SAFETY: passed on from the caller.
        let first = (span.len > 0 && kind != Kind::REPLAY).then(|| unsafe { *span.at });
        let borrowed = Self::Borrowed(span, first);
        if is_borrowed { borrowed } else { Self::Copied(borrowed.into_vec()) }
    }

    pub fn into_vec(self) -> Vec<u8> {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Borrowed(Span { len: 0, .. }, _) => Vec::new(),
            Self::Borrowed(span, first) => {
                // SAFETY: `new` was promised this.
                let bytes = unsafe { std::slice::from_raw_parts(span.at, span.len) }.to_vec();
                assert!(first.is_none_or(|it| it == bytes[0]), "a borrowed payload has changed");
                bytes
            }
        }
    }
}

pub(super) struct Piece {
    pub cargo: Cargo,
    pub bytes: Bytes,
    /// It goes back when this piece has been read.
    pub token: Option<Token>,
}

/// What the next poll reports.
pub(super) enum News {
    Arrival(Cargo, Vec<u8>),
    Sent(Token),
    /// As well, the other end's kernel has all of it.
    Delivered(Token),
    Room,
}

pub(crate) struct Link {
    pub(super) nature: Nature,
    /// `None` until the link is attached. Its news wait in `early`.
    pub(super) path: Option<PathId>,
    pub(super) early: Vec<News>,
    pub state: State,
    /// The bond has been given a frame or a write, and so knows that the other end was attached.
    pub was_heard: bool,
    pub is_cut_off: bool,
    pub(super) in_flight: VecDeque<Piece>,
    pub(super) bytes_in_flight: usize,
    /// The reads and writes that the other end has yet to acknowledge.
    pub(super) writes: VecDeque<Token>,
    /// Something found the window full.
    pub(super) is_blocked: bool,
}

impl Link {
    pub(super) fn new(nature: Nature) -> Self {
        Self {
            nature,
            path: None,
            early: Vec::new(),
            state: State::Open,
            was_heard: false,
            is_cut_off: false,
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            writes: VecDeque::new(),
            is_blocked: false,
        }
    }

    /// Whether it takes more now. If not, it will say when it does.
    pub(super) fn admits(&mut self) -> bool {
        let has_room =
            self.state == State::Open && self.bytes_in_flight < self.nature.framing.window_bytes;
        self.is_blocked |= !has_room;
        has_room
    }
}
