//! Moving memory that another core has in its cache.

use crate::Span;

/// The size of a cache line.
pub const LINE: usize = 64;
/// How much of a payload is worth fetching over and over while its flag is awaited.
pub const PREFETCH_BYTES_MAX: usize = 16 * LINE;

impl Span {
    /// As [`fill_from`](Self::fill_from), for a target that another core has been reading.
    ///
    /// An ordinary store first fetches its line. A string move claims whole lines without that, which
    /// between core complexes is more than three times as fast.
    ///
    /// # Safety
    /// As for `fill_from`.
    #[inline]
    pub unsafe fn overwrite_from(self, source: Span) {
        #[cfg(target_arch = "x86_64")]
        if let len = self.len.min(source.len)
            && len >= 16 * LINE
        {
            // SAFETY: the caller vouches for both spans, and this moves `len` bytes upward.
            return unsafe {
                std::arch::asm!(
                    "rep movsb",
                    inout("rcx") len => _, inout("rsi") source.at => _, inout("rdi") self.at => _,
                    options(nostack, preserves_flags),
                );
            };
        }
        // SAFETY: passed on from the caller.
        unsafe { self.fill_from(source) };
    }

    /// Starts fetching these bytes. Any address will do.
    #[inline(always)]
    pub fn prefetch(self) {
        for at in (0..self.len).step_by(LINE).map(|offset| self.at.wrapping_add(offset)) {
            // SAFETY: a prefetch changes nothing, and never faults.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!("prefetcht0 [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!("prfm pldl1keep, [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
            }
        }
    }

    /// Starts taking these bytes from other cores' caches, so that a later store need not wait.
    #[inline(always)]
    pub fn prefetch_for_write(self) {
        for at in (0..self.len).step_by(LINE).map(|offset| self.at.wrapping_add(offset)) {
            // SAFETY: as above.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!("prefetchw [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!("prfm pstl1keep, [{}]", in(reg) at, options(nostack, readonly, preserves_flags));
            }
        }
    }
}
