//! Memory in which the ranks of a host post to each other, in rounds.
//!
//! In a round, each rank fills a slot of its own, stamps it, and reads the others' once all are stamped.
//! Two slots take turns: whoever has seen all stamps of one round knows that nobody reads the round before.
//!
//! Two ranks trade their payload areas instead. Reading a line that another core wrote moves it to the reader's
//! cache, so each writes where it has just read, at no cost to the other.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use fishplate_transport::raw::{
    ChannelId, Driver, HeapView, JointMemory, LINE, PREFETCH_BYTES_MAX, Span,
};

use crate::collective::Signature;

/// What a slot holds besides its first line.
const PAYLOAD_BYTES: usize = 256 << 10;
/// A short payload follows its head, apart from the stamp's pair of lines. Its reader fetches it while it is
/// being written, so trading its place would gain nothing.
const SHORT_OFFSET: usize = 2 * LINE;
const HEAD_BYTES: usize = SHORT_OFFSET + PREFETCH_BYTES_MAX;
/// After two heads and the word for `abandon`. String moves like half a page off from where most buffers start.
const PAYLOADS_OFFSET: usize = 4096 + 2048;
pub(crate) const BOARD_BYTES: usize = PAYLOADS_OFFSET + 2 * PAYLOAD_BYTES;

/// A slot's first line.
#[repr(C)]
struct Head {
    stamp: AtomicU64,
    signature: AtomicU64,
    /// These bytes arrive with the stamp.
    note: [u8; NOTE_BYTES],
}

pub(super) const NOTE_BYTES: usize = LINE - 16;

pub(crate) struct Member {
    pub memory: JointMemory,
    /// `None` for ourselves.
    pub heap: Option<Arc<HeapView>>,
    pub channel: ChannelId,
}

pub(super) struct Board {
    pub rank: usize,
    pub members: Box<[Member]>,
    /// Where each member's memory starts.
    bases: Box<[Span]>,
    /// Each rank's slot in the last round, and ours in the next. They are worked out while the stamp travels.
    posted: Box<[Slot]>,
    draft: Slot,
    /// The round that we posted last.
    round: u64,
    /// How many of those rounds used `Slot::payload`.
    turn: usize,
    /// All ranks below this one have been seen in that round.
    arrived: usize,
}

impl Board {
    pub fn new(rank: usize, members: Box<[Member]>) -> Self {
        let bases = members.iter().map(|member| member.memory.span()).collect();
        let nowhere =
            Slot { head: std::ptr::null_mut(), payload: std::ptr::null_mut(), payload_bytes: 0 };
        let posted = vec![nowhere; members.len()].into();
        let mut board =
            Self { rank, members, bases, posted, draft: nowhere, round: 0, turn: 0, arrived: 0 };
        board.locate_slots();
        board
    }

    #[inline(always)]
    fn locate_slots(&mut self) {
        for rank in 0..self.size() {
            self.posted[rank] = self.slot(rank, self.round, self.turn);
        }
        self.draft = self.slot(self.rank, self.round + 1, self.turn + 1);
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.bases.len()
    }

    /// Each rank starts at its neighbour, so that not all read from the same one.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        (self.rank + 1..self.size()).chain(0..self.rank)
    }

    #[inline(always)]
    fn slot(&self, rank: usize, round: u64, turn: usize) -> Slot {
        // A pair needs one area each, so it uses both halves as one.
        let (owner, area, areas) =
            if self.size() == 2 { ((rank + turn) % 2, 0, 2) } else { (rank, turn % 2, 1) };
        Slot {
            head: self.bases[rank].at.wrapping_add(round as usize % 2 * HEAD_BYTES),
            payload: self.bases[owner].at.wrapping_add(PAYLOADS_OFFSET + area * PAYLOAD_BYTES),
            payload_bytes: areas * PAYLOAD_BYTES,
        }
    }

    /// What `rank` posted in the round that has just ended. In a pair, our own payload may be gone already.
    #[inline(always)]
    pub fn posted(&self, rank: usize) -> Slot {
        self.posted[rank]
    }

    /// What we will post next. Its payload may be the very bytes that the other rank posted last.
    #[inline(always)]
    pub fn draft(&self) -> Slot {
        self.draft
    }

    #[inline(always)]
    pub fn post(&mut self, driver: &Driver, signature: Signature, has_payload: bool) {
        let (draft, round) = (self.draft, self.round + 1);
        draft.signature().store(signature.0, Relaxed);
        draft.stamp().store(round, Release);
        (self.round, self.turn, self.arrived) = (round, self.turn + usize::from(has_payload), 0);
        self.locate_slots();
        self.members
            .iter()
            .filter(|member| member.heap.is_some())
            .for_each(|member| driver.nudge(member.channel));
    }

    #[inline(always)]
    pub fn has_posted(&self, rank: usize) -> bool {
        rank == self.rank || self.posted(rank).stamp().load(Acquire) == self.round
    }

    /// Whether all have posted, within `looks` at those who have not. The error is a rank with another signature.
    #[inline(always)]
    pub fn await_round(
        &mut self,
        signature: Signature,
        awaited_bytes: usize,
        mut looks: u32,
    ) -> Result<bool, (usize, Signature)> {
        let (own, round) = (self.rank, self.round);
        for (rank, slot) in
            self.posted.iter().enumerate().skip(self.arrived).filter(|(rank, _)| *rank != own)
        {
            // If the payload is on its way when the stamp shows, both trips overlap.
            while {
                slot.short_payload().part(0, awaited_bytes).prefetch();
                slot.stamp().load(Acquire) != round
            } {
                looks -= 1;
                if looks == 0 {
                    self.arrived = rank;
                    return Ok(false);
                }
                std::hint::spin_loop();
            }
            let theirs = Signature(slot.signature().load(Relaxed));
            if theirs != signature {
                return Err((rank, theirs));
            }
        }
        Ok(true)
    }

    fn abandoned(&self, rank: usize) -> &AtomicU64 {
        // SAFETY: the word is mapped and aligned, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.bases[rank].after(2 * HEAD_BYTES).at.cast()) }
    }

    /// Says that we take our buffers back without waiting for the end of this round.
    pub fn abandon(&self) {
        self.abandoned(self.rank).store(self.round, Relaxed);
        fence(Release);
    }

    /// Whether `rank` has taken its buffers back in this round, by the end of our earlier reads.
    pub fn has_abandoned(&self, rank: usize) -> bool {
        fence(Acquire);
        self.abandoned(rank).load(Relaxed) == self.round
    }
}

/// One rank's slot. It is mapped for as long as the board that it came from.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    head: *mut u8,
    payload: *mut u8,
    payload_bytes: usize,
}

// SAFETY: the memory is shared anyway.
unsafe impl Send for Slot {}

impl Slot {
    #[inline(always)]
    fn stamp(&self) -> &AtomicU64 {
        // SAFETY: a slot starts with a `Head`, whose words are only used atomically.
        unsafe { &(*self.head.cast::<Head>()).stamp }
    }

    #[inline(always)]
    fn signature(&self) -> &AtomicU64 {
        // SAFETY: as above.
        unsafe { &(*self.head.cast::<Head>()).signature }
    }

    /// The start of the note, for a round that says something there after the stamp.
    pub fn flag(&self) -> &AtomicU64 {
        // SAFETY: the note is mapped and aligned, and in such a round all use it atomically.
        unsafe { AtomicU64::from_ptr(self.note().at.cast()) }
    }

    #[inline(always)]
    pub fn note(self) -> Span {
        Span { at: self.head.wrapping_add(std::mem::offset_of!(Head, note)), len: NOTE_BYTES }
    }

    #[inline(always)]
    pub fn short_payload(self) -> Span {
        Span { at: self.head.wrapping_add(SHORT_OFFSET), len: PREFETCH_BYTES_MAX }
    }

    #[inline(always)]
    pub fn payload(self) -> Span {
        Span { at: self.payload, len: self.payload_bytes }
    }
}
