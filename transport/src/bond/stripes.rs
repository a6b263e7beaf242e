//! Cuts bulk into pieces, so that all paths finish together, and follows each piece until it has landed.

use std::collections::VecDeque;

use slab::Slab;

use super::direct::Direct;
use super::path::{Path, Sent};
use super::{Bond, Client, Sizes};
use crate::Span;
use crate::rail::{Network, PathId, Taken, Token};
use crate::wire::{CARDS_MAX, Header, Kind, RemoteKey};

/// Devices write such blocks whole.
const BOUNDARY: usize = 128;
const PIECE_BYTES_MIN: usize = 16 << 10;
/// A piece takes about this long, so that a path shows often that it lives and how fast it is.
const PIECE_SECONDS: f64 = 0.001;
/// The longest piece where it has one of several paths to itself, and so is not measured.
const UNMEASURED_PIECE_BYTES: usize = 1 << 20;
/// How much work a path is given ahead, beyond its round trip. Frames and probes wait behind that.
const WINDOW_SECONDS: f64 = 0.008;
const PIECES_MAX: usize = 1024;

/// The body of a long message.
#[derive(Clone, Copy)]
pub(crate) struct Bulk {
    pub source: Span,
    /// The peer's request, and where `source` starts in its message.
    pub receive: u32,
    pub offset: usize,
    /// Where `source` belongs, and the key for each of the peer's cards that may write there.
    pub address: u64,
    pub keys: [u32; CARDS_MAX],
    pub token: Token,
    /// What lets its frames into a region.
    pub ticket: u64,
    pub direct: Option<Direct>,
}

impl Bulk {
    /// With no bytes yet.
    pub fn new(token: Token) -> Self {
        let (receive, offset, address, keys, ticket, direct) = Default::default();
        Self { source: Span::EMPTY, receive, offset, address, keys, token, ticket, direct }
    }
}

/// Some bytes of a bulk.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub bulk: usize,
    pub start: usize,
    pub len: usize,
    pub is_written: bool,
}

pub(super) struct Stripes {
    /// Each with the count of its bytes that have yet to land.
    pub bulks: Slab<(Bulk, usize)>,
    pub unsent: VecDeque<Piece>,
    unsent_bytes: usize,
}

impl Stripes {
    pub fn new(sizes: Sizes) -> Self {
        Self {
            bulks: Slab::with_capacity(sizes.entries),
            unsent: VecDeque::with_capacity(sizes.entries),
            unsent_bytes: 0,
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.bulks.is_empty()
    }

    pub fn push(&mut self, bulk: Bulk) {
        let len = bulk.source.len;
        self.unsent.push_back(Piece {
            bulk: self.bulks.insert((bulk, len)),
            start: 0,
            len,
            is_written: false,
        });
        self.unsent_bytes += len;
    }

    /// Takes `len` bytes off the first unsent piece.
    pub fn advance(&mut self, len: usize) {
        let next = &mut self.unsent[0];
        (next.start, next.len) = (next.start + len, next.len - len);
        self.unsent_bytes -= len;
        if next.len == 0 {
            self.unsent.pop_front();
        }
    }

    /// Drops the unsent pieces of the bulk with `token`. Returns their bytes, and whether none is left under way,
    /// so that the token will not come back.
    pub fn withhold(&mut self, token: Token) -> (usize, bool) {
        let found = self.bulks.iter_mut().find(|(_, (bulk, _))| bulk.token == token);
        let Some((index, (_, left))) = found else { return (0, false) };
        let bytes = self.unsent.iter().filter(|it| it.bulk == index).map(|it| it.len).sum();
        self.unsent.retain(|piece| piece.bulk != index);
        (self.unsent_bytes, *left) = (self.unsent_bytes - bytes, *left - bytes);
        let is_over = *left == 0;
        if is_over {
            self.bulks.remove(index);
        }
        (bytes, is_over)
    }

    #[inline]
    fn count_landed(&mut self, bulk: usize, len: usize, client: &mut impl Client) {
        self.bulks[bulk].1 -= len;
        if self.bulks[bulk].1 == 0 {
            client.handle_sent(self.bulks.remove(bulk).0.token);
        }
    }

    /// Has the pieces of a retired path sent again, before all others.
    pub fn take_back(&mut self, pieces: &mut VecDeque<Piece>) {
        while let Some(piece) = pieces.pop_back() {
            self.unsent.push_front(piece);
            self.unsent_bytes += piece.len;
        }
    }
}

impl Path {
    fn has_window(&self) -> bool {
        let window =
            self.speed.bytes_per_second() * (WINDOW_SECONDS + 2.0 * self.speed.delay_seconds());
        self.pieces_under_way() < 2
            || (self.unconfirmed_bytes() as f64) < window.min(self.trusted_bytes())
    }

    /// How much its speed is good for. The first path to report would otherwise take all before the others do.
    fn trusted_bytes(&self) -> f64 {
        (self.speed.measured_bytes + 2 * PIECE_BYTES_MIN) as f64
    }

    /// What it has to get through before another piece is reported. An idle path has its delay all the same.
    fn backlog_bytes(&self) -> f64 {
        let delay_bytes = self.speed.delay_seconds() * self.speed.bytes_per_second();
        delay_bytes.max(self.unconfirmed_bytes() as f64)
    }
}

impl Bond {
    /// Gives the paths what they can take. Returns whether they took anything.
    pub(super) fn stripe(&mut self, network: &mut Network, client: &mut impl Client) -> bool {
        let (mut refusals, mut moved) = ([false; PathId::SLOTS], false);
        while let Some(&next) = self.stripes.unsent.front()
            && let Some((slot, len)) = self.choose_path(next.len, &refusals)
        {
            refusals[slot] = !match self.stripes.bulks[next.bulk].0.direct {
                Some(direct) => self.start_direct(network, (slot, len), next, direct, client),
                None => self.send_piece(network, (slot, len), next, client),
            };
            moved |= !refusals[slot];
        }
        moved
    }

    /// The path for the next of `left` bytes, and how many it should take. `None` means that they should wait.
    fn choose_path(&self, left: usize, refusals: &[bool]) -> Option<(usize, usize)> {
        let paths = self.serving_paths();
        let can_take =
            |slot: usize, path: &Path| !refusals[slot] && path.pieces_under_way() < PIECES_MAX;
        if paths.clone().count() == 1 {
            let len = if self.paths.len() > 1 { UNMEASURED_PIECE_BYTES } else { left };
            return paths
                .filter(|(slot, path)| can_take(*slot, path))
                .map(|(slot, _)| (slot, len))
                .next();
        }
        let rate = |path: &Path| path.speed.bytes_per_second();
        let work = paths.clone().map(|(_, path)| path.unconfirmed_bytes()).sum::<usize>()
            + self.stripes.unsent_bytes;
        let ideal_end = work as f64 / paths.clone().map(|(_, path)| rate(path)).sum::<f64>();
        // What each path would take, and when it would be done with that.
        let bids = paths.map(|(slot, path)| {
            let (rate, queued) = (rate(path), path.backlog_bytes());
            let fair = (ideal_end * rate - queued).min(PIECE_SECONDS * rate);
            let fair = fair.min(path.trusted_bytes()) as usize;
            let len = fair.max(PIECE_BYTES_MIN).next_multiple_of(BOUNDARY);
            // A crumb would cost a frame of its own.
            let len = if left < len + PIECE_BYTES_MIN / 2 { left } else { len };
            (slot, path, len, (queued + len as f64) / rate)
        });
        let latest_end =
            bids.clone().map(|bid| bid.3).fold(f64::INFINITY, f64::min).max(1.02 * ideal_end);
        let is_on_trial = |path: &Path| path.speed.is_stale && path.pieces_under_way() == 0;
        // Several messages are likely to be followed by more. Their announcements wait behind the bulk on the
        // stream's path, and must get through before all paths run dry.
        let delays_frames = |slot: usize, path: &Path| {
            self.primary == Some(slot)
                && self.stripes.bulks.len() > 2
                && path.pieces_under_way() >= 2
                && path.unconfirmed_bytes() as f64 > rate(path) * ideal_end / 2.0
        };
        bids.filter(|(slot, path, _, end)| {
            can_take(*slot, path)
                && path.has_window()
                && !delays_frames(*slot, path)
                && (*end <= latest_end || is_on_trial(path))
        })
        .min_by(|first, second| {
            is_on_trial(second.1).cmp(&is_on_trial(first.1)).then(first.3.total_cmp(&second.3))
        })
        .map(|(slot, _, len, _)| (slot, len))
    }

    /// Offers a path up to `len` bytes from the start of `next`. Returns whether it took any.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    fn send_piece(
        &mut self,
        network: &mut Network,
        (slot, len): (usize, usize),
        next: Piece,
        client: &mut impl Client,
    ) -> bool {
        let is_measured = self.serving_paths().count() > 1;
        let (id, path) = (PathId::new(self.index, slot), &mut self.paths[slot]);
        let (bulk, tally) = (&mut self.stripes.bulks[next.bulk].0, &mut self.tallies[path.tally]);
        let offset = bulk.offset + next.start;
        let cut = |bytes_max: usize| {
            let (len, rest) = (len.min(bytes_max), bulk.source.part(next.start, next.len));
            let beyond = (offset + len) % BOUNDARY;
            rest.part(0, if len < rest.len && beyond < len { len - beyond } else { len })
        };
        let (mut source, mut written) = (cut(path.limits.direct_bytes_max), None);
        let framed = cut(path.limits.data_bytes_max);
        let key = &mut bulk.keys[usize::from(path.their_card) % CARDS_MAX];
        if *key != 0 && path.is_direct() {
            let target = RemoteKey { address: bulk.address, key: *key }.advanced(next.start);
            let registered = network.registrations(path.link);
            // SAFETY: the source stays readable until the piece has landed, or the link has been closed.
            written = unsafe {
                network.write(
                    path.link,
                    bulk.source,
                    source,
                    target,
                    bulk.receive,
                    Sent::Written.token(id),
                )
            };
            tally.cache_hits += u64::from(
                written == Some(Taken::Later) && registered == network.registrations(path.link),
            );
        }
        #[cfg(feature = "cuda")]
        if written.is_none() && bulk.source.is_on_device() {
            client.handle_unwritten(bulk.token, offset, next.len);
            self.stripes.advance(next.len);
            self.stripes.count_landed(next.bulk, next.len, client);
            return true;
        }
        let taken = written.unwrap_or_else(|| {
            (*key, source) = (if path.is_direct() { 0 } else { *key }, framed);
            let header = Header {
                len: source.len as u32,
                acknowledged: self.instream.frames,
                note: bulk.receive,
                tag: offset as u64,
                port: bytemuck::cast(bulk.ticket),
                ..Header::new(Kind::DATA)
            };
            let kind = if path.is_direct() { Sent::Ignored } else { Sent::Framed };
            // SAFETY: as above.
            let taken = unsafe { network.send(path.link, &header, source, Some(kind.token(id))) };
            path.held_frames += usize::from(taken == Taken::Later && !path.is_direct());
            taken
        });
        if taken == Taken::No {
            return false;
        }
        if is_measured {
            path.speed.handle_sent(network.now());
        }
        path.pieces.push_back(Piece { len: source.len, is_written: written.is_some(), ..next });
        path.sent += source.len as u64;
        tally.bytes_sent += source.len as u64;
        self.stripes.advance(source.len);
        true
    }

    /// The peer's device has taken the oldest write on a path, and so all that went before it.
    pub(super) fn confirm_write(&mut self, slot: usize, client: &mut impl Client) {
        let path = &self.paths[slot];
        let pieces =
            path.pieces.iter().position(|piece| piece.is_written).map_or(0, |index| index + 1);
        let bytes: usize = path.pieces.iter().take(pieces).map(|piece| piece.len).sum();
        self.settle_pieces(slot, bytes, true, client);
        self.confirm(slot, 0, client);
    }

    /// The peer says how many bytes have landed from a path.
    pub(super) fn confirm(&mut self, slot: usize, landed: u64, client: &mut impl Client) {
        let path = &mut self.paths[slot];
        if landed > path.sent {
            return self.reject(client, "a report of data that was never sent");
        }
        path.reported = path.reported.max(landed);
        let (bytes, is_final) =
            (path.reported.saturating_sub(path.confirmed), path.retirement.is_some());
        self.settle_pieces(slot, bytes as usize, is_final, client);
    }

    /// A link may hold the source of a piece until it says otherwise, whatever the peer reports.
    fn settle_pieces(
        &mut self,
        slot: usize,
        mut bytes: usize,
        frees_writes: bool,
        client: &mut impl Client,
    ) {
        let path = &mut self.paths[slot];
        while bytes > 0
            && (frees_writes || path.pieces.len() > path.held_frames)
            && let Some(piece) =
                path.pieces.front_mut().filter(|piece| frees_writes || !piece.is_written)
        {
            let (bulk, len) = (piece.bulk, piece.len.min(bytes));
            (piece.start, piece.len, bytes) = (piece.start + len, piece.len - len, bytes - len);
            if piece.len == 0 {
                path.pieces.pop_front();
            }
            (path.confirmed, path.was_served) = (path.confirmed + len as u64, true);
            path.speed.handle_landed(len);
            client.handle_activity(self.peer);
            self.stripes.count_landed(bulk, len, client);
        }
    }
}
