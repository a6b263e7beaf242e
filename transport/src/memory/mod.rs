//! The caller's memory: as requests own it, as they borrow it, and how it is copied.

mod buffer;
pub(crate) mod cache_lines;
mod span;

pub use buffer::{Buffer, Registered, SharedBuffer};
pub use span::Span;
