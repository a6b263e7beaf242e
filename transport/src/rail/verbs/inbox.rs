//! A link's receive queue: a ring of slots that are filled and posted again in order.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use rdma_mummy_sys::{ibv_recv_wr, ibv_sge};

use super::buffers::Pinned;
use super::geometry::Geometry;
use super::request_id::RequestId;
use super::sys::QueuePair;
use crate::Span;
use crate::rail::LinkId;

const LIST_MAX: usize = 16;

pub(super) struct Inbox {
    id: RequestId,
    slots: Pinned,
    slot_bytes: usize,
    /// Offsets of the slots that complete next and are posted next.
    fill_at: usize,
    post_at: usize,
    unposted: u32,
    /// At most half of the credits, so that a peer that has run dry is always owed enough to be
    /// told.
    unposted_max: u32,
}

impl Inbox {
    /// No slot is posted yet.
    pub fn new(link: LinkId, slots: Pinned, geometry: &Geometry) -> Self {
        Self {
            id: RequestId::receive(link),
            slots,
            slot_bytes: geometry.slot_bytes(),
            fill_at: 0,
            post_at: 0,
            unposted: geometry.receives(),
            unposted_max: (u32::from(geometry.credits) / 4).max(1),
        }
    }

    /// The slot of the receive that has just completed. It is ours until the next `post`.
    #[inline]
    pub fn take(&mut self) -> Span {
        let slot = self.slots.span.part(self.fill_at, self.slot_bytes);
        self.fill_at = self.after(self.fill_at);
        self.unposted += 1;
        slot
    }

    /// Whether enough slots were taken to be worth a call.
    #[inline]
    pub fn wants_post(&self) -> bool {
        self.unposted >= self.unposted_max
    }

    /// Posts all slots that were taken, and says how many.
    ///
    /// # Safety
    /// The slots must outlive `pair`.
    pub unsafe fn post(&mut self, pair: &QueuePair) -> io::Result<u32> {
        let posted = self.unposted;
        let mut list = [const { MaybeUninit::<(ibv_recv_wr, ibv_sge)>::uninit() }; LIST_MAX];
        let first = list.as_mut_ptr().cast::<(ibv_recv_wr, ibv_sge)>();
        while self.unposted != 0 {
            let count = LIST_MAX.min(self.unposted as usize);
            for index in 0..count {
                let addr = (self.slots.span.at as usize + self.post_at) as u64;
                let slot = ibv_sge { addr, length: self.slot_bytes as u32, lkey: self.slots.key };
                self.post_at = self.after(self.post_at);
                // SAFETY: this entry, and the next unless this is the last, lie within `list`.
                unsafe {
                    let entry = first.add(index);
                    let next =
                        if index + 1 < count { &raw mut (*entry.add(1)).0 } else { null_mut() };
                    let sg_list = &raw mut (*entry).1;
                    entry
                        .write((ibv_recv_wr { wr_id: self.id.0, next, sg_list, num_sge: 1 }, slot));
                }
            }
            self.unposted -= count as u32;
            // SAFETY: the chain was just built, from slots that nobody reads any more.
            unsafe { pair.post_receives(&raw mut (*first).0) }?;
        }
        Ok(posted)
    }

    #[inline]
    fn after(&self, offset: usize) -> usize {
        if offset + self.slot_bytes == self.slots.span.len { 0 } else { offset + self.slot_bytes }
    }
}
