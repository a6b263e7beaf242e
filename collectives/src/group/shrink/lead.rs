//! The leader's part of the [agreement](super::agreement): it gathers reports, proposes and counts the votes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::agreement::{ANSWER_TIME, Agreement, FAN_OUT, Failure, News};
use super::message::{Ballot, Member, MemberList, Message, Proposal, Report};

/// How many absent ranks an error names.
const ABSENT_NAMED_MAX: usize = 16;

pub(super) struct Lead {
    /// Of the ranks that are in the call, us included.
    reports: BTreeMap<u32, Report>,
    /// The ranks that may yet report.
    awaited: BTreeSet<u32>,
    /// The reporters whose wait has run out.
    overdue: BTreeSet<u32>,
    phase: Phase,
    attempts: u32,
    /// A rank that has not answered by then is not in the call. Each answer puts it off.
    quiet_at: Instant,
}

enum Phase {
    Gathering,
    /// This rank has a later proposal than we do.
    Fetching {
        holder: u32,
    },
    Voting {
        proposal: Arc<Proposal>,
        missing: BTreeSet<u32>,
    },
}

impl Lead {
    pub fn begin(own: &mut Agreement, now: Instant) -> Self {
        let rank = own.terms.rank;
        let mut lead = Self {
            reports: BTreeMap::from([(rank, own.report())]),
            awaited: BTreeSet::new(),
            overdue: BTreeSet::new(),
            phase: Phase::Gathering,
            attempts: 0,
            quiet_at: now + ANSWER_TIME,
        };
        // This also connects us to all, which finds the dead, and lets our farewell reach those who come late.
        (0..own.terms.size)
            .filter(|other| *other != rank)
            .for_each(|other| lead.invite(own, other));
        lead
    }

    fn invite(&mut self, own: &mut Agreement, rank: u32) {
        if own.named.contains(&rank) {
            return own.send(rank, Message::Dismiss);
        }
        own.send(rank, Message::Invite { turn: own.turn });
        if own.is_expected(rank) && !self.reports.contains_key(&rank) {
            self.awaited.insert(rank);
        }
    }

    fn strike(&mut self, rank: u32) {
        self.awaited.remove(&rank);
        self.overdue.remove(&rank);
        if self.reports.remove(&rank).is_some() {
            self.phase = Phase::Gathering;
        }
    }

    pub fn dismiss(&mut self, own: &mut Agreement, rank: u32) {
        if own.named.insert(rank) {
            self.strike(rank);
            own.send(rank, Message::Dismiss);
        }
    }

    pub fn handle_report(
        &mut self,
        own: &Agreement,
        from: u32,
        report: Report,
        is_overdue: bool,
        now: Instant,
    ) {
        if report.turn != own.turn || !own.is_expected(from) {
            return;
        }
        self.awaited.remove(&from);
        if self.reports.insert(from, report).is_none() {
            self.quiet_at = now + ANSWER_TIME;
        }
        if is_overdue {
            self.overdue.insert(from);
        }
    }

    pub fn handle_vote(&mut self, from: u32, ballot: Ballot, now: Instant) {
        if let Phase::Voting { proposal, missing } = &mut self.phase
            && proposal.ballot == ballot
            && missing.remove(&from)
        {
            self.quiet_at = now + ANSWER_TIME;
        }
    }

    pub fn handle_news(&mut self, own: &mut Agreement, rank: u32, news: News) {
        self.strike(rank);
        if let News::Reconnected = news {
            self.invite(own, rank);
        }
    }

    pub fn handle_time(&mut self, own: &mut Agreement, now: Instant) {
        let is_quiet = now >= self.quiet_at;
        let silent = match &self.phase {
            Phase::Gathering => Vec::new(),
            Phase::Fetching { holder }
                if self.reports[holder].accepted <= own.accepted_ballot() =>
            {
                Vec::new()
            }
            Phase::Voting { missing, .. } if missing.is_empty() => return self.decide(own),
            _ if !is_quiet => return,
            Phase::Fetching { holder } => vec![*holder],
            // Those below a silent voter have had nothing to answer.
            Phase::Voting { proposal: it, missing } => (1..it.voters.len())
                .filter(|place| !missing.contains(&it.voters[(place - 1) / FAN_OUT]))
                .map(|place| it.voters[place])
                .filter(|voter| missing.contains(voter))
                .collect(),
        };
        self.phase = Phase::Gathering;
        for rank in silent {
            self.strike(rank);
            self.invite(own, rank);
        }
        let is_hurried = own.is_overdue || !self.overdue.is_empty();
        if self.has_quorum(own) && (self.awaited.is_empty() || (is_quiet && is_hurried)) {
            self.propose(own, now);
        } else if is_quiet && (self.awaited.is_empty() || is_hurried) {
            self.turn_overdue_away(own);
        }
    }

    /// Any two quorums have a rank in common, unless all of the earlier one are gone.
    fn has_quorum(&self, own: &Agreement) -> bool {
        let (present, size) = (self.reports.len(), own.terms.size as usize);
        present + own.gone.len() == size
            || 2 * present + usize::from(self.reports.contains_key(&0)) > size
            || own.terms.allows_minority
    }

    fn turn_overdue_away(&mut self, own: &mut Agreement) {
        let absent = (0..own.terms.size)
            .filter(|rank| !self.reports.contains_key(rank) && !own.gone.contains(rank));
        let absent = Vec::from_iter(absent.take(ABSENT_NAMED_MAX));
        let is_hopeless = self.awaited.is_empty();
        let others = self.reports.keys().copied().filter(|rank| *rank != own.terms.rank);
        for rank in Vec::from_iter(others.filter(|rank| is_hopeless || self.overdue.contains(rank)))
        {
            self.strike(rank);
            own.send(rank, Message::TooFew { absent: absent.clone() });
        }
        if is_hopeless || own.is_overdue {
            own.give_up(Failure::TooFew { absent });
        }
    }

    fn propose(&mut self, own: &mut Agreement, now: Instant) {
        self.quiet_at = now + ANSWER_TIME;
        let latest = self.reports.iter().max_by_key(|(_, report)| report.accepted);
        if let Some((&holder, _)) =
            latest.filter(|(_, report)| report.accepted > own.accepted_ballot())
        {
            self.phase = Phase::Fetching { holder };
            return own.send(holder, Message::Fetch);
        }
        self.attempts += 1;
        let ballot = Ballot { turn: own.turn, attempt: self.attempts };
        let list = match &own.accepted {
            // It may have been decided. One of our own turn has not, and so we can strike the dead from it.
            Some(earlier) if earlier.list.origin.turn != own.turn => earlier.list.clone(),
            _ => {
                let member =
                    |(&rank, report): (_, &Report)| Member { rank, contexts: report.contexts };
                MemberList {
                    origin: ballot,
                    overrides: own.terms.overrides,
                    members: self.reports.iter().map(member).collect(),
                }
            }
        };
        let mut voters =
            Vec::from_iter(self.reports.keys().copied().filter(|rank| *rank != own.terms.rank));
        let missing = BTreeSet::from_iter(voters.iter().copied());
        // Another tree each time, in case two of the voters cannot reach each other.
        voters.rotate_left((self.attempts as usize - 1) % missing.len().max(1));
        voters.insert(0, own.terms.rank);
        let proposal = Arc::new(Proposal { ballot, list, voters });
        own.pass_on(&proposal);
        own.accepted = Some(proposal.clone());
        self.phase = Phase::Voting { proposal, missing };
        self.decide(own);
    }

    /// If all have voted.
    fn decide(&self, own: &mut Agreement) {
        if let Phase::Voting { proposal, missing } = &self.phase
            && missing.is_empty()
        {
            own.handle_decision(proposal.list.origin);
        }
    }
}
