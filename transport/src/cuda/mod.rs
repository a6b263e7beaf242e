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
mod ipc;
mod lane;
mod memory;
mod messages;
mod module;
mod queue;
mod registration;
mod slices;
mod span;
mod station;
mod stream;

pub use crate::region::DeviceRegion;
pub(crate) use context::gpu_in_use;
pub use context::{Context, Entered, device_count};
pub use cudarc;
pub(crate) use ipc::Export;
pub(crate) use lane::Position;
pub use memory::{DeviceBuffer, Pinned};
pub use messages::{start_recv, start_send};
pub use module::{Function, Module};
pub use queue::{Event, Queue};
pub use registration::DmaBuf;
pub use slices::{alloc, borrow, borrow_mut, borrow_stream};
pub use span::{Allocation, DeviceSpan, MemoryKind};
pub(crate) use station::{Course, Station};
pub use stream::Stream;
