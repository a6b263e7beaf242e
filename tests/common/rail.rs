//! The ways in which a test's data may travel.

use std::time::Duration;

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
}

impl Rail {
    /// The value of `FISHPLATE_RAILS`.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Chosen => "",
            Self::Shm => "shm",
            Self::Tcp | Self::TcpWithoutUring => "tcp:lo",
            Self::Verbs => "verbs",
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

    /// Whatever takes this long has hung.
    pub fn hang_time(self) -> Duration {
        Duration::from_secs(if self.is_emulated() { 300 } else { 90 })
    }
}
