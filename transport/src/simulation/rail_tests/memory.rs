//! The buffers of transfers. They stay allocated, so that a late access does no harm and can be seen.

use crate::Span;
use crate::simulation::Rng;

pub(super) const BOUNDARY: usize = 128;
/// What lies in a source and in a target that is not lent. No message holds either.
const FILLERS: [u8; 2] = [0xee, 0xdd];
const PATTERN_BYTES: usize = 1 << 20;
const ARENA_BYTES: usize = 256 << 20;

/// Many runs share one, since fresh pages would take most of their time. Pairs are for sources and targets.
pub(super) struct Memory {
    pattern: Vec<u8>,
    arenas: [Vec<u8>; 2],
    /// How much of each has been lent in this run, and has ever been filled.
    used: [usize; 2],
    filled: [usize; 2],
}

fn bytes_of<'a>(buffer: Span) -> &'a mut [u8] {
    match buffer.len {
        0 => &mut [],
        // SAFETY: it is a filled part of an arena, and the simulation that knows of it is standing still.
        len => unsafe { std::slice::from_raw_parts_mut(buffer.at, len) },
    }
}

impl Memory {
    pub fn new() -> Self {
        let mut pattern = vec![0; PATTERN_BYTES];
        Rng::with_seed(0).fill(&mut pattern);
        pattern.iter_mut().for_each(|byte| *byte &= 0x7f);
        let arenas = [ARENA_BYTES; 2].map(Vec::with_capacity);
        Self { pattern, arenas, used: [0; 2], filled: [0; 2] }
    }

    fn arena(&mut self, side: usize) -> Span {
        Span { at: self.arenas[side].as_mut_ptr(), len: ARENA_BYTES }
    }

    /// The source (0) or the target (1) that `lend` will return next.
    pub fn next(&mut self, side: usize, len: usize) -> Span {
        self.arena(side).part(self.used[side], len)
    }

    /// A source and a target. Each starts on a boundary, lies behind all earlier ones, and has a gap behind it.
    pub fn lend(&mut self, lengths: [usize; 2]) -> [Span; 2] {
        [0, 1].map(|side| {
            let buffer = self.next(side, lengths[side]);
            self.used[side] += (lengths[side] + 1).next_multiple_of(BOUNDARY);
            assert!(self.used[side] <= ARENA_BYTES, "the test needs more memory");
            let fresh = self.arena(side).part(0, self.used[side]).after(self.filled[side]);
            // SAFETY: it lies within the arena, and has not been lent yet.
            unsafe { fresh.at.write_bytes(FILLERS[side], fresh.len) };
            self.filled[side] += fresh.len;
            buffer
        })
    }

    pub fn take_back(buffers: [Span; 2]) {
        buffers.into_iter().zip(FILLERS).for_each(|(buffer, filler)| bytes_of(buffer).fill(filler));
    }

    /// What the message `number` repeats. An odd length keeps a stripe in the wrong place from looking right.
    fn contents(&self, number: usize) -> &[u8] {
        &self.pattern[number * 131 % 65_536 * 2 + 1..]
    }

    pub fn write_message(&self, number: usize, source: Span) {
        let contents = self.contents(number);
        let parts = bytes_of(source).chunks_mut(contents.len());
        parts.for_each(|part| part.copy_from_slice(&contents[..part.len()]));
    }

    pub fn has_message(&self, number: usize, target: Span) -> bool {
        repeats(target, self.contents(number))
    }

    /// Ends a run, all of whose targets have been taken back.
    pub fn check_and_reuse(&mut self) {
        let targets = self.arena(1).part(0, std::mem::take(&mut self.used)[1]);
        assert!(repeats(targets, &[FILLERS[1]; 4096]), "memory that was not lent has been written");
    }
}

fn repeats(buffer: Span, contents: &[u8]) -> bool {
    bytes_of(buffer).chunks(contents.len()).all(|part| *part == contents[..part.len()])
}
