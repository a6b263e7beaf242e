//! Ends a matched transfer early, once either side has closed its channel. The link stays fit for other channels.
//!
//! Each side drops what it has yet to move, and tells the other. What is under way still lands.

use super::peer::Urgent;
use super::requests::Stage;
use super::{Protocol, RequestId};
use crate::links::Rails;
use crate::rail::{PeerId, Token};
use crate::wire::{Header, Kind};
use crate::{Error, ErrorKind};

impl Protocol {
    pub(super) fn cut_short(&mut self, index: u32) {
        let (id, slot) = (self.requests.id(index), &self.requests[index]);
        if matches!(slot.stage, Stage::Sending | Stage::Matched | Stage::Receiving) {
            self.queue_urgent(slot.peer, Urgent::Cut(id));
        }
    }

    /// Its turn has come. So a receive has been answered.
    #[cold]
    pub(super) fn transmit_cut(&mut self, rails: &mut Rails, id: RequestId) {
        #[cfg(feature = "cuda")]
        let was_held = self.cut_on_device(id);
        #[cfg(not(feature = "cuda"))]
        let was_held = false;
        let is_moving = |stage| matches!(stage, Stage::Sending | Stage::Receiving);
        let Some(slot) = self.requests.get(id).filter(|slot| is_moving(slot.stage)) else { return };
        let (peer, transfer) = (&mut self.peers[slot.peer.0 as usize], &slot.transfer);
        let place = peer.bulk.iter().position(|other| *other == id);
        let was_queued = place.and_then(|place| peer.bulk.remove(place)).is_some() || was_held;
        let (kind, bytes, is_free) = match (slot.stage, peer.link) {
            (Stage::Sending, _) if was_queued => {
                (Kind::CUT, transfer.pushed.end - transfer.cursor, true)
            }
            (Stage::Sending, Some(link)) if !link.is_shm => {
                let (bytes, is_free) = rails.bonds.withhold(link.id, Token(id.index()));
                (Kind::CUT, bytes, is_free)
            }
            (Stage::Receiving, _) if was_queued => (Kind::RECEIPT, 1, true),
            _ => return,
        };
        if bytes > 0 {
            let header = Header { note: transfer.partner, tag: bytes as u64, ..Header::new(kind) };
            peer.urgent.push_back(Urgent::Frame(header));
            self.mark_unfinished(id.index());
        }
        if is_free {
            self.release(id.index());
        }
    }

    pub(super) fn handle_cut(&mut self, peer: PeerId, receive: u32, bytes: usize) -> Option<()> {
        self.expecting(peer, receive, bytes)?;
        self.mark_unfinished(receive);
        self.count_landed(peer, receive, bytes);
        Some(())
    }

    /// The transfer will end in an error, since not all of it is going to move.
    #[cold]
    pub(super) fn mark_unfinished(&mut self, index: u32) {
        let channel = self.channels.get(self.requests[index].channel);
        let error = channel.and_then(|channel| channel.error.clone()).unwrap_or_else(|| {
            Error::new(ErrorKind::Closed, format_args!("{} closed its end", self.name_in(index)))
        });
        let slot = &mut self.requests[index];
        slot.error.get_or_insert(error);
        slot.transfer.is_declined = true;
    }
}
