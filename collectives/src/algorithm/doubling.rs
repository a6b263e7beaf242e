//! Allreduce by recursive doubling: the fewest steps.
//!
//! log2(n) steps, in each of which a rank sends S. If n is no power of two, the ranks above the largest one
//! hand their data to a partner first and get the result last, which adds two steps. Scratch: 2 S.

use std::ops::Range;

use super::{Layout, Place, Step};

/// `layout.size` is at least 2.
pub(super) fn plan(
    Layout { rank, size, .. }: Layout,
    segment: &Range<usize>,
    steps: &mut Vec<Step>,
) {
    let part = |place: Place| place.part(segment);
    let core = 1 << size.ilog2();
    if rank >= core {
        let partner = rank - core;
        steps.extend([Step::Send { to: partner, part: part(Place::Input) }, Step::Wait]);
        steps.extend([Step::Receive { from: partner, part: part(Place::Output) }, Step::Wait]);
        return;
    }
    let has_extra = |rank: u32| rank + core < size;
    if has_extra(rank) {
        let theirs = part(Place::Incoming(Place::Input.form()));
        steps.extend([Step::Receive { from: rank + core, part: theirs }, Step::Wait]);
        steps.push(Step::Reduce {
            first: part(Place::Input),
            second: Some(theirs),
            into: part(Place::Partial),
        });
    }
    for distance in (0..core.ilog2()).map(|round| 1 << round) {
        let partner = rank ^ distance;
        let place_at = |rank: u32| Place::contribution(distance > 1 || has_extra(rank));
        let (ours, theirs) =
            (part(place_at(rank)), part(Place::Incoming(place_at(partner).form())));
        steps.extend([
            Step::Receive { from: partner, part: theirs },
            Step::Send { to: partner, part: ours },
            Step::Wait,
        ]);
        // Both partners reduce in the same order, and so get the same bits.
        let (first, second) = if rank < partner { (ours, theirs) } else { (theirs, ours) };
        steps.push(Step::Reduce {
            first,
            second: Some(second),
            into: part(Place::result(2 * distance == core)),
        });
    }
    if has_extra(rank) {
        steps.extend([Step::Send { to: rank + core, part: part(Place::Output) }, Step::Wait]);
    }
}
