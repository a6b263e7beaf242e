//! A connection under test. Each has a domain of its own, and so its own queue pair or TCP stream.

use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use fishplate::{Counters, Domain, RecvComm, SendComm, Settings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::control::{Control, PATIENCE, Role};
use crate::bench::{BufferKind, accept_within};
use crate::pair::plan::Plan;

const NOTE_TAG: u64 = 0;
const NOTE_BYTES_MAX: usize = 8192;
/// An empty message ends a stream.
pub const DATA_TAG: u64 = 1;
/// Answers that.
pub const RECEIPT_TAG: u64 = 2;

pub struct Link {
    pub outbound: SendComm,
    pub inbound: RecvComm,
    pub domain: Domain,
    pub buffers: BufferKind,
    /// The pattern in host memory, leaked so that all requests can have it without counting references.
    pub source: OnceLock<&'static [u8]>,
}

impl Link {
    /// Adds the plan's connections to `links`. Only the end that knows `token` can make them.
    pub fn open_all(
        links: &mut Vec<Self>,
        control: &Control,
        rails: &Settings,
        plan: &Plan,
        token: u64,
    ) -> Result<()> {
        if plan.connections > 1 {
            // A domain takes a dozen descriptors.
            let limit = getrlimit(Resource::Nofile);
            let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        }
        for index in 0..plan.connections {
            let mut settings = control.settings.clone();
            (settings.rails, settings.job) =
                (rails.rails.clone(), Some(format!("{token} {index}")));
            let domain = Domain::new(settings)?;
            let outbound = match control.role {
                Role::Client => connect(&domain, control)?,
                Role::Server => accept(&domain, control)?,
            };
            let (inbound, source) = (outbound.replies(), OnceLock::new());
            links.push(Self { outbound, inbound, domain, buffers: plan.buffers, source });
        }
        Ok(())
    }

    pub fn rail(&self) -> String {
        self.outbound.rail().unwrap_or_else(|| "none".to_owned())
    }

    pub fn tell(&self, note: &impl Serialize) -> Result<()> {
        Ok(self.outbound.send(&serde_json::to_vec(note)?, NOTE_TAG)?)
    }

    pub fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        let mut note = [0u8; NOTE_BYTES_MAX];
        let received = self.inbound.recv(&mut note, NOTE_TAG)?;
        decode(&note[..received.bytes])
    }

    /// Both ends call it, and each gets the other's.
    pub fn trade<T: Serialize + DeserializeOwned>(&self, note: &T) -> Result<T> {
        // A send that has no credit waits for its receive.
        let sending = self.outbound.start_send(serde_json::to_vec(note)?, NOTE_TAG);
        let theirs = self.hear()?;
        Ok(sending.wait().0.map(|()| theirs)?)
    }

    /// Returns once the other end has called it too.
    pub fn meet(&self) -> Result<()> {
        self.trade(&())
    }

    /// The bytes that RDMA has had to copy on their way.
    pub fn staged_bytes(&self) -> u64 {
        #[cfg(feature = "verbs")]
        return self.domain.verbs_counters().map_or(0, |counters| counters.staged_bytes);
        #[cfg(not(feature = "verbs"))]
        0
    }
}

/// `count` of each rail, over all links.
pub fn by_rail(links: &[Link], count: impl Fn(&Counters) -> u64) -> Vec<(String, u64)> {
    let mut sums = Vec::<(String, u64)>::new();
    for counters in links.iter().flat_map(|link| link.domain.counters()) {
        match sums.iter_mut().find(|(rail, _)| *rail == counters.rail) {
            Some((_, sum)) => *sum += count(&counters),
            None => sums.push((counters.rail.clone(), count(&counters))),
        }
    }
    sums
}

/// The first rail that has failed and been recovered from.
pub fn mended_rail(links: &[Link]) -> Option<String> {
    first_rail(links, |it| it.failovers > 0)
}

/// The same, or one that has worked and is down now. That may also be because the peer has gone.
pub fn broken_rail(links: &[Link]) -> Option<String> {
    first_rail(links, |it| it.failovers > 0 || (!it.is_up && it.bytes_received > 0))
}

pub fn check_unbroken(links: &[Link]) -> Result<()> {
    broken_rail(links)
        .map_or(Ok(()), |rail| bail!("the link on {rail} broke. FISHPLATE_LOG=warn shows how"))
}

fn first_rail(links: &[Link], is_meant: impl Fn(&Counters) -> bool) -> Option<String> {
    links.iter().flat_map(|link| link.domain.counters()).find(is_meant).map(|it| it.rail)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .context("cannot understand the other end, which may be of another version")
}

fn connect(domain: &Domain, control: &Control) -> Result<SendComm> {
    control.hear::<()>()?;
    let connecting = domain.connect_to(&control.place)?.with_deadline(Instant::now() + PATIENCE);
    connecting.wait().context("the server answers over TCP, but the rails do not reach it")
}

fn accept(domain: &Domain, control: &Control) -> Result<SendComm> {
    let listener = domain.listen_at(&control.place)?;
    control.tell(&())?;
    Ok(accept_within(&listener, 2 * PATIENCE, || control.check())?.replies())
}
