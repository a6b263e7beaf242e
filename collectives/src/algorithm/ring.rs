//! Reduce-scatter and allgather round a ring: the fewest bytes, and only to a neighbour. Allreduce is both.
//!
//! Each takes n - 1 steps, in each of which a rank sends one block of B = S / n, for any n. Scratch: 2 B to
//! reduce, and none to gather.

use super::cost::Cost;
use super::plan::{Blocks, Part, Plan, Team};
use crate::reduce::Form;

pub(super) fn cost(size: u32, block_bytes: usize) -> Cost {
    let steps = size - 1;
    Cost::of_equal_messages(block_bytes, steps, steps, u64::from(size) * u64::from(steps))
}

/// No block is longer than `longest`.
pub(super) fn reduce_scatter(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    inputs: Blocks<'_>,
    longest: usize,
    result: Part,
) {
    if team.size == 1 {
        return plan.reduce(inputs(0), None, result);
    }
    let [partial, incoming] = [(); 2].map(|()| plan.scratch(longest, Form::Partial));
    let mut outgoing = inputs(team.behind(1));
    for step in 2..=team.size {
        let ours = inputs(team.behind(step));
        let theirs = Plan::shaped(incoming, plan.in_form(ours, outgoing.form));
        plan.receive(team, team.behind(1), theirs);
        plan.send(team, team.ahead(1), outgoing);
        plan.wait();
        outgoing = if step == team.size { result } else { partial.slice(0..ours.count) };
        plan.reduce(theirs, ours, outgoing);
    }
}

/// `own` may be our block of the `outputs` already.
pub(super) fn allgather(plan: &mut Plan<'_>, team: Team<'_>, own: Part, outputs: Blocks<'_>) {
    for step in 0..team.size.max(2) - 1 {
        if team.size > 1 {
            plan.receive(team, team.behind(1), outputs(team.behind(step + 1)));
            plan.send(
                team,
                team.ahead(1),
                if step == 0 { own } else { outputs(team.behind(step)) },
            );
        }
        if step == 0 {
            plan.copy(own, outputs(team.position));
        }
        plan.wait();
    }
}
