//! Collectives that follow each other closely, or are under way together.

use std::time::Duration;

use fishplate::{Group, Operation, Rendezvous};

use super::joining::shared_id;
use crate::common::calls::{Call, Dice, Form, Trial};
use crate::common::data::{Random, assert_pattern, pattern, test_seed};
use crate::common::{Job, Rail, Rank};

/// Mostly short, and now and then up to half a megabyte.
fn any_bytes(dice: &mut Dice, rail: Rail) -> usize {
    let bits = if dice.plan.one_in(8) { 19 } else { 11 };
    dice.plan.length(if rail.is_emulated() { bits.min(15) } else { bits })
}

/// All ranks draw one list of collectives from a seed, and each makes them in its own manner and at its own pace.
pub fn random_collectives_keep_every_byte(rail: Rail) {
    for &(size, calls) in rail.fewer(&[(4, 2000), (2, 4000)]) {
        Job::new(rail, size).run(|rank| {
            let (group, mut dice) = (rank.join(), Dice::new(test_seed(), rank.number));
            for _ in 0..rail.scaled(calls) {
                let (form, bytes) = (dice.form(), any_bytes(&mut dice, rail));
                dice.own.pause_one_in(30);
                dice.trial(&group, form, bytes).check();
            }
        });
    }
}

/// Nothing in a long run of these calls waits for a reader. One rank sleeps at its start and is slow after, so
/// senders get as far ahead as they may, and go round their rings several times.
pub fn senders_run_ahead_of_a_slow_reader(rail: Rail) {
    use Operation::{Broadcast, Gather, Permute, Reduce, Scatter};
    for &size in rail.fewer(&[4, 2]) {
        Job::new(rail, size).run(|rank| {
            let (group, mut dice) = (rank.join(), Dice::new(test_seed(), rank.number));
            for operations in [&[Broadcast, Scatter][..], &[Gather, Reduce], &[Permute]] {
                let forms = Vec::from_iter(operations.iter().copied().flat_map(Form::all_of));
                for &(calls, bits) in rail.fewer(&[(700, 6), (400, 13), (60, 18)]) {
                    let root = dice.plan.below(size as usize) as u32;
                    let reader = if operations[0] == Gather { root } else { (root + 1) % size };
                    let prepare = |_| {
                        let (form, bytes) = (dice.plan.pick(&forms), dice.plan.below(1 << bits));
                        let call =
                            Call { root, ..Call::drawn(form, bytes, &group, &mut dice.plan) };
                        call.trial(&group, dice.manner())
                    };
                    let mut trials = Vec::from_iter((0..rail.scaled(calls)).map(prepare));
                    group.barrier().unwrap();
                    if rank.number == reader {
                        std::thread::sleep(Duration::from_millis(20));
                    }
                    for trial in &mut trials {
                        dice.own.pause_one_in(if rank.number == reader { 30 } else { 1000 });
                        trial.check();
                        // What is left for a slow reader must not depend on the sender's buffer.
                        trial.reuse();
                    }
                    group.barrier().unwrap();
                    trials.iter().for_each(|trial| trial.assert_left_alone());
                }
            }
        });
    }
}

/// Each rank starts several collectives on each of its groups, going between the groups in an order of its own,
/// with a message among them. It waits for them in another order of its own.
fn check_in_flight(rank: &Rank, groups: &[Option<&Group>], rounds: usize) {
    let (seed, mut own) = (test_seed(), Random(rank.number.into()));
    let mut groups = Vec::from_iter(
        (seed << 8..)
            .zip(groups)
            .filter_map(|(seed, group)| Some(((*group)?, Dice::new(seed, rank.number)))),
    );
    for round in 0..rank.rail.scaled(rounds) as u64 {
        let (mut trials, mut messages) = (Vec::<Box<dyn Trial>>::new(), Vec::new());
        for index in own.shuffled((0..6 * groups.len()).map(|turn| turn / 6)) {
            let (group, dice) = &mut groups[index];
            let (form, bytes) = (dice.form(), any_bytes(dice, rank.rail));
            let mut trial = Call::drawn(form, bytes, group, &mut dice.plan)
                .trial(group, dice.manner().started());
            trial.issue();
            trials.push(trial);
            own.pause_one_in(50);
        }
        for (group, dice) in &mut groups {
            let (next, bytes) = ((group.rank() + 1) % group.size(), any_bytes(dice, rank.rail));
            messages.push((
                *group,
                bytes,
                dice.plan.0,
                group.start_send(pattern(bytes, dice.plan.0), next, round),
            ));
        }
        let mut trials = own.shuffled(trials);
        let (before, after) = trials.split_at_mut(own.below(6));
        before.iter_mut().for_each(|trial| trial.conclude());
        for (group, bytes, seed, _) in &messages {
            let mut buffer = vec![0; *bytes];
            assert_eq!(group.recv(&mut buffer, None, round).unwrap().bytes, *bytes);
            assert_pattern(&buffer, *seed);
        }
        after.iter_mut().for_each(|trial| trial.conclude());
        messages.into_iter().for_each(|(.., send)| send.wait().0.unwrap());
    }
}

/// They are waited for in any order, beside messages.
pub fn several_are_in_flight_on_one_group(rail: Rail) {
    Job::new(rail, 4).run(|rank| check_in_flight(rank, &[Some(&rank.join())], 60));
}

/// The same on a group and on subgroups that overlap in a cycle, so that no order of groups suits all ranks.
pub fn several_are_in_flight_on_overlapping_groups(rail: Rail) {
    Job::new(rail, 5).run(|rank| {
        let parent = rank.join();
        let lists: [&[u32]; 4] = [&[0, 1, 2], &[4, 3, 2], &[4, 0], &[3, 0, 4, 1]];
        let subgroups = lists.map(|ranks| parent.subgroup(ranks).unwrap());
        let groups = Vec::from_iter(subgroups.iter().map(Option::as_ref).chain([Some(&parent)]));
        check_in_flight(rank, &groups, 20);
    });
}

/// The same on groups that have an engine each. A wait for one must not starve the other.
pub fn several_are_in_flight_on_two_domains(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let first = rank.join();
        let rendezvous = Rendezvous::by_id(shared_id(rank, 0), rank.next(), rank.size);
        let second = Group::join_on(&rank.domain(), rendezvous).unwrap();
        check_in_flight(rank, &[Some(&first), Some(&second)], 20);
    });
}
