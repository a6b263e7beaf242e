//! Collects the ranks' cards, and hands out the table of their seats. Its work grows with their number.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use fishplate_transport::{Domain, Error, ErrorKind, ListenComm, Result, SendComm};
use rustix::process::{Resource, getrlimit};

use super::RANKS_MAX;
use super::answer::{
    ANSWER_TAG, Answer, Briefing, CARD_TAG, Load, Relative, TABLE_TAG, children_of, encode,
    parent_of,
};
use super::card::{Card, loads_of};
use super::membership::Seat;
use super::vigil::Vigil;
use super::waiter::Waiter;
use crate::algorithm::Overrides;

/// How often the ranks that have come are checked for deaths.
const ROLL_CALL_PERIOD: Duration = Duration::from_millis(200);
const NAMES_MAX: usize = 16;

pub(super) struct Registry<'a> {
    domain: &'a Domain,
    waiter: &'a Waiter,
    /// Follows the list of missing ranks.
    advice: String,
    /// 0 until the first card has come.
    size: u32,
    /// With the number of each one's connection. A rank that serves as the registry has none.
    members: BTreeMap<u32, (Card, Option<u32>)>,
    connections: BTreeMap<u32, SendComm>,
    absent: BTreeSet<u32>,
    /// Absent again, since they gave up. They are not to blame while others have never come.
    withdrawn: BTreeSet<u32>,
}

impl<'a> Registry<'a> {
    pub fn new(domain: &'a Domain, waiter: &'a Waiter, advice: String) -> Self {
        let (members, connections, absent, withdrawn) = Default::default();
        Self { domain, waiter, advice, size: 0, members, connections, absent, withdrawn }
    }

    /// Runs until the group has formed. `own` is the card of rank 0, if that does so itself. `close` stops
    /// whatever else leads ranks to the listener, before any of them can start its next join.
    pub fn serve(
        mut self,
        listener: &ListenComm,
        own: Option<Card>,
        close: impl FnOnce(),
    ) -> Result<(Load, Arc<[Seat]>)> {
        own.map_or(Ok(()), |card| self.enrol(card, None))?;
        let collected = self.collect(listener, own.map(|card| card.rank));
        listener.close();
        close();
        let cards: Vec<Card> = self.members.values().map(|(card, _)| *card).collect();
        if let Err(error) = collected.and_then(|()| check_overrides(&cards)) {
            self.connections.values().for_each(|comm| tell(comm, Err(&error)));
            return Err(error);
        }
        Ok(self.hand_out(&cards))
    }

    fn collect(&mut self, listener: &ListenComm, own_rank: Option<u32>) -> Result<()> {
        let mut vigil = Vigil::new(own_rank, self.domain.settings());
        let mut next_roll_call = Instant::now() + ROLL_CALL_PERIOD;
        let mut request = listener.start_recv(vec![Card::zeroed()], CARD_TAG);
        loop {
            if self.is_complete() || Instant::now() >= next_roll_call {
                self.call_roll()?;
                self.check_descriptors()?;
                next_roll_call = Instant::now() + ROLL_CALL_PERIOD;
            }
            if self.is_complete() {
                return Ok(());
            }
            vigil.look(|| self.facts())?;
            self.waiter.will_wait_for(request.canceller());
            let next_look = vigil.next_look();
            let until = if self.size == 0 { next_look } else { next_look.min(next_roll_call) };
            if !request.test_until(until) {
                continue;
            }
            let (result, cards) = request.wait();
            let card = cards[0];
            request = listener.start_recv(cards, CARD_TAG);
            let received = match result {
                Ok(received) => received,
                Err(error) if error.kind() == ErrorKind::Cancelled => {
                    return Err(Error::new(error.kind(), "rank 0 cancelled the join"));
                }
                Err(_) => continue,
            };
            while let Some(comm) = listener.try_accept()? {
                self.connections.insert(comm.id(), comm.replies());
            }
            let Some(comm) = self.connections.get(&received.from) else { continue };
            if received.bytes != size_of::<Card>() {
                tell(comm, Ok(&Answer::Waiting(self.facts())));
                continue;
            }
            // A unique id may be made long before it is used.
            if self.size == 0 {
                vigil = Vigil::new(own_rank, self.domain.settings());
            }
            if let Err(error) = self.enrol(card, Some(received.from)) {
                self.connections.remove(&received.from).inspect(|comm| tell(comm, Err(&error)));
            }
        }
    }

    fn is_complete(&self) -> bool {
        self.size > 0 && self.members.len() == self.size as usize
    }

    fn enrol(&mut self, card: Card, connection: Option<u32>) -> Result<()> {
        let Card { rank, size: theirs, .. } = card;
        let size = if self.size == 0 { theirs.min(RANKS_MAX) } else { self.size };
        let mismatch = |message: String| Err(Error::new(ErrorKind::Mismatch, message));
        if size != theirs || rank >= size {
            return mismatch(format!(
                "rank {rank} expects {theirs} ranks, but the group has {size}"
            ));
        }
        if let Some((holder, line)) = self.members.get(&rank)
            && self.end_of(*line).is_none()
        {
            let process = holder.process;
            return mismatch(format!(
                "rank {rank} has joined already, from another process ({process})"
            ));
        }
        if std::mem::replace(&mut self.size, size) == 0 {
            self.absent = (0..size).collect();
        }
        self.absent.remove(&rank);
        self.withdrawn.remove(&rank);
        if let Some((_, Some(earlier))) = self.members.insert(rank, (card, connection)) {
            self.connections.remove(&earlier);
        }
        Ok(())
    }

    /// Why a member's connection has ended, if it has.
    fn end_of(&self, connection: Option<u32>) -> Option<Error> {
        let comm = self.connections.get(&connection?)?;
        comm.engine().drive(|driver| driver.channel_error(comm.channel()).cloned())
    }

    /// A rank that has given up leaves its number to the next that asks. One that has died ends the join.
    fn call_roll(&mut self) -> Result<()> {
        let end = |(rank, (_, line)): (&u32, &(_, Option<u32>))| {
            Some((*rank, *line, self.end_of(*line)?))
        };
        for (rank, line, cause) in Vec::from_iter(self.members.iter().filter_map(end)) {
            if cause.kind() != ErrorKind::Closed {
                let message = format!("rank {rank} was lost while the group formed: {cause}");
                return Err(Error::new(ErrorKind::PeerFailed, message));
            }
            self.members.remove(&rank);
            self.withdrawn.insert(rank);
            line.and_then(|line| self.connections.remove(&line));
        }
        Ok(())
    }

    /// Without this, the ranks that cannot be accepted would seem never to have come.
    fn check_descriptors(&self) -> Result<()> {
        /// Fewer than a domain has, so that no join is refused that could succeed.
        const OTHERS: usize = 8;
        let on_shm =
            self.connections.values().filter(|comm| comm.rail().is_some_and(|it| it == "shm"));
        // Those take two each.
        let needed = (self.size as usize + on_shm.count() + OTHERS) as u64;
        match getrlimit(Resource::Nofile).current.filter(|limit| *limit < needed) {
            Some(limit) if !self.is_complete() => Err(Error::new(
                ErrorKind::System,
                format_args!(
                    "rank 0 or the maker of the unique id needs over {needed} descriptors for {} ranks; \
                     the limit on open files (ulimit -n) is {limit}",
                    self.size
                ),
            )),
            _ => Ok(()),
        }
    }

    fn facts(&self) -> String {
        let (ranks, what) = match self.absent.is_empty() {
            true => (&self.withdrawn, "came and gave up"),
            false => (&self.absent, "did not join"),
        };
        let (count, size, advice) = (ranks.len(), self.size, &self.advice);
        format!("{count} of {size} ranks {what}: {}{advice}", names_of(ranks.iter()))
    }

    fn hand_out(&self, cards: &[Card]) -> (Load, Arc<[Seat]>) {
        let seats: Arc<[Seat]> = cards.iter().map(|card| card.seat).collect();
        let loads = loads_of(cards);
        let load_of = |card: &Card| loads[card.rank as usize];
        let relative = |rank: u32| {
            let Card { seat, relay_context, .. } = &cards[rank as usize];
            Relative { address: seat.address, rank, context: *relay_context }
        };
        let deadline = self.domain.settings().deadline();
        // A rank of this process comes last: once it has joined, the process may exit.
        for is_ours in [false, true] {
            let mut tables = Vec::new();
            for (card, line) in self.members.values() {
                let comm = line.and_then(|line| self.connections.get(&line));
                let Some(comm) = comm.filter(|_| (card.process == std::process::id()) == is_ours)
                else {
                    continue;
                };
                let ranks =
                    parent_of(card.rank).into_iter().chain(children_of(card.rank, self.size));
                let briefing =
                    Briefing { load: load_of(card), relatives: ranks.map(relative).collect() };
                tell(comm, Ok(&Answer::Formed(briefing)));
                if parent_of(card.rank).is_none() {
                    tables.push(comm.start_send(seats.clone(), TABLE_TAG).with_deadline(deadline));
                }
            }
            // If a rank has died meanwhile, the others find out when they need it.
            tables.into_iter().for_each(|table| drop(self.waiter.wait(table)));
        }
        (load_of(&cards[0]), seats)
    }
}

/// The first few of `ranks`.
pub(crate) fn names_of<'a>(ranks: impl ExactSizeIterator<Item = &'a u32>) -> String {
    let more = if ranks.len() > NAMES_MAX { ", ..." } else { "" };
    Vec::from_iter(ranks.take(NAMES_MAX).map(|rank| format!("rank {rank}"))).join(", ") + more
}

/// An answer is short, and so does not wait for its receive.
fn tell(comm: &SendComm, answer: Result<&Answer, &Error>) {
    let _ = comm.send(&encode(answer), ANSWER_TAG);
}

pub(crate) fn check_overrides(cards: &[Card]) -> Result<()> {
    let Some(other) = cards.iter().find(|card| card.overrides != cards[0].overrides) else {
        return Ok(());
    };
    let (name, first, theirs) = (Overrides::VARIABLE, cards[0].overrides, other.overrides);
    let message = format!("{name} is {first} on rank 0, and {theirs} on rank {}", other.rank);
    Err(Error::new(ErrorKind::Mismatch, message))
}
