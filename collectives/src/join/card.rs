//! What each rank tells all the others at join.

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::Address;

use super::assembly::Contexts;
use crate::algorithm::Overrides;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub rank: u32,
    pub size: u32,
    pub contexts: [u32; 2],
    pub overrides: Overrides,
    pub process: u64,
    pub address: Address,
    /// A bit for each core that the rank may run on.
    cores: [u64; 16],
}

impl Card {
    pub fn new(
        rank: u32,
        size: u32,
        contexts: &Contexts,
        overrides: Overrides,
        address: Address,
    ) -> Self {
        let allowed = rustix::thread::sched_getaffinity(None);
        let is_allowed =
            |core: usize| allowed.as_ref().map_or(true, |allowed| allowed.is_set(core));
        let cores = std::array::from_fn(|word| {
            (0..64).map(|bit| u64::from(is_allowed(word * 64 + bit)) << bit).sum()
        });
        Self {
            rank,
            size,
            contexts: contexts.numbers(),
            overrides,
            process: std::process::id().into(),
            address,
            cores,
        }
    }
}

/// Whether ranks outnumber the cores that they have between them: on the machine of `own`, and if they do on
/// any, how many can run at once.
pub(super) fn crowding(cards: &[Card], own: &Card) -> (bool, Option<u32>) {
    let mut machines = std::collections::BTreeMap::<u64, (u32, [u64; 16])>::new();
    for card in cards {
        let (ranks, cores) = machines.entry(card.address.machine()).or_default();
        *ranks += 1;
        cores.iter_mut().zip(card.cores).for_each(|(all, its)| *all |= its);
    }
    let running = |(ranks, cores): &(u32, [u64; 16])| {
        cores.iter().map(|word| word.count_ones()).sum::<u32>().clamp(1, *ranks)
    };
    let (here, all) = (&machines[&own.address.machine()], machines.values().map(running).sum());
    (running(here) < here.0, Some(all).filter(|all| *all < cards.len() as u32))
}
