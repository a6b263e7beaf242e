//! The tracker's thread: it carries messages and lost connections to the roll, and its answers back.

use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use fishplate_transport::{Error, ErrorKind, ListenComm, SendComm};

use super::message::{PETITION_BYTES_MAX, Petition};
use super::roll::{Line, Output, Roll};
use super::{Control, TrackerOptions};
use crate::join::{ANSWER_TAG, CARD_TAG, refusal_of_card};
use crate::lock;

const ROLL_CALL_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Service<'a> {
    roll: Roll,
    control: &'a Control,
    options: TrackerOptions,
    lines: HashMap<Line, SendComm>,
}

impl<'a> Service<'a> {
    pub fn new(roll: Roll, control: &'a Control, options: TrackerOptions) -> Self {
        Self { roll, control, options, lines: HashMap::new() }
    }

    pub fn run(mut self, listener: &ListenComm) {
        let mut request = listener.start_recv(vec![0u8; PETITION_BYTES_MAX], CARD_TAG);
        let (mut next_roll_call, mut ended_at) = (Instant::now(), None);
        while !self.control.waiter.is_cancelled() {
            self.control.waiter.will_wait_for(request.canceller());
            let has_message = request.test_until(next_roll_call);
            while let Ok(Some(comm)) = listener.try_accept() {
                self.lines.insert(comm.id(), comm.replies());
            }
            let (now, mut desk) = (Instant::now(), lock(&self.control.desk));
            desk.deaths.drain(..).for_each(|rank| self.roll.handle_death(rank));
            if has_message {
                let (result, bytes) = request.wait();
                if let Ok(received) = result {
                    self.handle(received.from, &bytes[..received.bytes], now);
                }
                request = listener.start_recv(bytes, CARD_TAG);
            }
            // What a rank said before it went comes first.
            if self.roll.is_decisive() || (now >= next_roll_call && !has_message) {
                self.call_roll();
                next_roll_call = now + ROLL_CALL_PERIOD;
            }
            desk.doom.iter().for_each(|error| self.roll.doom(error.clone()));
            self.roll.advance(now);
            if let Some(outcome) = &self.roll.outcome {
                desk.outcome.get_or_insert_with(|| outcome.clone());
                ended_at.get_or_insert(now);
            }
            drop(desk);
            self.deliver();
            // Ranks that are started again must hear of the end, and neither wait nor begin afresh.
            let linger = self.options.linger
                / if matches!(self.roll.outcome, Some(Ok(()))) { 10 } else { 1 };
            if ended_at.is_some_and(|time| now - time >= linger) {
                return;
            }
        }
    }

    fn handle(&mut self, line: Line, bytes: &[u8], now: Instant) {
        match Petition::decode(bytes) {
            Some(petition) if self.lines.contains_key(&line) => {
                self.roll.handle(line, petition, now)
            }
            Some(_) => {}
            None => {
                let message = "the root is a tracker, whose ranks all need FISHPLATE_RECOVER=1";
                self.send(line, refusal_of_card(&Error::new(ErrorKind::Mismatch, message)));
            }
        }
    }

    fn call_roll(&mut self) {
        self.lines.retain(|line, comm| {
            let is_open =
                comm.engine().drive(|driver| driver.channel_error(comm.channel()).is_none());
            if !is_open {
                self.roll.handle_loss(*line);
            }
            is_open
        });
    }

    fn deliver(&mut self) {
        for output in std::mem::take(&mut self.roll.outbox) {
            match (output, self.options.notes) {
                (Output::Tell(line, notice), _) => self.send(line, notice.encode()),
                (Output::Print(text), _) => print(&text),
                (Output::Note(text), Some(note)) => note(&text),
                (Output::Note(text), None) => tracing::warn!("{text}"),
            }
        }
    }

    /// A rank that has been stopped must not hold the others up.
    fn send(&self, line: Line, bytes: Vec<u8>) {
        if let Some(comm) = self.lines.get(&line) {
            comm.start_send(bytes, ANSWER_TAG).on_complete(|_, _| ());
        }
    }
}

/// Writes whole lines, in one piece.
pub(crate) fn print(text: &str) {
    let mut output = std::io::stdout().lock();
    let line = format!("{}\n", text.strip_suffix('\n').unwrap_or(text));
    let _ = output.write_all(line.as_bytes()).and_then(|()| output.flush());
}
