//! The standard library, with the parts that threads share replaced by loom's.
//!
//! Each folder in `tests/` compiles some of the product's own files against this, beside stand-ins for what those
//! name of the rest. Loom then tries the schedules, and the values that the memory model allows each load to see.
//!
//! Plain memory is checked for races where it is [shared](model::share), and only if the code reaches it with
//! [`ptr::read`], [`ptr::write`] or [`ptr::copy_nonoverlapping`]. The methods of pointers cannot be replaced.
//!
//! Loom never lets a load see a store that has yet to run, which Arm may. An ordering that guards only against that can
//! be weakened unnoticed.

mod atomics;
pub mod model;
pub mod ptr;
mod shadow;
mod word;

pub use ::std::*;

pub mod hint {
    pub use ::std::hint::*;
    pub use loom::hint::spin_loop;
}

pub mod sync {
    pub use ::std::sync::*;
    pub use loom::sync::{Mutex, MutexGuard};

    pub mod atomic {
        pub use ::std::sync::atomic::Ordering;
        pub use loom::sync::atomic::fence;

        pub use crate::atomics::*;
    }
}

pub mod thread {
    pub use loom::thread::{JoinHandle, spawn, yield_now};

    /// It takes as long as the model has [said](crate::model::let_sleep_take).
    pub fn sleep(_: ::std::time::Duration) {
        match crate::shadow::with(|shadow| shadow.sleep_time) {
            // Yielding has the others go on, so loom would never try a wait that runs out.
            ::std::time::Duration::ZERO => yield_now(),
            time => crate::shadow::with(|shadow| shadow.now += time),
        }
    }
}

pub mod time {
    pub use ::std::time::Duration;

    /// Only sleep moves this clock, since loom must be able to repeat a run.
    #[derive(Clone, Copy, PartialEq, PartialOrd)]
    pub struct Instant(Duration);

    impl Instant {
        pub fn now() -> Self {
            Self(crate::shadow::with(|shadow| shadow.now))
        }
    }

    impl ::std::ops::Add<Duration> for Instant {
        type Output = Self;

        fn add(self, time: Duration) -> Self {
            Self(self.0 + time)
        }
    }
}
