//! What a board does, by messages, for GPUs that copy from each other. Each element is reduced over all ranks in
//! their order, so it gets the bits that a board would give it.
//!
//! Short data goes whole to each rank that needs the result, in ceil(n / 8) steps. Of long data each rank takes a
//! block of B = S / n, and passes its result on: twice the steps, and 2 S. Scratch: 10 blocks, or S each if short.

use std::ops::Range;

use super::direct::{self, PARTNERS};
use super::plan::{Blocks, Part, Plan, Team};
use crate::reduce::Form;

/// Up to here for all ranks' inputs together, a second step costs more than the bytes that it saves.
const SHORT_BYTES_MAX: usize = 1 << 20;
/// Blocks are whole multiples of this many elements, so that all are aligned alike.
pub(super) const GRAIN: usize = 64;

/// How many blocks of scratch a team of `size` needs.
pub(super) fn scratch_blocks(size: usize) -> usize {
    size.min(PARTNERS as usize) + 2
}

/// The elements of a block, unless `data` is short.
fn block_count(team: Team<'_>, data: Part) -> Option<usize> {
    let is_long = data.span().len * team.size as usize > SHORT_BYTES_MAX;
    is_long.then(|| data.count.div_ceil(team.size as usize).next_multiple_of(GRAIN))
}

/// Each of `owners` gets the reduction of all ranks' inputs for it. The team has at least two ranks.
fn reduce_at(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    owners: Range<u32>,
    inputs: Blocks<'_>,
    result: Part,
) {
    let (own, is_owner) = (inputs(team.position), owners.contains(&team.position));
    plan.with_scratch(|plan| {
        let partial = plan.scratch(own.count, Form::Partial);
        let stride = own.count.next_multiple_of(GRAIN);
        let incoming = plan.scratch(team.size.min(PARTNERS) as usize * stride, own.form);
        let operand = |from: u32| match from == team.position {
            true => own,
            false => incoming.block(from % PARTNERS, stride).slice(0..own.count),
        };
        let mut so_far = operand(0);
        for first in (0..team.size).step_by(PARTNERS as usize) {
            let senders = first..team.size.min(first + PARTNERS);
            for from in senders.clone().filter(|from| is_owner && *from != team.position) {
                plan.receive(team, from, operand(from));
            }
            if senders.contains(&team.position) {
                let others = (1..team.size).map(|distance| team.ahead(distance));
                others
                    .filter(|to| owners.contains(to))
                    .for_each(|to| plan.send(team, to, inputs(to)));
            }
            plan.wait();
            for from in senders.filter(|from| is_owner && *from > 0) {
                let into = if from + 1 == team.size { result } else { partial };
                plan.reduce(so_far, operand(from), into);
                so_far = into;
            }
        }
    });
}

pub(super) fn reduce_scatter(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    inputs: Blocks<'_>,
    result: Part,
) {
    reduce_at(plan, team, 0..team.size, inputs, result);
}

pub(super) fn allreduce(plan: &mut Plan<'_>, team: Team<'_>, input: Part, output: Part) {
    let Some(count) = block_count(team, input) else {
        return reduce_scatter(plan, team, &|_| input, output);
    };
    let own = output.block(team.position, count);
    reduce_scatter(plan, team, &|to| input.block(to, count), own);
    direct::alltoall(plan, team, &|_| own, &|from| output.block(from, count));
}

/// Only `root` has a `result`, but its form counts everywhere.
pub(super) fn reduce(plan: &mut Plan<'_>, team: Team<'_>, root: u32, input: Part, result: Part) {
    let Some(count) = block_count(team, input) else {
        return reduce_at(plan, team, root..root + 1, &|_| input, result);
    };
    plan.with_scratch(|plan| {
        let own = match team.position == root {
            true => result.block(root, count),
            false => plan.scratch(input.block(team.position, count).count, result.form),
        };
        reduce_scatter(plan, team, &|to| input.block(to, count), own);
        direct::gather(plan, team, root, own, &|from| result.block(from, count));
    });
}

pub(super) fn broadcast(plan: &mut Plan<'_>, team: Team<'_>, root: u32, data: Part) {
    let Some(count) = block_count(team, data).filter(|_| team.size > 2) else {
        return direct::scatter(plan, team, root, &|_| data, data);
    };
    let block_for = |owner, receiver| data.block(owner, if receiver == root { 0 } else { count });
    direct::scatter(
        plan,
        team,
        root,
        &|to| block_for(to, to),
        block_for(team.position, team.position),
    );
    direct::alltoall(plan, team, &|to| block_for(team.position, to), &|from| {
        block_for(from, team.position)
    });
}
