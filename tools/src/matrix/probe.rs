//! Measures one pair of ends. Every wait has a limit, and the time taken hardly depends on the link.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use fishplate::{Domain, Handle, ListenComm, RecvComm, SendComm};
use serde::{Deserialize, Serialize};

use super::options::Effort;
use crate::bench::accept_within;
use crate::bench::pattern::TIMED;

const WORD_TAG: u64 = 0;
const DATA_TAG: u64 = 1;
/// Ends the round trips, or the bursts.
const LAST: u64 = 0;
const ROUND_TRIPS_MIN: usize = 5;
const ROUND_TRIPS_MAX: usize = 1000;
const FIRST_BURST_BYTES: u64 = 8 << 10;
const MESSAGES_UNDER_WAY: usize = 8;

/// A stream of messages, from its start until the receiver has confirmed its end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Burst {
    pub bytes: u64,
    pub seconds: f64,
}

/// What one end of a pair has found.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    /// Half a round trip. Only the caller has it.
    pub latency_usec: Option<f64>,
    pub sent: Burst,
}

pub struct Probe {
    outbound: SendComm,
    inbound: RecvComm,
    effort: Effort,
}

impl Probe {
    pub fn call(domain: &Domain, handle: &Handle, effort: Effort) -> Result<Reading> {
        let connecting = domain.connect(handle).with_deadline(Instant::now() + effort.timeout());
        let outbound = connecting.wait().context("cannot connect")?;
        let probe = Self { inbound: outbound.replies(), outbound, effort };
        let latency_usec = Some(probe.time_round_trips()?);
        let sent = probe.send_bursts()?;
        probe.receive_bursts()?;
        Ok(Reading { latency_usec, sent })
    }

    pub fn answer(listener: &ListenComm, effort: Effort) -> Result<Reading> {
        let inbound = accept_within(listener, effort.timeout(), || Ok(()))?;
        let probe = Self { outbound: inbound.replies(), inbound, effort };
        probe.echo()?;
        probe.receive_bursts()?;
        Ok(Reading { latency_usec: None, sent: probe.send_bursts()? })
    }

    fn time_round_trips(&self) -> Result<f64> {
        let (start, mut times) = (Instant::now(), Vec::with_capacity(ROUND_TRIPS_MAX));
        while times.len() < ROUND_TRIPS_MIN
            || times.len() < ROUND_TRIPS_MAX && start.elapsed() < self.effort.duration()
        {
            let sent = Instant::now();
            self.tell(1)?;
            self.hear()?;
            times.push(sent.elapsed());
        }
        self.tell(LAST)?;
        times.sort();
        // The median would tell more of how busy the hosts are than of the link.
        Ok(times[times.len() / 10].as_secs_f64() * 1e6 / 2.0)
    }

    fn echo(&self) -> Result<()> {
        while self.hear()? != LAST {
            self.tell(1)?;
        }
        Ok(())
    }

    /// Doubles the burst until it lasts long enough twice running, since once may be a hiccup.
    fn send_bursts(&self) -> Result<Burst> {
        let (mut bytes, mut long_before) = (FIRST_BURST_BYTES, None);
        let mut message: Arc<[u8]> = Arc::new([]);
        let seconds = loop {
            let (length, count) = self.cut(bytes);
            if message.len() != length {
                message = TIMED.message(length).into();
            }
            self.tell(bytes)?;
            self.hear()?;
            let start = Instant::now();
            self.send_copies(&message, count).context("long messages do not pass")?;
            let seconds = start.elapsed().as_secs_f64();
            match long_before {
                _ if seconds < self.effort.duration_sec => (bytes, long_before) = (2 * bytes, None),
                None => long_before = Some(seconds),
                Some(before) => break seconds.min(before),
            }
        };
        self.tell(LAST)?;
        let (length, count) = self.cut(bytes);
        Ok(Burst { bytes: length as u64 * count, seconds })
    }

    fn send_copies(&self, message: &Arc<[u8]>, count: u64) -> Result<()> {
        let mut sends = VecDeque::new();
        for left in (0..count).rev() {
            sends.push_back(self.outbound.start_send(message.clone(), DATA_TAG));
            let kept = if left == 0 { 0 } else { MESSAGES_UNDER_WAY - 1 };
            for send in sends.drain(..sends.len().saturating_sub(kept)) {
                send.with_deadline(self.deadline()).wait().0?;
            }
        }
        self.hear().map(drop)
    }

    fn receive_bursts(&self) -> Result<()> {
        let mut buffers = Vec::<Vec<u8>>::new();
        loop {
            let (length, count) = match self.hear()? {
                LAST => break,
                bytes => self.cut(bytes),
            };
            buffers.resize(count.min(MESSAGES_UNDER_WAY as u64) as usize, Vec::new());
            buffers.iter_mut().for_each(|buffer| buffer.resize(length, 0));
            let post = |buffer| self.inbound.start_recv(buffer, DATA_TAG);
            let mut receives = VecDeque::from_iter(buffers.drain(..).map(post));
            let mut posted = receives.len() as u64;
            self.tell(1)?;
            while let Some(receive) = receives.pop_front() {
                let (received, buffer) = receive.with_deadline(self.deadline()).wait();
                received.context("long messages do not pass")?;
                match posted < count {
                    true => receives.push_back(post(buffer)),
                    false => buffers.push(buffer),
                }
                posted += 1;
            }
            self.tell(1)?;
        }
        buffers.iter().try_for_each(|buffer| TIMED.check(buffer))
    }

    /// The length of a burst's messages, and their number.
    fn cut(&self, bytes: u64) -> (usize, u64) {
        let length = bytes.min(self.effort.message_bytes as u64);
        (length as usize, bytes / length)
    }

    fn tell(&self, word: u64) -> Result<()> {
        Ok(self.outbound.start_send(vec![word], WORD_TAG).with_deadline(self.deadline()).wait().0?)
    }

    fn hear(&self) -> Result<u64> {
        let receive = self.inbound.start_recv(vec![0], WORD_TAG);
        let (received, word) = receive.with_deadline(self.deadline()).wait();
        received?;
        Ok(word[0])
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.effort.timeout()
    }
}
