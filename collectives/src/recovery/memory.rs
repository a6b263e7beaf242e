//! Memory for models and for the log. Its first touch costs more than a copy, so it is in huge pages and reused.

use std::ops::{Deref, DerefMut};

use fishplate_transport::raw::{LINE, Span};
use fishplate_transport::{Error, ErrorKind, Result};
use memmap2::{Advice, MmapMut};

const HUGE_PAGE_BYTES: usize = 2 << 20;
const CHUNK_BYTES_MIN: usize = 16 << 10;
const CHUNK_BYTES_MAX: usize = 32 << 20;

/// Bytes that are aligned as by `malloc`, and do not move.
pub(crate) enum Blob {
    Heap(Vec<u8>),
    Mapped(MmapMut, usize),
}

impl Blob {
    pub fn zeroed(len: usize) -> Result<Self> {
        let blob = match len.checked_next_multiple_of(HUGE_PAGE_BYTES) {
            Some(rounded) if len >= HUGE_PAGE_BYTES => MmapMut::map_anon(rounded).ok().map(|map| {
                let _ = map.advise(Advice::HugePage);
                Self::Mapped(map, len)
            }),
            _ => bytemuck::try_zeroed_vec(len).ok().map(Self::Heap),
        };
        blob.ok_or_else(|| {
            Error::new(ErrorKind::System, format_args!("cannot allocate {len} bytes for recovery"))
        })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut blob = Self::zeroed(bytes.len())?;
        blob.copy_from_slice(bytes);
        Ok(blob)
    }
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(map, len) => &map[..*len],
        }
    }
}

impl DerefMut for Blob {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(map, len) => &mut map[..*len],
        }
    }
}

/// Hands out spans, which last until it is cleared.
#[derive(Default)]
pub(super) struct Arena {
    /// Each with all of its bytes. Requests hold parts of them, so no reference to one is ever made.
    chunks: Vec<(Blob, Span)>,
    chunks_used: usize,
    /// The rest of the last of those.
    free: Option<Span>,
    pub bytes: usize,
}

impl Arena {
    pub fn alloc(&mut self, len: usize) -> Result<Span> {
        if len == 0 {
            return Ok(Span::EMPTY);
        }
        let free = match self.free.filter(|free| free.len >= len) {
            Some(free) => free,
            None => self.next_chunk(len)?,
        };
        let taken = len.next_multiple_of(LINE);
        (self.free, self.bytes) = (Some(free.after(taken)), self.bytes + taken);
        Ok(free.part(0, len))
    }

    fn next_chunk(&mut self, len: usize) -> Result<Span> {
        // The rest of the last may have been touched before, so it counts.
        self.bytes += self.free.take().map_or(0, |free| free.len);
        let (place, fitting) =
            (self.chunks_used, len..=CHUNK_BYTES_MAX.max(len.saturating_add(len / 8)));
        if self.chunks.get(place).is_none_or(|(_, span)| !fitting.contains(&span.len)) {
            self.chunks.truncate(place);
            let wanted =
                self.bytes.max(len.saturating_mul(4)).clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX);
            let stride = len.checked_next_multiple_of(LINE).unwrap_or(len);
            let mut blob = Blob::zeroed((wanted / stride).max(1) * stride)?;
            let span = Span::of_mut(&mut blob);
            self.chunks.push((blob, span));
        }
        self.chunks_used += 1;
        Ok(self.chunks[place].1)
    }

    /// Keeps the memory for what comes next.
    pub fn clear(&mut self) {
        (self.chunks_used, self.free, self.bytes) = (0, None, 0);
    }
}
