//! The ways in which a test's data may travel.

use std::time::Duration;

use super::hosts::host_of;

/// A rail, and the circumstances that it runs in.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Rail {
    /// Whatever the library chooses with no settings.
    Chosen,
    Shm,
    Tcp,
    /// TCP in a process to which seccomp forbids io_uring.
    TcpWithoutUring,
    Verbs,
    /// Three network namespaces that stand for [hosts](super::hosts): shared memory within, and TCP between.
    Hosts,
}

impl Rail {
    /// The value of `FISHPLATE_RAILS`.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Chosen | Self::Hosts => "",
            Self::Shm => "shm",
            Self::Tcp | Self::TcpWithoutUring => "tcp:lo",
            Self::Verbs => "verbs",
        }
    }

    /// The rail that joins two ranks of a job.
    pub fn between(self, one: u32, other: u32) -> Self {
        match self {
            Self::Hosts if host_of(one) == host_of(other) => Self::Shm,
            Self::Hosts => Self::Tcp,
            _ => self,
        }
    }

    /// Fails unless `description`, from `Group::rail_to` or a comm's `rail`, is of this rail.
    #[track_caller]
    pub fn assert_is(self, description: Option<String>) {
        let start = match self {
            Self::Tcp => "tcp (io_uring",
            Self::TcpWithoutUring => "tcp (epoll",
            _ => self.setting(),
        };
        let description = description.expect("there is no connection");
        assert!(description.starts_with(start), "the rail is {description}, and not {self:?}");
    }

    /// Whether the rail's tests usually run on an emulated processor, and so must be small.
    pub fn is_emulated(self) -> bool {
        self == Self::Verbs
    }

    /// A count of rounds or messages: `full`, or a tenth of it under emulation.
    pub fn scaled(self, full: usize) -> usize {
        if self.is_emulated() { full.div_ceil(10) } else { full }
    }

    /// The cases to run: `all`, or the first of them under emulation.
    pub fn fewer<T>(self, all: &[T]) -> &[T] {
        if self.is_emulated() { &all[..1] } else { all }
    }

    /// Whatever takes this long has hung.
    pub fn hang_time(self) -> Duration {
        Duration::from_secs(if self.is_emulated() { 300 } else { 90 })
    }
}
