//! What we know of one peer, and what it may still send us and we it.

use std::collections::VecDeque;

use super::access::PeerAccesses;
use super::requests::RequestId;
use crate::counters::Tally;
use crate::links::{Link, Rails};
use crate::rail::{Taken, Token};
use crate::wire::{Header, Kind};
use crate::{Error, Span};

/// How many cells of eager messages may wait at a receiver.
pub(super) const CREDIT: u16 = 1024;
/// Credit goes back with every frame. This much is worth a frame of its own.
pub(super) const CREDIT_WORTH_A_FRAME: u16 = CREDIT * 5 / 8;
/// How many announcements may be unanswered, until the receiver asks for more.
pub(super) const ANNOUNCEMENTS: u32 = 1024;

/// How many more answers than announcements may wait for a peer that asks and does not listen.
const UNSENT_ANSWERS_MAX: usize = 1 << 17;

/// A frame that overtakes messages and data.
#[derive(Clone, Copy)]
pub(super) enum Urgent {
    Frame(Header),
    /// The answer to the announcement that this receive has matched.
    Answer(RequestId),
    Revoke(RequestId),
    /// Ends a matched transfer whose channel has been closed.
    Cut(RequestId),
}

/// Where the rest of the arriving frame goes.
#[derive(Clone, Copy, Default)]
pub(super) enum Inflow {
    #[default]
    Nowhere,
    Request {
        index: u32,
        offset: usize,
        left: usize,
    },
    Arrival(u32),
    /// To a region, or to a part of a read.
    Access {
        target: u32,
        offset: usize,
        left: usize,
    },
}

#[derive(Default)]
pub(super) struct Peer {
    pub link: Option<Link>,
    /// Why there will be no link again.
    pub failure: Option<Error>,
    pub name: String,
    /// The other end of its first socket, if that is on the network.
    pub address: Option<Box<str>>,
    pub is_dialled: bool,
    /// How many channels lead to it.
    pub channels: u32,
    pub absence: Option<super::Absence>,

    pub next_sequence: u16,
    pub expected_sequence: u16,
    /// Its messages, whatever carried them, and once a bond has ended what its rails carried.
    pub traffic: Tally,
    pub past_rails: Vec<Tally>,
    /// Counts what moves between frames, so that a slow peer can be told from a stuck one.
    pub activity: u32,

    /// Running totals that wrap: what we spent and got back, and what we freed and told the peer of.
    pub credit_spent: u16,
    pub credit_returned: u16,
    pub credit_freed: u16,
    pub credit_reported: u16,
    /// How much we may owe before it goes back in a frame of its own.
    pub credit_due: u16,
    /// `credit_spent` when we last asked for credit, and whether the answer is still to come.
    pub asked_at: u16,
    pub is_asking: bool,
    /// What the peer's stored messages occupy.
    pub credit_held: u32,

    /// How many more announcements we may send.
    pub announcements_left: u32,
    /// The peer's unmatched announcements, and how many it may have.
    pub announcements_held: u32,
    pub announcements_allowed: u32,

    pub urgent: VecDeque<Urgent>,
    /// Sends in their order. One that has ended meanwhile is skipped.
    pub messages: VecDeque<RequestId>,
    /// Matched transfers with bytes for us to move.
    pub bulk: VecDeque<RequestId>,
    pub accesses: PeerAccesses,
    pub inflow: Inflow,
    /// The receive that the peer's last announcement matched as it came.
    pub last_matched: Option<RequestId>,
    pub is_busy: bool,
    pub is_owed_credit: bool,
    /// The round of progress in which a frame to it was last flushed at once.
    pub flushed_in_round: u64,
}

impl Peer {
    pub fn new(name: String) -> Self {
        Self {
            name,
            traffic: Tally::new(crate::RailKind::Shm.to_string()),
            announcements_left: ANNOUNCEMENTS,
            announcements_allowed: ANNOUNCEMENTS,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn has_credit(&self, cost: u16) -> bool {
        cost <= CREDIT.saturating_sub(self.credit_spent.wrapping_sub(self.credit_returned))
    }

    #[inline(always)]
    pub fn credit_owed(&self) -> u16 {
        self.credit_freed.wrapping_sub(self.credit_reported)
    }

    /// Takes in the numbers of a frame. Returns false, and changes nothing, if it is not the next.
    #[inline(always)]
    pub fn accept(&mut self, header: &Header) -> bool {
        let is_next = header.sequence == self.expected_sequence;
        if is_next {
            self.expected_sequence = header.sequence.wrapping_add(1);
            self.credit_returned = header.credit;
        }
        is_next
    }

    #[inline(always)]
    pub fn may_ask(&self) -> bool {
        self.urgent.len() < UNSENT_ANSWERS_MAX + self.announcements_allowed as usize
    }

    /// Whether any frame has come from it.
    pub fn was_heard(&self) -> bool {
        self.expected_sequence != 0 || self.traffic.messages_received > 0
    }

    /// Changes whenever anything passes between us.
    pub fn mark(&self) -> u32 {
        self.activity
            .wrapping_add(u32::from(self.next_sequence) << 16 | u32::from(self.expected_sequence))
    }

    /// Numbers a frame and offers it to the rail.
    ///
    /// # Safety
    /// See `Rail::send`.
    #[inline(always)]
    pub unsafe fn transmit(
        &mut self,
        rails: &mut Rails,
        header: Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        let Some(link) = self.link else { return Taken::No };
        let header = Header {
            len: payload.len as u32,
            sequence: self.next_sequence,
            credit: self.credit_freed,
            ..header
        };
        // SAFETY: passed on from the caller.
        let taken = unsafe { rails.send(link, &header, payload, token) };
        if taken != Taken::No {
            self.next_sequence = self.next_sequence.wrapping_add(1);
            self.credit_reported = self.credit_freed;
        }
        taken
    }

    /// Whether a message that lacks credit should wait for it. A receiver that has only fallen behind gives it
    /// back on its way to our question, and announcing would just slow it further.
    pub fn awaits_credit(&mut self, rails: &mut Rails) -> bool {
        if !self.is_asking && self.asked_at != self.credit_spent {
            if !self.transmit_control(rails, Header::new(Kind::ASK), &[]) {
                return true;
            }
            (self.is_asking, self.asked_at) = (true, self.credit_spent);
        }
        self.is_asking
    }

    /// Offers a frame with a short body. Returns whether the rail took it.
    pub fn transmit_control(&mut self, rails: &mut Rails, header: Header, body: &[u8]) -> bool {
        // SAFETY: without a token the rail copies the payload.
        unsafe { self.transmit(rails, header, Span::of(body), None) != Taken::No }
    }
}
