//! Collectives among other traffic, and when ranks die, cancel or lose a link.

use std::collections::VecDeque;

use fishplate_transport::raw::{Label, RequestId, Source, Span};
use fishplate_transport::simulation::Rng;
use fishplate_transport::{Error, ErrorKind};

use super::case::{Case, Role};
use super::world::{Pending, World};
use super::{pick, strategies_of, test_random, uneven_hosts};
use crate::Operation;
use crate::roster::Roster;

/// Something that a process has yet to start.
enum Deed {
    Collective { group: usize, rank: u32, role: Box<Role> },
    Send { from: u32, to: u32, tag: u64, data: Vec<u8> },
    Receive { from: u32, to: u32, tag: u64, data: Vec<u8> },
}

fn choose_strategies(world: &mut World, group: usize, random: &mut Rng) {
    for operation in Operation::ALL {
        let strategies = Vec::from_iter(strategies_of(operation).map(Some).chain([None]));
        world.set_strategy(group, operation, pick(&strategies, random));
    }
}

/// For each rank of a group, its roles in `cases`.
fn deeds_in(world: &mut World, group: usize, cases: &[Case]) -> Vec<VecDeque<Deed>> {
    let size = world.groups[group].topology.size();
    let mut deeds: Vec<_> = (0..size).map(|_| VecDeque::new()).collect();
    for case in cases {
        for (rank, role) in (0..).zip(world.roles(group, case)) {
            deeds[rank as usize].push_back(Deed::Collective { group, rank, role: role.into() });
        }
    }
    deeds
}

/// Starts the first deed of any list, and perhaps lets time pass. Returns false if none was left.
fn start_any(world: &mut World, lists: &mut Vec<VecDeque<Deed>>, rosters: &mut [Roster]) -> bool {
    lists.retain(|list| !list.is_empty());
    let Some(deed) = world.random.choice(lists.iter_mut()).and_then(VecDeque::pop_front) else {
        return false;
    };
    start(world, deed, rosters);
    if world.random.u32(..world.size()) < 2 {
        world.pause();
    }
    true
}

fn start(world: &mut World, deed: Deed, rosters: &mut [Roster]) -> RequestId {
    let (process, peer, tag, is_send, mut memory, expected) = match deed {
        Deed::Collective { group, rank, role } => return world.start(group, rank, *role),
        Deed::Send { from, to, tag, data } => (from, to, tag, true, data.clone(), data),
        Deed::Receive { from, to, tag, data } => (to, from, tag, false, vec![0; data.len()], data),
    };
    let request = world.simulation.drive(process, |driver| {
        let (channel, span) =
            (rosters[process as usize].channel(driver, peer), Span::of_mut(&mut memory));
        // SAFETY: the world keeps the memory until the request has ended.
        unsafe {
            match is_send {
                true => driver.send(channel, Label::tag(tag), span),
                false => driver.recv(Source::Channel(channel), tag, span),
            }
        }
    });
    world.watch(process, Pending { request, memory, expected: Some(expected) });
    request
}

/// Each process starts the collectives of its groups, and its messages, in an order of its own.
#[test]
fn collectives_on_overlapping_groups_run_beside_messages() {
    let random = &mut test_random();
    for _ in 0..40 {
        let size = random.u32(2..14);
        let mut world = World::rough(&uneven_hosts(size, 1..=5, random), random);
        let mut processes = Vec::from_iter(0..size);
        let (mut rosters, mut lists, mut started) = (world.rosters(&processes), Vec::new(), 0);
        for group in 0..4 {
            random.shuffle(&mut processes);
            let members = if group == 0 { size } else { random.u32(1..=size) };
            if group > 0 {
                world.add_group(&processes[..members as usize]);
            }
            choose_strategies(&mut world, group, random);
            lists.extend(deeds_in(
                &mut world,
                group,
                &[(); 6].map(|()| Case::any(members, random)),
            ));
        }
        // These are the tags that the collectives have in their own contexts.
        for tag in 0..30 {
            let (from, to) = (random.u32(..size), random.u32(..size));
            let mut data = vec![0; pick(&[0, 8, 1000, 70_000], random)];
            random.fill(&mut data);
            lists.push([Deed::Send { from, to, tag, data: data.clone() }].into());
            lists.push([Deed::Receive { from, to, tag, data }].into());
        }
        while start_any(&mut world, &mut lists, &mut rosters) {
            started += 1;
        }
        assert_eq!(world.succeed().len(), started);
    }
}

/// Runs some collectives and then three barriers. At some moment it calls `disturb` with a rank that has not
/// started those, and the deeds that it has left. Hands `judge` that rank, and each rank with its errors.
fn check_disturbance(
    disturb: impl Fn(&mut World, u32, &mut VecDeque<Deed>),
    judge: impl Fn(u32, u32, &[Error]) -> bool,
) {
    let random = &mut test_random();
    for round in 0..150 {
        // A rank that cancels does not connect to all of a group as large as the first.
        let size = if round == 0 { 80 } else { random.u32(2..20) };
        let mut world = World::rough(&uneven_hosts(size, 1..=5, random), random);
        choose_strategies(&mut world, 0, random);
        let mut cases = Vec::from_iter((0..3).map(|_| Case::any(size, random)));
        cases.extend([Case::plain(Operation::Barrier, 0, size, random); 3]);
        let (mut lists, culprit) = (deeds_in(&mut world, 0, &cases), random.u32(..size));
        let mut left = std::mem::take(&mut lists[culprit as usize]);
        for deed in left.drain(..random.usize(..=3)) {
            start(&mut world, deed, &mut []);
        }
        for _ in 0..random.usize(..7 * size as usize) {
            start_any(&mut world, &mut lists, &mut []);
        }
        disturb(&mut world, culprit, &mut left);
        lists.push(left);
        while start_any(&mut world, &mut lists, &mut []) {}
        for (rank, ended) in (0..).zip(world.finish()) {
            let errors = Vec::from_iter(ended.into_iter().filter_map(|ended| ended.result.err()));
            assert!(
                judge(culprit, rank, &errors),
                "rank {rank}, with culprit {culprit}: {errors:?}"
            );
        }
    }
}

/// Whether there are errors, and all are of `kind` and name `culprit` as their cause.
fn all_blame(errors: &[Error], kind: ErrorKind, culprit: u32) -> bool {
    let blames = |error: &Error| error.to_string().contains(&format!(": rank {culprit} "));
    !errors.is_empty() && errors.iter().all(|error| error.kind() == kind && blames(error))
}

#[test]
fn every_rank_names_a_killed_one() {
    check_disturbance(
        |world, culprit, left| {
            left.clear();
            world.kill(culprit);
        },
        |culprit, rank, errors| {
            rank == culprit || all_blame(errors, ErrorKind::PeerFailed, culprit)
        },
    );
}

#[test]
fn every_rank_names_one_that_cancels() {
    check_disturbance(
        |world, culprit, left| {
            // The second barrier cannot end at once, and the culprit never enters the third.
            let last = left.pop_back().unwrap();
            let requests = Vec::from_iter(left.drain(..).map(|deed| start(world, deed, &mut [])));
            let chosen = [pick(&requests, &mut world.random), *requests.last().unwrap()];
            world.simulation.drive(culprit, |driver| chosen.map(|request| driver.cancel(request)));
            start(world, last, &mut []);
        },
        |culprit, rank, errors| match rank == culprit {
            true => errors.len() >= 2 && errors.iter().all(|it| it.kind() == ErrorKind::Cancelled),
            false => all_blame(errors, ErrorKind::Cancelled, culprit),
        },
    );
}

#[test]
fn a_lost_link_leaves_nobody_stuck() {
    check_disturbance(
        |world, culprit, _| world.simulation.cut(culprit, (culprit + 1) % world.size()),
        |_, _, errors| errors.iter().all(|error| error.kind() == ErrorKind::PeerFailed),
    );
}
