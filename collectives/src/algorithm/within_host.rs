//! The stages of a two-level collective that stay within a host: on its board, or else by messages.

use super::plan::{HostStage, Part, Plan, Team};
use super::tree::{Shape, Tree};
use super::{direct, in_order, ring, tree};
use crate::call::Operation;

/// The ranks of our host. Without two levels, each rank is a host of its own.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    pub team: Team<'a>,
    /// The position of the rank that goes to the other hosts.
    pub leader: u32,
    pub has_board: bool,
    /// Messages do the work of a board, in its order of reduction.
    pub mimics_board: bool,
    pub shape: Shape,
}

impl Host<'_> {
    pub fn is_led_by_us(self) -> bool {
        self.team.position == self.leader
    }

    /// Returns whether there is a board. What only the leader has is ignored elsewhere.
    fn on_board(
        self,
        plan: &mut Plan<'_>,
        operation: Operation,
        [input, output]: [Part; 2],
        count: usize,
    ) -> bool {
        let ours = |part: Part, is_leaders: bool| {
            part.slice(0..if is_leaders && !self.is_led_by_us() { 0 } else { part.count }).span()
        };
        if self.has_board {
            plan.on_host(HostStage {
                operation,
                input: ours(input, operation.is_from_root()),
                output: ours(output, operation.is_to_root()),
                count,
                root: self.leader,
                into: output.form,
                is_closing: operation.is_from_root() || operation == Operation::Allgather,
                is_whole: false,
            });
        }
        self.has_board
    }

    fn tree(self) -> Tree {
        Tree { shape: self.shape, size: self.team.size, root: self.leader }
    }

    pub fn reduce(self, plan: &mut Plan<'_>, input: Part, result: Part) {
        if self.mimics_board {
            in_order::reduce(plan, self.team, self.leader, input, result);
        } else if !self.on_board(plan, Operation::Reduce, [input, result], input.count) {
            plan.with_scratch(|plan| tree::reduce(plan, self.team, self.tree(), input, result));
        }
    }

    pub fn broadcast(self, plan: &mut Plan<'_>, data: Part) {
        if !self.on_board(plan, Operation::Broadcast, [data, data], data.count) {
            tree::broadcast(plan, self.team, self.tree(), data);
        }
    }

    /// The blocks have `count` elements, for as far as `input` reaches.
    pub fn reduce_scatter(self, plan: &mut Plan<'_>, input: Part, count: usize, result: Part) {
        let inputs = |position| input.block(position, count);
        if self.mimics_board {
            in_order::reduce_scatter(plan, self.team, &inputs, result);
        } else if !self.on_board(plan, Operation::ReduceScatter, [input, result], count) {
            plan.with_scratch(|plan| ring::reduce_scatter(plan, self.team, &inputs, count, result));
        }
    }

    /// In place, with blocks as in `reduce_scatter`.
    pub fn allgather(self, plan: &mut Plan<'_>, data: Part, count: usize) {
        let own = data.block(self.team.position, count);
        if !self.on_board(plan, Operation::Allgather, [own, data], count) {
            ring::allgather(plan, self.team, own, &|position| data.block(position, count));
        }
    }

    /// In place: each rank's block of `data` goes to the same place at the leader.
    pub fn gather(self, plan: &mut Plan<'_>, data: Part, count: usize) {
        let own = data.block(self.team.position, count);
        if !self.on_board(plan, Operation::Gather, [own, data], count) {
            direct::gather(plan, self.team, self.leader, own, &|position| {
                data.block(position, count)
            });
        }
    }

    /// The reverse of `gather`.
    pub fn scatter(self, plan: &mut Plan<'_>, data: Part, count: usize) {
        let own = data.block(self.team.position, count);
        if !self.on_board(plan, Operation::Scatter, [data, own], count) {
            direct::scatter(
                plan,
                self.team,
                self.leader,
                &|position| data.block(position, count),
                own,
            );
        }
    }
}
