//! Bytes that a rail has brought for GPU memory.

use super::StagingUse;
use crate::Span;
use crate::protocol::Protocol;
use crate::protocol::access::is_of_access;
use crate::protocol::arrivals::Arrival;

impl Protocol {
    /// The request whose memory a frame's `target` names, unless that is a region's.
    pub(super) fn request_behind(&self, target: u32) -> Option<u32> {
        if is_of_access(target) { self.request_of_part(target) } else { Some(target) }
    }

    pub(super) fn staging_of(&self, target: u32) -> Option<StagingUse> {
        match self.request_behind(target) {
            Some(index) => self.devices.jobs.get(&index).map(|job| job.used),
            None => self.devices.regions.get(&target).copied(),
        }
    }

    /// # Safety
    /// `start`, the first bytes of the receive's message, must be readable.
    #[cold]
    pub(in crate::protocol) unsafe fn begin_eager_on_device(&mut self, index: u32, start: Span) {
        // SAFETY: passed on from the caller.
        unsafe { self.land_on_device(index, self.requests[index].span, start) };
    }

    /// As `Arrivals::remove`, for the receive `index`.
    #[cold]
    pub(in crate::protocol) fn remove_arrival_to_device(
        &mut self,
        index: u32,
        arrival: u32,
    ) -> Arrival {
        let mut stored = vec![0u8; self.arrivals.stored_bytes(arrival)];
        // SAFETY: the copy is ours.
        unsafe {
            let arrival = self.arrivals.remove(arrival, Span::of_mut(&mut stored));
            self.begin_eager_on_device(index, Span::of(&stored));
            arrival
        }
    }

    /// Puts what fits of `bytes` in `place`, which is part of the receive, the part or the region `target`.
    ///
    /// # Safety
    /// `bytes` must be readable.
    #[cold]
    pub(in crate::protocol) unsafe fn land_on_device(
        &mut self,
        target: u32,
        place: Span,
        bytes: Span,
    ) {
        let bytes = bytes.part(0, place.len);
        let Some(used) = self.staging_of(target).filter(|_| bytes.len > 0) else { return };
        if !is_of_access(target) && self.awaits_stream(target) {
            // Nothing has been asked for, so this is the next piece of an eager message.
            // SAFETY: passed on from the caller.
            let bytes = unsafe { std::slice::from_raw_parts(bytes.at, bytes.len) };
            return self.job(target).early_bytes.extend_from_slice(bytes);
        }
        let staging = &mut self.devices.stagings[used.staging];
        // SAFETY: passed on from the caller. Requests and withdrawals wait for the staging area's copies.
        unsafe { staging.upload(staging.reveal(place), bytes) };
    }
}
