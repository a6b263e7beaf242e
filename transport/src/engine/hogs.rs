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

    /// Loses `count` slices with `work` before each, and returns the time after the last.
    fn lose(hogs: &mut Hogs, mut now: Instant, count: u32, work: Duration) -> Instant {
        for loss in 1..=count {
            hogs.handle_loss(now + work..now + work + SLICE, work * loss);
            now += work + SLICE;
        }
        now
    }

    #[test]
    fn slices_lost_between_real_work_are_no_hog() {
        let mut hogs = Hogs::default();
        let now = lose(&mut hogs, Instant::now(), 100, SLICE / 8);
        assert!(!hogs.are_present(now));
    }

    #[test]
    fn a_hog_is_noticed_doubted_and_then_known_at_once() {
        let (mut hogs, work) = (Hogs::default(), SLICE / 100);
        let now = lose(&mut hogs, Instant::now(), 10, work);
        assert!(!hogs.are_present(now));
        let now = lose(&mut hogs, now, 1, work);
        let later = now + EVIDENCE_TIME / 2 + SLICE;
        assert!(hogs.are_present(now + EVIDENCE_TIME / 2) && !hogs.are_present(later));
        let now = lose(&mut hogs, later, 1, work);
        assert!(hogs.are_present(now + EVIDENCE_TIME * 2 / 3));
        let now = lose(&mut hogs, now + 2 * BELIEF_TIME_MAX, 1, work);
        assert!(!hogs.are_present(now));
    }
}
