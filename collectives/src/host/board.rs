//! Memory in which the ranks of a host post to each other, in rounds.
//!
//! In a round, each rank stamps a head of its own, and reads those of the ranks whose data it needs. Heads and
//! short payloads go round rings, so a rank that needs nobody's data can run many rounds ahead.
//!
//! A long payload goes into one of two areas, in a round in which all wait for all: whoever has seen all stamps
//! of one such round knows that nobody reads the one before. Two ranks trade their areas instead. Reading a line
//! that another core wrote moves it to the reader's cache, so each writes where it has just read. They
//! do the same with a second head each, for their shortest rounds.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use fishplate_transport::raw::{
    ChannelId, Driver, HeapView, JointMemory, LINE, PREFETCH_BYTES_MAX, Span,
};

use crate::call::Summary;

const HEADS: u64 = if cfg!(loom) { 4 } else { 256 };
/// Processors fetch lines in pairs.
const HEAD_STRIDE: usize = 2 * LINE;
const RING_BYTES: usize = if cfg!(loom) { 512 } else { 512 << 10 };
/// The most that one round puts in the ring. A rank that has caught up must leave room for another.
pub(super) const RING_PART_BYTES_MAX: usize = RING_BYTES / 8;
pub(super) const AREA_BYTES: usize = if cfg!(loom) { LINE } else { 256 << 10 };

/// A rank says how far it has come only this often for each turn of a ring, so that it seldom loses the line.
const REPORTS: u64 = if cfg!(loom) { 2 } else { 16 };

const STATUS_OFFSET: usize = HEADS as usize * HEAD_STRIDE;
const SHELVES_OFFSET: usize = STATUS_OFFSET + 2 * HEAD_STRIDE;
const SHELF_STRIDE: usize = PREFETCH_BYTES_MAX + HEAD_STRIDE;
const TRADED_OFFSET: usize = STATUS_OFFSET + 4096;
/// String moves like half a page off from where most buffers start.
const RING_OFFSET: usize = TRADED_OFFSET + 2048;
const AREAS_OFFSET: usize = RING_OFFSET + RING_BYTES;
pub(crate) const BOARD_BYTES: usize = AREAS_OFFSET + 2 * AREA_BYTES;

#[repr(C)]
struct Head {
    /// The digest of the rank's calls, above the round.
    stamp: AtomicU64,
    summary: AtomicU64,
    /// These bytes arrive with the stamp.
    note: [u8; NOTE_BYTES],
}

pub(super) const NOTE_BYTES: usize = LINE - 16;

#[repr(C)]
struct Status {
    /// The rank reads nothing from before this round, or from before this count of ring bytes.
    round: AtomicU64,
    ring_start: AtomicU64,
    /// The round in which it took its buffers back.
    abandoned: AtomicU64,
}

/// Where a round's data is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Note,
    /// The note of a head that a pair trades. Its stamp shows a little before that of the usual head.
    Traded,
    Ring,
    /// Like a small area that is never traded: its reader fetches it while it is being written.
    Shelf,
    Area,
}

/// What all ranks must post in a round, if they made the same calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    pub summary: Summary,
    pub digest: u32,
}

pub(crate) struct Member {
    /// In the group.
    pub rank: u32,
    pub memory: JointMemory,
    /// `None` for ourselves.
    pub heap: Option<Arc<HeapView>>,
    pub channel: ChannelId,
}

/// A point in both rings.
#[derive(Clone, Copy, Default)]
struct Position {
    round: u64,
    ring: u64,
}

/// Ranks are positions in `members` here.
pub(super) struct Board {
    pub rank: usize,
    pub members: Box<[Member]>,
    /// Where each member's memory starts.
    bases: Box<[Span]>,
    /// To the other members.
    channels: Box<[ChannelId]>,
    /// The round that we posted last, and what its head holds.
    round: u64,
    stamp: u64,
    summary: Summary,
    /// The part of the ring that was reserved last, as a count of all bytes so far.
    ring: Range<u64>,
    /// We may write up to here without looking at the others.
    limit: Position,
    /// From here on, our status is out of date.
    next_report: Position,
    /// How many rounds have used an area, a shelf, and a traded head.
    turn: usize,
    shelf_turn: usize,
    trade_turn: usize,
    /// All awaited ranks below this one have been seen in our round.
    arrived: usize,
}

impl Board {
    pub fn new(rank: usize, members: Box<[Member]>) -> Self {
        Self {
            rank,
            bases: members.iter().map(|member| member.memory.span()).collect(),
            channels: members
                .iter()
                .filter(|member| member.heap.is_some())
                .map(|member| member.channel)
                .collect(),
            members,
            round: 0,
            stamp: 0,
            summary: Summary(0),
            ring: 0..0,
            limit: Position::default(),
            next_report: Position::default(),
            turn: 0,
            shelf_turn: 0,
            trade_turn: 0,
            arrived: 0,
        }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.bases.len()
    }

    /// Those of `ranks` that are not us. Each rank starts at its neighbour, so that not all go to the same one.
    #[inline(always)]
    pub fn others_in(&self, ranks: Range<usize>) -> impl Iterator<Item = usize> + use<> {
        (ranks.start.max(self.rank + 1)..ranks.end).chain(ranks.start..ranks.end.min(self.rank))
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        self.others_in(0..self.size())
    }

    #[inline(always)]
    fn head(&self, rank: usize, round: u64) -> *mut Head {
        self.bases[rank].at.wrapping_add((round % HEADS) as usize * HEAD_STRIDE).cast()
    }

    #[inline(always)]
    fn traded_head(&self, rank: usize, ahead: usize) -> *mut Head {
        self.bases[(rank + self.trade_turn + ahead) % 2].at.wrapping_add(TRADED_OFFSET).cast()
    }

    /// The stamp and the summary in one of this board's heads.
    #[inline(always)]
    fn words(&self, head: *mut Head) -> (&AtomicU64, &AtomicU64) {
        // SAFETY: the head is mapped while we live, and these words are only used atomically.
        unsafe { (&(*head).stamp, &(*head).summary) }
    }

    #[inline(always)]
    fn status(&self, rank: usize) -> &Status {
        // SAFETY: as above.
        unsafe { &*self.bases[rank].after(STATUS_OFFSET).at.cast() }
    }

    /// It has the pair of lines after the status.
    #[cfg(feature = "cuda")]
    pub fn sign(&self, rank: usize) -> &super::gpu_meeting::Sign {
        // SAFETY: as above.
        unsafe { &*self.bases[rank].after(STATUS_OFFSET + HEAD_STRIDE).at.cast() }
    }

    /// Whether `rank` has posted the round after ours.
    #[cfg(feature = "cuda")]
    pub fn is_ahead(&self, rank: usize) -> bool {
        self.words(self.head(rank, self.round + 1)).0.load(Acquire) as u32
            == (self.round + 1) as u32
    }

    #[inline(always)]
    fn locate(&self, rank: usize, place: Place, ahead: usize) -> Span {
        let at = |owner: usize, offset: usize| self.bases[owner].at.wrapping_add(offset);
        let note_of = |head: *mut Head| {
            Span { at: head.cast(), len: LINE }.after(std::mem::offset_of!(Head, note))
        };
        let turn = self.turn + ahead;
        match place {
            Place::Note => note_of(self.head(rank, self.round + ahead as u64)),
            Place::Traded => note_of(self.traded_head(rank, ahead)),
            Place::Ring => Span {
                at: at(rank, RING_OFFSET + self.ring.start as usize % RING_BYTES),
                len: (self.ring.end - self.ring.start) as usize,
            },
            Place::Shelf => Span {
                at: at(rank, SHELVES_OFFSET + (self.shelf_turn + ahead) % 2 * SHELF_STRIDE),
                len: PREFETCH_BYTES_MAX,
            },
            // A pair needs one area each, so it uses both as one.
            Place::Area if self.size() == 2 => {
                Span { at: at((rank + turn) % 2, AREAS_OFFSET), len: 2 * AREA_BYTES }
            }
            Place::Area => {
                Span { at: at(rank, AREAS_OFFSET + turn % 2 * AREA_BYTES), len: AREA_BYTES }
            }
        }
    }

    /// What `rank` posted in our round. In a pair, our own area may be gone already.
    #[inline(always)]
    pub fn posted(&self, rank: usize, place: Place) -> Span {
        self.locate(rank, place, 0)
    }

    /// What we will post next. An area may be the very bytes that the other rank posted last.
    #[inline(always)]
    pub fn draft(&self, place: Place) -> Span {
        self.locate(self.rank, place, 1)
    }

    /// The start of a note, for a round that says something there after the stamp.
    pub fn flag(&self, note: Span) -> &AtomicU64 {
        // SAFETY: a note is mapped and aligned, and in such a round all use it atomically.
        unsafe { AtomicU64::from_ptr(note.at.cast()) }
    }

    /// Sets the next two heads and `ring_bytes` aside, unless some rank may still read them. After a round in which
    /// we waited for all, the heads are free without this.
    #[inline(always)]
    pub fn reserve(&mut self, ring_bytes: usize) -> bool {
        let ring = self.next_ring_part(ring_bytes);
        let has_room =
            |board: &Self| board.round < board.limit.round && ring.end <= board.limit.ring;
        if !has_room(self) {
            self.look_at_readers();
            if !has_room(self) {
                return false;
            }
        }
        self.ring = ring;
        true
    }

    #[inline(always)]
    fn next_ring_part(&self, bytes: usize) -> Range<u64> {
        let (bytes, end) = (bytes.next_multiple_of(HEAD_STRIDE) as u64, self.ring.end);
        let fits = end % RING_BYTES as u64 + bytes <= RING_BYTES as u64;
        let start = if fits { end } else { end.next_multiple_of(RING_BYTES as u64) };
        start..start + bytes
    }

    fn limit_set_by(&self, rank: usize) -> Position {
        let Status { round, ring_start, .. } = self.status(rank);
        Position { round: round.load(Acquire), ring: ring_start.load(Acquire) }.one_turn_on()
    }

    #[inline(never)]
    fn look_at_readers(&mut self) {
        let mut limit = Position { round: u64::MAX, ring: u64::MAX };
        for theirs in self.others().map(|rank| self.limit_set_by(rank)) {
            limit = Position {
                round: limit.round.min(theirs.round),
                ring: limit.ring.min(theirs.ring),
            };
        }
        self.limit = limit;
    }

    /// Whether `rank` keeps `reserve` from succeeding.
    pub fn is_in_the_way(&self, rank: usize, ring_bytes: usize) -> bool {
        let limit = self.limit_set_by(rank);
        rank != self.rank
            && (self.round >= limit.round || self.next_ring_part(ring_bytes).end > limit.ring)
    }

    /// If only one rank can be waiting for this post, naming it spares a look at whether the others sleep.
    #[inline(always)]
    pub fn post(&mut self, driver: &Driver, mark: Mark, place: Place, only_for: Option<usize>) {
        let round = self.round + 1;
        let stamp = u64::from(mark.digest) << 32 | u64::from(round as u32);
        let publish = |head| {
            let (stamp_word, summary_word) = self.words(head);
            summary_word.store(mark.summary.0, Relaxed);
            stamp_word.store(stamp, Release);
        };
        if place == Place::Traded {
            publish(self.traded_head(self.rank, 1));
        }
        publish(self.head(self.rank, round));
        self.trade_turn += usize::from(place == Place::Traded);
        (self.round, self.stamp, self.summary, self.arrived) = (round, stamp, mark.summary, 0);
        self.turn += usize::from(place == Place::Area);
        self.shelf_turn += usize::from(place == Place::Shelf);
        if round >= self.next_report.round || self.ring.start >= self.next_report.ring {
            self.report();
        } else if let Some(rank) = only_for {
            return driver.nudge(self.members[rank].channel);
        }
        self.nudge_others(driver);
    }

    #[inline(always)]
    pub fn nudge_others(&self, driver: &Driver) {
        for channel in &self.channels {
            driver.nudge(*channel);
        }
    }

    #[inline(never)]
    fn report(&mut self) {
        let status = self.status(self.rank);
        status.round.store(self.round, Release);
        status.ring_start.store(self.ring.start, Release);
        self.next_report = Position {
            round: self.round + HEADS / REPORTS,
            ring: self.ring.start + RING_BYTES as u64 / REPORTS,
        };
    }

    /// Starts taking back from their readers the lines that we will post some rounds on, if all are like this one.
    #[inline(always)]
    pub fn claim_ahead(&self, ring_bytes: usize) {
        /// Longer parts are written by a string move, which claims its lines itself.
        const BYTES_MAX: usize = 8 * LINE;
        // With more lines on their way, the stores of this round would wait behind them.
        let rounds: u64 = if ring_bytes == 0 { 4 } else { 2 };
        if self.round + rounds < self.limit.round && ring_bytes <= BYTES_MAX {
            let start = self.ring.start + rounds * (self.ring.end - self.ring.start);
            let ring =
                self.bases[self.rank].at.wrapping_add(RING_OFFSET + start as usize % RING_BYTES);
            Span { at: self.head(self.rank, self.round + rounds).cast(), len: LINE }
                .prefetch_for_write();
            Span { at: ring, len: ring_bytes }.prefetch_for_write();
        }
    }

    /// `None` if `rank` has not posted in our round, and else whether it made the same calls.
    #[inline(always)]
    pub fn agrees(&self, rank: usize) -> Option<bool> {
        self.agrees_in(self.head(rank, self.round))
    }

    /// Whether the other of a pair has made the same post to `Place::Traded`, while we may look `again`. If it has
    /// made another, only its usual head tells.
    #[inline(always)]
    pub fn await_trade(&self, mut again: impl FnMut() -> bool) -> bool {
        while self.agrees_in(self.traded_head(1 - self.rank, 0)) != Some(true) {
            if !again() {
                return false;
            }
        }
        true
    }

    #[inline(always)]
    fn agrees_in(&self, head: *mut Head) -> Option<bool> {
        let (stamp, summary) = self.words(head);
        let stamp = stamp.load(Acquire);
        (stamp as u32 == self.stamp as u32)
            .then(|| stamp == self.stamp && summary.load(Relaxed) == self.summary.0)
    }

    /// Whether all of `ranks` have posted, while we may look `again` at those who have not. The error is a rank that
    /// disagrees. `awaited` says what to fetch of a rank meanwhile, so that both trips overlap.
    #[inline(always)]
    pub fn await_round(
        &mut self,
        ranks: Range<usize>,
        mut again: impl FnMut() -> bool,
        awaited: impl Fn(&Self, usize) -> Span,
    ) -> Result<bool, usize> {
        for rank in (ranks.start.max(self.arrived)..ranks.end).filter(|rank| *rank != self.rank) {
            let payload = awaited(self, rank);
            loop {
                payload.prefetch();
                match self.agrees(rank) {
                    Some(true) => break,
                    Some(false) => return Err(rank),
                    None if again() => {}
                    None => {
                        self.arrived = rank;
                        return Ok(false);
                    }
                }
            }
        }
        if ranks.len() == self.size() {
            self.limit = Position { round: self.round, ring: self.ring.start }.one_turn_on();
        }
        Ok(true)
    }

    /// The earliest calls still on the board in which `rank` and we differ: ours, and its.
    pub fn first_difference(&self, rank: usize) -> Option<(Summary, Summary)> {
        (self.round.saturating_sub(HEADS) + 1..=self.round).find_map(|round| {
            let [ours, theirs] = [self.rank, rank].map(|rank| {
                let (stamp, summary) = self.words(self.head(rank, round));
                (stamp.load(Acquire), Summary(summary.load(Relaxed)))
            });
            (theirs.0 as u32 == round as u32 && ours != theirs).then_some((ours.1, theirs.1))
        })
    }

    /// Says that we take our buffers back without waiting for the end of this round.
    pub fn abandon(&self) {
        self.status(self.rank).abandoned.store(self.round, Relaxed);
        fence(Release);
    }

    /// Whether `rank` has taken its buffers back in this round, by the end of our earlier reads.
    pub fn has_abandoned(&self, rank: usize) -> bool {
        fence(Acquire);
        self.status(rank).abandoned.load(Relaxed) == self.round
    }
}

impl Position {
    /// The last round but one, and the end of the ring bytes, that leave this position readable.
    #[inline(always)]
    fn one_turn_on(self) -> Self {
        Self { round: self.round + HEADS - 2, ring: self.ring + RING_BYTES as u64 }
    }
}
