//! The shared-memory rail and the engine's lock.

extern crate self as memmap2;

#[path = "../../../transport/src/error.rs"]
mod error;
#[path = "../../../transport/src/engine/lock.rs"]
mod lock;
#[path = "../../../transport/src/rail/mod.rs"]
mod rail;
#[path = "../../../transport/src/memory/span.rs"]
mod span;
#[path = "../../../transport/src/wire.rs"]
mod wire;

#[path = "../common/cache_lines.rs"]
mod cache_lines;
mod stand_ins;

mod biased_lock;
mod doorbell;
mod gate;
mod rings;
mod side;

use error::{Error, ErrorKind, Result};
use span::Span;
use stand_ins::*;
