//! What one bond puts on its paths: the stream, its replay, probes and reports.

use super::path::{Path, Probe, Sent};
use super::{Bond, Client};
use crate::rail::{Limits, Network, PathId, RailKind, Taken, Token};
use crate::wire::{Header, Kind};
use crate::{Error, ErrorKind, Span};

/// With several paths, a longer message gains more by taking all of them than it loses by being announced.
const STRIPED_EAGER_BYTES_MAX: usize = 96 << 10;

impl Bond {
    pub(super) fn open_paths(&self) -> impl Iterator<Item = (usize, &Path)> + Clone {
        self.paths.iter().filter(|(_, path)| path.retirement.is_none())
    }

    /// The paths that carry data: those on RDMA, or if there are none all.
    pub(super) fn serving_paths(&self) -> impl Iterator<Item = (usize, &Path)> + Clone {
        let usable = self.paths.iter().filter(|(_, path)| path.is_usable());
        let has_direct = usable.clone().any(|(_, path)| path.is_direct());
        usable.filter(move |(_, path)| path.is_direct() == has_direct)
    }

    /// # Safety
    /// As for `Rail::send`.
    #[inline]
    pub(super) unsafe fn send(
        &mut self,
        network: &mut Network,
        header: &Header,
        payload: Span,
        token: Option<Token>,
    ) -> Taken {
        let Some(slot) = self.primary.filter(|_| self.outstream.is_live()) else {
            return Taken::No;
        };
        let path = &mut self.paths[slot];
        if !self.outstream.has_room(header) {
            path.ask();
            return Taken::No;
        }
        let header = Header { acknowledged: self.instream.frames, ..*header };
        let borrowed = token.map(|_| Sent::Stream.token(PathId::new(self.index, slot)));
        // SAFETY: passed on from the caller.
        let taken = unsafe { network.send(path.link, &header, payload, borrowed) };
        if taken == Taken::No {
            return taken;
        }
        self.instream.owes_acknowledgement = false;
        self.tallies[path.tally].count_sent(&header);
        // SAFETY: passed on from the caller.
        unsafe { self.outstream.keep(&header, payload, token.filter(|_| taken == Taken::Later)) };
        taken
    }

    /// Returns whether anything moved.
    pub(super) fn work(&mut self, network: &mut Network, client: &mut impl Client) -> bool {
        for (_, path) in self.paths.iter_mut().filter(|(_, path)| path.speed.needs_time()) {
            path.speed.handle_time(network.now(), path.pieces_under_way() == 0);
        }
        if std::mem::take(&mut self.has_changed) {
            self.finish_retirements(client);
            self.rearrange(network);
        }
        self.replay(network)
            | self.tell_retirements(network)
            | self.report(network)
            | self.stripe(network, client)
    }

    pub(super) fn has_work(&self) -> bool {
        let has_report = |(_, path): (usize, &Path)| path.owes_report || path.probe == Probe::Due;
        let needs_stream = !self.outstream.is_live()
            || self.instream.owes_acknowledgement
            || self.has_untold_retirements();
        self.has_changed
            || self.open_paths().any(has_report)
            || (self.primary.is_some() && (needs_stream || self.stripes.has_unsent()))
    }

    /// Chooses the path of the stream, and what follows from the paths that there are.
    fn rearrange(&mut self, network: &mut Network) {
        let is_serving = |slot| self.serving_paths().any(|(other, _)| other == slot);
        let quickest =
            self.serving_paths().min_by_key(|(_, path)| (path.speed.round_trip(), path.number));
        if let Some((quickest, path)) = quickest {
            let is_good = |slot| {
                is_serving(slot) && !path.speed.is_much_quicker_than(&self.paths[slot].speed)
            };
            if self.primary.is_none_or(|slot| !is_good(slot) && self.outstream.can_leave_its_path())
            {
                self.primary = Some(quickest);
                self.outstream.rewind();
            }
        }
        let Some(primary) = self.primary else { return };
        self.limits = self.paths[primary].limits;
        if self.serving_paths().count() > 1 {
            let eager_bytes_max = self.limits.eager_bytes_max.min(STRIPED_EAGER_BYTES_MAX);
            self.limits = Limits { eager_bytes_max, head_bytes: 0, ..self.limits };
        }
        let is_direct = self.paths[primary].is_direct();
        for (slot, path) in self.open_paths().filter(|(_, path)| path.link.rail == RailKind::Tcp) {
            network.tcp.set_standby(path.link.id, is_direct && self.instream.path != Some(slot));
        }
    }

    fn replay(&mut self, network: &mut Network) -> bool {
        let (Some(slot), mut moved) = (self.primary, false) else { return false };
        let (path, token) = (&self.paths[slot], Sent::Ignored.token(PathId::new(self.index, slot)));
        while let Some((header, bytes)) = self.outstream.next_replay(path.limits.data_bytes_max) {
            let header = Header { acknowledged: self.instream.frames, ..header };
            // SAFETY: the stream's memory outlives the links. Only bytes that the peer skips can change.
            if unsafe { network.send(path.link, &header, bytes, Some(token)) } == Taken::No {
                break;
            }
            self.outstream.replayed(bytes.len);
            self.tallies[path.tally].count_sent(&header);
            moved = true;
        }
        moved
    }

    /// Sends the probes and reports that are due.
    fn report(&mut self, network: &mut Network) -> bool {
        let mut moved = false;
        for (slot, path) in self.paths.iter_mut().filter(|(_, path)| path.retirement.is_none()) {
            let acknowledges = self.primary == Some(slot) && self.outstream.has_resumed();
            let frame = |kind| Header {
                acknowledged: self.instream.frames,
                tag: path.landed,
                ..Header::new(kind)
            };
            let report = Header { note: path.owes_answer.into(), ..frame(Kind::REPORT) };
            let probe = Header { note: self.health.is_in_doubt.into(), ..frame(Kind::PROBE) };
            if (path.owes_report || (acknowledges && self.instream.owes_acknowledgement))
                && network.send_bare(path.link, &report)
            {
                (path.owes_report, path.owes_answer, moved) = (false, false, true);
                self.instream.owes_acknowledgement &= !acknowledges;
            }
            if path.probe == Probe::Due && network.send_bare(path.link, &probe) {
                (path.probe, moved) = (Probe::Sent(network.now()), true);
            }
        }
        moved
    }

    /// The peer has done what no peer of ours does, so nothing more that it says can be trusted.
    #[cold]
    pub(super) fn reject(&mut self, client: &mut impl Client, what: impl std::fmt::Display) {
        let cause =
            Error::new(ErrorKind::PeerFailed, format_args!("it broke the protocol with {what}"));
        self.instream.path = None;
        client.handle_failure(self.peer, cause);
    }
}
