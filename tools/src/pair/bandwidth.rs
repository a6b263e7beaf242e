//! Streams of sends, writes or reads, timed until all their bytes have arrived.

use anyhow::Result;
use fishplate::RemoteRegion;
use serde::{Deserialize, Serialize};

use super::command::Verb;
use super::flow::{Inflow, Outflow, Stock, run_to_end};
use super::link::{DATA_TAG, Link};
use super::medium::{Medium, offered};
use super::meter::Meter;
use super::pattern::TIMED;
use super::plan::Quota;
use super::trial::Trial;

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
struct Station<'a, M: Medium> {
    link: &'a Link,
    sources: Stock<M::Source>,
    /// Of receives or reads.
    landing: Stock<M::Buffer>,
    /// For the message that ends the other end's writes or reads.
    ending: Stock<Vec<u8>>,
    region: Option<M::Region>,
    remote: Option<RemoteRegion<'a>>,
}

/// Both ends call it, for each size.
pub fn measure<M: Medium>(trial: &Trial<M>) -> Result<Streams> {
    let Trial { medium, links, plan, bytes, .. } = *trial;
    let mut stations: Vec<_> =
        links.iter().map(|link| Station::new(trial, link)).collect::<Result<_>>()?;
    stream(trial, &mut stations, plan.warm_up(bytes))?;
    let streams = stream(trial, &mut stations, plan.timed())?;
    if let Some(margin) = plan.margin() {
        stream(trial, &mut stations, margin)?;
    }
    // Checking at once would take the processor from an end that shares it.
    links[0].meet()?;
    for Station { mut landing, region, .. } in stations {
        landing.used().try_for_each(|buffer| medium.check(buffer))?;
        region.map_or(Ok(()), |region| medium.check(&mut medium.withdraw(region)))?;
    }
    Ok(streams)
}

impl<'a, M: Medium> Station<'a, M> {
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
            sources: Stock::new(sources.transpose()?.unwrap_or_default()),
            landing: Stock::new(landing.collect::<Result<_>>()?),
            ending: Stock::new(vec![Vec::new()]),
            region,
            remote,
        })
    }
}

fn stream<M: Medium>(
    trial: &Trial<M>,
    stations: &mut [Station<M>],
    quota: Quota,
) -> Result<Streams> {
    let Trial { medium, links, plan, verb, bytes, progress, .. } = *trial;
    for buffer in stations.iter_mut().flat_map(|station| station.landing.all()) {
        medium.visit(buffer, |it| TIMED.spoil(it))?;
    }
    let start_meter = |window| Meter::start(quota, bytes, [links.len(), window], progress);
    let (arrivals, own);
    arrivals = start_meter(plan.window(bytes));
    let (mut flows, mut outbound) = (Vec::new(), Vec::new());
    for Station { link, sources, landing, ending, remote, .. } in stations {
        let link = *link;
        let landing = if verb == Verb::Send {
            let post = |buffer| medium.start_recv(link, buffer);
            flows.extend(
                trial.is_target().then(|| Inflow::start(link, &arrivals, landing, bytes, post)),
            );
            None
        } else {
            let post = |nothing| link.inbound.start_recv(nothing, DATA_TAG);
            flows.extend(
                trial.is_target().then(|| Inflow::start(link, &arrivals, ending, bytes, post)),
            );
            Some(landing).filter(|_| verb == Verb::Read)
        };
        outbound.extend(trial.is_initiator().then_some((link, sources, landing, &*remote)));
    }
    links[0].meet()?;
    own = start_meter(if verb == Verb::Read { plan.window(bytes) } else { plan.depth });
    flows.extend(outbound.into_iter().map(|(link, sources, landing, remote)| {
        match (remote, landing) {
            (Some(remote), Some(landing)) => Outflow::start(link, &own, landing, false, |buffer| {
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
