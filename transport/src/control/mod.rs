//! The control thread. It sleeps unless there is a connection to make, or the application has stayed away.

mod background_driver;
mod connector;
mod handshake;
mod keyring;
mod listen_socket;
mod local;
mod question_socket;
mod routes;
mod sockets;
mod status_socket;

use std::net::SocketAddr;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use background_driver::BackgroundDriver;
use connector::Connector;
pub(crate) use connector::OutgoingQuestion;
#[cfg(feature = "simulation")]
pub(crate) use handshake::fuzzing;
pub use keyring::Admission;
pub use listen_socket::ListenSocket;
use rustc_hash::FxHashSet;
pub use status_socket::{StatusQuery, StatusSocket};

use crate::bond::Loss;
use crate::cards::Cards;
use crate::engine::shared::Shared;
use crate::os::fork::Descriptor;
use crate::os::poller::{Alarm, Bell, Poller};
use crate::os::spawn;
use crate::protocol::RequestId;
use crate::rail::PeerId;
use crate::{Address, Credential, Result};

/// Keys in the control thread's poller. Smaller ones are the connector's.
const MAILBOX_KEY: u64 = u64::MAX;
const BELL_KEY: u64 = u64::MAX - 1;
const ENGINE_KEY: u64 = u64::MAX - 2;
const ALARM_KEY: u64 = u64::MAX - 3;

pub(crate) enum Command {
    /// For as long as an [`Admission`] lives.
    Admit(Credential, Weak<()>),
    /// Accept from this socket until it is shut down, and tell those who ask of `listener`.
    Listen {
        socket: Arc<Descriptor>,
        listener: u32,
    },
    Dial {
        peer: PeerId,
        /// All of one domain, oldest first.
        addresses: Vec<(Address, Credential)>,
    },
    /// Find out which domain and listener are at one of `sockets`, and go on with the connect `request`.
    Introduce {
        request: RequestId,
        sockets: Vec<SocketAddr>,
        credential: Credential,
        is_guess: bool,
    },
    /// A bond has lost a path.
    RestorePath(Loss),
    /// The bond to this peer has ended.
    Forget(PeerId),
    /// The engine names these peers no more. Once we do not either, their places serve others.
    Release(FxHashSet<PeerId>),
    /// Let this user's processes on this host ask about our groups, from now on.
    OpenStatusSocket,
    Ask(Box<OutgoingQuestion>),
    /// To the asker with this key.
    Answer(u64, Vec<u8>),
    Stop,
}

#[derive(Clone)]
pub(crate) struct Mailbox {
    commands: mpsc::Sender<Command>,
    bell: Arc<Bell>,
    alarm: Arc<Alarm>,
}

impl Mailbox {
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
        self.bell.ring();
    }

    /// Has the rails flushed after `delay`, unless this is called again before.
    pub fn flush_after(&self, delay: Duration) {
        self.alarm.set(delay);
    }
}

pub(crate) fn mailbox() -> Result<(Mailbox, mpsc::Receiver<Command>)> {
    let (commands, receiver) = mpsc::channel();
    Ok((
        Mailbox { commands, bell: Arc::new(Bell::new()?), alarm: Arc::new(Alarm::new()?) },
        receiver,
    ))
}

pub(crate) struct ControlThread {
    mailbox: Mailbox,
    thread: Option<JoinHandle<()>>,
}

impl ControlThread {
    pub fn stop(&mut self) {
        self.mailbox.send(Command::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }

    /// For a forked child, in which the thread does not exist.
    pub fn forget(&mut self) {
        std::mem::forget(self.thread.take());
    }
}

pub(crate) fn start(
    shared: Arc<Shared>,
    mailbox: &Mailbox,
    commands: mpsc::Receiver<Command>,
    own: Address,
    cards: Arc<Cards>,
    timeout: Duration,
) -> Result<ControlThread> {
    let (poller, bell) = (Arc::new(Poller::new()?), mailbox.bell.clone());
    let alarm = mailbox.alarm.clone();
    poller.add(&*bell, MAILBOX_KEY)?;
    poller.add(&*alarm, ALARM_KEY)?;
    let mut background = BackgroundDriver::new(shared.clone(), poller.clone())?;
    let mut connector = Connector::new(shared, poller.clone(), own, cards, timeout)?;
    let run = move || {
        loop {
            let deadline =
                background.next_deadline().into_iter().chain(connector.next_deadline()).min();
            let ready = poller
                .ready(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())));
            for key in ready {
                match key {
                    MAILBOX_KEY => {
                        bell.silence();
                        if !commands.try_iter().all(|command| connector.handle_command(command)) {
                            return;
                        }
                    }
                    ALARM_KEY => {
                        alarm.silence();
                        background.flush();
                    }
                    BELL_KEY => background.step_back(),
                    ENGINE_KEY => background.handle_events(),
                    _ => connector.handle_ready(key),
                }
            }
            connector.handle_time(Instant::now());
            background.handle_time(Instant::now());
        }
    };
    Ok(ControlThread { mailbox: mailbox.clone(), thread: Some(spawn("fishplate", run)?) })
}
