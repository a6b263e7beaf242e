//! Receives signals by waiting for them, without handlers, and passes them on.

use std::time::Duration;
use std::{mem, ptr};

use rustix::process::{Pid, Signal, kill_process};

/// `CHILD` is for us; the others are for the ranks.
const RECEIVED: [Signal; 7] = [
    Signal::CHILD,
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
];

/// Our marker on a signal from [`relay_keyboard`].
const KEYBOARD_MARK: usize = 0x006b_6579;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A terminal, which has sent it to the launcher's whole process group.
    Keyboard,
    /// The launcher, telling of a signal from the keyboard.
    RelayedKeyboard,
    /// The first child to end since the last such signal.
    Child(Pid),
    Other,
}

pub struct Received {
    pub signal: Signal,
    pub origin: Origin,
}

/// Keeps signals pending on this thread until they are asked for. Children inherit that.
pub struct Inbox {
    signals: libc::sigset_t,
    previous_mask: libc::sigset_t,
}

impl Inbox {
    pub fn open() -> Self {
        let signals = set_of(&RECEIVED);
        let mut previous_mask = set_of(&[]);
        // SAFETY: the sets are initialised, and no handler is installed.
        unsafe {
            // If our parent left it ignored, the kernel would discard our children's statuses.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, &mut previous_mask);
        }
        Self { signals, previous_mask }
    }

    /// Returns `None` after `timeout`, or early if this process was stopped and continued.
    pub fn receive(&self, timeout: Option<Duration>) -> Option<Received> {
        let timeout = timeout.map(|timeout| libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos() as _,
        });
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: zeros are a valid `siginfo_t`, the pointers outlive the call, and each field is
        // read only for the kind of signal that sets it.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let number = libc::sigtimedwait(&self.signals, &mut info, timeout);
            let signal = RECEIVED.into_iter().find(|signal| signal.as_raw() == number)?;
            let origin = match (signal, info.si_code) {
                (Signal::INT | Signal::QUIT, libc::SI_KERNEL) => Origin::Keyboard,
                (_, libc::SI_QUEUE) if info.si_value().sival_ptr.addr() == KEYBOARD_MARK => {
                    Origin::RelayedKeyboard
                }
                (Signal::CHILD, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED) => {
                    Pid::from_raw(info.si_pid()).map_or(Origin::Other, Origin::Child)
                }
                _ => Origin::Other,
            };
            Some(Received { signal, origin })
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        // A signal that came too late for the ranks must not replace their exit status.
        while self.receive(Some(Duration::ZERO)).is_some() {}
        set_mask(&self.previous_mask);
    }
}

/// Keeps the terminal from stopping this process, which may then write to it from the background.
pub fn block_terminal_stops() {
    let stops = set_of(&[Signal::TSTP, Signal::TTIN, Signal::TTOU]);
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &stops, ptr::null_mut()) };
}

/// Safe to call between `fork` and `exec`.
pub fn unblock_all() {
    set_mask(&set_of(&[]));
}

/// Ignores failure: the process is then gone already, or not ours to signal.
pub fn send(to: Pid, signal: Signal) {
    let _ = kill_process(to, signal);
}

/// Sends a signal that arrives as [`Origin::RelayedKeyboard`].
pub fn relay_keyboard(to: Pid, signal: Signal) {
    let mark = libc::sigval { sival_ptr: ptr::without_provenance_mut(KEYBOARD_MARK) };
    // SAFETY: the mark is copied, and never followed as a pointer.
    unsafe { libc::sigqueue(to.as_raw_pid(), signal.as_raw(), mark) };
}

fn set_mask(mask: &libc::sigset_t) {
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut()) };
}

fn set_of(signals: &[Signal]) -> libc::sigset_t {
    // SAFETY: zeros are a valid `sigset_t`, and both calls write only to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals {
            libc::sigaddset(&mut set, signal.as_raw());
        }
        set
    }
}
