//! Where a group meets, and who this process is in it.

use fishplate_transport::raw::check_names;
use fishplate_transport::{Error, Result};

use super::launcher::Launch;
use super::{Root, UniqueId};
use crate::RecoveryOptions;

/// The most ranks in a group.
pub const RANKS_MAX: u32 = 1 << 16;

/// Which group to join, and as which rank. [`UniqueId`] has an example.
#[derive(Clone)]
pub struct Rendezvous {
    rank: u32,
    size: u32,
    pub(super) place: Place,
    pub(super) recovery: Option<RecoveryOptions>,
}

#[derive(Clone)]
pub(super) enum Place {
    /// With the name that the launcher has for the job. A lone rank needs no root, so a bad one fails late.
    Root(Result<Root>, String),
    Id(UniqueId),
}

impl Rendezvous {
    /// From `FISHPLATE_RANK`, `FISHPLATE_SIZE` and `FISHPLATE_ROOT`, or else from the variables of torchrun,
    /// Open MPI's `mpirun`, MPICH's `mpiexec` or Slurm's `srun`. `FISHPLATE_RECOVER=1` turns
    /// [recovery](Self::with_recovery) on.
    pub fn from_env() -> Result<Self> {
        let launch = Launch::detect().map_err(explain)?;
        let (Launch { rank, size, names: [rank_name, size_name], .. }, root) =
            (launch.clone(), launch.root());
        if size > 1 {
            root.clone().map_err(explain)?;
        }
        let rendezvous = Self {
            rank,
            size,
            place: Place::Root(root, launch.job),
            recovery: RecoveryOptions::if_wanted()?,
        };
        rendezvous.check().map_err(|error| {
            Error::invalid(format_args!("{rank_name} and {size_name}: {error}"))
        })?;
        Ok(rendezvous)
    }

    /// Rank 0 listens at `host:port`, and the others try there until it does. Or `root` is the path of a folder
    /// that all hosts share, in which rank 0 leaves its address. All need the same secret and job.
    pub fn at_root(root: impl Into<String>, rank: u32, size: u32) -> Self {
        Self { rank, size, place: Place::Root(root.into().parse(), String::new()), recovery: None }
    }

    /// Turns recovery on, or with `None` off. All ranks must do the same, and meet at a root. A [`Tracker`](crate::Tracker)
    /// listens there, or else rank 0 in its place.
    ///
    /// When a rank dies, the calls of the others wait until a new process has joined as that rank and has caught up
    /// from the last [checkpoint](crate::Group::checkpoint). Messages, one-sided operations, subgroups and GPU buffers are
    /// refused, and [leaving](crate::Group::leave) waits for all ranks.
    #[must_use]
    pub fn with_recovery(self, options: impl Into<Option<RecoveryOptions>>) -> Self {
        Self { recovery: options.into(), ..self }
    }

    /// The rank to join as.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The same meeting place for other numbers, such as when each process of a launcher is several ranks.
    pub fn renumbered(self, rank: u32, size: u32) -> Self {
        Self { rank, size, ..self }
    }

    /// The ranks meet where `id` was made.
    pub fn by_id(id: UniqueId, rank: u32, size: u32) -> Self {
        Self { rank, size, place: Place::Id(id), recovery: None }
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { rank, size, .. } = *self;
        check_size(size)?;
        if rank < size { Ok(()) } else { Err(no_such_rank(rank, size)) }
    }
}

pub(crate) fn check_size(size: u32) -> Result<()> {
    match size {
        1..=RANKS_MAX => Ok(()),
        _ => Err(Error::invalid(format_args!("a group has 1 to {RANKS_MAX} ranks, not {size}"))),
    }
}

#[cold]
pub(crate) fn no_such_rank(rank: u32, size: u32) -> Error {
    Error::invalid(format_args!("there is no rank {rank} in a group of {size}"))
}

/// A variable that is missing may only be misspelt.
fn explain(error: Error) -> Error {
    check_names().err().unwrap_or(error)
}
