//! Rounds of messages and allreduces, of which every byte is checked.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use fishplate::{Error, Group, Op, Result};

use super::accesses::Accesses;
use super::{Site, Watch};
use crate::common::data::{GUARD, KIB, assert_pattern, assert_untouched, fill, scramble};
use crate::common::sleep_until;

/// Rounds that run on another thread.
#[derive(Default)]
pub struct Traffic {
    should_stop: AtomicBool,
    rounds: AtomicU64,
    longest_round: Mutex<Duration>,
}

impl Traffic {
    /// Joins, and runs `script` while rounds go on. They must all succeed.
    pub fn beside(site: &Site, script: impl FnOnce(&Self, &Watch)) {
        Self::on(&site.join(), site, script);
    }

    pub fn on(group: &Group, site: &Site, script: impl FnOnce(&Self, &Watch)) {
        let traffic = Self::default();
        std::thread::scope(|scope| {
            scope.spawn(|| traffic.run(group, site).unwrap());
            traffic.longest_stall();
            script(&traffic, &Watch::new(site, group));
            site.meet();
            traffic.should_stop.store(true, SeqCst);
        });
    }

    /// Runs `script` while rounds go on, and returns the error that ends them.
    pub fn until_error(site: &Site, script: impl FnOnce(&Watch)) -> Error {
        let (group, traffic) = (site.join(), Self::default());
        std::thread::scope(|scope| {
            let rounds = scope.spawn(|| traffic.run(&group, site).unwrap_err());
            script(&Watch::new(site, &group));
            rounds.join().unwrap()
        })
    }

    /// Waits for a whole new round, and returns the longest since the last call.
    pub fn longest_stall(&self) -> Duration {
        let rounds = self.rounds.load(SeqCst);
        sleep_until(|| self.rounds.load(SeqCst) >= rounds + 2);
        std::mem::take(&mut self.longest_round.lock().unwrap())
    }

    fn run(&self, group: &Group, site: &Site) -> Result<()> {
        let long_bytes = if site.is_emulated { 256 * KIB } else { 1024 * KIB };
        let mut messages = Messages::new([8, 3000, long_bytes + 77, 100, 70_000, 0, 1]);
        let accesses = site.is_one_sided.then(|| Accesses::new(group, site.peer(), long_bytes));
        let mut accesses = accesses.transpose()?;
        for round in 0.. {
            let start = Instant::now();
            let count = if let Some(accesses) = &mut accesses {
                accesses.exchange(group, site.peer(), round)?;
                1
            } else {
                messages.exchange(group, site.peer(), round)?;
                [1, 1000, long_bytes / 4 + 3][round as usize % 3]
            };
            if allreduce(group, count, round, self.should_stop.load(SeqCst))? {
                break;
            }
            let mut longest_round = self.longest_round.lock().unwrap();
            *longest_round = start.elapsed().max(*longest_round);
            self.rounds.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}

/// They share a tag, so one that is lost, repeated or overtaken shows.
struct Messages {
    sources: Vec<Vec<u8>>,
    targets: Vec<Vec<u8>>,
}

impl Messages {
    fn new(lengths: impl IntoIterator<Item = usize>) -> Self {
        let sources: Vec<_> = lengths.into_iter().map(|bytes| vec![GUARD; bytes]).collect();
        Self { targets: sources.clone(), sources }
    }

    fn exchange(&mut self, group: &Group, peer: u32, round: u64) -> Result<()> {
        let seed = |sender: u32, index: u64| round << 16 | index << 8 | u64::from(sender);
        let start = |(mut source, index): (Vec<u8>, u64)| {
            fill(&mut source, seed(group.rank(), index));
            group.start_send(source, peer, 0)
        };
        let sends: Vec<_> = self.sources.drain(..).zip(0..).map(start).collect();
        for (target, index) in self.targets.iter_mut().zip(0..) {
            // A late write from a failed rail would show here.
            assert_untouched(target);
            assert_eq!(group.recv(target, peer, 0)?.bytes, target.len());
            assert_pattern(target, seed(peer, index));
            target.fill(GUARD);
        }
        for send in sends {
            let (result, mut source) = send.wait();
            result?;
            // And here, at the peer, a second reading of a buffer that was handed back.
            source.fill(GUARD);
            self.sources.push(source);
        }
        Ok(())
    }
}

/// Sums `count` elements, and says whether any rank wants to stop.
fn allreduce(group: &Group, count: usize, round: u64, wants_to_stop: bool) -> Result<bool> {
    let term = |index: usize| scramble(round << 32 | index as u64) as u32 >> 8;
    let terms = (0..count).map(|index| term(index) * (group.rank() + 1));
    let mut data: Vec<_> = terms.chain([u32::from(wants_to_stop)]).collect();
    group.allreduce(&mut data, Op::Sum)?;
    let weight: u32 = (1..=group.size()).sum();
    let wrong = (0..count).find(|&index| data[index] != term(index) * weight);
    assert_eq!(wrong, None, "the allreduce of {count} elements in round {round}");
    Ok(data[count] != 0)
}
