//! The board on which the ranks of a host post.

extern crate self as fishplate_transport;

#[path = "../../../collectives/src/host/board.rs"]
mod board;
#[path = "../../../transport/src/memory/span.rs"]
mod span;

#[path = "../common/cache_lines.rs"]
mod cache_lines;
mod stand_ins;

mod rounds;

use span::Span;
use stand_ins::*;
