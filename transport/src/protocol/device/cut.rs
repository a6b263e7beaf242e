//! What a closed channel means for a transfer that waits for its stream, or is being staged.

use crate::protocol::peer::Urgent;
use crate::protocol::requests::Stage;
use crate::protocol::{Protocol, RequestId};
use crate::rail::Token;
use crate::wire::{Header, Kind};

impl Protocol {
    /// Returns whether it is a send that has been kept from its queue, and none of which has left.
    pub(in crate::protocol) fn cut_on_device(&mut self, id: RequestId) -> bool {
        let Some(slot) = self.requests.get(id).filter(|slot| slot.flags.has_job) else {
            return false;
        };
        let (index, peer, partner) = (id.index(), slot.peer, slot.transfer.partner);
        let (stage, has_head) = (slot.stage, slot.transfer.head > 0);
        match stage {
            // It has not been answered, so its sender can still be turned away.
            Stage::Matched if !has_head => {
                self.decline(peer, partner);
                self.mark_unfinished(index);
                self.requests.finish(index);
            }
            Stage::Sending if std::mem::take(&mut self.job(index).is_wanted) => return true,
            Stage::Sending => {
                for (order, bytes) in self.devices.outlets.withhold(peer, Token(index)) {
                    let header =
                        Header { note: partner, tag: bytes as u64, ..Header::new(Kind::CUT) };
                    self.queue_urgent(peer, Urgent::Frame(header));
                    self.mark_unfinished(index);
                    self.count_delivered(order, bytes);
                }
            }
            _ => {}
        }
        false
    }
}
