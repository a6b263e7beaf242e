//! A cache of memory registrations, keyed by address range, that notices when memory goes away.
//!
//! Registering memory with a network card pins its pages and is slow, so registrations are worth
//! keeping. But if an address later gets other pages, the card goes on using the old ones and
//! reports success. A [`Cache`] keeps what a [`Registrar`] makes for only as long as the pages stay.
//! It patches nothing in libc and needs no privilege.
//!
//! ```
//! use std::convert::Infallible;
//! use std::ops::Range;
//!
//! use fishplate_mr_cache::{Access, Cache, Config, Registrar};
//!
//! struct Card;
//!
//! /// A real one would call `ibv_dereg_mr` when dropped.
//! struct MemoryRegion {
//!     key: u32,
//! }
//!
//! impl Registrar for Card {
//!     type Registration = MemoryRegion;
//!     type Error = Infallible;
//!
//!     fn register(&self, _pages: Range<usize>, _: Access) -> Result<MemoryRegion, Infallible> {
//!         Ok(MemoryRegion { key: 7 })
//!     }
//! }
//!
//! let cache = Cache::with_config(Card, Config { bytes_max: 4 << 20, ..Config::default() });
//! let buffer = vec![0u8; 1 << 20];
//! let address = buffer.as_ptr().addr();
//!
//! let whole = cache.get(address, buffer.len(), Access::REMOTE_READ)?;
//! let part = cache.get(address + 1000, 24, Access::LOCAL_READ)?;
//! assert_eq!(whole.key, part.key);
//!
//! match cache.watching() {
//!     Ok(()) => assert_eq!(cache.stats().hits, 1),
//!     Err(reason) => println!("registered twice, because {reason}"),
//! }
//! # Ok::<(), fishplate_mr_cache::Error<Infallible>>(())
//! ```
//!
//! # What is kept
//!
//! | Memory | Kept until | System calls in a hit |
//! |---|---|---|
//! | any kind, under a [`Lease`] from [`Cache::vouch`] | the lease is dropped | none |
//! | private and anonymous: heap, stacks, `MAP_PRIVATE \| MAP_ANONYMOUS` | it is unmapped, moved or discarded | one |
//! | anything else, or where [`Cache::watching`] fails | its last [`Handle`] is dropped | never a hit |
//!
//! Any part of a region is a hit for the region's rights or fewer. Overlapping requests merge into
//! one region as long as no page gains a right that nobody asked for on it. When the budget in
//! [`Config`] is spent, or the registrar runs out of locked memory, the least recently used regions
//! that have no handle are evicted.
//!
//! # How it hears of changes
//!
//! The mapping around each region is registered with userfaultfd (Linux 5.15), so the kernel
//! reports `munmap`, `MAP_FIXED`, `mremap`, `brk` and `madvise`, through libc or not. One thread,
//! shared by all caches and stopped with the last, copies these events to a log. It marks the log
//! before it reads, and the kernel holds the unmapping thread until then.
//!
//! The log alone is not enough. The kernel frees an address just before it queues the event, so
//! another thread can map that address and look it up while `munmap` has not yet returned. But
//! from before the change until its event has been read, the kernel refuses userfaultfd requests
//! with `EAGAIN`. So every hit on watched memory makes an empty request, then checks that its cache
//! has applied the whole log. If either fails, it waits until no change is under way, applies the
//! log, and looks again. `benches/compare` times both kinds of hit.
//!
//! Nothing cheaper is sound. The count behind `EAGAIN` is in no page that a process can map, and
//! the descriptor becomes readable only after the address is free. Hooks in libc miss raw system
//! calls. A [`Lease`] is the way to a hit without the request.
//!
//! A forked child starts over with an empty cache. It leaks the registrations that it inherited,
//! since they are its parent's. It may use this crate only if no other thread was inside it at the
//! time of the fork.
//!
//! # Device memory
//!
//! No event tells that a GPU's memory has been freed, and its address soon comes back. A [`DeviceCache`] keeps
//! the id of each [`Allocation`] under a region, and compares it on every hit.
//!
//! # Limits
//!
//! - The kernel reports neither `shmat` with `SHM_REMAP` nor `MADV_GUARD_INSTALL`. Call
//!   [`Cache::evict_unused`] after using either on memory that was registered.
//! - Unmapping or discarding any part of a watched mapping waits for the reader thread to wake.
//! - A mapping has one userfaultfd. What another library watches is not cached, and what this one
//!   watches is refused to others.

mod access;
mod cache;
mod config;
mod device;
mod error;
mod fork;
mod lease;
mod miss;
mod page_table;
mod ranges;
mod regions;
mod registrar;
mod slot;
mod stats;
mod watch;

pub use access::Access;
pub use cache::Cache;
pub use config::Config;
pub use device::{Allocation, DeviceCache, DeviceRegistrar};
pub use error::{DeviceError, Error, WatchError};
pub use lease::Lease;
pub use registrar::Registrar;
pub use slot::Handle;
pub use stats::Stats;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Only a registrar can panic under our locks, and it is called between consistent states.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
