//! Closing a path on both sides, and moving its work to the others.

use super::arrivals::Arrivals;
use super::{Bond, Bonds, Client, Loss};
use crate::rail::{Network, PathId, Taken};
use crate::wire::{Header, Kind, Port};
use crate::{Error, ErrorKind, Span};

/// A path whose link we have closed.
pub(super) struct Retirement {
    cause: Error,
    /// The peer has been sent our final count, and our work has moved.
    is_told: bool,
    has_moved: bool,
}

impl Bonds {
    /// Closes the links of a bond that have failed.
    #[cold]
    pub(super) fn close_failed(
        &mut self,
        network: &mut Network,
        index: usize,
        client: &mut impl Client,
    ) {
        let next = |bond: &Bond| {
            bond.open_paths()
                .find(|(_, path)| path.failure.is_some())
                .map(|(slot, path)| (slot, path.link))
        };
        while let Some((slot, link)) = next(&self.all[index]) {
            // What the device has acknowledged must be in our final count.
            network.stop(link, &mut Arrivals { bonds: self, client });
            network.close(link);
            let bond = &mut self.all[index];
            let path = &mut bond.paths[slot];
            let (route, cause) = (path.route, path.failure.take().expect("it was found by that"));
            tracing::debug!(
                "{} to {} is closed: {cause}",
                bond.tallies[path.tally].rail,
                bond.name
            );
            bond.tallies[path.tally].last_failure = Some(cause.clone());
            path.retirement = Some(Retirement { cause, is_told: false, has_moved: false });
            bond.instream.path.take_if(|path| *path == slot);
            if bond.primary.take_if(|primary| *primary == slot).is_some() {
                std::iter::from_fn(|| bond.outstream.copy_borrowed(usize::MAX))
                    .for_each(|token| client.handle_sent(token));
                bond.outstream.rewind();
            }
            self.losses.push(Loss {
                peer: bond.peer,
                route,
                was_last: bond.open_paths().next().is_none(),
            });
        }
    }
}

impl Bond {
    pub(super) fn fail_path(&mut self, slot: usize, cause: Error) {
        let path = &mut self.paths[slot];
        if path.retirement.is_none() {
            path.failure.get_or_insert(cause);
        }
        self.has_changed = true;
    }

    /// The peer has closed its end of the path `number`, after `landed` bytes of our bulk.
    #[cold]
    pub(super) fn handle_retirement(
        &mut self,
        number: u32,
        landed: u64,
        saw_refusal: bool,
        client: &mut impl Client,
    ) {
        // The peer keeps a slot for each, until we have answered.
        if self.strays.len() > PathId::SLOTS {
            return self.reject(client, "the end of more paths than it can have");
        }
        let Some((slot, path)) = self.paths.iter_mut().find(|(_, path)| path.number == number)
        else {
            // Its handshake ended well only at the peer.
            self.expected.retain(|other| *other != number);
            self.strays.push(number);
            self.has_changed = true;
            return;
        };
        path.their_final_count = Some(landed);
        path.saw_refusal |= saw_refusal;
        self.fail_path(slot, Error::new(ErrorKind::PeerFailed, "the peer gave it up"));
    }

    /// Moves the work of the paths that both sides have closed.
    pub(super) fn finish_retirements(&mut self, client: &mut impl Client) {
        let is_due = |path: &super::Path| {
            path.their_final_count
                .filter(|_| path.retirement.as_ref().is_some_and(|it| !it.has_moved))
        };
        while let Some((slot, landed)) =
            self.paths.iter().find_map(|(slot, path)| Some((slot, is_due(path)?)))
        {
            if landed < self.paths[slot].confirmed {
                self.reject(client, "the loss of data that its device had acknowledged");
            }
            self.confirm(slot, landed, client);
            self.lose_direct(slot, client);
            let path = &mut self.paths[slot];
            let (tally, bytes) = (&mut self.tallies[path.tally], path.unconfirmed_bytes());
            self.stripes.take_back(&mut path.pieces);
            let Some(Retirement { cause, has_moved, .. }) = &mut path.retirement else { continue };
            *has_moved = true;
            // Only now do we know that it was the rail that failed, and not the peer.
            if path.is_proven && !path.saw_refusal {
                tally.failovers += 1;
                tracing::warn!(
                    "{} to {} has failed ({cause}); its work has moved, with {bytes} bytes of long messages",
                    tally.rail,
                    self.name
                );
            }
        }
        self.forget_retired();
    }

    pub(super) fn has_untold_retirements(&self) -> bool {
        !self.strays.is_empty()
            || self
                .paths
                .iter()
                .any(|(_, path)| path.retirement.as_ref().is_some_and(|it| !it.is_told))
    }

    /// Sends our final counts. Returns whether any left.
    pub(super) fn tell_retirements(&mut self, network: &mut Network) -> bool {
        let mut moved = false;
        while self.has_untold_retirements() {
            let untold = self
                .paths
                .iter()
                .find(|(_, path)| path.retirement.as_ref().is_some_and(|it| !it.is_told));
            let (slot, note, tag) = match untold {
                Some((slot, path)) => (Some(slot), path.number, path.landed),
                None => (None, self.strays[0], 0),
            };
            let saw_refusal = untold.is_some_and(|(_, path)| path.saw_refusal);
            let port = Port { context: 0, source: saw_refusal.into() };
            let header = Header { note, tag, port, ..Header::new(Kind::RETIRE) };
            // SAFETY: there is no payload.
            if unsafe { self.send(network, &header, Span::EMPTY, None) } == Taken::No {
                break;
            }
            match slot.and_then(|slot| self.paths[slot].retirement.as_mut()) {
                Some(retirement) => retirement.is_told = true,
                None => drop(self.strays.remove(0)),
            }
            self.forget_retired();
            moved = true;
        }
        moved
    }

    fn forget_retired(&mut self) {
        self.paths.retain(|_, path| {
            !path.retirement.as_ref().is_some_and(|it| it.is_told && it.has_moved)
        });
    }
}
