//! Where a host's cores, memory and PCI devices lie, and what follows for a rank: its cores, its network
//! cards, and the NUMA node of their queues. A core here is what the scheduler calls a CPU.
//!
//! Only `hwloc.rs` calls hwloc. It yields a plain [`Machine`], on which all choices are made.

mod choice;
#[cfg(feature = "hwloc")]
mod hwloc;
mod local_rank;
mod machine;
#[cfg(feature = "verbs")]
mod memory;
mod nearness;
mod pci;
mod plan;
mod shares;
mod sysfs;
#[cfg(all(test, feature = "hwloc"))]
mod tests;

use std::path::PathBuf;

use choice::Card;
pub(crate) use choice::{CardKind, Placement};
#[cfg(feature = "hwloc")]
use hwloc::this_machine;
pub(crate) use local_rank::local_rank_from_env;
use machine::Machine;
#[cfg(feature = "verbs")]
pub(crate) use memory::prefer_node;
pub use pci::PciAddress;
pub use shares::share_cores;
pub(crate) use sysfs::pci_path_of;

#[cfg(not(feature = "hwloc"))]
fn this_machine() -> Option<&'static Machine> {
    None
}

/// hwloc's own way to put a description in place of what the kernel says.
fn description_file() -> Option<PathBuf> {
    std::env::var_os("HWLOC_XMLFILE").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Loading takes milliseconds, so it is left out where the kernel shows that it would change nothing.
fn machine_if(has_choices: impl FnOnce() -> bool) -> Option<&'static Machine> {
    (description_file().is_some() || has_choices()).then(this_machine).flatten()
}
