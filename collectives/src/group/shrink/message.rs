//! What ranks tell each other while they shrink, and its form on the wire.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::algorithm::Overrides;

/// Names a proposal. Turn `t` is led by rank `t % size`, whose attempts count from 1. The default is before all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ballot {
    pub turn: u32,
    pub attempt: u32,
}

/// Leaves room to count on from any turn that a peer names.
const TURN_MAX: u32 = u32::MAX / 2;

/// A rank of the old group, and its contexts for the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Member {
    pub rank: u32,
    pub contexts: [u32; 2],
}

/// The new group.
#[derive(Clone, PartialEq)]
pub(super) struct MemberList {
    /// The proposal that first had it.
    pub origin: Ballot,
    /// The failure may have cut a `set_strategy` short, so the ranks' own may differ.
    pub overrides: Overrides,
    /// In ascending order.
    pub members: Vec<Member>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Proposal {
    pub ballot: Ballot,
    pub list: MemberList,
    /// Who must accept it, as a tree in breadth-first order with the leader as its root.
    pub voters: Vec<u32>,
}

/// A rank is in the call, and will accept nothing from before `turn`.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Report {
    pub turn: u32,
    pub contexts: [u32; 2],
    /// The latest proposal that it has.
    pub accepted: Ballot,
}

#[derive(Clone, PartialEq)]
pub(super) enum Message {
    /// From the leader of a turn, which wants a report.
    Invite {
        turn: u32,
    },
    /// `is_overdue` says that the sender's wait has run out.
    Report {
        report: Report,
        is_overdue: bool,
        without: Vec<u32>,
    },
    /// Asks for the latest proposal.
    Fetch,
    Propose(Arc<Proposal>),
    Accept(Ballot),
    /// Some rank has named the receiver as one to go without.
    Dismiss,
    /// Too few have come for a rank that can wait no longer. Here are some of those who have not.
    TooFew {
        absent: Vec<u32>,
    },
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ProposalHead {
    ballot: Ballot,
    origin: Ballot,
    overrides: [u32; size_of::<Overrides>() / 4],
    members: u32,
}

impl Message {
    /// No message of a group of `size` is longer.
    pub fn words_max(size: u32) -> usize {
        1 + (size_of::<ProposalHead>() + size as usize * (size_of::<Member>() + 4)) / 4
    }

    pub fn to_words(&self) -> Vec<u32> {
        match self {
            Self::Invite { turn } => vec![0, *turn],
            Self::Report { report, is_overdue, without } => {
                [&[1, u32::from(*is_overdue)], words_of(report), without].concat()
            }
            Self::Fetch => vec![2],
            Self::Propose(proposal) => {
                let Proposal { ballot, list: MemberList { origin, overrides, members }, voters } =
                    &**proposal;
                let head = ProposalHead {
                    ballot: *ballot,
                    origin: *origin,
                    overrides: bytemuck::cast(*overrides),
                    members: members.len() as u32,
                };
                [&[3], words_of(&head), bytemuck::cast_slice(members), voters].concat()
            }
            Self::Accept(ballot) => [&[4], words_of(ballot)].concat(),
            Self::Dismiss => vec![5],
            Self::TooFew { absent } => [&[6], &absent[..]].concat(),
        }
    }

    /// `None` unless the words are a message of a group of `size`.
    pub fn from_words(words: &[u32], size: u32) -> Option<Self> {
        let ranks = |list: &[u32]| list.iter().all(|rank| *rank < size).then(|| list.to_vec());
        Some(match *words {
            [0, turn @ ..=TURN_MAX] => Self::Invite { turn },
            [1, is_overdue, ref rest @ ..] => {
                let (report, without) =
                    split_off::<Report>(rest).filter(|(it, _)| it.turn <= TURN_MAX)?;
                Self::Report { report, is_overdue: is_overdue != 0, without: ranks(without)? }
            }
            [2] => Self::Fetch,
            [3, ref rest @ ..] => {
                let (head, rest) = split_off::<ProposalHead>(rest)?;
                let (members, voters) =
                    rest.split_at_checked(head.members as usize * size_of::<Member>() / 4)?;
                let members: Vec<Member> = bytemuck::cast_slice(members).to_vec();
                let is_sound = head.ballot.turn <= TURN_MAX
                    && members.is_sorted_by(|one, next| one.rank < next.rank)
                    && members.last()?.rank < size;
                let list = MemberList {
                    origin: head.origin,
                    overrides: bytemuck::cast(head.overrides),
                    members,
                };
                let proposal = Proposal { ballot: head.ballot, list, voters: ranks(voters)? };
                Self::Propose(is_sound.then(|| Arc::new(proposal))?)
            }
            [4, turn, attempt] => Self::Accept(Ballot { turn, attempt }),
            [5] => Self::Dismiss,
            [6, ref absent @ ..] => Self::TooFew { absent: ranks(absent)? },
            _ => return None,
        })
    }
}

fn words_of<T: Pod>(value: &T) -> &[u32] {
    bytemuck::cast_slice(std::slice::from_ref(value))
}

fn split_off<T: Pod>(words: &[u32]) -> Option<(T, &[u32])> {
    let (head, rest) = words.split_at_checked(size_of::<T>() / 4)?;
    Some((bytemuck::cast_slice(head)[0], rest))
}
