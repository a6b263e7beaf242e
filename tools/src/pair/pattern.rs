//! The bytes of a message. They differ from place to place, so that a misplaced piece shows.

use crate::bench::scramble;

/// `scramble` gives this many good bytes.
const WORD: usize = 7;

fn word(index: usize) -> [u8; 8] {
    scramble(index as u64).to_le_bytes()
}

pub fn fill(message: &mut [u8]) {
    for (index, piece) in message.chunks_mut(WORD).enumerate() {
        piece.copy_from_slice(&word(index)[..piece.len()]);
    }
}

/// Makes every byte wrong, so that one which a receive leaves out shows.
pub fn spoil(message: &mut [u8]) {
    fill(message);
    message.iter_mut().for_each(|byte| *byte = !*byte);
}

pub fn is_intact(message: &[u8]) -> bool {
    message.chunks(WORD).enumerate().all(|(index, piece)| word(index).starts_with(piece))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_that_did_not_arrive_shows() {
        let (mut sent, mut spoiled) = ([0; 30], [0; 30]);
        fill(&mut sent);
        spoil(&mut spoiled);
        assert!(is_intact(&sent));
        for missing in 0..sent.len() {
            let mut received = sent;
            received[missing] = spoiled[missing];
            assert!(!is_intact(&received));
        }
    }
}
