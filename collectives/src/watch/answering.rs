//! Answers other watches, and `fishplate status`.

use std::time::{Duration, Instant};

use fishplate_transport::raw::{Caller, Driver, STALL_WARNING_TIME, Silence};

use super::case::EXPLAINING_TIME;
use super::codec::Wire;
use super::findings::describe;
use super::question::{Claim, Question, Summons, Verdict};
use super::round::{Answer, Survey, Token};
use super::status::Entry;
use super::testimony::read_reply;
use super::{Position, Watch};

/// How many may be asking for the status at once. More are answered by the latest survey.
const REPORTS_MAX: usize = 4;
/// A stall that follows one that was warned of gets its own warning.
const QUIET_TIME: Duration = STALL_WARNING_TIME.saturating_sub(Duration::from_secs(5));

/// The claims that we have granted, and until when they keep others out.
#[derive(Default)]
pub(super) struct Claims {
    failure: Option<(Claim, Instant)>,
    warning: Option<(Claim, Instant)>,
}

/// A survey for `fishplate status`.
pub(super) struct Report {
    callers: Vec<Caller>,
    survey: Survey,
}

impl Claims {
    fn grant(&mut self, claim: Claim, now: Instant) -> bool {
        let (place, time) = match claim.stall {
            None => (&mut self.failure, EXPLAINING_TIME),
            Some(_) => (&mut self.warning, QUIET_TIME),
        };
        let is_free = place.is_none_or(|(granted, until)| {
            until <= now && (granted.stall != claim.stall || claim.stall.unwrap_or(0) == 0)
        });
        if is_free {
            *place = Some((claim, now + time));
        }
        is_free
    }
}

impl Watch {
    pub(super) fn answer(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        caller: Caller,
        question: &[u8],
        now: Instant,
    ) {
        let answer = match Question::from_bytes(question) {
            Some(Question::Claim(claim)) => {
                (self.claims.grant(claim, now), self.verdict.clone()).to_bytes()
            }
            Some(Question::Testify(summons)) => {
                self.hear(summons.farewell);
                self.testify(driver, at, &summons, now).to_bytes()
            }
            Some(Question::Accept(verdict)) => {
                self.accept(verdict);
                true.to_bytes()
            }
            Some(Question::Report) => return self.begin_report(caller),
            None => false.to_bytes(),
        };
        driver.answer(caller, answer);
    }

    fn hear(&mut self, farewell: Option<u64>) {
        self.farewell = self.farewell.into_iter().chain(farewell).min();
    }

    pub(super) fn accept(&mut self, verdict: Verdict) {
        self.hear(Some(verdict.farewell));
        if self.verdict.as_ref().is_none_or(|known| !known.is_conclusive) {
            self.verdict = Some(verdict);
        }
    }

    fn begin_report(&mut self, caller: Caller) {
        match self.reports.get_mut(REPORTS_MAX - 1) {
            Some(latest) => latest.callers.push(caller),
            None => {
                let survey = Survey::new(&mut self.directory, Summons::default());
                self.reports.push(Report { callers: vec![caller], survey });
            }
        }
    }

    pub(super) fn advance_reports(&mut self, driver: &mut Driver) {
        self.reports.retain_mut(|Report { callers, survey }| {
            if !survey.advance(driver, &self.directory) {
                return true;
            }
            let entries = self.directory.seats.iter().zip(survey.replies.drain(..));
            let entries = Vec::from_iter(entries.map(|(seat, reply)| Entry {
                host: seat.process.host(),
                process: seat.process.id,
                reply,
            }));
            let bytes = entries.to_bytes();
            callers.iter().for_each(|caller| driver.answer(*caller, bytes.clone()));
            false
        });
    }

    /// A request that waits for `rank` is about to time out, and should then say what that is doing.
    pub(super) fn ask_for_remark(&mut self, driver: &mut Driver, rank: u32) {
        if rank < self.directory.size() && self.remarks_asked_for.insert(rank) {
            self.remark(driver, rank, Err(Silence::Mute));
            let question = Question::Testify(Summons::default()).to_bytes();
            self.directory.ask(driver, Token { round: 0, rank }, &question);
        }
    }

    fn remark(&self, driver: &mut Driver, rank: u32, answer: Answer) {
        let remark = format!("it is {}", describe(&read_reply(answer)));
        driver.set_remark(self.channels[rank as usize], &remark);
    }

    pub(super) fn handle_answer(&mut self, driver: &mut Driver, token: u64, answer: Answer) {
        let token = Token::from(token);
        if token.round == 0 {
            self.remarks_asked_for.remove(&token.rank);
            return self.remark(driver, token.rank, answer);
        }
        self.reports.iter_mut().for_each(|report| report.survey.handle_answer(token, &answer));
        self.handle_inquest_answer(token, &answer);
    }
}
