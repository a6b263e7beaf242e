//! Checks a batch, and takes it in.

use super::issue::copy;
use super::ranges::{List, Range};
use super::{Access, Batch, PART_BYTES_MAX, PARTS_MAX};
use crate::links::Rails;
use crate::protocol::queues::Key;
use crate::protocol::requests::{Stage, Transfer};
use crate::protocol::{ChannelId, Protocol, REQUESTS_RESERVED, RequestId};
use crate::rail::PeerId;
use crate::rail::shm::Visit;
use crate::{BatchEntry, Error, ErrorKind, Result, Span};

/// The table grows, and so allocates, only when more ranges than ever before, and more than this, wait at once.
const RANGES_RESERVED: usize = 16 << 10;

impl BatchEntry {
    /// Where it ends in the region, if that is within `region_bytes`.
    #[inline(always)]
    fn end_within(&self, region_bytes: usize) -> Option<usize> {
        self.remote_offset.checked_add(self.len).filter(|end| *end <= region_bytes)
    }
}

impl Protocol {
    /// Carries out a lone, short entry through the region's gate, if nothing is in its way. That needs no request.
    ///
    /// # Safety
    /// As for `start_access`, during this call.
    #[inline(always)]
    pub unsafe fn access_at_once(
        &mut self,
        rails: &mut Rails,
        channel: ChannelId,
        batch: &Batch<'_>,
        locate: impl Fn(usize) -> Span,
    ) -> bool {
        let (channel, key) = (&self.channels[channel], &batch.key.0);
        let peer = &mut self.peers[channel.peer.0 as usize];
        let (Some(link), [entry], None) = (peer.link, batch.entries, batch.notice) else {
            return false;
        };
        let local = locate(entry.local_offset).part(0, entry.len.min(PART_BYTES_MAX));
        let range = Range { local, remote_offset: entry.remote_offset };
        link.is_shm
            && channel.error.is_none()
            && local.len == entry.len
            && !batch.whole.is_on_device()
            && entry.end_within(key.len as usize).is_some()
            && rails.shm.visit(link.id, key.gate, key.ticket(), |region| {
                // SAFETY: passed on from the caller, and we are inside the gate.
                unsafe { copy(batch.direction, range, region, &mut peer.traffic) }
            }) == Visit::Done
    }

    /// `locate` gives the local bytes from an offset on, as far as they lie together. `is_owner` says whether
    /// the key is that of the channel's peer.
    ///
    /// # Safety
    /// Those bytes must stay readable, and for a read writable, until the request is done.
    pub unsafe fn start_access(
        &mut self,
        to: ChannelId,
        batch: &Batch<'_>,
        is_owner: bool,
        locate: impl Fn(usize) -> Span,
    ) -> RequestId {
        let channel = &self.channels[to];
        let (peer, closed) = (channel.peer, channel.error.clone());
        let (request, slot) = self.requests.open(Stage::Accessing, to, peer);
        (slot.key, slot.note, slot.flags.limited) = (Key { port: channel.local, tag: 0 }, 0, true);
        if self.peer(peer).accesses.queue.capacity() == 0 {
            self.reserve_accesses(peer);
        }
        let mut access = Access {
            request,
            peer,
            key: batch.key.0,
            direction: batch.direction,
            whole: batch.whole,
            notice: batch.notice,
            rest: List::default(),
            bytes: 0,
            extent: 0,
            parts: 0,
            may_be_direct: self.peer(peer).accesses.refused != batch.key.0.ticket(),
            needs_verdict: false,
            has_bulk: false,
            is_queued: false,
            is_gated: self.awaits_stream(request.index()),
        };
        let listed = match closed {
            Some(error) => Err(error),
            None if !is_owner => {
                Err(self.denial(&access, "the key is of another process, or of one that has ended"))
            }
            None => self.list_ranges(&mut access, batch.entries, locate),
        };
        if let Err(error) = listed {
            self.accesses.ranges.clear(&mut access.rest);
            self.fail(request.index(), error);
            return request;
        }
        // With no bytes to refuse, only the owner can tell whether the key holds.
        access.needs_verdict = access.rest.is_empty();
        let index = self.accesses.all.insert(access);
        self.requests[request.index()].transfer =
            Transfer { partner: index as u32, ..Transfer::default() };
        self.need_link(peer);
        self.review(index);
        request
    }

    #[cold]
    fn reserve_accesses(&mut self, peer: PeerId) {
        self.peer(peer).accesses.queue.reserve(REQUESTS_RESERVED);
        let initiated = self.peers.iter().filter(|peer| peer.accesses.queue.capacity() > 0).count();
        self.accesses.parts.reserve(PARTS_MAX * initiated);
        if initiated == 1 {
            self.accesses.all.reserve(REQUESTS_RESERVED);
            self.accesses.ranges.reserve(RANGES_RESERVED);
            self.accesses.value_of(0);
        }
    }

    fn list_ranges(
        &mut self,
        access: &mut Access,
        entries: &[BatchEntry],
        locate: impl Fn(usize) -> Span,
    ) -> Result<()> {
        for (index, entry) in entries.iter().enumerate().rev() {
            let BatchEntry { local_offset, remote_offset, len } = *entry;
            let which = || match entries.len() {
                1 => format!("{len} bytes"),
                _ => format!("the {len} bytes of entry {index}"),
            };
            let Some(end) = entry.end_within(access.key.len as usize) else {
                let (which, bytes) = (which(), access.key.len);
                let cause = format_args!(
                    "{which} at offset {remote_offset} lie outside the region of {bytes} bytes"
                );
                return Err(self.denial(access, cause));
            };
            (access.extent, access.bytes) =
                (access.extent.max(end), access.bytes.saturating_add(len));
            let mut done = 0;
            while done < len {
                let local = locate(local_offset.saturating_add(done)).part(0, len - done);
                if local.len == 0 {
                    return Err(Error::new(
                        ErrorKind::InvalidArgument,
                        format_args!(
                            "{} at offset {local_offset} lie outside the local memory, or its pool",
                            which()
                        ),
                    ));
                }
                let range = Range { local, remote_offset: remote_offset + done };
                self.accesses.ranges.push_front(&mut access.rest, range);
                done += local.len;
            }
        }
        Ok(())
    }
}
