//! The parts of a matrix's report, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;

use super::options::{Effort, Limits};
use super::probe::{Burst, Reading};
use super::rails::{Card, Rail};
use super::verdict::{self, Finding, Typical};
use super::{Options, heat_map};
use crate::text::{in_words, printable, significant};

/// With more hosts, the rows would only push the heat maps off the screen.
const HOSTS_WITH_ROWS_MAX: usize = 16;

/// Two ends, the lower first.
pub type Pair = [usize; 2];

#[derive(Serialize)]
pub struct Host {
    pub rank: u32,
    pub host: String,
    cards: Vec<String>,
    /// Its name, and its rank too if another end has that name.
    #[serde(skip)]
    pub label: String,
}

impl Host {
    pub fn all(ranks: &[u32], names: Vec<String>, cards: Vec<Vec<Card>>) -> Vec<Self> {
        let host = |((&rank, name), cards): ((&u32, &String), Vec<Card>)| {
            let shown = printable(name);
            let is_unique = names.iter().filter(|other| *other == name).count() == 1;
            let label = if is_unique { shown } else { format!("{shown}/{rank}") };
            Self {
                rank,
                host: name.clone(),
                cards: cards.into_iter().map(|it| it.name).collect(),
                label,
            }
        };
        ranks.iter().zip(&names).zip(cards).map(host).collect()
    }

    pub fn label_width(hosts: &[Self]) -> usize {
        hosts.iter().map(|host| host.label.chars().count()).fold(4, usize::max)
    }
}

#[derive(Serialize)]
pub struct Setup<'a> {
    hosts: &'a [Host],
    rails: Vec<&'a str>,
    skipped_rails: Vec<String>,
    is_one_host: bool,
    serial: bool,
    #[serde(flatten)]
    effort: Effort,
    #[serde(flatten)]
    limits: Limits,
}

impl<'a> Setup<'a> {
    pub fn new(
        options: &Options,
        is_one_host: bool,
        hosts: &'a [Host],
        rails: &'a [Rail],
        skipped: Vec<String>,
    ) -> Self {
        let (Options { serial, effort, .. }, limits) = (options, options.limits(is_one_host));
        let rails = rails.iter().map(|rail| &*rail.name).collect();
        Self {
            hosts,
            rails,
            skipped_rails: skipped,
            is_one_host,
            serial: *serial,
            effort: *effort,
            limits,
        }
    }
}

impl Display for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "# fishplate matrix: {} {} on {}, with messages of {}",
            self.hosts.len(),
            if self.is_one_host { "ranks of one host" } else { "hosts" },
            self.rails.join(", "),
            in_words(self.effort.message_bytes as u64)
        )?;
        self.skipped_rails.iter().try_for_each(|rail| write!(f, "\n# Left out: {rail}"))?;
        if self.hosts.len() <= HOSTS_WITH_ROWS_MAX {
            let width = Host::label_width(self.hosts);
            write!(f, "\n#\n# {:14} {:width$}  {:width$}", "rail", "from", "to")?;
            write!(f, " {:>12} {:>12} {:>12}", "latency (us)", "there (Gb/s)", "back (Gb/s)")?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Bandwidth {
    bytes: u64,
    elapsed_sec: f64,
    pub gbit_per_sec: f64,
}

impl From<Burst> for Bandwidth {
    fn from(Burst { bytes, seconds }: Burst) -> Self {
        Self { bytes, elapsed_sec: seconds, gbit_per_sec: bytes as f64 * 8.0 / seconds / 1e9 }
    }
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub latency_usec: f64,
    /// From the first of the pair, and to it.
    pub ways: [Bandwidth; 2],
}

impl Figures {
    pub fn new(caller: &Reading, callee: &Reading) -> Self {
        let latency_usec = caller.latency_usec.unwrap_or_default();
        Self { latency_usec, ways: [caller.sent.into(), callee.sent.into()] }
    }

    fn best_of(self, other: Self) -> Self {
        let faster = |way: usize| {
            let [a, b] = [self.ways[way], other.ways[way]];
            if a.gbit_per_sec >= b.gbit_per_sec { a } else { b }
        };
        Self { latency_usec: self.latency_usec.min(other.latency_usec), ways: [0, 1].map(faster) }
    }
}

#[derive(Serialize)]
pub struct Row<'a> {
    rail: &'a str,
    ranks: [u32; 2],
    hosts: [&'a str; 2],
    latency_usec: Option<f64>,
    there: Option<Bandwidth>,
    back: Option<Bandwidth>,
    error: Option<&'a String>,
    is_repeat: bool,
    #[serde(skip)]
    all: &'a [Host],
    #[serde(skip)]
    pair: Pair,
}

impl<'a> Row<'a> {
    pub fn new(
        rail: &'a str,
        all: &'a [Host],
        pair: Pair,
        outcome: &'a Result<Figures, String>,
        is_repeat: bool,
    ) -> Self {
        let figures = outcome.as_ref().ok();
        Self {
            rail,
            ranks: pair.map(|end| all[end].rank),
            hosts: pair.map(|end| &*all[end].host),
            latency_usec: figures.map(|it| it.latency_usec),
            there: figures.map(|it| it.ways[0]),
            back: figures.map(|it| it.ways[1]),
            error: outcome.as_ref().err(),
            is_repeat,
            all,
            pair,
        }
    }
}

impl Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.all.len() > HOSTS_WITH_ROWS_MAX {
            return Ok(());
        }
        let ([from, to], width) =
            (self.pair.map(|end| &self.all[end].label), Host::label_width(self.all));
        write!(f, "  {:14} {from:width$}  {to:width$}", self.rail)?;
        let [there, back] = [self.there, self.back].map(|way| way.map(|it| it.gbit_per_sec));
        for figure in [self.latency_usec, there, back] {
            write!(f, " {:>12}", figure.map_or("failed".into(), |it| significant(it, 3)))?;
        }
        f.write_str(if self.is_repeat { "  (again, alone)" } else { "" })
    }
}

/// The best that each pair of one rail has shown.
pub struct RailResults {
    pub name: String,
    /// Whether each end has it.
    pub is_present: Vec<bool>,
    pub pairs: BTreeMap<Pair, Result<Figures, String>>,
}

impl RailResults {
    pub fn new(rail: &Rail) -> Self {
        let is_present = rail.cards.iter().map(Option::is_some).collect();
        Self { name: rail.name.clone(), is_present, pairs: BTreeMap::new() }
    }

    /// A failure stands whatever the pair does at other times, as load does not explain it.
    pub fn add(&mut self, pair: Pair, outcome: Result<Figures, String>) {
        let best = match self.pairs.remove(&pair) {
            None => outcome,
            Some(earlier) => earlier.and_then(|earlier| Ok(earlier.best_of(outcome?))),
        };
        self.pairs.insert(pair, best);
    }

    /// The pairs that work, but are slow.
    pub fn suspects(&self, limits: Limits) -> Vec<Pair> {
        let Some(typical) = Typical::of(self, limits) else { return Vec::new() };
        let is_slow =
            |it: &Figures| typical.is_late(it) || it.ways.iter().any(|way| typical.is_narrow(way));
        let slow = self.pairs.iter().filter(|(_, outcome)| outcome.as_ref().is_ok_and(is_slow));
        slow.map(|(pair, _)| *pair).collect()
    }
}

#[derive(Serialize)]
struct RailSummary<'a> {
    rail: &'a str,
    typical_gbit_per_sec: Option<f64>,
    typical_latency_usec: Option<f64>,
    #[serde(skip)]
    maps: String,
}

#[derive(Serialize)]
pub struct Summary<'a> {
    rails: Vec<RailSummary<'a>>,
    pub findings: Vec<Finding>,
    /// Whether every pair was measured.
    is_whole: bool,
    #[serde(skip)]
    ends: usize,
    #[serde(skip)]
    limits: Limits,
}

impl<'a> Summary<'a> {
    pub fn new(hosts: &[Host], rails: &'a [RailResults], limits: Limits, is_whole: bool) -> Self {
        let summarise = |rail: &'a RailResults| {
            let typical = Typical::of(rail, limits);
            RailSummary {
                rail: &rail.name,
                typical_gbit_per_sec: typical.map(|it| it.gbit_per_sec),
                typical_latency_usec: typical.map(|it| it.latency_usec),
                maps: typical.map(|it| heat_map::draw(hosts, rail, it)).unwrap_or_default(),
            }
        };
        Self {
            rails: rails.iter().map(summarise).collect(),
            findings: rails
                .iter()
                .flat_map(|rail| verdict::findings(hosts, rail, limits))
                .collect(),
            is_whole,
            ends: hosts.len(),
            limits,
        }
    }
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rails.iter().try_for_each(|rail| f.write_str(&rail.maps))?;
        if !self.is_whole {
            write!(
                f,
                "\nThe run was cut short, so this is only about the pairs that were measured."
            )?;
        }
        match &self.findings[..] {
            [] if self.limits.min_bandwidth_percent.is_none() => {
                write!(f, "\nAll pairs work. Within one host, their cores explain any difference.")
            }
            [] if self.ends == 2 => {
                write!(f, "\nThe pair works. Comparing links takes three hosts.")
            }
            [] => write!(f, "\nNo link or host stands out."),
            findings => {
                findings.iter().try_for_each(|finding| write!(f, "\nFAULT  {finding}"))?;
                write!(
                    f,
                    "\n\nTo look closer at a link, run `fishplate write-bw --rails RAIL` at its ends."
                )
            }
        }
    }
}
