//! The registration cache's log and slots.

#[path = "../../../mr-cache/src/watch/log.rs"]
mod log;

const EVERYTHING: std::ops::Range<usize> = 0..usize::MAX;
