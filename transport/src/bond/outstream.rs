//! The frames that the peer has yet to acknowledge, as the bytes that would be replayed.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use super::Sizes;
use crate::Span;
use crate::rail::Token;
use crate::wire::{HEADER_BYTES, Header, Kind};

/// Only retirements may use this. The acknowledgement that would make room may be waiting for one.
const RESERVED_BYTES: usize = 128 * HEADER_BYTES;

/// The ring starts this much smaller than it can get, so that it keeps to as few pages and lines as will do.
const DOUBLINGS: u32 = 7;
/// With many more under way, an old count of frames could pass for a new one.
const FRAMES_MAX: u16 = 1 << 14;

/// A payload that a link still reads from its caller. It is copied once it has left, which costs the peer no time.
struct Borrowed {
    position: u64,
    payload: Span,
    token: Token,
}

/// Positions count all bytes of the stream so far.
pub(super) struct Outstream {
    /// A ring. Links may hold parts of it, so no reference to its bytes is made.
    memory: Vec<MaybeUninit<u8>>,
    /// How much of it is in use.
    capacity: usize,
    /// The position that lies at its start. It moves on when the ring is empty, so that the same few lines serve.
    origin: u64,
    pub acknowledged: u64,
    /// What comes before this waits in the peer's kernel, and not all of it was kept.
    delivered: u64,
    /// How far the present path has been given the stream.
    sent: u64,
    /// How far it was replayed. The peer may want that once more.
    replayed: u64,
    pub end: u64,
    /// Counts of frames, which wrap.
    pub frames_acknowledged: u16,
    pub frames: u16,
    /// Counts the changes of path.
    epoch: u32,
    /// The present path has been given something of this epoch.
    has_resumed: bool,
    borrowed: VecDeque<Borrowed>,
}

impl Outstream {
    pub fn new(sizes: Sizes) -> Self {
        let capacity = (sizes.kept_bytes + RESERVED_BYTES).div_ceil(1 << DOUBLINGS);
        Self {
            memory: Box::new_uninit_slice(capacity << DOUBLINGS).into_vec(),
            capacity,
            origin: 0,
            acknowledged: 0,
            delivered: 0,
            sent: 0,
            replayed: 0,
            end: 0,
            frames_acknowledged: 0,
            frames: 0,
            epoch: 0,
            has_resumed: true,
            borrowed: VecDeque::with_capacity(sizes.entries),
        }
    }

    /// Whether the present path has had all of it, so that a new frame can follow as it is.
    #[inline(always)]
    pub fn is_live(&self) -> bool {
        self.sent == self.end && self.has_resumed
    }

    pub fn has_resumed(&self) -> bool {
        self.has_resumed
    }

    /// A link that we leave open must not hold a caller's buffer, nor the only copy of anything.
    pub fn can_leave_its_path(&self) -> bool {
        self.borrowed.is_empty() && self.delivered <= self.acknowledged
    }

    /// What would be lost if we left now.
    pub fn owed_bytes(&self) -> usize {
        self.unsent_bytes() + self.replayed.saturating_sub(self.acknowledged) as usize
    }

    fn unsent_bytes(&self) -> usize {
        (self.end - self.sent) as usize
    }

    #[inline(always)]
    pub fn has_room(&self, header: &Header) -> bool {
        let reserved = if header.kind == Kind::RETIRE { 0 } else { RESERVED_BYTES };
        self.bytes_with(header) + reserved <= self.memory.len()
            && (reserved == 0 || self.frames.wrapping_sub(self.frames_acknowledged) < FRAMES_MAX)
    }

    #[inline(always)]
    fn bytes_with(&self, header: &Header) -> usize {
        (self.end - self.acknowledged) as usize + HEADER_BYTES + header.len as usize
    }

    /// Doubles the ring until it holds `bytes`. What had wrapped round moves behind the old end.
    #[cold]
    fn grow(&mut self, bytes: usize) {
        while self.capacity < bytes {
            let wrapped = ((self.end - self.origin) as usize).saturating_sub(self.capacity);
            let start = self.memory.as_mut_ptr();
            // SAFETY: the memory has room for another doubling, and no more than the capacity has wrapped.
            unsafe { start.add(self.capacity).copy_from_nonoverlapping(start, wrapped) };
            self.capacity *= 2;
        }
    }

    /// The ring from `position` to its end, and from its start.
    #[inline(always)]
    fn at(&mut self, position: u64) -> [Span; 2] {
        let all = Span { at: self.memory.as_mut_ptr().cast(), len: self.capacity };
        let offset = (position - self.origin) as usize;
        [all.after(if offset < all.len { offset } else { offset - all.len }), all]
    }

    /// # Safety
    /// `bytes` must be readable.
    #[inline(always)]
    unsafe fn write(&mut self, position: u64, bytes: Span) {
        let [first, second] = self.at(position);
        // SAFETY: the ring is ours, and the caller vouches for the bytes.
        unsafe {
            if bytes.len <= first.len {
                return first.part(0, bytes.len).fill_from(bytes);
            }
            first.fill_from(bytes);
            second.fill_from(bytes.after(first.len));
        }
    }

    /// Adds a frame that the present path has taken. With a token, the path has only borrowed the payload.
    ///
    /// # Safety
    /// `payload` must be readable, with a token until `copy_borrowed` has returned that.
    #[inline(always)]
    pub unsafe fn keep(&mut self, header: &Header, payload: Span, token: Option<Token>) {
        if self.acknowledged == self.end {
            self.origin = self.end;
        }
        if self.bytes_with(header) > self.capacity {
            self.grow(self.bytes_with(header));
        }
        let position = self.end + HEADER_BYTES as u64;
        // SAFETY: passed on from the caller.
        unsafe {
            self.write(self.end, Span::of(bytemuck::bytes_of(header)));
            match token {
                Some(token) => self.borrowed.push_back(Borrowed { position, payload, token }),
                None => self.write(position, payload),
            }
        }
        (self.end, self.frames) = (position + payload.len as u64, self.frames.wrapping_add(1));
        self.sent = self.end;
    }

    /// Lets go of the oldest borrowed payload, of which the peer may lack the last `missing` bytes.
    #[inline]
    pub fn copy_borrowed(&mut self, missing: usize) -> Option<Token> {
        let Borrowed { position, payload, token } = self.borrowed.pop_front()?;
        let skipped = payload.len.saturating_sub(missing);
        if skipped > 0 {
            self.delivered = position + skipped as u64;
        }
        if position > self.acknowledged {
            // SAFETY: `keep` was promised this.
            unsafe { self.write(position + skipped as u64, payload.after(skipped)) };
        }
        Some(token)
    }

    /// The peer has this many frames whole. Returns false if we never sent so many.
    ///
    /// When its stream changes path, the count on the new one may be older than the last on the old one.
    #[inline]
    pub fn acknowledge(&mut self, frames: u16) -> bool {
        let count = frames.wrapping_sub(self.frames_acknowledged);
        if frames == self.frames {
            self.acknowledged = self.end;
        } else if count < self.frames.wrapping_sub(self.frames_acknowledged) {
            (0..count).for_each(|_| self.acknowledged += self.frame_bytes_at(self.acknowledged));
        } else {
            return count.cast_signed() < 0;
        }
        (self.frames_acknowledged, self.sent) = (frames, self.sent.max(self.acknowledged));
        while self.acknowledged - self.origin >= self.capacity as u64 {
            self.origin += self.capacity as u64;
        }
        true
    }

    fn frame_bytes_at(&mut self, position: u64) -> u64 {
        let ([first, second], mut len) = (self.at(position), [0; size_of::<u32>()]);
        let target = Span::of_mut(&mut len);
        // SAFETY: a header, which starts with its length, was written there.
        unsafe {
            target.fill_from(first);
            target.after(first.len).fill_from(second);
        }
        HEADER_BYTES as u64 + u64::from(u32::from_le_bytes(len))
    }

    /// Starts on another path. No payload may be borrowed.
    pub fn rewind(&mut self) {
        debug_assert!(self.borrowed.is_empty());
        // Nothing may move once a link replays from the ring.
        self.grow(self.memory.len());
        self.sent = self.acknowledged.max(self.delivered);
        (self.epoch, self.has_resumed) = (self.epoch + 1, false);
    }

    pub fn next_replay(&mut self, bytes_max: usize) -> Option<(Header, Span)> {
        let bytes = self.at(self.sent)[0].part(0, self.unsent_bytes().min(bytes_max));
        let header = Header {
            len: bytes.len as u32,
            note: self.epoch,
            tag: self.sent,
            ..Header::new(Kind::REPLAY)
        };
        (!self.is_live()).then_some((header, bytes))
    }

    pub fn replayed(&mut self, bytes: usize) {
        (self.sent, self.has_resumed) = (self.sent + bytes as u64, true);
        self.replayed = self.sent;
    }
}
