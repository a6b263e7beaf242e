//! Accepts and dials, and sees to it that two domains end up with exactly one first connection.

mod mending;

use std::collections::{BTreeMap, VecDeque};
use std::iter::repeat;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::Command;
use super::doorway::{self, SOCKET_FLAGS};
use super::greeting::{broken, gone};
use super::handshake::{Handshake, Local, Next, Role};
use crate::address::Endpoint;
use crate::bond::OUTAGE_TIME;
use crate::cards::Cards;
use crate::engine::shared::Shared;
use crate::error::During;
use crate::poller::Poller;
use crate::protocol::{ContextId, RequestId};
use crate::rail::PeerId;
use crate::settings::deadline_after;
use crate::{Address, Credential, Error, ErrorKind, RailKind, Result};
use mending::{Home, MENDING_TIME};

/// How long a stranger may take to prove itself, and how many may be trying.
const PROOF_TIME: Duration = Duration::from_secs(60);
const STRANGERS_MAX: usize = 512;
/// How long a connect may take, before the next address has its turn. The kernel tries twice in this time.
const CONNECT_TIME: Duration = Duration::from_millis(1500);
/// Stands for the listener behind a `Home`.
const HOME: u32 = u32::MAX;
/// The pause after two connections have crossed, or the process has run out of descriptors.
const RETRY_TIME: Duration = Duration::from_millis(100);
const PROBE_TIME: Duration = Duration::from_millis(1);

struct Listener {
    socket: Arc<OwnedFd>,
    listener: u32,
    is_local: bool,
    paused_until: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Goal {
    Link { peer: PeerId, id: u64 },
    Introduction(RequestId),
}

/// Something that we want to connect to.
struct Dial {
    goal: Goal,
    /// What is left to try. The first is being tried.
    endpoints: VecDeque<(Endpoint, Credential)>,
    /// Those that were out of reach. They are tried again until `give_up_at`, since a rail may be flapping.
    unreached: Vec<(Endpoint, Credential)>,
    give_up_at: Instant,
    /// Somewhere the way was open and the peer was not there.
    is_gone: bool,
    /// The RDMA device to try.
    card: u8,
    failures: Vec<String>,
    /// `None` while a handshake with the dial's key is under way.
    start_at: Option<Instant>,
}

/// All three tables share one series of keys, which the poller reports and which tell age.
pub(super) struct Connector {
    local: Local,
    poller: Arc<Poller>,
    timeout: Duration,
    listeners: BTreeMap<u64, Listener>,
    dials: BTreeMap<u64, Dial>,
    handshakes: BTreeMap<u64, (Handshake, Instant)>,
    homes: Vec<Home>,
    last_key: u64,
}

impl Connector {
    pub fn new(
        shared: Arc<Shared>,
        poller: Arc<Poller>,
        address: Address,
        cards: Arc<Cards>,
        timeout: Duration,
    ) -> Result<Self> {
        let name = format!(
            "process {} on {}",
            std::process::id(),
            rustix::system::uname().nodename().to_string_lossy()
        );
        let local =
            Local { shared, address, name, keyring: Vec::new(), cards, bonds: BTreeMap::new() };
        let (listeners, dials, handshakes) = Default::default();
        let mut connector = Self {
            local,
            poller,
            timeout,
            listeners,
            dials,
            handshakes,
            homes: Vec::new(),
            last_key: 0,
        };
        if address.has(RailKind::Shm) {
            let socket =
                doorway::listen_locally(address.id).during("listen for peers on this host")?;
            connector.listen(Arc::new(socket), 0, true)?;
        }
        Ok(connector)
    }

    fn fresh_key(&mut self) -> u64 {
        self.last_key += 1;
        self.last_key
    }

    /// Returns false if the thread is to stop.
    pub fn handle_command(&mut self, command: Command) -> bool {
        match command {
            Command::Stop => return false,
            Command::Mend(loss) => self.handle_loss(loss),
            Command::Forget(peer) => self.local.bonds.retain(|_, upkeep| upkeep.peer != peer),
            Command::Admit(credential) if self.local.keyring.contains(&credential) => {}
            Command::Admit(credential) => self.local.keyring.push(credential),
            Command::Listen { socket, listener } => {
                if let Err(cause) = self.listen(socket, listener, false) {
                    tracing::error!("a listener will not answer: {cause}");
                }
            }
            Command::Dial { peer, addresses } => {
                let endpoints = addresses.iter().rev().flat_map(|(address, credential)| {
                    address.endpoints(&self.local.address).into_iter().zip(repeat(*credential))
                });
                self.want(Goal::Link { peer, id: addresses[0].0.id }, endpoints.collect());
            }
            Command::Introduce { request, sockets, credential } => {
                let endpoints = sockets.into_iter().map(Endpoint::Tcp).zip(repeat(credential));
                self.want(Goal::Introduction(request), endpoints.collect());
            }
        }
        true
    }

    fn listen(&mut self, socket: Arc<OwnedFd>, listener: u32, is_local: bool) -> Result<u64> {
        let key = self.fresh_key();
        self.poller.add(&socket, key)?;
        self.listeners.insert(key, Listener { socket, listener, is_local, paused_until: None });
        Ok(key)
    }

    fn want(&mut self, goal: Goal, endpoints: VecDeque<(Endpoint, Credential)>) {
        let (now, (unreached, failures)) = (Instant::now(), Default::default());
        let give_up_at = now + OUTAGE_TIME.min(self.timeout);
        let dial = Dial {
            goal,
            endpoints,
            unreached,
            give_up_at,
            is_gone: false,
            card: 0,
            failures,
            start_at: Some(now),
        };
        let key = self.fresh_key();
        self.dials.insert(key, dial);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let handshakes = self.handshakes.values().map(|(_, deadline)| *deadline);
        let dials = self.dials.values().filter_map(|dial| dial.start_at);
        handshakes
            .chain(dials)
            .chain(self.local.bonds.values().filter_map(|upkeep| upkeep.next_deadline()))
            .chain(self.listeners.values().filter_map(|listener| listener.paused_until))
            .min()
    }

    pub fn handle_time(&mut self, now: Instant) {
        while let Some((&key, _)) =
            self.handshakes.iter().find(|(_, (_, deadline))| *deadline <= now)
        {
            self.advance(key, |handshake, local| {
                if matches!(handshake.role, Role::Mender { .. }) && handshake.is_unanswered() {
                    return Err(Error::new(ErrorKind::TimedOut, "it is too busy to answer"));
                }
                if !handshake.is_probing() {
                    return Err(broken("it did not answer in time"));
                }
                local.drive(|driver| handshake.probe(local, driver, false))
            });
        }
        while let Some((&key, _)) =
            self.dials.iter().find(|(_, dial)| dial.start_at.is_some_and(|start| start <= now))
        {
            if let Err(cause) = self.start_dial(key) {
                self.handle_dial_failure(key, cause);
            }
        }
        self.start_mending(now);
        self.close_unused_homes();
        for (key, listener) in &mut self.listeners {
            if listener.paused_until.take_if(|until| *until <= now).is_some() {
                let _ = self.poller.add(&listener.socket, *key);
            }
        }
    }

    pub fn handle_ready(&mut self, key: u64) {
        if self.listeners.contains_key(&key) {
            return self.accept(key);
        }
        let (poller, timeout) = (self.poller.clone(), self.timeout);
        if let Some((handshake, deadline)) =
            self.handshakes.get_mut(&key).filter(|(handshake, _)| handshake.is_connecting())
        {
            poller.watch_output(&handshake.socket, key, false);
            *deadline =
                deadline_after(if handshake.purpose.bond == 0 { timeout } else { MENDING_TIME });
            return self
                .advance(key, |handshake, local| handshake.greet(local).map(|()| Next::Wait));
        }
        self.advance(key, Handshake::advance);
    }

    fn accept(&mut self, key: u64) {
        let Some(listener) = self.listeners.get_mut(&key) else { return };
        let (role, is_local) = (Role::Acceptor { listener: listener.listener }, listener.is_local);
        let socket = match rustix::net::accept_with(&listener.socket, SOCKET_FLAGS) {
            Ok(socket) => socket,
            Err(Errno::AGAIN | Errno::CONNABORTED) => return,
            Err(Errno::INVAL) => {
                self.poller.remove(&listener.socket);
                return drop(self.listeners.remove(&key));
            }
            Err(cause) => {
                tracing::warn!("{}", Error::system("accept a connection", cause));
                self.poller.remove(&listener.socket);
                listener.paused_until = Some(Instant::now() + RETRY_TIME);
                return self.drop_strangers_beyond(STRANGERS_MAX / 8);
            }
        };
        self.drop_strangers_beyond(STRANGERS_MAX);
        let key = self.fresh_key();
        if let Ok(handshake) = Handshake::new(socket, is_local, role, None)
            && self.poller.add(&handshake.socket, key).is_ok()
        {
            self.handshakes.insert(key, (handshake, Instant::now() + PROOF_TIME));
        }
    }

    /// A real peer that is dropped here is told to dial again.
    fn drop_strangers_beyond(&mut self, allowed: usize) {
        let is_stranger = |handshake: &Handshake| {
            handshake.peer.is_none() && matches!(handshake.role, Role::Acceptor { .. })
        };
        let strangers =
            self.handshakes.iter().rev().filter(|(_, (handshake, _))| is_stranger(handshake));
        for key in strangers.map(|(key, _)| *key).skip(allowed).collect::<Vec<_>>() {
            if let Some(handshake) = self.remove_handshake(key) {
                handshake.turn_away(&self.local, None);
            }
        }
    }

    fn is_accepting_from(&self, peer: PeerId) -> bool {
        self.handshakes.values().any(|(other, _)| {
            other.peer == Some(peer) && matches!(other.role, Role::Acceptor { .. })
        })
    }

    fn start_dial(&mut self, key: u64) -> Result<()> {
        let role = match self.dials[&key].goal {
            Goal::Link { peer, .. }
                if self.local.drive(|driver| driver.protocol.is_settled(peer)) =>
            {
                self.dials.remove(&key);
                return Ok(());
            }
            Goal::Link { peer, .. } if self.is_accepting_from(peer) => {
                self.put_off(key);
                return Ok(());
            }
            Goal::Link { peer, id } => Role::Dialler { peer, id },
            Goal::Introduction(_) => Role::Enquirer,
        };
        let dial = self.dials.get_mut(&key).expect("the caller found it");
        let (endpoint, credential) =
            *dial.endpoints.front().ok_or_else(|| gone("it listens on no rail that we have"))?;
        let socket = match doorway::dial(endpoint) {
            Ok(socket) => socket,
            Err(Errno::AGAIN) => {
                self.put_off(key);
                return Ok(());
            }
            Err(cause) => return Err(doorway::dial_error(cause)),
        };
        let mut handshake =
            Handshake::new(socket, matches!(endpoint, Endpoint::Local(_)), role, Some(credential))?;
        let is_enquiry = matches!(role, Role::Enquirer);
        let patience =
            if is_enquiry && dial.endpoints.len() == 1 { self.timeout } else { CONNECT_TIME };
        (handshake.purpose.card, handshake.purpose.ordinal, dial.start_at) =
            (dial.card, dial.card, None);
        if let (Endpoint::Tcp(remote), false) = (endpoint, is_enquiry) {
            handshake.home =
                Some(self.home(doorway::local_ip(&handshake.socket)?, Some(remote.ip()))?);
        }
        self.poller.add(&handshake.socket, key)?;
        self.poller.watch_output(&handshake.socket, key, true);
        self.handshakes.insert(key, (handshake, deadline_after(patience)));
        Ok(())
    }

    fn put_off(&mut self, key: u64) {
        if let Some(dial) = self.dials.get_mut(&key) {
            dial.start_at = Some(Instant::now() + RETRY_TIME);
        }
    }

    fn remove_handshake(&mut self, key: u64) -> Option<Handshake> {
        let (handshake, _) = self.handshakes.remove(&key)?;
        self.poller.remove(&handshake.socket);
        Some(handshake)
    }

    fn advance(&mut self, key: u64, step: impl FnOnce(&mut Handshake, &Local) -> Result<Next>) {
        let Some((handshake, deadline)) = self.handshakes.get_mut(&key) else { return };
        let next = match step(handshake, &self.local) {
            Ok(Next::Wait) => return,
            Ok(Next::Probing) => return *deadline = Instant::now() + PROBE_TIME,
            Ok(Next::Proven) => self.judge(key),
            other => other,
        };
        if matches!(next, Ok(Next::Wait)) {
            return;
        }
        let Some(mut handshake) = self.remove_handshake(key) else { return };
        let cause = match next {
            Ok(Next::Agreed) => {
                let linked = handshake.peer;
                self.dials.retain(
                    |_, dial| !matches!(dial.goal, Goal::Link { peer, .. } if Some(peer) == linked),
                );
                return self.attach(handshake);
            }
            Ok(Next::Answered) => return self.handle_introduction(key, &handshake),
            Ok(_) => None,
            Err(cause) => {
                Some(cause).inspect(|cause| handshake.turn_away(&self.local, Some(cause)))
            }
        };
        if let Some(peer) = handshake.peer {
            self.local.drive(|driver| handshake.discard(driver));
            self.expect(peer, handshake.purpose.path, false);
        }
        match (handshake.role, cause) {
            (Role::Mender { route, .. }, cause) => {
                self.handle_miss(handshake.purpose, route, cause)
            }
            (_, None) => self.put_off(key),
            (Role::Acceptor { .. }, Some(cause)) => {
                if cause.kind() != ErrorKind::Unreachable && handshake.theirs.bond == 0 {
                    tracing::warn!("turned {:?} away: {cause}", handshake.theirs.text());
                }
            }
            (_, Some(cause)) => self.handle_dial_failure(key, cause),
        }
    }

    /// When two domains dial each other, the connection from the smaller id is kept.
    fn judge(&mut self, key: u64) -> Result<Next> {
        let Handshake { theirs, role, is_local, .. } = self.handshakes[&key].0;
        if theirs.bond != 0 {
            return self.judge_mender(key);
        }
        if matches!(role, Role::Acceptor { listener: HOME }) {
            return Err(Error::new(ErrorKind::Refused, "this port takes no new peer"));
        }
        let socket = &self.handshakes[&key].0.socket;
        let ips = (!is_local).then(|| (doorway::local_ip(socket), doorway::remote_ip(socket)));
        let home = ips.map(|(local, remote)| self.home(local?, remote)).transpose()?;
        let (peer, is_linked) = self.local.drive(|driver| {
            let peer = driver.peer_named(theirs.address.id, || theirs.text());
            (peer, driver.protocol.is_settled(peer))
        });
        let ours = self.handshakes.values().map(|(other, _)| other).find(
            |other| matches!(other.role, Role::Dialler { id, .. } if id == theirs.address.id),
        );
        let ours_wins = ours
            .is_some_and(|ours| ours.peer.is_some() || self.local.address.id < theirs.address.id);
        let is_crossed = is_linked || ours_wins || self.is_accepting_from(peer);
        let (handshake, deadline) = self.handshakes.get_mut(&key).expect("it was found above");
        if is_crossed {
            handshake.turn_away(&self.local, None);
            return Ok(Next::Crossed);
        }
        (*deadline, handshake.home) = (deadline_after(self.timeout), home);
        handshake.admit(&self.local, peer).map(|()| Next::Wait)
    }

    fn handle_introduction(&mut self, key: u64, handshake: &Handshake) {
        let Some(Dial { goal: Goal::Introduction(request), endpoints, .. }) =
            self.dials.remove(&key)
        else {
            return;
        };
        let Some(&(Endpoint::Tcp(socket), credential)) = endpoints.front() else { return };
        self.local.drive(|driver| match handshake.theirs.address.at(socket, &[]) {
            Ok(address) => {
                let peer = driver.peer_at(&address, &credential);
                driver.protocol.open_at(request, peer, ContextId(handshake.theirs.listener));
            }
            Err(cause) => drop(driver.protocol.stop(request, cause)),
        });
    }

    fn handle_dial_failure(&mut self, key: u64, cause: Error) {
        let Some(goal) = self.dials.get(&key).map(|dial| dial.goal) else { return };
        // The peer may have connected, sent and gone while we were dialling it.
        if matches!(goal, Goal::Link { peer, .. } if self.is_accepting_from(peer)) {
            return self.put_off(key);
        }
        let Some(mut dial) = self.dials.remove(&key) else { return };
        let retry = |dial, pause| Dial { start_at: Some(Instant::now() + pause), ..dial };
        // The peer may have found no way to this RDMA device.
        if cause.kind() == ErrorKind::Refused
            && usize::from(dial.card) + 1 < self.local.cards.near_devices
        {
            dial.card += 1;
            return drop(self.dials.insert(key, retry(dial, Duration::ZERO)));
        }
        let tried = dial.endpoints.pop_front();
        dial.failures
            .push(tried.map_or(cause.to_string(), |(endpoint, _)| format!("{endpoint}: {cause}")));
        dial.is_gone |= cause.kind() == ErrorKind::PeerFailed;
        dial.unreached.extend(tried);
        let is_absent = matches!(cause.kind(), ErrorKind::Unreachable | ErrorKind::PeerFailed);
        if is_absent && !dial.endpoints.is_empty() {
            return drop(self.dials.insert(key, retry(dial, Duration::ZERO)));
        }
        if is_absent
            && !dial.is_gone
            && matches!(goal, Goal::Link { .. })
            && Instant::now() < dial.give_up_at
        {
            dial.endpoints.extend(dial.unreached.drain(..));
            dial.failures.clear();
            return drop(self.dials.insert(key, retry(dial, RETRY_TIME)));
        }
        let message = format!("cannot connect to {}", dial.failures.join("; nor to "));
        self.local.drive(|driver| match (goal, cause.kind()) {
            (Goal::Introduction(request), kind) => {
                let kind = if is_absent { ErrorKind::Unreachable } else { kind };
                driver.protocol.stop(request, Error::new(kind, message));
            }
            (Goal::Link { peer, .. }, kind) => {
                let absence =
                    if dial.is_gone { ErrorKind::PeerFailed } else { ErrorKind::Unreachable };
                let kind = if is_absent { absence } else { kind };
                driver.handle_dial_failure(peer, Error::new(kind, message));
            }
        });
    }
}
