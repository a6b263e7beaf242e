//! Keeps every rank linked to the next and the previous that have not left.
//!
//! So each death has a witness and word of it reaches all ranks, whatever else they are connected to. Word of ranks
//! that have left goes round too, since nothing else tells them from dead ones once they refuse a connection.

use std::ops::Range;
use std::time::{Duration, Instant};

use fishplate_transport::raw::{ChannelId, ContextId, Driver};
use fishplate_transport::{ErrorKind, Result};

use super::memo::Note;
use crate::Group;
use crate::join::{Waiter, start_recv, start_send};

/// Ranks mostly leave together, and then closing their gaps is work for nothing.
const HEALING_DELAY: Duration = Duration::from_millis(100);
/// Collectives count their tags up from 1. Neighbours on a board use this one to set that up instead.
const GREETING_TAG: u64 = 0;

pub(super) struct Ring {
    rank: u32,
    has_left: Box<[bool]>,
    /// Of those, the ones that our neighbours have yet to be told of.
    untold: Vec<u32>,
    /// Upwards and downwards. Our own rank once we are the last.
    neighbours: [u32; 2],
    heal_at: Option<Instant>,
}

impl Ring {
    fn new(rank: u32, size: u32) -> Self {
        Self {
            rank,
            has_left: vec![false; size as usize].into(),
            untold: Vec::new(),
            neighbours: [(rank + 1) % size, (rank + size - 1) % size],
            heal_at: None,
        }
    }

    pub fn has_left(&self, rank: u32) -> bool {
        self.has_left.get(rank as usize) == Some(&true)
    }

    pub fn handle_departures(
        &mut self,
        driver: &mut Driver,
        channels: &[ChannelId],
        ranks: Range<u32>,
    ) {
        for rank in ranks.start..ranks.end.min(channels.len() as u32) {
            if rank != self.rank && !std::mem::replace(&mut self.has_left[rank as usize], true) {
                driver.presume_left(channels[rank as usize]);
                self.untold.push(rank);
            }
        }
    }

    pub fn attend(
        &mut self,
        driver: &mut Driver,
        channels: &[ChannelId],
        context: ContextId,
        now: Instant,
    ) {
        if driver.casualty(context).is_some() {
            return;
        }
        self.pass_departures_on(driver, channels, now);
        if self.heal_at.take_if(|time| *time <= now).is_some() {
            for rank in self.neighbours.into_iter().filter(|rank| *rank != self.rank) {
                driver.connect(channels[rank as usize]);
            }
        }
        self.heal_at.into_iter().for_each(|time| driver.attend_by(time));
    }

    /// Moves past the neighbours that are gone, and tells those that remain what they may not know.
    pub fn pass_departures_on(
        &mut self,
        driver: &mut Driver,
        channels: &[ChannelId],
        now: Instant,
    ) {
        let (size, before) = (channels.len() as u32, self.neighbours);
        for (side, step) in [1, size - 1].into_iter().enumerate() {
            while self.neighbours[side] != self.rank {
                let rank = self.neighbours[side];
                let channel = channels[rank as usize];
                match driver.channel_error(channel).map(|error| error.kind()) {
                    Some(ErrorKind::Closed) if driver.farewell(channel) == Some(0) => {
                        self.handle_departures(driver, channels, rank..rank + 1)
                    }
                    // The group has been closed here.
                    Some(ErrorKind::Cancelled) => return,
                    None if !self.has_left(rank) => break,
                    _ => {}
                }
                self.neighbours[side] = (rank + step) % size;
            }
        }
        self.untold.sort_unstable();
        for (neighbour, before) in self.neighbours.into_iter().zip(before) {
            let channel = channels[neighbour as usize];
            if neighbour == self.rank {
                continue;
            } else if neighbour == before {
                tell(driver, channel, &self.untold);
            } else {
                tell(driver, channel, &Vec::from_iter((0..size).filter(|it| self.has_left(*it))));
                self.heal_at.get_or_insert(now + HEALING_DELAY);
            }
        }
        self.untold.clear();
    }
}

/// `ranks` ascend.
fn tell(driver: &mut Driver, channel: ChannelId, ranks: &[u32]) {
    for run in ranks.chunk_by(|rank, next| rank + 1 == *next) {
        driver.send_memo(channel, Note::Left(run[0]..run[0] + run.len() as u32).to_memo());
    }
}

/// Links a new group's rank to its neighbours, unless they are among `on_board`. No rank can leave before it has
/// heard from both, so one that is not there is dead. That is left for the group's calls to report.
pub(crate) fn greet_neighbours(group: &Group, on_board: &[u32], waiter: &Waiter) -> Result<()> {
    if on_board.len().max(1) == group.size() as usize {
        return Ok(());
    }
    let (engine, ring) = (group.engine(), Ring::new(group.rank, group.size()));
    let mut ranks = Vec::from(ring.neighbours);
    ranks.dedup();
    ranks.retain(|rank| !on_board.contains(rank));
    let channels: Vec<_> = group.runner.with(|runner, driver| {
        if let Some(watch) = &mut runner.watch {
            watch.ring = Some(ring);
        }
        ranks.iter().map(|rank| runner.roster.channel(driver, *rank)).collect()
    });
    let greet = |channel: &ChannelId| start_send(engine, *channel, GREETING_TAG, vec![0u8]);
    let sends = Vec::from_iter(channels.iter().map(greet));
    for ((rank, channel), send) in ranks.into_iter().zip(channels).zip(sends) {
        let heard =
            waiter.wait_on(engine, channel, start_recv::<u8>(engine, channel, GREETING_TAG, 1));
        let Err(error) = heard.and_then(|_| waiter.wait_on(engine, channel, send)) else {
            continue;
        };
        match error.kind() {
            ErrorKind::PeerFailed => engine.drive(|driver| {
                driver.declare_casualty(group.channels[rank as usize], error);
                driver.flush();
            }),
            ErrorKind::Closed | ErrorKind::Refused => {}
            _ => return Err(error),
        }
    }
    Ok(())
}
