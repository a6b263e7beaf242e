//! The table of requests.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut, Range};
use std::time::Instant;

use super::channels::ChannelId;
use super::queues::Key;
use crate::rail::{Exposure, PeerId};
use crate::wire::{CARDS_MAX, RemoteKey};
use crate::{Error, Result, Span};

/// The table grows, and so allocates, only when more requests than this are open at once.
pub(crate) const REQUESTS_RESERVED: usize = 4096;
pub(super) const NO_PEER: PeerId = PeerId(u32::MAX);
const NO_SLOT: u32 = u32::MAX;

/// Names a request until its outcome has been taken. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u64);

impl RequestId {
    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        self.0 as u32
    }
}

/// What a receive got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    /// How many bytes were written.
    pub bytes: usize,
    /// The sender: its rank in a group, or the [`RecvComm::id`](crate::RecvComm::id) at a listener.
    pub from: u32,
    pub(crate) note: u32,
}

impl Received {
    /// The [`Label::note`](crate::raw::Label::note) that came with the message.
    pub fn note(&self) -> u32 {
        self.note
    }
}

/// How a request ended.
#[derive(Debug)]
pub struct Completion {
    /// Its contents mean something only for a receive.
    pub result: Result<Received>,
    /// What [`Driver::set_cookie`](crate::raw::Driver::set_cookie) was given, or 0.
    pub cookie: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Free,
    Done,
    /// A connect that waits for the listener's answer.
    Opening,
    /// Something that a task will finish.
    Operation,
    /// A send of which the peer knows nothing yet.
    Queued,
    /// A send that waits to be matched.
    Announced,
    /// A send whose bytes are moving.
    Sending,
    /// A receive that waits to be matched.
    Posted,
    /// A receive that has yet to answer its announcement.
    Matched,
    /// A receive whose bytes are moving.
    Receiving,
    /// A one-sided read or write.
    Accessing,
    /// A request that waits only for its GPU. It has no peer any more.
    #[cfg(feature = "cuda")]
    Copying,
}

impl Stage {
    /// Such a request is not stalled while its link moves.
    pub fn needs_only_link(self) -> bool {
        matches!(
            self,
            Self::Queued | Self::Sending | Self::Matched | Self::Receiving | Self::Accessing
        )
    }
}

#[derive(Default)]
pub(super) struct Flags {
    /// The domain's timeout applies.
    pub limited: bool,
    /// It was cancelled or timed out, but the peer or a task has yet to let go.
    pub stopping: bool,
    /// Its channel has been closed too, so the peer has little time for that.
    pub is_closing: bool,
    /// It has been found stuck, and that has been said.
    pub was_warned_of: bool,
    /// Its group's watch has been told that it will soon time out.
    pub is_expiring: bool,
    pub has_callback: bool,
    /// A send that must not go eagerly.
    pub awaits_receive: bool,
    /// Its memory is on a GPU, which must be done with that before it ends.
    #[cfg(feature = "cuda")]
    pub has_job: bool,
    /// `Slot::quiet` is set.
    pub watched: bool,
}

pub(super) struct Slot {
    generation: u32,
    next_free: u32,
    pub stage: Stage,
    pub flags: Flags,
    pub channel: ChannelId,
    pub peer: PeerId,
    /// The port is ours, even in a send.
    pub key: Key,
    pub note: u32,
    pub span: Span,
    /// The length of a received message, which may exceed the span's.
    pub bytes: usize,
    /// Tells whether a receive from any source or one from a given source came first.
    pub order: u64,
    pub cookie: usize,
    /// The outcome, or before that the reason for stopping.
    pub error: Option<Error>,
    /// Since when the sweeps have seen this mark of progress.
    pub quiet: Option<(Instant, u32)>,
    pub transfer: Transfer,
}

/// The state of `Matched`, `Sending` and `Receiving`.
#[derive(Default)]
pub(super) struct Transfer {
    /// How many things must still happen before the request is done.
    pub holds: u32,
    /// The peer's request.
    pub partner: u32,
    pub remote: RemoteKey,
    /// By which each of the peer's cards lets us write there.
    pub keys: [u32; CARDS_MAX],
    /// The bytes that the sender delivers. The receiver reads any others itself.
    pub pushed: Range<usize>,
    /// How far our own part has come.
    pub cursor: usize,
    /// How much the sender has yet to deliver.
    pub expected: usize,
    /// How much of the start comes without being asked for.
    pub head: usize,
    pub has_sent_keys: bool,
    pub awaits_receipt: bool,
    pub is_declined: bool,
    pub exposure: Option<Exposure>,
}

impl Slot {
    pub fn is_pending(&self) -> bool {
        !matches!(self.stage, Stage::Free | Stage::Done)
    }

    /// The part of a receive's buffer that its message fills.
    pub fn target(&self) -> Span {
        self.span.part(0, self.bytes)
    }

    #[inline(always)]
    pub fn received(&self) -> Received {
        Received {
            bytes: self.bytes.min(self.span.len),
            from: self.key.port.source,
            note: self.note,
        }
    }
}

pub(super) struct Requests {
    slots: Vec<Slot>,
    /// The slots from here on are free, and nobody looks at them.
    extent: u32,
    /// The other free slots form a list.
    first_free: u32,
    /// Odd, so that no id is 0.
    pub first_generation: u32,
    /// Finished requests whose callbacks have yet to run.
    pub due: VecDeque<RequestId>,
    /// Those that have just got to `Stage::Copying`, with their outcomes.
    #[cfg(feature = "cuda")]
    pub to_copy: Vec<(u32, Option<Error>)>,
}

impl Requests {
    pub fn new() -> Self {
        Self {
            slots: Vec::with_capacity(REQUESTS_RESERVED),
            extent: 0,
            first_free: NO_SLOT,
            first_generation: 1,
            due: VecDeque::with_capacity(REQUESTS_RESERVED),
            #[cfg(feature = "cuda")]
            to_copy: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn open(
        &mut self,
        stage: Stage,
        channel: ChannelId,
        peer: PeerId,
    ) -> (RequestId, &mut Slot) {
        let mut index = self.first_free;
        if index as usize >= self.slots.len() {
            index = self.grow();
        }
        let slot = &mut self.slots[index as usize];
        self.first_free = slot.next_free;
        (slot.stage, slot.channel, slot.peer) = (stage, channel, peer);
        (RequestId(u64::from(slot.generation) << 32 | u64::from(index)), slot)
    }

    /// The slot that `open` takes next. It leaves the flags as they are.
    #[cfg(feature = "cuda")]
    pub fn upcoming(&mut self) -> (u32, &mut Slot) {
        if self.first_free as usize >= self.slots.len() {
            self.grow();
        }
        (self.first_free, &mut self.slots[self.first_free as usize])
    }

    #[cfg(feature = "cuda")]
    #[cold]
    fn leave_to_device(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        (slot.stage, slot.peer, slot.flags.watched) = (Stage::Copying, NO_PEER, false);
        self.to_copy.push((index, slot.error.take()));
    }

    /// Puts one more slot on the empty list, and returns that.
    #[cold]
    fn grow(&mut self) -> u32 {
        if self.extent as usize == self.slots.len() {
            self.push_slot();
        }
        self.slots[self.extent as usize].next_free = NO_SLOT;
        (self.first_free, self.extent) = (self.extent, self.extent + 1);
        self.first_free
    }

    /// Takes the free slots at the end out of `indices`, so that one burst does not slow all later searches. The
    /// first slots are then the next to be used.
    pub fn trim(&mut self) {
        if self.extent as usize <= REQUESTS_RESERVED {
            return;
        }
        let last = self.indices().rfind(|index| self[*index].stage != Stage::Free);
        (self.first_free, self.extent) = (NO_SLOT, last.map_or(0, |index| index + 1));
        for index in self.indices().rev() {
            if self[index].stage == Stage::Free {
                self[index].next_free = std::mem::replace(&mut self.first_free, index);
            }
        }
    }

    fn push_slot(&mut self) {
        self.slots.push(Slot {
            generation: self.first_generation,
            next_free: NO_SLOT,
            stage: Stage::Free,
            flags: Flags::default(),
            channel: ChannelId::NONE,
            peer: NO_PEER,
            key: Key::default(),
            note: 0,
            span: Span::EMPTY,
            bytes: 0,
            order: 0,
            cookie: 0,
            error: None,
            quiet: None,
            transfer: Transfer::default(),
        });
    }

    pub fn id(&self, index: u32) -> RequestId {
        RequestId(u64::from(self[index].generation) << 32 | u64::from(index))
    }

    #[inline(always)]
    pub fn get(&mut self, id: RequestId) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(id.index() as usize)?;
        (slot.generation == (id.0 >> 32) as u32 && slot.stage != Stage::Free).then_some(slot)
    }

    /// A request that `peer` named, if it is that peer's and at `stage`.
    pub fn named_by(&mut self, peer: PeerId, index: u32, stage: Stage) -> Option<&mut Slot> {
        self.slots.get_mut(index as usize).filter(|slot| slot.peer == peer && slot.stage == stage)
    }

    /// The same, to look at.
    pub fn seen_by(&self, peer: PeerId, index: u32, stage: Stage) -> Option<&Slot> {
        self.slots.get(index as usize).filter(|slot| slot.peer == peer && slot.stage == stage)
    }

    pub fn indices(&self) -> Range<u32> {
        0..self.extent
    }

    pub fn any_pending(&self) -> bool {
        self.indices().any(|index| self[index].is_pending())
    }

    /// Ends a request with the outcome that its `error` holds.
    #[inline(always)]
    pub fn finish(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        #[cfg(feature = "cuda")]
        if slot.flags.has_job {
            return self.leave_to_device(index);
        }
        slot.stage = Stage::Done;
        if slot.flags.has_callback {
            self.due.push_back(self.id(index));
        }
    }

    /// Frees a request that is `Done`.
    #[inline(always)]
    pub fn close(&mut self, index: u32) -> Completion {
        let slot = &mut self.slots[index as usize];
        slot.next_free = std::mem::replace(&mut self.first_free, index);
        (slot.stage, slot.flags) = (Stage::Free, Flags::default());
        // It stays odd, so no id is 0.
        slot.generation = slot.generation.wrapping_add(2);
        let result = slot.error.take().map_or(Ok(slot.received()), Err);
        Completion { result, cookie: std::mem::take(&mut slot.cookie) }
    }
}

impl Index<u32> for Requests {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, index: u32) -> &Slot {
        &self.slots[index as usize]
    }
}

impl IndexMut<u32> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn open(requests: &mut Requests, count: usize) -> Vec<RequestId> {
        (0..count).map(|_| requests.open(Stage::Done, ChannelId::NONE, NO_PEER).0).collect()
    }

    #[test]
    fn after_a_burst_only_the_slots_in_use_are_searched() {
        let mut requests = Requests::new();
        let mut burst = open(&mut requests, 2 * REQUESTS_RESERVED);
        let kept = burst.remove(9);
        burst.iter().for_each(|id| _ = requests.close(id.index()));
        requests.trim();
        assert_eq!(requests.indices(), 0..10);

        let again = open(&mut requests, burst.len() + 1);
        let slots = BTreeSet::from_iter(again.iter().chain([&kept]).map(|id| id.index()));
        assert!(slots.into_iter().eq(0..2 * REQUESTS_RESERVED as u32 + 1));
        assert_eq!(requests.indices().len(), again.len() + 1);
        assert!(burst.iter().all(|id| requests.get(*id).is_none()));
    }
}
