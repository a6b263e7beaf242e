//! Finds every process below this one, whatever group or session it has moved to.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, getpid};

/// Parents come before their children. Returns `None` unless /proc shows our PID namespace.
pub fn find() -> Option<Vec<Pid>> {
    let own = getpid();
    if parse_pid(fs::read_link("/proc/self").ok()?.to_str()?) != Some(own) {
        return None;
    }
    // The kernel's own lists of children are optional, and skip entries while processes exit.
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir("/proc").ok()?.flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(parse_pid)
            && let Some(parent) = parent_of(pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&own).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    Some(found)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    // The line reads "pid (name) state parent ...", and the name may hold any bytes.
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    parse_pid(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
