//! One process of a job, as its part of the test sees it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fishplate::{Domain, Group, Op};

use super::Rail;
use super::noticeboard::{Noticeboard, sleep_until};

pub struct Rank {
    pub number: u32,
    pub size: u32,
    pub rail: Rail,
    pub board: &'static Noticeboard,
    meetings: AtomicU64,
}

impl Rank {
    pub(super) fn new(number: u32, size: u32, rail: Rail, board: &'static Noticeboard) -> Self {
        Self { number, size, rail, board, meetings: AtomicU64::new(0) }
    }

    /// Joins the job's group, and checks that the rail to both neighbours is the one meant.
    pub fn join(&self) -> Group {
        const GREETING_TAG: u64 = 0x6865_6c6c_6f00;
        let group = Group::join().unwrap();
        assert_eq!((group.rank(), group.size()), (self.number, self.size));
        if self.size > 1 {
            let greeting = group.start_send(vec![self.number], self.next(), GREETING_TAG);
            group.recv(&mut [0u32], self.previous(), GREETING_TAG).unwrap();
            greeting.wait().0.unwrap();
            for peer in [self.next(), self.previous()] {
                self.rail.between(self.number, peer).assert_is(group.rail_to(peer));
            }
            self.meet();
        }
        group
    }

    /// Joins, and connects to every rank.
    pub fn join_and_connect(&self) -> Group {
        let group = self.join();
        let greetings: Vec<_> =
            (0..self.size).map(|peer| group.start_send(vec![0u8], peer, 0)).collect();
        (0..self.size).for_each(|peer| _ = group.recv(&mut [0u8], peer, 0).unwrap());
        greetings.into_iter().for_each(|greeting| greeting.wait().0.unwrap());
        group
    }

    /// Waits until the connection to the registry has ended, which it does in the background.
    pub fn settle(&self, group: &Group) {
        self.meet();
        std::thread::sleep(Duration::from_millis(if self.rail.is_emulated() { 1000 } else { 200 }));
        group.engine().progress();
        self.meet();
    }

    /// A domain with the job's settings.
    pub fn domain(&self) -> Domain {
        Domain::from_env().unwrap()
    }

    pub fn next(&self) -> u32 {
        (self.number + 1) % self.size
    }

    pub fn previous(&self) -> u32 {
        (self.number + self.size - 1) % self.size
    }

    /// A barrier that makes no call to the library.
    pub fn meet(&self) {
        let arrivals = (self.meetings.fetch_add(1, SeqCst) + 1) * u64::from(self.size);
        self.board.meetings.fetch_add(1, SeqCst);
        sleep_until(|| self.board.meetings.load(SeqCst) >= arrivals);
    }

    /// Ends this rank by SIGKILL. The job does not count that as a failure.
    pub fn die(&self) -> ! {
        self.mark_finished();
        super::children::die()
    }

    pub(super) fn mark_finished(&self) {
        self.board.finished.fetch_or(1 << self.number, SeqCst);
    }
}

/// What this rank has written to its standard error, which is a file.
pub fn own_log() -> String {
    std::fs::read_to_string("/proc/self/fd/2").unwrap()
}

/// How many ranks of `group` pass true. All of them call it.
pub fn ranks_where(group: &Group, holds_here: bool) -> u32 {
    let mut count = [u32::from(holds_here)];
    group.allreduce(&mut count, Op::Sum).unwrap();
    count[0]
}
