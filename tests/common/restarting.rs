//! Ranks that are started again when they die. Each rank's process stands in for a launcher, and forks the attempts.

use std::time::Duration;

use fishplate::{Settings, Tracker, TrackerOptions};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::Rank;
use super::children::{Child, die, fork};

/// A counter of the noticeboard.
const TRACKERS_STARTED: usize = 63;

fn fork_with_parents_life(action: impl FnOnce()) -> Child {
    fork(|| {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        action();
    })
}

/// For a process that has no thread that reads variables.
pub fn set_variable(name: &str, value: impl ToString) {
    // SAFETY: the test's other thread only waits.
    unsafe { std::env::set_var(name, value.to_string()) };
}

/// Ends this process by SIGKILL after `delay`, whatever it is doing.
pub fn die_in(delay: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        die()
    });
}

impl Rank {
    /// Has a tracker listen at the job's root. All ranks call it, and rank 0 gets its process.
    pub fn start_tracker(&self, restarts: Option<u32>) -> Option<Child> {
        let before = self.board.count(TRACKERS_STARTED);
        self.meet();
        let tracker = (self.number == 0).then(|| {
            fork_with_parents_life(|| {
                let (root, mut options) =
                    (std::env::var("FISHPLATE_ROOT").unwrap(), TrackerOptions::default());
                options.restarts = restarts;
                let tracker =
                    Tracker::start(&root, &Settings::from_env().unwrap(), options).unwrap();
                self.board.raise(TRACKERS_STARTED);
                println!("the tracker ends with {:?}", tracker.wait());
            })
        });
        self.board.await_count(TRACKERS_STARTED, before + 1);
        tracker
    }

    /// Runs `life` with recovery on and the number of the attempt, until it is not ended by SIGKILL. Returns how often
    /// it was.
    pub fn keep_restarting(&self, life: impl Fn(u32)) -> u32 {
        for attempt in 0.. {
            let status = fork_with_parents_life(|| {
                set_variable("FISHPLATE_RECOVER", 1);
                set_variable("FISHPLATE_ATTEMPT", attempt);
                life(attempt);
            })
            .wait();
            if status != libc::SIGKILL {
                assert_eq!(status, 0, "attempt {attempt}");
                return attempt;
            }
        }
        unreachable!()
    }

    /// Runs one job under a tracker of its own, after which the root is free again.
    pub fn run_tracked(&self, life: impl Fn(u32)) -> u32 {
        let tracker = self.start_tracker(None);
        let restarts = self.keep_restarting(life);
        self.meet();
        tracker.into_iter().for_each(Child::kill);
        self.meet();
        restarts
    }
}
