//! Allreduce up a tree and down again: the fewest messages.
//!
//! 2 (n - 1) messages of S in all, in 2 log(n) levels to the base `radix`, for any n. Scratch: 2 S.

use std::ops::Range;

use super::{Layout, Place, Step};

pub(super) fn plan(
    Layout { rank, size, .. }: Layout,
    radix: u32,
    segment: &Range<usize>,
    steps: &mut Vec<Step>,
) {
    let part = |place: Place| place.part(segment);
    let children_of =
        |rank: u32| (rank * radix + 1).min(size)..(rank * radix + 1 + radix).min(size);
    let sent_by = |rank: u32| Place::contribution(!children_of(rank).is_empty());
    let children = children_of(rank);
    for child in children.clone() {
        let (ours, theirs) =
            (Place::contribution(child > children.start), Place::Incoming(sent_by(child).form()));
        let into = Place::result(rank == 0 && child + 1 == children.end);
        steps.extend([Step::Receive { from: child, part: part(theirs) }, Step::Wait]);
        steps.push(Step::Reduce {
            first: part(ours),
            second: Some(part(theirs)),
            into: part(into),
        });
    }
    if rank > 0 {
        let parent = (rank - 1) / radix;
        steps.extend([Step::Send { to: parent, part: part(sent_by(rank)) }, Step::Wait]);
        steps.extend([Step::Receive { from: parent, part: part(Place::Output) }, Step::Wait]);
    } else if size == 1 {
        steps.push(Step::Reduce {
            first: part(Place::Input),
            second: None,
            into: part(Place::Output),
        });
    }
    steps.extend(children.rev().map(|child| Step::Send { to: child, part: part(Place::Output) }));
    steps.push(Step::Wait);
}
