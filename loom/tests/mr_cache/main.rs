//! The registration cache, on a model of the kernel.

#[path = "../../../mr-cache/src/access.rs"]
mod access;
#[path = "../../../mr-cache/src/cache.rs"]
mod cache;
#[path = "../../../mr-cache/src/config.rs"]
mod config;
#[path = "../../../mr-cache/src/error.rs"]
mod error;
#[path = "../../../mr-cache/src/lease.rs"]
mod lease;
#[path = "../../../mr-cache/src/miss.rs"]
mod miss;
#[path = "../../../mr-cache/src/page_table.rs"]
mod page_table;
#[path = "../../../mr-cache/src/ranges.rs"]
mod ranges;
#[path = "../../../mr-cache/src/regions.rs"]
mod regions;
#[path = "../../../mr-cache/src/registrar.rs"]
mod registrar;
#[path = "../../../mr-cache/src/slot/mod.rs"]
mod slot;
#[path = "../../../mr-cache/src/stats.rs"]
mod stats;

mod stand_ins;
mod watch;

mod hits;

use access::Access;
use cache::Cache;
use config::Config;
use error::{Error, WatchError};
use lease::Lease;
use registrar::Registrar;
use slot::Handle;
use stand_ins::*;
use stats::Stats;
