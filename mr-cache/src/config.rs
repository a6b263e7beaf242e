//! Settings, and their defaults from the process's limits.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// The settings of one cache. Start from [`Config::default`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The most bytes to keep cached. A request that does not fit beside the regions in use
    /// still succeeds, and is registered for that use only.
    ///
    /// The default is half of `RLIMIT_MEMLOCK`, which leaves room for queues and for such
    /// requests, and at most half of physical memory. `CAP_IPC_LOCK` lifts the first bound.
    /// The limit is per process, so divide this among caches that live side by side.
    pub bytes_max: usize,

    /// The most regions to keep cached.
    ///
    /// The default is a quarter of `vm.max_map_count`. A region can cost two entries of that
    /// count: a watched mapping does not merge with new neighbours, and a registrar that marks
    /// pages `MADV_DONTFORK` splits theirs.
    pub regions_max: usize,

    /// Whether to watch private anonymous memory so that it can be cached; true by default.
    /// Without it no thread is started, and only ranges that were vouched for are cached.
    pub watch: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            bytes_max: usize::try_from(lockable_bytes() / 2).unwrap_or(usize::MAX),
            regions_max: mappings_max() / 4,
            watch: true,
        }
    }
}

pub(crate) fn locked_memory_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

fn lockable_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let physical = system.totalram as u64 * u64::from(system.mem_unit);
    let exempt =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    locked_memory_limit().filter(|_| !exempt).map_or(physical, |limit| limit.min(physical))
}

fn mappings_max() -> usize {
    const KERNEL_DEFAULT: usize = 65_530;
    let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    text.trim().parse().unwrap_or(KERNEL_DEFAULT)
}
