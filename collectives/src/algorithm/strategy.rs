//! The algorithms by name, and which of them each operation has.

use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::variable;
use fishplate_transport::{Error, Result};

use super::tree::Shape;
use crate::call::{Operation, listed, named};

/// A pattern in which ranks exchange their data.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
#[non_exhaustive]
pub enum Algorithm {
    /// In shared memory, with no messages. For a group on one host.
    Shared,
    /// Straight to the rank that needs the data. An allreduce goes through the first rank.
    Direct,
    /// Over a binary tree, or in gather and scatter a binomial one.
    Tree,
    /// By recursive doubling.
    Doubling,
    /// Over distances that double, for any number of ranks.
    Bruck,
    /// From neighbour to neighbour, which from or to a root is a pipelined chain.
    Ring,
}

impl Algorithm {
    const ALL: [Self; 6] =
        [Self::Shared, Self::Direct, Self::Tree, Self::Doubling, Self::Bruck, Self::Ring];

    /// The tree that stands for it where data flows from or to a root.
    pub(super) fn shape(self) -> Shape {
        match self {
            Self::Direct => Shape::Star,
            Self::Ring => Shape::Chain,
            _ => Shape::Binary,
        }
    }
}

/// How a collective runs. Its names are like `ring` and `two-level-tree`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Strategy {
    /// The pattern among all ranks, or with two levels among the hosts.
    pub algorithm: Algorithm,
    /// The ranks of each host pool their data before it crosses to other hosts, and share it out after.
    pub is_two_level: bool,
}

impl Strategy {
    pub(crate) const SHARED: Self = Self { algorithm: Algorithm::Shared, is_two_level: false };

    fn all() -> impl Iterator<Item = Self> + Clone {
        let at = |is_two_level| Algorithm::ALL.map(|algorithm| Self { algorithm, is_two_level });
        at(false).into_iter().chain(at(true).into_iter().skip(1))
    }
}

impl Operation {
    /// All the ways in which it can run.
    pub fn strategies(self) -> impl Iterator<Item = Strategy> + Clone {
        use Algorithm::*;
        Strategy::all().filter(move |&Strategy { algorithm, is_two_level }| {
            match (self, algorithm) {
                (_, Shared) | (Self::Barrier | Self::Allreduce, _) => true,
                (Self::Reduce | Self::Broadcast, Direct | Tree | Ring) => true,
                (Self::Allgather, Direct | Bruck | Ring) | (Self::ReduceScatter, Bruck | Ring) => {
                    true
                }
                (Self::Gather | Self::Scatter, Direct | Tree) | (Self::Alltoall, Direct) => true,
                (Self::Alltoall, Bruck) | (Self::Permute, Direct) => !is_two_level,
                _ => false,
            }
        })
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.algorithm {
            Algorithm::Shared => "two-level-shared",
            Algorithm::Direct => "two-level-direct",
            Algorithm::Tree => "two-level-tree",
            Algorithm::Doubling => "two-level-doubling",
            Algorithm::Bruck => "two-level-bruck",
            Algorithm::Ring => "two-level-ring",
        };
        formatter.pad(if self.is_two_level { name } else { name.trim_start_matches("two-level-") })
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        named(text, "algorithm", Self::all())
    }
}

/// The strategies that the user has asked for. Each operation has a byte: 0, or a place in `Strategy::all` from 1.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Overrides([u8; 16]);

impl Overrides {
    pub const VARIABLE: &str = "FISHPLATE_ALGORITHMS";

    pub fn from_env() -> Result<Self> {
        Ok(variable(Self::VARIABLE, Self::parse)?.unwrap_or_default())
    }

    fn parse(text: &str) -> Result<Self> {
        let mut overrides = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (operation, strategy) = item.split_once('=').ok_or_else(|| {
                Error::invalid(format_args!("{item:?} is not like allreduce=ring"))
            })?;
            overrides.set(operation.parse()?, Some(strategy.parse()?))?;
        }
        Ok(overrides)
    }

    #[inline(always)]
    pub fn get(&self, operation: Operation) -> Option<Strategy> {
        Strategy::all().nth(usize::from(self.0[operation as usize]).checked_sub(1)?)
    }

    pub fn set(&mut self, operation: Operation, strategy: Option<Strategy>) -> Result<()> {
        if let Some(strategy) =
            strategy.filter(|wanted| !operation.strategies().any(|it| it == *wanted))
        {
            return Err(Error::invalid(format_args!(
                "{operation} has no algorithm {strategy}; use {}",
                listed(operation.strategies())
            )));
        }
        let place = Strategy::all().position(|other| Some(other) == strategy);
        self.0[operation as usize] = place.map_or(0, |place| place as u8 + 1);
        Ok(())
    }

    pub fn words(self) -> [u64; 2] {
        bytemuck::cast(self)
    }
}

impl fmt::Display for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = |operation| Some(format!("{operation}={}", self.get(operation)?));
        write!(f, "{:?}", listed(Operation::ALL.into_iter().filter_map(item)))
    }
}
