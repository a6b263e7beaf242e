//! Has one rank ask all others, for a warning or after a failure.
//!
//! Every rank may want to. Each asks the lowest rank that answers for leave, which only the first gets. That one
//! asks the group, and then warns, or tells all ranks its diagnosis. So a rank asks a few questions, and one asks two
//! for each rank. If two ever go ahead, that only doubles the work.

use std::time::{Duration, Instant};

use fishplate_transport::raw::{Driver, warn_of_stall};
use fishplate_transport::{Error, ErrorKind};

use super::codec::Wire;
use super::findings::{Absentees, Disagreement, explain_message_wait};
use super::question::{AskerState, Claim, Diagnosis, Question};
use super::report::Reply;
use super::round::{Answer, QUESTIONS_MAX, ReportRound, Round, Token};
use super::{Position, Watch};
use crate::fault::Fault;

/// Each time that this passes without an answer, a claim goes to twice as many ranks.
const CLAIM_PAUSE: Duration = Duration::from_millis(400);
/// Ranks that have yet to make the disputed call are asked this often. They are waited for until the first time if
/// most ranks agree already, and else until the second.
const RECALL_PAUSE: Duration = Duration::from_millis(50);
const LATECOMER_TIMES: [Duration; 2] = [Duration::from_millis(700), Duration::from_millis(2500)];

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// To warn that this collective is stuck, or a message to or from this rank or any.
    Collective(u64),
    Message(Option<u32>),
    /// To explain the failure with this farewell.
    Failure(u64),
}

pub(super) struct Inquiry {
    purpose: Purpose,
    /// The start of the warning.
    warning: String,
    phase: Phase,
}

enum Phase {
    Opened,
    /// `denier` is the lowest rank that has said no. A lower one may yet say yes, and then only we go ahead.
    Claiming {
        round: Round,
        at_once: usize,
        widen_at: Instant,
        denier: Option<u32>,
    },
    Granted,
    Collecting {
        reports: ReportRound,
        since: Instant,
        recall_at: Option<Instant>,
    },
    Announcing(Round, Diagnosis),
}

impl Watch {
    pub(super) fn open_warning(&mut self, warning: String, purpose: Purpose) {
        self.inquiry.get_or_insert(Inquiry { purpose, warning, phase: Phase::Opened });
    }

    pub(super) fn open_inquiry(&mut self, farewell: u64) {
        let purpose = Purpose::Failure(farewell);
        self.inquiry = Some(Inquiry { purpose, warning: String::new(), phase: Phase::Opened });
    }

    /// Other ranks may be waiting for our diagnosis, so our own program must not go on to leave.
    pub(super) fn is_diagnosing(&self) -> bool {
        self.inquiry.as_ref().is_some_and(|inquiry| {
            matches!(inquiry.purpose, Purpose::Failure(_))
                && !matches!(inquiry.phase, Phase::Opened | Phase::Claiming { .. })
        })
    }

    pub(super) fn handle_inquiry_answer(&mut self, token: Token, answer: &Answer) {
        let Some(Inquiry { phase, .. }) = &mut self.inquiry else { return };
        match phase {
            Phase::Claiming { round, denier, .. } => {
                let bytes = round.takes(token).then_some(answer.as_deref().unwrap_or_default());
                let is_lowest = denier.is_none_or(|denier| token.rank < denier);
                match bytes.and_then(<(bool, Option<Diagnosis>)>::from_bytes) {
                    Some((_, Some(diagnosis))) => {
                        self.inquiry = None;
                        self.accept(diagnosis);
                    }
                    Some((true, None)) if is_lowest => *phase = Phase::Granted,
                    Some((false, None)) if is_lowest => *denier = Some(token.rank),
                    _ => {}
                }
            }
            Phase::Collecting { reports, .. } => reports.handle_answer(token, answer),
            Phase::Announcing(round, _) => _ = round.takes(token),
            Phase::Opened | Phase::Granted => {}
        }
    }

    pub(super) fn advance_inquiry(&mut self, driver: &mut Driver, at: &Position<'_>, now: Instant) {
        while let Some(mut inquiry) = self.inquiry.take() {
            match self.next_phase(driver, at, &mut inquiry, now) {
                Next::Wait => return self.inquiry = Some(inquiry),
                Next::Phase(phase) => self.inquiry = Some(Inquiry { phase, ..inquiry }),
                Next::End => {}
            }
        }
    }

    fn next_phase(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        Inquiry { purpose, warning, phase }: &mut Inquiry,
        now: Instant,
    ) -> Next {
        let (stall, farewell) = match *purpose {
            Purpose::Collective(sequence) => (Some(sequence), None),
            Purpose::Message(_) => (Some(0), None),
            Purpose::Failure(farewell) => (None, Some(farewell)),
        };
        let directory = &mut self.directory;
        match phase {
            Phase::Opened => {
                let rank = directory.rank;
                let round = directory.round(&Question::Claim(Claim { rank, stall }), 0..=rank);
                Next::Phase(Phase::Claiming {
                    round,
                    at_once: 1,
                    widen_at: now + CLAIM_PAUSE,
                    denier: None,
                })
            }
            Phase::Claiming { round, denier: Some(_), .. } => {
                if round.advance(driver, directory, 0) { Next::End } else { Next::Wait }
            }
            Phase::Claiming { round, at_once, widen_at, .. } => {
                if *widen_at <= now {
                    (*at_once, *widen_at) = (QUESTIONS_MAX.min(2 * *at_once), now + CLAIM_PAUSE);
                }
                if *at_once < QUESTIONS_MAX {
                    driver.attend_by(*widen_at);
                }
                if round.advance(driver, directory, *at_once) { Next::End } else { Next::Wait }
            }
            Phase::Granted => {
                let reports = ReportRound::new(directory, AskerState::new(at, farewell));
                Next::Phase(Phase::Collecting { reports, since: now, recall_at: None })
            }
            Phase::Collecting { reports, since, recall_at } => {
                if let Some(time) = recall_at.filter(|time| *time > now) {
                    driver.attend_by(time);
                    return Next::Wait;
                }
                if !reports.advance(driver, directory) {
                    return Next::Wait;
                }
                let disagreement = Disagreement::find(&reports.replies, |it| at.call(it));
                if let Some(found) = disagreement.as_ref().filter(|it| !it.latecomers.is_empty())
                    && now < *since + LATECOMER_TIMES[usize::from(!found.has_majority())]
                {
                    reports.ask_again(found.latecomers.iter().copied());
                    driver.attend_by(*recall_at.insert(now + RECALL_PAUSE));
                    return Next::Wait;
                }
                match farewell {
                    Some(farewell) => {
                        Next::Phase(self.announce(farewell, disagreement, &reports.replies))
                    }
                    None => {
                        self.warn(at, *purpose, warning, disagreement, &reports.replies);
                        Next::End
                    }
                }
            }
            Phase::Announcing(round, diagnosis) => {
                if !round.advance(driver, directory, QUESTIONS_MAX) {
                    return Next::Wait;
                }
                self.accept(diagnosis.clone());
                Next::End
            }
        }
    }

    /// Starts telling the diagnosis to all ranks that have answered.
    fn announce(&mut self, farewell: u64, found: Option<Disagreement>, replies: &[Reply]) -> Phase {
        let diagnosis = self.diagnose(farewell, found, replies);
        let present = (0..).zip(replies).filter(|(_, reply)| reply.is_ok()).map(|(rank, _)| rank);
        let round = self.directory.round(&Question::Accept(diagnosis.clone()), present);
        Phase::Announcing(round, diagnosis)
    }

    fn warn(
        &self,
        at: &Position<'_>,
        purpose: Purpose,
        warning: &str,
        disagreement: Option<Disagreement>,
        replies: &[Reply],
    ) {
        let name = |rank| self.directory.name(rank);
        let facts = match purpose {
            Purpose::Collective(sequence) if sequence != at.begun || !self.is_stalled() => return,
            Purpose::Message(rank) => explain_message_wait(rank, replies, name),
            _ => disagreement
                .map(|found| found.explain(name))
                .or_else(|| Some(Absentees::find(replies)?.explain(replies, name)))
                .unwrap_or_else(|| "all ranks have entered it, and answer".to_owned()),
        };
        warn_of_stall(format_args!("{warning}: {facts}"));
    }

    fn diagnose(
        &self,
        farewell: u64,
        disagreement: Option<Disagreement>,
        replies: &[Reply],
    ) -> Diagnosis {
        let name = |rank| self.directory.name(rank);
        let conclusive = |kind, culprit, sequence, text| {
            let farewell = Fault { error: Error::new(kind, ""), culprit }.farewell(sequence);
            Diagnosis { farewell, text, is_conclusive: true }
        };
        if let Some(found) = disagreement {
            return conclusive(
                ErrorKind::Mismatch,
                found.culprit(),
                found.sequence,
                found.explain(name),
            );
        }
        let has_timed_out = Fault::of_farewell(farewell, u64::MAX)
            .is_some_and(|fault| fault.error.kind() == ErrorKind::TimedOut);
        if let Some(absent) = Absentees::find(replies).filter(|_| has_timed_out) {
            let text = format!("the time ran out: {}", absent.explain(replies, name));
            return conclusive(ErrorKind::TimedOut, absent.ranks[0], absent.sequence, text);
        }
        let seen = (0..).zip(replies).find_map(|(rank, reply)| {
            let failure = reply.as_ref().ok().filter(|it| it.saw_cause)?.failure.as_ref()?;
            Some(format!("{} found this: {failure}", name(rank)))
        });
        Diagnosis { farewell, text: seen.unwrap_or_default(), is_conclusive: false }
    }
}

enum Next {
    Wait,
    Phase(Phase),
    End,
}
