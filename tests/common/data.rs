//! Buffers for tests, and contents by which a misplaced byte shows.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use bytemuck::Pod;
use fishplate::{Buffer, Domain, SharedBuffer};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// What lies around a buffer, and must stay.
pub const GUARD: u8 = 0xa5;

/// Spreads every bit of `value` over the result: the last step of SplitMix64.
pub fn scramble(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// Numbers that a seed decides.
pub struct Random(pub u64);

/// The seed of a test that draws its traffic. `FISHPLATE_TEST_SEED` gives another, and a failure shows it.
pub fn test_seed() -> u64 {
    let seed = std::env::var("FISHPLATE_TEST_SEED").map_or(1, |text| text.parse().unwrap());
    println!("FISHPLATE_TEST_SEED={seed}");
    seed
}

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        (scramble(self.0) % bound as u64) as usize
    }

    /// A length below `1 << bits`, of which every magnitude is as likely.
    pub fn length(&mut self, bits: usize) -> usize {
        let bits = self.below(bits + 1);
        self.below(1 << bits)
    }

    pub fn one_in(&mut self, cases: usize) -> bool {
        self.below(cases) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn shuffled<T>(&mut self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items = Vec::from_iter(items);
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1)));
        items
    }

    /// Sleeps for up to two milliseconds, once in `cases`.
    pub fn pause_one_in(&mut self, cases: usize) {
        if self.one_in(cases) {
            std::thread::sleep(Duration::from_micros(self.length(11) as u64));
        }
    }
}

fn words(seed: u64) -> impl Iterator<Item = [u8; 8]> {
    let start = scramble(seed.wrapping_add(1));
    (0u64..).map(move |index| {
        index.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(start).to_le_bytes()
    })
}

/// Writes the pattern of `seed`, in which no eight-byte word comes twice.
pub fn fill(bytes: &mut [u8], seed: u64) {
    let ((whole, rest), mut words) = (bytes.as_chunks_mut::<8>(), words(seed));
    whole.iter_mut().zip(&mut words).for_each(|(place, word)| *place = word);
    rest.copy_from_slice(&words.next().unwrap()[..rest.len()]);
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fill(&mut bytes, seed);
    bytes
}

/// Fails unless `bytes` are the start of the pattern of `seed`.
#[track_caller]
pub fn assert_pattern(bytes: &[u8], seed: u64) {
    let ((whole, rest), mut words) = (bytes.as_chunks::<8>(), words(seed));
    let wrong = (whole.iter().zip(&mut words).position(|(found, word)| *found != word))
        .or_else(|| (!words.next().unwrap().starts_with(rest)).then_some(whole.len()));
    if let Some(word) = wrong {
        panic!("{} bytes with seed {seed} are wrong from about byte {}", bytes.len(), 8 * word);
    }
}

/// The first byte that is not [`GUARD`].
pub fn first_touched(bytes: &[u8]) -> Option<usize> {
    if bytes.chunks(KIB).all(|chunk| [GUARD; KIB].starts_with(chunk)) {
        return None;
    }
    bytes.iter().position(|byte| *byte != GUARD)
}

#[track_caller]
pub fn assert_untouched(bytes: &[u8]) {
    if let Some(at) = first_touched(bytes) {
        panic!("byte {at} of {} was overwritten", bytes.len());
    }
}

/// Where a buffer lies.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Memory {
    Plain,
    /// From `Domain::alloc`.
    Shared,
}

impl Memory {
    pub const ALL: [Self; 2] = [Self::Plain, Self::Shared];
    /// For the two ends of a transfer.
    pub const PAIRS: [[Self; 2]; 4] = [
        [Self::Plain, Self::Plain],
        [Self::Plain, Self::Shared],
        [Self::Shared, Self::Plain],
        [Self::Shared, Self::Shared],
    ];

    /// `len` elements whose bytes are all [`GUARD`].
    pub fn buffer<T: Pod>(self, domain: &Domain, len: usize) -> AnyBuffer<T> {
        let mut buffer = match self {
            Self::Plain => AnyBuffer::Plain(vec![T::zeroed(); len]),
            Self::Shared => AnyBuffer::Shared(domain.alloc(len).unwrap()),
        };
        bytemuck::cast_slice_mut(&mut buffer).fill(GUARD);
        buffer
    }

    pub fn pattern(self, domain: &Domain, len: usize, seed: u64) -> AnyBuffer<u8> {
        let mut buffer = self.buffer(domain, len);
        fill(&mut buffer, seed);
        buffer
    }
}

pub enum AnyBuffer<T> {
    Plain(Vec<T>),
    Shared(SharedBuffer<T>),
}

impl<T: Pod> Deref for AnyBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Plain(buffer) => buffer,
            Self::Shared(buffer) => buffer,
        }
    }
}

impl<T: Pod> DerefMut for AnyBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Plain(buffer) => buffer,
            Self::Shared(buffer) => buffer,
        }
    }
}

// SAFETY: it gives the slice of the buffer inside.
unsafe impl<T: Pod + Send + Sync> Buffer for AnyBuffer<T> {
    type Item = T;
}
