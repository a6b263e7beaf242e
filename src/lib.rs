//! Messages and collectives between processes, over shared memory, TCP and RDMA.
//!
//! A [`Group`] is the ranks of a job. Start this with `fishplate run -n 4 --`:
//!
//! ```no_run
//! use fishplate::{Group, Op};
//!
//! let group = Group::join()?;
//! let mut gradient = vec![group.rank() as f32; 1000];
//! group.allreduce(&mut gradient, Op::Avg)?;
//! # Ok::<(), fishplate::Error>(())
//! ```
//!
//! Without a group, a [`Domain`] listens and connects, and gives a [`SendComm`] or a [`RecvComm`].
//!
//! One-sided reads and writes go to a peer's [`Region`] or [`Pool`], through a [`RemoteRegion`].
//!
//! Every call that blocks has a `start_` form, which takes its [`Buffer`] and returns a [`Request`]. Requests
//! advance whenever their [`Engine`] is driven: by a wait, a test, or [`Engine::progress`].

#[cfg(feature = "cuda")]
pub use fishplate_collectives::OnStream;
pub use fishplate_collectives::{
    Algorithm, BroadcastPlan, Clique, CliqueCache, DataType, Element, Group, Joining, Mergeable,
    Op, Operation, RANKS_MAX, Reduce, Reducer, Rendezvous, Shares, ShrinkOptions, Strategy,
    Subdivision, UniqueId, bf16, f16,
};
pub use fishplate_collectives::{Checkpoint, RecoveryOptions, Tracker, TrackerOptions};
pub use fishplate_collectives::{GroupStatus, RailStatus, RankState, RankStatus, Status};
#[cfg(feature = "verbs")]
pub use fishplate_transport::VerbsCounters;
pub use fishplate_transport::{
    BatchEntry, Block, Buffer, Canceller, Connecting, Counters, Domain, Engine, Error, ErrorKind,
    Exposed, Handle, ListenComm, LocalMemory, LocalMemoryMut, Notice, Outcome, PciAddress, Pool,
    Private, RailChoice, RailKind, Received, RecvComm, Region, RegionKey, Registered, RemoteRegion,
    Request, Result, SendComm, Settings, SharedBuffer, UnknownSetting, VerbsChoice, share_cores,
};
pub use fishplate_transport::{FastPath, Gid, Gpu, Hindrance, NetworkInterface, RdmaPort, Survey};

/// GPU memory. Programs pass [`cudarc`](cuda::cudarc)'s slices to the methods that end in `_device`, and to
/// [`Group::on_stream`]. The driver is loaded by the first call that needs it.
#[cfg(feature = "cuda")]
pub mod cuda {
    // What language bindings are built from.
    #[doc(no_inline)]
    pub use fishplate_transport::cuda::cudarc;
    #[doc(hidden)]
    pub use fishplate_transport::cuda::*;
    pub use fishplate_transport::cuda::{Context, DeviceRegion, alloc, device_count};
}

/// What language bindings are built from. Programs do not need it, and it changes freely.
#[doc(hidden)]
pub mod raw {
    pub use fishplate_collectives::raw::*;
    pub use fishplate_transport::raw::*;
}

/// Has `cargo test` compile the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/failures.md")]
#[cfg_attr(feature = "cuda", doc = include_str!("../docs/gpu.md"))]
#[doc = include_str!("../docs/messages.md")]
#[doc = include_str!("../docs/one-sided.md")]
#[doc = include_str!("../docs/recovery.md")]
struct Manual;
