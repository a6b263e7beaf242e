//! Reads a fuzzer's input as a series of choices.

/// Past its end, every choice is the first.
pub(crate) struct Script<'a>(pub &'a [u8]);

impl Script<'_> {
    pub fn is_over(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly false.
    pub fn is_rare(&mut self) -> bool {
        self.byte() >= 224
    }

    /// One of each kind that the protocol tells apart.
    pub fn length(&mut self) -> usize {
        self.pick(&[8, 5000, 0, 600, 40_000, 33, 1, 4400, 20_000, 300])
    }

    /// Mostly small, and otherwise a length, or near a power of two.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..128 => u64::from(small % 4),
            small @ ..160 => u64::from(small % 32),
            ..192 => self.length() as u64,
            kind @ ..248 => {
                let bit = self.pick(&[30, 31, 21, 16, 32, 63, 64, 19]);
                1u64.unbounded_shl(bit).wrapping_add(u64::from(kind % 4)).wrapping_sub(1)
            }
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    /// Mostly `usual`.
    pub fn or_any(&mut self, usual: u64) -> u64 {
        if self.is_rare() { self.number() } else { usual }
    }
}
