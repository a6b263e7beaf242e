//! What each rank tells the registry or the tracker, and what follows from all profiles together.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use fishplate_transport::{Domain, Error, ErrorKind, Result};

use super::membership::Contact;
use crate::algorithm::Overrides;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Profile {
    pub rank: u32,
    pub size: u32,
    pub overrides: Overrides,
    pub process: u32,
    /// Where it takes the table from another rank, or passes it on.
    pub relay_context: u32,
    /// The part that all ranks get.
    pub contact: Contact,
    /// A bit for each core that the rank may run on.
    cores: [u64; 16],
}

impl Profile {
    pub fn new(rank: u32, size: u32, overrides: Overrides, contact: Contact) -> Self {
        let allowed = rustix::thread::sched_getaffinity(None);
        let is_allowed =
            |core: usize| allowed.as_ref().map_or(true, |allowed| allowed.is_set(core));
        let cores = std::array::from_fn(|word| {
            (0..64).map(|bit| u64::from(is_allowed(word * 64 + bit)) << bit).sum()
        });
        Self {
            rank,
            size,
            overrides,
            process: std::process::id(),
            relay_context: 0,
            contact,
            cores,
        }
    }

    /// Whether a table has as many ranks as this one expects, and has it in its place.
    pub fn is_in(&self, table: &[Contact]) -> bool {
        table.len() == self.size as usize
            && bytemuck::bytes_of(&table[self.rank as usize]) == bytemuck::bytes_of(&self.contact)
    }
}

/// How the ranks compete for cores.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Load {
    /// How many ranks of the job can run at once.
    pub running: u32,
    /// Not 0 if ranks outnumber the cores of this one's machine.
    pub is_crowded: u32,
}

impl Load {
    /// Tells the engine, and returns `Membership::cores` for a group of `size`.
    pub(super) fn apply(self, domain: &Domain, size: u32) -> Option<u32> {
        if self.is_crowded != 0 {
            domain.engine().set_crowded(size);
        }
        Some(self.running.max(1)).filter(|running| *running < size)
    }
}

/// What each rank is told: whether ranks outnumber the cores that they have between them on its machine, and how
/// many ranks of all can run at once.
pub(crate) fn loads_of(profiles: &[Profile]) -> Vec<Load> {
    let mut machines = BTreeMap::<u64, (u32, [u64; 16])>::new();
    for profile in profiles {
        let (ranks, cores) = machines.entry(profile.contact.address.machine()).or_default();
        *ranks += 1;
        cores.iter_mut().zip(profile.cores).for_each(|(all, its)| *all |= its);
    }
    let running = |(ranks, cores): &(u32, [u64; 16])| {
        cores.iter().map(|word| word.count_ones()).sum::<u32>().clamp(1, *ranks)
    };
    let all = machines.values().map(running).sum();
    let load_of = |profile: &Profile| {
        let machine = &machines[&profile.contact.address.machine()];
        Load { running: all, is_crowded: (running(machine) < machine.0).into() }
    };
    profiles.iter().map(load_of).collect()
}

pub(crate) fn check_overrides(profiles: &[Profile]) -> Result<()> {
    let Some(other) = profiles.iter().find(|profile| profile.overrides != profiles[0].overrides)
    else {
        return Ok(());
    };
    let (name, first, theirs) = (Overrides::VARIABLE, profiles[0].overrides, other.overrides);
    let message = format!("{name} is {first} on rank 0, and {theirs} on rank {}", other.rank);
    Err(Error::new(ErrorKind::Mismatch, message))
}
