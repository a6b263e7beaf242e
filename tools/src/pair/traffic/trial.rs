//! One size, at either end.

use std::sync::atomic::AtomicUsize;

use anyhow::{Context, Result, bail};
use fishplate::Counters;
use serde::{Deserialize, Serialize};

use super::bandwidth::{self, Streams};
use super::medium::Medium;
use super::processors::Ticks;
use super::{latency, verify};
use crate::pair::cli::command::Verb;
use crate::pair::network::control::Role;
use crate::pair::network::link::{Link, by_rail, check_unbroken};
use crate::pair::network::ports::Ports;
use crate::pair::output::row::{Bandwidth, Figures, Latencies, RailShare, Row};
use crate::pair::plan::Plan;

pub struct Trial<'a, M> {
    pub medium: &'a M,
    pub links: &'a [Link],
    pub plan: &'a Plan,
    pub verb: Verb,
    pub is_latency: bool,
    pub role: Role,
    /// Anything that could hide a broken link is a failure.
    pub is_strict: bool,
    pub bytes: usize,
    /// The operations that have ended in the current stretch, for another thread to see.
    pub progress: &'a AtomicUsize,
}

/// What an end tells the other.
#[derive(Serialize, Deserialize)]
struct Account {
    latencies: Option<(usize, Latencies)>,
    streams: Option<Streams>,
    rails: Vec<RailShare>,
}

impl<M> Trial<'_, M> {
    pub fn is_initiator(&self) -> bool {
        self.plan.is_initiator(self.role == Role::Client)
    }

    pub fn is_target(&self) -> bool {
        self.plan.is_initiator(self.role != Role::Client)
    }
}

impl<M: Medium> Trial<'_, M> {
    /// No row comes of a size that either end finds fault with.
    pub fn run(&self, ports: &Ports) -> Result<Row> {
        let (carried_before, staged_before, ticks) =
            (self.carried(), self.staged_bytes(), Ticks::now());
        let mut rounds = if self.is_latency { latency::measure(self)? } else { None };
        let streams = (!self.is_latency).then(|| bandwidth::measure(self)).transpose()?;
        let cpu_percent = ticks.and_then(Ticks::busy_percent_since);
        let rails = RailShare::between(&carried_before, self.carried(), ports);
        if self.is_strict {
            self.check_nothing_is_hidden(self.staged_bytes() - staged_before)?;
        }
        let verified_messages = self.plan.verify.then(|| self.verify()).transpose()?;

        let latencies = rounds.as_ref().map(|rounds| (rounds.count, Latencies::new(rounds)));
        let own = Account { latencies, streams, rails };
        let theirs = self.links[0].trade(&own)?;
        let [client, server] = self.role.sort(own, theirs);
        let (iterations, figures) = match (client.latencies, client.streams.zip(server.streams)) {
            (Some((count, latencies)), _) => (count, Figures::Latency(latencies)),
            (None, streams) => {
                let streams = streams.context("the other end has measured nothing")?;
                let bandwidth = Bandwidth::new(self.plan, self.bytes, streams.into());
                (bandwidth.directions[0].iterations, Figures::Bandwidth(bandwidth))
            }
        };
        Ok(Row {
            size_bytes: self.bytes,
            iterations,
            figures,
            cpu_percent,
            verified_messages,
            rails: if self.plan.reversed { server.rails } else { client.rails },
            samples_usec: rounds.take().map_or(Vec::new(), |rounds| rounds.samples_usec),
        })
    }

    /// In each direction that data has gone.
    fn verify(&self) -> Result<usize> {
        let has_replies = self.is_latency && self.verb != Verb::Read;
        let initiators = [Role::Client, Role::Server].into_iter();
        let initiators =
            initiators.filter(|role| has_replies || self.plan.is_initiator(*role == Role::Client));
        initiators.map(|role| verify::verify(self, role == self.role)).sum()
    }

    /// By this end's operations.
    fn carried(&self) -> Vec<(String, u64)> {
        let bytes =
            |it: &Counters| if self.verb == Verb::Read { it.bytes_received } else { it.bytes_sent };
        by_rail(self.links, bytes)
    }

    fn staged_bytes(&self) -> u64 {
        self.links.iter().map(Link::staged_bytes).sum()
    }

    fn check_nothing_is_hidden(&self, staged_bytes: u64) -> Result<()> {
        check_unbroken(self.links)?;
        if staged_bytes > 0 {
            bail!(
                "a device could not register its buffers, and {staged_bytes} bytes were staged through others. \
                 The likely cause is the limit on locked memory (ulimit -l), or for a GPU that GPUDirect is off: \
                 run `fishplate doctor` at both ends. To allow staging, use --rails verbs:DEVICE in place of -d"
            );
        }
        Ok(())
    }
}
