//! The memory behind `alloc`: one sparse file for each domain, which peers on the host map too.
//!
//! A buffer is known to peers by its offset in the file. Their mappings are of the file and not of a
//! buffer, so freeing and allocating again never leaves them stale.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use memmap2::MmapRaw;
use rustix::fs::FallocateFlags;

use super::gaps::Gaps;
use super::memory;
use crate::os::fork::Maker;
use crate::os::lock;
use crate::{Error, ErrorKind, Result, Span};

/// The start of the file stays unused, so that no buffer has offset 0.
const FIRST_OFFSET: usize = 2 << 20;
/// A file that doubles each time cannot grow more often than this.
const WINDOWS_MAX: usize = 32;
/// So much of what was freed last stays mapped. Faulting pages in, here and in a peer, takes ten times as long as
/// sending them.
const SPARE_BYTES_MAX: usize = 8 << 20;
const SPARES_MAX: usize = 16;

pub(crate) struct Heap {
    /// How we reach our own file in the way that peers do.
    view: Arc<HeapView>,
    state: Mutex<State>,
}

struct State {
    /// By address.
    buffers: BTreeMap<usize, Buffer>,
    /// Freed buffers that have kept their pages, the oldest first.
    spares: VecDeque<Buffer>,
    gaps: Gaps,
    /// The offset and length of each `JointMemory` that may still have users.
    joints: VecDeque<(usize, usize)>,
    end: usize,
    file_bytes: usize,
}

struct Buffer {
    offset: usize,
    /// What was asked for. The rest of the last page is nobody's.
    bytes: usize,
    /// The parts that are exposed. They are lent for nothing else, since a failure there would swap their pages.
    regions: Vec<Span>,
    /// C has freed it before withdrawing them.
    awaits_release: bool,
    /// A peer was cut off from it: it is no longer shared, and its offsets are never used again.
    withdrawn: bool,
    /// Tells the registration cache that the pages stay. Dropped before they go.
    lease: Option<Box<dyn Send>>,
    mapping: MmapRaw,
}

impl Heap {
    pub fn new() -> Result<Self> {
        let state = State {
            buffers: BTreeMap::new(),
            spares: VecDeque::new(),
            gaps: Gaps::default(),
            joints: VecDeque::new(),
            end: FIRST_OFFSET,
            file_bytes: 0,
        };
        let view = HeapView::new(memory::create("fishplate-heap", 0)?);
        Ok(Self { view, state: Mutex::new(state) })
    }

    pub fn file(&self) -> &OwnedFd {
        &self.view.file
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// `bytes` of zeros on a page boundary. What `vouch` returns is kept for as long as the pages are.
    pub fn alloc(
        &self,
        bytes: usize,
        vouch: impl FnOnce(Span) -> Option<Box<dyn Send>>,
    ) -> Result<Span> {
        self.view.maker.check()?;
        let (offset, mapping) = self.zeroed_spare(bytes).map_or_else(|| self.map_new(bytes), Ok)?;
        let span = memory::span_of(&mapping);
        let buffer = Buffer {
            offset,
            bytes,
            regions: Vec::new(),
            awaits_release: false,
            withdrawn: false,
            lease: vouch(span),
            mapping,
        };
        self.state().buffers.insert(span.at.addr(), buffer);
        Ok(span.part(0, bytes))
    }

    /// The offset and mapping of the latest spare with just enough pages.
    fn zeroed_spare(&self, bytes: usize) -> Option<(usize, MmapRaw)> {
        let len = bytes.max(1).checked_next_multiple_of(rustix::param::page_size())?;
        let Buffer { offset, mapping, .. } = {
            let spares = &mut self.state().spares;
            spares.remove(spares.iter().rposition(|spare| spare.mapping.len() == len)?)?
        };
        // SAFETY: the mapping is ours, and no peer may write it any more.
        unsafe { mapping.as_mut_ptr().write_bytes(0, len) };
        Some((offset, mapping))
    }

    fn map_new(&self, bytes: usize) -> Result<(usize, MmapRaw)> {
        let mut state = self.state();
        let (offset, len) = self.reserve(&mut state, bytes)?;
        let mapping =
            memory::map(self.file(), offset, len).inspect_err(|_| state.gaps.add(offset, len))?;
        Ok((offset, mapping))
    }

    /// Memory for `users` processes of this host, us included, that lasts until all have dropped it.
    pub fn alloc_joint(&self, bytes: usize, users: u32) -> Result<JointMemory> {
        self.view.maker.check()?;
        let mut state = self.state();
        self.reclaim_joints(&mut state);
        let (offset, len) = self.reserve(&mut state, JointMemory::footprint(bytes))?;
        let joint = JointMemory::new(self.view.clone(), offset as u64, bytes)?;
        joint.users().store(users, Ordering::Release);
        state.joints.push_back((offset, len));
        Ok(joint)
    }

    /// Looks at two for each that is made, which keeps up with their ends. The page that counts the users becomes a
    /// hole only when the last has discarded it all.
    fn reclaim_joints(&self, state: &mut State) {
        for _ in 0..2 {
            match state.joints.pop_front() {
                Some((offset, len)) if memory::is_hole(self.file(), offset + len - 1) => {
                    state.gaps.add(offset, len)
                }
                other => state.joints.extend(other),
            }
        }
    }

    fn reserve(&self, state: &mut State, bytes: usize) -> Result<(usize, usize)> {
        let system = rustix::system::sysinfo();
        let memory = (system.totalram + system.totalswap) as usize * system.mem_unit as usize;
        if bytes > memory {
            let message = format!("cannot allocate {bytes} bytes: this host has {memory}");
            return Err(Error::new(ErrorKind::System, message));
        }
        let len = bytes.max(1).next_multiple_of(rustix::param::page_size());
        if let Some(offset) = state.gaps.take(len) {
            return Ok((offset, len));
        }
        let offset = state.end;
        if offset + len > state.file_bytes {
            // Doubling keeps down the number of times that peers map the file anew.
            let file_bytes = (offset + len).next_power_of_two();
            memory::grow(self.file(), file_bytes)?;
            state.file_bytes = file_bytes;
        }
        state.end += len;
        Ok((offset, len))
    }

    /// Frees the buffer that starts at `at`, as soon as no part of it is exposed.
    pub fn free(&self, at: *mut u8) {
        if self.view.maker.has_forked() {
            return;
        }
        let mut buffer = match self.state().buffers.entry(at.addr()) {
            Entry::Occupied(entry) if entry.get().regions.is_empty() => entry.remove(),
            Entry::Occupied(entry) => return entry.into_mut().awaits_release = true,
            Entry::Vacant(_) => return,
        };
        if buffer.withdrawn || buffer.mapping.len() > SPARE_BYTES_MAX {
            return self.discard(buffer);
        }
        // A remote key must not outlast the buffer that it was given out for.
        buffer.lease = None;
        self.state().spares.push_back(buffer);
        std::iter::from_fn(|| self.state().take_surplus()).for_each(|spare| self.discard(spare));
    }

    /// Unmapping takes long, and the data path needs the lock, so that is not held meanwhile.
    fn discard(&self, buffer: Buffer) {
        let (offset, len, withdrawn) = (buffer.offset, buffer.mapping.len(), buffer.withdrawn);
        drop(buffer);
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if rustix::fs::fallocate(self.file(), hole, offset as u64, len as u64).is_ok() && !withdrawn
        {
            self.state().gaps.add(offset, len);
        }
    }

    /// Whether `span` lies within one buffer.
    pub fn contains(&self, span: Span) -> bool {
        self.state().buffer_around(span).is_some()
    }

    /// Where peers find `span`, if it lies within one buffer.
    pub fn offset_of(&self, span: Span) -> Option<u64> {
        let mut state = self.state();
        let (within, buffer) = state.buffer_around(span)?;
        (!buffer.withdrawn && !buffer.is_exposed(span)).then_some((buffer.offset + within) as u64)
    }

    /// Sets `span` aside for a region, if it lies within one buffer. Returns what `release` takes and, if that is
    /// whole pages that peers share, where they find it.
    pub(super) fn claim(&self, span: Span) -> Result<Option<(Span, Option<u64>)>> {
        let mut state = self.state();
        let Some((within, buffer)) = state.buffer_around(span).filter(|_| span.len > 0) else {
            return Ok(None);
        };
        let len = if within + span.len >= buffer.bytes { usize::MAX } else { span.len };
        let pages = memory::span_of(&buffer.mapping).part(within, len);
        if buffer.is_exposed(pages) {
            return Err(Error::invalid("this `alloc` memory is part of a region already"));
        }
        buffer.regions.push(pages);
        let is_shared = !buffer.withdrawn && memory::whole_pages(pages).len == pages.len;
        Ok(Some((pages, is_shared.then_some((buffer.offset + within) as u64))))
    }

    /// Ends a claim. If a peer may still be inside, that is cut off.
    ///
    /// # Safety
    /// As for `cut_off`.
    pub(super) unsafe fn release(&self, pages: Span, has_visitor: bool) {
        let freed = self.state().buffer_around(pages).and_then(|(_, buffer)| {
            buffer.regions.retain(|region| region.at != pages.at);
            if has_visitor {
                // SAFETY: passed on from the caller.
                unsafe { buffer.cut_off(pages) };
            }
            buffer.awaits_release.then(|| buffer.mapping.as_mut_ptr())
        });
        freed.into_iter().for_each(|at| self.free(at));
    }

    /// Takes the whole pages of `span` away from peers that may still be writing them.
    ///
    /// # Safety
    /// No other thread of ours may be using `span`.
    pub unsafe fn cut_off(&self, span: Span) {
        let pages = memory::whole_pages(span);
        let mut state = self.state();
        let Some((_, buffer)) = state
            .buffer_around(span)
            .filter(|(_, buffer)| pages.len > 0 && !buffer.is_exposed(span))
        else {
            return;
        };
        // SAFETY: passed on from the caller.
        unsafe { buffer.cut_off(pages) };
    }
}

impl Buffer {
    /// # Safety
    /// `pages` must be whole pages of it, which no other thread of ours is using.
    unsafe fn cut_off(&mut self, pages: Span) {
        self.withdrawn = true;
        self.lease = None;
        // SAFETY: the pages are part of our mapping, and the caller has them to itself.
        if let Err(cause) = unsafe { memory::make_private(pages) } {
            tracing::error!(
                "cannot cut a failed peer off from {} shared bytes: {cause}",
                pages.len
            );
        }
    }

    fn is_exposed(&self, span: Span) -> bool {
        let starts_before_end = |one: Span, other: Span| one.at < other.after(other.len).at;
        self.regions.iter().any(|it| starts_before_end(*it, span) && starts_before_end(span, *it))
    }
}

impl State {
    /// The oldest spare, if there is too much.
    fn take_surplus(&mut self) -> Option<Buffer> {
        let bytes: usize = self.spares.iter().map(|spare| spare.mapping.len()).sum();
        (bytes > SPARE_BYTES_MAX || self.spares.len() > SPARES_MAX)
            .then(|| self.spares.pop_front())?
    }

    fn buffer_around(&mut self, span: Span) -> Option<(usize, &mut Buffer)> {
        let (start, buffer) = self.buffers.range_mut(..=span.at.addr()).next_back()?;
        let within = span.at.addr() - start;
        (within.checked_add(span.len)? <= buffer.mapping.len()).then_some((within, buffer))
    }
}

/// The `alloc` memory of a process on this host.
pub struct HeapView {
    file: OwnedFd,
    /// Each maps the whole file as it was then. Old ones stay, since spans point into them.
    windows: Mutex<Vec<MmapRaw>>,
    maker: Maker,
}

impl HeapView {
    pub(super) fn new(file: OwnedFd) -> Arc<Self> {
        Arc::new(Self {
            file,
            windows: Mutex::new(Vec::with_capacity(WINDOWS_MAX)),
            maker: Maker::this_process(),
        })
    }

    /// The `len` bytes at `offset`, which stay mapped for as long as this view lives.
    pub fn resolve(&self, offset: u64, len: usize) -> Result<Span> {
        let end = (offset as usize).saturating_add(len);
        let mut windows = lock(&self.windows);
        if windows.last().is_none_or(|window| window.len() < end) {
            let file_bytes = memory::sealed_bytes(&self.file);
            if file_bytes < end.max(1) || windows.len() == WINDOWS_MAX {
                return Err(Error::new(
                    ErrorKind::PeerFailed,
                    "it named shared memory that it does not have",
                ));
            }
            windows.push(memory::map(&self.file, 0, file_bytes)?);
        }
        Ok(memory::span_of(&windows[windows.len() - 1]).part(offset as usize, len))
    }
}

/// Memory that several processes use, and that the last of them gives back.
pub struct JointMemory {
    view: Arc<HeapView>,
    offset: u64,
    /// The count of users lies after the users' own bytes.
    whole: Span,
    bytes: usize,
}

impl JointMemory {
    fn footprint(bytes: usize) -> usize {
        (bytes + size_of::<u32>()).next_multiple_of(rustix::param::page_size())
    }

    /// Takes up one of the uses that the owner of `view` allowed for when it made the memory.
    pub fn new(view: Arc<HeapView>, offset: u64, bytes: usize) -> Result<Self> {
        let whole = view.resolve(offset, Self::footprint(bytes))?;
        if memory::whole_pages(whole).len != whole.len {
            return Err(Error::new(
                ErrorKind::PeerFailed,
                "it named shared memory off a page boundary",
            ));
        }
        Ok(Self { view, offset, whole, bytes })
    }

    /// The memory, which starts as zeros and on a page boundary.
    pub fn span(&self) -> Span {
        self.whole.part(0, self.bytes)
    }

    /// What the other users pass to [`JointMemory::new`].
    pub fn offset(&self) -> u64 {
        self.offset
    }

    fn users(&self) -> &AtomicU32 {
        // SAFETY: the last word of the pages is aligned, mapped while `view` lives, and only used atomically.
        unsafe {
            AtomicU32::from_ptr(self.whole.after(self.whole.len - size_of::<u32>()).at.cast())
        }
    }
}

impl Drop for JointMemory {
    fn drop(&mut self) {
        if !self.view.maker.has_forked() && self.users().fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: we were the last user.
            unsafe { memory::discard(self.whole) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(heap: &Heap, bytes: usize) -> Span {
        let span = heap.alloc(bytes, |_| None).unwrap();
        // SAFETY: the buffer is ours, and this is the only reference to it.
        let contents = unsafe { std::slice::from_raw_parts_mut(span.at, span.len) };
        assert!(*contents == vec![0; bytes]);
        contents.fill(1);
        span
    }

    fn has_pages(heap: &Heap, offset: u64) -> bool {
        !memory::is_hole(heap.file(), offset as usize)
    }

    #[test]
    fn a_freed_buffer_keeps_its_pages_for_the_next_but_not_its_lease() {
        let (heap, lease) = (Heap::new().unwrap(), Arc::new(()));
        heap.free(heap.alloc(1 << 20, |_| Some(Box::new(lease.clone()))).unwrap().at);
        assert_eq!(Arc::strong_count(&lease), 1);
        let first = filled(&heap, 1 << 20);
        let offset = heap.offset_of(first).unwrap();
        heap.free(first.at);
        assert!(has_pages(&heap, offset) && !heap.contains(first));
        assert_ne!(filled(&heap, 1 << 19).at, first.at);
        assert_eq!(filled(&heap, (1 << 20) - 1).at, first.at);
    }

    #[test]
    fn only_the_latest_spares_keep_their_pages() {
        for (bytes, kept) in [(1, SPARES_MAX), (SPARE_BYTES_MAX / 2, 2), (SPARE_BYTES_MAX + 1, 0)] {
            let heap = Heap::new().unwrap();
            let spans = Vec::from_iter((0..=kept).map(|_| filled(&heap, bytes)));
            let offsets = Vec::from_iter(spans.iter().map(|span| heap.offset_of(*span).unwrap()));
            spans.iter().for_each(|span| heap.free(span.at));
            assert!(!has_pages(&heap, offsets[0]));
            assert!(offsets[1..].iter().all(|offset| has_pages(&heap, *offset)));
        }
    }

    #[test]
    fn pages_that_a_peer_was_cut_off_from_never_serve_again() {
        let heap = Heap::new().unwrap();
        let first = filled(&heap, 1 << 20);
        let offset = heap.offset_of(first).unwrap();
        // SAFETY: nothing else uses it.
        unsafe { heap.cut_off(first) };
        heap.free(first.at);
        assert!(!has_pages(&heap, offset));
        assert!(heap.offset_of(filled(&heap, 1 << 20)).unwrap() > offset);
    }

    #[test]
    fn joint_memory_is_used_again_once_its_last_user_has_gone() {
        const BYTES: usize = 4 << 20;
        let heap = Heap::new().unwrap();
        let ours = heap.alloc_joint(BYTES, 2).unwrap();
        let theirs = JointMemory::new(heap.view.clone(), ours.offset(), BYTES).unwrap();
        drop(ours);
        for _ in 0..100 {
            let joint = heap.alloc_joint(BYTES, 1).unwrap();
            assert_ne!(joint.offset(), theirs.offset());
            // SAFETY: it is mapped, and we are its only user.
            assert_eq!(unsafe { joint.span().at.replace(1) }, 0);
        }
        assert!(heap.state().end < 4 * BYTES);
    }
}
