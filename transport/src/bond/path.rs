//! One link of a bond, and what we know of it.

use std::collections::VecDeque;
use std::time::Instant;

use super::Sizes;
use super::retire::Retirement;
use super::speed::Speed;
use super::stripes::Piece;
use crate::Error;
use crate::rail::{Limits, NetworkLink, PathId, Token};

/// The most paths that we make to one peer.
pub(crate) const PATHS_MAX: usize = 16;

/// A link that is about to become a path.
pub(crate) struct PathSpec {
    /// What both sides call it. It is 0 for the first path of a bond, and never used twice.
    pub number: u32,
    /// What our side calls the way that it takes, which its successors take too.
    pub route: usize,
    /// Such as `tcp:eth0`.
    pub rail: String,
    pub link: NetworkLink,
    pub limits: Limits,
    /// Which of the peer's RDMA devices it leads to.
    pub their_card: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Probe {
    None,
    Due,
    Sent(Instant),
}

/// What the rest of the arriving frame is.
#[derive(Clone, Copy)]
pub(super) enum Inflow {
    Ignored,
    Stream,
    /// The stream again, from this position on.
    Replay(u64),
    Bulk {
        receive: u32,
        offset: usize,
        left: usize,
    },
}

pub(super) struct Path {
    pub number: u32,
    pub route: usize,
    pub link: NetworkLink,
    pub limits: Limits,
    pub their_card: u8,
    pub tally: usize,

    /// The peer has attached it too. Until then its device might take writes that nobody counts.
    pub is_proven: bool,
    /// Why it is to be closed.
    pub failure: Option<Error>,
    /// Set once it has been.
    pub retirement: Option<Retirement>,
    /// The peer's final count, once it has closed its end.
    pub their_final_count: Option<u64>,

    pub inflow: Inflow,
    /// All the bytes of bulk that have come this way.
    pub landed: u64,
    pub owes_report: bool,
    pub owes_answer: bool,

    /// The bulk that is under way. Of all its bytes: those sent, those that the peer has reported, and those
    /// that we are done with.
    pub pieces: VecDeque<Piece>,
    pub sent: u64,
    pub reported: u64,
    pub confirmed: u64,
    /// The direct reads and writes that are under way, which are in none of those counts.
    pub errands: VecDeque<Piece>,
    pub errand_bytes: usize,
    /// A device has refused one, at either end. That breaks the path, but is no fault of its rail.
    pub saw_refusal: bool,
    /// How many of the last pieces are `Sent::Framed`, and still read by the link.
    pub held_frames: usize,
    pub speed: Speed,

    /// Its rail will not notice the peer's end by itself.
    pub is_unwatched: bool,
    pub probe: Probe,
    /// Something has come since the last tick, and it was the answer to a probe.
    pub was_heard: bool,
    pub has_answered: bool,
    /// Bulk has been confirmed since then, which a device does for a stopped process too.
    pub was_served: bool,
    /// For how many ticks nothing that we sent has been seen to arrive.
    pub stall: u32,
    /// For how many ticks we have heard nothing at all, and in how many of them another path answered.
    pub silence: u32,
    pub witnesses: u32,
}

impl Path {
    pub fn new(spec: PathSpec, tally: usize, sizes: Sizes) -> Self {
        let PathSpec { number, route, link, limits, their_card, .. } = spec;
        // Bulk follows a frame from the peer, and the stream can be replayed.
        let is_first = number == 0;
        Self {
            number,
            route,
            link,
            limits,
            their_card,
            tally,
            is_proven: is_first,
            failure: None,
            retirement: None,
            their_final_count: None,
            inflow: Inflow::Ignored,
            landed: 0,
            owes_report: false,
            owes_answer: false,
            pieces: VecDeque::with_capacity(sizes.entries),
            sent: 0,
            reported: 0,
            confirmed: 0,
            errands: VecDeque::with_capacity(sizes.entries),
            errand_bytes: 0,
            saw_refusal: false,
            held_frames: 0,
            speed: Speed::default(),
            is_unwatched: false,
            probe: if is_first { Probe::None } else { Probe::Due },
            was_heard: false,
            has_answered: false,
            was_served: false,
            stall: 0,
            silence: 0,
            witnesses: 0,
        }
    }

    pub fn is_usable(&self) -> bool {
        self.is_proven && self.failure.is_none() && self.retirement.is_none()
    }

    /// Whether it writes from buffer to buffer, as RDMA does.
    pub fn is_direct(&self) -> bool {
        self.limits.direct_bytes_max > 0
    }

    /// Has the peer asked for a report, unless one is on its way.
    pub fn ask(&mut self) {
        if self.probe == Probe::None {
            self.probe = Probe::Due;
        }
    }

    pub fn unconfirmed_bytes(&self) -> usize {
        (self.sent - self.confirmed) as usize + self.errand_bytes
    }

    pub fn pieces_under_way(&self) -> usize {
        self.pieces.len() + self.errands.len()
    }
}

/// What a token stands for. A link gives back those of one kind in order, so they need no number.
#[derive(Clone, Copy)]
pub(super) enum Sent {
    /// Something whose end the peer reports.
    Ignored,
    /// The payload of a frame of the stream.
    Stream,
    /// A piece that was written in place.
    Written,
    /// A piece of a direct read or write.
    Direct,
    /// A piece in a frame that its link does not copy.
    Framed,
}

impl Sent {
    const ALL: [Self; 5] = [Self::Ignored, Self::Stream, Self::Written, Self::Direct, Self::Framed];

    #[inline(always)]
    pub fn token(self, path: PathId) -> Token {
        Token(path.0 << 3 | self as u32)
    }

    #[inline(always)]
    pub fn of(token: Token) -> (Self, PathId) {
        (Self::ALL[token.0 as usize % 8], PathId(token.0 >> 3))
    }
}
