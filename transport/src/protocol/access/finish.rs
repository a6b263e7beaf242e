//! How parts and accesses end.

use std::fmt::Display;

use super::serve::Refusal;
use super::{Access, Accesses, Direction, PART, Part};
use crate::bond::Fate;
use crate::protocol::requests::Stage;
use crate::protocol::{Protocol, REQUESTS_RESERVED};
use crate::rail::{PeerId, Token};
use crate::wire::Header;
use crate::{Error, ErrorKind, Span};

impl Accesses {
    /// Where the notice of the request `index` lies while it is sent.
    pub(super) fn value_of(&mut self, index: u32) -> Span {
        let (chunk, within) =
            (index as usize / REQUESTS_RESERVED, index as usize % REQUESTS_RESERVED);
        if self.values.len() <= chunk {
            self.values.resize_with(chunk + 1, || vec![0; REQUESTS_RESERVED]);
        }
        Span {
            at: self.values[chunk].as_mut_ptr().wrapping_add(within).cast(),
            len: size_of::<u64>(),
        }
    }
}

impl Protocol {
    /// Queues an access if it has something to issue, and ends it if nothing is left.
    pub(super) fn review(&mut self, index: usize) {
        let access = &mut self.accesses.all[index];
        let (request, peer) = (access.request, access.peer);
        if !access.can_issue() {
            if access.parts == 0 && !access.is_gated {
                self.conclude(index);
            }
        } else if !std::mem::replace(&mut access.is_queued, true) {
            self.peer(peer).accesses.queue.push_back(request);
            self.mark_busy(peer);
        }
    }

    #[cfg(feature = "cuda")]
    pub(in crate::protocol) fn ungate_access(&mut self, index: usize) {
        self.accesses.all[index].is_gated = false;
        self.review(index);
    }

    /// With a notice to deliver, the request goes on as a send.
    fn conclude(&mut self, index: usize) {
        let Access { request, peer, notice, .. } = self.accesses.all.remove(index);
        let slot = &mut self.requests[request.index()];
        let Some(notice) = notice.filter(|_| slot.error.is_none()) else {
            return self.requests.finish(request.index());
        };
        if let Some(error) = self.channels[slot.channel].error.clone() {
            return self.fail(request.index(), error);
        }
        (slot.stage, slot.key.tag) = (Stage::Queued, notice.tag);
        slot.span = self.accesses.value_of(request.index());
        // SAFETY: the place is this request's own.
        unsafe { slot.span.fill_from(Span::of(&[notice.value])) };
        self.peer(peer).messages.push_back(request);
        self.mark_busy(peer);
    }

    pub(super) fn end_part(&mut self, number: u32) {
        let Part { access: index, range, .. } =
            self.accesses.parts.remove((number ^ PART) as usize);
        let access = &mut self.accesses.all[index];
        access.parts -= 1;
        let peer = &mut self.peers[access.peer.0 as usize].accesses;
        (peer.parts, peer.bytes) = (peer.parts - 1, peer.bytes - range.local.len);
        self.review(index);
    }

    /// Issues no more of an access whose request has an error. It ends once no byte of it is on its way, so none
    /// lands afterwards, at either end.
    pub(in crate::protocol) fn abandon_access(&mut self, index: usize) {
        let access = &mut self.accesses.all[index];
        self.accesses.ranges.clear(&mut access.rest);
        (access.needs_verdict, access.is_gated) = (access.needs_verdict && access.bytes > 0, false);
        self.review(index);
    }

    #[cold]
    pub(super) fn denial(&self, access: &Access, cause: impl Display) -> Error {
        let action = match access.direction {
            Direction::Read => "read from",
            Direction::Write => "write to",
        };
        let name = self.name_in(access.request.index());
        Error::new(ErrorKind::Denied, format_args!("a {action} {name} was refused: {cause}"))
    }

    #[cold]
    pub(super) fn deny(&mut self, index: usize, refusal: Refusal) {
        let access = &self.accesses.all[index];
        let error = self.denial(access, refusal);
        self.requests[access.request.index()].error.get_or_insert(error);
        self.abandon_access(index);
    }

    pub(in crate::protocol) fn handle_verdict(
        &mut self,
        peer: PeerId,
        header: &Header,
    ) -> Option<()> {
        let part = self.fetch_of(peer, header.note)?;
        match header.tag {
            0 => (part.range.local.len == 0).then_some(())?,
            code => self.deny(part.access, Refusal::from_code(code)),
        }
        self.end_part(header.note);
        Some(())
    }

    /// The devices are done with a part.
    pub(in crate::protocol) fn end_direct_part(&mut self, token: Token, fate: Fate) {
        let Accesses { all, ranges, parts, .. } = &mut self.accesses;
        let part = &parts[(token.0 ^ PART) as usize];
        let access = &mut all[part.access];
        access.may_be_direct &= fate != Fate::Unfit;
        if fate != Fate::Done && self.requests[access.request.index()].error.is_none() {
            ranges.push_front(&mut access.rest, part.range);
        }
        self.end_part(token.0);
    }

    /// The owner's device has refused a part, and so would refuse all others with that key. It does that while its
    /// process dies too, so they go again in frames, and the owner itself gives the verdict.
    #[cold]
    pub(in crate::protocol) fn handle_refused_part(&mut self, token: Token) {
        let Accesses { all, parts, .. } = &mut self.accesses;
        let Access { peer, key, .. } = all[parts[(token.0 ^ PART) as usize].access];
        let alike = all.iter_mut().filter(|(_, other)| other.peer == peer && other.key == key);
        alike.for_each(|(_, access)| access.may_be_direct = false);
        self.peer(peer).accesses.refused = key.ticket();
    }
}
