//! The log holds two events here.

use std::model::check;
use std::sync::Arc;
use std::thread;

use super::log::Log;
use crate::ranges::EVERYTHING;

#[test]
fn an_event_is_replayed_whole_or_as_everything() {
    check(4, || {
        let range_of = |event: usize| 10 * event + 1..10 * event + 2;
        let log = Arc::new(Log::new());
        let theirs = log.clone();
        let writer = thread::spawn(move || (0..3).for_each(|event| theirs.push(range_of(event))));
        let (events, mut replayed) = (log.position().events(), Vec::new());
        log.replay(0..events, |gone| replayed.push(gone));
        let is_cut_short = replayed.pop_if(|last| *last == EVERYTHING).is_some();
        assert!(is_cut_short || replayed.len() as u64 == events);
        assert!(
            replayed.iter().enumerate().all(|(event, gone)| *gone == range_of(event)),
            "{replayed:?}"
        );
        writer.join().unwrap();
    });
}
