//! Messages between two ranks, with every byte and every buffer checked.

use std::collections::VecDeque;
use std::time::Duration;

use bytemuck::Zeroable;

use super::MILLISECOND;
use crate::raw::{ChannelId, Driver, Label, RequestId, Route, Source};
use crate::simulation::{Rng, Simulation, address_of, rail_name};
use crate::{Counters, Credential, Error, ErrorKind, Span};

/// What lies in a buffer that is not lent. No message holds either.
const UNSENT: u8 = 0xee;
const UNWRITTEN: u8 = 0xdd;
const BOUNDARY: usize = 128;
const PATTERN_BYTES: usize = 1 << 20;

/// All buffers. They stay allocated, so that a late access does no harm and can be seen. Many runs share them.
pub(super) struct Memory {
    pattern: Vec<u8>,
    /// For sends and for receives.
    arenas: [Vec<u8>; 2],
    /// How much of each has ever been filled.
    ready: [usize; 2],
}

impl Memory {
    pub fn new() -> Self {
        let mut pattern = vec![0; PATTERN_BYTES];
        Rng::with_seed(0).fill(&mut pattern);
        pattern.iter_mut().for_each(|byte| *byte &= 0x7f);
        Self { pattern, arenas: [(); 2].map(|()| Vec::with_capacity(512 << 20)), ready: [0; 2] }
    }
}

/// The messages from one rank with one tag, which match in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lane {
    pub from: u32,
    /// The size of its receives, which is also its tag.
    pub capacity: usize,
}

struct Transfer {
    lane: Lane,
    is_send: bool,
    request: RequestId,
    buffer: Span,
    may_be_cancelled: bool,
    /// Which send it was or has received.
    outcome: Option<Result<usize, Error>>,
}

impl Transfer {
    fn rank(&self) -> u32 {
        if self.is_send { self.lane.from } else { 1 - self.lane.from }
    }

    fn is_cancelled(&self) -> bool {
        self.may_be_cancelled
            && matches!(&self.outcome, Some(Err(error)) if error.kind() == ErrorKind::Cancelled)
    }
}

pub(super) struct Traffic<'a> {
    pub simulation: Simulation,
    memory: &'a mut Memory,
    used: [usize; 2],
    channels: [ChannelId; 2],
    transfers: Vec<Transfer>,
    /// Each lane with how many more sends than receives it has had, cancelled ones aside.
    surpluses: Vec<(Lane, isize)>,
    /// When the last transfer ended.
    pub ended_at: Duration,
    /// Whether errors are left to `errors`.
    pub may_fail: bool,
}

/// Calls `check` with each part of the buffer of the send `number`, and what belongs there.
fn for_contents(pattern: &[u8], number: usize, buffer: Span, check: impl Fn(&mut [u8], &[u8])) {
    // An odd length keeps a stripe in the wrong place from looking right.
    let contents = &pattern[number * 131 % 65_536 * 2 + 1..];
    bytes_of(buffer)
        .chunks_mut(contents.len())
        .for_each(|part| check(part, &contents[..part.len()]));
}

fn bytes_of<'a>(buffer: Span) -> &'a mut [u8] {
    // SAFETY: it is a filled part of an arena, which no request has now.
    unsafe { std::slice::from_raw_parts_mut(buffer.at, buffer.len) }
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
        let (used, transfers, surpluses, ended_at, may_fail) = Default::default();
        Self { simulation, memory, used, channels, transfers, surpluses, ended_at, may_fail }
    }

    /// A buffer that starts on a boundary, with a gap behind it.
    fn allocate(&mut self, is_send: bool, len: usize) -> Span {
        let (side, filler) = if is_send { (0, UNSENT) } else { (1, UNWRITTEN) };
        let (arena, ready) = (&mut self.memory.arenas[side], &mut self.memory.ready[side]);
        let all = Span { at: arena.as_mut_ptr(), len: arena.capacity() };
        let (start, used) = (self.used[side], &mut self.used[side]);
        *used += (len + 1).next_multiple_of(BOUNDARY);
        assert!(*used <= all.len, "the test needs more memory");
        let fresh = all.part(0, *used).after(*ready);
        // SAFETY: it lies within the arena, and has not been lent yet.
        unsafe { fresh.at.write_bytes(filler, fresh.len) };
        *ready += fresh.len;
        all.part(start, len)
    }

    /// Starts a send and returns its number, unless its rank is not running.
    pub fn send(&mut self, lane: Lane, bytes: usize) -> Option<usize> {
        self.start(lane, true, bytes)
    }

    /// The same for a receive.
    pub fn receive(&mut self, lane: Lane) -> Option<usize> {
        self.start(lane, false, lane.capacity)
    }

    /// Starts both ends of a message that fills its lane.
    pub fn pass(&mut self, lane: Lane) {
        self.receive(lane);
        self.send(lane, lane.capacity);
    }

    fn start(&mut self, lane: Lane, is_send: bool, bytes: usize) -> Option<usize> {
        let rank = if is_send { lane.from } else { 1 - lane.from };
        self.simulation.is_running(rank).then_some(())?;
        let (number, buffer) = (self.transfers.len(), self.allocate(is_send, bytes));
        if is_send {
            for_contents(&self.memory.pattern, number, buffer, <[u8]>::copy_from_slice);
        }
        let (channel, tag) = (self.channels[rank as usize], lane.capacity as u64);
        let request = self.simulation.drive(rank, |driver| {
            // SAFETY: the arenas outlive the simulation.
            let request = unsafe {
                match is_send {
                    true => driver.send(channel, Label { tag, note: number as u32 }, buffer),
                    false => driver.recv(Source::Channel(channel), tag, buffer),
                }
            };
            driver.set_cookie(request, number);
            driver.protocol.await_callback(request).unwrap();
            request
        });
        let (may_be_cancelled, outcome) = (false, None);
        self.transfers.push(Transfer { lane, is_send, request, buffer, may_be_cancelled, outcome });
        count(&mut self.surpluses, lane, if is_send { 1 } else { -1 });
        Some(number)
    }

    /// Cancels one of the transfers that have not ended.
    pub fn cancel_any(&mut self, random: &mut Rng) {
        let pending: Vec<_> = self.transfers.iter_mut().filter(|it| it.outcome.is_none()).collect();
        if let Some(it) = random.choice(pending).filter(|it| self.simulation.is_running(it.rank()))
        {
            it.may_be_cancelled = true;
            self.simulation.drive(it.rank(), |driver| driver.cancel(it.request));
        }
    }

    /// Starts the missing end of each message. Returns whether there was any.
    pub fn match_all(&mut self) -> bool {
        let unmatched: Vec<_> = self.surpluses.iter().copied().filter(|(_, it)| *it != 0).collect();
        for &(lane, surplus) in &unmatched {
            for _ in 0..surplus.abs() {
                self.start(lane, surplus < 0, lane.capacity);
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
                let Transfer { lane, is_send, mut buffer, .. } = transfers[number];
                let outcome = completion.result.map(|received| {
                    if is_send {
                        return number;
                    }
                    let send = received.note() as usize;
                    assert_eq!(received.bytes, transfers[send].buffer.len, "send {send}");
                    buffer.len = received.bytes;
                    for_contents(&memory.pattern, send, buffer, |got, sent| {
                        assert!(got == sent, "receive {number} has the wrong bytes");
                    });
                    send
                });
                bytes_of(buffer).fill(if is_send { UNSENT } else { UNWRITTEN });
                transfers[number].outcome = Some(outcome);
                if transfers[number].is_cancelled() {
                    count(surpluses, lane, if is_send { -1 } else { 1 });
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
        pending.map(|(number, it)| (number, it.rank()))
    }

    pub fn errors(&self, rank: u32) -> impl Iterator<Item = &Error> {
        let own = self.transfers.iter().filter(move |it| it.rank() == rank && !it.is_cancelled());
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
        for it in self.transfers.iter().filter(|it| it.outcome.is_none()) {
            bytes_of(it.buffer).fill(if it.is_send { UNSENT } else { UNWRITTEN });
        }
        let received = bytes_of(Span { at: self.memory.arenas[1].as_mut_ptr(), len: self.used[1] });
        let is_clean = |part: &[u8]| *part == [UNWRITTEN; 4096][..part.len()];
        assert!(received.chunks(4096).all(is_clean), "memory that no receive had was written");
    }

    /// The receives of a lane have got its sends, in order and once each.
    fn check_order(&self) {
        for (lane, _) in &self.surpluses {
            let live = self.transfers.iter().enumerate();
            let live = live.filter(|(_, it)| it.lane == *lane && !it.is_cancelled());
            let (mut sends, receives): (VecDeque<_>, _) = live.partition(|(_, it)| it.is_send);
            for (number, receive) in receives {
                let due = sends.pop_front().map(|(send, _)| send);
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
        let sends: Vec<_> =
            self.transfers.iter().filter(|it| it.is_send).map(|it| it.buffer).collect();
        for rank in 0..2 {
            for stripe in self.simulation.rank(rank).rail().stripes.iter().flatten() {
                let send = sends[sends.partition_point(|send| send.at <= stripe.at) - 1];
                let end = stripe.at.addr() + stripe.len - send.at.addr();
                assert!(end == send.len || end % BOUNDARY == 0, "a message was cut at {end}");
            }
        }
    }
}

fn count(surpluses: &mut Vec<(Lane, isize)>, lane: Lane, change: isize) {
    match surpluses.iter_mut().find(|(other, _)| *other == lane) {
        Some((_, surplus)) => *surplus += change,
        None => surpluses.push((lane, change)),
    }
}
