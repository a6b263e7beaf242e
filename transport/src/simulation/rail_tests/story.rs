//! A run in which a seed decides the rails, the traffic, and a few episodes of trouble.

use std::time::Duration;

use super::memory::Memory;
use super::traffic::{Lane, Traffic};
use super::{MICROSECOND, MILLISECOND, SECOND};
use crate::ErrorKind;
use crate::bond::{OUTAGE_TIME, PATHS_MAX};
use crate::raw::Direction;
use crate::simulation::{
    BondFigures, Framing, LinkFigures, RailFigures, Rng, Simulation, rail_name,
};

/// A path is tried for twice a second, and some handshakes are spoilt.
const MENDING_TIME: Duration = Duration::from_secs(4);
/// For the ranks to tell each other of the paths that they have closed.
const SETTLING_TIME: Duration = Duration::from_millis(100);

pub(super) struct Story<'a> {
    traffic: Traffic<'a>,
    rails: Vec<RailFigures>,
    /// Of the lanes.
    capacities: [usize; 3],
    random: Rng,
}

fn one_of<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).expect("there are some")
}

/// Below `2^bits`, with each order of magnitude as likely as another.
fn any_scale(random: &mut Rng, bits: u32) -> u32 {
    let bits = random.u32(..=bits);
    random.u32(..1 << bits)
}

fn random_rail(random: &mut Rng, is_direct: bool) -> RailFigures {
    let window_bytes = one_of(random, [1, 20_000, 1 << 20, 1 << 20]);
    let data_bytes_max = random.usize(2_000..if is_direct { 9_000 } else { 100_000 });
    // Whatever the rail, all that is sent at once takes well under the second that a failover may.
    let latency_bits = if window_bytes < 1 << 20 { 5 } else { 11 };
    RailFigures {
        link: LinkFigures {
            latency: MICROSECOND * (1 + any_scale(random, latency_bits)),
            bytes_per_second: 50e6 * f64::from(1 + any_scale(random, 9)),
        },
        framing: Framing {
            eager_bytes_max: match is_direct {
                true => data_bytes_max,
                false => one_of(random, [24, 700, 5_000, 5_000, 200_000]),
            },
            data_bytes_max,
            head_bytes: if is_direct { 0 } else { one_of(random, [0, 100, 3_000]) },
            window_bytes,
            borrowed_percent: one_of(random, [30, 70, 100]),
            cuts_max: random.u32(1..4),
        },
        write_bytes_max: if is_direct { one_of(random, [10_000, 1 << 30]) } else { 0 },
        unregistered_percent: one_of(random, [0, 0, 20]),
        patience: MILLISECOND * if is_direct { one_of(random, [70, 550, 550]) } else { 1400 },
    }
}

impl<'a> Story<'a> {
    /// Returns a hash of all that happened.
    pub fn tell(seed: u64, memory: &'a mut Memory) -> u64 {
        let mut story = Self::new(seed, memory);
        if story.random.bool() {
            story.stir();
        }
        for _ in 0..story.random.u32(1..=3) {
            story.settle();
            match story.random.u8(..10) {
                0..3 => story.stir(),
                3..7 if story.rails.len() > 1 => story.lose_some_rails(),
                3..8 => story.lose_all_rails(),
                _ => story.suspend_a_rank(),
            }
        }
        story.settle();
        match story.random.u8(..32) {
            0..4 => story.kill_a_rank(),
            4 => story.lose_all_rails_for_good(),
            _ => {}
        }
        let trace = story.traffic.simulation.trace();
        story.traffic.check();
        trace
    }

    fn new(seed: u64, memory: &'a mut Memory) -> Self {
        let mut random = Rng::with_seed(seed);
        let many = random.usize(5..=PATHS_MAX);
        let count = one_of(&mut random, [1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, many]);
        let direct_percent = one_of(&mut random, [0, 50, 100]);
        let new_rail = |_| {
            let is_direct = random.u8(..100) < direct_percent;
            random_rail(&mut random, is_direct)
        };
        let rails: Vec<_> = (0..count).map(new_rail).collect();
        let capacities = [40, random.usize(100..6_000), random.usize(20_000..150_000)];
        let longest = |it: &RailFigures| {
            it.framing.eager_bytes_max.min(capacities[2]).max(it.framing.head_bytes)
        };
        let bond = BondFigures {
            jitter: Duration::from_nanos(100 << random.u32(..8)),
            kept_bytes: rails.iter().map(longest).fold(32, usize::max)
                + 32
                + any_scale(&mut random, 18) as usize,
            first_count: u16::MAX - any_scale(&mut random, 9) as u16,
        };
        let traffic = Traffic::new(Simulation::on_rails(&rails, bond, seed).unwrap(), memory);
        Self { traffic, rails, capacities, random }
    }

    fn any_rail(&mut self) -> usize {
        self.random.usize(..self.rails.len())
    }

    /// Lets up to `2^bits` microseconds pass.
    fn pause(&mut self, bits: u32) {
        self.traffic.run_for(MICROSECOND * any_scale(&mut self.random, bits));
    }

    /// Starts a few reads, writes and messages, some with only one end, and lets them get some of the way.
    fn start_messages(&mut self) {
        let Self { traffic, random, capacities, .. } = self;
        for _ in 0..random.u32(1..=4) {
            let lane = Lane { from: random.u32(..2), capacity: one_of(random, *capacities) };
            // A long burst uses up the credit.
            let burst = match random.u8(..40) {
                _ if lane.capacity == capacities[2] => 1,
                0 => 150,
                _ => random.u32(1..6),
            };
            if random.u8(..5) == 0 {
                let direction = one_of(random, [Direction::Read, Direction::Write]);
                traffic.access(lane.from, direction, random.usize(..=lane.capacity));
                continue;
            }
            let (sends, receives) = (random.u8(..8) > 0, random.u8(..4) > 0);
            for _ in 0..burst {
                let bytes = random.usize(..=lane.capacity);
                receives.then(|| traffic.receive(lane));
                sends.then(|| traffic.send(lane, bytes));
            }
        }
        self.pause(11);
    }

    fn break_rail(&mut self, rail: usize) {
        let simulation = &mut self.traffic.simulation;
        match self.random.u8(..4) {
            0 => simulation.reset_rail(rail),
            1 => simulation.silence_rail(rail, self.random.u32(..2)),
            _ => (0..2).for_each(|from| simulation.silence_rail(rail, from)),
        }
    }

    fn await_ranks(&mut self) {
        let both_run = |it: &mut Traffic<'_>| (0..2).all(|rank| it.simulation.is_running(rank));
        self.traffic.run_until(SECOND, "a suspended rank", both_run);
    }

    /// Mends everything. All must then arrive, every rail must return, and each move must have been counted once.
    fn settle(&mut self) {
        for (rail, figures) in self.rails.iter().enumerate() {
            self.traffic.simulation.restore_rail(rail);
            self.traffic.simulation.set_rail_speed(rail, figures.link.bytes_per_second);
        }
        self.await_ranks();
        self.traffic.finish(MENDING_TIME);
        loop {
            let lost = self.links_lost();
            self.traffic.await_rails(MENDING_TIME);
            self.traffic.run_for(SETTLING_TIME);
            if lost == self.links_lost() {
                break;
            }
        }
        let counted =
            self.for_all_rails(|traffic, rank, rail| traffic.counters(rank, rail).failovers);
        assert_eq!(counted, self.links_lost(), "the count of failovers is wrong");
        self.traffic.simulation.spoil_handshakes(0);
    }

    fn for_all_rails(&mut self, count: fn(&mut Traffic<'_>, u32, usize) -> u64) -> Vec<[u64; 2]> {
        let rails = 0..self.rails.len();
        rails.map(|rail| [0, 1].map(|rank| count(&mut self.traffic, rank, rail))).collect()
    }

    fn links_lost(&mut self) -> Vec<[u64; 2]> {
        self.for_all_rails(|traffic, rank, rail| traffic.simulation.links_lost(rank, rail))
    }

    /// Anything, in any order. It is over before a cancelled request would give its peer up.
    fn stir(&mut self) {
        let end = self.traffic.simulation.elapsed() + 3 * SECOND / 2;
        self.traffic.simulation.spoil_handshakes(self.random.u32(..3));
        for _ in 0..self.random.u32(5..25) {
            let (rail, rank) = (self.any_rail(), self.random.u32(..2));
            let simulation = &mut self.traffic.simulation;
            match self.random.u8(..20) {
                _ if simulation.elapsed() > end => break,
                0..7 => self.start_messages(),
                7..9 => self.traffic.cancel_any(&mut self.random),
                9..11 => simulation.reset_rail(rail),
                11..13 => self.break_rail(rail),
                13 => simulation.restore_rail(rail),
                14 => {
                    let speed = self.rails[rail].link.bytes_per_second;
                    simulation.set_rail_speed(rail, speed / f64::from(self.random.u32(1..20)));
                }
                15 => simulation.suspend(rank, MICROSECOND * any_scale(&mut self.random, 19)),
                16..18 => self.traffic.run_for(MILLISECOND * self.random.u32(..600)),
                _ => self.pause(16),
            }
        }
    }

    /// While one rail is left, all work moves within a second, and only the broken rails are blamed.
    fn lose_some_rails(&mut self) {
        let (mut lost, spared) = (self.links_lost(), self.any_rail());
        let broken: Vec<_> = (0..self.rails.len())
            .filter(|rail| *rail != spared && self.random.u8(..4) > 0)
            .collect();
        self.start_messages();
        // What piles up meanwhile is then reported out of step with the failure.
        if self.random.u8(..4) == 0 {
            self.traffic.simulation.suspend(self.random.u32(..2), MILLISECOND);
            self.pause(9);
        }
        broken.iter().for_each(|rail| self.break_rail(*rail));
        self.pause(11);
        self.start_messages();
        self.await_ranks();
        self.traffic.match_all();
        // A rank that keeps talking must not hide that nothing reaches it.
        let chatter = Lane { from: self.random.u32(..2), capacity: 8 };
        let (chatters, started) = (self.random.bool(), self.traffic.started());
        self.traffic.run_until(SECOND, "the work to move", |traffic| {
            chatters.then(|| traffic.pass(chatter));
            traffic.pending().all(|(number, _)| number >= started)
        });
        self.start_messages();
        self.settle();
        for (rail, now) in self.links_lost().into_iter().enumerate() {
            if broken.contains(&rail) && now != lost[rail] {
                lost[rail] = lost[rail].map(|count| count + 1);
            }
            assert_eq!(now, lost[rail], "on rail {rail}, with {broken:?} broken");
        }
    }

    fn lose_all_rails(&mut self) {
        self.start_messages();
        (0..self.rails.len()).for_each(|rail| self.break_rail(rail));
        self.traffic.simulation.spoil_handshakes(self.random.u32(..3));
        self.start_messages();
        self.traffic.run_for(MILLISECOND * any_scale(&mut self.random, 10) * 12);
    }

    /// A rank that is only busy causes no failover.
    fn suspend_a_rank(&mut self) {
        let (lost, duration) = (self.links_lost(), MILLISECOND * self.random.u32(500..4_000));
        self.start_messages();
        self.traffic.simulation.suspend(self.random.u32(..2), duration);
        self.start_messages();
        self.traffic.run_for(duration);
        self.settle();
        assert_eq!(self.links_lost(), lost, "a busy rank was taken for a broken rail");
    }

    fn kill_a_rank(&mut self) {
        let (victim, rail) = (self.random.u32(..2), self.any_rail());
        self.start_messages();
        if self.random.bool() {
            self.traffic.simulation.reset_rail(rail);
            self.pause(12);
        }
        self.traffic.simulation.kill(victim);
        self.await_failure(1 - victim, SECOND);
    }

    fn lose_all_rails_for_good(&mut self) {
        self.start_messages();
        for rail in 0..self.rails.len() {
            (0..2).for_each(|from| self.traffic.simulation.silence_rail(rail, from));
        }
        let rank = self.random.u32(..2);
        let message = self.await_failure(rank, OUTAGE_TIME + 5 * SECOND);
        assert!((0..self.rails.len()).all(|it| message.contains(&rail_name(it))), "{message}");
    }

    /// All of a rank's transfers end within `limit`, and name the other rank if they fail. Returns an error's text.
    fn await_failure(&mut self, rank: u32, limit: Duration) -> String {
        self.traffic.may_fail = true;
        self.traffic.send(Lane { from: rank, capacity: 7 }, 7);
        self.traffic.receive(Lane { from: 1 - rank, capacity: 7 });
        self.traffic.run_until(limit, "the failure", |it| it.pending().all(|(_, on)| on != rank));
        // What is still on its way must not reach the buffers.
        (0..self.rails.len()).for_each(|rail| self.traffic.simulation.restore_rail(rail));
        self.traffic.run_for(SETTLING_TIME);
        for error in self.traffic.errors(rank) {
            assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
            assert!(error.to_string().starts_with(&format!("rank {} ", 1 - rank)), "{error}");
        }
        self.traffic.errors(rank).next().expect("a receive had no send").to_string()
    }
}
