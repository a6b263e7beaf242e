//! Bruck's exchanges: the fewest steps for any n. In each, a rank sends ahead and receives from behind, or the
//! reverse, over a distance that doubles or halves.
//!
//! All take ceil(log2 n) steps. With blocks of B = S / n:
//! - Allgather and reduce-scatter send (n - 1) B, in two messages where a run of blocks wraps round. Allreduce
//!   is both. Scratch: 2 S to reduce, and none to gather.
//! - All-to-all sends up to S / 2 in each step. Scratch: 2 S.
//!
//! Where n is a power of two, ranks pair off instead. No run wraps then, and data carries the acknowledgements.

use std::ops::Range;

use super::cost::Cost;
use super::plan::{Blocks, Packed, Part, Plan, Team};
use crate::reduce::Form;

pub(super) fn rounds(size: u32) -> u32 {
    size.next_power_of_two().ilog2()
}

pub(super) fn cost(size: u32, block_bytes: usize) -> Cost {
    let steps = rounds(size);
    Cost::of_rounds(size, steps, (size - 1) as usize * block_bytes)
}

pub(super) fn alltoall_cost(size: u32, block_bytes: usize) -> Cost {
    let steps = rounds(size);
    Cost::of_rounds(size, steps, (steps * (size / 2)) as usize * block_bytes)
}

/// The positions at `distance` ahead of ours and behind it.
fn partners(team: Team<'_>, distance: u32) -> (u32, u32) {
    match team.size.is_power_of_two() {
        true => (team.position ^ distance, team.position ^ distance),
        false => (team.ahead(distance), team.behind(distance)),
    }
}

/// The `len` blocks that are nearest to `position`.
fn runs(team: Team<'_>, position: u32, len: u32) -> impl Iterator<Item = Range<u32>> + use<> {
    team.runs(if team.size.is_power_of_two() { position / len * len } else { position }, len)
}

/// For each round from the widest: how many blocks a rank holds besides those that move, and how many move.
fn halvings(size: u32) -> impl DoubleEndedIterator<Item = (u32, u32)> {
    (0..rounds(size)).map(move |round| {
        let (more, fewer) = (size.div_ceil(1 << round), size.div_ceil(2 << round));
        (fewer, more - fewer)
    })
}

/// Our own block is in `data` already.
pub(super) fn allgather(plan: &mut Plan<'_>, team: Team<'_>, data: Packed<'_>) {
    for (held, moved) in halvings(team.size).rev() {
        let (from, to) = partners(team, held);
        runs(team, from, moved).for_each(|run| plan.receive(team, from, data.run(run)));
        runs(team, team.position, moved).for_each(|run| plan.send(team, to, data.run(run)));
        plan.wait();
    }
}

pub(super) fn reduce_scatter(plan: &mut Plan<'_>, team: Team<'_>, input: Packed<'_>, result: Part) {
    if team.size == 1 {
        return plan.reduce(input.block(0), None, result);
    }
    let [partial, incoming] = [(); 2].map(|()| plan.scratch(input.whole.count, Form::Partial));
    let (partial, mut ours) = (Packed { whole: partial, ..input }, input);
    for (round, (kept, moved)) in halvings(team.size).enumerate() {
        let (to, from) = partners(team, kept);
        let theirs = Packed { whole: Plan::shaped(incoming, ours.whole), ..input };
        runs(team, team.position, moved).for_each(|run| plan.receive(team, from, theirs.run(run)));
        runs(team, to, moved).for_each(|run| plan.send(team, to, ours.run(run)));
        plan.wait();
        for run in runs(team, team.position, moved) {
            let into = if kept == 1 { result } else { partial.run(run.clone()) };
            plan.reduce(ours.run(run.clone()), theirs.run(run), into);
        }
        if round == 0 && moved < kept {
            let unmatched = team.ahead(moved);
            plan.reduce(input.block(unmatched), None, partial.block(unmatched));
        }
        ours = partial;
    }
}

/// All blocks have `count` elements. The inputs may be the outputs.
pub(super) fn alltoall(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    inputs: Blocks<'_>,
    outputs: Blocks<'_>,
    count: usize,
) {
    let size = team.size as usize;
    // The block at an index has that far to go, and moves once for each bit in it.
    let travelling = plan.scratch(size * count, Form::Element);
    let [outgoing, incoming] = [(); 2].map(|()| plan.scratch(size / 2 * count, Form::Element));
    for index in 0..team.size {
        plan.copy(inputs(partners(team, index).0), travelling.block(index, count));
    }
    for distance in (0..rounds(team.size)).map(|round| 1 << round) {
        let run_count = distance as usize * count;
        let runs = (0..team.size.div_ceil(2 * distance))
            .map(|run| (run, travelling.block(2 * run + 1, run_count)));
        let moved = 0..runs.clone().map(|(_, part)| part.count).sum();
        runs.clone().for_each(|(run, part)| plan.copy(part, outgoing.block(run, run_count)));
        let (to, from) = partners(team, distance);
        plan.receive(team, from, incoming.slice(moved.clone()));
        plan.send(team, to, outgoing.slice(moved));
        plan.wait();
        runs.for_each(|(run, part)| plan.copy(incoming.block(run, run_count), part));
    }
    for index in 0..team.size {
        plan.copy(travelling.block(index, count), outputs(partners(team, index).1));
    }
}
