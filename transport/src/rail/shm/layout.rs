//! What lies where in the memory of one direction of a link.
//!
//! Plain accesses use the functions of `ptr`, which the models in `loom/` can see, and not the methods of pointers.

use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::MmapRaw;

use super::memory;
use crate::memory::cache_lines::LINE;
use crate::wire::{BODY_BYTES_MAX, HEADER_BYTES, Header};
use crate::{Error, ErrorKind, Result, Span};

pub(super) const SLOTS: usize = if cfg!(loom) { 8 } else { 1024 };
pub(super) const DATA_BYTES: usize = if cfg!(loom) { 256 } else { 256 << 10 };
pub(super) const PARCEL_BYTES: usize = if cfg!(loom) { 128 } else { 128 << 10 };

/// A header, then a short payload or else the length of a fragment.
#[repr(C, align(64))]
struct Line([u64; 8]);

const _: () = assert!(size_of::<Line>() == LINE && HEADER_BYTES + BODY_BYTES_MAX == LINE);

/// On a page of its own, where no prefetch for its neighbours reaches it.
#[repr(C, align(4096))]
struct Alone<T>(T);

#[repr(C)]
pub(super) struct Positions {
    pub slots: AtomicU64,
    pub bytes: AtomicU64,
}

#[repr(C)]
pub(super) struct Flags {
    /// The reader wants its doorbell rung.
    pub asleep: AtomicU32,
    /// The reader has closed the link, and may be reusing memory that it had lent.
    pub closed: AtomicU32,
}

/// The gap puts the byte arrays half a page off from where most buffers start, which string moves like best.
#[repr(C)]
struct Layout {
    slots: [Line; SLOTS],
    gap: [u8; 2048],
    data: [u8; DATA_BYTES],
    parcel: [u8; PARCEL_BYTES],
    flags: Alone<Flags>,
    read: Alone<Positions>,
    mail: Alone<Line>,
}

pub(super) fn create() -> Result<OwnedFd> {
    memory::create("fishplate-ring", size_of::<Layout>())
}

/// A line of a mapped `Layout`. It must not outlive the `End` that it came from.
#[derive(Clone, Copy)]
pub(super) struct Slot(*mut u64);

// SAFETY: the memory is shared anyway.
unsafe impl Send for Slot {}

impl Slot {
    #[inline(always)]
    fn first_word(&self) -> &AtomicU64 {
        // SAFETY: a slot is mapped and aligned, and both sides use its first word only atomically.
        unsafe { AtomicU64::from_ptr(self.0) }
    }

    /// The `Header::rail` that was published last. The rest of that slot can be read afterwards.
    #[inline(always)]
    pub fn rail_byte(self) -> u8 {
        (self.first_word().load(Acquire) >> (8 * std::mem::offset_of!(Header, rail))) as u8
    }

    #[inline(always)]
    pub fn header(self) -> Header {
        // SAFETY: the slot is mapped, and any bytes make a header.
        bytemuck::cast(unsafe { ptr::read(self.0.cast::<[u64; 4]>()) })
    }

    #[inline(always)]
    pub fn body(self) -> Span {
        Span { at: self.0.cast(), len: LINE }.after(HEADER_BYTES)
    }

    /// The body of a slot that stands for a fragment. A peer may have put any number there.
    pub fn fragment_bytes(self) -> usize {
        // SAFETY: the body is mapped and aligned.
        unsafe { ptr::read(self.body().at.cast()) }
    }

    /// # Safety
    /// The reader must be done with the slot.
    #[inline(always)]
    pub unsafe fn set_fragment_bytes(self, bytes: usize) {
        // SAFETY: the body is mapped and aligned, and nobody reads it.
        unsafe { ptr::write(self.body().at.cast(), bytes) }
    }

    /// # Safety
    /// The reader must be done with the slot.
    #[inline(always)]
    pub unsafe fn publish(self, header: Header) {
        let [first, rest @ ..]: [u64; 4] = bytemuck::cast(header);
        // SAFETY: the reader looks at these words only once the first has changed.
        unsafe { ptr::write(self.0.add(1).cast(), rest) };
        self.first_word().store(first, Release);
    }
}

/// A mapping of one direction, and how far its owner has come.
pub(super) struct End {
    mapping: MmapRaw,
    pub slots: usize,
    pub bytes: usize,
}

impl End {
    pub fn new(file: &OwnedFd) -> Result<Self> {
        if memory::sealed_bytes(file) < size_of::<Layout>() {
            return Err(Error::new(ErrorKind::PeerFailed, "it passed a file that is no ring"));
        }
        Ok(Self { mapping: memory::map(file, 0, size_of::<Layout>())?, slots: 0, bytes: 0 })
    }

    #[inline(always)]
    fn layout(&self) -> *mut Layout {
        self.mapping.as_mut_ptr().cast()
    }

    #[inline(always)]
    pub fn read(&self) -> &Positions {
        // SAFETY: the mapping holds a `Layout`, and this part is all atomics.
        unsafe { &(*self.layout()).read.0 }
    }

    /// Tells the writer that all before our position is free.
    #[inline(always)]
    pub fn publish_position(&self) {
        self.read().bytes.store(self.bytes as u64, Release);
        self.read().slots.store(self.slots as u64, Release);
    }

    #[inline(always)]
    pub fn flags(&self) -> &Flags {
        // SAFETY: as in `read`.
        unsafe { &(*self.layout()).flags.0 }
    }

    pub fn mail(&self) -> Slot {
        // SAFETY: the mapping holds a `Layout`.
        Slot(unsafe { &raw mut (*self.layout()).mail }.cast())
    }

    /// Where the payload of long mail goes.
    pub fn parcel(&self) -> Span {
        // SAFETY: the mapping holds a `Layout`.
        Span { at: unsafe { &raw mut (*self.layout()).parcel }.cast(), len: PARCEL_BYTES }
    }

    /// The slot that lies `ahead` of our position.
    #[inline(always)]
    pub fn slot(&self, ahead: usize) -> Slot {
        self.slot_finder()(self.slots + ahead)
    }

    /// Gives the slot at a position, with no further look at `self`.
    #[inline(always)]
    pub fn slot_finder(&self) -> impl Fn(usize) -> Slot + use<'_> {
        let layout = self.layout();
        // SAFETY: the index is within the mapped array.
        move |position| Slot(unsafe { &raw mut (*layout).slots[position % SLOTS] }.cast())
    }

    /// The bytes from our position to the ring's end.
    #[inline(always)]
    pub fn data(&self) -> Span {
        // SAFETY: the array is mapped.
        let all = Span { at: unsafe { &raw mut (*self.layout()).data }.cast(), len: DATA_BYTES };
        all.after(self.bytes % DATA_BYTES)
    }

    /// Moves on by up to `len` bytes, as far as the ring's end, and returns them.
    #[inline(always)]
    pub fn next_fragment(&mut self, len: usize) -> Span {
        let fragment = self.data().part(0, len);
        self.bytes += fragment.len.next_multiple_of(LINE);
        fragment
    }
}
