//! Broadcast down a tree and reduce up it: the fewest messages, n - 1 of S in all, for any n. Allreduce is both.
//!
//! Segments follow each other through the tree. Scratch: 2 S to reduce, and none to broadcast.
//!
//! | Shape | Steps | Bytes that a rank sends or receives |
//! |---|---|---|
//! | binary | floor(log2 (n + 1)) | 2 S, and 4 S at a root that is not the first |
//! | chain | n - 1 | S |
//! | star | ceil(n / 8) down, and 1 up | (n - 1) S at the root |

use super::cost::Cost;
use super::direct::PARTNERS;
use super::plan::{Part, Plan, Team};
use crate::reduce::Form;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Binary,
    Chain,
    Star,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tree {
    pub shape: Shape,
    pub size: u32,
    pub root: u32,
}

impl Tree {
    pub fn parent(self, position: u32) -> Option<u32> {
        (position != self.root).then(|| match self.shape {
            Shape::Chain => (position + self.size - 1) % self.size,
            Shape::Binary if self.root == 0 => (position - 1) / 2,
            Shape::Binary if position >= 2 => position / 2 - 1,
            Shape::Binary | Shape::Star => self.root,
        })
    }

    /// In the order in which they are sent to.
    pub fn children(self, position: u32) -> impl Iterator<Item = u32> + Clone {
        let (is_root, next) = (position == self.root, (position + 1) % self.size);
        let (adopted, own) = match self.shape {
            Shape::Chain => (0..0, next..next + 1),
            Shape::Star => (0..if is_root { self.size } else { 0 }, 0..0),
            Shape::Binary if self.root == 0 => (0..0, 2 * position + 1..2 * position + 3),
            Shape::Binary => (0..if is_root { 2 } else { 0 }, 2 * position + 2..2 * position + 4),
        };
        adopted.chain(own).filter(move |child| *child != self.root && *child < self.size)
    }

    pub fn cost(self, bytes: usize) -> Cost {
        let others = self.size - 1;
        let (steps, fan, fans_on_path) = match self.shape {
            Shape::Chain => (others, 1, others),
            Shape::Star => (self.size.div_ceil(PARTNERS), others, others),
            Shape::Binary => {
                let (depth, extra) = ((self.size + 1).ilog2(), if self.root == 0 { 0 } else { 2 });
                (depth, 2 + extra, 2 * depth + extra)
            }
        };
        let cost =
            Cost::of_equal_messages(bytes, steps.min(others), fan.min(others), others.into());
        Cost { path_bytes: f64::from(fans_on_path.min(others)) * bytes as f64, ..cost }
    }
}

pub(super) fn broadcast(plan: &mut Plan<'_>, team: Team<'_>, tree: Tree, data: Part) {
    if let Some(parent) = tree.parent(team.position) {
        plan.receive(team, parent, data);
        plan.wait();
    }
    for (child, sent) in tree.children(team.position).zip(1..) {
        plan.send(team, child, data);
        if sent % PARTNERS == 0 {
            plan.wait();
        }
    }
    plan.wait();
}

/// Only the root has a `result`.
pub(super) fn reduce(plan: &mut Plan<'_>, team: Team<'_>, tree: Tree, input: Part, result: Part) {
    let [partial, incoming] = [(); 2].map(|()| plan.scratch(input.count, Form::Partial));
    let (parent, mut ours) = (tree.parent(team.position), input);
    let mut children = tree.children(team.position).peekable();
    while let Some(child) = children.next() {
        let is_leaf = tree.children(child).next().is_none();
        let theirs = Plan::shaped(incoming, if is_leaf { input } else { partial });
        plan.receive(team, child, theirs);
        plan.wait();
        let into = if parent.is_none() && children.peek().is_none() { result } else { partial };
        plan.reduce(ours, theirs, into);
        ours = into;
    }
    if let Some(parent) = parent {
        plan.send(team, parent, ours);
        plan.wait();
    } else if team.size == 1 {
        plan.reduce(input, None, result);
    }
}
