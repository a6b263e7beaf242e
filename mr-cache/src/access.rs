//! The rights that a registration grants.

use std::fmt;
use std::ops::{BitOr, BitOrAssign};

/// A set of rights, combined with `|`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Access(u8);

impl Access {
    /// The local device may read. As in verbs, every registration grants this.
    pub const LOCAL_READ: Self = Self(0);
    /// The local device may write.
    pub const LOCAL_WRITE: Self = Self(1);
    /// Peers may read.
    pub const REMOTE_READ: Self = Self(2);
    /// Peers may write.
    pub const REMOTE_WRITE: Self = Self(4);
    /// Peers may run atomic operations.
    pub const REMOTE_ATOMIC: Self = Self(8);

    /// How many different sets there are.
    pub(crate) const SETS: usize = 16;

    /// Whether every right in `other` is also in `self`.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// `self | other`, for constants.
    #[inline]
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(crate) const fn index(self) -> usize {
        self.0 as usize % Self::SETS
    }

    #[inline]
    pub(crate) const fn from_index(index: usize) -> Self {
        Self(index as u8)
    }

    pub(crate) fn all_sets() -> impl Iterator<Item = Self> {
        (0..Self::SETS).map(Self::from_index)
    }

    /// Every set that contains this one, itself first.
    #[inline]
    pub(crate) fn supersets(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), move |set| {
            let next = (set.0 + 1) | self.0;
            (usize::from(next) < Self::SETS).then_some(Self(next))
        })
    }
}

impl BitOr for Access {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

impl BitOrAssign for Access {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        *self = self.union(other);
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LOCAL_READ")?;
        [
            (Self::LOCAL_WRITE, "LOCAL_WRITE"),
            (Self::REMOTE_READ, "REMOTE_READ"),
            (Self::REMOTE_WRITE, "REMOTE_WRITE"),
            (Self::REMOTE_ATOMIC, "REMOTE_ATOMIC"),
        ]
        .into_iter()
        .filter(|&(right, _)| self.contains(right))
        .try_for_each(|(_, name)| write!(f, " | {name}"))
    }
}
