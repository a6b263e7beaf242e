//! Every block goes straight to the rank that needs it: the fewest bytes, for any n.
//!
//! A rank sends or receives up to n - 1 blocks, with 8 partners at a time, so in ceil(n / 8) steps. A permutation
//! is one step and one block. Scratch: none, or in place one block for each partner of a step, of which there are
//! then only as many as fit.

use super::cost::Cost;
use super::plan::{Blocks, Part, Plan, Team};
use crate::call::PermuteRoute;
use crate::reduce::Form;

/// More transfers at once would only crowd each other, and open more connections at once.
pub(super) const PARTNERS: u32 = 8;

/// `senders` is 1 where only a root sends or receives.
pub(super) fn cost(size: u32, senders: u32, block_bytes: usize) -> Cost {
    let (steps, each) = (size.div_ceil(PARTNERS), size - 1);
    let cost =
        Cost::of_equal_messages(block_bytes, steps, each, u64::from(senders) * u64::from(each));
    Cost { path_bytes: cost.bytes, ..cost }
}

/// Has `transfer` start what we exchange with each other position. Our own block is copied while the first
/// ones travel.
fn with_each(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    (own_input, own_output): (Part, Part),
    transfer: impl Fn(&mut Plan<'_>, u32),
) {
    let at_once = match plan.call.swaps_in_place() && own_input.at == own_output.at {
        true => plan.room_for(own_input.count, Form::Element).clamp(1, PARTNERS as usize) as u32,
        false => PARTNERS,
    };
    for first in (0..team.size).step_by(at_once as usize) {
        plan.with_scratch(|plan| {
            // Two ranks meet each other in the same turn, so each may take any number of turns at once.
            let partners = (first..team.size.min(first + at_once))
                .map(|turn| (turn + team.size - team.position) % team.size);
            partners
                .filter(|partner| *partner != team.position)
                .for_each(|partner| transfer(plan, partner));
            if first == 0 {
                plan.copy(own_input, own_output);
            }
            plan.wait();
        });
    }
}

/// Sends `data`, or if it is about to be overwritten a copy of it.
fn send_keeping(plan: &mut Plan<'_>, team: Team<'_>, to: u32, data: Part, is_overwritten: bool) {
    let sent = if is_overwritten { plan.scratch(data.count, Form::Element) } else { data };
    plan.copy(data, sent);
    plan.send(team, to, sent);
}

/// Also an allgather, if all `inputs` are the same.
pub(super) fn alltoall(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    inputs: Blocks<'_>,
    outputs: Blocks<'_>,
) {
    let is_in_place = plan.call.swaps_in_place();
    with_each(plan, team, (inputs(team.position), outputs(team.position)), |plan, partner| {
        let (input, output) = (inputs(partner), outputs(partner));
        send_keeping(plan, team, partner, input, is_in_place && input.at == output.at);
        plan.receive(team, partner, output);
    });
}

pub(super) fn gather(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    root: u32,
    input: Part,
    outputs: Blocks<'_>,
) {
    if team.position != root {
        plan.send(team, root, input);
        return plan.wait();
    }
    with_each(plan, team, (input, outputs(root)), |plan, from| {
        plan.receive(team, from, outputs(from))
    });
}

pub(super) fn scatter(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    root: u32,
    inputs: Blocks<'_>,
    output: Part,
) {
    if team.position != root {
        plan.receive(team, root, output);
        return plan.wait();
    }
    with_each(plan, team, (inputs(root), output), |plan, to| plan.send(team, to, inputs(to)));
}

pub(super) fn permute(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    route: PermuteRoute,
    input: Part,
    output: Part,
) {
    if route.target == Some(team.position) {
        return plan.copy(input, output);
    }
    if let Some(to) = route.target {
        send_keeping(plan, team, to, input, input.at == output.at);
    }
    match route.source {
        Some(from) => plan.receive(team, from, output),
        None => plan.zero(output),
    }
    plan.wait();
}
