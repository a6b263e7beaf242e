//! What a work request's id says. A failed completion tells little else.

use crate::rail::LinkId;

const RECEIVE: u64 = 1 << 63;

/// Whether it is a receive, then the link, then a send's sequence number.
#[derive(Clone, Copy)]
pub(super) struct RequestId(pub u64);

impl RequestId {
    pub fn send(link: LinkId, sequence: u32) -> Self {
        Self(u64::from(link.0) << 32 | u64::from(sequence))
    }

    /// Receives complete in order, and need no number.
    pub fn receive(link: LinkId) -> Self {
        Self(RECEIVE | u64::from(link.0) << 32)
    }

    pub fn is_receive(self) -> bool {
        self.0 & RECEIVE != 0
    }

    pub fn link(self) -> LinkId {
        LinkId(((self.0 & !RECEIVE) >> 32) as u32)
    }

    pub fn sequence(self) -> u32 {
        self.0 as u32
    }
}
