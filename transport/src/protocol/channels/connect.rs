//! Opening a channel to a listener.

use super::{ChannelId, ContextId, close_frame};
use crate::protocol::peer::Urgent;
use crate::protocol::queues::Key;
use crate::protocol::requests::{NO_PEER, Stage};
use crate::protocol::{Protocol, RequestId};
use crate::rail::PeerId;
use crate::wire::{Header, Kind, Port};

/// How many channels one peer may have with us, for it to open another.
const CHANNELS_MAX: u32 = 1 << 16;

impl Protocol {
    /// A channel that `open_at` will connect, and the request that ends once it has.
    pub fn begin_connect(&mut self, address: Option<String>) -> (ChannelId, RequestId) {
        let local = Port { context: self.channels.fresh_number(), source: 0 };
        let channel = self.add_channel(NO_PEER, local, Port::default(), false);
        self.channel(channel).address = address.map(Into::into);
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
        self.peer(peer).channels += 1;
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
        if !self.channels.is_listener(ContextId(listener))
            || self.peer(peer).channels >= CHANNELS_MAX
        {
            return self.queue_urgent(peer, close_frame(remote, 0));
        }
        let local = Port { context: listener, source: self.channels.fresh_number() };
        let id = self.add_channel(peer, local, remote, false);
        self.add_to_backlog(listener, id);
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
}
