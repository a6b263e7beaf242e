//! Channels: two-way paths for messages that share one link to their peer.
//!
//! A context is a space of tags at the receiver. Each channel into it has a source number there: the
//! sender's rank in a group, or a number that a listener handed out.

mod backlog;
mod casualty;
mod connect;
mod names;
mod news;
mod other_end;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;

pub use casualty::Casualty;
pub(crate) use news::TaskWakeup;
pub use news::{Caller, Memo, News, Silence, Wait};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::peer::Urgent;
use super::queues::Key;
use super::requests::Stage;
use super::{Protocol, RequestId};
use crate::rail::PeerId;
use crate::wire::{Header, Kind, Port};
use crate::{Error, ErrorKind};

/// Names a channel until it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelId(u32);

impl ChannelId {
    pub(super) const NONE: Self = Self(u32::MAX);
}

/// A space of tags. A domain never uses the same number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContextId(pub u32);

/// Both ends of a channel between two ranks.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// Where we receive.
    pub our_context: ContextId,
    /// Where the peer receives.
    pub their_context: ContextId,
    /// What the peer calls us.
    pub our_rank: u32,
    /// What we call the peer.
    pub their_rank: u32,
}

pub(super) struct Channel {
    pub peer: PeerId,
    pub local: Port,
    pub remote: Port,
    pub is_rank: bool,
    /// There is no error, and the peer has been dialled.
    pub is_ready: bool,
    /// Why nothing more can be sent, or will arrive.
    pub error: Option<Error>,
    farewell: Option<u64>,
    is_closed_here: bool,
    /// The connect that waits for `remote`.
    opening: Option<RequestId>,
    /// What that connect has dialled.
    address: Option<Box<str>>,
    /// The other end has said that the group's casualty has made something fail there.
    blames_casualty: bool,
    is_said_to_have_left: bool,
    /// What the watch knows of the other end, for a request that times out.
    remark: Option<Box<str>>,
}

impl Channel {
    fn set_error(&mut self, error: Error) -> Option<Error> {
        self.is_ready = false;
        self.error.replace(error)
    }
}

#[derive(Default)]
struct Context {
    is_group: bool,
    /// Channels that a listener has yet to accept.
    backlog: VecDeque<ChannelId>,
    /// How many were left when those that had ended were last dropped.
    trimmed_backlog: usize,
    /// The farewells of ranks that left before we had opened channels to them.
    early_farewells: FxHashMap<u32, u64>,
    /// Why a receive from any rank might wait for ever.
    error: Option<Error>,
    least_farewell: Option<u64>,
    casualty: Option<Casualty>,
    /// One that we heard of before we had a channel to it.
    early_casualty: Option<u32>,
    inbox: news::Inbox,
}

#[derive(Default)]
pub(super) struct Channels {
    list: Slab<Channel>,
    by_port: FxHashMap<Port, ChannelId>,
    /// The number of each channel's context, and its own.
    by_context: BTreeSet<(u32, u32)>,
    contexts: FxHashMap<u32, Context>,
    last_number: u32,
    /// They stand in for those of the process that we were forked from.
    pub are_inherited: bool,
}

impl Index<ChannelId> for Channels {
    type Output = Channel;

    #[inline(always)]
    fn index(&self, id: ChannelId) -> &Channel {
        &self.list[id.0 as usize]
    }
}

impl Channels {
    pub fn get(&self, id: ChannelId) -> Option<&Channel> {
        self.list.get(id.0 as usize)
    }

    fn fresh_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    fn add(&mut self, peer: PeerId, local: Port, remote: Port, is_rank: bool) -> ChannelId {
        let channel = Channel {
            peer,
            local,
            remote,
            is_rank,
            is_ready: false,
            error: None,
            farewell: None,
            is_closed_here: false,
            opening: None,
            address: None,
            blames_casualty: false,
            is_said_to_have_left: false,
            remark: None,
        };
        let id = ChannelId(self.list.insert(channel) as u32);
        self.by_port.insert(local, id);
        self.by_context.insert((local.context, id.0));
        id
    }

    fn of_context(&self, context: u32) -> impl Iterator<Item = ChannelId> {
        self.by_context.range((context, 0)..=(context, u32::MAX)).map(|(_, id)| ChannelId(*id))
    }

    fn of_peer_at(&self, peer: PeerId, port: Port) -> Option<ChannelId> {
        self.by_port
            .get(&port)
            .copied()
            .filter(|id| self[*id].peer == peer && !self[*id].is_closed_here)
    }

    /// Whether somebody may yet receive a message from `peer` at `port`.
    pub fn admits(&self, peer: PeerId, port: Port) -> bool {
        self.of_peer_at(peer, port).is_some()
            || (self.is_group(port.context)
                && port.source != Key::ANY_SOURCE
                && !self.by_port.contains_key(&port))
    }

    pub fn has_context(&self, context: u32) -> bool {
        self.contexts.contains_key(&context)
    }

    pub fn is_group(&self, context: u32) -> bool {
        self.contexts.get(&context).is_some_and(|context| context.is_group)
    }

    pub fn is_listener(&self, context: ContextId) -> bool {
        self.contexts.get(&context.0).is_some_and(|context| !context.is_group)
    }

    /// Why a context is not there.
    fn absence(&self) -> Error {
        if self.are_inherited { crate::os::fork::inherited() } else { closed_here() }
    }

    pub fn context_error(&self, context: ContextId) -> Option<Error> {
        self.contexts
            .get(&context.0)
            .map_or_else(|| Some(self.absence()), |context| context.error.clone())
    }
}

fn closed_here() -> Error {
    Error::new(ErrorKind::Cancelled, "the request was cancelled, because its comm has been closed")
}

fn close_frame(port: Port, farewell: u64) -> Urgent {
    Urgent::Frame(Header { port, tag: farewell, ..Header::new(Kind::CLOSE) })
}

impl Protocol {
    fn channel(&mut self, id: ChannelId) -> &mut Channel {
        &mut self.channels.list[id.0 as usize]
    }

    fn add_channel(&mut self, peer: PeerId, local: Port, remote: Port, is_rank: bool) -> ChannelId {
        if let Some(peer) = self.peers.get_mut(peer.0 as usize) {
            peer.channels += 1;
        }
        self.channels.add(peer, local, remote, is_rank)
    }

    /// Makes a failed channel to `peer` for every id that `parent` can have given out.
    pub(super) fn inherit_channels(&mut self, parent: &Channels, peer: PeerId) {
        self.channels.are_inherited = true;
        for _ in 0..parent.list.capacity() {
            let id = self.add_channel(peer, Port::default(), Port::default(), false);
            let channel = self.channel(id);
            (channel.error, channel.is_closed_here) = (Some(crate::os::fork::inherited()), true);
        }
    }

    #[inline(always)]
    pub fn peer_of(&self, id: ChannelId) -> PeerId {
        self.channels[id].peer
    }

    /// Has the peer of a channel without an error dialled.
    pub(super) fn prepare_channel(&mut self, id: ChannelId) {
        self.channel(id).is_ready = true;
        self.need_link(self.channels[id].peer);
    }

    pub fn source_of(&self, id: ChannelId) -> u32 {
        self.channels[id].local.source
    }

    #[inline(always)]
    pub fn channel_error(&self, id: ChannelId) -> Option<&Error> {
        self.channels[id].error.as_ref()
    }

    pub fn farewell(&self, id: ChannelId) -> Option<u64> {
        self.channels[id].farewell
    }

    pub fn least_farewell(&self, context: ContextId) -> Option<u64> {
        self.channels.contexts.get(&context.0)?.least_farewell
    }

    pub fn open_context(&mut self, is_group: bool) -> ContextId {
        let number = self.channels.fresh_number();
        self.channels.contexts.insert(number, Context { is_group, ..Context::default() });
        ContextId(number)
    }

    /// Cancels its receives from any source. A group's channels go with it, but a listener's accepted ones stay.
    pub fn close_context(&mut self, id: ContextId, farewell: u64) {
        let Some(context) = self.channels.contexts.remove(&id.0) else { return };
        let mut channels = Vec::from(context.backlog);
        if context.is_group {
            channels.extend(self.channels.of_context(id.0));
        }
        for &channel in &channels {
            self.mark_closed(channel, farewell);
        }
        self.forget_closed(id.0);
        if !context.is_group {
            channels.into_iter().for_each(|channel| self.release_channel(channel));
        }
    }

    pub fn open_channel(&mut self, peer: PeerId, route: Route) -> ChannelId {
        let local = Port { context: route.our_context.0, source: route.their_rank };
        let remote = Port { context: route.their_context.0, source: route.our_rank };
        let id = self.add_channel(peer, local, remote, true);
        let context = self.channels.contexts.get_mut(&local.context);
        if let Some(farewell) =
            context.and_then(|context| context.early_farewells.remove(&local.source))
        {
            self.handle_close(peer, local, farewell);
        }
        self.blame_failed_peer(id);
        id
    }

    /// Ends the channel's requests and tells the peer, if we are or ever get connected to it.
    pub fn close_channel(&mut self, id: ChannelId, farewell: u64) {
        if self.mark_closed(id, farewell) {
            self.forget_closed(self.channels[id].local.context);
        }
    }

    /// Returns whether the channel was open.
    fn mark_closed(&mut self, id: ChannelId, farewell: u64) -> bool {
        let channel = self.channel(id);
        if std::mem::replace(&mut channel.is_closed_here, true) {
            return false;
        }
        let must_tell = channel.set_error(closed_here()).is_none() && channel.opening.is_none();
        let (peer, remote) = (channel.peer, channel.remote);
        if must_tell {
            self.queue_urgent(peer, close_frame(remote, farewell));
        }
        true
    }

    /// Stops the requests and drops the messages of all that has been closed in `context`.
    fn forget_closed(&mut self, context: u32) {
        let is_closed = |channels: &Channels, port: Port| {
            port.context == context
                && match channels.by_port.get(&port) {
                    Some(id) => channels[*id].is_closed_here,
                    None => !channels.contexts.contains_key(&context),
                }
        };
        for index in self.requests.indices() {
            let slot = &mut self.requests[index];
            if slot.is_pending()
                && slot.stage != Stage::Operation
                && is_closed(&self.channels, slot.key.port)
            {
                slot.channel = ChannelId::NONE;
                self.stop_soon(index, closed_here());
            }
        }
        for arrival in self.arrivals.at(|port| is_closed(&self.channels, port)) {
            self.drop_arrival(arrival);
        }
    }

    pub fn has_pending_in(&self, context: ContextId) -> bool {
        let mut slots = self.requests.indices().map(|index| &self.requests[index]);
        slots.any(|slot| {
            slot.is_pending()
                && slot.stage != Stage::Operation
                && slot.key.port.context == context.0
        })
    }

    /// Closes the channel and frees its id.
    pub fn release_channel(&mut self, id: ChannelId) {
        self.close_channel(id, 0);
        let channel = self.channels.list.remove(id.0 as usize);
        self.channels.by_port.remove(&channel.local);
        self.channels.by_context.remove(&(channel.local.context, id.0));
        if let Some(peer) = self.peers.get_mut(channel.peer.0 as usize) {
            peer.channels -= 1;
        }
    }
}
