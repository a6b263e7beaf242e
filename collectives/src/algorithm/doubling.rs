//! Allreduce by recursive doubling: the fewest steps.
//!
//! log2(n) steps, in each of which a rank sends S. If n is no power of two, the ranks above the largest one
//! hand their data to a partner first and get the result last, which adds two steps and S. Scratch: 2 S.

use super::cost::Cost;
use super::plan::{Part, Plan, Team};
use crate::reduce::Form;

pub(super) fn cost(size: u32, bytes: usize) -> Cost {
    let (rounds, extras) = (size.ilog2(), size - (1 << size.ilog2()));
    let (has_extras, messages) = (u32::from(extras > 0), (size - extras) * rounds + 2 * extras);
    Cost::of_equal_messages(bytes, rounds + 2 * has_extras, rounds + has_extras, messages.into())
}

pub(super) fn allreduce(plan: &mut Plan<'_>, team: Team<'_>, input: Part, output: Part) {
    let Team { size, position, .. } = team;
    let core = 1 << size.ilog2();
    if size == 1 {
        return plan.reduce(input, None, output);
    }
    if position >= core {
        plan.send(team, position - core, input);
        plan.wait();
        plan.receive(team, position - core, output);
        return plan.wait();
    }
    let [partial, incoming] = [(); 2].map(|()| plan.scratch(input.count, Form::Partial));
    let has_extra = |position: u32| position + core < size;
    if has_extra(position) {
        let theirs = Plan::shaped(incoming, input);
        plan.receive(team, position + core, theirs);
        plan.wait();
        plan.reduce(input, theirs, partial);
    }
    for distance in (0..core.ilog2()).map(|round| 1 << round) {
        let partner = position ^ distance;
        let held_at = |position| if distance > 1 || has_extra(position) { partial } else { input };
        let (ours, theirs) = (held_at(position), Plan::shaped(incoming, held_at(partner)));
        plan.receive(team, partner, theirs);
        plan.send(team, partner, ours);
        plan.wait();
        // Both partners reduce in the same order, and so get the same bits.
        let (first, second) = if position < partner { (ours, theirs) } else { (theirs, ours) };
        plan.reduce(first, second, if 2 * distance == core { output } else { partial });
    }
    if has_extra(position) {
        plan.send(team, position + core, output);
        plan.wait();
    }
}
