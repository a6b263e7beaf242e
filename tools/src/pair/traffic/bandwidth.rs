//! Streams of sends, writes or reads, timed until all their bytes have arrived.

use anyhow::Result;
use fishplate::RemoteRegion;
use serde::{Deserialize, Serialize};

use super::flow::{Flow, IdleBuffers, Inflow, Outflow, run_to_end};
use super::medium::{Medium, offered};
use super::meter::Meter;
use super::trial::Trial;
use crate::bench::pattern::TIMED;
use crate::pair::cli::command::Verb;
use crate::pair::network::link::{DATA_TAG, Link};
use crate::pair::plan::Quota;

/// What one end has seen of the timed streams.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Streams {
    /// Of its own sends, writes or reads.
    pub iterations: usize,
    pub elapsed_sec: f64,
    /// In messages a second.
    pub peak_rate: f64,
    /// The same for the other end's sends, which are best judged where they arrive.
    pub arrival_peak_rate: f64,
}

/// What one connection uses. Which parts it has depends on the verb, and on which end this is.
struct Connection<'a, M: Medium> {
    link: &'a Link,
    sources: IdleBuffers<M::Source>,
    /// Of receives or reads.
    landing: IdleBuffers<M::Buffer>,
    /// For the message that ends the other end's writes or reads.
    ending: IdleBuffers<Vec<u8>>,
    region: Option<M::Region>,
    remote: Option<RemoteRegion<'a>>,
}

/// Both ends call it, for each size.
pub fn measure<M: Medium>(trial: &Trial<M>) -> Result<Streams> {
    let Trial { medium, links, plan, bytes, .. } = *trial;
    let mut connections: Vec<_> =
        links.iter().map(|link| Connection::new(trial, link)).collect::<Result<_>>()?;
    stream(trial, &mut connections, plan.warm_up(bytes))?;
    let streams = stream(trial, &mut connections, plan.timed())?;
    if let Some(margin) = plan.margin() {
        stream(trial, &mut connections, margin)?;
    }
    // Checking at once would take the processor from an end that shares it.
    links[0].meet()?;
    for Connection { mut landing, region, .. } in connections {
        landing.used().try_for_each(|buffer| medium.check(buffer))?;
        region.map_or(Ok(()), |region| medium.check(&mut medium.withdraw(region)))?;
    }
    Ok(streams)
}

impl<'a, M: Medium> Connection<'a, M> {
    fn new(trial: &Trial<M>, link: &'a Link) -> Result<Self> {
        let Trial { medium, plan, verb, bytes, .. } = *trial;
        let (is_initiator, is_target) = (trial.is_initiator(), trial.is_target());
        let region = match verb {
            Verb::Write if is_target => Some(medium.offer(link, bytes, |it| TIMED.spoil(it))?),
            Verb::Read if is_target => Some(medium.offer(link, bytes, |it| TIMED.fill(it))?),
            _ => None,
        };
        let remote = (is_initiator && verb != Verb::Send).then(|| offered(link)).transpose()?;
        let sources =
            (is_initiator && verb != Verb::Read).then(|| medium.sources(link, plan, bytes));
        let lands = if verb == Verb::Send { is_target } else { verb == Verb::Read && is_initiator };
        let landing = (0..if lands { plan.window(bytes) } else { 0 })
            .map(|_| medium.buffer(link, bytes, |_| ()));
        Ok(Self {
            link,
            sources: IdleBuffers::new(sources.transpose()?.unwrap_or_default()),
            landing: IdleBuffers::new(landing.collect::<Result<_>>()?),
            ending: IdleBuffers::new(vec![Vec::new()]),
            region,
            remote,
        })
    }
}

fn stream<M: Medium>(
    trial: &Trial<M>,
    connections: &mut [Connection<M>],
    quota: Quota,
) -> Result<Streams> {
    let Trial { medium, links, plan, verb, bytes, progress, .. } = *trial;
    for buffer in connections.iter_mut().flat_map(|connection| connection.landing.all()) {
        medium.visit(buffer, |it| TIMED.spoil(it))?;
    }
    let start_meter = |window| Meter::start(quota, bytes, [links.len(), window], progress);
    let (arrivals, own);
    arrivals = start_meter(plan.window(bytes));
    let (mut flows, mut outbound) = (Vec::new(), Vec::new());
    for Connection { link, sources, landing, ending, remote, .. } in connections {
        let link = *link;
        let (receives, reads) =
            if verb == Verb::Send { (Some(landing), None) } else { (None, Some(landing)) };
        flows.extend(
            trial.is_target().then(|| start_inflow(trial, link, &arrivals, receives, ending)),
        );
        outbound.extend(trial.is_initiator().then_some((link, sources, reads, &*remote)));
    }
    links[0].meet()?;
    own = start_meter(if verb == Verb::Read { plan.window(bytes) } else { plan.depth });
    flows.extend(outbound.into_iter().map(|(link, sources, reads, remote)| {
        match (remote, reads.filter(|_| verb == Verb::Read)) {
            (Some(remote), Some(reads)) => Outflow::start(link, &own, reads, false, |buffer| {
                medium.start_read(remote, buffer, 0)
            }),
            (Some(remote), None) => Outflow::start(link, &own, sources, false, |data| {
                medium.start_write(remote, data, 0)
            }),
            (None, _) => {
                Outflow::start(link, &own, sources, true, move |data| medium.start_send(link, data))
            }
        }
    }));
    run_to_end(flows)?;
    Ok(Streams {
        iterations: own.count(),
        elapsed_sec: own.elapsed().as_secs_f64(),
        peak_rate: if verb == Verb::Send { 0.0 } else { own.peak_rate() },
        arrival_peak_rate: arrivals.peak_rate(),
    })
}

/// Without `receives` the other end writes or reads, and only the end of its stream arrives here.
fn start_inflow<'a, M: Medium>(
    trial: &Trial<'a, M>,
    link: &'a Link,
    meter: &'a Meter<'a>,
    receives: Option<&'a mut IdleBuffers<M::Buffer>>,
    ending: &'a mut IdleBuffers<Vec<u8>>,
) -> Box<dyn Flow + 'a> {
    let Trial { medium, bytes, .. } = *trial;
    match receives {
        Some(receives) => {
            Inflow::start(link, meter, receives, bytes, |buffer| medium.start_recv(link, buffer))
        }
        None => Inflow::start(link, meter, ending, bytes, |nothing| {
            link.inbound.start_recv(nothing, DATA_TAG)
        }),
    }
}
