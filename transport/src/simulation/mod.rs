//! Many ranks in one thread, on a network that a seed decides. It is for tests, and changes freely.
//!
//! Each rank is a real [`Driver`], with the real protocol, on a simulated rail. Time is virtual, and a rank
//! gets a turn only when something has happened to it. The same seed and calls give the same run.

mod agenda;
#[cfg(test)]
mod comm_tests;
pub mod fuzzing;
mod links;
mod network;
mod paths;
#[cfg(test)]
mod rail_tests;
mod rails;
#[cfg(test)]
mod tests;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use agenda::{Agenda, Event, Time, nanoseconds};
use bytemuck::Zeroable;
pub use fastrand::Rng;
use links::Wire;
pub use network::{Counters, Framing, LinkFigures, Network};
pub use rails::{BondFigures, RailFigures, rail_name};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::control::{self, Command};
use crate::engine::Driver;
use crate::links::Rails;
use crate::os::poller::Poller;
use crate::protocol::Protocol;
use crate::rail::shm::{Heap, Shm};
use crate::rail::simulated::Simulated;
use crate::rail::{self, LinkId, PeerId};
use crate::settings::variable;
use crate::{Address, Result, Settings};

/// A rank that makes progress this often in one turn would do so for ever.
const ROUNDS_MAX: u32 = 10_000_000;
const TICK: Duration = Duration::from_millis(5);

/// The seed that tests start from: `FISHPLATE_TEST_SEED`, or 1.
pub fn test_seed() -> Result<u64> {
    Ok(variable("FISHPLATE_TEST_SEED", str::parse)?.unwrap_or(1))
}

/// Where a rank of any simulation is reached. Every credential is let in.
pub fn address_of(rank: u32) -> Address {
    let mut address = Address::zeroed();
    address.id = rank.into();
    address
}

fn name_of(rank: u32) -> String {
    format!("simulated process {rank}")
}

/// Ranks, the network between them, and the time. It takes three descriptors, however many ranks it has.
///
/// Its methods panic if they are given a rank that it does not have.
pub struct Simulation {
    network: Network,
    hosts: Vec<u32>,
    ranks: Vec<Rank>,
    agenda: Agenda,
    /// By host.
    egress_free_at: FxHashMap<u32, Time>,
    cuts: FxHashSet<(u32, u32)>,
    /// What the ranks ask of their control threads. It is emptied after each use of a driver.
    commands: mpsc::Receiver<Command>,
    /// What the protocol is told for time 0.
    epoch: Instant,
    /// Those of `on_rails`. Without any, two ranks have one link, whose loss is final.
    rails: Vec<rails::Rail>,
    handshakes_to_spoil: u32,
    random: Rng,
}

struct Rank {
    driver: Driver,
    /// By link.
    wires: Vec<Wire>,
    awaits_turn: bool,
    is_dead: bool,
    /// Until then it is suspended.
    resumes_at: Time,
    /// When all that it has been given to send to other hosts will have left, and all that is for it will have come.
    card_free_at: Time,
    intake_free_at: Time,
}

impl Rank {
    fn rail(&mut self) -> &mut Simulated {
        self.driver.rails.network.simulated.as_mut().expect("every rank has the simulated rail")
    }
}

impl Simulation {
    /// One rank for each entry of `hosts`, which says where it runs. The ranks have the default timeout.
    pub fn new(hosts: &[u32], network: Network, seed: u64) -> Result<Self> {
        let mut random = Rng::with_seed(seed);
        let agenda = Agenda::new(network.jitter, random.fork());
        let (heap, poller) = (Arc::new(Heap::new()?), Arc::new(Poller::new()?));
        let (mailbox, commands) = control::mailbox()?;
        let epoch = Instant::now();
        let new_rank = |_| {
            let rails = rail::Network {
                simulated: Some(Box::new(Simulated::new(random.fork(), epoch))),
                ..rail::Network::without_devices(poller.clone())
            };
            let rails = Rails::new(Shm::new(heap.clone(), poller.clone()), rails, poller.clone());
            // With its own id, a driver would reach itself over real shared memory.
            let own_id = u64::MAX;
            let protocol = Protocol::new(Settings::default().timeout);
            let driver = Driver::new(protocol, rails, mailbox.clone(), own_id);
            Rank {
                driver,
                wires: Vec::new(),
                awaits_turn: false,
                is_dead: false,
                resumes_at: 0,
                card_free_at: 0,
                intake_free_at: 0,
            }
        };
        Ok(Self {
            network,
            hosts: hosts.to_vec(),
            ranks: hosts.iter().map(new_rank).collect(),
            agenda,
            egress_free_at: FxHashMap::default(),
            cuts: FxHashSet::default(),
            commands,
            epoch,
            rails: Vec::new(),
            handshakes_to_spoil: 0,
            random,
        })
    }

    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.agenda.now)
    }

    /// The virtual time, in the form that deadlines take.
    pub fn now(&self) -> Instant {
        self.epoch + self.elapsed()
    }

    /// A hash of all that has happened, and when.
    pub fn trace(&self) -> u64 {
        self.agenda.trace()
    }

    /// What a rank has sent since this was last asked.
    pub fn take_sent(&mut self, rank: u32) -> Counters {
        std::mem::take(&mut self.rank(rank).rail().sent)
    }

    /// What a rank has received since this was last asked.
    pub fn take_received(&mut self, rank: u32) -> Counters {
        std::mem::take(&mut self.rank(rank).rail().received)
    }

    /// Runs `action` on a rank now, and gives the rank a turn soon.
    pub fn drive<R>(&mut self, rank: u32, action: impl FnOnce(&mut Driver) -> R) -> R {
        self.rank(rank).rail().now = self.now();
        let result = action(&mut self.rank(rank).driver);
        self.collect_from(rank);
        self.wake(rank);
        result
    }

    /// Runs until nothing is in flight and no rank has anything to do. It does not wait for deadlines.
    ///
    /// `step` is called in each round of a rank's progress, as a [`Task`](crate::raw::Task) would be, and
    /// returns whether anything moved.
    pub fn run(&mut self, mut step: impl FnMut(u32, &mut Driver) -> bool) {
        self.run_until(Time::MAX, &mut step);
    }

    /// As [`run`](Self::run), for exactly `duration`. A deadline or a timeout is noticed up to 5 ms late, as
    /// it is when a control thread looks in.
    pub fn run_for(&mut self, duration: Duration, mut step: impl FnMut(u32, &mut Driver) -> bool) {
        let end = self.agenda.now + nanoseconds(duration);
        while self.agenda.now < end {
            let now = self.now();
            for rank in 0..self.ranks.len() as u32 {
                if self.rank(rank).driver.next_deadline().is_some_and(|due| due <= now) {
                    self.wake(rank);
                }
            }
            let tick_end = end.min(self.agenda.now + nanoseconds(TICK));
            self.run_until(tick_end, &mut step);
            self.agenda.now = tick_end;
        }
    }

    /// The last rank's driver, for use without the simulation.
    pub(crate) fn into_driver(mut self) -> Option<Driver> {
        self.ranks.pop().map(|rank| rank.driver)
    }

    fn rank(&mut self, rank: u32) -> &mut Rank {
        &mut self.ranks[rank as usize]
    }

    fn run_until(&mut self, limit: Time, step: &mut impl FnMut(u32, &mut Driver) -> bool) {
        while let Some(event) = self.agenda.advance(limit) {
            match event {
                Event::Turn { rank } | Event::Attachment { rank, .. }
                    if self.rank(rank).resumes_at > self.agenda.now =>
                {
                    self.agenda.add(self.ranks[rank as usize].resumes_at, event);
                }
                Event::Turn { rank } => self.handle_turn(rank, step),
                Event::Completion { rank, link } => self.handle_completion(rank, link),
                Event::Impatience { rank, link } => self.handle_impatience(rank, LinkId(link)),
                Event::Attempt { rank, rail } => self.handle_attempt(rank, rail),
                Event::Attachment { rank, link } => self.handle_attachment(rank, LinkId(link)),
                Event::Landing { rank, link } => self.handle_landing(rank, LinkId(link)),
                Event::Answer { rank, peer, dialled } => {
                    self.handle_answer(rank, PeerId(peer), dialled);
                }
            }
        }
    }

    fn wake(&mut self, rank: u32) {
        if !std::mem::replace(&mut self.rank(rank).awaits_turn, true) {
            self.agenda.add(self.agenda.now, Event::Turn { rank });
        }
    }

    fn handle_turn(&mut self, rank: u32, step: &mut impl FnMut(u32, &mut Driver) -> bool) {
        let now = self.now();
        self.rank(rank).rail().now = now;
        let Rank { driver, awaits_turn, is_dead: false, .. } = self.rank(rank) else { return };
        *awaits_turn = false;
        driver.handle_time(now);
        let rests = (0..ROUNDS_MAX).any(|_| !(driver.poll() | step(rank, driver) | driver.flush()));
        assert!(rests, "rank {rank} makes progress without end");
        assert!(!driver.poll(), "rank {rank} would have slept with work to do");
        self.collect_from(rank);
    }

    /// Puts on the agenda what a rank has sent and whom it has dialled.
    fn collect_from(&mut self, rank: u32) {
        self.time_departures(rank);
        while let Ok(command) = self.commands.try_recv() {
            match command {
                Command::Dial { peer, addresses } => {
                    let delay = nanoseconds(self.network.connect_time);
                    self.dial(rank, peer, addresses[0].0.id as u32, delay);
                }
                Command::RestorePath(loss) if !self.rails.is_empty() => {
                    self.handle_loss(rank, loss)
                }
                Command::RestorePath(loss) => {
                    self.rank(rank).driver.handle_peer_gone(loss.peer);
                    self.wake(rank);
                }
                _ => {}
            }
        }
    }
}
