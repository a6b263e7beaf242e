//! Decides how long to wait for a clique that this process has had before.
//!
//! A process that is late looks just like one that will never come. So an ask finds out where the others stand
//! with the old clique. If all left it at the same point, they are as free to be late as the first time. If
//! not, the ask is in *doubt* until all of them are asking too, and may stay so only for the grace.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use fishplate_transport::{Error, ErrorKind, Result};

use super::standing::{Position, Standing, StandingAddress, Ticket};
use crate::UniqueId;
use fishplate_transport::raw::lock;

/// Each costs a connection. In a larger clique a process asks those that follow it in the list, so a refusal
/// reaches the rest from one asker to the next.
const OTHERS_MAX: usize = 32;
/// The longest time between two looks at the others.
pub(super) const PAUSE_MAX: Duration = Duration::from_millis(250);
/// A server has the grace to answer in, within these bounds.
const ANSWER_TIME_MIN: Duration = Duration::from_secs(2);
const ANSWER_TIME_MAX: Duration = Duration::from_secs(3600);

const NO_ID: [u8; UniqueId::BYTES] = [0; UniqueId::BYTES];

/// A process of a clique, named by one of its devices.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct OtherProcess {
    pub device: u64,
    pub address: StandingAddress,
}

/// What a process knows of the last clique of a list.
pub(super) struct LastClique {
    ticket: Ticket,
    others: Mutex<Vec<OtherProcess>>,
}

impl LastClique {
    /// `ranks` starts with a rank of this process, and goes round the list.
    pub fn new(ticket: Ticket, ranks: impl Iterator<Item = OtherProcess>) -> Self {
        let mut processes = BTreeSet::new();
        let others = ranks
            .filter(|other| processes.insert(bytemuck::bytes_of(&other.address).to_vec()))
            .skip(1);
        Self { ticket, others: Mutex::new(others.take(OTHERS_MAX).collect()) }
    }

    pub fn note_collectives(&self, collectives: u64) {
        self.catch_up(Position { collectives, asks: 0 });
    }

    pub fn note_ask(&self) {
        self.ticket.update(|standing| standing.position.asks += 1);
    }

    pub fn note_drop(&self) {
        self.ticket.update(|standing| standing.has_dropped = 1);
    }

    fn catch_up(&self, position: Position) {
        self.ticket.update(|standing| standing.position = standing.position.max(position));
    }
}

/// One ask for the next clique. The others see this process as asking for as long as it lives.
pub(super) struct RepeatAsk<'a> {
    last_clique: &'a LastClique,
    grace: Duration,
    others: Vec<OtherProcess>,
    /// Ours before this ask, and the furthest of anybody's.
    start: Position,
    furthest: Position,
    unique_id: [u8; UniqueId::BYTES],
    doubt: Option<Doubt>,
    /// By their devices: the processes that could be asking and are not, and those that have ended.
    awaited: Vec<u64>,
    ended: Vec<u64>,
}

struct Doubt {
    since: Instant,
    cause: String,
}

impl<'a> RepeatAsk<'a> {
    pub fn begin(last_clique: &'a LastClique, grace: Duration) -> Self {
        let before = last_clique.ticket.update(|standing| {
            let before = *standing;
            standing.position.asks += 1;
            (standing.is_asking, standing.unique_id) = (1, NO_ID);
            before
        });
        let doubt = (before.has_dropped == 0).then(|| Doubt {
            since: Instant::now(),
            cause: "this process still held the old one".to_owned(),
        });
        Self {
            last_clique,
            grace,
            others: lock(&last_clique.others).clone(),
            start: before.position,
            furthest: before.position,
            unique_id: NO_ID,
            doubt,
            awaited: Vec::new(),
            ended: Vec::new(),
        }
    }

    /// Comes before the callback, which may itself wait for the others, and could not be interrupted.
    pub fn await_askers(&mut self) -> Result<()> {
        let mut pause = Duration::from_micros(200);
        self.check()?;
        while self.doubt.is_some() && !self.awaited.is_empty() {
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(PAUSE_MAX);
            self.check()?;
        }
        // What doubt is left is over a process that has ended, and the callback may be what replaces it.
        self.doubt = None;
        Ok(())
    }

    pub fn note_unique_id(&mut self, unique_id: UniqueId) {
        self.unique_id = unique_id.to_bytes();
        self.last_clique.ticket.update(|standing| standing.unique_id = self.unique_id);
    }

    /// Finds out where the others stand, and fails if they have been in doubt for too long.
    pub fn check(&mut self) -> Result<()> {
        let since = Instant::now();
        let addresses: Vec<_> = self.others.iter().map(|other| other.address).collect();
        let deadline = since + self.grace.clamp(ANSWER_TIME_MIN, ANSWER_TIME_MAX);
        let answers = self.last_clique.ticket.ask_around(&addresses, deadline);
        (self.awaited, self.ended) = Default::default();
        for (index, answer) in answers.into_iter().enumerate() {
            let device = self.others[index].device;
            if let Some(what) = self.judge(device, answer) {
                let cause = format!("the process of device {device} {what}");
                self.doubt.get_or_insert(Doubt { since, cause });
            }
        }
        if self.awaited.is_empty() && self.ended.is_empty() {
            self.doubt = None;
        }
        match &self.doubt {
            Some(doubt) if doubt.since.elapsed() >= self.grace => Err(self.refusal(doubt)),
            _ => Ok(()),
        }
    }

    /// Takes one answer in, and says why it raises doubt, if it does.
    fn judge(&mut self, device: u64, answer: Result<Option<Standing>>) -> Option<&'static str> {
        let standing = match answer {
            Ok(Some(standing)) => standing,
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                self.awaited.push(device);
                return Some("did not answer");
            }
            Ok(None) | Err(_) => {
                self.ended.push(device);
                return Some("has ended, or dropped its cache");
            }
        };
        self.furthest = self.furthest.max(standing.position);
        let ids = [standing.unique_id, self.unique_id];
        if standing.is_asking != 0 && (ids[0] == ids[1] || ids.contains(&NO_ID)) {
            return None;
        }
        self.awaited.push(device);
        if standing.is_asking != 0 {
            return Some("got another unique id");
        }
        if standing.has_dropped == 0 {
            return Some("still held the old one");
        }
        (standing.position > self.start).then_some("has already asked in vain, or used the old one")
    }

    fn refusal(&self, doubt: &Doubt) -> Error {
        let message = format!(
            "{}, and the processes of devices {:?} did not come within {:?}; \
             drop the old clique in all processes, then ask again",
            doubt.cause,
            [&self.awaited[..], &self.ended].concat(),
            self.grace
        );
        Error::new(ErrorKind::TimedOut, message)
    }
}

impl Drop for RepeatAsk<'_> {
    /// This ask has made up for what it saw, so that causes no doubt in the next.
    fn drop(&mut self) {
        self.last_clique.catch_up(self.furthest);
        lock(&self.last_clique.others).retain(|other| !self.ended.contains(&other.device));
        self.last_clique.ticket.update(|standing| standing.is_asking = 0);
    }
}
