//! Puts one question to many ranks, a few at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fishplate_transport::raw::{self, ContextId, Credential, Driver, Silence};

use super::codec::Wire;
use super::question::{AskerState, Question};
use super::report::{Reply, read_reply};
use crate::join::{Contact, Membership};

/// A rank that takes longer is not answering.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(2);
/// Each question under way takes a descriptor for every address of its rank.
pub(super) const QUESTIONS_MAX: usize = 32;

pub(super) type Answer = Result<Vec<u8>, Silence>;

/// How to reach the other watches, and what to call their ranks.
pub(super) struct Directory {
    pub rank: u32,
    pub context: ContextId,
    pub contacts: Arc<[Contact]>,
    credential: Credential,
    last_round: u32,
}

/// Comes back with an answer. Round 0 is for questions that belong to none.
#[derive(Clone, Copy)]
pub(super) struct Token {
    pub round: u32,
    pub rank: u32,
}

impl From<u64> for Token {
    fn from(bits: u64) -> Self {
        Self { round: (bits >> 32) as u32, rank: bits as u32 }
    }
}

impl Directory {
    pub fn new(rank: u32, membership: &Membership) -> Self {
        let contacts = membership.contacts.clone();
        let context = ContextId(contacts[rank as usize].contexts[0]);
        Self { rank, context, contacts, credential: membership.credential, last_round: 0 }
    }

    pub fn size(&self) -> u32 {
        self.contacts.len() as u32
    }

    /// The number may have come from a peer.
    pub fn name(&self, rank: u32) -> String {
        match self.contacts.get(rank as usize) {
            Some(contact) => format!("rank {rank} ({})", contact.process),
            None => format!("rank {rank}"),
        }
    }

    pub fn ask(&self, driver: &mut Driver, Token { round, rank }: Token, bytes: &[u8]) {
        let contact = &self.contacts[rank as usize];
        driver.ask(&raw::Question {
            from: self.context,
            token: u64::from(round) << 32 | u64::from(rank),
            address: &contact.address,
            credential: &self.credential,
            to: ContextId(contact.contexts[0]),
            bytes,
            patience: ANSWER_TIME,
        });
    }

    pub fn round(&mut self, question: &Question, ranks: impl IntoIterator<Item = u32>) -> Round {
        self.last_round = self.last_round.wrapping_add(1).max(1);
        let unasked = ranks.into_iter().collect();
        Round { number: self.last_round, question: question.to_bytes(), unasked, under_way: 0 }
    }
}

pub(super) struct Round {
    number: u32,
    question: Vec<u8>,
    unasked: VecDeque<u32>,
    under_way: usize,
}

impl Round {
    /// Has up to `at_once` questions under way. Returns whether all ranks have been heard, or given up on.
    pub fn advance(&mut self, driver: &mut Driver, directory: &Directory, at_once: usize) -> bool {
        while self.under_way < at_once
            && let Some(rank) = self.unasked.pop_front()
        {
            directory.ask(driver, Token { round: self.number, rank }, &self.question);
            self.under_way += 1;
        }
        self.under_way == 0
    }

    /// Whether the answer with `token` is one of this round's.
    pub fn takes(&mut self, token: Token) -> bool {
        let is_ours = token.round == self.number;
        self.under_way -= usize::from(is_ours);
        is_ours
    }
}

/// A round in which all ranks report.
pub(super) struct ReportRound {
    round: Round,
    /// By rank.
    pub replies: Vec<Reply>,
}

impl ReportRound {
    pub fn new(directory: &mut Directory, asker: AskerState) -> Self {
        // We come last, having heard the most by then.
        let (rank, size) = (directory.rank, directory.size());
        let round = directory.round(&Question::Report(asker), (rank + 1..size).chain(0..=rank));
        Self { round, replies: vec![Err(Silence::Mute); size as usize] }
    }

    pub fn ask_again(&mut self, ranks: impl IntoIterator<Item = u32>) {
        self.round.unasked.extend(ranks);
    }

    /// Returns whether it is complete.
    pub fn advance(&mut self, driver: &mut Driver, directory: &Directory) -> bool {
        self.round.advance(driver, directory, QUESTIONS_MAX)
    }

    pub fn handle_answer(&mut self, token: Token, answer: &Answer) {
        if self.round.takes(token) {
            let (known, reply) =
                (&mut self.replies[token.rank as usize], read_reply(answer.clone()));
            if reply.is_ok() || known.is_err() {
                *known = reply;
            }
        }
    }
}
