//! Copies between the GPUs of one host, and the other answers that wait for a copy.
//!
//! The borrower does the copying. So nobody but ourselves writes our memory, and no peer need be cut off from it.

use std::collections::VecDeque;

use bytemuck::Zeroable;

use super::leaving::{Order, Way};
use super::{Devices, StagingUse};
use crate::bond::Client;
use crate::cuda::{CopyKind, Export, Position};
use crate::links::Rails;
use crate::protocol::Protocol;
use crate::protocol::access::{Refusal, is_of_access};
use crate::protocol::peer::Urgent;
use crate::rail::{PeerId, Sink};
use crate::wire::{BODY_BYTES_MAX, Header, Kind, Loan, UNBORROWED};

type Body = [u8; BODY_BYTES_MAX];
/// An export is too long for one frame's body.
type Bodies = [Body; size_of::<Export>() / BODY_BYTES_MAX];

#[derive(Default)]
pub(super) struct Lending {
    /// Orders.
    pub queue: VecDeque<usize>,
    /// The last export that the peer was told of, and how many frames of it have left.
    offered: Option<(Export, usize)>,
}

/// A frame that waits for a copy.
pub(super) struct Answer {
    pub peer: PeerId,
    used: StagingUse,
    kind: CopyKind,
    due_at: Position,
    header: Header,
    /// What the header's `tag` becomes if the copy fails.
    tag_on_failure: u64,
    /// The target that the copy fills, and with how many bytes.
    landing: Option<(u32, usize)>,
}

impl Protocol {
    pub(super) fn lend(&mut self, rails: &mut Rails, id: PeerId) -> bool {
        let Devices { outlets, stagings, .. } = &mut self.devices;
        let (peer, mut moved) = (&mut self.peers[id.0 as usize], false);
        let outlet = outlets.by_peer.entry(id.0).or_default();
        while let Some(&number) = outlet.lending.queue.front() {
            let Order { staging, rest, is_lent, .. } = &mut outlets.orders[number];
            let staging = &mut stagings[*staging];
            let source = staging.reveal(rest.source);
            if let Ok(export) = staging.exporter.export(source) {
                let offered = outlet.lending.offered.filter(|(offered, _)| *offered == export);
                let (_, told) = outlet.lending.offered.insert(offered.unwrap_or((export, 0)));
                for body in &bytemuck::cast::<_, Bodies>(export)[*told..] {
                    let header = Header { note: *told as u32, ..Header::new(Kind::OFFER) };
                    if !peer.transmit_control(rails, header, body) {
                        return moved;
                    }
                    *told += 1;
                }
                let header = Header {
                    note: rest.target,
                    tag: rest.offset as u64,
                    port: bytemuck::cast(rest.ticket),
                    ..Header::new(Kind::LEND)
                };
                let loan = Loan { at: source.at, len: source.len as u64, order: number as u64 };
                if !peer.transmit_control(rails, header, bytemuck::bytes_of(&loan)) {
                    return moved;
                }
                *is_lent = true;
            } else {
                outlet.to_download.push_back(number);
            }
            outlet.lending.queue.pop_front();
            moved = true;
        }
        moved
    }

    pub(in crate::protocol) fn handle_return(
        &mut self,
        peer: PeerId,
        header: &Header,
    ) -> Option<()> {
        let (outlets, number) = (&mut self.devices.outlets, header.note as usize);
        let order = outlets.orders.get_mut(number).filter(|order| order.peer == peer)?;
        std::mem::take(&mut order.is_lent).then_some(())?;
        let (way, len) = (order.way, order.rest.source.len);
        if header.tag == UNBORROWED {
            outlets.mark_busy(peer).to_download.push_back(number);
            self.devices.pace.hurry();
            return Some(());
        }
        if let Way::Access { .. } = way {
            self.peer(peer).traffic.add_sent(0, len as u64);
        }
        self.count_delivered(number, len);
        Some(())
    }

    pub(in crate::protocol) fn handle_offer(
        &mut self,
        peer: PeerId,
        part: u32,
        body: Body,
    ) -> Option<()> {
        let offer = self.devices.offers.entry(peer.0).or_insert_with(Export::zeroed);
        *bytemuck::cast_mut::<_, Bodies>(offer).get_mut(part as usize)? = body;
        Some(())
    }

    /// Starts copying what a peer has lent, and gives `answer` after that. `None` means that it cannot be done.
    pub(in crate::protocol) fn borrow(
        &mut self,
        peer: PeerId,
        header: &Header,
        loan: Loan,
        answer: Header,
    ) -> Option<()> {
        let (target, len) = (self.target_of(header), loan.len as usize);
        self.link(peer).filter(|link| link.is_shm)?;
        let place = self.bulk_landing(peer, target, header.tag as usize, len)?;
        let used = self.staging_of(target).filter(|_| place.is_on_device())?;
        let Devices { stagings, offers, .. } = &mut self.devices;
        let staging = &mut stagings[used.staging];
        let (to, from) = (staging.reveal(place), (peer.0, offers.get(&peer.0)?, loan.at));
        let (imports, lane) = staging.imports();
        // SAFETY: requests and withdrawals wait for the copy, and the peer for the answer.
        let due_at = unsafe { imports.copy(lane, to, from) }?;
        if let Some(index) = self.request_behind(target) {
            self.job(index).until[CopyKind::BetweenGpus as usize] = due_at;
        }
        if is_of_access(target) {
            self.peer(peer).traffic.add_received(0, loan.len);
        }
        let (kind, tag_on_failure, landing) =
            (CopyKind::BetweenGpus, UNBORROWED, Some((target, len)));
        self.answer_after_copy(Answer {
            peer,
            used,
            kind,
            due_at,
            header: answer,
            tag_on_failure,
            landing,
        });
        Some(())
    }

    /// If `region` is GPU memory, gives a verdict on it once all that was written has got there, and returns true.
    pub(in crate::protocol) fn defer_verdict(
        &mut self,
        peer: PeerId,
        region: u32,
        header: Header,
    ) -> bool {
        let Some(&used) = self.devices.regions.get(&region) else { return false };
        let (kind, tag_on_failure) = (CopyKind::Upload, Refusal::DeviceFailed as u64);
        let due_at = self.devices.stagings[used.staging].mark(kind);
        self.answer_after_copy(Answer {
            peer,
            used,
            kind,
            due_at,
            header,
            tag_on_failure,
            landing: None,
        });
        true
    }

    fn answer_after_copy(&mut self, answer: Answer) {
        self.devices.answers.push(answer);
        self.devices.pace.hurry();
    }

    pub(super) fn give_answers(&mut self, rails: &Rails) -> bool {
        let Devices { answers, stagings, .. } = &mut self.devices;
        let due = Vec::from_iter(answers.extract_if(.., |answer| {
            stagings[answer.used.staging].has_reached(answer.kind, answer.due_at)
        }));
        for &Answer { peer, used, mut header, tag_on_failure, landing, .. } in &due {
            if self.devices.failure_at(used).is_some() {
                // The bytes of a loan then come in frames, and their request ends with the failure.
                header.tag = tag_on_failure;
            } else if let Some((target, len)) = landing {
                // A lender that has closed the link has its memory back, and may have changed it under the copy.
                match self.link(peer).map(|link| rails.shm.check_open(link.id)) {
                    Some(Err(cause)) => self.handle_failure(peer, cause),
                    _ => self.handle_written(peer, target, len),
                }
            }
            self.queue_urgent(peer, Urgent::Frame(header));
        }
        !due.is_empty()
    }
}
