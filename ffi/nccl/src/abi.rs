//! The layouts and numbers that NCCL's plugin interface fixes.

use std::ffi::{c_char, c_int, c_ulong, c_void};

pub const POINTER_HOST: c_int = 1;
pub const POINTER_CUDA: c_int = 2;
pub const POINTER_DMA_BUF: c_int = 4;

/// How many requests NCCL may have open on a comm. The sending side has as many for each buffer of a group.
pub const REQUESTS_MAX: usize = 32;
/// The most buffers of a grouped receive, as in NCCL's own InfiniBand transport.
pub const GROUP_MAX: usize = 8;
/// Sizes are reported as `int`.
pub const MESSAGE_BYTES_MAX: usize = c_int::MAX as usize;

pub type Logger = unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);

/// Something of NCCL's that the plugin does not use.
pub type Unused = *const c_void;

#[repr(C)]
pub struct Config {
    /// -1 if it is not set.
    pub traffic_class: c_int,
}

/// `MEMBERS` and `Later`, the fields that versions have appended, are all that differs.
#[repr(C)]
pub struct Properties<const MEMBERS: usize, Later> {
    pub name: *const c_char,
    pub pci_path: *const c_char,
    pub guid: u64,
    pub pointer_kinds: c_int,
    pub is_registration_global: c_int,
    pub forces_flush: c_int,
    pub megabits_per_second: c_int,
    pub port: c_int,
    pub latency_microseconds: f32,
    pub comms_max: c_int,
    pub group_max: c_int,
    pub offload_kind: c_int,
    pub offload_version: c_int,
    pub member_count: c_int,
    pub members: [c_int; MEMBERS],
    pub message_bytes_max: usize,
    pub collective_bytes_max: usize,
    pub later: Later,
}

#[repr(C)]
pub struct SinceV11 {
    pub multi_requests_max: c_int,
}

#[repr(C)]
pub struct SinceV12 {
    pub multi_requests_max: c_int,
    pub rail: i16,
    pub plane: i16,
}

impl Default for SinceV11 {
    fn default() -> Self {
        Self { multi_requests_max: 1 }
    }
}

impl Default for SinceV12 {
    fn default() -> Self {
        Self { multi_requests_max: 1, rail: -1, plane: -1 }
    }
}

const _: () = assert!(
    size_of::<Properties<4, ()>>() == 104
        && size_of::<Properties<4, SinceV11>>() == 112
        && size_of::<Properties<8, SinceV12>>() == 128
);
