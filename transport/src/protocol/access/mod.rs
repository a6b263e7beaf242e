//! One-sided reads and writes. An *access* is one batch, which the initiator cuts into *parts*.
//!
//! | The region is | A part is |
//! |---|---|
//! | `alloc` memory on this host | copied by the initiator, behind the region's gate |
//! | registered with RDMA devices | read or written by those |
//! | anything else | sent in frames. A read asks with `FETCH`, and the owner sends a *reply* |
//!
//! Frames of a short access go in the stream, and those of a long one as bulk. The owner drops written bytes that
//! it refuses, so a write ends by asking for a `VERDICT`: a key that holds then has held all along.

mod finish;
mod issue;
mod ranges;
mod serve;
mod start;

use std::collections::VecDeque;

use ranges::{List, Range, Ranges};
use rustc_hash::FxHashMap;
#[cfg(feature = "cuda")]
pub(super) use serve::Refusal;
use serve::{Opening, Reply};
use slab::Slab;

use super::peer::{Inflow, Peer};
use super::{Protocol, RequestId};
use crate::bond::{Bulk, Client};
use crate::links::Rails;
use crate::rail::{PeerId, Taken, Token};
use crate::region::Fields;
use crate::wire::{Header, Kind};
use crate::{BatchEntry, Notice, RegionKey, Span};

/// The top bits of a token or of a frame's `note` say what it numbers. Without either, that is a request.
const PART: u32 = 1 << 30;
/// In a token.
const REPLY: u32 = 1 << 31;
/// In a token: a pinned chunk of bytes from a GPU.
#[cfg(feature = "cuda")]
pub(super) const STAGED: u32 = PART | REPLY;
/// In a frame. By itself it names no region.
const REGION: u32 = 1 << 31;

/// What may be under way to one peer. That bounds the owner's replies, and the time that stopping takes.
const PARTS_MAX: usize = 512;
const WINDOW_BYTES: usize = 32 << 20;
const PART_BYTES_MAX: usize = 1 << 20;

/// Which way the bytes of a [`Batch`] go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Out of the region.
    Read,
    /// Into it.
    Write,
}

/// What [`Driver::access`](crate::raw::Driver::access) is asked to do.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// The region.
    pub key: &'a RegionKey,
    /// Which way.
    pub direction: Direction,
    /// The buffer that all the local bytes are part of.
    pub whole: Span,
    /// The ranges.
    pub entries: &'a [BatchEntry],
    /// What the owner is told at the end.
    pub notice: Option<Notice>,
}

/// The state of a request at `Stage::Accessing`, whose `Transfer::partner` names it.
struct Access {
    request: RequestId,
    peer: PeerId,
    key: Fields,
    direction: Direction,
    whole: Span,
    notice: Option<Notice>,
    rest: List,
    bytes: usize,
    /// Where its last byte in the region ends.
    extent: usize,
    /// How many are under way.
    parts: u32,
    /// The owner's processor may be left out.
    may_be_direct: bool,
    /// The owner has been sent bytes since it was last asked, and some of them as bulk.
    needs_verdict: bool,
    has_bulk: bool,
    is_queued: bool,
    /// The local memory is on a GPU, whose stream has yet to get there.
    is_gated: bool,
}

struct Part {
    access: usize,
    range: Range,
    /// For a `FETCH`, the bytes that have yet to come. A verdict is one of no bytes.
    expected: Option<usize>,
}

#[derive(Default)]
pub(super) struct Accesses {
    all: Slab<Access>,
    ranges: Ranges,
    parts: Slab<Part>,
    /// The values of notices, by request. Links borrow them, so they never move.
    values: Vec<Vec<u64>>,
    regions: FxHashMap<u32, Opening>,
    last_region: u32,
    replies: Slab<Reply>,
}

/// The accesses between us and one peer.
#[derive(Default)]
pub(super) struct PeerAccesses {
    /// Ours with something to issue. One that has ended meanwhile is skipped.
    queue: VecDeque<RequestId>,
    parts: usize,
    bytes: usize,
    /// The ticket that its device refused last. Each further try would break a path.
    refused: u64,
    unsent_replies: VecDeque<u32>,
    replies: usize,
}

impl PeerAccesses {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.unsent_replies.is_empty()
    }
}

/// Whether a token or a `note` belongs here.
#[inline(always)]
pub(super) fn is_of_access(number: u32) -> bool {
    number >= PART
}

/// Bytes on their way to a region, or to a part that has asked for them.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    pub source: Span,
    pub target: u32,
    pub offset: usize,
    pub ticket: u64,
    pub token: Token,
}

impl Delivery {
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        (self.source, self.offset) = (self.source.after(bytes), self.offset + bytes);
    }
}

impl Peer {
    /// Offers the link the start of a delivery. Returns how much it took, and whether its token will come back.
    ///
    /// # Safety
    /// The source must stay readable until then.
    pub(super) unsafe fn deliver(
        &mut self,
        rails: &mut Rails,
        Delivery { source, target, offset, ticket, token }: Delivery,
        is_bulk: bool,
    ) -> Option<(usize, bool)> {
        let link = self.link?;
        if is_bulk {
            let bulk = Bulk { source, receive: target, offset, ticket, ..Bulk::new(token) };
            // SAFETY: passed on from the caller.
            unsafe { rails.bonds.send_bulk(link.id, bulk) };
            return Some((source.len, true));
        }
        let piece = source.part(0, rails.limits(link).data_bytes_max);
        let header = Header {
            note: target,
            tag: offset as u64,
            port: bytemuck::cast(ticket),
            ..Header::new(Kind::PLACE)
        };
        // SAFETY: passed on from the caller.
        let taken = unsafe { self.transmit(rails, header, piece, Some(token)) };
        (taken != Taken::No).then(|| {
            self.traffic.add_sent(0, piece.len as u64);
            (piece.len, taken == Taken::Later)
        })
    }
}

impl Protocol {
    /// Where `len` bytes at `offset` of a region or a part belong. It is empty if they are to be dropped.
    ///
    /// This is asked anew for each piece of a frame, so that a withdrawal takes effect at once.
    pub(super) fn access_landing(
        &self,
        peer: PeerId,
        target: u32,
        offset: usize,
        len: usize,
    ) -> Option<Span> {
        let within = |span: Span| Some(span.part(offset, len)).filter(|part| part.len == len);
        if target & REGION != 0 {
            let region = self.accesses.regions.get(&target);
            return Some(region.and_then(|region| within(region.span)).unwrap_or(Span::EMPTY));
        }
        within(self.fetch_of(peer, target).filter(|part| part.expected >= Some(len))?.range.local)
    }

    /// The part that `peer` has named, if it waits for that peer's answer.
    fn fetch_of(&self, peer: PeerId, note: u32) -> Option<&Part> {
        let part = self.accesses.parts.get((note ^ PART) as usize)?;
        (part.expected.is_some() && self.accesses.all[part.access].peer == peer).then_some(part)
    }

    /// The request that a part is of, unless `target` is a region.
    #[cfg(feature = "cuda")]
    pub(super) fn request_of_part(&self, target: u32) -> Option<u32> {
        let part =
            self.accesses.parts.get((target ^ PART) as usize).filter(|_| target & REGION == 0)?;
        Some(self.accesses.all[part.access].request.index())
    }

    /// What the bytes of a frame are for: its `note`, unless that is a region to which it has no ticket.
    #[inline]
    pub(super) fn target_of(&self, header: &Header) -> u32 {
        let has_ticket = |region: &Opening| region.ticket == bytemuck::cast(header.port);
        if header.note & REGION == 0
            || self.accesses.regions.get(&header.note).is_some_and(has_ticket)
        {
            header.note
        } else {
            REGION
        }
    }

    pub(super) fn handle_place(&mut self, id: PeerId, header: &Header) -> Option<()> {
        let (target, offset, left) =
            (self.target_of(header), header.tag as usize, header.len as usize);
        self.access_landing(id, target, offset, left)
            .filter(|_| is_of_access(target) && left > 0)?;
        let peer = self.peer(id);
        peer.traffic.add_received(0, left as u64);
        peer.inflow = Inflow::Access { target, offset, left };
        Some(())
    }

    /// `bytes` have been put where `access_landing` said.
    pub(super) fn handle_placed(&mut self, id: PeerId, target: u32, bytes: usize) {
        self.handle_activity(id);
        if target & REGION != 0 {
            return;
        }
        match self.fetch_of(id, target).and_then(|part| part.expected?.checked_sub(bytes)) {
            Some(0) => self.end_part(target),
            Some(left) => self.accesses.parts[(target ^ PART) as usize].expected = Some(left),
            None => self.reject(id, &format_args!("{bytes} bytes that no read expects")),
        }
    }

    /// A link is done with the bytes of a part or a reply.
    #[inline(never)]
    pub(super) fn handle_access_sent(&mut self, token: Token) {
        match token.0 & REPLY {
            #[cfg(feature = "cuda")]
            _ if token.0 >= STAGED => self.release_load((token.0 ^ STAGED) as usize),
            0 => self.end_part(token.0),
            _ => self.release_reply(token.0 ^ REPLY),
        }
    }

    /// Offers a peer's link replies, and then our own parts. Returns whether it took any.
    #[inline(never)]
    pub(super) fn transmit_accesses(&mut self, rails: &mut Rails, peer: PeerId) -> bool {
        self.transmit_replies(rails, peer) | self.issue_queued(rails, peer)
    }

    /// Drops all that was under way with a peer whose link has been closed. Its requests are the caller's to fail.
    pub(super) fn forget_accesses(&mut self, id: PeerId) {
        let Accesses { all, ranges, parts, replies, .. } = &mut self.accesses;
        parts.retain(|_, part| all[part.access].peer != id);
        all.retain(|_, access| {
            if access.peer == id {
                ranges.clear(&mut access.rest);
            }
            access.peer != id
        });
        replies.retain(|_, reply| reply.peer != id);
        self.peer(id).accesses = PeerAccesses::default();
    }
}
