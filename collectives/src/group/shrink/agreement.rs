//! How the survivors agree on a member list. It does no I/O, and is handed the time.
//!
//! This is single-decree Paxos with a leader that rotates through the ranks. All report to the first rank that is
//! not known to be gone. That [leads](super::lead): it proposes those who have reported, and decides once they have
//! all accepted. A later leader proposes the latest member list that any reporter has accepted, so a decision stands
//! whoever dies.
//!
//! A rank that is done closes its channels, and its farewell names the member list that was decided. That is the last
//! message of the protocol, and reaches late ranks too, with no further call.
//!
//! Cost for n ranks, and again after each death: the leader sends and receives O(n) short messages, and no rank
//! sends the member list to more than `FAN_OUT` others.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lead::Lead;
use super::message::{Ballot, MemberList, Message, Proposal, Report};
use crate::algorithm::Overrides;

/// How long a rank that is in the call may take to answer. Only liveness rests on it.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(1);
/// A leader may wait out several answers before its followers hear from it again.
const LEADER_TIME: Duration = Duration::from_secs(4);
/// Ends a shrink that a network with some broken pairs would keep going round.
pub(super) const OVERTIME_MAX: Duration = Duration::from_secs(60);
pub(super) const FAN_OUT: usize = 8;

/// What a rank brings to the agreement.
pub(super) struct Terms {
    pub rank: u32,
    pub size: u32,
    pub contexts: [u32; 2],
    pub overrides: Overrides,
    pub without: Vec<u32>,
    pub allows_minority: bool,
    /// Until then, it waits for ranks that live and have not called.
    pub deadline: Instant,
}

/// What has become of another rank.
#[derive(Clone, Copy, Debug)]
pub(super) enum News {
    /// It has died, left or given up. So it is certain to get no new group.
    Gone,
    /// It may or may not live.
    OutOfReach,
    /// Messages between us may have been lost, and later ones can pass.
    Reconnected,
}

#[derive(Clone, Debug)]
pub(super) enum Failure {
    LeftOut,
    TooFew { absent: Vec<u32> },
    Undecided,
}

pub(super) struct Agreement {
    pub terms: Terms,
    pub gone: BTreeSet<u32>,
    pub out_of_reach: BTreeSet<u32>,
    /// All the ranks that we have heard named as ones to go without.
    pub named: BTreeSet<u32>,
    pub turn: u32,
    role: Role,
    pub accepted: Option<Arc<Proposal>>,
    pub is_overdue: bool,
    /// How many ranks on we look, if this leader is silent. It doubles, since a whole host may be.
    stride: u32,
    outbox: VecDeque<(u32, Message)>,
    decided: Option<Ballot>,
    pub outcome: Option<Result<MemberList, Failure>>,
}

enum Role {
    /// Once we are overdue, we move on at `until`. `is_led` says that the leader has been heard from.
    Follower {
        until: Instant,
        is_led: bool,
    },
    Leader(Lead),
}

impl Agreement {
    pub fn new(terms: Terms, now: Instant) -> Self {
        let mut agreement = Self {
            named: terms.without.iter().copied().collect(),
            terms,
            gone: BTreeSet::new(),
            out_of_reach: BTreeSet::new(),
            turn: 0,
            role: Role::Follower { until: now, is_led: false },
            accepted: None,
            is_overdue: false,
            stride: 1,
            outbox: VecDeque::new(),
            decided: None,
            outcome: None,
        };
        agreement.enter(agreement.first_turn_from(0, 1), now);
        agreement
    }

    pub fn leader(&self) -> u32 {
        self.turn % self.terms.size
    }

    pub fn is_expected(&self, rank: u32) -> bool {
        ![&self.gone, &self.out_of_reach, &self.named].iter().any(|ranks| ranks.contains(&rank))
    }

    /// The turn of the `count`th rank that could lead, or ours if that comes sooner.
    fn first_turn_from(&self, turn: u32, mut count: u32) -> u32 {
        let is_it = |turn: &u32| {
            let rank = turn % self.terms.size;
            count -= u32::from(self.is_expected(rank));
            count == 0 || rank == self.terms.rank
        };
        (turn..).find(is_it).expect("our own turn comes")
    }

    fn enter(&mut self, turn: u32, now: Instant) {
        self.turn = turn;
        if self.leader() == self.terms.rank {
            self.role = Role::Leader(Lead::begin(self, now));
        } else {
            self.role = Role::Follower { until: now + ANSWER_TIME, is_led: false };
            self.send_report();
        }
    }

    pub fn report(&self) -> Report {
        Report { turn: self.turn, contexts: self.terms.contexts, accepted: self.accepted_ballot() }
    }

    pub fn accepted_ballot(&self) -> Ballot {
        self.accepted.as_ref().map(|proposal| proposal.ballot).unwrap_or_default()
    }

    fn send_report(&mut self) {
        let (report, without) = (self.report(), self.terms.without.clone());
        self.send(self.leader(), Message::Report { report, is_overdue: self.is_overdue, without });
    }

    pub fn send(&mut self, to: u32, message: Message) {
        if !self.gone.contains(&to) {
            self.outbox.push_back((to, message));
        }
    }

    pub fn poll_message(&mut self) -> Option<(u32, Message)> {
        self.outbox.pop_front()
    }

    /// Runs `action` if we lead. Returns whether we do.
    fn as_leader(&mut self, action: impl FnOnce(&mut Lead, &mut Self)) -> bool {
        let vacant = Role::Follower { until: self.terms.deadline, is_led: false };
        let mut role = std::mem::replace(&mut self.role, vacant);
        if let Role::Leader(lead) = &mut role {
            action(lead, self);
        }
        self.role = role;
        matches!(self.role, Role::Leader(_))
    }

    /// The leader of `turn`, which is ours or later, is at work.
    fn follow(&mut self, turn: u32, now: Instant) {
        (self.turn, self.role) = (turn, Role::Follower { until: now + LEADER_TIME, is_led: true });
    }

    /// This and the other `handle_` calls take effect by the next [`handle_time`](Self::handle_time).
    pub fn handle_message(&mut self, from: u32, message: Message, now: Instant) {
        let Terms { rank, size, .. } = self.terms;
        if self.outcome.is_some() || from == rank {
            return;
        }
        self.out_of_reach.remove(&from);
        match message {
            Message::Invite { turn } if turn >= self.turn && turn % size == from => {
                self.follow(turn, now);
                self.send_report();
            }
            // We have passed this leader for one that may be absent. We cannot go back, so it must come forward.
            Message::Invite { .. }
                if matches!(self.role, Role::Follower { is_led: false, .. })
                    && self.is_expected(from) =>
            {
                self.enter(self.turn + (from + size - self.leader()) % size, now);
            }
            Message::Invite { .. } => {}
            Message::Report { .. } if self.named.contains(&from) => {
                self.send(from, Message::Dismiss)
            }
            Message::Report { without, .. } if without.contains(&rank) => {
                self.give_up(Failure::LeftOut)
            }
            Message::Report { report, is_overdue, without } => {
                if report.turn > self.turn && report.turn % size == rank {
                    self.enter(report.turn, now);
                }
                self.as_leader(|lead, own| {
                    without.into_iter().for_each(|named| lead.dismiss(own, named));
                    lead.handle_report(own, from, report, is_overdue, now);
                });
            }
            Message::Fetch => {
                if let Some(proposal) = self.accepted.clone() {
                    self.send(from, Message::Propose(proposal));
                }
            }
            Message::Propose(proposal) if proposal.ballot > self.accepted_ballot() => {
                let Ballot { turn, .. } = proposal.ballot;
                // One from before our turn gets no vote. It is what a leader has fetched.
                if turn >= self.turn && turn % size != rank {
                    self.follow(turn, now);
                    self.pass_on(&proposal);
                    self.send(self.leader(), Message::Accept(proposal.ballot));
                }
                self.accepted = Some(proposal);
            }
            Message::Propose(_) => {}
            Message::Accept(ballot) => {
                _ = self.as_leader(|lead, _| lead.handle_vote(from, ballot, now))
            }
            Message::Dismiss => self.give_up(Failure::LeftOut),
            Message::TooFew { absent } => self.give_up(Failure::TooFew { absent }),
        }
    }

    /// Sends a proposal to our children in its tree.
    pub fn pass_on(&mut self, proposal: &Arc<Proposal>) {
        let Some(place) = proposal.voters.iter().position(|voter| *voter == self.terms.rank) else {
            return;
        };
        for &child in proposal.voters.iter().skip(place * FAN_OUT + 1).take(FAN_OUT) {
            self.send(child, Message::Propose(proposal.clone()));
        }
    }

    pub fn handle_news(&mut self, rank: u32, news: News) {
        match news {
            News::Gone => _ = self.gone.insert(rank),
            News::OutOfReach => _ = self.out_of_reach.insert(rank),
            News::Reconnected => {}
        }
        if !self.as_leader(|lead, own| lead.handle_news(own, rank, news))
            && matches!(news, News::Reconnected)
            && rank == self.leader()
        {
            self.send_report();
        }
    }

    /// Some rank has decided on the member list of `origin`.
    pub fn handle_decision(&mut self, origin: Ballot) {
        let is_ours = |list: &&MemberList| {
            list.origin == origin
                && list.members.iter().any(|member| member.rank == self.terms.rank)
        };
        let list = self.accepted.as_ref().map(|proposal| &proposal.list).filter(is_ours);
        self.outcome.get_or_insert(list.cloned().ok_or(Failure::LeftOut));
        self.decided.get_or_insert(origin);
    }

    pub fn give_up(&mut self, failure: Failure) {
        self.outcome.get_or_insert(Err(failure));
    }

    /// What the others are to hear at the end. Without one, they hear that we are gone.
    pub fn decision(&self) -> Option<Ballot> {
        self.decided
    }

    pub fn handle_time(&mut self, now: Instant) {
        if self.outcome.is_some() {
            return;
        }
        if now >= self.terms.deadline + OVERTIME_MAX {
            return self.give_up(Failure::Undecided);
        }
        let was_overdue = std::mem::replace(&mut self.is_overdue, now >= self.terms.deadline);
        if let Role::Follower { until, is_led } = self.role {
            let leader = self.leader();
            if self.gone.contains(&leader) || self.out_of_reach.contains(&leader) {
                self.enter(self.first_turn_from(self.turn + 1, 1), now);
            } else if self.is_overdue && !was_overdue {
                // A leader that is in the call answers this with a proposal or a refusal.
                self.role = Role::Follower { until: until.max(now + 2 * ANSWER_TIME), is_led };
                self.send_report();
            } else if self.is_overdue && now >= until {
                self.enter(self.first_turn_from(self.turn + 1, self.stride), now);
                self.stride = self.stride.saturating_mul(2);
            }
        }
        self.as_leader(|lead, own| lead.handle_time(own, now));
    }
}
