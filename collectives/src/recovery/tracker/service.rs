//! The tracker's thread: it carries messages and lost connections to the coordinator, and its answers back.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use fishplate_transport::{Error, ErrorKind, ListenComm, SendComm};

use super::coordinator::{ConnectionId, Coordinator, Output};
use super::message::{TO_TRACKER_BYTES_MAX, ToTracker};
use super::{Control, TrackerOptions};
use crate::join::{ANSWER_TAG, PROFILE_TAG, refusal_of_profile};
use fishplate_transport::raw::lock;

const CHECK_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Service<'a> {
    coordinator: Coordinator,
    control: &'a Control,
    options: TrackerOptions,
    connections: HashMap<ConnectionId, SendComm>,
}

impl<'a> Service<'a> {
    pub fn new(coordinator: Coordinator, control: &'a Control, options: TrackerOptions) -> Self {
        Self { coordinator, control, options, connections: HashMap::new() }
    }

    pub fn run(mut self, listener: &ListenComm) {
        let mut request = listener.start_recv(vec![0u8; TO_TRACKER_BYTES_MAX], PROFILE_TAG);
        let (mut next_check, mut ended_at) = (Instant::now(), None);
        while !self.control.waiter.is_cancelled() {
            self.control.waiter.will_wait_for(request.canceller());
            let has_message = request.test_until(next_check);
            while let Ok(Some(comm)) = listener.try_accept() {
                self.connections.insert(comm.id(), comm.replies());
            }
            let (now, mut shared) = (Instant::now(), lock(&self.control.shared));
            shared.deaths.drain(..).for_each(|rank| self.coordinator.handle_death(rank));
            if has_message {
                let (result, bytes) = request.wait();
                if let Ok(received) = result {
                    self.handle(received.from, &bytes[..received.bytes], now);
                }
                request = listener.start_recv(bytes, PROFILE_TAG);
            }
            // What a rank said before it went comes first.
            if self.coordinator.is_decisive() || (now >= next_check && !has_message) {
                self.check_connections();
                next_check = now + CHECK_PERIOD;
            }
            shared
                .fatal_error
                .iter()
                .for_each(|error| self.coordinator.fail_at_next_epoch(error.clone()));
            self.coordinator.advance(now);
            if let Some(outcome) = &self.coordinator.outcome {
                shared.outcome.get_or_insert_with(|| outcome.clone());
                ended_at.get_or_insert(now);
            }
            drop(shared);
            self.deliver();
            // Ranks that are started again must hear of the end, and neither wait nor begin afresh.
            let linger = self.options.linger
                / if matches!(self.coordinator.outcome, Some(Ok(()))) { 10 } else { 1 };
            if ended_at.is_some_and(|time| now - time >= linger) {
                return;
            }
        }
    }

    fn handle(&mut self, connection: ConnectionId, bytes: &[u8], now: Instant) {
        match ToTracker::decode(bytes) {
            Some(message) if self.connections.contains_key(&connection) => {
                self.coordinator.handle(connection, message, now)
            }
            Some(_) => {}
            None => {
                let message = "the root is a tracker, whose ranks all need FISHPLATE_RECOVER=1";
                self.send(
                    connection,
                    refusal_of_profile(&Error::new(ErrorKind::Mismatch, message)),
                );
            }
        }
    }

    fn check_connections(&mut self) {
        self.connections.retain(|connection, comm| {
            let is_open = comm.failure().is_none();
            if !is_open {
                self.coordinator.handle_loss(*connection);
            }
            is_open
        });
    }

    fn deliver(&mut self) {
        for output in std::mem::take(&mut self.coordinator.outbox) {
            match (output, self.options.notes) {
                (Output::Tell(connection, message), _) => self.send(connection, message.encode()),
                (Output::Print(text), _) => print(&text),
                (Output::Note(text), Some(note)) => note(&text),
                (Output::Note(text), None) => tracing::warn!("{text}"),
            }
        }
    }

    /// A rank that has been stopped must not hold the others up.
    fn send(&self, connection: ConnectionId, bytes: Vec<u8>) {
        if let Some(comm) = self.connections.get(&connection) {
            comm.start_send(bytes, ANSWER_TAG).on_complete(|_, _| ());
        }
    }
}

/// Writes whole lines, in one piece.
pub(crate) fn print(text: &str) {
    let mut output = std::io::stdout().lock();
    let connection = format!("{}\n", text.strip_suffix('\n').unwrap_or(text));
    let _ = output.write_all(connection.as_bytes()).and_then(|()| output.flush());
}
