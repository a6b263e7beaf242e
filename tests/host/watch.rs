//! A job that has stalled: its status, the warning, and what the waiting costs.

use std::time::Duration;

use fishplate::{Group, GroupStatus, Op, RankState, Status};

use crate::common::allocations::assert_none_during;
use crate::common::calls::twin;
use crate::common::namespaces::Namespaces;
use crate::common::usage::{open_descriptors, processor_time};
use crate::common::{Job, Rail, own_log};

/// The job's group and its subgroups, once `is_meant` holds for the first.
fn await_status(is_meant: impl Fn(&GroupStatus) -> bool) -> Vec<GroupStatus> {
    loop {
        let Status { groups, silent_processes, .. } = Status::of_this_host().unwrap();
        if is_meant(&groups[0]) {
            assert_eq!(silent_processes, []);
            return groups;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Across hosts, rank 0 is stopped, rank 1 waits in an allreduce and rank 3 for a message. Rank 2 computes, and asks.
#[test]
fn the_status_shows_a_stuck_job() {
    Job::new(Rail::Hosts, 4).run(|rank| {
        let group = rank.join();
        let _subgroup = twin(&group);
        rank.while_stopped(0, || match rank.number {
            2 => {
                let is_waiting =
                    |it: &GroupStatus, rank: usize| it.ranks[rank].stalled_for.is_some();
                let groups = await_status(|it| is_waiting(it, 1) && is_waiting(it, 3));
                let [job, subgroup] = &groups[..] else { panic!("{groups:?}") };
                assert_eq!((job.origin, subgroup.origin), (None, Some(job.id)));
                use RankState::{Computing, NotAnswering, Waiting};
                let states = Vec::from_iter(job.ranks.iter().map(|it| it.state));
                assert_eq!(states, [NotAnswering, Waiting, Computing, Waiting], "{job:?}");
                let [stopped, reducing, own, receiving] = &job.ranks[..] else { unreachable!() };
                assert_eq!((own.process, &own.host), (std::process::id(), &stopped.host));
                assert_eq!(reducing.operation.as_deref(), Some("allreduce(sum of 10 f32)"));
                assert!(!reducing.waits_for.is_empty(), "{reducing:?}");
                assert!(receiving.operation.as_ref().unwrap().contains("tag 7"), "{receiving:?}");
                assert_eq!(receiving.waits_for, [2]);
                let rails = Vec::from_iter(own.rails.iter().map(|rail| &rail.name[..]));
                assert_eq!(rails, ["shm", "tcp:eth0"]);
                assert!(job.obstacle.as_ref().unwrap().contains("rank 0 is not answering"));
                rank.board.raise(0);
            }
            1 => {
                let _request = group.start_allreduce(vec![0f32; 10], Op::Sum);
                rank.board.await_count(0, 1);
            }
            _ => {
                let _request = group.start_recv(vec![0u8], 2, 7);
                rank.board.await_count(0, 1);
            }
        });
    });
}

/// A rank of the test's own job takes on another user, and is then told nothing, not even if it asks by itself.
#[test]
fn the_status_is_only_for_the_same_user() {
    use std::io::{Read, Write};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixStream};

    let namespaces = Namespaces::new("true");
    // Each rank has a user namespace that knows no user, and so cannot tell its own from any other.
    let stranger = ["unshare", "--user"].map(String::from);
    let words = [namespaces.entrance(), stranger.into()].concat();
    let words = Vec::from_iter(words.iter().map(String::as_str));
    Job::new(Rail::Shm, 2).wrapped_in(&words).run(|rank| {
        let group = rank.join();
        rank.settle(&group);
        assert_eq!(Status::of_this_host().unwrap().groups.len(), 0);
        let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
        let name =
            sockets.split(['@', '\n']).find(|it| it.starts_with("fishplate-status-")).unwrap();
        let mut socket =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
        // The question for the list of groups. The rank may have hung up already.
        let _ = socket.write_all(&[4, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(socket.read(&mut [0; 64]).unwrap_or(0), 0);
        rank.meet();
    });
}

/// All ranks but one wait for it. They compare notes, and that takes no memory, no connection and hardly any time.
#[test]
fn a_stall_costs_next_to_nothing() {
    const DELAY: Duration = Duration::from_secs(3);
    Job::new(Rail::Tcp, 12).run(|rank| {
        let group = rank.join();
        group.barrier().unwrap();
        rank.settle(&group);
        let (descriptors, before) = (open_descriptors(), processor_time());
        rank.meet();
        assert_none_during(|| {
            if rank.number == 5 {
                std::thread::sleep(DELAY);
            }
            group.barrier().unwrap();
        });
        let used = processor_time() - before;
        assert!(used < DELAY / 20, "{used:?} of processor time in {DELAY:?}");
        assert_eq!(open_descriptors(), descriptors);
        rank.meet();
    });
}

/// Rank 2 is over a minute late for an allreduce on one group, and for a message on another. The ranks' standard
/// error gets one warning for each, and then all goes on.
#[test]
#[ignore = "takes over a minute"]
fn soak_a_minute_of_stall_is_warned_of_once() {
    Job::new(Rail::Tcp, 5).run(|rank| {
        let group = rank.join();
        let other: Group = twin(&group);
        if rank.number == 2 {
            std::thread::sleep(Duration::from_secs(65));
            other.send(&[0u8], 4, 7).unwrap();
        }
        let sum = group.start_allreduce(vec![0f32; 10], Op::Sum);
        if rank.number == 4 {
            other.recv(&mut [0u8], 2, 7).unwrap();
        }
        sum.wait().0.unwrap();
        let output = own_log();
        for line in output.lines().filter(|line| line.starts_with("fishplate: warning: ")) {
            let is_of_message = line.contains("warning: a receive from rank 2");
            let facts =
                if is_of_message { "no collective called" } else { "last finished collective 1" };
            assert!(line.contains(": rank 2 (process ") && line.contains(facts), "{line}");
            rank.board.raise(is_of_message.into());
        }
        rank.meet();
        assert_eq!([0, 1].map(|counter| rank.board.count(counter)), [1, 1]);
    });
}
