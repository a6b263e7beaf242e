//! The kinds of collective.

use std::fmt;
use std::str::FromStr;

use fishplate_transport::{Error, Result};

/// A kind of collective, with its variable-count form if it has one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[repr(u8)]
pub enum Operation {
    /// Nobody leaves before all have come.
    Barrier,
    /// All get the reduction of all inputs.
    Allreduce,
    /// The root gets the reduction of all inputs.
    Reduce,
    /// All get the root's data.
    Broadcast,
    /// All get all inputs.
    Allgather,
    /// Each gets its share of the reduction of all inputs.
    ReduceScatter,
    /// Each gets its share of every input.
    Alltoall,
    /// The root gets all inputs.
    Gather,
    /// Each gets its share of the root's input.
    Scatter,
    /// Each input goes to at most one rank.
    Permute,
}

impl Operation {
    /// Every operation, indexed by its discriminant.
    pub const ALL: [Self; 10] = {
        use Operation::*;
        [
            Barrier,
            Allreduce,
            Reduce,
            Broadcast,
            Allgather,
            ReduceScatter,
            Alltoall,
            Gather,
            Scatter,
            Permute,
        ]
    };

    /// Whether an input holds one share for each rank.
    #[inline(always)]
    pub const fn splits_input(self) -> bool {
        matches!(self, Self::ReduceScatter | Self::Alltoall | Self::Scatter)
    }

    /// Whether an output holds one share from each rank.
    #[inline(always)]
    pub const fn splits_output(self) -> bool {
        matches!(self, Self::Allgather | Self::Alltoall | Self::Gather)
    }

    /// Whether it takes an [`Op`](crate::Op) or a [`Reducer`](crate::Reducer).
    #[inline(always)]
    pub const fn reduces(self) -> bool {
        matches!(self, Self::Allreduce | Self::Reduce | Self::ReduceScatter)
    }

    /// Whether it takes a root.
    #[inline(always)]
    pub const fn has_root(self) -> bool {
        self.is_from_root() || self.is_to_root()
    }

    #[inline(always)]
    pub(crate) const fn is_from_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Scatter)
    }

    #[inline(always)]
    pub(crate) const fn is_to_root(self) -> bool {
        matches!(self, Self::Reduce | Self::Gather)
    }

    /// Whether a rank can finish before some other has begun.
    #[inline(always)]
    pub(crate) const fn is_one_way(self) -> bool {
        self.has_root() || matches!(self, Self::Permute)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Barrier => "barrier",
            Self::Allreduce => "allreduce",
            Self::Reduce => "reduce",
            Self::Broadcast => "broadcast",
            Self::Allgather => "allgather",
            Self::ReduceScatter => "reduce-scatter",
            Self::Alltoall => "alltoall",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Permute => "permute",
        })
    }
}

impl FromStr for Operation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        named(text, "operation", Self::ALL.into_iter())
    }
}

/// The one of `all` that `text` names, whatever its letter case, spaces, hyphens and underscores.
pub(crate) fn named<T: fmt::Display>(
    text: &str,
    kind: &str,
    all: impl Iterator<Item = T> + Clone,
) -> Result<T> {
    let plain = |name: &str| {
        name.replace(|letter: char| letter.is_whitespace() || "-_".contains(letter), "")
            .to_lowercase()
    };
    all.clone().find(|item| plain(&item.to_string()) == plain(text)).ok_or_else(|| {
        Error::invalid(format_args!("{:?} is no {kind}; use {}", text.trim(), listed(all)))
    })
}

pub(crate) fn listed<T: fmt::Display>(items: impl Iterator<Item = T>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
