//! Spreads the first death in a watched group, and tells it from a rank that has left.
//!
//! Only a link that breaks without a farewell shows a death, since a rank that has left refuses a connection just
//! as a dead one does. Whoever sees that, or first hears of it, tells all ranks that it has a link to.
//!
//! A rank whose own request fails *blames* the casualty, and says so before its program can act on the error. If it then
//! leaves or exits, the others name the casualty and not that rank.

use super::{ChannelId, ContextId};
use crate::protocol::peer::Urgent;
use crate::protocol::queues::Key;
use crate::protocol::requests::Stage;
use crate::protocol::{Absence, Protocol};
use crate::rail::PeerId;
use crate::wire::{Header, Kind, Port};
use crate::{Error, ErrorKind};

/// The first rank of a group that is known to have died.
#[derive(Clone)]
pub struct Casualty {
    /// In the group.
    pub rank: u32,
    /// It names the rank and its host.
    pub error: Error,
    /// Something has failed here since.
    pub is_blamed: bool,
}

impl Protocol {
    pub fn casualty(&self, context: ContextId) -> Option<&Casualty> {
        self.channels.contexts.get(&context.0)?.casualty.as_ref()
    }

    /// Takes the other end of a channel for dead, unless an earlier casualty is known.
    pub fn declare_casualty(&mut self, id: ChannelId, error: Error) {
        let Port { context: number, source: rank } = self.channels[id].local;
        let context = self.channels.contexts.get_mut(&number);
        let Some(context) = context.filter(|it| it.casualty.is_none()) else { return };
        context.casualty = Some(Casualty { rank, error: error.clone(), is_blamed: false });
        context.error.get_or_insert_with(|| error.clone());
        self.task_wakeup.is_due = true;
        self.spread_casualty(number, rank, false);
        // What has come over a link may still be received, and that will break by itself.
        let is_unlinked = self.link(self.channels[id].peer).is_none();
        if is_unlinked && self.channels[id].error.is_none() {
            self.channel(id).set_error(error.clone());
        }
        let any = Port { context: number, source: Key::ANY_SOURCE };
        for index in self.requests.indices() {
            let slot = &self.requests[index];
            if ((is_unlinked && slot.channel == id) || slot.key.port == any)
                && matches!(slot.stage, Stage::Queued | Stage::Posted)
            {
                self.stop(self.requests.id(index), error.clone());
            }
        }
    }

    /// Something has failed here for want of a rank.
    pub fn blame_casualty(&mut self, ContextId(number): ContextId) {
        let casualty = self.channels.contexts.get_mut(&number).and_then(|it| it.casualty.as_mut());
        if let Some(casualty) = casualty.filter(|it| !it.is_blamed) {
            casualty.is_blamed = true;
            let rank = casualty.rank;
            self.spread_casualty(number, rank, true);
        }
    }

    fn spread_casualty(&mut self, context: u32, rank: u32, blames_casualty: bool) {
        let channels = self.channels.of_context(context).map(|id| &self.channels[id]);
        let open = channels.filter(|it| it.error.is_none());
        for (peer, port) in Vec::from_iter(open.map(|it| (it.peer, it.remote))) {
            let header = Header {
                port,
                note: rank,
                tag: blames_casualty.into(),
                ..Header::new(Kind::CASUALTY)
            };
            self.queue_urgent(peer, Urgent::Frame(header));
        }
    }

    pub(in crate::protocol) fn handle_casualty(&mut self, peer: PeerId, header: &Header) {
        let (number, rank) = (header.port.context, header.note);
        if !self.channels.admits(peer, header.port) {
            return;
        }
        if let Some(id) = self.channels.of_peer_at(peer, header.port) {
            self.channel(id).blames_casualty |= header.tag != 0;
        }
        if self.is_watched(number) {
            self.believe_casualty(number, rank);
        } else if let Some(context) = self.channels.contexts.get_mut(&number) {
            context.early_casualty.get_or_insert(rank);
        }
    }

    pub(super) fn believe_casualty(&mut self, context: u32, rank: u32) {
        let Some(&id) = self.channels.by_port.get(&Port { context, source: rank }) else { return };
        let is_us = self.channels[id].remote.source == rank;
        if !is_us && self.channels[id].farewell.is_none() {
            let message = format!("{} failed: another rank has lost it", self.name_of(id));
            self.declare_casualty(id, Error::new(ErrorKind::PeerFailed, message));
        }
    }

    /// Why the other end of a channel has gone, if it had blamed the casualty.
    pub(super) fn passed_on_error(&self, id: ChannelId) -> Option<Error> {
        let channel = Some(&self.channels[id]).filter(|channel| channel.blames_casualty)?;
        Some(self.casualty(ContextId(channel.local.context))?.error.clone())
    }

    /// The peer of a watched channel has failed with `error`.
    pub(super) fn handle_loss(&mut self, id: ChannelId, error: Error) {
        let (peer, context) = (self.channels[id].peer, ContextId(self.channels[id].local.context));
        // A peer that leaves during a handshake says no farewell.
        let was_heard = self.peer(peer).was_heard();
        let error = match (self.passed_on_error(id), self.absence(peer), self.casualty(context)) {
            (Some(first), ..) => first,
            (None, Some(Absence::Ended | Absence::OutOfReach), _)
                if self.channels[id].is_said_to_have_left =>
            {
                self.has_left(id)
            }
            (None, Some(Absence::Ended), Some(first)) => Error::new(
                ErrorKind::PeerFailed,
                format_args!("{}; {} has ended too", first.error, self.name_of(id)),
            ),
            (None, absence, _) => {
                if error.kind() == ErrorKind::PeerFailed
                    && absence.map_or(was_heard, |absence| absence == Absence::OutOfReach)
                {
                    self.declare_casualty(id, error.clone());
                }
                error
            }
        };
        self.channel(id).set_error(error);
        self.task_wakeup.is_due = true;
    }

    fn has_left(&self, id: ChannelId) -> Error {
        Error::new(ErrorKind::Closed, format_args!("{} has left the group", self.name_of(id)))
    }

    /// Another rank has seen the other end leave. What that has sent us may still be on its way, so this only
    /// explains a refusal.
    pub fn presume_left(&mut self, id: ChannelId) {
        self.channel(id).is_said_to_have_left = true;
        let channel = &self.channels[id];
        if !channel.is_closed_here && self.absence(channel.peer) == Some(Absence::Ended) {
            let error = self.has_left(id);
            self.channel(id).set_error(error);
        }
    }
}
