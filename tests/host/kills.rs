//! Jobs of any size, rail and work, in each of which one rank is killed at a random moment.
//!
//! Every survivor must get an error that names that rank, and its process must end by itself. Some survivors exit at
//! once, which must not put the blame on them. `FISHPLATE_TEST_SEED` gives other jobs.

use std::ops::Range;
use std::time::{Duration, Instant};

use fishplate::{Error, ErrorKind, Group, Result};

use crate::common::calls::{Dice, check_every_form};
use crate::common::data::{Random, scramble, test_seed};
use crate::common::delays::spawn_after;
use crate::common::{Job, Rail, Rank};

#[derive(Clone, Copy, Debug)]
enum Work {
    OneCollective,
    AnyCollectives,
    MessagesRoundARing,
    Splits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Afterwards {
    Exit,
    Leave,
    Shrink,
}

#[derive(Debug)]
struct Scenario {
    seed: u64,
    rail: Rail,
    size: u32,
    victim: u32,
    /// Whether the victim dies during a second join, or about then.
    is_early: bool,
    /// In microseconds, or if it is early in 100,000ths of the time that the first join took.
    delay: u32,
    work: Work,
    length_bits: usize,
    afterwards: Afterwards,
}

impl Scenario {
    fn drawn(seed: u64, job: u64) -> Self {
        let mut random = Random(scramble(seed << 32 | job));
        let (size, is_early) = (2 + random.below(8), job % 5 == 4);
        Self {
            seed: random.0,
            rail: random.pick(&[
                Rail::Shm,
                Rail::Shm,
                Rail::Tcp,
                Rail::TcpWithoutUring,
                Rail::Hosts,
            ]),
            size: size as u32,
            victim: if job.is_multiple_of(3) { 0 } else { random.below(size) as u32 },
            is_early,
            delay: if is_early { 30_000 + random.below(90_000) } else { random.length(16) } as u32,
            work: random.pick(&[
                Work::OneCollective,
                Work::AnyCollectives,
                Work::MessagesRoundARing,
                Work::Splits,
            ]),
            length_bits: random.pick(&[4, 12, 19]),
            // Ranks that have not all joined have nothing to shrink.
            afterwards: random.pick(
                &[Afterwards::Exit, Afterwards::Leave, Afterwards::Shrink]
                    [..3 - usize::from(is_early)],
            ),
        }
    }

    fn work_until_error(&self, rank: &Rank, group: &Group) -> Result<std::convert::Infallible> {
        let mut dice = Dice::new(self.seed >> 8, rank.number);
        let first_form = dice.form();
        for round in 0.. {
            let bytes = dice.plan.length(self.length_bits);
            let form = match self.work {
                Work::OneCollective => first_form,
                Work::AnyCollectives => dice.form(),
                Work::MessagesRoundARing => {
                    let send = group.start_send(vec![0u8; bytes], rank.next(), 0);
                    group.recv(&mut vec![0u8; bytes], rank.previous(), 0)?;
                    send.wait().0?;
                    continue;
                }
                Work::Splits => {
                    group.split(0, 0)?.unwrap().barrier()?;
                    continue;
                }
            };
            let mut trial = dice.trial(group, form, bytes);
            trial.run()?;
            trial.verify();
            // A rank that a permute leaves out depends on nobody.
            if round % 8 == 7 {
                group.barrier()?;
            }
        }
        unreachable!()
    }

    fn check(&self, error: &Error) {
        let (text, name) = (error.to_string(), format!("rank {}", self.victim));
        // A rank that dies before it has been heard of is just one that never came.
        let is_unheard_of = self.is_early && error.kind() == ErrorKind::TimedOut;
        assert!(
            error.kind() == ErrorKind::PeerFailed || is_unheard_of,
            "{:?}: {text}",
            error.kind()
        );
        // After the cause, the text may add that the rank which we needed has ended too.
        let cause =
            text.split("; ").filter(|part| !part.ends_with("has ended too")).collect::<String>();
        assert!(cause.contains(&name), "{text}");
        let is_blamed = |other: u32| {
            other != self.victim
                && [" (", " failed", " has "]
                    .iter()
                    .any(|sequel| cause.contains(&format!("rank {other}{sequel}")))
        };
        assert!(!(0..self.size).any(is_blamed), "{text}");
    }

    fn run_rank(&self, rank: &Rank) {
        rank.meet();
        let (start, first) = (Instant::now(), Group::join().unwrap());
        let delay = match self.is_early {
            true => start.elapsed() * self.delay / 100_000,
            false => Duration::from_micros(self.delay.into()),
        };
        rank.meet();
        let joined = Some(first).filter(|_| !self.is_early);
        rank.meet();
        std::thread::scope(|scope| {
            if rank.number == self.victim {
                spawn_after(scope, delay, || rank.die());
            }
            let group = match joined.map_or_else(Group::join, Ok) {
                Ok(group) => group,
                Err(error) => return self.check(&error),
            };
            let Err(error) = self.work_until_error(rank, &group);
            self.check(&error);
            match self.afterwards {
                Afterwards::Exit => std::mem::forget(group),
                Afterwards::Leave => group.leave(),
                Afterwards::Shrink => {
                    let rest = group.shrink().unwrap();
                    assert_eq!(
                        rest.parent_ranks(),
                        Vec::from_iter((0..self.size).filter(|rank| *rank != self.victim))
                    );
                    check_every_form(&rest, 100);
                }
            }
        });
    }
}

/// Goes on after a job that fails, whose report is printed.
fn run_jobs(jobs: Range<u64>) {
    let seed = test_seed();
    let fails = |job: &u64| {
        let scenario = Scenario::drawn(seed, *job);
        let ranks = Job::new(scenario.rail, scenario.size).time_limit(Duration::from_secs(30));
        let ranks = if scenario.is_early { ranks.env("FISHPLATE_TIMEOUT", "3") } else { ranks };
        let run = std::panic::AssertUnwindSafe(|| ranks.run(|rank| scenario.run_rank(rank)));
        std::panic::catch_unwind(run)
            .inspect_err(|_| println!("that was job {job}: {scenario:?}"))
            .is_err()
    };
    assert_eq!(Vec::from_iter(jobs.filter(fails).take(20)), [0u64; 0]);
}

#[test]
fn every_survivor_names_the_killed_rank() {
    run_jobs(0..10);
}

#[test]
#[ignore = "it takes minutes: `make soak` runs it"]
fn soak_the_first_half_of_a_thousand_jobs() {
    run_jobs(0..500);
}

#[test]
#[ignore = "it takes minutes: `make soak` runs it"]
fn soak_the_second_half_of_a_thousand_jobs() {
    run_jobs(500..1000);
}
