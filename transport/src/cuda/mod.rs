//! GPU memory, and all calls of the CUDA driver.
//!
//! Programs pass [`cudarc`] slices to the methods that end in `_device`. [`alloc`] makes slices that ranks of one host
//! copy from directly. The rest is what groups and language bindings are built from, and changes freely.
//!
//! The driver is loaded by the first call that needs it. Each call here makes its context current on the calling
//! thread, and leaves the thread as it was.

#[macro_use]
mod library;

mod context;
#[cfg_attr(not(feature = "verbs"), allow(dead_code))]
pub(crate) mod gpudirect;
mod memory;
mod queue;
mod registration;
mod slices;
mod span;
mod stream;

pub(crate) use context::gpu_in_use;
pub use context::{Context, Entered, device_count};
pub use cudarc;
pub use memory::{DeviceBuffer, Pinned};
pub use queue::{Event, Queue};
pub use registration::DmaBuf;
pub use slices::{alloc, borrow, borrow_mut};
pub use span::{Allocation, DeviceSpan, MemoryKind};
pub use stream::Stream;
