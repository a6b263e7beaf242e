//! Notices a *hog*: a thread that keeps our core for a whole time slice whenever we yield. It is handed the time.

use std::ops::Range;
use std::time::{Duration, Instant};

/// Ranks that work on long data keep a core too, but not for so long while we do less than this between two losses.
const EVIDENCE_TIME: Duration = Duration::from_millis(30);
const WORK_TIME_MAX: Duration = Duration::from_micros(150);
/// Between two losses we may be waiting for ranks that are losing slices of their own.
const GAP_TIME_MAX: Duration = Duration::from_millis(10);
/// The longest that we believe in a hog before we risk another slice to find out.
const BELIEF_TIME_MAX: Duration = Duration::from_millis(60);

#[derive(Default)]
pub(super) struct Hogs {
    spell: Option<Spell>,
}

/// Losses of time slices that follow each other.
struct Spell {
    start: Instant,
    /// That of the last loss, or of the belief that it caused.
    end: Instant,
    /// The thread's processor time at the last loss, unless that caused a belief.
    worked: Option<Duration>,
}

impl Hogs {
    /// A yield has lost a time slice, in a thread that has `worked` for so long in all.
    pub fn handle_loss(&mut self, loss: Range<Instant>, worked: Duration) {
        let continues = |spell: &Spell| {
            let work = spell.worked.map_or(Duration::ZERO, |before| worked.abs_diff(before));
            loss.start - spell.end < GAP_TIME_MAX && work < WORK_TIME_MAX
        };
        let start = self.spell.take().filter(continues).map_or(loss.start, |spell| spell.start);
        let evidence = loss.start - start;
        self.spell = Some(match evidence < EVIDENCE_TIME {
            true => Spell { start, end: loss.end, worked: Some(worked) },
            // It grows with the spell, so a wrong one costs little.
            false => {
                Spell { start, end: loss.end + (evidence / 2).min(BELIEF_TIME_MAX), worked: None }
            }
        });
    }

    pub fn are_present(&self, now: Instant) -> bool {
        self.spell.as_ref().is_some_and(|spell| now < spell.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE: Duration = Duration::from_millis(3);

    struct Thread {
        hogs: Hogs,
        now: Instant,
        worked: Duration,
    }

    impl Thread {
        fn new() -> Self {
            Self { hogs: Hogs::default(), now: Instant::now(), worked: Duration::ZERO }
        }

        /// Loses `count` slices with `work` before each. Returns for how long it then believes in a hog.
        fn lose(&mut self, count: u32, work: Duration) -> Duration {
            for _ in 0..count {
                (self.now, self.worked) = (self.now + work + SLICE, self.worked + work);
                self.hogs.handle_loss(self.now - SLICE..self.now, self.worked);
            }
            let end = self.now;
            while self.hogs.are_present(self.now) {
                self.now += Duration::from_millis(1);
            }
            self.now - end
        }
    }

    #[test]
    fn slices_lost_between_real_work_are_no_hog() {
        assert_eq!(Thread::new().lose(100, SLICE / 8), Duration::ZERO);
    }

    #[test]
    fn the_belief_in_a_hog_needs_evidence_grows_with_it_and_ends_with_the_losses() {
        let (mut thread, work) = (Thread::new(), SLICE / 100);
        assert_eq!(thread.lose(10, work), Duration::ZERO);
        let beliefs = [(); 6].map(|()| thread.lose(1, work).as_millis());
        assert_eq!(beliefs, [16, 25, 39, 60, 60, 60]);
        thread.now += GAP_TIME_MAX;
        assert_eq!(thread.lose(1, work), Duration::ZERO);
    }
}
