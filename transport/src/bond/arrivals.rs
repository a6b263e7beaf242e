//! Sorts out what the links report.

use super::path::{Inflow, Probe, Sent};
use super::{Bond, Bonds, Client};
use crate::rail::{PathId, Sink, Token};
use crate::wire::{Header, Kind};
use crate::{Error, ErrorKind, Span};

pub(super) struct Arrivals<'a, C> {
    pub bonds: &'a mut Bonds,
    pub client: &'a mut C,
}

impl<C: Client> Arrivals<'_, C> {
    /// Runs `handle` for something that has come over a path. It returns whether that leaves the bond work.
    #[inline(always)]
    fn hear(&mut self, id: PathId, handle: impl FnOnce(&mut Bond, usize, &mut C) -> bool) {
        let bond = &mut self.bonds.all[id.bond()];
        let path = &mut bond.paths[id.slot()];
        path.was_heard = true;
        bond.has_changed |= !std::mem::replace(&mut path.is_proven, true);
        if handle(bond, id.slot(), self.client) | bond.has_changed {
            self.bonds.mark_busy(id.bond());
        }
    }
}

impl<C: Client> Sink<PathId> for Arrivals<'_, C> {
    #[inline(always)]
    fn handle_frame(&mut self, id: PathId, header: &Header, start: Span) {
        self.hear(id, |bond, slot, client| bond.handle_frame(slot, header, start, client));
    }

    fn handle_bytes(&mut self, id: PathId, bytes: Span) {
        self.hear(id, |bond, slot, client| bond.handle_bytes(slot, bytes, client));
    }

    fn landing(&self, id: PathId) -> Span {
        let bond = &self.bonds.all[id.bond()];
        match bond.paths[id.slot()].inflow {
            Inflow::Stream => self.client.landing(bond.peer),
            Inflow::Bulk { receive, offset, left } => self
                .client
                .bulk_landing(bond.peer, receive, offset, left)
                .map_or(Span::EMPTY, Span::on_host),
            _ => Span::EMPTY,
        }
    }

    fn handle_landed(&mut self, id: PathId, bytes: usize) {
        self.hear(id, |bond, slot, client| bond.handle_landed(slot, bytes, client));
    }

    fn handle_written(&mut self, id: PathId, receive: u32, bytes: usize) {
        self.hear(id, |bond, slot, client| {
            bond.tallies[bond.paths[slot].tally].bytes_received += bytes as u64;
            bond.count_landed(slot, receive, bytes, client);
            false
        });
    }

    #[inline]
    fn handle_sent(&mut self, token: Token) {
        match Sent::of(token) {
            (Sent::Ignored, _) => {}
            (Sent::Stream, _) => self.handle_delivered(token, usize::MAX),
            (Sent::Framed, id) => self.bonds.all[id.bond()].paths[id.slot()].held_frames -= 1,
            (Sent::Written, id) => self.hear(id, |bond, slot, client| {
                bond.confirm_write(slot, client);
                true
            }),
            (Sent::Direct, id) => {
                self.bonds.all[id.bond()].confirm_direct(id.slot(), self.client);
                self.bonds.mark_busy(id.bond());
            }
        }
    }

    #[inline]
    fn handle_delivered(&mut self, token: Token, missing: usize) {
        let (Sent::Stream, id) = Sent::of(token) else { return self.handle_sent(token) };
        let bond = &mut self.bonds.all[id.bond()];
        // A second path could take over before the peer has emptied this one.
        let missing = if bond.paths.len() == 1 { missing } else { usize::MAX };
        if let Some(token) = bond.outstream.copy_borrowed(missing) {
            self.client.handle_sent(token);
        }
    }

    fn handle_refusal(&mut self, token: Token) {
        if let (Sent::Direct, id) = Sent::of(token) {
            self.bonds.all[id.bond()].handle_refusal(id.slot(), self.client);
        }
    }

    #[cfg(feature = "verbs")]
    fn handle_unwatched(&mut self, id: PathId) {
        let path = &mut self.bonds.all[id.bond()].paths[id.slot()];
        path.is_unwatched = true;
        path.ask();
        self.bonds.mark_busy(id.bond());
    }

    fn handle_failure(&mut self, id: PathId, cause: Error) {
        self.bonds.all[id.bond()].fail_path(id.slot(), cause);
        self.bonds.mark_busy(id.bond());
    }
}

/// Each method returns whether it has left something to send.
impl Bond {
    #[inline(always)]
    fn handle_frame(
        &mut self,
        slot: usize,
        header: &Header,
        start: Span,
        client: &mut impl Client,
    ) -> bool {
        self.tallies[self.paths[slot].tally].count_received(header);
        self.paths[slot].inflow = Inflow::Ignored;
        if header.kind == Kind::REPLAY && header.note > self.instream.epoch {
            if self.is_premature(slot, header.tag) {
                return true;
            }
            self.follow_stream(slot, header.note);
        }
        // On the stream's own path, acknowledgements come in order.
        let has_stream = self.instream.path == Some(slot);
        if has_stream && !self.outstream.acknowledge(header.acknowledged) {
            self.reject(client, "an acknowledgement of what was never sent");
            return false;
        }
        match header.kind {
            Kind::DATA | Kind::REPLAY | Kind::PROBE | Kind::REPORT => {
                return self.handle_own_frame(slot, &{ *header }, start, client);
            }
            _ if !has_stream => {}
            _ if self.instream.is_between_frames() => {
                self.paths[slot].inflow = Inflow::Stream;
                self.begin_frame(header, start, client);
            }
            _ => self.reject(client, "a frame within another"),
        }
        false
    }

    /// Whether a replay starts after bytes that we may have yet to read from an earlier path. Closing the others
    /// brings them out, and closing the new one has the replay sent again.
    #[cold]
    fn is_premature(&mut self, slot: usize, position: u64) -> bool {
        const TRIES: u8 = 3;
        // No socket holds so much.
        if position.saturating_sub(self.instream.position) > u32::MAX.into() {
            return false;
        }
        // The rest of a replay that has been put off.
        if self.paths[slot].failure.is_some() && !self.can_replay_from(position) {
            return true;
        }
        self.instream.gaps =
            if self.can_replay_from(position) { 0 } else { self.instream.gaps.saturating_add(1) };
        if !(1..=TRIES).contains(&self.instream.gaps) {
            return false;
        }
        for slot in Vec::from_iter(self.open_paths().map(|(slot, _)| slot)) {
            self.fail_path(slot, Error::new(ErrorKind::PeerFailed, "the peer's stream has moved"));
        }
        true
    }

    #[cold]
    fn follow_stream(&mut self, slot: usize, epoch: u32) {
        for (_, path) in &mut self.paths {
            if matches!(path.inflow, Inflow::Stream | Inflow::Replay(_)) {
                path.inflow = Inflow::Ignored;
            }
        }
        (self.instream.path, self.instream.epoch, self.has_changed) = (Some(slot), epoch, true);
    }

    #[inline(never)]
    fn handle_own_frame(
        &mut self,
        slot: usize,
        header: &Header,
        start: Span,
        client: &mut impl Client,
    ) -> bool {
        let is_current = self.instream.path == Some(slot) && header.note == self.instream.epoch;
        let inflow = match header.kind {
            Kind::DATA => Inflow::Bulk {
                receive: client.bulk_target(header),
                offset: header.tag as usize,
                left: header.len as usize,
            },
            Kind::REPLAY if !is_current => Inflow::Ignored,
            Kind::REPLAY if self.can_replay_from(header.tag) => Inflow::Replay(header.tag),
            Kind::REPLAY => {
                self.reject(client, "a gap in its stream");
                Inflow::Ignored
            }
            _ => {
                let path = &mut self.paths[slot];
                if header.kind == Kind::PROBE {
                    (path.owes_report, path.owes_answer, self.instream.owes_acknowledgement) =
                        (true, true, true);
                    self.health.is_warned |= header.note == 1;
                } else if let (Probe::Sent(at), 1) = (path.probe, header.note) {
                    (path.probe, path.has_answered) = (Probe::None, true);
                    path.speed.handle_answer(at);
                    // Soon it may be loaded, and the first answer may have waited for the peer's handshake.
                    if path.speed.lacks_round_trips() && self.paths.len() > 1 {
                        self.paths[slot].ask();
                        self.has_changed = true;
                    }
                }
                self.confirm(slot, header.tag, client);
                return true;
            }
        };
        self.paths[slot].inflow = inflow;
        self.handle_bytes(slot, start, client)
    }

    fn handle_bytes(&mut self, slot: usize, bytes: Span, client: &mut impl Client) -> bool {
        match self.paths[slot].inflow {
            _ if bytes.len == 0 => {}
            Inflow::Ignored => {}
            Inflow::Stream => {
                self.instream.advance(bytes.len);
                client.handle_bytes(self.peer, bytes);
            }
            Inflow::Replay(position) => {
                self.paths[slot].inflow = Inflow::Replay(position + bytes.len as u64);
                self.handle_replayed(position, bytes, client);
            }
            Inflow::Bulk { receive, offset, left } => {
                let Some(landing) = client.bulk_landing(self.peer, receive, offset, left) else {
                    self.paths[slot].inflow = Inflow::Ignored;
                    self.reject(client, "data that no receive expects");
                    return false;
                };
                // SAFETY: the rail lends us its bytes for this call, and a landing is part of a pending receive.
                unsafe { client.land(receive, landing, bytes) };
                return self.handle_landed(slot, bytes.len, client);
            }
        }
        false
    }

    fn handle_landed(&mut self, slot: usize, bytes: usize, client: &mut impl Client) -> bool {
        let path = &mut self.paths[slot];
        match path.inflow {
            Inflow::Stream => {
                self.instream.advance(bytes);
                client.handle_landed(self.peer, bytes);
                false
            }
            Inflow::Bulk { receive, offset, left } => {
                let is_last = bytes == left;
                path.inflow = Inflow::Bulk {
                    receive,
                    offset: offset.saturating_add(bytes),
                    left: left - bytes,
                };
                path.owes_report |= is_last;
                self.count_landed(slot, receive, bytes, client);
                is_last
            }
            _ => false,
        }
    }

    fn count_landed(&mut self, slot: usize, receive: u32, bytes: usize, client: &mut impl Client) {
        self.paths[slot].landed += bytes as u64;
        client.handle_written(self.peer, receive, bytes);
    }
}
