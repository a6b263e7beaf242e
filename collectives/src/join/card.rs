//! What each rank tells all the others at join.

use bytemuck::{Pod, Zeroable};
use fishplate_transport::raw::Address;

use super::assembly::Contexts;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub rank: u32,
    pub size: u32,
    pub message_context: u32,
    pub collective_context: u32,
    pub process: u64,
    pub address: Address,
    /// A bit for each core that the rank may run on.
    cores: [u64; 16],
}

impl Card {
    pub fn new(rank: u32, size: u32, contexts: &Contexts, address: Address) -> Self {
        let allowed = rustix::thread::sched_getaffinity(None);
        let is_allowed =
            |core: usize| allowed.as_ref().map_or(true, |allowed| allowed.is_set(core));
        let cores = std::array::from_fn(|word| {
            (0..64).map(|bit| u64::from(is_allowed(word * 64 + bit)) << bit).sum()
        });
        let [message_context, collective_context] = contexts.ids().map(|context| context.0);
        Self {
            rank,
            size,
            message_context,
            collective_context,
            process: std::process::id().into(),
            address,
            cores,
        }
    }
}

/// Whether ranks outnumber the cores that they have between them: on the machine of `own`, and on any.
pub(super) fn crowding(cards: &[Card], own: &Card) -> (bool, bool) {
    let mut machines = std::collections::BTreeMap::<u64, (u32, [u64; 16])>::new();
    for card in cards {
        let (ranks, cores) = machines.entry(card.address.machine()).or_default();
        *ranks += 1;
        cores.iter_mut().zip(card.cores).for_each(|(all, its)| *all |= its);
    }
    let is_crowded = |(ranks, cores): &(u32, [u64; 16])| {
        *ranks > cores.iter().map(|word| word.count_ones()).sum()
    };
    (is_crowded(&machines[&own.address.machine()]), machines.values().any(is_crowded))
}
