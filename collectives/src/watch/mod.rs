//! Names the rank at fault when a group stalls or fails.
//!
//! A watch does nothing while collectives move. Whoever drives the engine has it attend to a stall, to memos from
//! other watches, which travel over links that exist anyway, and to their questions, which the control thread brings.

mod answering;
mod codec;
mod explanation;
mod findings;
mod inquiry;
mod logbook;
mod memo;
mod question;
mod report;
mod ring;
mod round;
mod stall;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use answering::{Claims, StatusRequest};
use explanation::Explanation;
use fishplate_transport::Error;
use fishplate_transport::raw::{ChannelId, ContextId, Driver, News, RequestId};
use inquiry::{Inquiry, Purpose};
pub(crate) use logbook::Logbook;
use memo::Note;
use question::Diagnosis;
use ring::Ring;
pub(crate) use ring::greet_neighbours;
use round::Directory;
use stall::{OtherStall, Stall};
pub use status::{GroupStatus, RailStatus, RankState, RankStatus, Status};

use crate::call::Summary;
use crate::fault::Fault;
use crate::host::Mark;
use crate::join::Membership;

pub(crate) struct Watch {
    directory: Directory,
    /// The group's channels for messages, which outlast its collectives.
    channels: Box<[ChannelId]>,
    timeout: Duration,
    /// `None` if a board links all ranks.
    ring: Option<Ring>,
    stall: Option<Stall>,
    other_stalls: [Option<OtherStall>; 8],
    /// Another rank has answered our stall in this collective with a difference.
    disputed: Option<u64>,
    /// The last calls of ranks that have left, by sequence number.
    parting_calls: BTreeMap<u32, Vec<(u64, Summary)>>,
    /// As a farewell says it: why another rank has ended the group's collectives.
    pub farewell: Option<u64>,
    diagnosis: Option<Diagnosis>,
    explanation: Option<Explanation>,
    inquiry: Option<Inquiry>,
    claims: Claims,
    status_requests: Vec<StatusRequest>,
    remarks_asked_for: BTreeSet<u32>,
}

/// Where a rank stands with its collectives.
pub(crate) struct Position<'a> {
    pub logbook: &'a Logbook,
    /// How many have begun.
    pub begun: u64,
    /// The last of them has not ended, or has failed.
    pub is_inside: bool,
    /// Its request, if that is pending.
    pub request: Option<RequestId>,
    pub awaited: Awaited,
    pub failure: Option<&'a Error>,
}

/// The first few of the ranks that a collective waits for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Awaited {
    ranks: [u32; 8],
    count: usize,
    pub has_more: bool,
}

impl Awaited {
    pub fn add(&mut self, rank: u32) {
        let Err(place) = self.ranks().binary_search(&rank) else { return };
        if self.count == self.ranks.len() {
            self.has_more = true;
        } else {
            self.ranks.copy_within(place..self.count, place + 1);
            (self.ranks[place], self.count) = (rank, self.count + 1);
        }
    }

    /// In ascending order.
    pub fn ranks(&self) -> &[u32] {
        &self.ranks[..self.count]
    }
}

impl Position<'_> {
    fn call(&self, sequence: u64) -> Option<Mark> {
        self.logbook.get(self.begun, sequence)
    }
}

impl Watch {
    pub fn new(
        driver: &mut Driver,
        rank: u32,
        membership: &Membership,
        channels: Box<[ChannelId]>,
        timeout: Duration,
    ) -> Self {
        let directory = Directory::new(rank, membership);
        for (contact, channel) in membership.contacts.iter().zip(&channels) {
            driver.name_peer(*channel, || contact.process.to_string());
        }
        // Each rank may say that it has stalled while one memo still waits.
        let memos = 2 * channels.len().min(256);
        driver.watch_context(directory.context, status::label(rank, membership), memos);
        Self {
            directory,
            channels,
            timeout,
            ring: None,
            stall: None,
            other_stalls: Default::default(),
            disputed: None,
            parting_calls: BTreeMap::new(),
            farewell: None,
            diagnosis: None,
            explanation: None,
            inquiry: None,
            claims: Claims::default(),
            status_requests: Vec::new(),
            remarks_asked_for: BTreeSet::new(),
        }
    }

    pub fn context(&self) -> ContextId {
        self.directory.context
    }

    /// Does what is due. Returns why the group's collectives must end, if that is news.
    pub fn attend(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        now: Instant,
    ) -> Option<Fault> {
        self.take_news(driver, at, now);
        self.check_other_stalls(driver, at, now);
        let fault = self.check_dispute().or(self.check_stall(driver, at, now));
        if let Some(ring) = &mut self.ring {
            ring.attend(driver, &self.channels, self.directory.context, now);
        }
        self.advance_inquiry(driver, at, now);
        self.advance_status_requests(driver);
        fault
    }

    pub fn take_news(&mut self, driver: &mut Driver, at: &Position<'_>, now: Instant) {
        while let Some(news) = driver.take_news(self.context()) {
            match news {
                News::Memo(from, memo) if from < self.directory.size() => {
                    self.handle_note(driver, at, from, Note::from_memo(memo, at.begun), now)
                }
                News::Memo(..) => {}
                News::Question(caller, bytes) => self.answer(driver, at, caller, &bytes, now),
                News::Answer(token, answer) => self.handle_answer(driver, token, answer),
                News::Stuck(rank, warning) => self.open_warning(warning, Purpose::Message(rank)),
                News::Expiring(rank) => self.ask_for_remark(driver, rank),
            }
        }
    }

    fn handle_note(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        from: u32,
        note: Note,
        now: Instant,
    ) {
        match (note, &mut self.ring) {
            (Note::Stalled { sequence, digest }, _) => {
                self.handle_stalled(driver, at, OtherStall::new(from, sequence, digest, now))
            }
            (Note::Differs(sequence), _) => self.disputed = Some(sequence),
            (Note::Called { sequence, summary }, _) => {
                let calls = self.parting_calls.entry(from).or_default();
                if calls.len() < memo::PARTING_CALLS {
                    calls.push((sequence, summary));
                }
            }
            (Note::Left(ranks), Some(ring)) => {
                ring.handle_departures(driver, &self.channels, ranks)
            }
            (Note::Left(_), None) => {}
        }
    }

    /// Tells the others what they can no longer ask, just before this rank leaves.
    pub fn take_leave(&mut self, driver: &mut Driver, at: &Position<'_>) {
        let now = Instant::now();
        self.take_news(driver, at, now);
        if let Some(ring) = &mut self.ring {
            ring.pass_departures_on(driver, &self.channels, now);
        }
        // Any other call has ended only because all ranks had made the same ones.
        let unconfirmed = (1..=at.begun).rev().take(memo::PARTING_CALLS).map_while(|sequence| {
            let summary = at.call(sequence)?.summary;
            summary.operation()?.is_one_way().then_some(Note::Called { sequence, summary })
        });
        for note in unconfirmed {
            for &channel in &self.channels {
                if driver.is_linked(channel) {
                    driver.send_memo(channel, note.to_memo());
                }
            }
        }
    }
}
