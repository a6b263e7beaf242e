//! Rank 0's part: who measures whom when.

use anyhow::{Context, Result, anyhow, ensure};
use fishplate::{Group, RailChoice};
use serde::de::DeserializeOwned;

use super::Options;
use super::end::{End, Introduction, Order, Reply, hear, tell};
use super::options::{Effort, Limits};
use super::probe::Reading;
use super::rails::{self, Rail};
use super::results::{Figures, Host, Pair, RailResults, Row, Setup, Summary};
use crate::report::Report;

/// A pair that stands out is measured again alone, as it may only have been disturbed.
const REPEATS: usize = 2;
/// On each rail, and each time. Where more stand out, the fault is no disturbance.
const REPEATED_PAIRS_MAX: usize = 16;
/// Beyond this, drawing after every round would take longer than the round.
const ENDS_SUMMARISED_EACH_ROUND: usize = 64;

pub struct Coordinator<'a> {
    group: &'a Group,
    /// Each end's.
    ranks: Vec<u32>,
    own: End,
}

/// What is known so far, and the report that it goes to.
struct Record<'a> {
    options: &'a Options,
    limits: Limits,
    report: &'a mut Report,
    hosts: Vec<Host>,
    rails: Vec<RailResults>,
    pairs_done: usize,
    pairs_planned: usize,
}

impl<'a> Coordinator<'a> {
    pub fn new(group: &'a Group, ranks: Vec<u32>, own: End) -> Self {
        Self { group, ranks, own }
    }

    pub fn run(mut self, options: &Options, report: &mut Report) -> Result<()> {
        let outcome = self.coordinate(options, report);
        for &rank in &self.ranks[1..] {
            let _ = tell(self.group, rank, &Order::Leave);
        }
        outcome
    }

    fn coordinate(&mut self, options: &Options, report: &mut Report) -> Result<()> {
        let (hosts, rails, skipped) = self.survey(options)?;
        let limits = options.limits(self.own.is_one_host);
        report.begin(&Setup::new(options, self.own.is_one_host, &hosts, &rails, skipped));
        let pairs = |rail: &Rail| rail.ends().len() * (rail.ends().len() - 1) / 2;
        let pairs_planned = rails.iter().map(pairs).sum();
        let mut record =
            Record { options, limits, report, hosts, rails: vec![], pairs_done: 0, pairs_planned };
        let outcome = rails.iter().try_for_each(|rail| self.measure_rail(rail, &mut record));
        let is_whole = outcome.is_ok() && record.pairs_done == pairs_planned;
        let summary = Summary::new(&record.hosts, &record.rails, limits, is_whole);
        record.report.summary(&summary);
        outcome?;
        match &summary.findings[..] {
            [] => Ok(()),
            [only] => Err(anyhow!("{only}")),
            [first, others @ ..] => Err(anyhow!("{first}; and {} more", others.len())),
        }
    }

    /// Also returns the rails that are left out, with the reasons.
    fn survey(&mut self, options: &Options) -> Result<(Vec<Host>, Vec<Rail>, Vec<String>)> {
        let replies = self.order(self.ranks.iter().map(|_| Order::Introduce).collect())?;
        let (mut names, mut cards) = (Vec::new(), Vec::new());
        for (reply, rank) in replies.into_iter().zip(&self.ranks) {
            let end: Introduction = read(reply).with_context(|| format!("on rank {rank}"))?;
            names.push(end.host);
            cards.push(end.cards);
        }
        let (mut rails, mut skipped) = (rails::arrange(&cards), Vec::new());
        rails.retain(|rail| {
            let cause = rail.why_useless(&cards, self.own.is_one_host);
            skipped.extend(cause.map(|cause| format!("{}: {cause}", rail.name)));
            cause.is_none()
        });
        let is_served = |choice: &RailChoice| {
            (*choice == RailChoice::Shm && !self.own.is_one_host)
                || rails.iter().any(|rail| rail.serves(&cards, choice))
        };
        let unserved = options.rails.iter().flatten().find(|choice| !is_served(choice));
        let which = unserved.map_or("among those asked for".into(), |choice| {
            format!("on {}", rails::device_of(choice).unwrap_or(&choice.kind().to_string()))
        });
        ensure!(
            !rails.is_empty() && unserved.is_none(),
            "no two hosts have a working rail in common {which}; `fishplate doctor` lists a host's"
        );
        skipped.sort();
        skipped.dedup();
        Ok((Host::all(&self.ranks, names, cards), rails, skipped))
    }

    fn measure_rail(&mut self, rail: &Rail, record: &mut Record) -> Result<()> {
        if record.report.is_closed() {
            return Ok(());
        }
        record.rails.push(RailResults::new(rail));
        for round in tournament(&rail.ends()) {
            let at_once = if record.options.serial { 1 } else { round.len() };
            for pairs in round.chunks(at_once) {
                self.measure_into(rail, pairs, false, record)?;
            }
        }
        for _ in 0..REPEATS {
            let suspects = record.rails.last().map(|it| it.suspects(record.limits));
            for pair in suspects.into_iter().flatten().take(REPEATED_PAIRS_MAX) {
                self.measure_into(rail, &[pair], true, record)?;
            }
        }
        Ok(())
    }

    fn measure_into(
        &mut self,
        rail: &Rail,
        pairs: &[Pair],
        is_repeat: bool,
        record: &mut Record,
    ) -> Result<()> {
        let Record { options, limits, report, hosts, rails, pairs_done, pairs_planned } = record;
        if report.is_closed() {
            return Ok(());
        }
        let doing = if is_repeat { ", again where it stands out" } else { "" };
        report.progress(
            *pairs_done,
            *pairs_planned,
            format_args!("pairs, on {}{doing}", rail.name),
        );
        let results = rails.last_mut().context("no rail is being measured")?;
        for (&pair, outcome) in pairs.iter().zip(self.measure(rail, pairs, options.effort)?) {
            report.row(&Row::new(&rail.name, hosts, pair, &outcome, is_repeat));
            results.add(pair, outcome);
            *pairs_done += usize::from(!is_repeat);
        }
        if hosts.len() <= ENDS_SUMMARISED_EACH_ROUND {
            report.summary_so_far(&Summary::new(hosts, rails, *limits, false));
        }
        Ok(())
    }

    /// No end may be in two of `pairs`. The first of each calls.
    fn measure(
        &mut self,
        rail: &Rail,
        pairs: &[Pair],
        effort: Effort,
    ) -> Result<Vec<Result<Figures, String>>> {
        let card = |end: usize| rail.cards[end].expect("only ends that have the rail are paired");
        let idle = || Vec::from_iter(rail.cards.iter().map(|_| Order::Wait));
        let mut orders = idle();
        pairs.iter().for_each(|&[_, callee]| orders[callee] = Order::Listen { card: card(callee) });
        let listening = self.order(orders)?;

        let mut orders = idle();
        for &[caller, callee] in pairs {
            if let Ok(handle) = read(listening[callee].clone()) {
                orders[caller] = Order::Call { card: card(caller), handle, effort };
                orders[callee] = Order::Answer { effort };
            }
        }
        let replies = self.order(orders)?;
        let figures = |&[caller, callee]: &Pair| {
            listening[callee].clone()?;
            let readings = [caller, callee].map(|end| read::<Reading>(replies[end].clone()));
            match readings.map(|reading| reading.map_err(|error| error.to_string())) {
                [Ok(there), Ok(back)] => Ok(Figures::new(&there, &back)),
                [Err(one), Err(other)] if one != other => {
                    Err(format!("{one}; at the other end, {other}"))
                }
                [Err(cause), _] | [_, Err(cause)] => Err(cause),
            }
        };
        Ok(pairs.iter().map(figures).collect())
    }

    /// Takes one order for each end, ours first.
    fn order(&mut self, mut orders: Vec<Order>) -> Result<Vec<Reply>> {
        for (&rank, order) in self.ranks.iter().zip(&orders).skip(1) {
            tell(self.group, rank, order)?;
        }
        let own = self.own.carry_out(orders.swap_remove(0));
        let others = self.ranks[1..].iter().map(|&rank| hear(self.group, rank));
        [Ok(own)].into_iter().chain(others).collect()
    }
}

fn read<T: DeserializeOwned>(reply: Reply) -> Result<T> {
    Ok(serde_json::from_value(reply.map_err(anyhow::Error::msg)?)?)
}

/// Rounds in which every two of `ends` meet once, and none is in two pairs at once.
fn tournament(ends: &[usize]) -> impl Iterator<Item = Vec<Pair>> {
    // All but the last seat turn round it. With an odd number of ends, that seat is empty.
    let turning = ends.len() - 1 + ends.len() % 2;
    (0..turning).map(move |round| {
        let seats = (0..=turning / 2).map(|step| match step {
            0 => [round, turning],
            _ => [(round + step) % turning, (round + turning - step) % turning],
        });
        let pair = |[a, b]: [usize; 2]| Some([*ends.get(a.min(b))?, *ends.get(a.max(b))?]);
        seats.filter_map(pair).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::tournament;

    #[test]
    fn all_pairs_meet_once_and_no_end_is_in_two_at_once() {
        for count in 2..12 {
            let ends = Vec::from_iter((0..count).map(|end| 3 * end));
            let mut met = BTreeSet::new();
            for round in tournament(&ends) {
                assert_eq!(BTreeSet::from_iter(round.iter().flatten()).len(), count / 2 * 2);
                assert!(round.into_iter().all(|pair| pair[0] < pair[1] && met.insert(pair)));
            }
            assert_eq!(met.len(), count * (count - 1) / 2);
        }
    }
}
