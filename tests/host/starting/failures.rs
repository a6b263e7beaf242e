//! A join that cannot succeed says why, on every rank that waits.

use std::time::{Duration, Instant};

use fishplate::{Domain, ErrorKind, Group, Settings};

use super::{check_all_have, domain_with_timeout, failure_of};
use crate::common::errors::assert_names;
use crate::common::scenarios::joining::at_root;
use crate::common::{Job, Rail, Rank, own_log};

/// Joins as one of a group too large to form, and returns once the registry is known to have us.
fn start_waiting(rank: &Rank, size: u32) -> fishplate::Joining {
    let twice = [rank.domain(), rank.domain()];
    let [one, other] = twice.map(|it| Group::start_join(&it, at_root(rank.number, size)).unwrap());
    // Of two claims to one number, the later is refused.
    crate::common::sleep_until(|| one.test() || other.test());
    let (refused, waiting) = if one.test() { (one, other) } else { (other, one) };
    assert!(refused.wait().is_err());
    waiting
}

#[test]
fn a_rank_that_dies_while_joining_is_named() {
    for (rail, victim) in [(Rail::Shm, 0), (Rail::Shm, 2), (Rail::Tcp, 0), (Rail::Tcp, 2)] {
        Job::new(rail, 3).run(|rank| {
            let joining = start_waiting(rank, 4);
            rank.meet();
            if rank.number == victim {
                rank.die();
            }
            let start = Instant::now();
            let error = joining.wait().err().unwrap();
            assert_names(
                &error,
                ErrorKind::PeerFailed,
                &[&format!("rank {victim} was lost"), "process"],
            );
            assert!(start.elapsed() < Duration::from_secs(5));
        });
    }
}

/// Rank 1 runs out of patience before rank 0 does. It learns who is missing all the same, and is not blamed later.
#[test]
fn a_rank_that_times_out_first_knows_who_is_missing() {
    Job::new(Rail::Chosen, 2).run(|rank| {
        let domain = domain_with_timeout([4, 2][rank.number as usize]);
        rank.meet();
        let error = failure_of(&domain, at_root(rank.number, 4));
        assert_names(&error, ErrorKind::TimedOut, &["2 of 4 ranks did not join: rank 2, rank 3"]);
    });
}

#[test]
fn a_root_that_never_listens_is_named() {
    Job::new(Rail::Chosen, 1).run(|_| {
        let error = failure_of(&domain_with_timeout(1), at_root(1, 2));
        let root = std::env::var("FISHPLATE_ROOT").unwrap();
        assert_names(&error, ErrorKind::TimedOut, &["rank 0 cannot be reached", &root, "refused"]);
    });
}

#[test]
fn a_job_too_large_for_rank_0s_descriptors_fails_at_once() {
    Job::new(Rail::Chosen, 1).wrapped_in(&["prlimit", "--nofile=1024"]).run(|rank| {
        let error = failure_of(&rank.domain(), at_root(0, 2000));
        assert_names(&error, ErrorKind::System, &["2000 ranks", "ulimit -n", "1024"]);
    });
}

/// Job B comes while rank 0 of job A waits at the port. Once A has formed, B can have it.
#[test]
fn two_jobs_on_one_port_never_mix() {
    Job::new(Rail::Chosen, 4).run(|process| {
        let (job, rank) = (process.number / 2, process.number % 2);
        let mut settings = Settings::from_env().unwrap();
        settings.job = Some(["A", "B"][job as usize].to_owned());
        let domain = Domain::new(settings).unwrap();
        let mut first = (process.number == 0).then(|| {
            let joining = Group::start_join(&domain, at_root(0, 2)).unwrap();
            let root = std::env::var("FISHPLATE_ROOT").unwrap();
            crate::common::sleep_until(|| std::net::TcpStream::connect(&root).is_ok());
            joining
        });
        process.meet();
        if job == 1 {
            let (error, root) =
                (failure_of(&domain, at_root(rank, 2)), std::env::var("FISHPLATE_ROOT").unwrap());
            let (kind, cause) =
                [(ErrorKind::System, "in use"), (ErrorKind::Refused, "another job")][rank as usize];
            assert_names(&error, kind, &["job \"B\"", &root, cause]);
        }
        for turn in 0..2 {
            process.meet();
            if turn == job {
                let joining = first
                    .take()
                    .unwrap_or_else(|| Group::start_join(&domain, at_root(rank, 2)).unwrap());
                check_all_have(&joining.wait().unwrap(), job);
            }
        }
    });
}

/// Ranks 0 and 1 wait for rank 2, and a rank of another job for its root.
#[test]
#[ignore = "it waits for over a minute"]
fn soak_every_waiting_rank_warns_once() {
    Job::new(Rail::Chosen, 3).time_limit(Duration::from_secs(120)).run(|rank| {
        let (_port, nowhere) = crate::common::reserve_port();
        let (rendezvous, facts) = match rank.number {
            2 => (
                fishplate::Rendezvous::at_root(nowhere.to_string(), 2, 3),
                "rank 0 cannot be reached",
            ),
            number => (at_root(number, 3), "1 of 3 ranks did not join: rank 2"),
        };
        let error = failure_of(&domain_with_timeout(65), rendezvous);
        assert_names(&error, ErrorKind::TimedOut, &[facts]);
        let text = own_log();
        let warnings = Vec::from_iter(text.lines().filter(|line| line.contains("warning")));
        assert!(
            matches!(warnings[..], [only] if only.contains(facts) && only.contains("60s")),
            "{text}"
        );
    });
}
