//! Walks the buffers of a reduction once, holding partial results in registers.
//!
//! A vector is the first `LANES` lanes of a register. Odd lengths are covered by vectors that
//! overlap, as in `memmove`: all of them are reduced before any is stored, so that a reduction in
//! place never reads its own output. Unlike a masked access, this stays clear of the next cache
//! line, which another process may be writing.

use bytemuck::Zeroable;

use super::arithmetic::{Number, Partial, Reduction, Stored};
use super::isa::Isa;
use super::{Form, Operand, lanes};

/// Vectors in one turn of the long loop: enough to hide the cost of walking the operands.
const BLOCK_VECTORS: usize = 4;

/// What happens to a result before it is stored.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub into: Form,
    /// 1 unless an average is being finished.
    pub divisor: u32,
}

/// The buffers of one call. Every method requires what [`super::Kernel::reduce`] does, and that
/// `LANES` partial results fit in a register.
pub(super) struct Sweep<'a, I> {
    pub isa: I,
    pub operands: &'a [Operand],
    pub targets: &'a [*mut u8],
    pub count: usize,
    pub finish: Finish,
}

impl<I: Isa> Sweep<'_, I> {
    /// Reduces with one vector at each end.
    ///
    /// # Safety
    ///
    /// The count must be in `LANES..=2 * LANES`.
    #[inline(always)]
    pub unsafe fn short<R: Reduction, const LANES: usize>(&self) {
        debug_assert!((LANES..=2 * LANES).contains(&self.count));
        // SAFETY: both vectors lie within the count.
        unsafe { self.reduce::<R, LANES, 2>([0, self.count - LANES]) }
    }

    /// Reduces in blocks that are aligned in the first target.
    ///
    /// # Safety
    ///
    /// The count must be at least `2 * LANES`.
    #[inline(always)]
    pub unsafe fn long<R: Reduction, const LANES: usize>(&self) {
        debug_assert!(self.count >= 2 * LANES);
        let tail = self.count.saturating_sub(BLOCK_VECTORS * LANES);
        let last = self.count - LANES;
        let edges = [0, tail, tail + LANES, last - LANES, last];
        // SAFETY: the edges lie within the count, and so does a block that starts before the tail.
        // Blocks do not overlap each other, and the edges are read first and written last.
        unsafe {
            let edge_results = self.accumulate::<R, LANES, 5>(edges);
            let mut at = LANES - self.first_target_index::<R>() % LANES;
            while at < tail {
                let block = [at, at + LANES, at + 2 * LANES, at + 3 * LANES];
                self.reduce::<R, LANES, BLOCK_VECTORS>(block);
                at += BLOCK_VECTORS * LANES;
            }
            self.store::<R, LANES, 5>(edges, edge_results);
        }
    }

    /// Reduces any count with the least code: whole vectors, then single elements.
    #[inline(always)]
    pub unsafe fn plain<R: Reduction, const LANES: usize>(&self) {
        let vectors = self.count / LANES;
        // SAFETY: each element below the count is visited once.
        unsafe {
            for vector in 0..vectors {
                self.reduce::<R, LANES, 1>([vector * LANES]);
            }
            for at in vectors * LANES..self.count {
                keep_rolled();
                self.reduce::<R, 1, 1>([at]);
            }
        }
    }

    /// The first target's address, counted in its own values.
    #[inline(always)]
    fn first_target_index<R: Reduction>(&self) -> usize {
        let address = self.targets.first().map_or(0, |target| target.addr());
        if is_narrow::<R>(self.finish.into) {
            address / size_of::<R::Element>()
        } else {
            address / size_of::<Partial<R>>()
        }
    }

    /// # Safety
    ///
    /// The vector at each of `starts` must lie within the count; likewise in the methods below.
    #[inline(always)]
    unsafe fn reduce<R: Reduction, const LANES: usize, const VECTORS: usize>(
        &self,
        starts: [usize; VECTORS],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let results = self.accumulate::<R, LANES, VECTORS>(starts);
            self.store::<R, LANES, VECTORS>(starts, results);
        }
    }

    #[inline(always)]
    unsafe fn accumulate<R: Reduction, const LANES: usize, const VECTORS: usize>(
        &self,
        starts: [usize; VECTORS],
    ) -> [I::Register; VECTORS] {
        // SAFETY: there is at least one operand, and each is readable within the count.
        unsafe {
            let (&first, rest) = self.operands.split_first().unwrap_unchecked();
            let mut results = self.load::<R, LANES, VECTORS>(first, starts);
            for &operand in rest {
                keep_rolled();
                let values = self.load::<R, LANES, VECTORS>(operand, starts);
                for vector in 0..VECTORS {
                    results[vector] = lanes::zip(results[vector], values[vector], R::combine);
                }
            }
            results
        }
    }

    #[inline(always)]
    unsafe fn store<R: Reduction, const LANES: usize, const VECTORS: usize>(
        &self,
        starts: [usize; VECTORS],
        mut results: [I::Register; VECTORS],
    ) {
        let Finish { into, divisor } = self.finish;
        if R::DIVIDES && divisor > 1 {
            for result in &mut results {
                *result = lanes::map(*result, |lane: Partial<R>| lane.divided(divisor));
            }
        }
        if Partial::<R>::HAS_NAN {
            for result in &mut results {
                *result = lanes::map(*result, Partial::<R>::canonical);
            }
        }
        if is_narrow::<R>(into) {
            for_each_unrolled(
                &mut results,
                #[inline(always)]
                |result| *result = R::Element::round(self.isa, *result),
            );
            // SAFETY: the caller's promise, and the targets hold elements.
            unsafe { self.write::<R::Element, LANES, VECTORS>(starts, results) }
        } else {
            // SAFETY: the caller's promise, and the targets hold partial results.
            unsafe { self.write::<Partial<R>, LANES, VECTORS>(starts, results) }
        }
    }

    #[inline(always)]
    unsafe fn load<R: Reduction, const LANES: usize, const VECTORS: usize>(
        &self,
        Operand { at, form }: Operand,
        starts: [usize; VECTORS],
    ) -> [I::Register; VECTORS] {
        let mut values = [I::Register::zeroed(); VECTORS];
        if is_narrow::<R>(form) {
            for vector in 0..VECTORS {
                // SAFETY: the caller's promise, and the operand holds elements.
                let elements = unsafe { lanes::read::<R::Element, _>(at, starts[vector], LANES) };
                values[vector] = R::Element::widen(self.isa, elements);
            }
        } else {
            for vector in 0..VECTORS {
                // SAFETY: the caller's promise, and the operand holds partial results.
                values[vector] = unsafe { lanes::read::<Partial<R>, _>(at, starts[vector], LANES) };
            }
        }
        values
    }

    #[inline(always)]
    unsafe fn write<Lane, const LANES: usize, const VECTORS: usize>(
        &self,
        starts: [usize; VECTORS],
        values: [I::Register; VECTORS],
    ) {
        for &target in self.targets {
            keep_rolled();
            for vector in 0..VECTORS {
                // SAFETY: the caller's promise.
                unsafe { lanes::write::<Lane, _>(target, starts[vector], LANES, values[vector]) }
            }
        }
    }
}

/// Whether values in `form` need converting: known at compile time, except for halves.
#[inline(always)]
fn is_narrow<R: Reduction>(form: Form) -> bool {
    size_of::<R::Element>() < size_of::<Partial<R>>() && form == Form::Element
}

/// A loop whose body is too long for the compiler to unroll, which would keep the vectors in memory.
#[inline(always)]
fn for_each_unrolled<T, const N: usize>(items: &mut [T; N], action: impl Fn(&mut T)) {
    const { assert!(N <= 5) };
    macro_rules! at {
        ($($index:literal)*) => {$(
            if let Some(item) = items.get_mut($index) {
                action(item);
            }
        )*};
    }
    at!(0 1 2 3 4);
}

/// Stops the compiler from unrolling or vectorising the enclosing loop. These loops mostly turn
/// once or twice, so either would only add code and set-up time.
#[inline(always)]
fn keep_rolled() {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}
