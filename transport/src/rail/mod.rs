//! Rails move bytes and report completions. What the bytes mean is the protocol's business.

#[cfg(not(loom))]
mod network;
pub(crate) mod shm;
#[cfg(feature = "simulation")]
pub(crate) mod simulated;
#[cfg(not(loom))]
pub(crate) mod tcp;
#[cfg(feature = "verbs")]
pub(crate) mod verbs;

#[cfg(not(loom))]
pub(crate) use network::{Network, NetworkLink};

use crate::wire::{CARDS_MAX, Header, RemoteKey};
use crate::{Error, Span};

/// A way to carry data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[non_exhaustive]
pub enum RailKind {
    /// Shared memory, within one host.
    Shm = 1,
    /// TCP.
    Tcp = 2,
    /// RDMA on InfiniBand or RoCE.
    Verbs = 4,
    /// The network of a [`Simulation`](crate::simulation::Simulation). No domain has it.
    #[cfg(feature = "simulation")]
    Simulated = 8,
}

impl RailKind {
    /// Those that a domain can have.
    pub(crate) const ALL: [Self; 3] = [Self::Shm, Self::Tcp, Self::Verbs];

    /// The reverse of `as u8`, among those.
    pub(crate) fn from_bit(bit: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|rail| *rail as u8 == bit)
    }
}

impl std::fmt::Display for RailKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Shm => "shm",
            Self::Tcp => "tcp",
            Self::Verbs => "verbs",
            #[cfg(feature = "simulation")]
            Self::Simulated => "simulated",
        })
    }
}

/// A peer's place in the protocol's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PeerId(pub u32);

/// A bond, and a path's place in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PathId(pub u32);

impl PathId {
    pub const SLOTS: usize = 64;

    #[inline(always)]
    pub fn new(bond: usize, slot: usize) -> Self {
        Self((bond * Self::SLOTS + slot) as u32)
    }

    #[inline(always)]
    pub fn bond(self) -> usize {
        self.0 as usize / Self::SLOTS
    }

    #[inline(always)]
    pub fn slot(self) -> usize {
        self.0 as usize % Self::SLOTS
    }
}

/// A connection's place in its rail's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LinkId(pub u32);

/// Handed back through [`Sink::handle_sent`] when the rail is done with a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token(pub u32);

/// What became of a frame or a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Taken {
    /// There is no room now, and nothing happened. Room returning makes `poll` report progress.
    No,
    /// It is on its way and needs no further call. The payload is free and the token is dropped.
    Done,
    /// The payload stays borrowed until the token comes back.
    Later,
}

/// What a rail has taken and the peer has not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Backlog {
    None,
    /// These wait for as long as the peer does not read.
    Bytes(usize),
    /// The device will deliver it or give up, within seconds.
    #[cfg(feature = "verbs")]
    WithDevice,
}

/// The sizes that suit a link.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    /// Longer messages announce themselves.
    pub eager_bytes_max: usize,
    /// The longest payload of a `DATA` frame.
    pub data_bytes_max: usize,
    /// The most that one direct write or read moves.
    pub direct_bytes_max: usize,
    /// How much of a long message to send on the chance that its receive is posted, to fill the wait for
    /// the answer.
    pub head_bytes: usize,
}

/// Memory that a peer may write in place for as long as this lives.
pub(crate) struct Exposure {
    pub address: u64,
    /// For each of our cards, or 0.
    pub keys: [u32; CARDS_MAX],
    #[cfg(feature = "verbs")]
    pub regions: [Option<verbs::Region>; CARDS_MAX],
}

impl Exposure {
    /// With no key yet.
    pub fn at(target: Span) -> Self {
        Self {
            address: target.address(),
            keys: [0; CARDS_MAX],
            #[cfg(feature = "verbs")]
            regions: Default::default(),
        }
    }
}

/// A read or write of a peer's region, which its device carries out alone.
#[cfg_attr(not(feature = "verbs"), expect(dead_code))]
pub(crate) struct DirectAccess {
    pub is_read: bool,
    /// The buffer that `local` is part of.
    pub whole: Span,
    pub local: Span,
    pub remote: RemoteKey,
}

/// Where a rail reports, naming the `End` that a link was attached with. Frames of one link come in order, and one frame ends before the next begins.
pub(crate) trait Sink<End> {
    /// A frame and the start of its payload: all of it, if it has at most `BODY_BYTES_MAX` bytes.
    fn handle_frame(&mut self, end: End, header: &Header, payload: Span);
    /// Takes whole frames for as long as each just ends a receive, and returns how many. `frame` gives them by their
    /// number. That is only a short cut: the rest go to `handle_frame`.
    fn handle_burst(
        &mut self,
        _end: End,
        _frame: impl Fn(usize) -> Option<(Header, Span)>,
    ) -> usize {
        0
    }
    /// Whether some receive waits for its message. Once none does, further messages are better left where they
    /// are until the next poll.
    fn has_receives(&self) -> bool {
        true
    }
    /// More of that payload.
    fn handle_bytes(&mut self, end: End, bytes: Span);
    /// Where the next bytes of that payload belong, for a rail that can put them there itself. Empty if
    /// they must come through `handle_bytes`.
    fn landing(&self, end: End) -> Span;
    /// The rail has filled the first `bytes` of `landing`.
    fn handle_landed(&mut self, end: End, bytes: usize);
    /// The peer's [`Rail::write`] for our request `receive` is in memory.
    fn handle_written(&mut self, end: End, receive: u32, bytes: usize);
    /// The link lives, but its rail will no longer notice the peer's end unless something is sent.
    #[cfg(feature = "verbs")]
    fn handle_unwatched(&mut self, _end: End) {}
    /// The payload that went with `token` is free, and will arrive with no further call.
    fn handle_sent(&mut self, token: Token);
    /// The same, where the peer's kernel has all that was sent up to the payload's last `missing` bytes. The
    /// peer's [`Rail::stop`] will report those, whatever happens to the link.
    fn handle_delivered(&mut self, token: Token, _missing: usize) {
        self.handle_sent(token);
    }
    /// The peer's device has refused what went with `token`. The link's failure follows.
    #[cfg_attr(not(feature = "verbs"), expect(dead_code))]
    fn handle_refusal(&mut self, _token: Token) {}
    /// The link is broken, and all that arrived before has been reported, or waits in shared memory. [`Rail::close`]
    /// follows.
    fn handle_failure(&mut self, end: End, cause: Error);
}

/// Once its links are up, no method of a rail allocates or blocks, `close` aside.
pub(crate) trait Rail {
    /// What a link is known by where it reports.
    type End;

    /// Takes a frame, whose payload has `header.len` bytes, within the link's [`Limits`]. Without a token,
    /// the payload is copied, and has at most `BODY_BYTES_MAX` bytes or on TCP `COPY_BYTES_MAX`.
    /// The frame may wait for `flush`.
    ///
    /// # Safety
    /// `payload` must stay readable until the rail is done with it, or the link has been closed.
    unsafe fn send(
        &mut self,
        link: LinkId,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken;

    /// Adds to `exposure` how the peer can write `target` in place. Returns whether this rail can do that for
    /// this memory.
    fn expose(&self, _link: LinkId, _target: Span, _exposure: &mut Exposure) -> bool {
        false
    }

    /// Writes `source`, which is part of `whole`, to memory that the peer exposed for its request `receive`, and
    /// tells the peer. `None` means that this source cannot go that way, and must travel in frames.
    ///
    /// # Safety
    /// As for `send`.
    unsafe fn write(
        &mut self,
        _link: LinkId,
        _whole: Span,
        _source: Span,
        _target: RemoteKey,
        _receive: u32,
        _token: Token,
    ) -> Option<Taken> {
        None
    }

    /// Starts an access, whose token comes back once it is done. `None` means that it cannot be done this way.
    ///
    /// # Safety
    /// Its local memory must stay valid until then, or until the link has been closed.
    unsafe fn access(
        &mut self,
        _link: LinkId,
        _access: &DirectAccess,
        _token: Token,
    ) -> Option<Taken> {
        None
    }

    /// How often it has had to register callers' memory.
    fn registrations(&self) -> u64 {
        0
    }

    /// Starts all that `send` and `write` have gathered. Returns whether anything moved.
    fn flush(&mut self, sink: &mut impl Sink<Self::End>) -> bool;

    /// Looks once for arrivals and completions. Returns whether there were any.
    fn poll(&mut self, sink: &mut impl Sink<Self::End>) -> bool;

    /// The descriptor that this rail gave to the poller under `key` is ready. Afterwards it must not stay
    /// ready without new cause.
    fn handle_ready(&mut self, key: u32, sink: &mut impl Sink<Self::End>);

    /// Sees to it that the poller becomes ready when `poll` or `flush` next has work. The engine calls both
    /// once more before it sleeps.
    fn arm(&mut self);

    /// What might not arrive if the links were closed now.
    fn backlog(&mut self) -> Backlog;

    /// Whether the rail knows that what a link sends is not reaching the peer's host.
    fn is_cut_off(&self, _link: LinkId) -> bool {
        false
    }

    /// Stops a link from taking anything more, and reports all that it has acknowledged to the peer's device.
    fn stop(&mut self, _link: LinkId, _sink: &mut impl Sink<Self::End>) {}

    /// Ends a link. On return nothing touches its payloads or exposed memory through this rail, and its
    /// tokens are forgotten.
    fn close(&mut self, link: LinkId);
}
