//! Memory in which the ranks of a host post to each other, in rounds.
//!
//! In a round, each rank fills a slot of its own, stamps it, and reads the others' once all are stamped.
//! Two slots take turns: whoever has seen all stamps of one round knows that nobody reads the round before.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use fishplate_transport::raw::{ChannelId, Driver, HeapView, JointMemory, LINE, Span};

use crate::collective::Signature;

/// What a slot holds besides its first line.
pub(super) const PAYLOAD_BYTES: usize = 256 << 10;
/// Neighbouring lines are fetched in pairs.
const HEAD_BYTES: usize = 2 * LINE;
const SLOT_BYTES: usize = HEAD_BYTES + PAYLOAD_BYTES;
pub(crate) const BOARD_BYTES: usize = 2 * SLOT_BYTES + LINE;

/// A slot's first line.
#[repr(C)]
struct Head {
    stamp: AtomicU64,
    signature: AtomicU64,
    /// A short payload arrives with the stamp.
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
    /// The round that we posted last.
    round: u64,
    /// All ranks below this one have been seen in that round.
    arrived: usize,
}

impl Board {
    pub fn new(rank: usize, members: Box<[Member]>) -> Self {
        let bases = members.iter().map(|member| member.memory.span()).collect();
        Self { rank, members, bases, round: 0, arrived: 0 }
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
    fn slot(&self, rank: usize, round: u64) -> Slot {
        Slot(self.bases[rank].at.wrapping_add(round as usize % 2 * SLOT_BYTES))
    }

    /// What `rank` posted in the round that has just ended.
    #[inline(always)]
    pub fn posted(&self, rank: usize) -> Slot {
        self.slot(rank, self.round)
    }

    /// What we will post next.
    #[inline(always)]
    pub fn draft(&self) -> Slot {
        self.slot(self.rank, self.round + 1)
    }

    #[inline(always)]
    pub fn post(&mut self, driver: &Driver, signature: Signature) {
        let draft = self.draft();
        (self.round, self.arrived) = (self.round + 1, 0);
        draft.signature().store(signature.0, Relaxed);
        draft.stamp().store(self.round, Release);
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
        while self.arrived < self.size() {
            if self.arrived != self.rank {
                // If the payload is on its way when the stamp shows, both trips overlap.
                let slot = self.posted(self.arrived);
                while {
                    slot.payload().part(0, awaited_bytes).prefetch();
                    slot.stamp().load(Acquire) != self.round
                } {
                    looks -= 1;
                    if looks == 0 {
                        return Ok(false);
                    }
                }
                let theirs = Signature(self.posted(self.arrived).signature().load(Relaxed));
                if theirs != signature {
                    return Err((self.arrived, theirs));
                }
            }
            self.arrived += 1;
        }
        Ok(true)
    }

    fn abandoned(&self, rank: usize) -> &AtomicU64 {
        // SAFETY: the word is mapped and aligned, and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.bases[rank].after(2 * SLOT_BYTES).at.cast()) }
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
pub(super) struct Slot(*mut u8);

impl Slot {
    #[inline(always)]
    fn stamp(&self) -> &AtomicU64 {
        // SAFETY: a slot starts with a `Head`, whose words are only used atomically.
        unsafe { &(*self.0.cast::<Head>()).stamp }
    }

    #[inline(always)]
    fn signature(&self) -> &AtomicU64 {
        // SAFETY: as above.
        unsafe { &(*self.0.cast::<Head>()).signature }
    }

    #[inline(always)]
    pub fn note(self) -> Span {
        Span { at: self.0.wrapping_add(std::mem::offset_of!(Head, note)), len: NOTE_BYTES }
    }

    #[inline(always)]
    pub fn payload(self) -> Span {
        Span { at: self.0.wrapping_add(HEAD_BYTES), len: PAYLOAD_BYTES }
    }
}
