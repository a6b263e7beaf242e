//! Which ranks keep copies of whose local model.

use crate::topology::Topology;

/// The ranks that keep a copy of the model of `owner`: one of each other host in turn, and last those of its own.
pub(super) fn replicas_of(
    topology: &Topology,
    owner: u32,
    count: u32,
) -> impl Iterator<Item = u32> {
    let (home, hosts) = (topology.host_of(owner), topology.host_count());
    let position = topology.position_of(owner) as usize;
    let rank_on = move |host: u32, round: usize| {
        let ranks = topology.ranks_on(host);
        (round < ranks.len()).then(|| ranks[(position + round) % ranks.len()])
    };
    let rounds = if hosts == 1 { 0 } else { topology.largest_host as usize };
    let elsewhere = (0..rounds).flat_map(move |round| {
        (1..hosts).filter_map(move |step| rank_on((home + step) % hosts, round))
    });
    elsewhere.chain((1..).map_while(move |round| rank_on(home, round))).take(count as usize)
}

/// The ranks whose models `holder` keeps a copy of, in ascending order.
pub(super) fn owners_replicated_at(
    topology: &Topology,
    holder: u32,
    count: u32,
) -> impl Iterator<Item = u32> {
    (0..topology.size())
        .filter(move |owner| replicas_of(topology, *owner, count).any(|it| it == holder))
}
