//! What becomes of a channel when its other end closes, or its peer fails.

use super::ContextId;
use super::{Channel, ChannelId};
use crate::protocol::Protocol;
use crate::protocol::queues::Key;
use crate::protocol::requests::Stage;
use crate::rail::PeerId;
use crate::wire::Port;
use crate::{Error, ErrorKind};

/// No group has more ranks that can leave.
const EARLY_FAREWELLS_MAX: usize = 1 << 16;

impl Protocol {
    pub(in crate::protocol) fn handle_close(&mut self, peer: PeerId, port: Port, farewell: u64) {
        let Some(id) = self.channels.of_peer_at(peer, port) else {
            if let Some(context) =
                self.channels.contexts.get_mut(&port.context).filter(|context| context.is_group)
                && context.early_farewells.len() < EARLY_FAREWELLS_MAX
            {
                context.early_farewells.insert(port.source, farewell);
            }
            return;
        };
        let what = match &self.channels[id] {
            Channel { opening: Some(_), .. } => "no longer listens there",
            Channel { is_rank: true, .. } if farewell == 0 => "has left the group",
            Channel { is_rank: true, .. } => "has given up",
            _ => "closed its end",
        };
        let error = self.passed_on_error(id).unwrap_or_else(|| {
            Error::new(ErrorKind::Closed, format_args!("{} {what}", self.name_of(id)))
        });
        if self.is_watched(port.context) {
            self.task_wakeup.contexts.push(ContextId(port.context));
        }
        let channel = self.channel(id);
        channel.set_error(error.clone());
        channel.farewell = Some(farewell);
        let context = self
            .channels
            .contexts
            .get_mut(&port.context)
            .filter(|context| context.is_group && farewell != 0);
        let fails_any = context.is_some();
        if let Some(context) = context {
            self.farewells += 1;
            context.error.get_or_insert_with(|| error.clone());
            context.least_farewell = Some(farewell.min(context.least_farewell.unwrap_or(farewell)));
        }
        let any = Port { source: Key::ANY_SOURCE, ..port };
        // The peer declines what we have announced, and transfers under way are cut short.
        for index in self.requests.indices() {
            let slot = &self.requests[index];
            if (slot.channel == id || (fails_any && slot.key.port == any))
                && matches!(slot.stage, Stage::Opening | Stage::Queued | Stage::Posted)
            {
                self.stop(self.requests.id(index), error.clone());
            } else if slot.peer == peer && slot.key.port == port {
                self.cut_short(index);
            }
        }
    }

    /// The error for something at `port` that needed `peer`, if that has failed.
    pub(in crate::protocol) fn peer_error(&self, peer: PeerId, port: Port) -> Option<Error> {
        let cause = self.peers.get(peer.0 as usize)?.failure.as_ref()?;
        let what = if cause.kind() == ErrorKind::Refused { "refused us" } else { "failed" };
        Some(Error::new(cause.kind(), format_args!("{} {what}: {cause}", self.name(peer, port))))
    }

    /// Passes the failure of a channel's peer on to the channel, unless that had been closed in good order.
    pub(super) fn blame_failed_peer(&mut self, id: ChannelId) {
        let Channel { peer, local, error: None, .. } = self.channels[id] else { return };
        let Some(error) = self.peer_error(peer, local) else { return };
        if self.is_watched(local.context) {
            return self.handle_loss(id, error);
        }
        if let Some(context) =
            self.channels.contexts.get_mut(&local.context).filter(|context| context.is_group)
        {
            context.error.get_or_insert_with(|| error.clone());
        }
        self.channel(id).set_error(error);
    }

    pub(in crate::protocol) fn fail_channels_of(&mut self, peer: PeerId) {
        let theirs = self.channels.list.iter().filter(|(_, channel)| channel.peer == peer);
        for id in theirs.map(|(index, _)| ChannelId(index as u32)).collect::<Vec<_>>() {
            self.blame_failed_peer(id);
        }
    }
}
