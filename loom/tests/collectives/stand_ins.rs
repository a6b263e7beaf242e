//! What the board names of the rest of the collectives, and of the transport.

pub mod call {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Summary(pub u64);
}

pub mod raw {
    pub use crate::cache_lines::{LINE, PREFETCH_BYTES_MAX};
    pub use crate::span::Span;

    pub type ChannelId = ();
    pub type HeapView = ();

    pub struct Driver;

    impl Driver {
        pub fn nudge(&self, (): ChannelId) {}
    }

    pub struct JointMemory(pub Span);

    impl JointMemory {
        pub fn span(&self) -> Span {
            self.0
        }
    }
}
