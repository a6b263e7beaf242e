//! Turns a membership into a group.

use std::sync::Arc;

use fishplate_transport::raw::{ChannelId, ContextId, Driver, Route, TaskHandle};
use fishplate_transport::{Domain, Engine, ErrorKind, Result};

use super::membership::Membership;
use super::waiter::Waiter;
use crate::Group;
use crate::algorithm::{Chooser, Overrides};
use crate::executor::Executor;
use crate::fault::Fault;
use crate::host::set_up_board;
use crate::roster::Roster;
use crate::runner::Runner;
use crate::topology::Topology;
use crate::watch::{Watch, greet_neighbours};

/// The contexts of a group that is forming, for messages and for collectives. They close if it never does.
pub(crate) struct Contexts {
    engine: Option<Engine>,
    ids: [ContextId; 2],
}

/// A group has a third context, in which its ranks agree on a shrink. It is opened just before the others, so
/// its number need not travel.
pub(crate) fn shrink_context(for_messages: ContextId) -> ContextId {
    ContextId(for_messages.0.wrapping_sub(1))
}

impl Contexts {
    pub fn open(domain: &Domain) -> Self {
        let [for_shrinking, ids @ ..]: [_; 3] =
            domain.engine().drive(|driver| std::array::from_fn(|_| driver.open_context()));
        debug_assert_eq!(for_shrinking, shrink_context(ids[0]));
        Self { engine: Some(domain.engine().clone()), ids }
    }

    pub fn numbers(&self) -> [u32; 2] {
        self.ids.map(|context| context.0)
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        if let Some(engine) = &self.engine {
            let ids = self.ids.into_iter().chain([shrink_context(self.ids[0])]);
            engine.drive(|driver| ids.for_each(|id| driver.close_context(id, 0)));
        }
    }
}

/// All ranks of `membership` call this.
pub(crate) fn assemble(
    domain: &Domain,
    rank: u32,
    membership: Membership,
    contexts: Contexts,
    overrides: Overrides,
    waiter: &Waiter,
) -> Result<Group> {
    let group = build(domain, rank, membership, contexts, overrides);
    add_board(&group, waiter)?;
    Ok(group)
}

/// The part of `assemble` that needs no other rank.
pub(crate) fn build(
    domain: &Domain,
    rank: u32,
    mut membership: Membership,
    mut contexts: Contexts,
    overrides: Overrides,
) -> Group {
    let (engine, size) = (domain.engine(), membership.contacts.len() as u32);
    let opener = |which: usize| {
        let (contacts, credential, our_context) =
            (membership.contacts.clone(), membership.credential, contexts.ids[which]);
        move |driver: &mut Driver, their_rank: u32| {
            let contact = &contacts[their_rank as usize];
            let their_context = ContextId(contact.contexts[which]);
            driver.open_channel(
                &contact.address,
                &credential,
                Route { our_context, their_context, our_rank: rank, their_rank },
            )
        }
    };
    let (open_for_messages, mut roster) =
        (opener(0), Roster::new(size, contexts.ids[1], opener(1)));
    let channels: Box<[_]> = engine.drive(|driver| {
        roster.open_all(driver);
        (0..size).map(|rank| open_for_messages(driver, rank)).collect()
    });
    contexts.engine = None;
    if membership.needs_no_network() {
        membership.listen_socket = None;
    }
    let topology = membership.topology();
    let executor = Executor::new(size, membership.listen_socket.as_ref().map(|_| domain));
    let mut chooser = Chooser::new(topology.clone(), overrides);
    chooser.lacks_board = membership.have_lost_board(topology.ranks_on(topology.host_of(rank)));
    let mut runner = Runner::new(rank, chooser, roster, executor);
    runner.watched_context = Some(contexts.ids[0]);
    let runner = TaskHandle::new(engine, runner);
    runner.with(|runner, driver| {
        let watch =
            Watch::new(driver, rank, &membership, channels.clone(), domain.settings().timeout);
        runner.watch = Some(Box::new(watch));
    });
    Group::new(runner, domain, rank, (contexts.ids[0], channels), topology, membership)
}

/// One that has no channels, and is never given a collective.
pub(crate) fn idle_runner(rank: u32, topology: &Arc<Topology>, overrides: Overrides) -> Runner {
    let roster = Roster::new(0, ContextId(u32::MAX), |_, _| unreachable!("it has no ranks"));
    Runner::new(rank, Chooser::new(topology.clone(), overrides), roster, Executor::new(0, None))
}

/// Links the rank to its neighbours, and gives the group its host's board, if that has one. An error has also failed the group.
pub(crate) fn add_board(group: &Group, waiter: &Waiter) -> Result<()> {
    let Group { runner, domain, rank, topology, membership, .. } = group;
    let ranks = topology.ranks_on(topology.host_of(*rank));
    let ranks = if membership.have_board(ranks) { ranks } else { &[] };
    let channels: Vec<ChannelId> = runner.with(|runner, driver| {
        ranks.iter().map(|rank| runner.roster.channel(driver, *rank)).collect()
    });
    let (position, is_crowded) = (topology.position_of(*rank) as usize, membership.cores.is_some());
    let board = greet_neighbours(group, ranks, waiter).and_then(|()| {
        let set_up = || set_up_board(domain, ranks, &channels, position, is_crowded, waiter);
        (!ranks.is_empty()).then(set_up).transpose()
    });
    runner.with(|runner, driver| {
        let error = match board {
            Ok(board) => {
                runner.on_host = board;
                return Ok(());
            }
            Err(error) => error,
        };
        let gone = ranks.iter().zip(&channels).find_map(|(rank, channel)| {
            Some(Fault::of_channel(
                driver,
                *channel,
                *rank,
                driver.channel_error(*channel)?.clone(),
            ))
        });
        let fault = gone
            .filter(|_| error.kind() != ErrorKind::Cancelled)
            .unwrap_or(Fault { error, culprit: *rank });
        let error = fault.error.clone();
        if let (ErrorKind::PeerFailed, Some(dead)) =
            (error.kind(), group.channels.get(fault.culprit as usize))
        {
            driver.declare_casualty(*dead, error.clone());
        }
        runner.fail(driver, fault);
        Err(runner.known_fault(driver).map_or(error, |first| first.error))
    })
}
