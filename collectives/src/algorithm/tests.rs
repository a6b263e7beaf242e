//! Runs every algorithm's plans in one thread, for rank counts that no test machine has cores for.
//!
//! A value is the expression that made it, so equal values mean the same order of reduction.

use std::collections::{HashMap, VecDeque};

use super::*;

#[derive(Default)]
struct Rank {
    steps: VecDeque<Step>,
    /// Sends read and receives write their parts only when they meet, the latest moment allowed.
    under_way: Vec<Step>,
    values: HashMap<(u8, usize), (String, Form)>,
    sent: usize,
}

fn cells(part: Part, in_place: bool) -> impl Iterator<Item = (u8, usize)> {
    let (buffer, start) = match part.place {
        Place::Input => (0, part.start),
        Place::Output => (u8::from(!in_place), part.start),
        Place::Partial => (2, 0),
        Place::Incoming(_) => (3, 0),
    };
    (start..start + part.count).map(move |index| (buffer, index))
}

impl Rank {
    fn read(&self, part: Part, in_place: bool) -> Vec<String> {
        let values = cells(part, in_place).map(|cell| self.values[&cell].clone());
        values
            .inspect(|(_, form)| assert_eq!(*form, part.place.form()))
            .map(|(value, _)| value)
            .collect()
    }

    fn write(&mut self, part: Part, in_place: bool, values: Vec<String>) {
        assert_eq!(values.len(), part.count);
        self.values.extend(
            cells(part, in_place).zip(values.into_iter().map(|value| (value, part.place.form()))),
        );
    }

    fn run_until_blocked(&mut self, in_place: bool) {
        while let Some(step) = self.steps.pop_front() {
            match step {
                Step::Wait if self.under_way.is_empty() => {}
                Step::Wait => return self.steps.push_front(step),
                Step::Send { .. } | Step::Receive { .. } => self.under_way.push(step),
                Step::Reduce { first, second, into } => {
                    let mut values = self.read(first, in_place);
                    let others =
                        second.map(|second| self.read(second, in_place)).unwrap_or_default();
                    values
                        .iter_mut()
                        .zip(others)
                        .for_each(|(value, other)| *value = format!("({value} {other})"));
                    self.write(into, in_place, values);
                }
            }
        }
    }
}

/// Delivers one message whose receive is under way. Returns whether there was one.
fn deliver(ranks: &mut [Rank], in_place: bool) -> bool {
    for sender in 0..ranks.len() {
        for (position, send) in ranks[sender].under_way.clone().into_iter().enumerate() {
            let Step::Send { to, part: source } = send else { continue };
            let is_match = |step: &Step| matches!(step, Step::Receive { from, .. } if *from as usize == sender);
            let Some(found) = ranks[to as usize].under_way.iter().position(is_match) else {
                continue;
            };
            let Step::Receive { part: target, .. } = ranks[to as usize].under_way.remove(found)
            else {
                continue;
            };
            assert_eq!(source.place.form(), target.place.form());
            let values = ranks[sender].read(source, in_place);
            ranks[to as usize].write(target, in_place, values);
            ranks[sender].under_way.remove(position);
            ranks[sender].sent += source.count;
            return true;
        }
    }
    false
}

fn check(algorithm: Algorithm, size: u32, count: usize, in_place: bool) {
    let mut ranks: Vec<Rank> = (0..size).map(|_| Rank::default()).collect();
    for (rank, number) in ranks.iter_mut().zip(0..) {
        let mut steps = Vec::new();
        algorithm.plan(Layout { rank: number, size, is_crowded: false }, 0..count, &mut steps);
        assert!(steps.len() <= Algorithm::steps_max(size));
        rank.steps = steps.into();
        rank.write(
            Place::Input.part(&(0..count)),
            in_place,
            (0..count).map(|index| format!("{number}.{index}")).collect(),
        );
    }
    while {
        ranks.iter_mut().for_each(|rank| rank.run_until_blocked(in_place));
        deliver(&mut ranks, in_place)
    } {}
    let case = format!("{algorithm:?}, {size} ranks, count {count}");
    assert!(
        ranks.iter().all(|rank| rank.steps.is_empty() && rank.under_way.is_empty()),
        "{case} is stuck"
    );
    let output = |rank: &Rank| rank.read(Place::Output.part(&(0..count)), in_place);
    assert!(ranks.iter().all(|rank| output(rank) == output(&ranks[0])), "{case}: ranks differ");
    for (index, value) in output(&ranks[0]).iter().enumerate() {
        let mut terms: Vec<_> =
            value.split(['(', ' ', ')']).filter(|term| !term.is_empty()).collect();
        let mut expected: Vec<_> = (0..size).map(|rank| format!("{rank}.{index}")).collect();
        terms.sort_unstable();
        expected.sort_unstable();
        assert_eq!(terms, expected, "{case}");
    }
    let stated_cost = match algorithm {
        Algorithm::Doubling => count * (size.ilog2() as usize + 1),
        Algorithm::Tree { radix } => count * (radix as usize + 1),
        Algorithm::Ring => 2 * (size as usize - 1) * count.div_ceil(size as usize),
    };
    assert!(ranks.iter().all(|rank| rank.sent <= stated_cost), "{case} sends too much");
}

#[test]
fn every_rank_gets_each_input_once_in_the_same_order() {
    let algorithms = [
        Algorithm::Doubling,
        Algorithm::Ring,
        Algorithm::Tree { radix: 2 },
        Algorithm::Tree { radix: 8 },
    ];
    for (algorithm, size) in
        algorithms.into_iter().flat_map(|algorithm| (2..=33).map(move |size| (algorithm, size)))
    {
        for (count, in_place) in [(0, false), (1, true), (37, false), (37, true)] {
            check(algorithm, size, count, in_place);
        }
    }
}
