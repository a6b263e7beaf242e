//! A cache of memory registrations, keyed by address range, that notices when memory goes away.

mod access;
mod cache;
mod config;
mod error;
mod fork;
mod lease;
mod miss;
mod page_table;
mod regions;
mod registrar;
mod slot;
mod stats;
mod watch;

pub use access::Access;
pub use cache::Cache;
pub use config::Config;
pub use error::{Error, WatchError};
pub use lease::Lease;
pub use registrar::Registrar;
pub use slot::Handle;
pub use stats::Stats;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Only a registrar can panic under our locks, and it is called between consistent states.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The pages that `bytes` touches, unless it is empty or reaches the end of the address space.
fn whole_pages(bytes: Range<usize>) -> Option<Range<usize>> {
    let page = rustix::param::page_size();
    let end = bytes.end.checked_next_multiple_of(page)?;
    (!bytes.is_empty()).then_some(bytes.start & !(page - 1)..end)
}

fn covers(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
