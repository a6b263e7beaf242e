//! Takes connections in, and bounds what those that have proved nothing can cost.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::questions::STATUS_SOCKET;
use super::{Connector, RETRY_TIME};
use crate::Error;
use crate::control::handshake::{Handshake, Role};
use crate::control::sockets;

/// How long a stranger may take to prove itself, and how many may be trying.
const PROOF_TIME: Duration = Duration::from_secs(10);
const STRANGERS_MAX: usize = 512;
/// After this many complaints, one is logged only when their count has doubled.
const COMPLAINTS_LOGGED: u64 = 16;

/// Strangers leave three quarters of the process's descriptors to others.
fn strangers_max() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit as usize / 4).clamp(1, STRANGERS_MAX)
}

impl Connector {
    pub(super) fn accept(&mut self, key: u64) {
        let Some(listener) = self.listeners.get_mut(&key) else { return };
        let (role, is_local) = (Role::Acceptor { listener: listener.listener }, listener.is_local);
        let socket = match sockets::accept(&listener.socket) {
            Ok(socket) => socket,
            Err(Errno::AGAIN | Errno::CONNABORTED) => return,
            Err(Errno::INVAL) => {
                self.poller.remove(&listener.socket);
                return drop(self.listeners.remove(&key));
            }
            Err(cause) => {
                self.poller.remove(&listener.socket);
                listener.paused_until = Some(Instant::now() + RETRY_TIME);
                self.complain(Error::system("accept a connection", cause));
                return self.drop_strangers_beyond(strangers_max() / 8);
            }
        };
        if matches!(role, Role::Acceptor { listener: STATUS_SOCKET }) {
            return self.take_status_query(socket);
        }
        self.drop_strangers_beyond(strangers_max() - 1);
        let key = self.fresh_key();
        if let Ok(handshake) = Handshake::new(socket, is_local, role, None)
            && self.poller.add(&handshake.socket, key).is_ok()
        {
            self.handshakes.insert(key, (handshake, Instant::now() + PROOF_TIME));
        }
    }

    /// The oldest go. A real peer among them is told to dial again.
    fn drop_strangers_beyond(&mut self, allowed: usize) {
        let strangers =
            self.handshakes.iter().rev().filter(|(_, (handshake, _))| handshake.is_stranger());
        for key in strangers.map(|(key, _)| *key).skip(allowed).collect::<Vec<_>>() {
            if let Some(handshake) = self.remove_handshake(key) {
                handshake.turn_away(&self.local, None);
            }
        }
    }

    /// Logs something that anybody who reaches a listener can cause.
    pub(super) fn complain(&mut self, complaint: impl std::fmt::Display) {
        self.complaints += 1;
        match self.complaints {
            ..COMPLAINTS_LOGGED => tracing::warn!("{complaint}"),
            count if count.is_power_of_two() => tracing::warn!(
                "{complaint} ({count} connections have failed; the next to be logged is number {})",
                2 * count
            ),
            _ => {}
        }
    }
}
