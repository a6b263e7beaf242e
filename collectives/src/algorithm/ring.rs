//! Allreduce round a ring: the fewest bytes from the busiest rank.
//!
//! 2 (n - 1) steps, in each of which a rank sends S / n, for any n. Scratch: 2 S / n.

use std::ops::Range;

use super::{Layout, Place, Step};

/// `layout.size` is at least 2.
pub(super) fn plan(
    Layout { rank, size, .. }: Layout,
    segment: &Range<usize>,
    steps: &mut Vec<Step>,
) {
    let (to, from) = ((rank + 1) % size, (rank + size - 1) % size);
    // The slice that this rank sends in a step. It receives the next step's.
    let slice = |step: u32| {
        let index = ((rank + 2 * size - step) % size) as usize;
        let bound = |index: usize| segment.start + segment.len() * index / size as usize;
        bound(index)..bound(index + 1)
    };
    for step in 0..2 * (size - 1) {
        let (outgoing, incoming, is_reducing) = (slice(step), slice(step + 1), step < size - 1);
        let sent = if is_reducing { Place::contribution(step > 0) } else { Place::Output };
        let theirs =
            if is_reducing { Place::Incoming(sent.form()) } else { Place::Output }.part(&incoming);
        steps.extend([
            Step::Receive { from, part: theirs },
            Step::Send { to, part: sent.part(&outgoing) },
            Step::Wait,
        ]);
        if is_reducing {
            let into = Place::result(step == size - 2).part(&incoming);
            steps.push(Step::Reduce {
                first: theirs,
                second: Some(Place::Input.part(&incoming)),
                into,
            });
        }
    }
}
