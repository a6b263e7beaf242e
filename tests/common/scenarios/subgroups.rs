//! Groups made from groups.

use fishplate::{ErrorKind, Group};

use crate::common::calls::{check_every_form, twin};
use crate::common::data::KIB;
use crate::common::errors::assert_names;
use crate::common::usage::open_descriptors;
use crate::common::{Job, Rail, Rank};

/// Fails unless `group` is these ranks of the job in this order, or is `None` on a rank that is not among them.
#[track_caller]
fn assert_members(rank: &Rank, parent: &Group, group: Option<&Group>, members: &[u32]) {
    let position = members.iter().position(|member| *member == rank.number);
    assert_eq!(group.map(|group| group.rank() as usize), position);
    let Some(group) = group else { return };
    let mut found = vec![0; group.size() as usize];
    group.allgather_into(&[rank.number], &mut found).unwrap();
    assert_eq!(found, members);
    let mut hosts = Vec::new();
    for (member, host) in members.iter().zip(group.hosts()) {
        let host_in_parent = parent.hosts()[*member as usize];
        if !hosts.contains(&host_in_parent) {
            hosts.push(host_in_parent);
        }
        assert_eq!(hosts.get(*host as usize), Some(&host_in_parent), "{:?}", group.hosts());
    }
    check_every_form(group, rank.rail.scaled(20 * KIB));
}

/// Ranks are ordered by key, then by rank. One has no colour, and one is alone. The parts are split again.
pub fn a_split_follows_colours_and_keys(rail: Rail) {
    Job::new(rail, 7).run(|rank| {
        let (parent, own) = (rank.join(), rank.number as usize);
        let colours = [Some(9), Some(u32::MAX), None, Some(9), Some(9), Some(0), Some(9)];
        let keys = [i64::MAX, 0, 0, -1, i64::MIN, 0, -1];
        let part = parent.split(colours[own], keys[own]).unwrap();
        let members: &[u32] = match own {
            1 | 5 => &[rank.number],
            _ => &[4, 3, 6, 0],
        };
        assert_members(rank, &parent, part.as_ref(), members);
        if let Some(part) = part.filter(|part| part.size() == 4) {
            let half = part.split(part.rank() % 2, -i64::from(part.rank())).unwrap();
            assert_members(
                rank,
                &parent,
                half.as_ref(),
                [&[6, 4], &[0, 3]][part.rank() as usize % 2],
            );
            let last = half.unwrap().subgroup(&[1]).unwrap();
            assert_members(rank, &parent, last.as_ref(), [&[4], &[3]][part.rank() as usize % 2]);
        }
        check_every_form(&parent, 100);
    });
}

/// All pass one list, then lists that are disjoint, then lists that disagree.
pub fn a_list_of_ranks_makes_a_subgroup(rail: Rail) {
    Job::new(rail, 5).run(|rank| {
        let parent = rank.join();
        let disjoint: &[u32] = [&[4, 0][..], &[1, 3], &[], &[1, 3], &[4, 0]][rank.number as usize];
        for members in [&[3, 0, 2], disjoint] {
            assert_members(rank, &parent, parent.subgroup(members).unwrap().as_ref(), members);
        }
        let result = parent.subgroup(if rank.number == 0 { &[0, 1] } else { &[1, 0] });
        if rank.number < 2 {
            assert_names(&result.err().unwrap(), ErrorKind::Mismatch, &[]);
        }
        rank.meet();
    });
}

/// With all ranks connected, subgroups open no descriptor. They keep their messages apart from their parent's,
/// and work on when it has gone.
pub fn a_subgroup_reuses_and_outlives_its_parent(rail: Rail) {
    Job::new(rail, 4).run(|rank| {
        let parent = rank.join_and_connect();
        check_every_form(&parent, 100);
        rank.settle(&parent);
        let (before, same) = (open_descriptors(), twin(&parent));
        let reversed = parent.subgroup(&[3, 2, 1, 0]).unwrap().unwrap();
        assert_members(rank, &parent, Some(&reversed), &[3, 2, 1, 0]);
        let sends = [(&parent, 1u8), (&same, 2)]
            .map(|(group, byte)| group.start_send(vec![byte], rank.next(), 7));
        for (group, byte) in [(&same, 2u8), (&parent, 1)] {
            let (result, found) = group.start_recv(vec![0u8], rank.previous(), 7).wait();
            assert_eq!((result.unwrap().bytes, found[0]), (1, byte));
        }
        sends.into_iter().for_each(|send| send.wait().0.unwrap());
        assert_eq!(open_descriptors(), before);
        parent.leave();
        same.leave();
        check_every_form(&reversed, rail.scaled(100 * KIB));
        check_every_form(&twin(&reversed), 100);
    });
}
