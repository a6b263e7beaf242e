//! Carries the [agreement](super::agreement)'s messages, and tells it what becomes of the other ranks.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fishplate_transport::raw::{
    Absence, ChannelId, ContextId, Driver, Label, RequestId, Source, Span,
};

use super::agreement::{ANSWER_TIME, Agreement, News};
use super::message::{Ballot, Message};
use crate::Group;
use crate::join::{Waiter, shrink_context};

const TAG: u64 = 0;
/// How often all channels are looked at: soon at first, and seldom in a long wait.
const PAUSE_MIN: Duration = Duration::from_millis(1);
const PAUSE_MAX: Duration = Duration::from_millis(100);

/// Dropping it says our farewell.
pub(super) struct Exchange<'a> {
    group: &'a Group,
    pub agreement: Agreement,
    context: ContextId,
    channels: Vec<ChannelId>,
    inbox: Vec<u32>,
    receive: Option<RequestId>,
    sends: VecDeque<(RequestId, Vec<u32>)>,
    /// An operation whose deadline ends our sleep.
    alarm: Option<RequestId>,
}

impl<'a> Exchange<'a> {
    pub fn new(group: &'a Group, agreement: Agreement) -> Self {
        let channels = group.engine().drive(|driver| group.open_for_shrinking(driver));
        Self {
            group,
            agreement,
            context: shrink_context(group.context),
            channels,
            inbox: vec![0; Message::words_max(group.size())],
            receive: None,
            sends: VecDeque::new(),
            alarm: None,
        }
    }

    /// Returns once the agreement has an outcome, or `waiter` has been cancelled.
    pub fn run(&mut self, waiter: &Waiter) {
        let (engine, start) = (self.group.engine(), Instant::now());
        while self.agreement.outcome.is_none() && !waiter.is_cancelled() {
            let alarm = engine.drive(|driver| {
                self.look_at_channels(driver);
                let alarm = *self.alarm.insert(driver.begin_operation());
                driver.set_deadline(
                    alarm,
                    Instant::now() + (start.elapsed() / 4).clamp(PAUSE_MIN, PAUSE_MAX),
                );
                alarm
            });
            engine.wait_until(|driver| {
                self.step(driver);
                let is_over =
                    self.agreement.outcome.is_some() || driver.interruption(alarm).is_some();
                is_over.then(|| self.clear_alarm(driver))
            });
        }
    }

    fn clear_alarm(&mut self, driver: &mut Driver) {
        if let Some(alarm) = self.alarm.take() {
            // SAFETY: it is ours, and has no buffer.
            unsafe { driver.finish_operation(alarm, Ok(())) };
            driver.take(alarm);
        }
    }

    fn step(&mut self, driver: &mut Driver) {
        let now = Instant::now();
        self.take_messages(driver, now);
        if let Some(farewell) = driver.least_farewell(self.context) {
            self.agreement.handle_decision(Ballot {
                turn: (farewell >> 32) as u32,
                attempt: farewell as u32,
            });
        }
        self.agreement.handle_time(now);
        while let Some((to, message)) = self.agreement.poll_message() {
            let words = message.to_words();
            // SAFETY: the words are kept until the request has ended.
            let id = unsafe {
                driver.send(self.channels[to as usize], Label::tag(TAG), Span::of(&words))
            };
            self.sends.push_back((id, words));
        }
        driver.flush();
        // A send that fails shows in its channel.
        while self.sends.front().is_some_and(|(id, _)| driver.take(*id).is_some()) {
            self.sends.pop_front();
        }
    }

    /// Once a rank has failed, a receive from any rank no longer waits. It still takes a message that has come.
    fn take_messages(&mut self, driver: &mut Driver, now: Instant) {
        loop {
            let is_new = self.receive.is_none();
            let id = *self.receive.get_or_insert_with(|| {
                // SAFETY: the inbox is left alone until the request has ended.
                unsafe {
                    driver.recv(Source::Any(self.context), TAG, Span::of_mut(&mut self.inbox))
                }
            });
            let Some(completion) = driver.take(id) else {
                if is_new {
                    // A sender that stops halfway must not keep the inbox.
                    driver.set_deadline(id, now + ANSWER_TIME);
                }
                return;
            };
            self.receive = None;
            match completion.result {
                Ok(received) if received.from < self.group.size() => {
                    match Message::from_words(&self.inbox[..received.bytes / 4], self.group.size())
                    {
                        Some(message) => self.agreement.handle_message(received.from, message, now),
                        None => tracing::warn!(
                            "rank {} sent a malformed message during a shrink",
                            received.from
                        ),
                    }
                }
                Err(_) if is_new => return,
                _ => {}
            }
        }
    }

    fn look_at_channels(&mut self, driver: &mut Driver) {
        let (group, topology) = (self.group, &self.group.topology);
        let mut silent_hosts = std::collections::BTreeSet::new();
        for rank in (0..group.size()).filter(|rank| *rank != group.rank) {
            let channel = self.channels[rank as usize];
            if driver.channel_error(channel).is_none() || self.agreement.gone.contains(&rank) {
                continue;
            }
            // A link also breaks when either end gives up on the other. Only dialling again tells who is dead.
            let news = match (driver.farewell(channel), driver.absence(channel)) {
                (Some(0), _) | (None, Some(Absence::Ended)) => News::Gone,
                (Some(_), _) => continue,
                (None, None) => News::Reconnected,
                (None, Some(absence)) => {
                    silent_hosts
                        .extend((absence == Absence::OutOfReach).then(|| topology.host_of(rank)));
                    News::OutOfReach
                }
            };
            if !matches!(news, News::Gone) {
                driver.release_channel(channel);
                self.channels[rank as usize] =
                    group.membership.open_for_shrinking(driver, group.rank, rank);
            }
            self.agreement.handle_news(rank, news);
        }
        // Each of their ranks would take as long again to try as a leader.
        silent_hosts.remove(&topology.host_of(group.rank));
        for &rank in silent_hosts.into_iter().flat_map(|host| topology.ranks_on(host)) {
            self.agreement.handle_news(rank, News::OutOfReach);
        }
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let Ballot { turn, attempt } = self.agreement.decision().unwrap_or_default();
        let engine = self.group.engine();
        engine.drive(|driver| {
            self.clear_alarm(driver);
            self.group.close_for_shrinking(
                driver,
                &self.channels,
                u64::from(turn) << 32 | u64::from(attempt),
            );
        });
        // If a callback panics during a wait, the buffers are leaked and not freed early.
        let buffers = std::mem::ManuallyDrop::new((
            std::mem::take(&mut self.inbox),
            std::mem::take(&mut self.sends),
        ));
        buffers
            .1
            .iter()
            .map(|(id, _)| *id)
            .chain(self.receive)
            .for_each(|id| drop(engine.wait(id)));
        drop(std::mem::ManuallyDrop::into_inner(buffers));
    }
}
