//! Checks a permutation, and finds one rank's part in it.

use fishplate_transport::{Error, Result};

use super::signature::mix;
use crate::RANKS_MAX;

/// Whom a rank sends to and receives from.
#[derive(Clone, Copy, Debug, Default)]
pub struct PermuteRoute {
    pub(crate) target: Option<u32>,
    pub(crate) source: Option<u32>,
    pub(crate) hash: u64,
}

impl PermuteRoute {
    /// `targets` says, for each rank in turn, where its data goes.
    #[inline(always)]
    pub fn new(
        rank: u32,
        size: u32,
        targets: impl ExactSizeIterator<Item = Option<u32>> + Clone,
    ) -> Result<Self> {
        if targets.len() != size as usize {
            let len = targets.len();
            return Err(Error::invalid(format_args!("there are {len} targets for {size} ranks")));
        }
        if size <= u64::BITS {
            Self::find::<1>(rank, size, targets)
        } else {
            Self::find::<{ (RANKS_MAX / u64::BITS) as usize }>(rank, size, targets)
        }
    }

    /// `WORDS` hold a bit for each rank, on the stack because nothing here may allocate.
    #[inline]
    fn find<const WORDS: usize>(
        rank: u32,
        size: u32,
        targets: impl Iterator<Item = Option<u32>> + Clone,
    ) -> Result<Self> {
        let (mut route, mut taken) = (Self::default(), [0u64; WORDS]);
        for (sender, target) in (0..).zip(targets.clone()) {
            route.hash = mix(route.hash, target.map_or(u64::MAX, u64::from));
            let Some(target) = target else { continue };
            let (word, bit) = (&mut taken[(target / 64) as usize % WORDS], 1 << (target % 64));
            if target >= size || *word & bit != 0 {
                return Err(refusal(size, sender, target, targets));
            }
            *word |= bit;
            if sender == rank {
                route.target = Some(target);
            }
            if target == rank {
                route.source = Some(sender);
            }
        }
        Ok(route)
    }
}

#[cold]
fn refusal(
    size: u32,
    sender: u32,
    target: u32,
    mut targets: impl Iterator<Item = Option<u32>>,
) -> Error {
    match targets.position(|other| other == Some(target)) {
        Some(first) if target < size => Error::invalid(format_args!(
            "rank {target} is the target of both rank {first} and rank {sender}"
        )),
        _ => Error::invalid(format_args!(
            "rank {sender} has the target {target}, but there is no rank {target} in a group of {size}"
        )),
    }
}
