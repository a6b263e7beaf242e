//! What the registry says to a rank, and a rank to those that it passes the table on to.

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::Address;
use fishplate_transport::{Error, ErrorKind, Result};

use crate::join::Load;

/// A rank's profile, or an empty message that asks who is missing.
pub(crate) const PROFILE_TAG: u64 = 0;
pub(crate) const ANSWER_TAG: u64 = 1;
pub(super) const TABLE_TAG: u64 = 2;

/// To how many ranks the registry, or any rank, sends the table.
pub(super) const FAN_OUT: u32 = 64;
pub(super) const ANSWER_BYTES_MAX: usize =
    1 + size_of::<Load>() + (FAN_OUT as usize + 1) * size_of::<Relative>();

/// An answer's first byte is one of these, or else a place in `REFUSALS`.
const FORMED: u8 = u8::MAX;
const WAITING: u8 = u8::MAX - 1;
const REFUSALS: [ErrorKind; 4] =
    [ErrorKind::PeerFailed, ErrorKind::TimedOut, ErrorKind::Mismatch, ErrorKind::System];

pub(super) enum Answer {
    /// All have come. The table follows, from the first relative if that is a parent.
    Formed(Briefing),
    /// Says who has not.
    Waiting(String),
}

#[derive(Default)]
pub(super) struct Briefing {
    pub load: Load,
    pub relatives: Vec<Relative>,
}

/// A neighbour in the tree that the table travels down.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Relative {
    pub address: Address,
    pub rank: u32,
    pub context: u32,
}

/// `None` for a rank that hears from the registry itself.
pub(super) fn parent_of(rank: u32) -> Option<u32> {
    Some(rank / FAN_OUT).filter(|parent| *parent > 0)
}

/// Rank 0 has none: it may be serving as the registry.
pub(super) fn children_of(rank: u32, size: u32) -> std::ops::Range<u32> {
    (rank * FAN_OUT).max(FAN_OUT)..((rank + 1) * FAN_OUT).min(size)
}

pub(super) fn encode(answer: Result<&Answer, &Error>) -> Vec<u8> {
    let mut bytes = match answer {
        Ok(Answer::Formed(Briefing { load, relatives })) => {
            [&[FORMED], bytemuck::bytes_of(load), bytemuck::cast_slice(relatives)].concat()
        }
        Ok(Answer::Waiting(facts)) => [&[WAITING], facts.as_bytes()].concat(),
        Err(error) => {
            let kind = REFUSALS.iter().position(|kind| *kind == error.kind()).unwrap_or(0);
            [&[kind as u8], error.to_string().as_bytes()].concat()
        }
    };
    bytes.truncate(ANSWER_BYTES_MAX);
    bytes
}

/// What a tracker answers to the profile of a rank that does not recover.
pub(crate) fn refusal_of_profile(error: &Error) -> Vec<u8> {
    encode(Err(error))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Answer> {
    match bytes {
        [FORMED, rest @ ..] if rest.len() % size_of::<Relative>() == size_of::<Load>() => {
            let (load, relatives) = rest.split_at(size_of::<Load>());
            Ok(Answer::Formed(Briefing {
                load: bytemuck::pod_read_unaligned(load),
                relatives: bytemuck::pod_collect_to_vec(relatives),
            }))
        }
        [WAITING, facts @ ..] => Ok(Answer::Waiting(String::from_utf8_lossy(facts).into())),
        [kind, text @ ..] if usize::from(*kind) < REFUSALS.len() => {
            Err(Error::new(REFUSALS[usize::from(*kind)], String::from_utf8_lossy(text)))
        }
        _ => Err(nonsense()),
    }
}

pub(super) fn nonsense() -> Error {
    Error::new(
        ErrorKind::PeerFailed,
        "what rank 0 or the maker of the unique id sent makes no sense",
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_rank_hears_from_exactly_one_sender() {
        for size in [1, 64, 65, 256, 4097, crate::RANKS_MAX] {
            let mut senders = vec![None; size as usize];
            for rank in 0..size {
                assert!(children_of(rank, size).len() <= FAN_OUT as usize);
                for child in children_of(rank, size) {
                    assert!(rank < child && senders[child as usize].replace(rank).is_none());
                }
            }
            assert_eq!(senders, Vec::from_iter((0..size).map(parent_of)));
            assert!(senders.iter().filter(|sender| sender.is_none()).count() <= FAN_OUT as usize);
        }
    }

    proptest! {
        #[test]
        fn any_bytes_are_an_answer_or_an_error(first in 250..260u16, rest: Vec<u8>) {
            let bytes = [&[first as u8], &rest[..]].concat();
            if let Ok(formed @ Answer::Formed(_)) = decode(&bytes) {
                prop_assert_eq!(encode(Ok(&formed)), bytes);
            }
        }
    }
}
