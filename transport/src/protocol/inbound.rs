//! Sorts out what rails report. A frame that breaks the protocol fails its peer, and touches nothing.

use bytemuck::Pod;

use super::Protocol;
use super::access::is_of_access;
use super::peer::{Inflow, Urgent};
use super::requests::{Slot, Stage};
use crate::bond::{Client, Fate};
use crate::rail::{PeerId, Sink, Token};
use crate::wire::{Header, Kind, Loan, UNBORROWED};
use crate::{Error, ErrorKind, Span};

impl Sink<PeerId> for Protocol {
    #[inline(always)]
    fn handle_frame(&mut self, id: PeerId, header: &Header, payload: Span) {
        // The rare paths get copies of the header, so that the usual one can keep it in registers.
        if !self.peer(id).accept(header) {
            return self.reject(id, &{ *header });
        }
        let handled = if header.kind == Kind::EAGER {
            self.handle_eager(id, header, payload)
        } else {
            self.handle_other(id, &{ *header }, payload)
        };
        if handled.is_none() {
            self.reject(id, &{ *header });
        }
    }

    #[inline(always)]
    fn handle_burst(
        &mut self,
        id: PeerId,
        frame: impl Fn(usize) -> Option<(Header, Span)>,
    ) -> usize {
        if self.posted_for_any == 0 { self.receive_burst(id, frame) } else { 0 }
    }

    #[inline(always)]
    fn has_receives(&self) -> bool {
        !self.posted.is_empty()
    }

    fn handle_bytes(&mut self, peer: PeerId, bytes: Span) {
        if let Inflow::Arrival(arrival) = self.peer(peer).inflow {
            // SAFETY: the rail lends us its bytes for this call.
            if unsafe { self.arrivals.append(arrival, bytes) } {
                self.peer(peer).inflow = Inflow::Nowhere;
            }
        } else if let Inflow::Request { index: target, .. } | Inflow::Access { target, .. } =
            self.peer(peer).inflow
        {
            let place = self.next_place(peer);
            // SAFETY: as above, and the place is part of a region or of a pending request.
            unsafe {
                match is_of_access(target) || place.is_on_device() {
                    true => self.land(target, place, bytes),
                    false => place.fill_part_from(bytes, self.requests[target].bytes),
                }
            }
            self.handle_landed(peer, bytes.len);
        }
    }

    fn landing(&self, peer: PeerId) -> Span {
        self.next_place(peer).on_host()
    }

    fn handle_landed(&mut self, id: PeerId, bytes: usize) {
        let peer = self.peer(id);
        if let Inflow::Access { target, offset, left } = peer.inflow {
            let bytes = bytes.min(left);
            peer.inflow = match left - bytes {
                0 => Inflow::Nowhere,
                left => Inflow::Access { target, offset: offset.saturating_add(bytes), left },
            };
            return self.handle_placed(id, target, bytes);
        }
        let Inflow::Request { index, offset, left } = peer.inflow else { return };
        let bytes = bytes.min(left);
        peer.inflow = match left - bytes {
            0 => Inflow::Nowhere,
            left => Inflow::Request { index, offset: offset + bytes, left },
        };
        self.count_landed(id, index, bytes);
    }

    fn handle_written(&mut self, peer: PeerId, receive: u32, bytes: usize) {
        if self.expecting(peer, receive, bytes).is_some() {
            self.count_landed(peer, receive, bytes);
        } else if is_of_access(receive) {
            self.handle_placed(peer, receive, bytes);
        } else {
            self.reject(peer, &format_args!("a write of {bytes} bytes"));
        }
    }

    #[inline]
    fn handle_sent(&mut self, token: Token) {
        if is_of_access(token.0) { self.handle_access_sent(token) } else { self.release(token.0) }
    }

    fn handle_failure(&mut self, peer: PeerId, cause: Error) {
        if self.to_fail.iter().all(|(failed, _)| *failed != peer) {
            self.to_fail.push((peer, cause));
        }
    }
}

impl Client for Protocol {
    #[inline]
    fn bulk_target(&self, header: &Header) -> u32 {
        self.target_of(header)
    }

    fn bulk_landing(&self, peer: PeerId, receive: u32, offset: usize, len: usize) -> Option<Span> {
        if is_of_access(receive) {
            return self.access_landing(peer, receive, offset, len);
        }
        let slot = self.expecting(peer, receive, len)?;
        let pushed = &slot.transfer.pushed;
        (pushed.contains(&offset) && len <= pushed.end - offset)
            .then(|| slot.span.part(offset, len))
    }

    #[inline(always)]
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    unsafe fn land(&mut self, target: u32, place: Span, bytes: Span) {
        // SAFETY: passed on from the caller.
        unsafe {
            match place {
                #[cfg(feature = "cuda")]
                _ if place.is_on_device() => self.land_on_device(target, place, bytes),
                _ => place.fill_from(bytes),
            }
        }
    }

    #[cfg(feature = "cuda")]
    fn handle_unwritten(&mut self, token: Token, offset: usize, len: usize) {
        self.requests[token.0].transfer.holds += 1;
        self.order_for_message(token.0, offset, len);
    }

    fn handle_activity(&mut self, id: PeerId) {
        let peer = self.peer(id);
        peer.activity = peer.activity.wrapping_add(1);
    }

    fn handle_direct(&mut self, token: Token, fate: Fate) {
        self.end_direct_part(token, fate);
    }

    fn handle_refused(&mut self, token: Token) {
        self.handle_refused_part(token);
    }
}

impl Protocol {
    /// Where the next bytes of the arriving frame belong.
    #[inline(always)]
    fn next_place(&self, peer: PeerId) -> Span {
        match self.peers[peer.0 as usize].inflow {
            Inflow::Request { index, offset, left } => self.requests[index].span.part(offset, left),
            Inflow::Access { target, offset, left } => {
                self.access_landing(peer, target, offset, left).unwrap_or(Span::EMPTY)
            }
            _ => Span::EMPTY,
        }
    }

    /// Bytes that we cannot borrow come in frames instead.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn handle_loan(&mut self, peer: PeerId, header: &Header, loan: Loan) {
        let answer = Header { note: loan.order as u32, ..Header::new(Kind::RETURN) };
        #[cfg(feature = "cuda")]
        if self.borrow(peer, header, loan, answer).is_some() {
            return;
        }
        self.queue_urgent(peer, Urgent::Frame(Header { tag: UNBORROWED, ..answer }));
    }

    #[inline(never)]
    fn handle_other(&mut self, peer: PeerId, header: &Header, payload: Span) -> Option<()> {
        self.peer(peer).may_ask().then_some(())?;
        match header.kind {
            Kind::ANNOUNCE => self.handle_announcement(peer, header, body(payload)?)?,
            Kind::KEYS => {
                self.requests.named_by(peer, header.note, Stage::Announced)?.transfer.keys =
                    body(payload)?
            }
            Kind::ADVERTISE | Kind::ADVERTISE_PART => {
                self.handle_advert(peer, header, body(payload)?)?;
                if self.requests[header.note].flags.is_closing {
                    self.cut_short(header.note);
                }
            }
            Kind::CASUALTY => self.handle_casualty(peer, header),
            Kind::MEMO => self.handle_memo(peer, header),
            Kind::HEAD => self.handle_head(peer, header, payload),
            Kind::DATA => self.handle_data(peer, header, payload)?,
            Kind::PLACE => {
                self.handle_place(peer, header)?;
                self.handle_bytes(peer, payload);
            }
            Kind::FETCH => self.handle_fetch(peer, header, body(payload)?)?,
            Kind::VERDICT => self.handle_verdict(peer, header)?,
            #[cfg(feature = "cuda")]
            Kind::OFFER => self.handle_offer(peer, header.note, body(payload)?)?,
            #[cfg(not(feature = "cuda"))]
            Kind::OFFER => {}
            Kind::LEND => self.handle_loan(peer, header, body(payload)?),
            #[cfg(feature = "cuda")]
            Kind::RETURN => self.handle_return(peer, header)?,
            Kind::RECEIPT => self.handle_receipt(peer, header)?,
            Kind::CUT => self.handle_cut(peer, header.note, header.tag as usize)?,
            Kind::REVOKE => {
                if let Some(arrival) = self.arrivals.announced(peer, header.note) {
                    self.drop_arrival(arrival);
                }
            }
            Kind::DECLINE => self.handle_decline(peer, header.note)?,
            Kind::CREDIT => self.peer(peer).is_asking &= header.note == 0,
            Kind::ASK => self
                .queue_urgent(peer, Urgent::Frame(Header { note: 1, ..Header::new(Kind::CREDIT) })),
            Kind::WIDEN => self.handle_widen(peer, header.note),
            Kind::OPEN => self.handle_open(peer, header.note, header.port),
            Kind::OPENED => self.handle_opened(peer, header.port, bytemuck::cast(header.tag)),
            Kind::CLOSE => self.handle_close(peer, header.port, header.tag),
            _ => return None,
        }
        Some(())
    }

    /// Keeps the bytes if their receive has not been answered yet, and wants more than these.
    fn handle_head(&mut self, peer: PeerId, header: &Header, start: Span) {
        let left = header.len as usize;
        if let Some(id) = self.peer(peer).last_matched.take()
            && let Some(slot) = self.requests.get(id).filter(|slot| slot.stage == Stage::Matched)
            && slot.transfer.partner == header.note
            && !slot.transfer.remote.is_some()
            && left < slot.target().len
            && !self.awaits_stream(id.index())
        {
            self.requests[id.index()].transfer.head = left;
            self.peer(peer).inflow = Inflow::Request { index: id.index(), offset: 0, left };
            self.handle_bytes(peer, start);
        }
    }

    fn handle_data(&mut self, peer: PeerId, header: &Header, start: Span) -> Option<()> {
        let (index, offset, left) = (header.note, header.tag as usize, header.len as usize);
        self.bulk_landing(peer, index, offset, left).filter(|_| !is_of_access(index))?;
        self.peer(peer).inflow = Inflow::Request { index, offset, left };
        self.handle_bytes(peer, start);
        Some(())
    }

    /// The receive `index`, if `bytes` may come for it now besides those of a frame that is arriving.
    pub(super) fn expecting(&self, peer: PeerId, index: u32, bytes: usize) -> Option<&Slot> {
        let arriving = match self.peers[peer.0 as usize].inflow {
            Inflow::Request { index: other, left, .. } if other == index => left,
            _ => 0,
        };
        let slot = self.requests.seen_by(peer, index, Stage::Receiving)?;
        (1..=slot.transfer.expected.saturating_sub(arriving)).contains(&bytes).then_some(slot)
    }

    pub(super) fn count_landed(&mut self, id: PeerId, index: u32, bytes: usize) {
        self.handle_activity(id);
        let transfer = &mut self.requests[index].transfer;
        transfer.expected -= bytes;
        if transfer.expected == 0 {
            self.release(index);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn reject(&mut self, peer: PeerId, what: &dyn std::fmt::Debug) {
        self.peer(peer).inflow = Inflow::Nowhere;
        self.handle_failure(
            peer,
            Error::new(ErrorKind::PeerFailed, format_args!("it broke the protocol with {what:?}")),
        );
    }
}

fn body<T: Pod>(payload: Span) -> Option<T> {
    // SAFETY: the rail lends us these bytes, and any bytes make a `T`.
    (payload.len == size_of::<T>()).then(|| unsafe { payload.at.cast::<T>().read_unaligned() })
}
