//! Accepts and dials, and sees to it that two domains end up with exactly one first connection.

mod dialling;
mod paths;
mod questions;
mod strangers;

use std::collections::BTreeMap;
use std::iter::repeat;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::Command;
use super::handshake::{Handshake, Next, Role};
use super::local::Local;
use super::sockets;
use super::sockets::broken;
use crate::address::Endpoint;
use crate::cards::Cards;
use crate::engine::shared::Shared;
use crate::error::During;
use crate::os::fork::Descriptor;
use crate::os::poller::Poller;
use crate::rail::PeerId;
use crate::settings::deadline_after;
use crate::{Address, Error, ErrorKind, RailKind, Result};
use dialling::{Dial, Goal};
use paths::{PATH_SET_UP_TIME, PathListener};
pub(crate) use questions::OutgoingQuestion;
use questions::Questions;

/// Stands for the listener behind a `PathListener`.
const PATH_LISTENER: u32 = u32::MAX;
/// The pause after two connections have crossed, or the process has run out of descriptors.
const RETRY_TIME: Duration = Duration::from_millis(100);
const PROBE_TIME: Duration = Duration::from_millis(1);

struct Listener {
    socket: Arc<Descriptor>,
    listener: u32,
    is_local: bool,
    paused_until: Option<Instant>,
}

/// All the tables share one series of keys, which the poller reports and which tell age.
pub(super) struct Connector {
    local: Local,
    poller: Arc<Poller>,
    timeout: Duration,
    listeners: BTreeMap<u64, Listener>,
    dials: BTreeMap<u64, Dial>,
    handshakes: BTreeMap<u64, (Handshake, Instant)>,
    questions: Questions,
    path_listeners: Vec<PathListener>,
    last_key: u64,
    /// How many connections have been turned away, or could not be accepted.
    complaints: u64,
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
        let local = Local {
            shared,
            address,
            name,
            keyring: Default::default(),
            cards,
            bonds: BTreeMap::new(),
        };
        let (listeners, dials, handshakes) = Default::default();
        let mut connector = Self {
            local,
            poller,
            timeout,
            listeners,
            dials,
            handshakes,
            questions: Questions::default(),
            path_listeners: Vec::new(),
            last_key: 0,
            complaints: 0,
        };
        if address.has(RailKind::Shm) {
            let socket =
                sockets::listen_locally(address.id).during("listen for peers on this host")?;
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
            Command::OpenStatusSocket => self.open_status_socket(),
            Command::Ask(question) => self.ask_question(*question),
            Command::Answer(key, bytes) => self.answer(key, &bytes),
            Command::RestorePath(loss) => self.handle_loss(loss),
            Command::Forget(peer) => self.local.bonds.retain(|_, routes| routes.peer != peer),
            Command::Release(peers) => self.release(&peers),
            Command::Admit(credential, admission) => self.local.keyring.add(credential, admission),
            Command::Listen { socket, listener } => {
                if let Err(cause) = self.listen(socket, listener, false) {
                    tracing::error!("a listener will not answer: {cause}");
                }
            }
            Command::Dial { peer, addresses } => {
                let own = self.local.address;
                let endpoints = addresses.iter().rev().flat_map(|(address, credential)| {
                    address.endpoints(&own).into_iter().zip(repeat(*credential))
                });
                self.want(Goal::Link { peer, id: addresses[0].0.id }, endpoints);
            }
            Command::Introduce { request, sockets, credential, is_guess } => {
                let endpoints = sockets.into_iter().map(Endpoint::Tcp).zip(repeat(credential));
                self.want(Goal::Introduction { request, is_guess }, endpoints);
            }
        }
        true
    }

    fn listen(&mut self, socket: Arc<Descriptor>, listener: u32, is_local: bool) -> Result<u64> {
        let key = self.fresh_key();
        self.poller.add(&socket, key)?;
        self.listeners.insert(key, Listener { socket, listener, is_local, paused_until: None });
        Ok(key)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let handshakes = self.handshakes.values().map(|(_, deadline)| *deadline);
        let dials = self.dials.values().filter_map(|dial| dial.start_at);
        handshakes
            .chain(dials)
            .chain(self.questions.next_deadline())
            .chain(self.local.bonds.values().filter_map(|routes| routes.next_deadline()))
            .chain(self.listeners.values().filter_map(|listener| listener.paused_until))
            .min()
    }

    pub fn handle_time(&mut self, now: Instant) {
        while let Some((&key, (handshake, _))) =
            self.handshakes.iter().find(|(_, (_, deadline))| *deadline <= now)
        {
            // On a crowded host, it may be this thread that is late.
            if handshake.is_connecting() && sockets::remote_ip(&handshake.socket).is_some() {
                self.handle_ready(key);
                continue;
            }
            self.advance(key, |handshake, local| {
                if matches!(handshake.role, Role::PathDialler { .. }) && handshake.is_unanswered() {
                    return Err(Error::new(ErrorKind::TimedOut, "it is too busy to answer"));
                }
                // It may be a real peer that was only stopped, so it is told to dial again.
                if handshake.is_stranger() {
                    handshake.turn_away(local, None);
                    return Ok(Next::Crossed);
                }
                if !handshake.is_probing() {
                    return Err(broken("it did not answer in time"));
                }
                local.drive(|driver| handshake.probe(local, driver, false))
            });
        }
        self.expire_questions(now);
        self.start_dials(now);
        self.dial_due_paths(now);
        self.close_unused_path_listeners();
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
        if self.questions.has(key) {
            return self.handle_question_ready(key);
        }
        if self.handshakes.get(&key).is_some_and(|(handshake, _)| handshake.is_connecting()) {
            let patience = self.handle_connected(key).unwrap_or(PATH_SET_UP_TIME);
            let (handshake, deadline) = self.handshakes.get_mut(&key).expect("it was found above");
            self.poller.watch_output(&handshake.socket, key, false);
            *deadline = deadline_after(patience);
            return self
                .advance(key, |handshake, local| handshake.greet(local).map(|()| Next::Wait));
        }
        self.advance(key, Handshake::advance);
    }

    /// Ends all that names these peers, and frees their places.
    fn release(&mut self, peers: &FxHashSet<PeerId>) {
        self.local.bonds.retain(|_, routes| !peers.contains(&routes.peer));
        peers.iter().for_each(|peer| self.stop_dialling(*peer));
        let theirs = self.handshakes.iter().filter(|(_, (handshake, _))| {
            handshake.counterpart().is_some_and(|peer| peers.contains(&peer))
        });
        for key in Vec::from_iter(theirs.map(|(key, _)| *key)) {
            if let Some(mut handshake) = self.remove_handshake(key) {
                self.local.drive(|driver| handshake.discard(driver));
            }
        }
        self.local.drive(|driver| driver.protocol.vacate(&driver.rails, peers));
    }

    /// A handshake that a peer began has failed. Unless something wants that peer, it is forgotten.
    fn handle_failed_entry(&mut self, peer: PeerId) {
        self.local.drive(|driver| {
            if driver.protocol.is_unwanted(peer) && !self.is_accepting_from(peer) {
                driver.protocol.to_fail.push((peer, broken("it left during the handshake")));
            }
        });
    }

    fn is_accepting_from(&self, peer: PeerId) -> bool {
        self.handshakes.values().any(|(other, _)| {
            other.peer == Some(peer) && matches!(other.role, Role::Acceptor { .. })
        })
    }

    fn remove_handshake(&mut self, key: u64) -> Option<Handshake> {
        let (handshake, _) = self.handshakes.remove(&key)?;
        self.poller.remove(&handshake.socket);
        Some(handshake)
    }

    fn advance(&mut self, key: u64, step: impl FnOnce(&mut Handshake, &Local) -> Result<Next>) {
        let Some((handshake, deadline)) = self.handshakes.get_mut(&key) else { return };
        let next = match step(handshake, &self.local) {
            Ok(Next::Wait) if handshake.has_answer() => return self.handle_answer(key),
            Ok(Next::Wait) => return,
            Ok(Next::Probing) => return *deadline = Instant::now() + PROBE_TIME,
            Ok(Next::Proven) if handshake.is_question() => return self.take_question(key),
            Ok(Next::Proven) => self.judge(key),
            other => other,
        };
        if matches!(next, Ok(Next::Wait)) {
            return;
        }
        let Some(mut handshake) = self.remove_handshake(key) else { return };
        let cause = match next {
            Ok(Next::Agreed) => {
                handshake.peer.into_iter().for_each(|peer| self.stop_dialling(peer));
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
            self.handle_failed_entry(peer);
        }
        match (handshake.role, cause) {
            (Role::PathDialler { route, .. }, cause) => {
                self.handle_miss(handshake.purpose, route, cause)
            }
            (_, None) => self.put_off(key),
            (Role::Acceptor { .. }, Some(cause)) => {
                if cause.kind() != ErrorKind::Unreachable && handshake.theirs.bond == 0 {
                    self.complain(format_args!(
                        "turned {} away: {cause}",
                        handshake.describe_dialler()
                    ));
                }
            }
            (_, Some(cause)) => self.handle_dial_failure(key, cause),
        }
    }

    /// When two domains dial each other, the connection from the smaller id is kept.
    fn judge(&mut self, key: u64) -> Result<Next> {
        let Handshake { theirs, role, is_local, .. } = self.handshakes[&key].0;
        if theirs.bond != 0 {
            return self.judge_further_path(key);
        }
        if matches!(role, Role::Acceptor { listener: PATH_LISTENER }) {
            return Err(Error::new(ErrorKind::Refused, "this port takes no new peer"));
        }
        let socket = &self.handshakes[&key].0.socket;
        let ips = (!is_local).then(|| (sockets::local_ip(socket), sockets::remote_ip(socket)));
        let path_listener =
            ips.map(|(local, remote)| self.path_listener(local?, remote)).transpose()?;
        let (peer, is_linked) = self.local.drive(|driver| {
            let peer = driver.peer_named(theirs.address.id, || theirs.text());
            (peer, driver.protocol.is_settled(peer))
        });
        let ours = self.handshakes.values().map(|(other, _)| other).find(|other| {
            other.has_answer()
                && matches!(other.role, Role::Dialler { id, .. } if id == theirs.address.id)
        });
        let ours_wins = ours
            .is_some_and(|ours| ours.peer.is_some() || self.local.address.id < theirs.address.id);
        let is_crossed = is_linked || ours_wins || self.is_accepting_from(peer);
        if !is_crossed {
            self.give_way_to(peer);
        }
        let (handshake, deadline) = self.handshakes.get_mut(&key).expect("it was found above");
        if is_crossed {
            handshake.turn_away(&self.local, None);
            return Ok(Next::Crossed);
        }
        (*deadline, handshake.path_listener) = (deadline_after(self.timeout), path_listener);
        handshake.admit(&self.local, peer).map(|()| Next::Wait)
    }
}
