//! What this process has used so far.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The processor time of all threads.
pub fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

pub fn open_descriptors() -> usize {
    // The listing has one of its own.
    std::fs::read_dir("/proc/self/fd").unwrap().count() - 1
}

/// A number from `/proc/self/status`, where sizes are KiB.
pub fn status_field(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

pub fn peak_resident_bytes() -> usize {
    status_field("VmHWM") << 10
}
