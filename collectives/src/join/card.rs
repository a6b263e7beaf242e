//! What each rank tells the registry.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::answer::Load;
use super::membership::Seat;
use crate::algorithm::Overrides;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Card {
    pub rank: u32,
    pub size: u32,
    pub overrides: Overrides,
    pub process: u32,
    /// Where it takes the table from another rank, or passes it on.
    pub relay_context: u32,
    /// The part that all ranks get.
    pub seat: Seat,
    /// A bit for each core that the rank may run on.
    cores: [u64; 16],
}

impl Card {
    pub fn new(rank: u32, size: u32, overrides: Overrides, relay_context: u32, seat: Seat) -> Self {
        let allowed = rustix::thread::sched_getaffinity(None);
        let is_allowed =
            |core: usize| allowed.as_ref().map_or(true, |allowed| allowed.is_set(core));
        let cores = std::array::from_fn(|word| {
            (0..64).map(|bit| u64::from(is_allowed(word * 64 + bit)) << bit).sum()
        });
        Self { rank, size, overrides, process: std::process::id(), relay_context, seat, cores }
    }
}

/// What each rank is told: whether ranks outnumber the cores that they have between them on its machine, and how
/// many ranks of all can run at once.
pub(crate) fn loads_of(cards: &[Card]) -> Vec<Load> {
    let mut machines = BTreeMap::<u64, (u32, [u64; 16])>::new();
    for card in cards {
        let (ranks, cores) = machines.entry(card.seat.address.machine()).or_default();
        *ranks += 1;
        cores.iter_mut().zip(card.cores).for_each(|(all, its)| *all |= its);
    }
    let running = |(ranks, cores): &(u32, [u64; 16])| {
        cores.iter().map(|word| word.count_ones()).sum::<u32>().clamp(1, *ranks)
    };
    let all = machines.values().map(running).sum();
    let load_of = |card: &Card| {
        let machine = &machines[&card.seat.address.machine()];
        Load { running: all, is_crowded: (running(machine) < machine.0).into() }
    };
    cards.iter().map(load_of).collect()
}
