//! Runs a test as one rank in each guest of `soft-roce --two-guests`. Both run the same tests in the same order.

use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::common::outages::{ROOT, Site, shell};
use crate::common::{Job, Rail};

/// Runs `part` in a process whose `FISHPLATE_RAILS` is `rails`. A test may call this once.
pub fn on_both_guests(rails: &str, part: impl FnOnce(&Site)) {
    on_both_guests_with(rails, &[], part);
}

/// The same, with more in its environment.
pub fn on_both_guests_with(rails: &str, variables: &[(String, String)], part: impl FnOnce(&Site)) {
    let Ok(folder) = std::env::var("SOFT_ROCE_SHARED") else {
        return println!("skipped: this is not one of the two guests of tests/soft-roce");
    };
    let guest = std::env::var("SOFT_ROCE_GUEST").unwrap().parse().unwrap();
    let test = std::thread::current().name().unwrap().to_owned();
    let marks = Marks { folder: PathBuf::from(folder).join(&test), guest, meetings: 0.into() };
    std::fs::create_dir_all(&marks.folder).unwrap();
    let job = Job::new(Rail::Verbs, 1)
        .env("FISHPLATE_ROOT", ROOT)
        .env("FISHPLATE_SECRET", &test)
        .env("FISHPLATE_RAILS", rails)
        .env("FISHPLATE_LOG", "info");
    job.envs(variables.iter().cloned()).run(|_| {
        marks.meet();
        part(&Site {
            rank: guest,
            size: 2,
            rail: Rail::Verbs,
            is_emulated: true,
            is_one_sided: false,
            barrier: &|| marks.meet(),
        });
        marks.meet();
    });
}

/// Files by which each guest tells the other how far it has come in a test.
struct Marks {
    folder: PathBuf,
    guest: u32,
    meetings: AtomicU32,
}

impl Marks {
    fn leave(&self, mark: &str) {
        std::fs::write(self.folder.join(format!("{}-{mark}", self.guest)), "").unwrap();
    }

    fn other_has_left(&self, mark: &str) -> bool {
        self.folder.join(format!("{}-{mark}", 1 - self.guest)).exists()
    }

    fn meet(&self) {
        let meeting = self.meetings.fetch_add(1, SeqCst).to_string();
        self.leave(&meeting);
        while !self.other_has_left(&meeting) {
            let has_failed = self.other_has_left("end") && !self.other_has_left(&meeting);
            assert!(!has_failed, "the other guest has failed");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Only the process that runs the tests comes here: a rank exits.
impl Drop for Marks {
    fn drop(&mut self) {
        self.leave("end");
        if std::thread::panicking() {
            shell(
                "for rail in rail0 rail1; do
                     ip link set $rail mtu 9000 up
                     ip neighbour flush dev $rail nud permanent
                     tc qdisc delete dev $rail root || true
                 done",
            );
        }
    }
}
