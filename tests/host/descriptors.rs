//! Groups give back their descriptors, and say so when they run out of them.

use fishplate::{ErrorKind, Group, Rendezvous};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::common::calls::twin;
use crate::common::errors::assert_names;
use crate::common::scenarios::allreduce::check_sum;
use crate::common::usage::open_descriptors;
use crate::common::{Job, Rail};

/// Groups are joined, split, used and left. They are on one domain, but for every tenth.
#[test]
fn the_count_stays_flat_over_500_groups() {
    for (rail, groups) in [(Rail::Shm, 500), (Rail::Tcp, 100)] {
        Job::new(rail, 2).run(|rank| {
            let lasting = rank.join();
            let count_after = |groups: usize| {
                for number in 0..groups {
                    let domain =
                        if number % 10 == 0 { rank.domain() } else { lasting.domain().clone() };
                    let group = Group::join_on(&domain, Rendezvous::from_env().unwrap()).unwrap();
                    check_sum(&twin(&group), 10);
                    check_sum(&group, 10);
                }
                rank.settle(&lasting);
                open_descriptors()
            };
            assert_eq!(count_after(2), count_after(groups));
        });
    }
}

/// Rank 1 joins one group after another and keeps them, with room for 16 descriptors.
#[test]
fn the_error_names_the_limit() {
    for rail in [Rail::Shm, Rail::Tcp] {
        Job::new(rail, 2).env("FISHPLATE_TIMEOUT", "1").run(|rank| {
            if rank.number == 1 {
                setrlimit(Resource::Nofile, Rlimit { current: Some(16), maximum: Some(16) })
                    .unwrap();
            }
            let mut groups = Vec::new();
            let error = loop {
                match Group::join().and_then(|group| group.barrier().map(|()| group)) {
                    Ok(group) => groups.push(group),
                    Err(error) => break error,
                }
            };
            if rank.number == 1 {
                assert_names(&error, ErrorKind::System, &["open files", " 16"]);
            }
        });
    }
}
