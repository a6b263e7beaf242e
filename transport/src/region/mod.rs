//! One-sided operations: memory that peers read and write while its owner does something else.
//!
//! A peer may write exposed memory at any moment, so safe Rust never has a reference to it. The owner copies in
//! and out, and gets slices again once the memory has been withdrawn.

mod copy;
#[cfg(feature = "cuda")]
mod device;
mod exposed;
mod grant;
mod key;
mod local;
mod pool;
mod remote;

#[cfg(feature = "cuda")]
pub use device::DeviceRegion;
pub use exposed::Region;
pub use grant::Grant;
pub(crate) use key::Fields;
pub use key::RegionKey;
pub use local::{LocalMemory, LocalMemoryMut};
pub use pool::{Block, Exposed, Pool, Private};
pub use remote::{BatchEntry, Notice, RemoteRegion};
