//! Moving memory that another core has in its cache.

use std::sync::LazyLock;

use crate::Span;

/// The size of a cache line.
pub const LINE: usize = 64;
/// How much of a payload is worth fetching over and over while its flag is awaited.
pub const PREFETCH_BYTES_MAX: usize = 16 * LINE;

/// The size of one core's last-level cache. libc would report the sum over a whole socket.
pub(crate) static LAST_LEVEL_BYTES: LazyLock<usize> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size")
        .unwrap_or_default();
    text.trim().trim_end_matches('K').parse().map_or(usize::MAX, |kibibytes: usize| kibibytes << 10)
});

#[inline(always)]
fn outgrows_caches(bytes: usize) -> bool {
    // The first test spares short data a look at the size.
    bytes > 1 << 20 && bytes > *LAST_LEVEL_BYTES
}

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
        if source.len.min(self.len) > 8 * LINE {
            // SAFETY: passed on from the caller.
            return unsafe { string_move::copy(self.part(0, source.len), source) };
        }
        // SAFETY: passed on from the caller.
        unsafe { self.fill_from(source) };
    }

    /// As [`fill_from`](Self::fill_from), for a part of a buffer of `whole_bytes`. If that is too long to stay in
    /// the caches, this stores past them, which spares reading the target first.
    ///
    /// # Safety
    /// As for `fill_from`.
    #[inline(always)]
    pub unsafe fn fill_part_from(self, source: Span, whole_bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe {
            if outgrows_caches(whole_bytes) {
                self.stream_from(source)
            } else {
                self.fill_from(source)
            }
        }
    }

    /// The same for [`overwrite_from`](Self::overwrite_from).
    ///
    /// # Safety
    /// As for `fill_from`.
    pub unsafe fn overwrite_part_from(self, source: Span, whole_bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe {
            if outgrows_caches(whole_bytes) {
                self.stream_from(source)
            } else {
                self.overwrite_from(source)
            }
        }
    }

    /// # Safety
    /// As for `fill_from`.
    #[inline(never)]
    unsafe fn stream_from(self, source: Span) {
        let target = self.part(0, source.len);
        #[cfg(target_arch = "x86_64")]
        let (target, source) = {
            use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            let head = target.part(0, target.at.align_offset(LINE));
            let end = head.len + (target.len - head.len) / LINE * LINE;
            // SAFETY: all accesses lie within the spans, the stores are aligned, and the fence orders them.
            unsafe {
                head.fill_from(source);
                for line in (head.len..end).step_by(LINE) {
                    let (from, to) = (
                        source.at.add(line).cast::<__m128i>(),
                        target.at.add(line).cast::<__m128i>(),
                    );
                    (0..4).for_each(|quarter| {
                        _mm_stream_si128(to.add(quarter), _mm_loadu_si128(from.add(quarter)))
                    });
                }
                _mm_sfence();
            }
            (target.after(end), source.after(end))
        };
        // SAFETY: passed on from the caller.
        unsafe { target.fill_from(source) };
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

#[cfg(target_arch = "x86_64")]
mod string_move {
    use std::mem::MaybeUninit;

    use super::LINE;
    use crate::Span;

    const PAGE: usize = 4096;
    const DETOUR_BYTES: usize = 16 << 10;

    /// # Safety
    /// `source` must be readable for the length of `target`, which is writable and apart from it.
    #[inline]
    pub unsafe fn copy(target: Span, source: Span) {
        // Zen falls back on ordinary stores if the target lies just ahead of the source within a page.
        let is_aliased =
            (1..LINE).contains(&(target.at.addr().wrapping_sub(source.at.addr()) % PAGE));
        // SAFETY: passed on from the caller.
        unsafe { if is_aliased { copy_by_detour(target, source) } else { run(target, source) } }
    }

    /// # Safety
    /// As for `copy`.
    #[inline(never)]
    unsafe fn copy_by_detour(target: Span, source: Span) {
        let mut space = [MaybeUninit::<u8>::uninit(); DETOUR_BYTES + PAGE];
        let space = Span::of_mut(&mut space);
        let half_a_page_off = space
            .after(source.at.addr().wrapping_sub(space.at.addr()).wrapping_add(PAGE / 2) % PAGE);
        for offset in (0..target.len).step_by(DETOUR_BYTES) {
            let piece = target.part(offset, DETOUR_BYTES);
            // SAFETY: the detour is ours and long enough, and the caller vouches for the rest.
            unsafe {
                run(half_a_page_off.part(0, piece.len), source.after(offset));
                run(piece, half_a_page_off);
            }
        }
    }

    /// # Safety
    /// As for `copy`.
    #[inline(always)]
    unsafe fn run(target: Span, source: Span) {
        // SAFETY: this moves the target's length upward, which the caller allows.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rcx") target.len => _, inout("rsi") source.at => _, inout("rdi") target.at => _,
                options(nostack, preserves_flags),
            );
        }
    }
}
