//! Opening a channel to a listener.

use super::{ChannelId, ContextId, close_frame, closed_here};
use crate::Error;
use crate::protocol::peer::Urgent;
use crate::protocol::queues::Key;
use crate::protocol::requests::{NO_PEER, Stage};
use crate::protocol::{Protocol, RequestId};
use crate::rail::PeerId;
use crate::wire::{Header, Kind, Port};

impl Protocol {
    /// A channel that `open_at` will connect, and the request that ends once it has.
    pub fn begin_connect(&mut self) -> (ChannelId, RequestId) {
        let local = Port { context: self.channels.fresh_number(), source: 0 };
        let channel = self.channels.add(NO_PEER, local, Port::default(), false);
        let (request, slot) = self.requests.open(Stage::Opening, channel, NO_PEER);
        (slot.key, slot.flags.limited) = (Key { port: local, tag: 0 }, true);
        self.channel(channel).opening = Some(request);
        (channel, request)
    }

    /// Asks `peer`'s listener for the channel that `request` waits for.
    pub fn open_at(&mut self, request: RequestId, peer: PeerId, listener: ContextId) {
        let Some(slot) = self.requests.get(request).filter(|slot| slot.stage == Stage::Opening)
        else {
            return;
        };
        slot.peer = peer;
        let (channel, port) = (slot.channel, slot.key.port);
        self.channel(channel).peer = peer;
        if self.peer(peer).failure.is_some() {
            return self.fail_with_peer(request.index());
        }
        self.queue_urgent(
            peer,
            Urgent::Frame(Header { port, note: listener.0, ..Header::new(Kind::OPEN) }),
        );
        self.need_link(peer);
    }

    pub(in crate::protocol) fn handle_open(&mut self, peer: PeerId, listener: u32, remote: Port) {
        if self.channels.contexts.get(&listener).is_none_or(|context| context.is_group) {
            return self.queue_urgent(peer, close_frame(remote, 0));
        }
        let local = Port { context: listener, source: self.channels.fresh_number() };
        let id = self.channels.add(peer, local, remote, false);
        self.channels.contexts.entry(listener).or_default().backlog.push_back(id);
        let header =
            Header { port: remote, tag: bytemuck::cast(local), ..Header::new(Kind::OPENED) };
        self.queue_urgent(peer, Urgent::Frame(header));
    }

    pub(in crate::protocol) fn handle_opened(&mut self, peer: PeerId, local: Port, remote: Port) {
        let Some(id) = self.channels.of_peer_at(peer, local) else {
            return self.queue_urgent(peer, close_frame(remote, 0));
        };
        let Some(request) = self.channel(id).opening.take() else { return };
        self.channel(id).remote = remote;
        if self.requests.get(request).is_some_and(|slot| slot.stage == Stage::Opening) {
            self.requests.finish(request.index());
        }
    }

    pub fn accept(&mut self, listener: ContextId) -> Result<Option<ChannelId>, Error> {
        Ok(self.channels.contexts.get_mut(&listener.0).ok_or_else(closed_here)?.backlog.pop_front())
    }
}
