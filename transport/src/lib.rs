//! Tagged messages between processes, over shared memory, TCP and RDMA verbs.
//!
//! A [`Domain`] listens and connects, and picks the best rail for each peer. Its [`Engine`] makes requests
//! advance whenever you wait for one, test one or call [`Engine::progress`]. [`Domain`] has an example.

mod address;
mod bond;
mod cards;
mod comm;
mod control;
mod counters;
#[cfg(feature = "cuda")]
pub mod cuda;
mod domain;
mod engine;
mod error;
mod links;
mod log;
mod memory;
mod os;
mod protocol;
mod rail;
mod region;
mod settings;
#[cfg(feature = "simulation")]
pub mod simulation;
mod survey;
mod topology;
mod trust;
mod wire;

use address::Address;
pub use comm::{Connecting, Handle, ListenComm, RecvComm, SendComm};
pub use counters::Counters;
pub use domain::Domain;
pub use engine::{Canceller, Engine, Outcome, Request};
pub use error::{Error, ErrorKind, Result};
use memory::Span;
pub use memory::{Buffer, Registered, SharedBuffer};
pub use protocol::Received;
pub use rail::RailKind;
#[cfg(feature = "verbs")]
pub use rail::verbs::VerbsCounters;
pub use region::{
    BatchEntry, Block, Exposed, LocalMemory, LocalMemoryMut, Notice, Pool, Private, Region,
    RegionKey, RemoteRegion,
};
pub use settings::{RailChoice, Settings, UnknownSetting, VerbsChoice};
pub use survey::{FastPath, Gid, Gpu, Hindrance, NetworkInterface, RdmaPort, Survey};
pub use topology::{PciAddress, share_cores};
use trust::Credential;

/// What groups and language bindings are built from. Programs do not need it, and it changes freely.
#[doc(hidden)]
pub mod raw {
    pub use crate::address::{Address, on_all_interfaces, resolve};
    pub use crate::cards::CardSet;
    pub use crate::control::{Admission, ListenSocket, StatusQuery, StatusSocket};
    pub use crate::engine::{Driver, Looks, Question, Task, TaskHandle};
    pub use crate::log::{LogLevel, LogSink, STALL_WARNING_TIME, route_log, warn_of_stall};
    pub use crate::memory::Span;
    pub use crate::memory::cache_lines::{LINE, PREFETCH_BYTES_MAX};
    pub use crate::os::{lock, spawn, without_signals};
    pub use crate::protocol::{
        Absence, Batch, ChannelId, Completion, ContextId, Direction, Label, RequestId, Route,
        Source,
    };
    pub use crate::protocol::{Caller, Casualty, Memo, News, STALL_TIME, Silence, Wait};
    pub use crate::rail::shm::{HeapView, JointMemory, whole_pages};
    pub use crate::region::Grant;
    pub use crate::settings::{check_names, variable};
    pub use crate::trust::{Credential, config_folder};
}
