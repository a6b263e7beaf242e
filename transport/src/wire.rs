//! The frames that every rail carries. All numbers are little-endian.

use bytemuck::{Pod, Zeroable};

const _: () = assert!(cfg!(target_endian = "little") && size_of::<usize>() == 8);

pub(crate) const HEADER_BYTES: usize = 32;
/// The longest payload of a frame that carries no caller's bytes. Rails deliver those in one piece.
pub(crate) const BODY_BYTES_MAX: usize = 32;

/// The most RDMA ports, and the most interfaces, that a domain uses.
pub(crate) const CARDS_MAX: usize = 8;

/// The start of every frame. `len` bytes of payload follow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    pub len: u32,
    pub kind: Kind,
    /// Not part of the protocol: a rail may use this byte for itself.
    pub rail: u8,
    /// Counts the frames to this peer.
    pub sequence: u16,
    /// A bond's count of the frames that it has received whole.
    pub acknowledged: u16,
    /// All the eager credit that the sender ever gave back, so a repeated frame does no harm.
    pub credit: u16,
    /// A message's note. Frames about a transfer name its request here.
    pub note: u32,
    pub port: Port,
    pub tag: u64,
}

const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

impl Header {
    pub fn new(kind: Kind) -> Self {
        Self { kind, ..Self::default() }
    }
}

/// One end of a channel. The receiving side chose both numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Port {
    pub context: u32,
    pub source: u32,
}

/// What a frame says. It is no enum, because a peer may send any byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Kind(u8);

impl Kind {
    /// A whole message, sent under credit.
    pub const EAGER: Self = Self(1);
    /// A message that waits at its sender. The payload is an [`Announcement`].
    pub const ANNOUNCE: Self = Self(2);
    /// Asks for part of the send `note`. The payload is an [`Advert`], whose key is that of the card `tag`.
    pub const ADVERTISE: Self = Self(3);
    /// The same, while the receiver reads the rest itself: a `RECEIPT` follows.
    pub const ADVERTISE_PART: Self = Self(4);
    /// Bytes for the receive `note`, at offset `tag`.
    pub const DATA: Self = Self(5);
    /// The receiver needs the buffer of the send `note` no more. Unless `tag` is 0, it has not read all of it.
    pub const RECEIPT: Self = Self(6);
    /// Takes back the announcement of the send `note`, unless it has been matched.
    pub const REVOKE: Self = Self(7);
    /// The send `note` will never be matched.
    pub const DECLINE: Self = Self(8);
    /// Carries nothing but the header's `credit`. `note` is 1 if it answers an `ASK`.
    pub const CREDIT: Self = Self(9);
    /// Allows `note` more unanswered announcements.
    pub const WIDEN: Self = Self(10);
    /// Asks the listener `note` for a channel that answers to `port`.
    pub const OPEN: Self = Self(11);
    /// The channel `port` is open. `tag` holds the listener's own port.
    pub const OPENED: Self = Self(12);
    /// The other end of the channel `port` is gone. `tag` holds its farewell.
    pub const CLOSE: Self = Self(13);
    /// The first bytes of the send `note`, just announced. Unless it matched at once, they are dropped.
    pub const HEAD: Self = Self(14);
    /// Asks for a `CREDIT`.
    pub const ASK: Self = Self(15);
    /// Precedes the advert for the send `note`, where several cards may write. The payload has each one's key.
    pub const KEYS: Self = Self(16);
    /// Bytes for offset `tag` of the region or the read `note`. For a region, `port` holds the ticket. As bulk, the
    /// same goes in `DATA`.
    pub const PLACE: Self = Self(20);
    /// Asks for bytes from offset `tag` of a region, for the read `note`. `port` holds the ticket, and the payload is
    /// a [`Fetch`].
    pub const FETCH: Self = Self(21);
    /// Answers the `FETCH` `note`, if that was refused or asked for no bytes. `tag` is the reason, or 0.
    pub const VERDICT: Self = Self(22);
    /// `tag` of the bytes that the receive `note` has asked for will not come.
    pub const CUT: Self = Self(23);
    /// Part `note` of the description of a GPU allocation, which the next loans are of.
    pub const OFFER: Self = Self(24);
    /// As `DATA` or `PLACE`, but the bytes stay on the sender's GPU. The payload is a [`Loan`].
    pub const LEND: Self = Self(25);
    /// Ends the loan `note`. `tag` is 0 if its bytes have been copied, or else [`UNBORROWED`].
    pub const RETURN: Self = Self(26);

    // A bond keeps these to itself, and `DATA` too.

    /// The bytes of the stream from position `tag` on, on the path that it took at its `note`th change.
    pub const REPLAY: Self = Self(32);
    /// Says that `tag` bytes of bulk have landed from this path. `note` is 1 if it answers a `PROBE`.
    pub const REPORT: Self = Self(33);
    /// The same, and asks for a `REPORT` and an acknowledgement. `note` is 1 if the peer should probe all paths.
    pub const PROBE: Self = Self(34);
    /// Part of the stream: the path `note` is closed here, and `tag` bytes of bulk had landed from it.
    /// `port.source` is 1 if it broke because a device refused a read or write.
    pub const RETIRE: Self = Self(35);
}

/// How a peer reaches our memory without frames. Its meaning is the rail's, and all zeros mean none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct RemoteKey {
    pub address: u64,
    pub key: u32,
}

impl RemoteKey {
    pub fn is_some(self) -> bool {
        self != Self::default()
    }

    pub fn advanced(self, bytes: usize) -> Self {
        Self { address: self.address.wrapping_add(bytes as u64), ..self }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Announcement {
    pub bytes: u64,
    pub send: u32,
    /// The send buffer, if the receiver may read it in place.
    pub source: RemoteKey,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Advert {
    pub offset: u64,
    pub bytes: u64,
    pub receive: u32,
    /// Where the byte at `offset` belongs, if the sender may write it in place.
    pub target: RemoteKey,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Fetch {
    pub region: u32,
    pub len: u32,
    /// Whether the answer should be striped.
    pub is_bulk: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Loan {
    /// In the lender's process.
    pub at: u64,
    pub len: u64,
    /// The lender's name for it.
    pub order: u64,
}

/// Asks for the bytes of a loan in frames.
pub(crate) const UNBORROWED: u64 = 1;

const _: () = assert!(
    size_of::<Advert>() <= BODY_BYTES_MAX && size_of::<[u32; CARDS_MAX]>() <= BODY_BYTES_MAX
);
