//! The receiver's half of an announced message.

use super::arrivals::{Arrival, Body};
use super::peer::{ANNOUNCEMENTS, Urgent};
use super::requests::{NO_PEER, Stage, Transfer};
use super::{Protocol, RequestId};
use crate::links::Rails;
use crate::rail::PeerId;
use crate::rail::shm::{self, whole_pages};
use crate::wire::{Advert, Announcement, Header, Kind, RemoteKey};

/// From here on, two processes that reach each other's buffers copy half each.
const SPLIT_BYTES_MIN: usize = 32 << 10;

impl Protocol {
    pub(super) fn handle_announcement(
        &mut self,
        id: PeerId,
        header: &Header,
        announcement: Announcement,
    ) -> Option<()> {
        self.peer(id).traffic.add_received(1, announcement.bytes);
        let matched = self.match_posted(id, header);
        self.peer(id).last_matched = matched.map(|index| self.requests.id(index));
        if let Some(index) = matched {
            (self.requests[index].note, self.requests[index].peer) = (header.note, id);
            self.answer_later(index, announcement);
        } else if self.channels.admits(id, header.port) {
            let peer = &mut self.peers[id.0 as usize];
            (peer.announcements_held < peer.announcements_allowed).then_some(())?;
            peer.announcements_held += 1;
            self.arrivals.insert(Arrival::new(id, header, Body::Announced(announcement)));
            if peer.announcements_held == 1 {
                // While nothing had arrived, receives were posted without a look at this list.
                self.saturated.retain(|other| *other != id);
            } else if peer.announcements_held == peer.announcements_allowed
                && !self.saturated.contains(&id)
            {
                self.saturated.push(id);
                let mut slots = self.requests.indices().map(|index| &self.requests[index]);
                let is_awaited = slots
                    .any(|slot| slot.stage == Stage::Posted && [id, NO_PEER].contains(&slot.peer));
                self.widen(|saturated| is_awaited && saturated == id);
            }
        } else {
            self.decline(id, announcement.send);
        }
        Some(())
    }

    pub(super) fn decline(&mut self, peer: PeerId, send: u32) {
        self.queue_urgent(peer, Urgent::Frame(Header { note: send, ..Header::new(Kind::DECLINE) }));
    }

    #[inline(never)]
    /// A sender that has used up its announcements holds later messages back. That bounds our memory, but
    /// if a receive is waiting, its message may be among them.
    pub(super) fn widen(&mut self, is_awaited: impl Fn(PeerId) -> bool) {
        while let Some(position) = self.saturated.iter().position(|id| is_awaited(*id)) {
            let id = self.saturated.swap_remove(position);
            let peer = self.peer(id);
            if peer.announcements_held == peer.announcements_allowed {
                peer.announcements_allowed += ANNOUNCEMENTS;
                self.queue_urgent(
                    id,
                    Urgent::Frame(Header { note: ANNOUNCEMENTS, ..Header::new(Kind::WIDEN) }),
                );
            }
        }
    }

    pub(super) fn answer_later(&mut self, index: u32, announcement: Announcement) {
        let slot = &mut self.requests[index];
        (slot.stage, slot.bytes) = (Stage::Matched, announcement.bytes as usize);
        slot.transfer = Transfer {
            partner: announcement.send,
            remote: announcement.source,
            expected: slot.target().len,
            ..Transfer::default()
        };
        let peer = slot.peer;
        self.queue_urgent(peer, Urgent::Answer(self.requests.id(index)));
    }

    /// Settles who moves which bytes of a matched receive, and tells the sender. Returns whether that is
    /// over with.
    pub(super) fn transmit_answer(&mut self, rails: &mut Rails, id: RequestId) -> bool {
        // Such a receive is answered once its stream has got there.
        let is_early = self.awaits_stream(id.index());
        let Some(slot) =
            self.requests.get(id).filter(|slot| slot.stage == Stage::Matched && !is_early)
        else {
            return true;
        };
        let (target, peer) = (slot.target(), &mut self.peers[slot.peer.0 as usize]);
        let (Some(link), transfer) = (peer.link, &mut slot.transfer) else { return false };
        let can_read = transfer.remote.is_some() && link.is_shm && !target.is_on_device();
        let mut pushed = match target.len {
            _ if !can_read => target.after(transfer.head),
            SPLIT_BYTES_MIN.. => whole_pages(target.after(target.len / 2)),
            _ => target.part(0, 0),
        };
        if pushed.len > 0 && transfer.exposure.is_none() {
            transfer.exposure = rails.expose(link, pushed);
        }
        if can_read && transfer.exposure.is_none() {
            pushed = target.part(0, 0);
        }
        // An empty message is "read" too, which ends in its receipt.
        let reads = transfer.head + pushed.len < target.len || target.len == 0;
        let offset = pushed.at.addr() - target.at.addr();
        if pushed.len > 0 {
            let kind = if reads { Kind::ADVERTISE_PART } else { Kind::ADVERTISE };
            let (address, keys) = transfer
                .exposure
                .as_ref()
                .map(|exposure| (exposure.address, exposure.keys))
                .unwrap_or_default();
            let card = keys.iter().position(|key| *key != 0).unwrap_or(0);
            let frame =
                |kind| Header { note: transfer.partner, tag: card as u64, ..Header::new(kind) };
            let has_more_keys = keys[card + 1..].iter().any(|key| *key != 0);
            // A link with room for one frame at a time would otherwise carry nothing but keys.
            if has_more_keys && !transfer.has_sent_keys {
                if !peer.transmit_control(rails, frame(Kind::KEYS), bytemuck::bytes_of(&keys)) {
                    return false;
                }
                transfer.has_sent_keys = true;
            }
            let advert = Advert {
                offset: offset as u64,
                bytes: pushed.len as u64,
                receive: id.index(),
                target: RemoteKey { address, key: keys[card] },
            };
            let header = frame(kind);
            if !peer.transmit_control(rails, header, bytemuck::bytes_of(&advert)) {
                return false;
            }
        }
        transfer.pushed = offset..offset + pushed.len;
        transfer.expected -= target.len - transfer.head - pushed.len;
        transfer.holds = u32::from(pushed.len > 0) + u32::from(reads);
        slot.stage = Stage::Receiving;
        if reads {
            peer.bulk.push_back(id);
        }
        #[cfg(feature = "cuda")]
        if target.is_on_device() && slot.transfer.exposure.is_some() {
            self.expect_remote_writes(id.index());
        }
        true
    }

    /// Reads the next piece that the sender does not deliver. Returns its length, and whether it was the last.
    pub(super) fn pull_piece(&mut self, rails: &mut Rails, index: u32) -> Option<(usize, bool)> {
        let slot = &mut self.requests[index];
        let (id, target, transfer) = (slot.peer, slot.target(), &mut slot.transfer);
        let peer = &mut self.peers[id.0 as usize];
        let link = peer.link?;
        let end = if transfer.cursor < transfer.pushed.start {
            transfer.pushed.start
        } else {
            target.len
        };
        let piece =
            target.part(transfer.cursor, shm::LIMITS.direct_bytes_max.min(end - transfer.cursor));
        if piece.len > 0 {
            // SAFETY: the receive is pending.
            let read = unsafe {
                rails.shm.read(link.id, transfer.remote.advanced(transfer.cursor), piece)
            };
            if let Err(cause) = read {
                self.to_fail.push((id, cause));
                return None;
            }
        }
        peer.activity = peer.activity.wrapping_add(1);
        transfer.cursor += piece.len;
        if transfer.cursor == transfer.pushed.start {
            transfer.cursor = transfer.pushed.end;
        }
        let is_last = transfer.cursor == target.len;
        if is_last {
            peer.urgent.push_back(Urgent::Frame(Header {
                note: transfer.partner,
                ..Header::new(Kind::RECEIPT)
            }));
            self.release(index);
        } else if piece.len == shm::LIMITS.direct_bytes_max {
            // A sign of life, for a sender that has been told to stop.
            peer.urgent.push_back(Urgent::Frame(Header::new(Kind::CREDIT)));
        }
        Some((piece.len, is_last))
    }
}
