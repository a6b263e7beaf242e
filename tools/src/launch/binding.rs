//! Which cores each rank may use. A core here is what the scheduler calls a CPU.

use std::{fs, io};

use clap::ValueEnum;
use rustix::thread::{CpuSet, sched_getaffinity};

/// How ranks are placed on the cores that the launcher may use.
#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Binding {
    /// An equal share of the cores each; with more ranks than cores, one core each in turn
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
        let mut cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        if ranks < cores.len() {
            // Threads of one physical core are often numbered far apart. Side by side they fall
            // into one share, so that two ranks do not compete for them.
            cores.sort_by_cached_key(|&core| first_sibling(core).unwrap_or(core));
        }
        let mask = |rank| {
            let mut mask = CpuSet::new();
            share(&cores, rank, ranks).iter().for_each(|&core| mask.set(core));
            Some(mask)
        };
        Ok((0..ranks).map(mask).collect())
    }
}

/// Cores that do not divide evenly stay unused: a collective is as slow as its slowest rank.
fn share(cores: &[usize], rank: usize, ranks: usize) -> &[usize] {
    let each = (cores.len() / ranks).max(1);
    &cores[rank * each % cores.len()..][..each]
}

fn first_sibling(core: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
    fs::read_to_string(path).ok()?.trim().split([',', '-']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::share;

    fn shares(cores: &[usize], ranks: usize) -> Vec<&[usize]> {
        (0..ranks).map(|rank| share(cores, rank, ranks)).collect()
    }

    #[test]
    fn shares_are_equal_contiguous_and_disjoint() {
        assert_eq!(shares(&[0, 1, 4, 5, 6, 8, 9], 3), [[0, 1], [4, 5], [6, 8]]);
        assert_eq!(shares(&[2, 3, 7], 1), [[2, 3, 7]]);
    }

    #[test]
    fn surplus_ranks_take_cores_in_turn() {
        assert_eq!(shares(&[2, 3, 7], 5), [[2], [3], [7], [2], [3]]);
    }
}
