//! The control thread. It sleeps unless there is a connection to make, or the application has stayed away.

mod connector;
mod desk;
mod doorway;
#[cfg(feature = "simulation")]
pub(crate) mod fuzzing;
mod greeting;
mod handshake;
mod keyring;
mod line;
mod negotiation;
mod stand_in;
mod upkeep;

use std::net::SocketAddr;
use std::sync::{Arc, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub(crate) use connector::Call;
use connector::Connector;
pub use desk::{Desk, Enquiry};
pub use doorway::Doorway;
pub use keyring::Admission;
use rustc_hash::FxHashSet;
use stand_in::StandIn;

use crate::bond::Loss;
use crate::cards::Cards;
use crate::engine::shared::Shared;
use crate::error::During;
use crate::fork::Descriptor;
use crate::poller::{Alarm, Bell, Poller};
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
    Mend(Loss),
    /// The bond to this peer has ended.
    Forget(PeerId),
    /// The engine names these peers no more. Once we do not either, their places serve others.
    Release(FxHashSet<PeerId>),
    /// Let this user's processes on this host ask about our groups, from now on.
    OpenDesk,
    Call(Box<Call>),
    /// To the caller with this key.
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
    let mut stand_in = StandIn::new(shared.clone(), poller.clone())?;
    let mut connector = Connector::new(shared, poller.clone(), own, cards, timeout)?;
    let run = move || {
        loop {
            let deadline =
                stand_in.next_deadline().into_iter().chain(connector.next_deadline()).min();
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
                        stand_in.flush();
                    }
                    BELL_KEY => stand_in.step_back(),
                    ENGINE_KEY => stand_in.handle_events(),
                    _ => connector.handle_ready(key),
                }
            }
            connector.handle_time(Instant::now());
            stand_in.handle_time(Instant::now());
        }
    };
    let thread =
        without_signals(|| std::thread::Builder::new().name("fishplate".to_owned()).spawn(run));
    Ok(ControlThread {
        mailbox: mailbox.clone(),
        thread: Some(thread.during("start the control thread")?),
    })
}

/// A thread that is started within `action` takes none of the application's signals.
pub fn without_signals<T>(action: impl FnOnce() -> T) -> T {
    let mut sets = [std::mem::MaybeUninit::<libc::sigset_t>::uninit(); 2];
    let [all, before] = sets.each_mut().map(std::mem::MaybeUninit::as_mut_ptr);
    // SAFETY: `sigfillset` fills the first set, and `pthread_sigmask` the second.
    unsafe {
        libc::sigfillset(all);
        libc::pthread_sigmask(libc::SIG_SETMASK, all, before);
    }
    let result = action();
    // SAFETY: the set was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before, std::ptr::null_mut()) };
    result
}
