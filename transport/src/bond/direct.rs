//! Reads and writes of a peer's region that the two devices carry out by themselves.
//!
//! The peer's processor never sees them, so they are in no count of landed bytes, and only their completions tell
//! that they are done. Any other piece goes back to the client, which may repeat it: that does no harm once both
//! sides have closed the path that it took.

use super::path::Sent;
use super::stripes::Piece;
use super::{Bond, Client};
use crate::Span;
use crate::rail::{DirectAccess, Network, PathId, Taken};
use crate::wire::{CARDS_MAX, RemoteKey};

/// What makes a bulk such a read or write. Its `source` is the local memory, whichever way the bytes go.
#[derive(Clone, Copy)]
pub(crate) struct Direct {
    is_read: bool,
    /// The buffer that the local memory is part of.
    whole: Span,
    /// The worst of its pieces' so far.
    fate: Fate,
}

impl Direct {
    pub fn new(is_read: bool, whole: Span) -> Self {
        Self { is_read, whole, fate: Fate::Done }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    Done,
    /// Some of it may not have been carried out.
    Lost,
    /// No device can do it, so it must go in frames.
    Unfit,
}

impl Bond {
    /// Offers a path up to `len` bytes from the start of `next`. Returns whether any have left the queue.
    pub(super) fn start_direct(
        &mut self,
        network: &mut Network,
        (slot, len): (usize, usize),
        next: Piece,
        Direct { is_read, whole, .. }: Direct,
        client: &mut impl Client,
    ) -> bool {
        let is_measured = self.serving_paths().count() > 1;
        let (path, bulk) = (&mut self.paths[slot], &self.stripes.bulks[next.bulk].0);
        let key = bulk.keys[usize::from(path.their_card) % CARDS_MAX];
        let access = DirectAccess {
            is_read,
            whole,
            local: bulk
                .source
                .part(next.start, len.min(next.len).min(path.limits.direct_bytes_max)),
            remote: RemoteKey { address: bulk.address, key }.advanced(next.start),
        };
        let (token, registered) =
            (Sent::Direct.token(PathId::new(self.index, slot)), network.registrations(path.link));
        // SAFETY: the memory stays until the piece has completed, or the link has been closed.
        let start = || unsafe { network.access(path.link, &access, token) };
        match (key != 0 && path.is_direct()).then(start).flatten() {
            Some(Taken::No) => return false,
            Some(_) => {
                if is_measured {
                    path.speed.handle_sent(network.now());
                }
                path.errands.push_back(Piece { len: access.local.len, ..next });
                path.errand_bytes += access.local.len;
                self.tallies[path.tally].cache_hits +=
                    u64::from(registered == network.registrations(path.link));
                self.stripes.advance(access.local.len);
            }
            None => {
                self.stripes.advance(next.len);
                self.end_direct(next, Fate::Unfit, client);
            }
        }
        true
    }

    fn take_errand(&mut self, slot: usize) -> Option<Piece> {
        let path = &mut self.paths[slot];
        path.errands.pop_front().inspect(|piece| path.errand_bytes -= piece.len)
    }

    /// The oldest on a path has completed.
    pub(super) fn confirm_direct(&mut self, slot: usize, client: &mut impl Client) {
        let Some(piece) = self.take_errand(slot) else { return };
        let (path, bulk) = (&mut self.paths[slot], &self.stripes.bulks[piece.bulk].0);
        path.was_served = true;
        path.speed.handle_landed(piece.len);
        match bulk.direct {
            Some(Direct { is_read: true, .. }) => {
                self.tallies[path.tally].add_received(0, piece.len as u64)
            }
            _ => self.tallies[path.tally].add_sent(0, piece.len as u64),
        }
        client.handle_activity(self.peer);
        self.end_direct(piece, Fate::Done, client);
    }

    /// The peer's device has refused the oldest on a path, which breaks the path.
    #[cold]
    pub(super) fn handle_refusal(&mut self, slot: usize, client: &mut impl Client) {
        let Some(piece) = self.take_errand(slot) else { return };
        self.paths[slot].saw_refusal = true;
        client.handle_refused(self.stripes.bulks[piece.bulk].0.token);
        self.end_direct(piece, Fate::Lost, client);
        // More for the same region would break the other paths too. The client knows which those are.
        for _ in 0..self.stripes.unsent.len() {
            let piece = self.stripes.unsent[0];
            if self.stripes.bulks[piece.bulk].0.direct.is_some() {
                self.stripes.advance(piece.len);
                self.end_direct(piece, Fate::Lost, client);
            } else {
                self.stripes.unsent.rotate_left(1);
            }
        }
    }

    /// Gives back those of a path that both sides have closed.
    pub(super) fn lose_direct(&mut self, slot: usize, client: &mut impl Client) {
        while let Some(piece) = self.take_errand(slot) {
            self.end_direct(piece, Fate::Lost, client);
        }
    }

    fn end_direct(&mut self, piece: Piece, fate: Fate, client: &mut impl Client) {
        let (bulk, left) = &mut self.stripes.bulks[piece.bulk];
        let Some(direct) = &mut bulk.direct else { return };
        (direct.fate, *left) = (direct.fate.max(fate), *left - piece.len);
        if *left == 0 {
            client.handle_direct(bulk.token, direct.fate);
            self.stripes.bulks.remove(piece.bulk);
        }
    }
}
