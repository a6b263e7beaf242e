//! The bytes of a message. They differ from place to place, so that a misplaced piece shows.

use anyhow::{Result, bail};

/// `scramble` gives this many good bytes.
const WORD: usize = 7;

/// Those with different numbers have nothing in common.
#[derive(Clone, Copy)]
pub struct Pattern(pub u64);

/// What every timed message holds.
pub const TIMED: Pattern = Pattern(0);

impl Pattern {
    fn words(self) -> impl Iterator<Item = [u8; 8]> {
        let first = scramble(self.0);
        (first..).map(|seed| scramble(seed).to_le_bytes())
    }

    pub fn fill(self, message: &mut [u8]) {
        for (piece, word) in message.chunks_mut(WORD).zip(self.words()) {
            piece.copy_from_slice(&word[..piece.len()]);
        }
    }

    pub fn message(self, bytes: usize) -> Vec<u8> {
        let mut message = vec![0; bytes];
        self.fill(&mut message);
        message
    }

    /// Makes every byte wrong, so that one which a receive leaves out shows.
    pub fn spoil(self, message: &mut [u8]) {
        self.fill(message);
        invert(message);
    }

    pub fn check(self, message: &[u8]) -> Result<()> {
        for (index, (piece, word)) in message.chunks(WORD).zip(self.words()).enumerate() {
            if !word.starts_with(piece) {
                let at = piece.iter().zip(word).take_while(|(got, sent)| **got == *sent).count();
                let offset = index * WORD + at;
                bail!(
                    "wrong data arrived: byte {offset} is {:#04x}, and not {:#04x}",
                    piece[at],
                    word[at]
                );
            }
        }
        Ok(())
    }
}

/// Every bit of the result depends on every bit of `seed`.
pub fn scramble(seed: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    (0..3).fold(seed.wrapping_add(ODD), |bits, _| (bits ^ (bits >> 31)).wrapping_mul(ODD)) >> 8
}

pub fn invert(message: &mut [u8]) {
    message.iter_mut().for_each(|byte| *byte = !*byte);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_that_did_not_arrive_shows() {
        let (mut sent, mut spoiled) = ([0; 30], [0; 30]);
        TIMED.fill(&mut sent);
        TIMED.spoil(&mut spoiled);
        assert!(TIMED.check(&sent).is_ok() && Pattern(1).check(&sent).is_err());
        for missing in 0..sent.len() {
            let mut received = sent;
            received[missing] = spoiled[missing];
            let error = TIMED.check(&received).unwrap_err().to_string();
            assert!(error.contains(&format!("byte {missing} is")), "{error}");
        }
    }
}
