//! `libnccl-net-fishplate.so`: NCCL's network plugin interface, versions 9 to 12, on fishplate's comms.
//!
//! `versions.rs` holds the four tables, and `calls.rs` the functions that they share. Only those two see NCCL's
//! pointers. `docs/nccl.md` is the manual.

mod abi;
mod calls;
mod comm;
mod devices;
mod log;
mod memory;
mod reload;
mod request;
mod session;
mod status;
mod versions;
