//! Finds the best words for a group's failure. Its requests wait for them, but only for so long.

use std::time::{Duration, Instant};

use fishplate_transport::raw::{Absence, Driver};
use fishplate_transport::{Error, ErrorKind};

use super::question::{AskerState, Diagnosis};
use super::{Position, Watch};
use crate::fault::Fault;

/// For a diagnosis: long enough for a claim and a round of reports that meet ranks that do not answer.
pub(super) const EXPLAINING_TIME: Duration = Duration::from_secs(6);
const EXPLAINING_TIME_FOR_EACH_RANK: Duration = Duration::from_millis(1);
/// A rank that has no diagnosis asks again this often, in case it was passed over or the asker has gone.
const RECLAIM_PAUSE: Duration = Duration::from_millis(1500);
/// The same past a deadline, which is enough if all ranks answer.
const OVERTIME: Duration = Duration::from_millis(100);
/// For word of the death, or the leave, that made a rank refuse a connection.
const WORD_OF_DEATH_TIME: Duration = Duration::from_millis(300);

pub(super) struct Explanation {
    kind: ErrorKind,
    culprit: u32,
    farewell: u64,
    reclaim_at: Instant,
    /// We saw the cause ourselves.
    pub saw_cause: bool,
    /// `None` once the requests may end.
    until: Option<Instant>,
}

impl Watch {
    /// Looks behind a rank that has gone: it may only have acted on another's death, or have made another call.
    pub fn first_cause(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        fault: &Fault,
    ) -> Option<Fault> {
        let (kind, culprit) = (fault.error.kind(), fault.culprit);
        if !matches!(kind, ErrorKind::PeerFailed | ErrorKind::Closed) {
            return None;
        }
        self.take_news(driver, at, Instant::now());
        let asker = AskerState::new(at, None);
        let differing = self
            .comparisons_of_the_departed(&asker)
            .find_map(|it| it.difference.map(|(sequence, call)| (it.rank, sequence, call.summary)));
        if let Some((culprit, sequence, summary)) = differing {
            let name = self.directory.name(culprit);
            let message =
                format_args!("{name} called {summary} as collective {sequence}, and left");
            return Some(Fault { error: Error::new(ErrorKind::Mismatch, message), culprit });
        }
        self.departure_behind(driver, kind, culprit)
    }

    fn departure_behind(
        &self,
        driver: &mut Driver,
        kind: ErrorKind,
        culprit: u32,
    ) -> Option<Fault> {
        if let Some(casualty) = driver.casualty(self.context()) {
            let fault = Fault { error: casualty.error.clone(), culprit: casualty.rank };
            driver.blame_casualty(self.context());
            return Some(fault);
        }
        let has_left = self.ring.as_ref().is_some_and(|ring| ring.has_left(culprit));
        (has_left && kind == ErrorKind::PeerFailed).then(|| {
            let message = format!("{} has left the group", self.directory.name(culprit));
            Fault { error: Error::new(ErrorKind::Closed, message), culprit }
        })
    }

    /// The group fails with `fault`, and says `farewell`. Returns the error to report unless a better one is found.
    pub fn start_explaining(
        &mut self,
        driver: &mut Driver,
        at: &Position<'_>,
        fault: &Fault,
        farewell: u64,
    ) -> Error {
        let (kind, culprit, hearsay) = (fault.error.kind(), fault.culprit, fault.hearsay());
        let now = Instant::now();
        let is_hurried =
            kind == ErrorKind::TimedOut && hearsay.is_none() && self.was_hurried(driver, at);
        let time = match kind {
            ErrorKind::TimedOut if is_hurried && !self.is_stalled() => None,
            ErrorKind::Mismatch | ErrorKind::TimedOut => {
                // A rank that has been asked knows that another is at work.
                if self.farewell.is_none() {
                    self.open_inquiry(farewell);
                }
                Some(if is_hurried { OVERTIME } else { self.explaining_time() })
            }
            ErrorKind::PeerFailed if driver.casualty(self.context()).is_none() => {
                Some(WORD_OF_DEATH_TIME)
            }
            _ => None,
        };
        let until = time.map(|time| now + time);
        self.explanation = Some(Explanation {
            kind,
            culprit,
            farewell,
            reclaim_at: now + RECLAIM_PAUSE,
            saw_cause: hearsay.is_none(),
            until,
        });
        driver.attend_by(now);
        hearsay.map_or_else(
            || fault.error.clone(),
            |what| Error::new(kind, format_args!("{} {what}", self.directory.name(culprit))),
        )
    }

    /// What other ranks have told us that dooms the group.
    pub fn bad_news(&self, driver: &Driver) -> Option<Error> {
        let diagnosis = self.diagnosis.as_ref().and_then(Diagnosis::error);
        diagnosis.or_else(|| Some(driver.casualty(self.context())?.error.clone()))
    }

    /// Whether the requests of the failed group must wait.
    pub fn is_explaining(&self) -> bool {
        self.explanation.as_ref().is_some_and(|explanation| explanation.until.is_some())
    }

    pub fn stop_explaining(&mut self) {
        self.explanation.iter_mut().for_each(|explanation| explanation.until = None);
    }

    /// Lets the requests end if it can. Returns the better error, if there is one.
    pub fn poll_explanation(&mut self, driver: &mut Driver, now: Instant) -> Option<Error> {
        let &Explanation { kind, culprit, saw_cause, until: Some(until), .. } =
            self.explanation.as_ref()?
        else {
            return None;
        };
        let found = match kind {
            ErrorKind::PeerFailed => {
                self.departure_behind(driver, kind, culprit).map(|fault| Some(fault.error))
            }
            _ if self.is_diagnosing() && now < until => None,
            _ => self.diagnosis.as_ref().map(|diagnosis| {
                diagnosis.error().filter(|_| diagnosis.is_conclusive || !saw_cause)
            }),
        };
        if found.is_none() && now < until {
            driver.attend_by(until);
            self.claim_again(driver, now);
            return None;
        }
        if found.is_none() && kind == ErrorKind::PeerFailed {
            self.declare_dead(driver, culprit);
        }
        self.stop_explaining();
        found.flatten()
    }

    fn explaining_time(&self) -> Duration {
        EXPLAINING_TIME + EXPLAINING_TIME_FOR_EACH_RANK * self.directory.size()
    }

    fn claim_again(&mut self, driver: &mut Driver, now: Instant) {
        let Some(explanation) = self.explanation.as_mut().filter(|_| self.inquiry.is_none()) else {
            return;
        };
        if now < explanation.reclaim_at {
            return driver.attend_by(explanation.reclaim_at);
        }
        explanation.reclaim_at = now + RECLAIM_PAUSE;
        let farewell = explanation.farewell;
        self.open_inquiry(farewell);
        driver.attend_by(now);
    }

    /// A rank that a collective needs has refused us, and nobody knows that it has left.
    fn declare_dead(&self, driver: &mut Driver, rank: u32) {
        if let Some(&channel) = self.channels.get(rank as usize)
            && driver.absence(channel) == Some(Absence::Ended)
            && let Some(error) = driver.channel_error(channel).cloned()
        {
            driver.declare_casualty(channel, error);
            driver.blame_casualty(self.context());
        }
    }
}
