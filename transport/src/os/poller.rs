//! Descriptors to sleep on.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::error::During;
use crate::os::fork::Descriptor;
use crate::{RailKind, Result};

/// A level-triggered set of descriptors, itself readable when one of them is ready.
pub(crate) struct Poller(Descriptor);

/// The key under which a rail files a descriptor with the engine's poller.
pub(crate) fn rail_key(rail: RailKind, card: u8, key: u32) -> u64 {
    u64::from(card) << 40 | (rail as u64) << 32 | u64::from(key)
}

/// The rail and the card of such a key.
pub(crate) fn rail_of_key(key: u64) -> Option<(RailKind, u8)> {
    RailKind::from_bit((key >> 32) as u8).map(|rail| (rail, (key >> 40) as u8))
}

impl Poller {
    pub fn new() -> Result<Self> {
        Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map(Self)
            .during("make an epoll set")
    }

    /// Watches `fd` for input.
    pub fn add(&self, fd: impl AsFd, key: u64) -> Result<()> {
        epoll::add(&self.0, fd, EventData::new_u64(key), EventFlags::IN)
            .during("watch a descriptor")
    }

    /// Says whether room to write counts as ready too.
    pub fn watch_output(&self, fd: impl AsFd, key: u64, output: bool) {
        let flags = if output { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        let changed = epoll::modify(&self.0, fd, EventData::new_u64(key), flags);
        debug_assert!(changed.is_ok());
    }

    /// Watches for room to write, and no longer for input.
    pub fn watch_only_output(&self, fd: impl AsFd, key: u64) {
        let changed = epoll::modify(&self.0, fd, EventData::new_u64(key), EventFlags::OUT);
        debug_assert!(changed.is_ok());
    }

    /// Closing a descriptor is not enough: a forked child may hold a copy of it.
    pub fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// The keys that are ready, after waiting up to `timeout` for one.
    pub fn ready(&self, timeout: Option<Duration>) -> impl Iterator<Item = u64> + use<> {
        let mut events = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }; 64];
        let count = epoll::wait(&self.0, &mut events, timespec(timeout).as_ref()).unwrap_or(0);
        events.into_iter().take(count).map(|event| { event.data }.u64())
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that any thread can make readable.
pub(crate) struct Bell(Descriptor);

impl Bell {
    pub fn new() -> Result<Self> {
        Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map(Self)
            .during("make an eventfd")
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that becomes readable at a time that any thread can set.
pub(crate) struct Alarm(Descriptor);

impl Alarm {
    pub fn new() -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Descriptor::open(|| timerfd_create(TimerfdClockId::Monotonic, flags))
            .map(Self)
            .during("make a timer")
    }

    /// This replaces any earlier time.
    pub fn set(&self, delay: Duration) {
        let time = Itimerspec {
            it_interval: Timespec::default(),
            it_value: timespec(Some(delay)).unwrap_or_default(),
        };
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &time);
    }

    pub fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits up to `timeout` for one of `fds` to be readable, and says whether one is.
pub(crate) fn any_readable<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> bool {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    rustix::event::poll(&mut fds, timespec(timeout).as_ref()).is_ok_and(|ready| ready > 0)
}

fn timespec(timeout: Option<Duration>) -> Option<Timespec> {
    // Longer waits would need `epoll_pwait2`. Every caller loops.
    timeout.and_then(|timeout| timeout.min(Duration::from_secs(3600)).try_into().ok())
}
