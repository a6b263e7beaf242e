//! The rules that matter only in races too rare for a drawn schedule. One rank of five is fed messages by hand.

use std::sync::Arc;
use std::time::Instant;

use super::super::agreement::{Agreement, News};
use super::super::message::{Ballot, Member, MemberList, Message, Proposal, Report};
use super::LONG_WAIT;
use super::world::{contexts_of, terms_of};

fn rank_of_five(rank: u32) -> Agreement {
    Agreement::new(terms_of(rank, 5, Instant::now() + LONG_WAIT), Instant::now())
}

fn answers(agreement: &mut Agreement, from: u32, message: Message) -> Vec<(u32, Message)> {
    while agreement.poll_message().is_some() {}
    agreement.handle_message(from, message, Instant::now());
    agreement.handle_time(Instant::now());
    std::iter::from_fn(|| agreement.poll_message()).collect()
}

/// Rank 0 proposes to go on without rank 1.
fn first_proposal() -> Arc<Proposal> {
    let (ballot, voters) = (Ballot { turn: 0, attempt: 1 }, vec![0, 2, 3, 4]);
    let members = voters.iter().map(|&rank| Member { rank, contexts: contexts_of(rank) }).collect();
    Arc::new(Proposal {
        ballot,
        list: MemberList { origin: ballot, overrides: Default::default(), members },
        voters,
    })
}

#[test]
fn a_rank_that_has_reported_answers_no_earlier_leader() {
    let mut agreement = rank_of_five(3);
    assert!(matches!(
        answers(&mut agreement, 1, Message::Invite { turn: 1 })[..],
        [(1, Message::Report { .. })]
    ));
    assert!(answers(&mut agreement, 0, Message::Invite { turn: 0 }).is_empty());
    assert!(answers(&mut agreement, 0, Message::Propose(first_proposal())).is_empty());
}

#[test]
fn a_leader_proposes_what_only_another_rank_has_accepted() {
    let (mut agreement, earlier) = (rank_of_five(1), first_proposal());
    agreement.handle_news(0, News::Gone);
    let sent = [(2, Ballot::default()), (3, earlier.ballot), (4, Ballot::default())].map(
        |(rank, accepted)| {
            let report = Report { turn: 1, contexts: contexts_of(rank), accepted };
            answers(
                &mut agreement,
                rank,
                Message::Report { report, is_overdue: false, without: Vec::new() },
            )
        },
    );
    assert!(sent[2] == [(3, Message::Fetch)]);
    let sent = answers(&mut agreement, 3, Message::Propose(earlier.clone()));
    assert_eq!(sent.len(), 3);
    assert!(
        sent.iter()
            .all(|(_, message)| matches!(message, Message::Propose(it) if it.list == earlier.list))
    );
}
