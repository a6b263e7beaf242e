//! Feeds arbitrary bytes to what reads a peer's input. Each function panics if a rule is broken.
//!
//! The targets in `fuzz/` and the seeded tests here call the same functions.

mod frames;
mod script;
mod stream;
mod victim;

pub use frames::{bond, rings};
pub(crate) use script::Script;
pub use stream::stream;

pub use crate::control::fuzzing::greetings;
use crate::{Handle, PciAddress, RailChoice, RegionKey};

/// What a program is handed as bytes or text: handles, region keys and settings.
pub fn tokens(input: &[u8]) {
    let marked = |magic: &[u8]| {
        let mut bytes = [magic, input].concat();
        bytes.resize(Handle::BYTES, 0);
        bytes
    };
    for bytes in [input.to_vec(), marked(b"fpH1"), marked(b"fpK1")] {
        if let Ok(handle) = Handle::from_bytes(&bytes) {
            let same = Handle::from_bytes(&handle.to_bytes()).expect("a handle is one");
            assert_eq!(same.address.to_string(), handle.address.to_string());
            assert!(handle.address.sockets().count() <= 15);
        }
        if let Ok(key) = RegionKey::from_bytes(&bytes) {
            assert_eq!(key.to_bytes()[..], bytes);
        }
    }
    // Anybody can compute a checksum, so the fields of a key may be anything.
    let key = RegionKey(bytemuck::pod_read_unaligned(&marked(b"fpK1"))).claiming(input.len());
    assert_eq!(RegionKey::from_bytes(&key.to_bytes()).ok(), Some(key));
    assert!(key.0.device_address() < 1 << 63);
    let text = String::from_utf8_lossy(input);
    assert!(!RailChoice::parse_list(&text).is_ok_and(|rails| rails.is_empty()));
    if let Ok(address) = text.parse::<PciAddress>() {
        assert_eq!(address.to_string().parse().ok(), Some(address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulation::{Rng, test_seed};

    /// Small numbers mostly name something that exists, so a script gets further with many of them.
    fn feed(target: fn(&[u8]), cases: u32) {
        let seed = test_seed().unwrap();
        let mut random = Rng::with_seed(seed);
        for case in 0..cases {
            let small = random.u8(2..20);
            let input = Vec::from_iter((0..random.usize(..600)).map(|_| match random.u8(..8) {
                0 => random.u8(..),
                _ => random.u8(..small),
            }));
            let outcome = std::panic::catch_unwind(|| target(&input));
            assert!(outcome.is_ok(), "FISHPLATE_TEST_SEED={seed}, case {case}: {input:?}");
        }
    }

    #[test]
    fn any_frames_on_a_bond_do_no_harm() {
        feed(bond, 1000);
    }

    #[test]
    fn any_contents_of_the_rings_do_no_harm() {
        feed(rings, 500);
    }

    #[test]
    fn any_bytes_of_a_stream_are_reported_once() {
        feed(stream, 500);
    }

    #[test]
    fn no_greeting_gets_in_without_the_key() {
        feed(greetings, 500);
    }

    #[test]
    fn any_token_is_read_or_refused() {
        feed(tokens, 2000);
    }
}
