//! How much memory a link gets.

use super::credits::SPARE_RECEIVES;
use crate::wire::HEADER_BYTES;

/// Frames start on cache lines.
pub(super) const FRAME_ALIGNMENT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Geometry {
    /// The frames that the peer may have under way to us.
    pub credits: u8,
    /// The longest payload of a frame.
    pub payload_bytes: usize,
    /// How many of the longest frames the send ring holds. At least 4.
    pub ring_frames: usize,
    /// The depth of the send queue, a power of two.
    pub send_requests: u32,
}

/// From about 780 KiB down to 5 KiB.
const LARGEST_FIRST: [Geometry; 4] = [
    Geometry { credits: 64, payload_bytes: 8192, ring_frames: 32, send_requests: 128 },
    Geometry { credits: 16, payload_bytes: 4096, ring_frames: 8, send_requests: 32 },
    Geometry { credits: 4, payload_bytes: 2016, ring_frames: 4, send_requests: 32 },
    Geometry { credits: 4, payload_bytes: 352, ring_frames: 4, send_requests: 32 },
];

// The rest of a peer's 1 MiB is for the driver's queues and the protocol's state.
const _: () = assert!(LARGEST_FIRST[0].pinned_bytes() <= 800 << 10);

impl Geometry {
    /// What to try, in order, for a process that may lock `lockable_bytes` more. A link takes an
    /// eighth of that at most, which leaves room for later links and for callers' buffers. The two
    /// smallest are always worth trying.
    pub fn candidates(lockable_bytes: Option<u64>) -> impl Iterator<Item = Self> {
        let share = lockable_bytes.map_or(usize::MAX, |bytes| bytes as usize / 8);
        let share = share.max(LARGEST_FIRST[2].pinned_bytes());
        LARGEST_FIRST.into_iter().filter(move |geometry| geometry.pinned_bytes() <= share)
    }

    /// Eight rails to a peer should not pin eight times what one does.
    pub fn suits_an_extra_link(&self) -> bool {
        *self != LARGEST_FIRST[0]
    }

    pub const fn slot_bytes(&self) -> usize {
        (HEADER_BYTES + self.payload_bytes).next_multiple_of(FRAME_ALIGNMENT)
    }

    pub const fn receives(&self) -> u32 {
        self.credits as u32 + SPARE_RECEIVES
    }

    pub const fn inbox_bytes(&self) -> usize {
        self.receives() as usize * self.slot_bytes()
    }

    pub const fn ring_bytes(&self) -> usize {
        self.ring_frames * self.slot_bytes()
    }

    pub const fn pinned_bytes(&self) -> usize {
        self.inbox_bytes() + self.ring_bytes()
    }

    /// The links that the first completion queue is made for: 8, or fewer where locked memory is
    /// short.
    pub const fn first_seats(&self) -> usize {
        self.credits.div_ceil(8) as usize
    }

    /// Unsignalled requests count too, because they complete when a link fails.
    pub const fn completions_max(&self) -> u32 {
        self.receives() + self.send_requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_shrink_as_locked_memory_runs_out() {
        let first = |bytes| Geometry::candidates(bytes).next().unwrap();
        assert_eq!(first(None), LARGEST_FIRST[0]);
        assert!(first(Some(64 << 10)).pinned_bytes() <= 20 << 10);
        // A common default limit serves sixty peers.
        let mut lockable = 8 << 20;
        assert_eq!(first(Some(lockable)), LARGEST_FIRST[0]);
        for _ in 0..60 {
            lockable -= first(Some(lockable)).pinned_bytes() as u64;
        }
    }
}
