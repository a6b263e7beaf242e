//! GPU memory, and all calls of the CUDA driver.
//!
//! Programs pass [`cudarc`] slices to the methods that end in `_device`. [`alloc`] makes slices that ranks of one host
//! copy from directly.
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
mod staging;
mod stream;

pub(crate) use context::gpu_in_use;
pub use context::{Context, device_count};
#[doc(no_inline)]
pub use cudarc;
pub(crate) use ipc::Export;
pub(crate) use lane::Position;
pub use slices::alloc;
pub(crate) use staging::{CopyKind, Staging};

pub use crate::region::DeviceRegion;

// What groups and language bindings are built from. It changes freely.
#[doc(hidden)]
pub use self::{
    context::Entered,
    memory::{DeviceBuffer, Pinned},
    messages::{start_recv, start_send},
    module::{Function, Module},
    queue::{Event, Queue},
    registration::DmaBuf,
    slices::{borrow, borrow_mut, borrow_stream},
    span::{Allocation, DeviceSpan, MemoryKind},
    stream::Stream,
};
