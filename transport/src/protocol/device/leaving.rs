//! Bytes that leave GPU memory, and that no card takes from there.
//!
//! An *order* is a range to deliver. It is downloaded in *loads* of one pinned chunk, each of which is sent while
//! the next ones are copied. Only what a peer has asked for is ordered, so no chunk waits for an application.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::loans::Lending;
use super::{Devices, StagingUse};
use crate::Span;
use crate::bond::{Bulk, Client};
use crate::cuda::{CopyKind, Position, Staging};
use crate::links::Rails;
use crate::protocol::Protocol;
use crate::protocol::access::{Delivery, STAGED};
use crate::protocol::peer::Peer;
use crate::rail::{PeerId, Sink, Taken, Token};
use crate::wire::{CARDS_MAX, Header, Kind};

#[derive(Clone, Copy)]
pub(super) enum Way {
    /// To a receive, whose first byte the peer's cards may know by this address.
    Message { address: u64, keys: [u32; CARDS_MAX] },
    /// To a region, or to a part of a read.
    Access { is_bulk: bool },
}

pub(super) struct Order {
    pub peer: PeerId,
    pub staging: usize,
    /// What has yet to be downloaded. Its token comes back once no byte is `left` to deliver.
    pub rest: Delivery,
    left: usize,
    pub way: Way,
    pub is_lent: bool,
}

struct Load {
    peer: PeerId,
    used: StagingUse,
    chunk: Span,
    downloaded_at: Position,
    /// Orders, and how much of each it holds.
    shares: Vec<(usize, usize)>,
    unsent: VecDeque<(Delivery, Way)>,
    /// How many things must still happen before the chunk is free.
    holds: u32,
}

/// What is on its way to one peer.
#[derive(Default)]
pub(super) struct Outlet {
    pub lending: Lending,
    pub to_download: VecDeque<usize>,
    to_send: VecDeque<usize>,
    chunks: usize,
}

#[derive(Default)]
pub(super) struct Outlets {
    pub orders: Slab<Order>,
    loads: Slab<Load>,
    pub by_peer: FxHashMap<u32, Outlet>,
    /// The peers whose outlets have something queued.
    busy: Vec<PeerId>,
}

impl Outlets {
    pub fn have_work(&self) -> bool {
        !self.busy.is_empty()
    }

    /// For queueing something.
    pub fn mark_busy(&mut self, peer: PeerId) -> &mut Outlet {
        if !self.busy.contains(&peer) {
            self.busy.push(peer);
        }
        self.by_peer.entry(peer.0).or_default()
    }

    /// Unqueues the orders with `token`. Returns each, and how many of its bytes will so never be delivered.
    pub fn withhold(&mut self, peer: PeerId, token: Token) -> Vec<(usize, usize)> {
        let Some(outlet) = self.by_peer.get_mut(&peer.0) else { return Vec::new() };
        let mut withheld = Vec::new();
        for queue in [&mut outlet.lending.queue, &mut outlet.to_download] {
            queue.retain(|order| {
                let rest = self.orders[*order].rest;
                withheld.extend((rest.token == token).then_some((*order, rest.source.len)));
                rest.token != token
            });
        }
        withheld
    }

    /// A chunk may be used again at once, since its lane works in order.
    pub fn forget(&mut self, peer: PeerId, stagings: &mut [Staging]) {
        self.orders.retain(|_, order| order.peer != peer);
        self.loads.retain(|_, load| {
            let spare = &mut stagings[load.used.staging].spare_chunks;
            spare.extend((load.peer == peer).then_some(load.chunk));
            load.peer != peer
        });
        self.by_peer.remove(&peer.0);
        self.busy.retain(|other| *other != peer);
    }
}

impl Peer {
    /// As `deliver`, for bytes that go either way.
    ///
    /// # Safety
    /// As there.
    unsafe fn deliver_staged(
        &mut self,
        rails: &mut Rails,
        delivery: Delivery,
        way: Way,
    ) -> Option<(usize, bool)> {
        let (Delivery { source, target: receive, offset, token, .. }, link) =
            (delivery, self.link?);
        // SAFETY: passed on from the caller.
        unsafe {
            match way {
                Way::Access { is_bulk } => self.deliver(rails, delivery, is_bulk),
                Way::Message { .. } if link.is_shm => {
                    let piece = source.part(0, rails.limits(link).data_bytes_max);
                    let header =
                        Header { note: receive, tag: offset as u64, ..Header::new(Kind::DATA) };
                    let taken = self.transmit(rails, header, piece, Some(token));
                    (taken != Taken::No).then_some((piece.len, taken == Taken::Later))
                }
                Way::Message { address, keys } => {
                    let address = address.wrapping_add(offset as u64);
                    let bulk = Bulk { source, receive, offset, address, keys, ..Bulk::new(token) };
                    rails.bonds.send_bulk(link.id, bulk);
                    Some((source.len, true))
                }
            }
        }
    }
}

impl Protocol {
    /// Delivers the advertised range of a send, once its stream allows.
    #[cold]
    pub(in crate::protocol) fn push_from_device(&mut self, rails: &mut Rails, index: u32) {
        let slot = &self.requests[index];
        let (peer, transfer) = (slot.peer, &slot.transfer);
        let (offset, len) = (transfer.pushed.start, transfer.pushed.len());
        let bulk = Bulk {
            source: slot.span.part(offset, len),
            receive: transfer.partner,
            offset,
            address: transfer.remote.address,
            keys: transfer.keys,
            ..Bulk::new(Token(index))
        };
        let (link, job) = (self.link(peer), self.job(index));
        job.is_wanted = job.gate.is_some();
        if let Some(cause) = job.failure.clone() {
            return self.break_off(peer, &cause);
        }
        match link.filter(|_| job.gate.is_none()) {
            // The bond hands back what no card can write.
            Some(link) if !link.is_shm => {
                // SAFETY: the request is not done until the token is back.
                unsafe { rails.bonds.send_bulk(link.id, bulk) }
            }
            Some(_) => self.order_for_message(index, offset, len),
            None => {}
        }
    }

    /// The send `index` is released once these bytes have been delivered.
    pub(in crate::protocol) fn order_for_message(&mut self, index: u32, offset: usize, len: usize) {
        let (slot, token) = (&self.requests[index], Token(index));
        let (source, transfer) = (slot.span.part(offset, len), &slot.transfer);
        let address = transfer.remote.address.wrapping_sub(transfer.pushed.start as u64);
        let delivery = Delivery { source, target: transfer.partner, offset, ticket: 0, token };
        self.order(slot.peer, index, delivery, Way::Message { address, keys: transfer.keys });
    }

    /// Delivers bytes of `owner`, which is a request or a region. The delivery's token comes back.
    #[cold]
    pub(in crate::protocol) fn order_for_access(
        &mut self,
        peer: PeerId,
        owner: u32,
        delivery: Delivery,
        is_bulk: bool,
    ) {
        self.order(peer, owner, delivery, Way::Access { is_bulk });
    }

    fn order(&mut self, peer: PeerId, owner: u32, rest: Delivery, way: Way) {
        let StagingUse { staging, .. } =
            self.staging_of(owner).expect("GPU memory has a staging area");
        let is_near = self.link(peer).is_some_and(|link| link.is_shm);
        let (outlets, left) = (&mut self.devices.outlets, rest.source.len);
        let order = outlets.orders.insert(Order { peer, staging, rest, left, way, is_lent: false });
        let outlet = outlets.mark_busy(peer);
        if is_near { &mut outlet.lending.queue } else { &mut outlet.to_download }.push_back(order);
        self.devices.pace.hurry();
    }

    /// The peer waits for bytes that we cannot get, and only the end of its link tells it so.
    #[cold]
    fn break_off(&mut self, peer: PeerId, cause: &crate::Error) {
        let cause =
            format_args!("the connection was broken here, since our GPU has failed: {cause}");
        self.handle_failure(peer, crate::Error::new(crate::ErrorKind::System, cause));
    }

    pub(super) fn pump_outlets(&mut self, rails: &mut Rails) -> bool {
        let mut moved = false;
        for position in (0..self.devices.outlets.busy.len()).rev() {
            let peer = self.devices.outlets.busy[position];
            moved |= self.lend(rails, peer) | self.send_loads(rails, peer) | self.download(peer);
            let Outlet { lending, to_download, to_send, .. } = self.outlet(peer);
            if lending.queue.is_empty() && to_download.is_empty() && to_send.is_empty() {
                self.devices.outlets.busy.swap_remove(position);
            }
        }
        moved
    }

    pub(super) fn outlet(&mut self, peer: PeerId) -> &mut Outlet {
        self.devices.outlets.by_peer.entry(peer.0).or_default()
    }

    fn download(&mut self, peer: PeerId) -> bool {
        let Devices { outlets: Outlets { orders, loads, by_peer, .. }, stagings, .. } =
            &mut self.devices;
        let (outlet, mut moved) = (by_peer.entry(peer.0).or_default(), false);
        // A peer that takes nothing leaves most chunks to the others.
        while let Some(index) = outlet.to_download.front().map(|order| orders[*order].staging)
            && let staging = &mut stagings[index]
            && staging.spare_chunks.len() > 2 * outlet.chunks
            && let Some(chunk) = staging.spare_chunks.pop()
        {
            let used = StagingUse { staging: index, failures: staging.failures() };
            let token = Token(STAGED | loads.vacant_key() as u32);
            let (mut room, mut shares, mut unsent) = (chunk, Vec::new(), VecDeque::new());
            while let Some(&number) = outlet.to_download.front()
                && let Order { rest, way, staging: its_staging, .. } = &mut orders[number]
                && room.len > 0
                && *its_staging == index
            {
                let (source, from) = (room.part(0, rest.source.len), staging.reveal(rest.source));
                // SAFETY: the chunk is the load's. The token is not back before the copy has ended, and after a
                // failure the memory's owner waits for the lane.
                staging
                    .lane(CopyKind::Download)
                    .start(|queue| unsafe { queue.download(source, from) });
                shares.push((number, source.len));
                unsent.push_back((Delivery { source, token, ..*rest }, *way));
                room = room.after(source.len);
                rest.advance(source.len);
                if rest.source.len == 0 {
                    outlet.to_download.pop_front();
                }
            }
            let downloaded_at = staging.mark(CopyKind::Download);
            let load = Load { peer, used, chunk, downloaded_at, shares, unsent, holds: 1 };
            outlet.to_send.push_back(loads.insert(load));
            (outlet.chunks, moved) = (outlet.chunks + 1, true);
        }
        moved
    }

    fn send_loads(&mut self, rails: &mut Rails, peer: PeerId) -> bool {
        let mut moved = false;
        while let Some(&number) = self.outlet(peer).to_send.front() {
            let Devices { outlets, stagings, .. } = &mut self.devices;
            let load = &mut outlets.loads[number];
            let staging = &stagings[load.used.staging];
            if !staging.has_reached(CopyKind::Download, load.downloaded_at) {
                break;
            }
            if let Some(cause) = staging.failure_since(load.used.failures).cloned() {
                self.break_off(peer, &cause);
                return true;
            }
            while let Some((delivery, way)) = load.unsent.front_mut() {
                // SAFETY: the chunk is not free until the token is back.
                let sent =
                    unsafe { self.peers[peer.0 as usize].deliver_staged(rails, *delivery, *way) };
                let Some((len, is_borrowed)) = sent else { return moved };
                (load.holds, moved) = (load.holds + u32::from(is_borrowed), true);
                delivery.advance(len);
                if delivery.source.len == 0 {
                    load.unsent.pop_front();
                }
            }
            self.outlet(peer).to_send.pop_front();
            self.release_load(number);
        }
        moved
    }

    pub(in crate::protocol) fn release_load(&mut self, number: usize) {
        let loads = &mut self.devices.outlets.loads;
        loads[number].holds -= 1;
        if loads[number].holds == 0 {
            let Load { peer, used, chunk, shares, .. } = loads.remove(number);
            self.devices.stagings[used.staging].spare_chunks.push(chunk);
            self.outlet(peer).chunks -= 1;
            shares.into_iter().for_each(|(order, bytes)| self.count_delivered(order, bytes));
        }
    }

    pub(super) fn count_delivered(&mut self, number: usize, bytes: usize) {
        let orders = &mut self.devices.outlets.orders;
        let Order { peer, left, .. } = &mut orders[number];
        let peer = *peer;
        *left -= bytes;
        if *left == 0 {
            let token = orders.remove(number).rest.token;
            self.handle_sent(token);
        }
        self.handle_activity(peer);
    }
}
