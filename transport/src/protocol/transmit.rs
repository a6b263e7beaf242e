//! Decides which of a peer's waiting frames goes next.

use super::peer::Urgent;
use super::requests::Stage;
use super::{ChannelId, Protocol, RequestId};
use crate::links::Rails;
use crate::rail::PeerId;
use crate::wire::{Header, Kind};

/// After moving this much for one peer, we look at the others and at what has arrived.
pub(super) const TURN_BYTES: usize = 1 << 20;

impl Protocol {
    /// Offers the rails all that waits. Returns whether they took anything.
    #[inline(always)]
    pub fn transmit(&mut self, rails: &mut Rails) -> bool {
        self.is_busy() && self.transmit_to_busy(rails)
    }

    fn transmit_to_busy(&mut self, rails: &mut Rails) -> bool {
        let mut moved = false;
        for position in (0..self.busy.len()).rev() {
            let id = self.busy[position];
            moved |= self.transmit_to(rails, id);
            let peer = self.peer(id);
            if peer.urgent.is_empty()
                && peer.messages.is_empty()
                && peer.bulk.is_empty()
                && peer.accesses.is_idle()
            {
                peer.is_busy = false;
                self.busy.swap_remove(position);
            }
        }
        moved
    }

    fn transmit_to(&mut self, rails: &mut Rails, peer: PeerId) -> bool {
        let mut moved = self.transmit_urgent(rails, peer);
        // A message must not overtake the revocation of an earlier one, whose number it may be reusing.
        while self.peer(peer).urgent.is_empty()
            && let Some(&send) = self.peer(peer).messages.front()
            && self.transmit_message(rails, send)
        {
            self.peer(peer).messages.pop_front();
            moved = true;
        }
        let mut turn = 0;
        while turn < TURN_BYTES
            && let Some(&id) = self.peer(peer).bulk.front()
            && let Some((bytes, is_last)) = self.move_piece(rails, id)
        {
            if is_last {
                self.peer(peer).bulk.pop_front();
                self.transmit_urgent(rails, peer);
            }
            turn += bytes;
            moved = true;
        }
        moved | (!self.peer(peer).accesses.is_idle() && self.transmit_accesses(rails, peer))
    }

    fn move_piece(&mut self, rails: &mut Rails, id: RequestId) -> Option<(usize, bool)> {
        match self.requests[id.index()].stage {
            Stage::Sending => self.push_piece(rails, id.index()),
            _ => self.pull_piece(rails, id.index()),
        }
    }

    fn transmit_urgent(&mut self, rails: &mut Rails, peer: PeerId) -> bool {
        let mut moved = false;
        while let Some(&urgent) = self.peer(peer).urgent.front() {
            let is_over = match urgent {
                Urgent::Frame(header) => self.peer(peer).transmit_control(rails, header, &[]),
                Urgent::Answer(receive) => self.transmit_answer(rails, receive),
                Urgent::Cut(id) => {
                    self.transmit_cut(rails, id);
                    true
                }
                Urgent::Revoke(send) => {
                    let header = Header { note: send.index(), ..Header::new(Kind::REVOKE) };
                    self.requests.get(send).is_none_or(|slot| slot.stage != Stage::Announced)
                        || self.peer(peer).transmit_control(rails, header, &[])
                }
            };
            if !is_over {
                break;
            }
            self.peer(peer).urgent.pop_front();
            moved = true;
        }
        moved
    }

    /// Returns the credit that no reply has carried since the last round of progress.
    #[inline(always)]
    pub fn return_credit(&mut self) {
        while let Some(id) = self.owed_credit.pop() {
            let peer = self.peer(id);
            peer.is_owed_credit = false;
            if peer.credit_owed() >= peer.credit_due && peer.urgent.is_empty() {
                self.queue_urgent(id, Urgent::Frame(Header::new(Kind::CREDIT)));
            }
        }
    }

    /// Whether this is the first message to a channel's peer in this round of progress.
    pub fn starts_burst(&mut self, channel: ChannelId, round: u64) -> bool {
        let peer = self.channels[channel].peer;
        std::mem::replace(&mut self.peer(peer).flushed_in_round, round) != round
    }
}
