//! Messages, reads and writes between two ranks, with every byte and every buffer checked.

use std::array::from_fn;
use std::time::Duration;

use bytemuck::Zeroable;

use super::MILLISECOND;
use super::memory::{BOUNDARY, Memory};
use crate::raw::{Batch, ChannelId, Direction, Driver, Label, RequestId, Route, Source};
use crate::region::Fields;
use crate::simulation::{Rng, Simulation, address_of, rail_name};
use crate::{BatchEntry, Counters, Credential, Error, ErrorKind, Span};

/// The messages from one rank with one tag, which match in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lane {
    pub from: u32,
    /// The size of its receives, which is also its tag.
    pub capacity: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Send(Lane),
    Receive(Lane),
    Access(Direction),
}

struct Transfer {
    rank: u32,
    role: Role,
    request: RequestId,
    /// A send or a receive has only one of them.
    source: Span,
    target: Span,
    may_be_cancelled: bool,
    /// Whose source it has moved.
    outcome: Option<Result<usize, Error>>,
}

impl Transfer {
    fn is_cancelled(&self) -> bool {
        self.may_be_cancelled
            && matches!(&self.outcome, Some(Err(error)) if error.kind() == ErrorKind::Cancelled)
    }
}

pub(super) struct Traffic<'a> {
    pub simulation: Simulation,
    memory: &'a mut Memory,
    channels: [ChannelId; 2],
    transfers: Vec<Transfer>,
    /// Each lane with how many more sends than receives it has had, cancelled ones aside.
    surpluses: Vec<(Lane, isize)>,
    /// When the last transfer ended.
    pub ended_at: Duration,
    /// Whether errors are left to `errors`.
    pub may_fail: bool,
}

impl<'a> Traffic<'a> {
    pub fn new(mut simulation: Simulation, memory: &'a mut Memory) -> Self {
        let contexts = [0, 1].map(|rank| simulation.drive(rank, Driver::open_context));
        let channels = [0, 1].map(|our_rank| {
            let their_rank = 1 - our_rank;
            let [our_context, their_context] =
                [our_rank, their_rank].map(|it| contexts[it as usize]);
            let route = Route { our_context, their_context, our_rank, their_rank };
            simulation.rank(our_rank).rail().stripes = Some(Vec::new());
            simulation.drive(our_rank, |driver| {
                driver.open_channel(&address_of(their_rank), &Credential::zeroed(), route)
            })
        });
        let (transfers, surpluses, ended_at, may_fail) = Default::default();
        Self { simulation, memory, channels, transfers, surpluses, ended_at, may_fail }
    }

    /// Starts a send, unless its rank is not running.
    pub fn send(&mut self, lane: Lane, bytes: usize) {
        self.start(
            lane.from,
            Role::Send(lane),
            [bytes, 0],
            |driver, channel, number, [source, _]| {
                let label = Label { tag: lane.capacity as u64, note: number as u32 };
                // SAFETY: the arenas outlive the simulation.
                unsafe { driver.send(channel, label, source) }
            },
        );
    }

    /// The same for a receive.
    pub fn receive(&mut self, lane: Lane) {
        let (role, tag) = (Role::Receive(lane), lane.capacity as u64);
        self.start(1 - lane.from, role, [0, lane.capacity], |driver, channel, _, [_, target]| {
            // SAFETY: the arenas outlive the simulation.
            unsafe { driver.recv(Source::Channel(channel), tag, target) }
        });
    }

    /// The same for a read or write of all of a new region of the other rank's, which is never withdrawn.
    pub fn access(&mut self, rank: u32, direction: Direction, bytes: usize) {
        let is_read = direction == Direction::Read;
        let region = self.memory.next(usize::from(!is_read), bytes);
        let mut key = Fields::new(address_of(1 - rank).id, region).unwrap();
        let owner = self.simulation.rank(1 - rank);
        // SAFETY: the arenas outlive the simulation.
        key.number = unsafe { owner.driver.protocol.add_region(region, key.ticket()) };
        key.keys = from_fn(|card| owner.rail().register(card as u8, region, key.device_address()));
        let cut = bytes / 3 / BOUNDARY * BOUNDARY;
        let entries = [(cut, bytes - cut), (0, cut)].map(|(offset, len)| BatchEntry {
            local_offset: offset,
            remote_offset: offset,
            len,
        });
        self.start(rank, Role::Access(direction), [bytes; 2], |driver, channel, _, buffers| {
            let (key, whole) = (&key.seal(), buffers[usize::from(is_read)]);
            let batch = Batch { key, direction, whole, entries: &entries, notice: None };
            // SAFETY: the arenas outlive the simulation.
            unsafe { driver.access(channel, &batch, |offset| whole.after(offset)) }
        });
    }

    /// Starts both ends of a message that fills its lane.
    pub fn pass(&mut self, lane: Lane) {
        self.receive(lane);
        self.send(lane, lane.capacity);
    }

    /// `begin` is given the transfer's number, and a source and a target of these lengths.
    fn start(
        &mut self,
        rank: u32,
        role: Role,
        lengths: [usize; 2],
        begin: impl FnOnce(&mut Driver, ChannelId, usize, [Span; 2]) -> RequestId,
    ) {
        if !self.simulation.is_running(rank) {
            return;
        }
        let (number, [source, target]) = (self.transfers.len(), self.memory.lend(lengths));
        self.memory.write_message(number, source);
        let request = self.simulation.drive(rank, |driver| {
            let request = begin(driver, self.channels[rank as usize], number, [source, target]);
            driver.set_cookie(request, number);
            driver.protocol.await_callback(request).unwrap();
            request
        });
        let (may_be_cancelled, outcome) = (false, None);
        self.transfers.push(Transfer {
            rank,
            role,
            request,
            source,
            target,
            may_be_cancelled,
            outcome,
        });
        count(&mut self.surpluses, role, 1);
    }

    /// Cancels one of the transfers that have not ended.
    pub fn cancel_any(&mut self, random: &mut Rng) {
        let pending: Vec<_> = self.transfers.iter_mut().filter(|it| it.outcome.is_none()).collect();
        if let Some(it) = random.choice(pending).filter(|it| self.simulation.is_running(it.rank)) {
            it.may_be_cancelled = true;
            self.simulation.drive(it.rank, |driver| driver.cancel(it.request));
        }
    }

    /// Starts the missing end of each message. Returns whether there was any.
    pub fn match_all(&mut self) -> bool {
        let unmatched: Vec<_> = self.surpluses.iter().copied().filter(|(_, it)| *it != 0).collect();
        for &(lane, surplus) in &unmatched {
            for _ in 0..surplus.abs() {
                if surplus < 0 { self.send(lane, lane.capacity) } else { self.receive(lane) }
            }
        }
        !unmatched.is_empty()
    }

    /// Checks each receive as it ends, and spoils each buffer as soon as it is free.
    pub fn run_for(&mut self, duration: Duration) {
        let Self { simulation, memory, transfers, surpluses, ended_at, may_fail, .. } = self;
        let epoch = simulation.epoch;
        simulation.run_for(duration, |rank, driver| {
            while let Some((_, completion)) = driver.protocol.take_due() {
                let number = completion.cookie;
                let Transfer { role, source, mut target, .. } = transfers[number];
                let outcome = completion.result.map(|received| {
                    let mut origin = number;
                    if let Role::Receive(_) = role {
                        (origin, target.len) = (received.note() as usize, received.bytes);
                        assert_eq!(target.len, transfers[origin].source.len, "send {origin}");
                    }
                    assert!(memory.has_message(origin, target), "{number} has the wrong bytes");
                    origin
                });
                // Only its own rank knows that an access has failed.
                let has_failed =
                    outcome.as_ref().is_err_and(|it| it.kind() != ErrorKind::Cancelled);
                Memory::take_back(match role {
                    Role::Access(Direction::Read) if has_failed => [Span::EMPTY, target],
                    Role::Access(Direction::Write) if has_failed => [source, Span::EMPTY],
                    _ => [source, target],
                });
                transfers[number].outcome = Some(outcome);
                if transfers[number].is_cancelled() {
                    count(surpluses, role, -1);
                } else if let (Some(Err(error)), false) = (&transfers[number].outcome, *may_fail) {
                    panic!("on rank {rank}: {error}");
                }
                *ended_at = driver.rails.network.now() - epoch;
            }
            false
        });
    }

    /// Runs until `is_done`, which must hold within `limit`.
    pub fn run_until(&mut self, limit: Duration, what: &str, is_done: impl Fn(&mut Self) -> bool) {
        let (start, mut step) = (self.simulation.elapsed(), MILLISECOND / 16);
        while !is_done(self) {
            let left = limit.saturating_sub(self.simulation.elapsed() - start);
            assert!(!left.is_zero(), "after {limit:?}, still waiting for {what}");
            self.run_for(step.min(left));
            step = (2 * step).min(20 * MILLISECOND);
        }
    }

    /// Has all messages matched and delivered within `limit`.
    pub fn finish(&mut self, limit: Duration) {
        self.run_until(limit, "the transfers", |it| !it.match_all() && it.pending().count() == 0);
    }

    pub fn started(&self) -> usize {
        self.transfers.len()
    }

    /// The number and the rank of each transfer that has not ended.
    pub fn pending(&self) -> impl Iterator<Item = (usize, u32)> {
        let pending = self.transfers.iter().enumerate().filter(|(_, it)| it.outcome.is_none());
        pending.map(|(number, it)| (number, it.rank))
    }

    pub fn errors(&self, rank: u32) -> impl Iterator<Item = &Error> {
        let own = self.transfers.iter().filter(move |it| it.rank == rank && !it.is_cancelled());
        own.filter_map(|it| it.outcome.as_ref()?.as_ref().err())
    }

    pub fn counters(&mut self, rank: u32, rail: usize) -> Counters {
        let (all, name) = (self.simulation.rank(rank).driver.counters(), rail_name(rail));
        all.into_iter().find(|counters| counters.rail == name).unwrap_or_default()
    }

    /// Waits until both ranks have a path on every rail.
    pub fn await_rails(&mut self, limit: Duration) {
        self.run_until(limit, "the rails", |it| {
            let rails = it.simulation.rails.len();
            let mut ranks = it.simulation.ranks.iter();
            ranks.all(|rank| rank.driver.counters().iter().filter(|it| it.is_up).count() == rails)
        });
    }

    /// Checks all that can be seen only afterwards, and leaves the memory ready for another run.
    pub fn check(mut self) {
        self.check_order();
        self.check_cuts();
        for it in &self.transfers {
            let has_failed = matches!(it.outcome, Some(Err(_))) && !it.is_cancelled();
            if it.outcome.is_none() || (has_failed && it.role == Role::Access(Direction::Write)) {
                Memory::take_back([it.source, it.target]);
            }
        }
        self.memory.check_and_reuse();
    }

    /// The receives of a lane have got its sends, in order and once each.
    fn check_order(&self) {
        for (lane, _) in &self.surpluses {
            let live = |role| {
                let all = self.transfers.iter().enumerate();
                all.filter(move |(_, it)| it.role == role && !it.is_cancelled())
            };
            let mut sends = live(Role::Send(*lane));
            for (number, receive) in live(Role::Receive(*lane)) {
                let due = sends.next().map(|(send, _)| send);
                if let Some(Ok(send)) = receive.outcome {
                    // A cancellation that a failure has cut short may or may not have taken effect.
                    let is_in_doubt = self.may_fail
                        && self
                            .transfers
                            .iter()
                            .any(|it| it.may_be_cancelled && !it.is_cancelled());
                    assert!(Some(send) == due || is_in_doubt, "receive {number} got send {send}");
                }
            }
        }
    }

    fn check_cuts(&mut self) {
        let sends: Vec<_> = self.transfers.iter().map(|it| it.source).collect();
        for rank in 0..2 {
            for stripe in self.simulation.rank(rank).rail().stripes.iter().flatten() {
                let send = sends[sends.partition_point(|send| send.at <= stripe.at) - 1];
                let end = stripe.at.addr() + stripe.len - send.at.addr();
                assert!(end == send.len || end % BOUNDARY == 0, "a message was cut at {end}");
            }
        }
    }
}

fn count(surpluses: &mut Vec<(Lane, isize)>, role: Role, change: isize) {
    let (lane, change) = match role {
        Role::Send(lane) => (lane, change),
        Role::Receive(lane) => (lane, -change),
        Role::Access(_) => return,
    };
    match surpluses.iter_mut().find(|(other, _)| *other == lane) {
        Some((_, surplus)) => *surplus += change,
        None => surpluses.push((lane, change)),
    }
}
