//! Memory that a request has borrowed.

/// An address and a length, with no claim that they are valid: whoever starts a request promises that.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first byte. It may be null if `len` is 0.
    pub at: *mut u8,
    /// The number of bytes.
    pub len: usize,
}

// SAFETY: a span is only a number until an `unsafe` function is given it.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

/// Set in the address of a span that stands for GPU memory. Such an address is the kernel's, so touching it faults.
const DISGUISE: usize = usize::MAX << 55;

/// GPU memory in disguise, which is cut and counted like any other. Whoever would touch the bytes must ask first.
impl Span {
    #[cfg(feature = "cuda")]
    pub(crate) fn on_device(address: u64, len: usize) -> Self {
        Self { at: std::ptr::without_provenance_mut(address as usize | DISGUISE), len }
    }

    #[inline(always)]
    pub(crate) fn is_on_device(self) -> bool {
        cfg!(feature = "cuda") && self.at.addr() >= DISGUISE && self.len > 0
    }

    /// Itself if a rail may write it, or else no bytes.
    #[inline(always)]
    pub(crate) fn on_host(self) -> Self {
        if self.is_on_device() { Self::EMPTY } else { self }
    }

    /// Without the disguise, if it has one.
    #[inline(always)]
    pub(crate) fn address(self) -> u64 {
        (if self.at.addr() >= DISGUISE { self.at.addr() & !DISGUISE } else { self.at.addr() })
            as u64
    }
}

impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self { at: std::ptr::null_mut(), len: 0 };

    /// The bytes of `data`, which must only be read.
    #[inline]
    pub fn of<T>(data: &[T]) -> Self {
        Self { at: data.as_ptr().cast_mut().cast(), len: size_of_val(data) }
    }

    /// The bytes of `data`.
    #[inline]
    pub fn of_mut<T>(data: &mut [T]) -> Self {
        Self { at: data.as_mut_ptr().cast(), len: size_of_val(data) }
    }

    /// Up to `len` bytes from `offset` on: whatever lies past the end is cut off.
    #[inline]
    #[must_use]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { at: self.at.wrapping_add(offset), len: len.min(self.len - offset) }
    }

    /// The bytes from `offset` on.
    #[inline]
    #[must_use]
    pub fn after(self, offset: usize) -> Self {
        self.part(offset, usize::MAX)
    }

    /// Copies as much of `source` as fits.
    ///
    /// # Safety
    /// `source` must be readable and `self` writable, and they must not overlap.
    #[inline(always)]
    pub unsafe fn fill_from(self, source: Span) {
        let (from, to, len) = (source.at, self.at, self.len.min(source.len));
        // SAFETY: the caller vouches for both spans, and every access lies in the first `len` bytes.
        unsafe {
            // Two words that may overlap cost less than a call.
            if (8..=16).contains(&len) {
                let first = from.cast::<u64>().read_unaligned();
                let last = from.add(len - 8).cast::<u64>().read_unaligned();
                to.cast::<u64>().write_unaligned(first);
                to.add(len - 8).cast::<u64>().write_unaligned(last);
            } else if len != 0 {
                std::ptr::copy_nonoverlapping(from, to, len);
            }
        }
    }
}
