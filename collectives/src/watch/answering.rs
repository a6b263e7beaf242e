//! Answers other watches, and `fishplate status`.

use std::time::{Duration, Instant};

use fishplate_transport::raw::{Caller, Driver, STALL_WARNING_TIME, Silence};

use super::codec::Wire;
use super::explanation::EXPLAINING_TIME;
use super::findings::describe;
use super::question::{AskerState, Claim, Diagnosis, Question};
use super::report::read_reply;
use super::round::{Answer, ReportRound, Token};
use super::status::Entry;
use super::{Position, Watch};

/// How many may be asking for the status at once. More are answered by the latest round of reports.
const STATUS_REQUESTS_MAX: usize = 4;
/// A stall that follows one that was warned of gets its own warning.
const QUIET_TIME: Duration = STALL_WARNING_TIME.saturating_sub(Duration::from_secs(5));

/// The claims that we have granted, and until when they keep others out.
#[derive(Default)]
pub(super) struct Claims {
    failure: Option<(Claim, Instant)>,
    warning: Option<(Claim, Instant)>,
}

/// A round of reports for `fishplate status`.
pub(super) struct StatusRequest {
    callers: Vec<Caller>,
    reports: ReportRound,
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
                (self.claims.grant(claim, now), self.diagnosis.clone()).to_bytes()
            }
            Some(Question::Report(asker)) => {
                self.hear(asker.farewell);
                self.report(driver, at, &asker, now).to_bytes()
            }
            Some(Question::Accept(diagnosis)) => {
                self.accept(diagnosis);
                true.to_bytes()
            }
            Some(Question::Status) => return self.begin_status_request(caller),
            None => false.to_bytes(),
        };
        driver.answer(caller, answer);
    }

    fn hear(&mut self, farewell: Option<u64>) {
        self.farewell = self.farewell.into_iter().chain(farewell).min();
    }

    pub(super) fn accept(&mut self, diagnosis: Diagnosis) {
        self.hear(Some(diagnosis.farewell));
        if self.diagnosis.as_ref().is_none_or(|known| !known.is_conclusive) {
            self.diagnosis = Some(diagnosis);
        }
    }

    fn begin_status_request(&mut self, caller: Caller) {
        match self.status_requests.get_mut(STATUS_REQUESTS_MAX - 1) {
            Some(latest) => latest.callers.push(caller),
            None => {
                let reports = ReportRound::new(&mut self.directory, AskerState::default());
                self.status_requests.push(StatusRequest { callers: vec![caller], reports });
            }
        }
    }

    pub(super) fn advance_status_requests(&mut self, driver: &mut Driver) {
        self.status_requests.retain_mut(|StatusRequest { callers, reports }| {
            if !reports.advance(driver, &self.directory) {
                return true;
            }
            let entries = self.directory.contacts.iter().zip(reports.replies.drain(..));
            let entries = Vec::from_iter(entries.map(|(contact, reply)| Entry {
                host: contact.process.host(),
                process: contact.process.id,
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
            let question = Question::Report(AskerState::default()).to_bytes();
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
        self.status_requests
            .iter_mut()
            .for_each(|request| request.reports.handle_answer(token, &answer));
        self.handle_inquiry_answer(token, &answer);
    }
}
