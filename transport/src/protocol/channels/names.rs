//! What errors and warnings call the other end of a channel.

use super::ChannelId;
use crate::protocol::Protocol;
use crate::protocol::queues::Key;
use crate::rail::PeerId;
use crate::wire::Port;

impl Protocol {
    pub(super) fn name(&self, peer: PeerId, port: Port) -> String {
        let peer = self.peers.get(peer.0 as usize);
        let name = peer.map_or("any peer", |peer| &peer.name);
        let channel = self.channels.by_port.get(&port).map(|id| &self.channels[*id]);
        let dialled = channel.and_then(|channel| channel.address.as_deref());
        match (self.channels.is_group(port.context), port.source) {
            (true, Key::ANY_SOURCE) => "any rank".to_owned(),
            (true, rank) => format!("rank {rank} ({name})"),
            (false, _) => match dialled.or(peer.and_then(|peer| peer.address.as_deref())) {
                Some(address) if peer.is_none() => format!("the process at {address}"),
                Some(address) if !name.ends_with(address) => format!("{name} at {address}"),
                _ => name.to_owned(),
            },
        }
    }

    /// What to call a channel's peer in a message.
    pub fn name_of(&self, id: ChannelId) -> String {
        self.name(self.channels[id].peer, self.channels[id].local)
    }

    /// What to call a request's peer in a message.
    pub(in crate::protocol) fn name_in(&self, index: u32) -> String {
        self.name(self.requests[index].peer, self.requests[index].key.port)
    }
}
