//! A one-way ring of frames between two processes.
//!
//! A slot is one cache line: a header, whose first word carries the stamp that publishes it, and a short
//! payload. So a small message costs one line's trip, and neither side reads the other's position until the
//! ring looks full. Longer payloads go through a ring of bytes, in fragments that have a slot each, so that
//! the reader copies one out while the writer copies the next in.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, compiler_fence, fence};

use memmap2::MmapRaw;

use super::memory;
use crate::rail::{PeerId, Sink};
use crate::wire::{BODY_BYTES_MAX, Header};
use crate::{Error, ErrorKind, Result, Span};

const LINE: usize = 64;
const SLOTS: usize = 1024;
const DATA_BYTES: usize = 256 << 10;
/// The first fragment is short, so that the reader starts early. Each one after it is as long as all before.
const FRAGMENT_BYTES_MIN: usize = 2 << 10;
const FRAGMENT_BYTES_MAX: usize = 16 << 10;
pub(super) const PAYLOAD_BYTES_MAX: usize = DATA_BYTES / 4;
const FRAGMENTS_MAX: usize = PAYLOAD_BYTES_MAX / FRAGMENT_BYTES_MAX + 8;

/// Bits of `Header::rail`. The first flips with each lap.
const LAP: u8 = 1;
const CONTINUES: u8 = 2;
const WRITTEN: u8 = 4;
const RAIL_SHIFT: usize = 8 * std::mem::offset_of!(Header, rail);

#[repr(C, align(64))]
struct Slot {
    header: [u64; 4],
    /// The payload, or else the length of a fragment.
    body: [u64; 4],
}

const _: () = assert!(size_of::<Slot>() == LINE && size_of::<[u64; 4]>() == BODY_BYTES_MAX);

/// Neighbouring lines are fetched in pairs.
#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Positions {
    slots: AtomicU64,
    bytes: AtomicU64,
}

#[repr(C)]
struct Flags {
    /// The reader wants its doorbell rung.
    asleep: AtomicU32,
    /// The reader has closed the link, and may be reusing memory that it had lent.
    closed: AtomicU32,
}

#[repr(C)]
struct Layout {
    read: Apart<Positions>,
    flags: Apart<Flags>,
    slots: [Slot; SLOTS],
    data: [u8; DATA_BYTES],
}

pub(super) fn create() -> Result<OwnedFd> {
    memory::create("fishplate-ring", size_of::<Layout>())
}

/// A mapping of the ring, and how far its owner has come.
struct End {
    mapping: MmapRaw,
    slots: usize,
    bytes: usize,
}

impl End {
    fn new(file: &OwnedFd) -> Result<Self> {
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
    fn read(&self) -> &Positions {
        // SAFETY: the mapping holds a `Layout`, and this part is all atomics.
        unsafe { &(*self.layout()).read.0 }
    }

    #[inline(always)]
    fn flags(&self) -> &Flags {
        // SAFETY: as in `read`.
        unsafe { &(*self.layout()).flags.0 }
    }

    #[inline(always)]
    fn slot(&self) -> *mut Slot {
        // SAFETY: the index is within the mapped array.
        unsafe { &raw mut (*self.layout()).slots[self.slots % SLOTS] }
    }

    #[inline(always)]
    fn first_word(&self) -> &AtomicU64 {
        // SAFETY: a slot is mapped and aligned, and both sides use its first word only atomically.
        unsafe { AtomicU64::from_ptr(self.slot().cast()) }
    }

    #[inline(always)]
    fn body(&self) -> Span {
        // SAFETY: the slot is mapped.
        Span { at: unsafe { &raw mut (*self.slot()).body }.cast(), len: BODY_BYTES_MAX }
    }

    #[inline(always)]
    fn lap(&self) -> u8 {
        !(self.slots / SLOTS) as u8 & LAP
    }

    /// Moves on by up to `len` bytes, as far as the ring's end, and returns them.
    #[inline(always)]
    fn next_fragment(&mut self, len: usize) -> Span {
        // SAFETY: the array is mapped.
        let data = Span { at: unsafe { &raw mut (*self.layout()).data }.cast(), len: DATA_BYTES };
        let fragment = data.part(self.bytes % DATA_BYTES, len);
        self.bytes += fragment.len.next_multiple_of(LINE);
        fragment
    }
}

pub(super) struct Writer {
    end: End,
    /// How far we may go, by the last look at the reader.
    slots_limit: usize,
    bytes_limit: usize,
}

impl Writer {
    pub fn new(file: &OwnedFd) -> Result<Self> {
        Ok(Self { end: End::new(file)?, slots_limit: SLOTS, bytes_limit: DATA_BYTES })
    }

    #[inline(always)]
    pub fn has_room(&mut self, payload_bytes: usize) -> bool {
        let fits = |this: &Self| {
            this.end.slots + FRAGMENTS_MAX <= this.slots_limit
                && this.end.bytes + payload_bytes <= this.bytes_limit
        };
        fits(self) || {
            self.look_at_reader();
            fits(self)
        }
    }

    /// Returns whether the reader has moved since the last look.
    pub fn look_at_reader(&mut self) -> bool {
        let (before, read) = (self.slots_limit, self.end.read());
        self.slots_limit = (read.slots.load(Acquire) as usize).wrapping_add(SLOTS);
        self.bytes_limit = (read.bytes.load(Acquire) as usize).wrapping_add(DATA_BYTES);
        self.slots_limit != before
    }

    /// # Safety
    /// `payload` must be readable, and `has_room` must have allowed it.
    #[inline(always)]
    pub unsafe fn push(&mut self, header: &Header, payload: Span) {
        if payload.len <= BODY_BYTES_MAX {
            // SAFETY: the slot is free, and the caller vouches for the payload.
            unsafe { self.end.body().fill_from(payload) };
            self.publish(header, 0);
        } else {
            // SAFETY: passed on from the caller.
            unsafe { self.push_fragments(header, payload) };
        }
    }

    /// # Safety
    /// As for `push`.
    unsafe fn push_fragments(&mut self, header: &Header, payload: Span) {
        let mut done = 0;
        while done < payload.len {
            let piece = payload.part(done, done.clamp(FRAGMENT_BYTES_MIN, FRAGMENT_BYTES_MAX));
            let fragment = self.end.next_fragment(piece.len);
            // SAFETY: the fragment and the slot are free, and the caller vouches for the payload.
            unsafe {
                fragment.fill_from(piece);
                self.end.body().at.cast::<usize>().write(fragment.len);
            }
            self.publish(header, if done == 0 { 0 } else { CONTINUES });
            done += fragment.len;
        }
    }

    /// Tells the reader that `bytes` of its request `receive` were written in place. `has_room` must hold.
    pub fn push_written(&mut self, receive: u32, bytes: usize) {
        self.publish(&Header { note: receive, tag: bytes as u64, ..Header::default() }, WRITTEN);
    }

    #[inline(always)]
    fn publish(&mut self, header: &Header, flags: u8) {
        let [first, rest @ ..]: [u64; 4] =
            bytemuck::cast(Header { rail: flags | self.end.lap(), ..*header });
        // SAFETY: the slot is free, and the reader looks at these words only once the first has changed.
        unsafe { self.end.slot().cast::<u64>().add(1).cast::<[u64; 3]>().write(rest) };
        self.end.first_word().store(first, Release);
        self.end.slots += 1;
    }

    /// Whether the other side has to be woken to see what we have stored. True once for each sleep.
    #[inline(always)]
    pub fn must_wake(&self, sleeper_fences: bool) -> bool {
        // Pairs with the fence in `Shm::arm`: either we see the flag, or the sleeper sees our stores.
        if sleeper_fences {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
        let asleep = &self.end.flags().asleep;
        asleep.load(Relaxed) != 0 && asleep.swap(0, Relaxed) != 0
    }

    /// Whether the other side had closed the link by the end of our earlier reads.
    pub fn is_closed(&self) -> bool {
        fence(Acquire);
        self.end.flags().closed.load(Relaxed) != 0
    }
}

pub(super) struct Reader(End);

impl Reader {
    pub fn new(file: &OwnedFd) -> Result<Self> {
        End::new(file).map(Self)
    }

    /// The first word of the next slot, once it has been published.
    #[inline(always)]
    fn peek(&self) -> Option<u64> {
        let first = self.0.first_word().load(Acquire);
        ((first >> RAIL_SHIFT) as u8 & LAP == self.0.lap()).then_some(first)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.peek().is_none()
    }

    /// Reports what has arrived, up to a ring's worth.
    #[inline]
    pub fn drain(&mut self, peer: PeerId, sink: &mut impl Sink) {
        let (slots_end, bytes_end) = (self.0.slots + SLOTS, self.0.bytes + DATA_BYTES);
        while self.0.slots < slots_end
            && self.0.bytes <= bytes_end
            && let Some(first) = self.peek()
        {
            // SAFETY: the slot is published, and the writer leaves it alone until we have moved on.
            let [a, b, c] = unsafe { self.0.slot().cast::<u64>().add(1).cast::<[u64; 3]>().read() };
            let header: Header = bytemuck::cast([first, a, b, c]);
            if header.rail & WRITTEN != 0 {
                sink.handle_written(peer, header.note, header.tag as usize);
            } else if header.len as usize <= BODY_BYTES_MAX {
                sink.handle_frame(peer, &header, self.0.body().part(0, header.len as usize));
            } else {
                // SAFETY: as above. Whatever the length is, the fragment stays inside the ring.
                let fragment =
                    self.0.next_fragment(unsafe { self.0.body().at.cast::<usize>().read() });
                if header.rail & CONTINUES == 0 {
                    sink.handle_frame(peer, &header, fragment);
                } else {
                    sink.handle_bytes(peer, fragment);
                }
                self.0.read().bytes.store(self.0.bytes as u64, Release);
            }
            self.0.slots += 1;
            self.0.read().slots.store(self.0.slots as u64, Release);
        }
    }

    /// Asks for the doorbell. Returns whether that is news.
    pub fn fall_asleep(&self) -> bool {
        self.0.flags().asleep.swap(1, SeqCst) == 0
    }

    pub fn close(&self) {
        self.0.flags().closed.store(1, SeqCst);
    }
}
