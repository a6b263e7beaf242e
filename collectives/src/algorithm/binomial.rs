//! Gather and scatter over a binomial tree: the fewest steps, for any n.
//!
//! ceil(log2 n) steps, and a rank sends at most (n - 1) B for blocks of B. A run of blocks that wraps round is
//! two messages. They work in a buffer of n B.

use super::bruck::rounds;
use super::cost::Cost;
use super::plan::{Packed, Plan, Team};

pub(super) fn cost(size: u32, block_bytes: usize) -> Cost {
    let (steps, bytes) = (rounds(size), (size - 1) as f64 * block_bytes as f64);
    let all_bytes = f64::from(steps * (size / 2)) * block_bytes as f64;
    Cost {
        all_messages: (size - 1).into(),
        all_bytes,
        path_bytes: bytes,
        ..Cost::of_busiest(steps, steps, bytes)
    }
}

/// An edge of the tree, and the blocks that cross it.
struct Edge {
    partner: u32,
    first: u32,
    len: u32,
}

/// Our edge towards `root`, and those away from it, the heaviest first.
fn edges(team: Team<'_>, root: u32) -> (Option<Edge>, impl Iterator<Item = Edge>) {
    let distance = team.behind(root);
    let levels = distance.trailing_zeros().min(rounds(team.size));
    let below = move |level: u32, distance: u32| (1 << level).min(team.size - distance);
    let up = (distance > 0).then(|| Edge {
        partner: team.behind(1 << levels),
        first: team.position,
        len: below(levels, distance),
    });
    let down = (0..levels).rev().filter(move |level| distance + (1 << level) < team.size).map(
        move |level| {
            let child = team.ahead(1 << level);
            Edge { partner: child, first: child, len: below(level, distance + (1 << level)) }
        },
    );
    (up, down)
}

fn receive_over(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    data: Packed<'_>,
    edges: impl IntoIterator<Item = Edge>,
) {
    for Edge { partner, first, len } in edges {
        team.runs(first, len).for_each(|run| plan.receive(team, partner, data.run(run)));
    }
    plan.wait();
}

fn send_over(
    plan: &mut Plan<'_>,
    team: Team<'_>,
    data: Packed<'_>,
    edges: impl IntoIterator<Item = Edge>,
) {
    for Edge { partner, first, len } in edges {
        team.runs(first, len).for_each(|run| plan.send(team, partner, data.run(run)));
    }
    plan.wait();
}

/// Our own block is in `data` already.
pub(super) fn gather(plan: &mut Plan<'_>, team: Team<'_>, root: u32, data: Packed<'_>) {
    let (up, down) = edges(team, root);
    receive_over(plan, team, data, down);
    send_over(plan, team, data, up);
}

/// Our own block ends up in `data`.
pub(super) fn scatter(plan: &mut Plan<'_>, team: Team<'_>, root: u32, data: Packed<'_>) {
    let (up, down) = edges(team, root);
    receive_over(plan, team, data, up);
    send_over(plan, team, data, down);
}
