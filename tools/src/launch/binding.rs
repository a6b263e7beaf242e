//! Which cores each rank may use. A core here is what the scheduler calls a CPU.

use std::io;

use clap::ValueEnum;
use rustix::thread::{CpuSet, sched_getaffinity};

/// How ranks are placed on the cores that the launcher may use.
#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Binding {
    /// An equal share of the cores each, spread over packages and NUMA nodes;
    /// with more ranks than cores, one core each in turn
    #[default]
    Cores,
    /// Wherever the scheduler likes
    None,
}

impl Binding {
    /// The affinity mask of each rank, or `None` for one that keeps ours.
    pub(super) fn masks(self, ranks: usize) -> io::Result<Vec<Option<CpuSet>>> {
        if let Self::None = self {
            return Ok(vec![None; ranks]);
        }
        let allowed = sched_getaffinity(None)?;
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let mask = |share: Vec<usize>| {
            let mut mask = CpuSet::new();
            share.into_iter().for_each(|core| mask.set(core));
            Some(mask)
        };
        Ok(fishplate::share_cores(&cores, ranks).into_iter().map(mask).collect())
    }
}
