//! What CUDA must do so that a network card can read and write a GPU's memory.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::Path;

use cudarc::driver::sys::CUdevice;

use super::context::{cuDeviceGetAttribute, device_at};
use super::span::{Attribute, attributes};
use super::{Context, DeviceSpan, MemoryKind, device_count, library};
use crate::Result;

driver_calls! {
    cuFlushGPUDirectRDMAWrites(target: c_int, scope: c_int);
    cuMemGetAddressRange_v2(base: *mut u64, len: *mut usize, at: u64);
    cuMemGetHandleForAddressRange(file: *mut c_int, at: u64, len: usize, kind: c_int, flags: u64);
    cuPointerSetAttribute(value: *const c_void, attribute: c_int, at: u64);
}

/// Values of `CUdevice_attribute`.
const ALLOWS_RDMA: c_int = 116;
const FLUSH_OPTIONS: c_int = 117;
const WRITE_ORDERING: c_int = 118;
const EXPORTS_DMA_BUF: c_int = 124;

const FLUSH_BY_HOST: c_int = 1;
/// The ordering, or the scope of a flush, under which the GPU that owns the memory sees a card's writes.
const TO_OWNER: c_int = 100;
const CURRENT_CONTEXT: c_int = 0;
const HANDLE_DMA_BUF: c_int = 1;
const POINTER_SYNC_MEMOPS: c_int = 6;

/// One of them is there while the kernel has the module.
const PEER_MEMORY_SIGNS: [&str; 3] = [
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
];

/// How cards can be given a GPU's memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ways {
    pub has_dma_buf: bool,
    pub has_peer_memory: bool,
}

/// 0 if the driver does not know it.
fn attribute(device: CUdevice, number: c_int) -> c_int {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cuDeviceGetAttribute(&mut value, number, device) }.map_or(0, |()| value)
}

fn needs_flush(device: CUdevice) -> bool {
    attribute(device, WRITE_ORDERING) < TO_OWNER
}

impl Ways {
    /// None, if nothing could make a card's writes visible to a kernel that is running.
    pub fn of(device: CUdevice) -> Self {
        if needs_flush(device) && attribute(device, FLUSH_OPTIONS) & FLUSH_BY_HOST == 0 {
            return Self::default();
        }
        Self {
            has_dma_buf: attribute(device, EXPORTS_DMA_BUF) != 0,
            has_peer_memory: attribute(device, ALLOWS_RDMA) != 0
                && PEER_MEMORY_SIGNS.iter().any(|sign| Path::new(sign).exists()),
        }
    }

    /// Those that every GPU has. This makes no context, and does not load the driver.
    pub fn of_all_gpus() -> Self {
        let count = if library::is_loaded() { device_count().unwrap_or(0) } else { 0 };
        let each = (0..count).map(|ordinal| device_at(ordinal).map(Self::of).unwrap_or_default());
        let both = |ours: Self, theirs: Self| Self {
            has_dma_buf: ours.has_dma_buf && theirs.has_dma_buf,
            has_peer_memory: ours.has_peer_memory && theirs.has_peer_memory,
        };
        each.reduce(both).unwrap_or_default()
    }
}

/// The allocation or mapping that holds `at` and its buffer id, if a card may register it. Managed memory moves.
pub(crate) fn pinnable_at(at: u64) -> Option<(Range<usize>, u64)> {
    let span = DeviceSpan::new(at, 1).ok()?;
    let allocation =
        span.allocation().ok().filter(|it| it.can_rdma && it.kind != MemoryKind::Managed)?;
    let (_entered, mut base, mut len) = (span.context().ok()?.enter().ok()?, 0, 0);
    // SAFETY: the pointers are to locals.
    unsafe { cuMemGetAddressRange_v2(&mut base, &mut len, at) }.ok()?;
    Some((base as usize..base as usize + len, allocation.buffer_id))
}

pub(crate) fn buffer_id_at(at: u64) -> Option<u64> {
    let [memory_type, id] = attributes(at, [Attribute::MemoryType, Attribute::BufferId]).ok()?;
    (memory_type != 0).then_some(id)
}

/// A dma-buf of the host's pages that `span` touches, and the device address of its first byte.
pub(crate) fn export(span: DeviceSpan) -> Result<(OwnedFd, u64)> {
    let page = rustix::param::page_size() as u64;
    let (start, end) = (span.at / page * page, (span.at + span.len as u64).next_multiple_of(page));
    let (_entered, mut file) = (span.context()?.enter()?, -1);
    // SAFETY: the pointer is to a local, which on success is a new descriptor.
    unsafe {
        cuMemGetHandleForAddressRange(&mut file, start, (end - start) as usize, HANDLE_DMA_BUF, 0)?;
        Ok((OwnedFd::from_raw_fd(file), start))
    }
}

/// Otherwise a program's blocking copy into `span` may return early, and a card read what was there before.
/// Virtual memory has this only as a flag of its whole context, and setting that can deadlock the driver.
pub(crate) fn make_copies_synchronous(span: DeviceSpan) -> Result<()> {
    if span.allocation()?.kind == MemoryKind::Plain {
        let (_entered, on): (_, c_uint) = (span.context()?.enter()?, 1);
        // SAFETY: the pointer is to a local.
        unsafe { cuPointerSetAttribute((&raw const on).cast(), POINTER_SYNC_MEMOPS, span.at) }?;
    }
    Ok(())
}

impl Context {
    /// Makes the writes that cards have completed visible to kernels, running ones included. It waits for no kernel.
    pub(crate) fn flush_remote_writes(self) -> Result<()> {
        if needs_flush(self.device()) {
            let _entered = self.enter()?;
            // SAFETY: it takes no pointer.
            unsafe { cuFlushGPUDirectRDMAWrites(CURRENT_CONTEXT, TO_OWNER) }?;
        }
        Ok(())
    }
}
