//! Turns the ranks' cards into a group.

use fishplate_transport::raw::{
    ChannelId, ContextId, Credential, Doorway, JointMemory, Label, Route, Source, Span, TaskHandle,
};
use fishplate_transport::{Domain, Engine, Error, ErrorKind, Received, Request, Result};

use super::card::{Card, crowding};
use super::patience::Patience;
use crate::Group;
use crate::algorithm::Layout;
use crate::executor::Executor;
use crate::fault::Fault;
use crate::host::{BOARD_BYTES, Member, OnHost};
use crate::runner::{Method, Runner};

/// Collectives count their tags up from 1.
const SET_UP_TAG: u64 = 0;
/// Every rank of a host reads every other's board, and needs a link to it. Beyond this, messages scale better.
const ON_HOST_RANKS_MAX: usize = 256;
/// The same where ranks take turns on the cores, and so make those links one after another.
const CROWDED_ON_HOST_RANKS_MAX: usize = 64;

/// The contexts of a group that is forming, for messages and for collectives. They close if it never does.
pub(super) struct Contexts {
    engine: Option<Engine>,
    ids: [ContextId; 2],
}

impl Contexts {
    pub fn open(domain: &Domain) -> Self {
        let ids = domain.engine().drive(|driver| [driver.open_context(), driver.open_context()]);
        Self { engine: Some(domain.engine().clone()), ids }
    }

    pub fn ids(&self) -> [ContextId; 2] {
        self.ids
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        if let Some(engine) = &self.engine {
            engine.drive(|driver| self.ids.into_iter().for_each(|id| driver.close_context(id, 0)));
        }
    }
}

pub(super) fn assemble(
    domain: &Domain,
    rank: u32,
    cards: &[Card],
    credential: Credential,
    mut contexts: Contexts,
    doorway: Doorway,
    patience: &Patience,
) -> Result<Group> {
    let (engine, own) = (domain.engine(), &cards[rank as usize]);
    let (is_crowded_here, is_crowded) = crowding(cards, own);
    if is_crowded_here {
        engine.set_crowded();
    }
    let open_channels = |context: fn(&Card) -> u32| -> Box<[ChannelId]> {
        let route = |(card, their_rank): (&Card, u32)| {
            let (our_context, their_context) = (ContextId(context(own)), ContextId(context(card)));
            (card.address, Route { our_context, their_context, our_rank: rank, their_rank })
        };
        let routes = cards.iter().zip(0..).map(route);
        engine.drive(|driver| {
            routes
                .map(|(address, route)| driver.open_channel(&address, &credential, route))
                .collect()
        })
    };
    let [context, collective_context] = contexts.ids;
    let is_one_host = cards.iter().all(|card| card.address.shares_memory_with(&own.address));
    let mut executor = Executor::new(Layout { rank, size: cards.len() as u32, is_crowded });
    if !is_one_host && cards.len() > 1 {
        executor.register_scratch(domain);
    }
    let channels = open_channels(|card| card.collective_context);
    let runner = TaskHandle::new(
        engine,
        Runner::new(Method::Messages(executor), rank, collective_context, channels.clone()),
    );
    let group = Group {
        runner,
        domain: domain.clone(),
        rank,
        context,
        channels: open_channels(|card| card.message_context),
        _doorway: (!is_one_host && cards.len() > 1).then_some(doorway),
    };
    contexts.engine = None;
    // Ranks that share a domain have one link between them all, which cannot lend memory.
    let domains = std::collections::BTreeSet::from_iter(cards.iter().map(|card| card.address.id()));
    let ranks_max = if is_crowded { CROWDED_ON_HOST_RANKS_MAX } else { ON_HOST_RANKS_MAX };
    if is_one_host && (2..=ranks_max).contains(&cards.len()) && domains.len() == cards.len() {
        let members = set_up_board(domain, rank, &channels, patience);
        group.runner.with(|runner, driver| match members {
            Ok(members) => {
                runner.method = Method::OnHost(OnHost::new(rank, members, is_crowded));
                Ok(())
            }
            Err(error) => {
                let is_gone =
                    |(_, channel): &(u32, &ChannelId)| driver.channel_error(**channel).is_some();
                let fault = match (0..)
                    .zip(&channels)
                    .find(is_gone)
                    .filter(|_| error.kind() != ErrorKind::Cancelled)
                {
                    Some((gone, channel)) => Fault::of_channel(
                        driver,
                        *channel,
                        gone,
                        driver.channel_error(*channel).cloned().unwrap_or(error),
                    ),
                    None => Fault { error, culprit: rank },
                };
                let error = fault.error.clone();
                runner.fail(driver, fault);
                Err(error)
            }
        })?;
    }
    Ok(group)
}

fn set_up_board(
    domain: &Domain,
    rank: u32,
    channels: &[ChannelId],
    patience: &Patience,
) -> Result<Box<[Member]>> {
    let engine = domain.engine();
    let mut own = Some(domain.alloc_joint(BOARD_BYTES, channels.len() as u32)?);
    let offsets =
        tell_all(engine, rank, channels, own.as_ref().map_or(0, JointMemory::offset), patience)?;
    let member = |(index, &channel): (usize, &ChannelId)| {
        if let Some(memory) = own.take_if(|_| index == rank as usize) {
            return Ok(Member { memory, heap: None, channel });
        }
        let heap = engine.drive(|driver| {
            driver.peer_heap(channel).ok_or_else(|| {
                let unreachable = format!(
                    "{} is on this host, but shared memory does not reach it",
                    driver.name_of(channel)
                );
                driver
                    .channel_error(channel)
                    .cloned()
                    .unwrap_or_else(|| Error::new(ErrorKind::System, unreachable))
            })
        })?;
        Ok(Member {
            memory: JointMemory::new(heap.clone(), offsets[index], BOARD_BYTES)?,
            heap: Some(heap),
            channel,
        })
    };
    let members = channels.iter().enumerate().map(member).collect::<Result<_>>()?;
    // Nobody may leave before all have mapped its board.
    tell_all(engine, rank, channels, 0, patience)?;
    Ok(members)
}

/// Sends `value` to every other rank, and returns theirs.
fn tell_all(
    engine: &Engine,
    rank: u32,
    channels: &[ChannelId],
    value: u64,
    patience: &Patience,
) -> Result<Vec<u64>> {
    let others = || channels.iter().enumerate().filter(|(index, _)| *index != rank as usize);
    let send = |(_, channel): (usize, &ChannelId)| {
        let buffer = vec![value];
        // SAFETY: the request keeps the buffer.
        let id = engine.drive(|driver| unsafe {
            driver.send(*channel, Label::tag(SET_UP_TAG), Span::of(&buffer))
        });
        Request::<_, ()>::from_raw(engine, id, buffer)
    };
    let sends: Vec<_> = others().map(send).collect();
    let mut values = vec![value; channels.len()];
    for (index, channel) in others() {
        let mut buffer = vec![0];
        // SAFETY: the request keeps the buffer.
        let id = engine.drive(|driver| unsafe {
            driver.recv(Source::Channel(*channel), SET_UP_TAG, Span::of_mut(&mut buffer))
        });
        values[index] = patience.wait(Request::<_, Received>::from_raw(engine, id, buffer))?.1[0];
    }
    sends.into_iter().try_for_each(|send| patience.wait(send).map(drop))?;
    Ok(values)
}
