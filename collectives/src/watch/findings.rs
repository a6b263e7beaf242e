//! What follows from the ranks' reports, and how to say it.

use std::collections::BTreeMap;

use fishplate_transport::raw::Silence;

use super::report::{Reply, Report};
use crate::call::Summary;
use crate::host::Mark;

/// A text names this many ranks that have something in common, and this many such sets.
const NAMES_MAX: usize = 8;
const SETS_MAX: usize = 4;

/// Such as `rank 1 (…), rank 4 (…) and 9 more`.
fn list(ranks: &[u32], name: impl Fn(u32) -> String) -> String {
    let mut names = Vec::from_iter(ranks.iter().take(NAMES_MAX).map(|rank| name(*rank)));
    if ranks.len() > NAMES_MAX {
        names.push(format!("{} more", ranks.len() - NAMES_MAX));
    }
    match names.pop() {
        Some(last) if !names.is_empty() => format!("{} and {last}", names.join(", ")),
        last => last.unwrap_or_default(),
    }
}

/// The first collective in which ranks differ.
pub(super) struct Disagreement {
    pub sequence: u64,
    /// The ranks that made each call, the fewest first.
    camps: Vec<(Summary, Vec<u32>)>,
    /// They may yet make it.
    pub latecomers: Vec<u32>,
    size: usize,
}

impl Disagreement {
    /// `own` gives the calls of the rank that asked.
    pub fn find(replies: &[Reply], own: impl Fn(u64) -> Option<Mark>) -> Option<Self> {
        let told = replies.iter().flatten().flat_map(|report| &report.comparisons);
        let comparisons = BTreeMap::from_iter(told.map(|comparison| (comparison.rank, comparison)));
        let differences = comparisons.values().filter_map(|comparison| comparison.difference);
        let sequence = differences.map(|(sequence, _)| sequence).min()?;
        let (own, mut camps) = (own(sequence)?, BTreeMap::<_, Vec<_>>::new());
        for comparison in comparisons.values().filter(|comparison| comparison.begun >= sequence) {
            let call =
                comparison.difference.filter(|(at, _)| *at == sequence).map_or(own, |it| it.1);
            // A rank that has left gave no digest.
            let digest = if call.summary == own.summary { call.digest } else { 0 };
            camps.entry((call.summary.0, digest)).or_default().push(comparison.rank);
        }
        let mut camps =
            Vec::from_iter(camps.into_iter().map(|(key, ranks)| (Summary(key.0), ranks)));
        camps.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
        let is_late = |it: &Report| it.begun < sequence && it.failure.is_none();
        let latecomers = ranks_where(replies, |reply| reply.as_ref().is_ok_and(is_late));
        (camps.len() > 1).then_some(Self { sequence, camps, latecomers, size: replies.len() })
    }

    pub fn has_majority(&self) -> bool {
        self.camps.iter().any(|(_, ranks)| 2 * ranks.len() > self.size)
    }

    pub fn culprit(&self) -> u32 {
        self.camps[0].1[0]
    }

    /// The largest camp is only counted, unless another is as large.
    pub fn explain(&self, name: impl Fn(u32) -> String) -> String {
        let ((usual, most), others) = self.camps.split_last().expect("there are several");
        let mut parts = Vec::from_iter(others.iter().take(SETS_MAX).map(|(summary, ranks)| {
            let how =
                if summary == usual { " with another list, element size or algorithm" } else { "" };
            format!("{} called {summary}{how}", list(ranks, &name))
        }));
        let unnamed: usize = others.iter().skip(SETS_MAX).map(|(_, ranks)| ranks.len()).sum();
        parts.extend((unnamed > 0).then(|| format!("{unnamed} more made yet other calls")));
        let majority = match others.iter().all(|(_, ranks)| ranks.len() < most.len()) {
            true => format!("{} other ranks", most.len()),
            false => list(most, &name),
        };
        let (sequence, parts) = (self.sequence, parts.join("; "));
        format!("ranks disagree on collective {sequence}: {parts}, but {majority} called {usual}")
    }
}

fn ranks_where(replies: &[Reply], is_meant: impl Fn(&Reply) -> bool) -> Vec<u32> {
    (0..).zip(replies).filter(|(_, reply)| is_meant(reply)).map(|(rank, _)| rank).collect()
}

fn is_silent(reply: &Reply) -> bool {
    matches!(reply, Err(Silence::Mute | Silence::OutOfReach))
}

/// The ranks that hold up the earliest collective that some rank is in.
pub(super) struct Absentees {
    pub sequence: u64,
    /// Those that do not answer come first. There is at least one.
    pub ranks: Vec<u32>,
}

impl Absentees {
    pub fn find(replies: &[Reply]) -> Option<Self> {
        let inside = replies.iter().flatten().filter(|report| report.is_inside);
        let sequence = inside.map(|report| report.begun).min()?;
        let mut ranks = ranks_where(replies, is_silent);
        ranks.extend(ranks_where(replies, |it| it.as_ref().is_ok_and(|it| it.begun < sequence)));
        (!ranks.is_empty()).then_some(Self { sequence, ranks })
    }

    pub fn explain(&self, replies: &[Reply], name: impl Fn(u32) -> String) -> String {
        describe_all(&self.ranks, replies, name)
    }
}

/// Why a message to or from `awaited`, or from any rank, is stuck. A rank that only waits in turn is passed over.
pub(super) fn explain_message_wait(
    awaited: Option<u32>,
    replies: &[Reply],
    name: impl Fn(u32) -> String,
) -> String {
    let waits_for = |rank: u32| {
        let report = replies.get(rank as usize)?.as_ref().ok()?;
        report.other_wait.as_ref()?.rank.filter(|rank| (*rank as usize) < replies.len())
    };
    let Some(first) = awaited.filter(|rank| (*rank as usize) < replies.len()) else {
        let is_free = |it: &Report| it.other_wait.is_none() && it.stalled.is_none();
        let ranks = ranks_where(replies, |it| is_silent(it) || it.as_ref().is_ok_and(is_free));
        return match ranks.is_empty() {
            true => "every rank that has not left is waiting".to_owned(),
            false => describe_all(&ranks, replies, name),
        };
    };
    let chain = std::iter::successors(Some(first), |rank| waits_for(*rank));
    let end = chain.take(replies.len()).find(|rank| waits_for(*rank).is_none());
    let mut ranks = Vec::from_iter([first].into_iter().chain(end));
    ranks.dedup();
    describe_all(&ranks, replies, name)
}

fn describe_all(ranks: &[u32], replies: &[Reply], name: impl Fn(u32) -> String) -> String {
    let (mut sets, mut unnamed) = (Vec::<(String, Vec<u32>)>::new(), 0);
    for &rank in ranks {
        let description = describe(&replies[rank as usize]);
        match sets.iter().position(|(known, _)| *known == description) {
            Some(index) => sets[index].1.push(rank),
            None if sets.len() < SETS_MAX => sets.push((description, vec![rank])),
            None => unnamed += 1,
        }
    }
    let parts = sets.iter().map(|(description, ranks)| {
        let verb = if ranks.len() == 1 { "is" } else { "are" };
        format!("{} {verb} {description}", list(ranks, &name))
    });
    Vec::from_iter(parts.chain((unnamed > 0).then(|| format!("and so are {unnamed} more"))))
        .join("; ")
}

/// What a rank that others wait for is. It follows "is" or "are".
pub(super) fn describe(reply: &Reply) -> String {
    let report = match reply {
        Ok(report) => report,
        Err(Silence::Mute) => return "not answering (stopped, or held in a debugger?)".to_owned(),
        Err(Silence::OutOfReach) => return "not answering (the host is out of reach)".to_owned(),
        Err(Silence::Left | Silence::Ended) => return "gone".to_owned(),
    };
    let mut facts = match (report.last_call, report.begun) {
        (None, _) => "no collective called yet".to_owned(),
        (Some(call), number) if report.is_inside => format!("in collective {number}, {call}"),
        (Some(call), number) => format!("last finished collective {number}, {call}"),
    };
    if let Some(wait) = &report.other_wait {
        facts += &format!("; waiting in {}", wait.description);
    }
    format!("missing ({facts})")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::codec::Wire;
    use super::super::question::Question;
    use super::super::report::Comparison;
    use super::*;

    fn name(rank: u32) -> String {
        format!("rank {rank}")
    }

    /// Broadcasts of a number of bytes.
    fn call(count: u64) -> Mark {
        Mark { summary: Summary(count << 29 | 1 << 4 | 3), digest: count as u32 }
    }

    /// What the first rank finds if each has made its call as collective 7. One with a count of 0 has not.
    fn find(counts: &[u64]) -> Option<Disagreement> {
        let replies = Vec::from_iter((0..).zip(counts).map(|(rank, &count)| {
            let begun = if count == 0 { 6 } else { 7 };
            let difference = (count != 0 && count != counts[0]).then_some((7, call(count)));
            let comparisons = vec![Comparison { rank, begun, difference }];
            Ok(Report { begun, comparisons, ..Report::default() })
        }));
        Disagreement::find(&replies, |_| Some(call(counts[0])))
    }

    #[test]
    fn only_the_minority_is_named_whoever_asks() {
        assert!(find(&[5, 5, 0]).is_none());
        assert_eq!(
            find(&[9, 5, 5, 2, 5]).unwrap().explain(name),
            "ranks disagree on collective 7: rank 0 called broadcast(9 u8, root 0); rank 3 called \
             broadcast(2 u8, root 0), but 3 other ranks called broadcast(5 u8, root 0)"
        );
        let tie = find(&[5, 9, 0, 0]).unwrap();
        assert_eq!((tie.has_majority(), &tie.latecomers[..]), (false, &[2, 3][..]));
        assert!(tie.explain(name).ends_with("but rank 1 called broadcast(9 u8, root 0)"));
    }

    #[test]
    fn a_text_stays_short_however_many_differ() {
        let counts = Vec::from_iter((0..60_000).map(|rank| 1 + rank % 1000));
        assert!(find(&counts).unwrap().explain(name).len() < 1000);
    }

    proptest! {
        /// Mostly zeros and ones, which are the flags and lengths that get furthest.
        #[test]
        fn any_answers_can_be_read_and_explained(
            answers in prop::collection::vec(
                prop::collection::vec(prop_oneof![12 => Just(0), 3 => Just(1), 1 => any::<u8>()], 0..160),
                1..6,
            ),
            awaited in prop::option::of(0..8u32),
        ) {
            let replies = Vec::from_iter(answers.iter().map(|bytes| {
                let _ = Question::from_bytes(bytes);
                Report::take(&mut &bytes[..]).ok_or(Silence::Mute)
            }));
            prop_assert_eq!(Vec::<Reply>::from_bytes(&replies.to_bytes()).unwrap().to_bytes(), replies.to_bytes());
            let texts = [
                Disagreement::find(&replies, |_| Some(call(1))).map(|it| it.explain(name)),
                Absentees::find(&replies).map(|it| it.explain(&replies, name)),
                Some(explain_message_wait(awaited, &replies, name)),
            ];
            prop_assert!(texts.iter().flatten().all(|text| !text.is_empty() && !text.contains(char::is_control)));
        }
    }
}
