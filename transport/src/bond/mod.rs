//! A bond makes one lasting connection out of all the network links to a peer, which are its *paths*.
//!
//! - Frames form a *stream*, which takes one path at a time and is kept until the peer has acknowledged it. On a
//!   new path it is replayed from there, and the receiver skips what it has.
//! - The bodies of long messages are *bulk*, which is cut into pieces for all paths. Each path delivers in order,
//!   so one count of landed bytes tells the sender which pieces have arrived.
//! - A path is *retired* by both sides. Each closes its link, and then tells the other its final count. Only then
//!   is the rest sent again. So no byte lands twice, and none after its receive has ended.
//!
//! Nothing here makes a system call. It is handed the time, or asks the network for it.

mod arrivals;
mod direct;
mod health;
mod instream;
mod outstream;
mod path;
mod retire;
mod speed;
mod stripes;
mod work;

use std::time::Instant;

use arrivals::Arrivals;
pub(crate) use direct::{Direct, Fate};
pub(crate) use health::OUTAGE_TIME;
use health::TICK;
use instream::Instream;
use outstream::Outstream;
pub(crate) use path::{PATHS_MAX, PathSpec};
use path::{Path, Probe};
use slab::Slab;
pub(crate) use stripes::Bulk;
use stripes::Stripes;

use crate::Span;
use crate::counters::Tally;
use crate::rail::{
    Backlog, Exposure, Limits, LinkId, Network, PathId, PeerId, RailKind, Sink, Taken, Token, tcp,
};
use crate::wire::{HEADER_BYTES, Header};

/// What a bond reports to, beyond what every rail does.
pub(crate) trait Client: Sink<PeerId> {
    /// The receive that a frame of bulk is for.
    fn bulk_target(&self, header: &Header) -> u32;
    /// Where `len` bytes at `offset` of the receive `receive` belong, if it expects them.
    fn bulk_landing(&self, peer: PeerId, receive: u32, offset: usize, len: usize) -> Option<Span>;
    /// Fills such a place, which may be on a GPU.
    ///
    /// # Safety
    /// `bulk_landing` must just have given it, and `bytes` must be readable.
    unsafe fn land(&mut self, receive: u32, place: Span, bytes: Span);
    /// No card can write these bytes of bulk in GPU memory, so they count as landed and are the client's to send.
    #[cfg(feature = "cuda")]
    fn handle_unwritten(&mut self, token: Token, offset: usize, len: usize);
    /// The peer has taken some of our bulk.
    fn handle_activity(&mut self, peer: PeerId);
    /// As `handle_sent`, for [`Direct`] bulk.
    fn handle_direct(&mut self, token: Token, fate: Fate);
    /// The peer's device has refused some of such bulk. `handle_direct` follows.
    fn handle_refused(&mut self, token: Token);
}

/// How much memory a bond sets aside.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// For the stream. It must hold the longest frame.
    pub kept_bytes: usize,
    /// Lists grow, and so allocate, only beyond this.
    pub entries: usize,
}

impl Sizes {
    /// Credit comes back at the start of a frame, and the acknowledgement after its end. So twice the credit can be
    /// under way, and with less room a sender would have to ask for acknowledgements.
    pub const DEFAULT: Self = Self { kept_bytes: 1088 << 10, entries: 1024 };
    /// With these, a peer that uses all its credit still costs less than a megabyte. A one-sided frame must fit.
    pub const LEAN: Self = Self { kept_bytes: 132 << 10, ..Self::DEFAULT };
    const DEFAULT_BONDS_MAX: usize = 16;

    /// Shortens the frames that would not fit.
    fn bound(self, limits: Limits) -> Limits {
        let [eager_bytes_max, head_bytes] = [limits.eager_bytes_max, limits.head_bytes]
            .map(|bytes| bytes.min(self.kept_bytes - HEADER_BYTES));
        Limits { eager_bytes_max, head_bytes, ..limits }
    }
}

/// A path that somebody may want to make again.
#[derive(Clone, Copy)]
pub(crate) struct Loss {
    pub peer: PeerId,
    /// The `PathSpec::route`.
    pub route: usize,
    pub was_last: bool,
}

#[derive(Default)]
pub(crate) struct Bonds {
    all: Slab<Bond>,
    /// Those with something to send or to close.
    busy: Vec<usize>,
    /// Those that wait for their peer, or did in the last tick.
    watched: Vec<usize>,
    next_tick: Option<Instant>,
    pub losses: Vec<Loss>,
}

struct Bond {
    index: usize,
    peer: PeerId,
    name: String,
    sizes: Sizes,
    paths: Slab<Path>,
    /// The numbers of paths that are being made, and may still be attached.
    expected: Vec<u32>,
    /// The numbers of paths that the peer has retired and we never had.
    strays: Vec<u32>,
    /// The path of our stream.
    primary: Option<usize>,
    /// A path has come or gone since we chose how to use them.
    has_changed: bool,
    limits: Limits,
    outstream: Outstream,
    instream: Instream,
    stripes: Stripes,
    health: health::Health,
    tallies: Vec<Tally>,
    is_busy: bool,
    is_watched: bool,
}

impl Bonds {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// What the next bond can be given.
    pub fn affordable_sizes(&self) -> Sizes {
        if self.all.len() < Sizes::DEFAULT_BONDS_MAX { Sizes::DEFAULT } else { Sizes::LEAN }
    }

    /// A bond with no path yet. The first must be attached before any other is expected.
    pub fn add(&mut self, peer: PeerId, name: String, sizes: Sizes) -> LinkId {
        let index = self.all.vacant_key();
        self.all.insert(Bond {
            index,
            peer,
            name,
            sizes,
            paths: Slab::new(),
            expected: vec![0],
            strays: Vec::new(),
            primary: None,
            has_changed: false,
            limits: Limits::default(),
            outstream: Outstream::new(sizes),
            instream: Instream::default(),
            stripes: Stripes::new(sizes),
            health: health::Health::default(),
            tallies: Vec::new(),
            is_busy: false,
            is_watched: false,
        });
        self.busy.reserve(self.all.len());
        self.watched.reserve(self.all.len());
        LinkId(index as u32)
    }

    /// Says that the path `number` is being made, or no longer is. That must come before the peer can attach it.
    pub fn expect(&mut self, id: LinkId, number: u32, is_expected: bool) {
        let expected = &mut self.all[id.0 as usize].expected;
        expected.retain(|other| *other != number);
        expected.extend(is_expected.then_some(number));
    }

    /// What the path `number` will be called, unless the peer has retired it already.
    pub fn vacancy(&self, id: LinkId, number: u32) -> Option<PathId> {
        let bond = &self.all[id.0 as usize];
        let has_room =
            bond.open_paths().count() < 2 * PATHS_MAX && bond.paths.len() < PathId::SLOTS;
        (has_room && bond.expected.contains(&number))
            .then(|| PathId::new(bond.index, bond.paths.vacant_key()))
    }

    /// Puts a link into service, under the id that `vacancy` has just given.
    pub fn attach(&mut self, id: LinkId, mut spec: PathSpec) {
        self.expect(id, spec.number, false);
        let bond = &mut self.all[id.0 as usize];
        let tally =
            bond.tallies.iter().position(|tally| tally.rail == spec.rail).unwrap_or_else(|| {
                bond.tallies.push(Tally::new(spec.rail.clone()));
                bond.tallies.len() - 1
            });
        spec.limits = bond.sizes.bound(spec.limits);
        let (is_first, limits) = (spec.number == 0, spec.limits);
        let slot = bond.paths.insert(Path::new(spec, tally, bond.sizes));
        if is_first {
            (bond.primary, bond.instream.path, bond.limits) = (Some(slot), Some(slot), limits);
        } else {
            tracing::info!("{} carries data to {}", bond.tallies[tally].rail, bond.name);
            bond.health.survey_soon();
            bond.primary.into_iter().for_each(|primary| bond.paths[primary].ask());
        }
        self.mark_busy(id.0 as usize);
    }

    /// For a new bond at both ranks, so that its counts wrap soon.
    #[cfg(feature = "simulation")]
    pub fn start_counts_at(&mut self, id: LinkId, count: u16) {
        let Bond { instream, outstream, .. } = &mut self.all[id.0 as usize];
        (instream.frames, outstream.frames, outstream.frames_acknowledged) = (count, count, count);
    }

    /// Closes all paths, and returns what they carried.
    pub fn remove(&mut self, network: &mut Network, id: LinkId) -> Vec<Tally> {
        let bond = self.all.remove(id.0 as usize);
        bond.open_paths().for_each(|(_, path)| network.close(path.link));
        self.busy.retain(|index| *index != bond.index);
        self.watched.retain(|index| *index != bond.index);
        bond.tallies
    }

    #[inline(always)]
    pub fn limits(&self, id: LinkId) -> Limits {
        self.all[id.0 as usize].limits
    }

    /// Whether a payload of this length needs no token just now.
    pub fn copies(&self, id: LinkId, bytes: usize) -> bool {
        let bond = &self.all[id.0 as usize];
        bytes <= tcp::COPY_BYTES_MAX
            && bond.primary.is_some_and(|slot| bond.paths[slot].link.rail == RailKind::Tcp)
    }

    pub fn has_bulk(&self, id: LinkId) -> bool {
        !self.all[id.0 as usize].stripes.is_empty()
    }

    /// Each rail that the bond has had, and whether it has it now.
    pub fn tallies(&self, id: LinkId) -> impl Iterator<Item = (&Tally, bool)> {
        let bond = &self.all[id.0 as usize];
        let is_up =
            |tally| bond.open_paths().any(|(_, path)| path.tally == tally && path.is_proven);
        bond.tallies.iter().enumerate().map(move |(index, tally)| (tally, is_up(index)))
    }

    pub fn describe(&self, network: &Network, id: LinkId) -> Option<String> {
        let bond = &self.all[id.0 as usize];
        Some(network.describe(bond.paths[bond.primary?].link))
    }

    #[inline(always)]
    fn mark_busy(&mut self, index: usize) {
        if !std::mem::replace(&mut self.all[index].is_busy, true) {
            self.busy.push(index);
        }
    }

    #[inline(always)]
    fn watch(&mut self, index: usize) {
        if !std::mem::replace(&mut self.all[index].is_watched, true) {
            self.watched.push(index);
        }
    }

    /// As `Rail::send`.
    ///
    /// # Safety
    /// As there.
    #[inline]
    pub unsafe fn send(
        &mut self,
        network: &mut Network,
        id: LinkId,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        let bond = &mut self.all[id.0 as usize];
        // SAFETY: passed on from the caller.
        let taken = unsafe { bond.send(network, header, payload, token) };
        if taken == Taken::No
            && bond.primary.is_some_and(|slot| bond.paths[slot].probe == Probe::Due)
        {
            self.mark_busy(id.0 as usize);
        }
        self.watch(id.0 as usize);
        taken
    }

    /// Delivers the body of a long message. Its token comes back once all of it has landed.
    ///
    /// # Safety
    /// Its source must stay readable until then, or until the bond is removed.
    pub unsafe fn send_bulk(&mut self, id: LinkId, bulk: Bulk) {
        self.all[id.0 as usize].stripes.push(bulk);
        self.mark_busy(id.0 as usize);
    }

    /// See `Stripes::withhold`.
    pub fn withhold(&mut self, id: LinkId, token: Token) -> (usize, bool) {
        self.all[id.0 as usize].stripes.withhold(token)
    }

    /// Lets the peer write `target` in place, through each device that a path uses.
    pub fn expose(&mut self, network: &Network, id: LinkId, target: Span) -> Option<Exposure> {
        let (Bond { paths, tallies, .. }, mut exposure) =
            (&mut self.all[id.0 as usize], Exposure::at(target));
        for (_, path) in paths.iter().filter(|(_, path)| path.is_usable()) {
            tallies[path.tally].cache_hits +=
                u64::from(network.expose(path.link, target, &mut exposure));
        }
        exposure.keys.iter().any(|key| *key != 0).then_some(exposure)
    }

    /// Starts on the links whatever can go now. Returns whether anything did.
    #[inline]
    pub fn flush(&mut self, network: &mut Network, client: &mut impl Client) -> bool {
        let worked = !self.busy.is_empty() && self.work(network, client);
        worked | network.flush(&mut Arrivals { bonds: self, client })
    }

    #[inline]
    pub fn poll(&mut self, network: &mut Network, client: &mut impl Client) -> bool {
        network.poll(&mut Arrivals { bonds: self, client })
    }

    pub fn handle_ready(&mut self, network: &mut Network, key: u64, client: &mut impl Client) {
        network.handle_ready(key, &mut Arrivals { bonds: self, client });
    }

    #[inline(never)]
    fn work(&mut self, network: &mut Network, client: &mut impl Client) -> bool {
        let mut moved = false;
        for position in (0..self.busy.len()).rev() {
            let index = self.busy[position];
            if self.all[index].has_changed {
                self.close_failed(network, index, client);
                moved = true;
            }
            let bond = &mut self.all[index];
            moved |= bond.work(network, client);
            bond.is_busy = bond.has_work();
            if bond.is_waiting() {
                self.watch(index);
            }
            if !self.all[index].is_busy {
                self.busy.swap_remove(position);
            }
        }
        moved
    }

    /// When `handle_time` next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.next_tick.filter(|_| !self.watched.is_empty())
    }

    pub fn handle_time(&mut self, network: &Network, now: Instant, client: &mut impl Client) {
        if self.next_tick.is_some_and(|tick| tick > now) {
            return;
        }
        self.next_tick = Some(now + TICK);
        for position in (0..self.watched.len()).rev() {
            let index = self.watched[position];
            let bond = &mut self.all[index];
            bond.is_watched = bond.tick(network, client);
            if !bond.is_watched {
                self.watched.swap_remove(position);
            }
            if bond.has_work() {
                self.mark_busy(index);
            }
        }
    }

    /// What no link will deliver by itself.
    pub fn backlog(&self) -> Backlog {
        match self.all.iter().map(|(_, bond)| bond.outstream.owed_bytes()).sum() {
            0 => Backlog::None,
            bytes => Backlog::Bytes(bytes),
        }
    }
}
