//! The public plan of a broadcast gives the values of TensorFlow's hierarchical tree.

use fishplate::{BroadcastPlan, ErrorKind, Subdivision};

use crate::common::errors::assert_names;
use crate::common::{Job, Rail};

fn plan_of_adjacent(ranks_on_each_host: &[usize], root: u32) -> BroadcastPlan {
    let hosts = (0..).zip(ranks_on_each_host).flat_map(|(host, ranks)| vec![host; *ranks]);
    BroadcastPlan::new(&Vec::from_iter(hosts), root).unwrap()
}

fn sources(plan: &BroadcastPlan) -> Vec<u32> {
    plan.subdivisions().iter().map(Subdivision::source).collect()
}

/// One host has one subdivision, whose tree depends on the position of the source.
#[test]
fn parents_and_children_are_those_of_the_binary_tree() {
    let rows = [
        (8, 0, 1, Some(0), &[3, 4][..]),
        (8, 7, 7, None, &[0, 1]),
        (8, 7, 2, Some(0), &[6]),
        (4, 1, 0, Some(1), &[2, 3]),
        (4, 2, 0, Some(2), &[3]),
        (8, 2, 2, None, &[0, 1, 6, 7]),
    ];
    for (size, source, position, parent, children) in rows {
        let plan = plan_of_adjacent(&[size], source);
        let [tree] = plan.subdivisions() else { panic!("one host has one subdivision") };
        assert_eq!(tree.parent(position), parent);
        assert_eq!(Vec::from_iter(tree.children(position)), children);
    }
}

/// The root leads its own host, and the first rank leads each other one.
#[test]
fn leaders_come_first_and_then_each_host() {
    let plan = plan_of_adjacent(&[4, 4, 6, 8], 9);
    assert_eq!(plan.subdivisions()[0].ranks(), [0, 4, 9, 14]);
    assert_eq!(sources(&plan), [2, 0, 0, 1, 0]);
    let positions = Vec::from_iter(plan.subdivisions().iter().map(|each| each.position_of(5)));
    assert_eq!(positions, [None, None, Some(1), None, None]);

    let plan = plan_of_adjacent(&[8; 4], 2);
    assert_eq!(plan.subdivisions()[0].ranks(), [2, 8, 16, 24]);
    assert_eq!(sources(&plan), [0, 2, 0, 0, 0]);
}

/// The ranks of these hosts are interleaved.
#[test]
fn a_group_plans_for_its_own_hosts() {
    Job::new(Rail::Hosts, 7).run(|rank| {
        let group = rank.join();
        let plan = group.broadcast_plan(4).unwrap();
        let ranks = Vec::from_iter(plan.subdivisions().iter().map(Subdivision::ranks));
        assert_eq!(ranks, [&[0, 4, 3][..], &[0, 2, 5], &[1, 4, 6], &[3]]);
        assert_eq!(sources(&plan), [1, 0, 1, 0]);
        assert_names(
            &group.broadcast_plan(7).err().unwrap(),
            ErrorKind::InvalidArgument,
            &["rank 7"],
        );
    });
}
