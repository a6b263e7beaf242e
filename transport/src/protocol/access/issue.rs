//! Cuts accesses into parts, and sends each on its way.

use super::ranges::Range;
use super::serve::Refusal;
use super::{
    Access, Accesses, Delivery, Direction, PART, PART_BYTES_MAX, PARTS_MAX, Part, WINDOW_BYTES,
};
use crate::Span;
use crate::bond::{Bulk, Direct};
use crate::counters::Tally;
use crate::links::{Link, Rails};
use crate::protocol::Protocol;
use crate::protocol::requests::Stage;
use crate::protocol::transmit::TURN_BYTES;
use crate::rail::shm::Visit;
use crate::rail::{PeerId, Token};
use crate::wire::{Fetch, Header, Kind};

/// The stream keeps a copy of its frames, and takes one path. For more than this, bulk is worth its round trip.
const STREAM_BYTES_MAX: usize = 128 << 10;

/// # Safety
/// Both ends must be valid for what `direction` does to them.
#[inline(always)]
pub(super) unsafe fn copy(direction: Direction, range: Range, region: Span, traffic: &mut Tally) {
    let remote = region.part(range.remote_offset, range.local.len);
    // SAFETY: passed on from the caller. A peer's memory is none of ours.
    unsafe {
        match direction {
            Direction::Read => {
                range.local.fill_from(remote);
                traffic.add_received(0, remote.len as u64);
            }
            Direction::Write => {
                remote.overwrite_from(range.local);
                traffic.add_sent(0, remote.len as u64);
            }
        }
    }
}

impl Access {
    /// The question may follow bytes in the stream at once, but must not overtake bulk.
    pub(super) fn can_issue(&self) -> bool {
        !self.is_gated
            && (!self.rest.is_empty()
                || (self.needs_verdict && (self.parts == 0 || !self.has_bulk)))
    }
}

impl Protocol {
    pub(super) fn issue_queued(&mut self, rails: &mut Rails, peer: PeerId) -> bool {
        let (Some(link), mut turn, mut moved) = (self.link(peer), 0, false) else { return false };
        while let Some(&request) = self.peer(peer).accesses.queue.front() {
            let slot = self.requests.get(request).filter(|slot| slot.stage == Stage::Accessing);
            let index = slot.map(|slot| slot.transfer.partner as usize);
            if let Some(index) = index.filter(|index| self.accesses.all[*index].can_issue()) {
                let issued = (turn < TURN_BYTES).then(|| self.issue_next(rails, link, index));
                let Some(copied_bytes) = issued.flatten() else { break };
                turn += copied_bytes;
            } else {
                self.peer(peer).accesses.queue.pop_front();
                if let Some(index) = index {
                    self.accesses.all[index].is_queued = false;
                    self.review(index);
                }
            }
            moved = true;
        }
        moved
    }

    /// Returns how many bytes that has copied, or `None` if the access must wait.
    fn issue_next(&mut self, rails: &mut Rails, link: Link, index: usize) -> Option<usize> {
        let Accesses { all, ranges, parts, .. } = &mut self.accesses;
        let access = &mut all[index];
        let next = ranges.front(access.rest);
        // Copies through a gate are the processor's.
        access.may_be_direct &= !(link.is_shm && access.whole.is_on_device());
        if link.is_shm && access.may_be_direct && next.is_some() {
            return Some(self.copy_through_gate(rails, link, index));
        }
        let peer = &mut self.peers[access.peer.0 as usize];
        if peer.accesses.parts >= PARTS_MAX || peer.accesses.bytes >= WINDOW_BYTES {
            return None;
        }
        let verdict = Range { local: Span::EMPTY, remote_offset: access.extent };
        let range = next.unwrap_or(verdict).first(PART_BYTES_MAX);
        let Range { local, remote_offset: offset } = range;
        let (key, limits, is_read) =
            (&access.key, rails.limits(link), access.direction == Direction::Read);
        let token = Token(PART | parts.vacant_key() as u32);
        let is_bulk = !link.is_shm && access.bytes > limits.eager_bytes_max.min(STREAM_BYTES_MAX);
        let (mut part, mut copied_bytes) = (Part { access: index, range, expected: None }, 0);
        let mut is_under_way = true;
        let is_direct = next.is_some() && access.may_be_direct && limits.direct_bytes_max > 0;
        if is_direct {
            let bulk = Bulk {
                source: local,
                address: key.device_address().wrapping_add(offset as u64),
                keys: key.keys,
                direct: Some(Direct::new(is_read, access.whole)),
                ..Bulk::new(token)
            };
            // SAFETY: the request is not done until the part has ended.
            unsafe { rails.bonds.send_bulk(link.id, bulk) };
        } else if is_read || next.is_none() {
            let header = Header {
                note: token.0,
                tag: offset as u64,
                port: bytemuck::cast(key.ticket()),
                ..Header::new(Kind::FETCH)
            };
            let fetch =
                Fetch { region: key.number, len: local.len as u32, is_bulk: is_bulk.into() };
            peer.transmit_control(rails, header, bytemuck::bytes_of(&fetch)).then_some(())?;
            part.expected = Some(local.len);
            access.needs_verdict &= next.is_some();
        } else if local.is_on_device() {
            // It leaves later, so the question must wait for it as for bulk.
            (access.needs_verdict, access.has_bulk) = (true, true);
        } else {
            let (target, ticket) = (key.number, key.ticket());
            let delivery = Delivery { source: local, target, offset, ticket, token };
            // SAFETY: as above.
            let (len, is_borrowed) = unsafe { peer.deliver(rails, delivery, is_bulk) }?;
            (part.range, is_under_way) = (range.first(len), is_borrowed);
            (access.needs_verdict, access.has_bulk) = (true, access.has_bulk | is_bulk);
            copied_bytes = if is_bulk { 0 } else { len };
        }
        let len = part.range.local.len;
        ranges.advance(&mut access.rest, len);
        if is_under_way {
            parts.insert(part);
            access.parts += 1;
            peer.accesses.parts += 1;
            peer.accesses.bytes += len;
        }
        #[cfg(feature = "cuda")]
        if local.is_on_device() {
            let Access { request, peer, key, .. } = *access;
            let delivery =
                Delivery { source: local, target: key.number, offset, ticket: key.ticket(), token };
            match (is_direct, is_read) {
                (true, true) => self.expect_remote_writes(request.index()),
                (false, false) => self.order_for_access(peer, request.index(), delivery, is_bulk),
                _ => {}
            }
        }
        Some(copied_bytes)
    }

    /// Copies for one turn. Returns how many bytes.
    fn copy_through_gate(&mut self, rails: &mut Rails, link: Link, index: usize) -> usize {
        let Accesses { all, ranges, .. } = &mut self.accesses;
        let (access, mut bytes) = (&mut all[index], 0);
        let peer = &mut self.peers[access.peer.0 as usize];
        let visit = rails.shm.visit(link.id, access.key.gate, access.key.ticket(), |region| {
            while let Some(range) = ranges.front(access.rest).filter(|_| bytes < TURN_BYTES) {
                let range = range.first(TURN_BYTES - bytes);
                // SAFETY: the request is pending, and we are inside the gate.
                unsafe { copy(access.direction, range, region, &mut peer.traffic) };
                ranges.advance(&mut access.rest, range.local.len);
                bytes += range.local.len;
            }
        });
        peer.activity = peer.activity.wrapping_add(1);
        match visit {
            Visit::Done => {}
            Visit::Impossible => access.may_be_direct = false,
            Visit::Refused => self.deny(index, Refusal::Unknown),
        }
        bytes
    }
}
