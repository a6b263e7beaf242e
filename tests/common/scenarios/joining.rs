//! Forming a group, and failing to.

use std::time::Duration;

use fishplate::{Domain, ErrorKind, Group, Rendezvous, Settings, UniqueId};

use super::allreduce::check_sum;
use crate::common::{Job, Rail, Rank, sleep_until};

/// An id that the last rank makes and passes round in `note`.
pub fn shared_id(rank: &Rank, note: usize) -> UniqueId {
    if rank.number == rank.size - 1 {
        rank.board.post(note, &UniqueId::new().unwrap().to_bytes());
    }
    UniqueId::from_bytes(&rank.board.read(note)).unwrap()
}

pub fn at_root(rank: u32, size: u32) -> Rendezvous {
    Rendezvous::at_root(std::env::var("FISHPLATE_ROOT").unwrap(), rank, size)
}

/// A unique id is all that ranks need: their own secrets differ.
pub fn a_unique_id_forms_a_group(rail: Rail) {
    for size in [1, 4] {
        Job::new(rail, size).run(|rank| {
            let mut settings = Settings::from_env().unwrap();
            settings.secret = Some(format!("that of rank {}", rank.number));
            let rendezvous = Rendezvous::by_id(shared_id(rank, 0), rank.number, size);
            check_sum(&Group::join_on(&Domain::new(settings).unwrap(), rendezvous).unwrap(), 1000);
        });
    }
}

/// A join that does not block is pending until the last rank comes, and then ends with no further call.
pub fn a_started_join_goes_on_by_itself(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        if rank.number == 0 {
            rank.board.await_count(0, 2);
        }
        let joining = Group::start_join(&rank.domain(), Rendezvous::from_env().unwrap()).unwrap();
        if rank.number > 0 {
            std::thread::sleep(Duration::from_millis(50));
            assert!(!joining.test());
            rank.board.raise(0);
        }
        sleep_until(|| joining.test());
        check_sum(&joining.wait().unwrap(), 1000);
    });
}

/// Each rank in turn starts a join alone and cancels it, early and late. The same domains then form the group.
pub fn a_cancelled_join_can_be_tried_again(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let domain = rank.domain();
        for (lonely, delay_ms) in [(0, 0), (0, 50), (1, 0), (1, 50)] {
            if rank.number == lonely {
                let joining = Group::start_join(&domain, Rendezvous::from_env().unwrap()).unwrap();
                std::thread::sleep(Duration::from_millis(delay_ms));
                joining.cancel();
                let error = joining.wait().err().expect("a rank joined alone");
                assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
            }
            rank.meet();
        }
        check_sum(&Group::join_on(&domain, Rendezvous::from_env().unwrap()).unwrap(), 1000);
    });
}

/// Two processes claim rank 1. The later is refused, and joins as rank 2.
pub fn a_rank_cannot_be_claimed_twice(rail: Rail) {
    Job::new(rail, 3).run(|rank| {
        let domain = rank.domain();
        let group =
            Group::join_on(&domain, at_root(rank.number.min(1), 3)).unwrap_or_else(|error| {
                assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
                assert!(error.to_string().contains("rank 1"), "{error}");
                Group::join_on(&domain, at_root(2, 3)).unwrap()
            });
        check_sum(&group, 1000);
    });
}

/// Rank 1 of three never comes. Both others time out, and name it.
pub fn a_missing_rank_is_named(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        // Only rank 0's patience is short, so that it is what both hear from.
        let mut settings = Settings::from_env().unwrap();
        if rank.number == 0 {
            settings.timeout = Duration::from_secs(if rail.is_emulated() { 15 } else { 3 });
        }
        let domain = Domain::new(settings).unwrap();
        rank.meet();
        let error = Group::join_on(&domain, at_root(2 * rank.number, 3)).err().expect("it formed");
        assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
        assert!(error.to_string().ends_with(": rank 1"), "{error}");
    });
}
