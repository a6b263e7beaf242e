//! Makes the first connection to a domain, at whichever of its addresses works.
//!
//! The addresses race, each a little behind the one before. The first at which the right domain answers goes on
//! to prove itself, and the others end there.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::{Connector, RETRY_TIME};
use crate::address::Endpoint;
use crate::bond::OUTAGE_TIME;
use crate::control::handshake::{Handshake, Role};
use crate::control::sockets;
use crate::control::sockets::gone;
use crate::protocol::{ContextId, RequestId};
use crate::rail::PeerId;
use crate::settings::deadline_after;
use crate::{Credential, Error, ErrorKind, Result};

/// How long a connect may take. The kernel tries twice in this time, and a link is dialled again afterwards.
const LINK_CONNECT_TIME: Duration = Duration::from_millis(1500);
/// The kernel tries at least four times.
const ENQUIRY_CONNECT_TIME: Duration = Duration::from_secs(8);
/// How long whatever listens at a guessed port may stay silent.
const GUESS_ANSWER_TIME: Duration = Duration::from_secs(5);
/// The lead of an address over the next.
const HEAD_START: Duration = Duration::from_millis(50);
/// The same once it has connected. A busy peer is likelier than a silent stranger.
const CONNECTED_HEAD_START: Duration = Duration::from_secs(1);
/// A dial holds up to four descriptors. One that has taken longer than this no longer keeps others waiting.
const DIALS_AT_ONCE: usize = 64;
const TURN_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Goal {
    Link {
        peer: PeerId,
        id: u64,
    },
    /// With `is_guess`, other programs and other jobs may rightly be at the addresses.
    Introduction {
        request: RequestId,
        is_guess: bool,
    },
}

/// Something that we want to connect to.
pub(super) struct Dial {
    goal: Goal,
    /// Best first. Their handshakes' keys count up from the dial's own.
    targets: Vec<Target>,
    /// `None` while it waits for its turn.
    begun_at: Option<Instant>,
    /// The RDMA device to try.
    card: u8,
    /// When the next target has its turn.
    pub start_at: Option<Instant>,
}

struct Target {
    endpoint: Endpoint,
    credential: Credential,
    state: State,
}

enum State {
    Untried,
    Racing,
    Answered,
    Failed(Error),
}

impl State {
    fn is(&self, failure: ErrorKind) -> bool {
        matches!(self, Self::Failed(cause) if cause.kind() == failure)
    }
}

impl Dial {
    fn is_for(&self, wanted: PeerId) -> bool {
        matches!(self.goal, Goal::Link { peer, .. } if peer == wanted)
    }

    /// A domain that is out of reach is tried for this long, since a rail may be flapping.
    fn may_retry(&self, timeout: Duration) -> bool {
        self.begun_at.is_none_or(|begun| begun.elapsed() < OUTAGE_TIME.min(timeout))
    }

    fn any(&self, is_meant: impl Fn(&State) -> bool) -> bool {
        self.targets.iter().any(|target| is_meant(&target.state))
    }

    /// Each address that was tried, and what came of it.
    fn report(&self) -> String {
        let failures = self.targets.iter().filter_map(|target| match &target.state {
            State::Failed(cause) => Some(format!("{}: {cause}", target.endpoint)),
            _ => None,
        });
        match Vec::from_iter(failures).join("; nor to ") {
            none if none.is_empty() => "cannot connect: it listens on no rail that we have".into(),
            failures => format!("cannot connect to {failures}"),
        }
    }
}

impl Connector {
    pub(super) fn want(&mut self, goal: Goal, ways: impl Iterator<Item = (Endpoint, Credential)>) {
        let target =
            |(endpoint, credential)| Target { endpoint, credential, state: State::Untried };
        let targets = Vec::from_iter(ways.map(target));
        let key = self.fresh_key();
        self.last_key += targets.len() as u64;
        self.dials.insert(key, Dial { goal, targets, begun_at: None, card: 0, start_at: None });
    }

    /// The dial that a handshake belongs to, with its key, and the place of the handshake's target.
    fn dial_of(&mut self, handshake: u64) -> Option<(u64, &mut Dial, usize)> {
        let (&key, dial) = self.dials.range_mut(..=handshake).next_back()?;
        let index = (handshake - key) as usize;
        (index < dial.targets.len()).then_some((key, dial, index))
    }

    pub(super) fn start_dials(&mut self, now: Instant) {
        let is_due =
            |dial: &Dial| dial.begun_at.is_some() && dial.start_at.is_some_and(|at| at <= now);
        let mut from = 0;
        while let Some((&key, _)) = self.dials.range(from..).find(|(_, dial)| is_due(dial)) {
            self.start_next_target(key);
            from = key + 1;
        }
        let begun = self.dials.values().filter_map(|dial| dial.begun_at);
        let under_way = begun.filter(|begun| now - *begun < TURN_TIME).count();
        let waiting = self.dials.values_mut().filter(|dial| dial.begun_at.is_none());
        for (place, dial) in (under_way..).zip(waiting) {
            dial.begun_at = (place < DIALS_AT_ONCE).then_some(now);
            dial.start_at = dial.begun_at.or(Some(now + TURN_TIME));
        }
    }

    fn start_next_target(&mut self, key: u64) {
        let role = match self.dials[&key].goal {
            Goal::Link { peer, .. } if self.local.drive(|it| it.protocol.is_settled(peer)) => {
                return self.end_dial(key);
            }
            Goal::Link { peer, .. } if self.is_accepting_from(peer) => return self.pause(key),
            Goal::Link { peer, id } => Role::Dialler { peer, id },
            Goal::Introduction { .. } => Role::Enquirer,
        };
        let dial = self.dials.get_mut(&key).expect("the caller found it");
        dial.start_at = None;
        let is_untried = |target: &Target| matches!(target.state, State::Untried);
        let Some(index) = dial.targets.iter().position(is_untried) else {
            return self.conclude_round(key);
        };
        let Target { endpoint, credential, .. } = dial.targets[index];
        dial.targets[index].state = State::Racing;
        // A network rail must not win because the peer's host is busy.
        if matches!(endpoint, Endpoint::Tcp(_)) && dial.targets.iter().any(is_untried) {
            dial.start_at = Some(Instant::now() + HEAD_START);
        }
        let (key, card) = (key + index as u64, dial.card);
        if let Err(cause) = self.start_handshake(key, role, endpoint, credential, card) {
            self.handle_dial_failure(key, cause);
        }
    }

    fn start_handshake(
        &mut self,
        key: u64,
        role: Role,
        endpoint: Endpoint,
        credential: Credential,
        card: u8,
    ) -> Result<()> {
        let socket = match sockets::dial(endpoint) {
            Ok(socket) => socket,
            Err(Errno::AGAIN) => {
                self.put_off(key);
                return Ok(());
            }
            Err(cause) => return Err(sockets::dial_error(cause)),
        };
        let mut handshake =
            Handshake::new(socket, matches!(endpoint, Endpoint::Local(_)), role, Some(credential))?;
        (handshake.purpose.card, handshake.purpose.ordinal) = (card, card);
        let is_enquiry = matches!(role, Role::Enquirer);
        if let (Endpoint::Tcp(remote), false) = (endpoint, is_enquiry) {
            handshake.path_listener =
                Some(self.path_listener(sockets::local_ip(&handshake.socket)?, Some(remote.ip()))?);
        }
        self.poller.add(&handshake.socket, key)?;
        self.poller.watch_output(&handshake.socket, key, true);
        let patience = if is_enquiry { ENQUIRY_CONNECT_TIME } else { LINK_CONNECT_TIME };
        self.handshakes.insert(key, (handshake, deadline_after(patience)));
        if matches!(endpoint, Endpoint::Local(_)) {
            // Such a socket connects at once.
            self.handle_ready(key);
        }
        Ok(())
    }

    /// A handshake's socket has connected. Returns how long the rest may take, if it is a dial's.
    pub(super) fn handle_connected(&mut self, handshake: u64) -> Option<Duration> {
        let timeout = self.timeout;
        let (_, dial, _) = self.dial_of(handshake)?;
        dial.start_at = dial.start_at.map(|_| Instant::now() + CONNECTED_HEAD_START);
        let is_guess = matches!(dial.goal, Goal::Introduction { is_guess: true, .. });
        Some(if is_guess { GUESS_ANSWER_TIME } else { timeout })
    }

    /// The right domain has answered a handshake, which wins its race.
    pub(super) fn handle_answer(&mut self, handshake: u64) {
        if let Some((key, dial, index)) = self.dial_of(handshake) {
            (dial.targets[index].state, dial.start_at) = (State::Answered, None);
            self.call_off_race(key);
        }
    }

    fn call_off_race(&mut self, key: u64) {
        let Some(dial) = self.dials.get_mut(&key) else { return };
        for (handshake, target) in (key..).zip(&mut dial.targets) {
            if matches!(target.state, State::Racing) {
                target.state = State::Untried;
                if let Some((handshake, _)) = self.handshakes.remove(&handshake) {
                    self.poller.remove(&handshake.socket);
                }
            }
        }
    }

    fn dial_to(&self, peer: PeerId) -> Option<u64> {
        self.dials.iter().find(|(_, dial)| dial.is_for(peer)).map(|(key, _)| *key)
    }

    /// We take the peer's connection. Ours have proved nothing yet, and may all be leading nowhere.
    pub(super) fn give_way_to(&mut self, peer: PeerId) {
        if let Some(key) = self.dial_to(peer) {
            self.call_off_race(key);
            self.pause(key);
        }
    }

    pub(super) fn stop_dialling(&mut self, peer: PeerId) {
        while let Some(key) = self.dial_to(peer) {
            self.end_dial(key);
        }
    }

    fn end_dial(&mut self, key: u64) {
        self.call_off_race(key);
        self.dials.remove(&key);
    }

    fn pause(&mut self, key: u64) {
        if let Some(dial) = self.dials.get_mut(&key) {
            let is_answered = dial.any(|state| matches!(state, State::Answered));
            dial.start_at = (!is_answered).then(|| Instant::now() + RETRY_TIME);
        }
    }

    /// A handshake has ended through no fault of its target, which is tried again.
    pub(super) fn put_off(&mut self, handshake: u64) {
        if let Some((key, dial, index)) = self.dial_of(handshake) {
            dial.targets[index].state = State::Untried;
            self.pause(key);
        }
    }

    pub(super) fn handle_introduction(&mut self, key: u64, handshake: &Handshake) {
        let Some((dial_key, dial, index)) = self.dial_of(key) else { return };
        let (
            Goal::Introduction { request, is_guess },
            &Target { endpoint: Endpoint::Tcp(socket), credential, .. },
        ) = (dial.goal, &dial.targets[index])
        else {
            return;
        };
        if is_guess && handshake.theirs.job != credential.job {
            return self.handle_dial_failure(key, gone("another job listens there"));
        }
        self.end_dial(dial_key);
        self.local.drive(|driver| match handshake.theirs.address.at(socket, &[]) {
            Ok(_) if !driver.protocol.is_pending(request) => {}
            Ok(address) => {
                let peer = driver.peer_at(&address, &credential);
                driver.protocol.open_at(request, peer, ContextId(handshake.theirs.listener));
            }
            Err(cause) => drop(driver.protocol.stop(request, cause)),
        });
    }

    pub(super) fn handle_dial_failure(&mut self, handshake: u64, cause: Error) {
        let Some(goal) = self.dial_of(handshake).map(|(_, dial, _)| dial.goal) else { return };
        // The peer may have connected, sent and gone while we were dialling it.
        if matches!(goal, Goal::Link { peer, .. } if self.is_accepting_from(peer)) {
            return self.put_off(handshake);
        }
        let (near_devices, timeout) = (self.local.cards.near_devices, self.timeout);
        let Some((key, dial, index)) = self.dial_of(handshake) else { return };
        // A domain on this host that has ended refuses. After anything less, a slower rail must not take over.
        if matches!(dial.targets[index].endpoint, Endpoint::Local(_))
            && cause.kind() == ErrorKind::Unreachable
            && dial.may_retry(timeout)
        {
            return self.put_off(handshake);
        }
        let (kind, state) = (cause.kind(), &mut dial.targets[index].state);
        let is_refusal_by_peer = kind == ErrorKind::Refused && matches!(state, State::Answered);
        dial.start_at = Some(Instant::now());
        // The peer may have found no way to this RDMA device.
        if is_refusal_by_peer && usize::from(dial.card) + 1 < near_devices {
            (*state, dial.card) = (State::Untried, dial.card + 1);
            return;
        }
        *state = State::Failed(cause);
        let is_of_address =
            matches!(kind, ErrorKind::Unreachable | ErrorKind::PeerFailed | ErrorKind::Refused);
        if is_refusal_by_peer || !is_of_address {
            self.give_up(key, kind);
        }
    }

    /// No target is left to start. Once all have failed, the dial starts over or ends.
    fn conclude_round(&mut self, key: u64) {
        let Some(dial) = self.dials.get_mut(&key) else { return };
        if dial.any(|state| !matches!(state, State::Failed(_))) {
            return;
        }
        let kind = match dial.goal {
            Goal::Introduction { is_guess: true, .. } => ErrorKind::Unreachable,
            _ if dial.any(|state| state.is(ErrorKind::Refused)) => ErrorKind::Refused,
            Goal::Introduction { .. } => ErrorKind::Unreachable,
            // Only where the way was open is the peer known to be gone. Survivors rely on that when they shrink.
            // The other addresses may be dead ends that lead to a stranger.
            Goal::Link { .. }
                if dial.targets.first().is_none_or(|best| best.state.is(ErrorKind::PeerFailed)) =>
            {
                ErrorKind::PeerFailed
            }
            Goal::Link { .. } if dial.may_retry(self.timeout) => {
                dial.targets.iter_mut().for_each(|target| target.state = State::Untried);
                return self.pause(key);
            }
            Goal::Link { .. } => ErrorKind::Unreachable,
        };
        self.give_up(key, kind);
    }

    fn give_up(&mut self, key: u64, kind: ErrorKind) {
        let (goal, error) = (self.dials[&key].goal, Error::new(kind, self.dials[&key].report()));
        self.end_dial(key);
        self.local.drive(|driver| match goal {
            Goal::Introduction { request, .. } => drop(driver.protocol.stop(request, error)),
            Goal::Link { peer, .. } => driver.handle_dial_failure(peer, error),
        });
    }
}
