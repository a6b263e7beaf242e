//! What has passed over each rail to each peer.

use crate::Error;
use crate::wire::{Header, Kind};

/// What one rail has carried between this domain and one peer.
///
/// Bytes are those of messages, reads and writes, and count again if they are sent again. A region's owner does
/// not count what a peer or a device moves without its help. Collectives among the ranks of one host work in
/// shared memory without messages, and are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Such as `process 4711 on node7`.
    pub peer: String,
    /// Our end: `shm`, or such as `tcp:eth0` or `verbs:mlx5_0`.
    pub rail: String,
    /// Whether it reaches the peer now.
    pub is_up: bool,
    /// To the peer.
    pub bytes_sent: u64,
    /// From the peer.
    pub bytes_received: u64,
    /// A message that is striped counts on the rail that announced it.
    pub messages_sent: u64,
    /// As `messages_sent`.
    pub messages_received: u64,
    /// How often it has failed while the peer lived, so that its work had to move.
    pub failovers: u64,
    /// Transfers that found their buffer registered with the RDMA device already.
    pub cache_hits: u64,
}

/// The running counts behind [`Counters`].
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub bytes_sent: u64,
    pub messages_sent: u64,
    pub bytes_received: u64,
    pub messages_received: u64,
    pub failovers: u64,
    pub cache_hits: u64,
    pub rail: String,
    pub last_failure: Option<Error>,
}

/// The messages that a frame starts, and the bytes of messages in it.
#[inline(always)]
fn contents(header: &Header) -> (u64, u64) {
    let has_data =
        matches!(header.kind, Kind::EAGER | Kind::HEAD | Kind::DATA | Kind::PLACE | Kind::REPLAY);
    (
        matches!(header.kind, Kind::EAGER | Kind::ANNOUNCE).into(),
        u64::from(header.len) * u64::from(has_data),
    )
}

impl Tally {
    pub fn new(rail: String) -> Self {
        Self { rail, ..Self::default() }
    }

    #[inline(always)]
    pub fn count_sent(&mut self, header: &Header) {
        let (messages, bytes) = contents(header);
        self.add_sent(messages, bytes);
    }

    #[inline(always)]
    pub fn count_received(&mut self, header: &Header) {
        let (messages, bytes) = contents(header);
        self.add_received(messages, bytes);
    }

    #[inline(always)]
    pub fn add_sent(&mut self, messages: u64, bytes: u64) {
        (self.bytes_sent, self.messages_sent) =
            (self.bytes_sent + bytes, self.messages_sent + messages);
    }

    #[inline(always)]
    pub fn add_received(&mut self, messages: u64, bytes: u64) {
        self.bytes_received = self.bytes_received.wrapping_add(bytes);
        self.messages_received += messages;
    }

    pub fn show(&self, peer: &str, is_up: bool) -> Counters {
        let Self {
            bytes_sent,
            bytes_received,
            messages_sent,
            messages_received,
            failovers,
            cache_hits,
            ..
        } = *self;
        let (peer, rail) = (peer.to_owned(), self.rail.clone());
        Counters {
            peer,
            rail,
            is_up,
            bytes_sent,
            bytes_received,
            messages_sent,
            messages_received,
            failovers,
            cache_hits,
        }
    }
}
