//! Names the links and hosts that stand out from the rest of their rail.

use std::fmt::{self, Display};

use serde::Serialize;

use super::options::Limits;
use super::results::{Bandwidth, Figures, Host, Pair, RailResults};
use crate::text::significant;

/// Interrupts and sleeping cores add this much to TCP on sound hosts.
const TCP_SLACK_USEC: f64 = 100.0;

/// What a sound pair of a rail does.
#[derive(Clone, Copy)]
pub struct Typical {
    pub gbit_per_sec: f64,
    pub latency_usec: f64,
    slack_usec: f64,
    pub limits: Limits,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    Missing,
    Failed,
    Bandwidth,
    Latency,
}

#[derive(Serialize)]
pub struct Finding {
    rail: String,
    fault: Fault,
    /// `link`, `host` or `rail`, which has two ranks, one or none.
    subject: &'static str,
    ranks: Vec<u32>,
    hosts: Vec<String>,
    text: String,
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rail, self.text)
    }
}

impl Typical {
    /// The best eighth, since two bad hosts of four spoil five pairs of six. `None` if no pair works.
    pub fn of(rail: &RailResults, limits: Limits) -> Option<Self> {
        let working = || rail.pairs.values().flatten();
        let best_eighth = |mut figures: Vec<f64>| {
            figures.sort_by(f64::total_cmp);
            figures.get(figures.len() / 8).copied()
        };
        let slowness = working().flat_map(|it| it.ways).map(|way| -way.gbit_per_sec);
        Some(Self {
            gbit_per_sec: -best_eighth(slowness.collect())?,
            latency_usec: best_eighth(working().map(|it| it.latency_usec).collect())?,
            slack_usec: if rail.name.starts_with("tcp") { TCP_SLACK_USEC } else { 0.0 },
            limits,
        })
    }

    pub fn is_narrow(self, way: &Bandwidth) -> bool {
        let percent = 100.0 * way.gbit_per_sec / self.gbit_per_sec;
        self.limits.min_bandwidth_percent.is_some_and(|least| percent < least as f64)
    }

    pub fn is_late(self, figures: &Figures) -> bool {
        let percent = 100.0 * (figures.latency_usec - self.slack_usec) / self.latency_usec;
        self.limits.max_latency_percent.is_some_and(|most| percent > most as f64)
    }
}

struct Judge<'a> {
    hosts: &'a [Host],
    rail: &'a RailResults,
}

pub fn findings(hosts: &[Host], rail: &RailResults, limits: Limits) -> Vec<Finding> {
    let judge = Judge { hosts, rail };
    let mut findings = judge.absences();
    let Some(typical) = Typical::of(rail, limits) else {
        let cause = rail.pairs.values().find_map(|outcome| outcome.as_ref().err());
        let text = cause.map(|cause| format!("no pair works: {cause}"));
        findings.extend(text.map(|text| judge.finding(Fault::Failed, &[], text)));
        return findings;
    };
    for fault in [Fault::Failed, Fault::Bandwidth, Fault::Latency] {
        // A pair that fails says nothing of speed.
        let has_fault = |outcome: &Result<Figures, String>| match (fault, outcome) {
            (Fault::Failed, _) => Some(outcome.is_err()),
            (_, Err(_)) => None,
            (Fault::Bandwidth, Ok(it)) => Some(it.ways.iter().any(|way| typical.is_narrow(way))),
            (_, Ok(it)) => Some(typical.is_late(it)),
        };
        let judged =
            rail.pairs.iter().filter_map(|(pair, outcome)| Some((*pair, has_fault(outcome)?)));
        for (culprits, pairs) in blame(hosts.len(), judged.collect()) {
            findings.push(judge.finding(
                fault,
                &culprits,
                judge.describe(fault, &culprits, &pairs, typical),
            ));
        }
    }
    findings
}

/// Returns the hosts at fault, and then the links, each with the bad pairs that it explains. A host
/// is at fault if three quarters of its pairs are bad, and at least two.
fn blame(ends: usize, mut judged: Vec<(Pair, bool)>) -> Vec<(Vec<usize>, Vec<Pair>)> {
    let mut culprits = Vec::new();
    loop {
        let mut counts = vec![(0, 0); ends];
        for (pair, is_bad) in &judged {
            pair.iter().for_each(|&end| {
                counts[end] = (counts[end].0 + usize::from(*is_bad), counts[end].1 + 1)
            });
        }
        let guilty = (0..ends)
            .rev()
            .filter(|&end| counts[end].0 >= 2 && 4 * counts[end].0 >= 3 * counts[end].1);
        let Some(host) = guilty.max_by_key(|&end| counts[end].0) else { break };
        let its = judged.extract_if(.., |(pair, _)| pair.contains(&host));
        culprits
            .push((vec![host], its.filter(|(_, is_bad)| *is_bad).map(|(pair, _)| pair).collect()));
    }
    let links = judged.into_iter().filter(|(_, is_bad)| *is_bad);
    culprits.extend(links.map(|(pair, _)| (pair.to_vec(), vec![pair])));
    culprits
}

impl Judge<'_> {
    fn finding(&self, fault: Fault, culprits: &[usize], text: String) -> Finding {
        Finding {
            rail: self.rail.name.clone(),
            fault,
            subject: ["rail", "host", "link"][culprits.len()],
            ranks: culprits.iter().map(|&end| self.hosts[end].rank).collect(),
            hosts: culprits.iter().map(|&end| self.hosts[end].host.clone()).collect(),
            text,
        }
    }

    /// The hosts without a rail that most have.
    fn absences(&self) -> Vec<Finding> {
        let without =
            Vec::from_iter((0..self.hosts.len()).filter(|&end| !self.rail.is_present[end]));
        let absence = |&end: &usize| {
            let host = &self.hosts[end].label;
            let text = format!(
                "host {host} lacks this rail, or has it down; run `fishplate doctor` there"
            );
            self.finding(Fault::Missing, &[end], text)
        };
        without.iter().filter(|_| 2 * without.len() < self.hosts.len()).map(absence).collect()
    }

    fn describe(
        &self,
        fault: Fault,
        culprits: &[usize],
        pairs: &[Pair],
        typical: Typical,
    ) -> String {
        let [first, last] = [0, culprits.len() - 1].map(|index| &self.hosts[culprits[index]].label);
        let (subject, extent) = match culprits.len() {
            1 => (format!("host {first}"), format!(" with {} others", pairs.len())),
            _ => (format!("the link between {first} and {last}"), String::new()),
        };
        let outcomes = || pairs.iter().map(|pair| (pair, &self.rail.pairs[pair]));
        let working =
            || outcomes().filter_map(|(pair, outcome)| Some((pair, outcome.as_ref().ok()?)));
        match fault {
            Fault::Missing | Fault::Failed => {
                let cause = outcomes().find_map(|(_, outcome)| outcome.clone().err());
                format!("{subject} fails{extent}: {}", cause.unwrap_or_default())
            }
            Fault::Latency => {
                let least = working().map(|(_, it)| it.latency_usec).fold(f64::INFINITY, f64::min);
                let [least, typical] = [least, typical.latency_usec].map(|it| significant(it, 3));
                format!(
                    "{subject} is slow to answer{extent}: {least} us, where {typical} is typical"
                )
            }
            Fault::Bandwidth => {
                // The best of the slow figures out of the first culprit, and into it.
                let slow = |is_outward: bool| {
                    let ways = working().map(|(pair, it)| {
                        it.ways[usize::from((pair[0] == culprits[0]) != is_outward)]
                    });
                    ways.filter(|way| typical.is_narrow(way))
                        .map(|way| way.gbit_per_sec)
                        .reduce(f64::max)
                };
                let names = match culprits.len() {
                    1 => ["when it sends".to_owned(), "when it receives".to_owned()],
                    _ => [format!("from {first}"), format!("from {last}")],
                };
                let ways = [true, false].into_iter().zip(names).filter_map(|(is_outward, name)| {
                    Some(format!("{} Gb/s {name}", significant(slow(is_outward)?, 3)))
                });
                let (ways, typical) =
                    (Vec::from_iter(ways).join(" and "), significant(typical.gbit_per_sec, 3));
                format!("{subject} is slow{extent}: {ways}, where {typical} is typical")
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::super::probe::Burst;
    use super::*;

    pub const LIMITS: Limits =
        Limits { min_bandwidth_percent: Some(60), max_latency_percent: Some(300) };

    /// `gbit` gives the bandwidth from one host to another, and 0 for a failure.
    pub fn cluster(count: usize, gbit: impl Fn(usize, usize) -> f64) -> (Vec<Host>, RailResults) {
        let names = (0..count).map(|end| format!("n{end}")).collect();
        let hosts = Host::all(&Vec::from_iter(0..count as u32), names, vec![vec![]; count]);
        let outcome = |[a, b]: Pair| {
            let burst = |rate: f64| Burst { bytes: (rate * 1e9) as u64, seconds: 8.0 }.into();
            let figures = Figures { latency_usec: 2.0, ways: [gbit(a, b), gbit(b, a)].map(burst) };
            ([a, b], if gbit(a, b) == 0.0 { Err("timed out".into()) } else { Ok(figures) })
        };
        let pairs = (0..count).flat_map(|b| (0..b).map(move |a| [a, b])).map(outcome).collect();
        (hosts, RailResults { name: "r".into(), is_present: vec![true; count], pairs })
    }

    fn said((hosts, rail): &(Vec<Host>, RailResults)) -> Vec<String> {
        findings(hosts, rail, LIMITS).into_iter().map(|finding| finding.text).collect()
    }

    #[test]
    fn a_host_is_named_rather_than_each_of_its_links() {
        for count in [3, 4, 9] {
            let rails = cluster(count, |a, b| if a == 1 || b == 1 { 25.0 } else { 100.0 });
            let text = format!(
                "host n1 is slow with {} others: 25.0 Gb/s when it sends and 25.0 Gb/s when it \
                 receives, where 100 is typical",
                count - 1
            );
            assert_eq!(said(&rails), [text]);
        }
    }

    #[test]
    fn half_of_the_hosts_may_be_slow() {
        for count in [4, 8] {
            let rails = cluster(count, |a, b| if a.max(b) < count / 2 { 100.0 } else { 10.0 });
            assert!(said(&rails)[0].ends_with("where 100 is typical"));
        }
    }

    #[test]
    fn faults_of_several_kinds_are_told_apart() {
        let mut rails = cluster(6, |from, to| match (from, to) {
            (_, 5) => 0.0,
            (3, 0) => 1.0,
            _ => 100.0,
        });
        rails.1.pairs.get_mut(&[1, 2]).unwrap().as_mut().unwrap().latency_usec = 50.0;
        let texts = [
            "host n5 fails with 5 others: timed out",
            "the link between n0 and n3 is slow: 1.00 Gb/s from n3, where 100 is typical",
            "the link between n1 and n2 is slow to answer: 50.0 us, where 2.00 is typical",
        ];
        assert_eq!(said(&rails), texts);
    }

    #[test]
    fn an_even_rail_is_sound_and_a_dead_one_is_named_once() {
        assert_eq!(said(&cluster(5, |a, b| (90 + a + b) as f64)), [""; 0]);
        assert_eq!(said(&cluster(5, |_, _| 0.0)), ["no pair works: timed out"]);
    }

    #[test]
    fn a_host_without_the_rail_is_named() {
        let mut rails = cluster(3, |_, _| 100.0);
        rails.1.is_present[2] = false;
        rails.1.pairs.retain(|pair, _| !pair.contains(&2));
        assert!(matches!(&said(&rails)[..], [text] if text.starts_with("host n2 lacks this rail")));
    }
}
