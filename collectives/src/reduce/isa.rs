//! The instruction sets: their registers, and how they convert halves.

use bytemuck::Pod;
use half::f16;

use super::arithmetic::Reduction;
use super::sweep::{Finish, Sweep};
use super::{Operand, lanes};

/// An instruction set at one register width. Holding a value proves that the processor has it.
pub(super) trait Isa: Copy {
    type Register: Pod;

    /// A subset with registers half as wide, or else `Self`. Short counts use its functions, which
    /// are thus compiled only once.
    type Narrower: Isa;

    /// If not, the long sweep takes every count.
    const HAS_SHORT_SWEEPS: bool = true;

    fn is_available() -> bool;

    /// [`Sweep::long`] if `LONG`, else [`Sweep::short`], compiled for this instruction set.
    ///
    /// # Safety
    ///
    /// The set must be available, and that method's requirements met.
    unsafe fn sweep<R: Reduction, const LANES: usize, const LONG: bool>(
        operands: &[Operand],
        targets: &[*mut u8],
        count: usize,
        finish: Finish,
    );

    /// Converts the `f16` lanes in the lower half of a register to `f32`.
    fn widen_f16(self, halves: Self::Register) -> Self::Register;

    /// Rounds `f32` lanes to nearest even, into the lower half of a register.
    fn round_f16(self, singles: Self::Register) -> Self::Register;

    /// Converts the `bf16` lanes in the lower half of a register to `f32`.
    #[inline(always)]
    fn widen_bf16(self, halves: Self::Register) -> Self::Register {
        lanes::map(halves, |bits: u16| u32::from(bits) << 16)
    }
}

/// Implements `is_available` and `sweep` from one list of features, so that the two agree.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! with_features {
    ($is_detected:ident: $($feature:tt),*) => {
        fn is_available() -> bool {
            $(std::arch::$is_detected!($feature))&&*
        }

        $(#[target_feature(enable = $feature)])*
        unsafe fn sweep<R: Reduction, const LANES: usize, const LONG: bool>(
            operands: &[Operand],
            targets: &[*mut u8],
            count: usize,
            finish: Finish,
        ) {
            let sweep = Sweep { isa: Self(()), operands, targets, count, finish };
            // SAFETY: the caller's promise.
            unsafe { if LONG { sweep.long::<R, LANES>() } else { sweep.short::<R, LANES>() } }
        }
    };
}

/// Whatever the compiler's target guarantees. Few processors need it, so it is built for size.
#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Isa for Portable {
    #[cfg(target_arch = "x86_64")]
    type Register = std::arch::x86_64::__m128i;
    #[cfg(not(target_arch = "x86_64"))]
    type Register = u64;
    type Narrower = Self;
    const HAS_SHORT_SWEEPS: bool = false;

    fn is_available() -> bool {
        true
    }

    unsafe fn sweep<R: Reduction, const LANES: usize, const LONG: bool>(
        operands: &[Operand],
        targets: &[*mut u8],
        count: usize,
        finish: Finish,
    ) {
        // SAFETY: the caller's promise.
        unsafe { Sweep { isa: Self, operands, targets, count, finish }.plain::<R, LANES>() }
    }

    #[inline(never)]
    fn widen_f16(self, halves: Self::Register) -> Self::Register {
        lanes::map(halves, f16::to_f32_const)
    }

    #[inline(never)]
    fn round_f16(self, singles: Self::Register) -> Self::Register {
        lanes::map(singles, f16::from_f32_const)
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::*;

    use super::{Finish, Isa, Operand, Reduction, Sweep};

    /// AVX2 on 16-byte registers.
    #[derive(Clone, Copy)]
    pub struct Avx2Narrow(());

    impl Isa for Avx2Narrow {
        type Register = __m128i;
        type Narrower = Self;

        with_features!(is_x86_feature_detected: "avx2", "f16c");

        #[inline(always)]
        fn widen_f16(self, halves: __m128i) -> __m128i {
            // SAFETY: `self` proves F16C.
            unsafe { _mm_castps_si128(_mm_cvtph_ps(halves)) }
        }

        #[inline(always)]
        fn round_f16(self, singles: __m128i) -> __m128i {
            // SAFETY: `self` proves F16C.
            unsafe { _mm_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm_castsi128_ps(singles)) }
        }
    }

    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Isa for Avx2 {
        type Register = __m256i;
        type Narrower = Avx2Narrow;

        with_features!(is_x86_feature_detected: "avx2", "f16c");

        #[inline(always)]
        fn widen_f16(self, halves: __m256i) -> __m256i {
            // SAFETY: `self` proves AVX2 and F16C.
            unsafe { _mm256_castps_si256(_mm256_cvtph_ps(_mm256_castsi256_si128(halves))) }
        }

        #[inline(always)]
        fn round_f16(self, singles: __m256i) -> __m256i {
            // SAFETY: `self` proves AVX2 and F16C.
            unsafe {
                let singles = _mm256_castsi256_ps(singles);
                _mm256_zextsi128_si256(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(singles))
            }
        }
    }

    #[derive(Clone, Copy)]
    pub struct Avx512(());

    impl Isa for Avx512 {
        type Register = __m512i;
        type Narrower = Avx2;

        with_features!(is_x86_feature_detected:
            "avx2", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl");

        #[inline(always)]
        fn widen_f16(self, halves: __m512i) -> __m512i {
            // SAFETY: `self` proves AVX-512F.
            unsafe { _mm512_castps_si512(_mm512_cvtph_ps(_mm512_castsi512_si256(halves))) }
        }

        #[inline(always)]
        fn round_f16(self, singles: __m512i) -> __m512i {
            // SAFETY: `self` proves AVX-512F.
            unsafe {
                let singles = _mm512_castsi512_ps(singles);
                _mm512_zextsi256_si512(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(singles))
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod arm {
    use std::arch::aarch64::*;
    use std::arch::asm;

    use super::{Finish, Isa, Operand, Reduction, Sweep};

    #[derive(Clone, Copy)]
    pub struct Neon(());

    // The `f16` conversions are assembly because our oldest supported Rust lacks their intrinsics.
    impl Isa for Neon {
        type Register = uint8x16_t;
        type Narrower = Self;

        with_features!(is_aarch64_feature_detected: "neon");

        #[inline(always)]
        fn widen_f16(self, halves: uint8x16_t) -> uint8x16_t {
            let singles;
            // SAFETY: `self` proves NEON, and the instruction touches only these registers.
            unsafe {
                asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) singles, in(vreg) halves,
                    options(pure, nomem, nostack));
            }
            singles
        }

        #[inline(always)]
        fn round_f16(self, singles: uint8x16_t) -> uint8x16_t {
            let halves;
            // SAFETY: `self` proves NEON, and the instruction touches only these registers.
            unsafe {
                asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) singles,
                    options(pure, nomem, nostack));
            }
            halves
        }

        // Left to itself, the compiler takes these lanes through general registers.
        #[inline(always)]
        fn widen_bf16(self, halves: uint8x16_t) -> uint8x16_t {
            // SAFETY: `self` proves NEON.
            unsafe {
                let halves = vget_low_u16(vreinterpretq_u16_u8(halves));
                vreinterpretq_u8_u32(vshll_n_u16::<16>(halves))
            }
        }
    }
}
