//! Lets peers on this host copy to and from a region of `alloc` memory by themselves, until it is withdrawn.
//!
//! The *gate* is a word in the owner's heap. It holds most of the region's ticket, and counts the peers that are
//! inside. A peer enters only by swapping a word that has the ticket, so a stale key changes nothing, whatever
//! the page has become since.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::heap::{Heap, HeapView};
use crate::{Result, Span};

const VISITORS: u64 = 0xffff;
const OPEN: u64 = 1 << 63;
/// A visit copies a megabyte at most. A peer that takes this long over it has been stopped or killed.
const VISIT_TIME_MAX: Duration = Duration::from_secs(1);

#[repr(C)]
struct Gate {
    word: AtomicU64,
    /// The region in the heap.
    offset: AtomicU64,
    len: AtomicU64,
}

impl Gate {
    /// # Safety
    /// `place` must have room for a gate, be aligned, and stay mapped for `'a`.
    #[inline(always)]
    unsafe fn at<'a>(place: Span) -> &'a Self {
        // SAFETY: passed on from the caller, and any bytes make a gate.
        unsafe { &*place.at.cast() }
    }
}

#[inline(always)]
fn open_word(ticket: u64) -> u64 {
    ticket & !VISITORS | OPEN
}

/// The owner's hold on a region of its heap. Dropping it returns once no peer can touch the region.
pub(crate) struct Claim {
    heap: Arc<Heap>,
    /// The region, and the rest of its last page if that is nobody's.
    pages: Span,
    /// The gate and its offset. Only whole pages can be taken back from a peer, so only they have one.
    gate: Option<(Span, u64)>,
}

impl Claim {
    /// `None` if `span` is not in `heap`.
    pub fn new(heap: &Arc<Heap>, span: Span, ticket: u64) -> Result<Option<Self>> {
        let Some((pages, offset)) = heap.claim(span)? else { return Ok(None) };
        let mut claim = Self { heap: heap.clone(), pages, gate: None };
        if let Some(offset) = offset {
            let place = heap.alloc(size_of::<Gate>(), |_| None)?;
            claim.gate = heap.offset_of(place).map(|offset| (place, offset));
            // SAFETY: the page is new, and ours.
            let gate = unsafe { Gate::at(place) };
            gate.offset.store(offset, Relaxed);
            gate.len.store(span.len as u64, Relaxed);
            gate.word.store(open_word(ticket), Release);
        }
        Ok(Some(claim))
    }

    /// 0 if there is no gate.
    pub fn gate_offset(&self) -> u64 {
        self.gate.map_or(0, |(_, offset)| offset)
    }
}

impl Gate {
    /// Lets nobody in any more, and waits for those inside. Returns whether one of them has stayed.
    fn shut(&self) -> bool {
        self.word.fetch_and(!OPEN, AcqRel);
        let deadline = Instant::now() + VISIT_TIME_MAX;
        while self.word.load(Acquire) & VISITORS != 0 {
            if Instant::now() > deadline {
                tracing::warn!("a peer is stuck in a withdrawn region, which gets new pages");
                // A visitor that has left just now reports success, so we must see what it wrote.
                self.word.swap(0, AcqRel);
                return true;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        false
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let place = self.gate.map(|(place, _)| Span { len: rustix::param::page_size(), ..place });
        // SAFETY: the gate is ours until it is freed, and no reference to a region exists.
        unsafe {
            let has_visitor = place.is_some_and(|place| Gate::at(place).shut());
            self.heap.release(self.pages, has_visitor);
            // The peer has yet to count itself out, so the gate's page must never serve again.
            place.filter(|_| has_visitor).inspect(|place| self.heap.cut_off(*place));
        }
        place.inspect(|place| self.heap.free(place.at));
    }
}

/// How a try to copy by ourselves has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visit {
    Done,
    /// The gate was shut, or the owner has stopped waiting for us.
    Refused,
    /// Nothing was copied, and the owner must be asked.
    Impossible,
}

/// A peer's heap, as a link sees it.
pub(super) struct Window {
    pub view: Arc<HeapView>,
    /// As much of it as was needed so far, which spares each visit the view's lock.
    known: Span,
}

impl Window {
    pub fn new(view: Arc<HeapView>) -> Self {
        Self { view, known: Span::EMPTY }
    }

    #[inline(always)]
    fn resolve(&mut self, offset: u64, len: usize) -> Option<Span> {
        let end = (offset as usize).checked_add(len)?;
        if end > self.known.len {
            self.known = self.view.resolve(0, end).ok()?;
        }
        Some(self.known.part(offset as usize, len))
    }

    /// Shows `copy` the region behind the gate at `offset`, if that is open to `ticket`.
    #[inline(always)]
    pub fn visit(&mut self, offset: u64, ticket: u64, copy: impl FnOnce(Span)) -> Visit {
        let is_aligned = offset.is_multiple_of(align_of::<Gate>() as u64);
        let Some(place) = self.resolve(offset, size_of::<Gate>()).filter(|_| is_aligned) else {
            return Visit::Impossible;
        };
        // SAFETY: the view keeps it mapped.
        let gate = unsafe { Gate::at(place) };
        let enter = |word: u64| {
            (word & !VISITORS == open_word(ticket) && !word & VISITORS != 0).then(|| word + 1)
        };
        if gate.word.fetch_update(Acquire, Relaxed, enter).is_err() {
            return Visit::Refused;
        }
        let copied =
            self.resolve(gate.offset.load(Relaxed), gate.len.load(Relaxed) as usize).map(copy);
        match open_word(gate.word.fetch_sub(1, AcqRel)) == open_word(ticket) {
            true => copied.map_or(Visit::Impossible, |()| Visit::Done),
            false => Visit::Refused,
        }
    }
}
