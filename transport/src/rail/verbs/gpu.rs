//! GPUDirect: registering a GPU's memory with a card, as a dma-buf or else through nvidia-peermem.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;

use fishplate_mr_cache::{Access, Allocation, DeviceCache, DeviceRegistrar, Lease};
use rdma_mummy_sys::ibv_access_flags;

use super::device::{EXPOSED, Pinner, WRITABLE, flags_for};
use super::sys::MemoryRegion;
use super::{Device, Region};
use crate::cuda::gpudirect::{self, Ways};
use crate::cuda::{DeviceSpan, DmaBuf};
use crate::{Error, Result, Span};

/// Each takes an entry in the card's tables, and a search for room visits all.
const REGIONS_MAX: usize = 4096;

pub(super) fn cache(pinner: Pinner) -> DeviceCache<Pinner> {
    DeviceCache::new(pinner, REGIONS_MAX)
}

impl Device {
    /// Whether it takes the memory of all GPUs as dma-bufs, and by address. Without CUDA in the process, neither.
    pub(super) fn ways_to_gpus(&self) -> [bool; 2] {
        let ways = Ways::of_all_gpus();
        [ways.has_dma_buf && self.gpu_cache.registrar().takes_dma_bufs(), ways.has_peer_memory]
    }

    /// A registration of `span` that peers may write. `None` means that its bytes must be staged.
    pub fn try_register_device(&self, span: DeviceSpan) -> Option<Region> {
        let report =
            |error: &_| tracing::debug!("{} bytes of GPU memory go in copies: {error}", span.len);
        self.gpu_cache
            .get(span.at as usize, span.len, WRITABLE)
            .inspect_err(report)
            .ok()
            .map(Region)
    }

    /// As `expose`. `None` means that peers must reach it in copies.
    pub fn expose_device(
        &self,
        span: DeviceSpan,
        address: u64,
    ) -> Result<Option<(u32, Box<dyn Send + Sync>)>> {
        let pinner = self.gpu_cache.registrar();
        if pinner.allocation_at(span.at as usize).is_none() {
            return Ok(None);
        }
        let bytes = span.at as usize..span.at as usize + span.len;
        let region =
            pinner.pin(bytes.clone(), |source| pinner.name(source, &bytes, address, EXPOSED));
        let report = |cause: &_| tracing::debug!("peers will reach GPU memory in copies: {cause}");
        Ok(region.inspect_err(report).ok().map(|region| (region.remote_key, Box::new(region) as _)))
    }

    /// Registers `span` now, and keeps it so for as long as the lease lives.
    ///
    /// # Safety
    /// `span` must stay allocated until then, and `dma_buf` must be of it.
    pub unsafe fn vouch_device(
        &self,
        span: DeviceSpan,
        dma_buf: Option<DmaBuf<'_>>,
    ) -> Result<Lease> {
        let (cache, at) = (&self.gpu_cache, span.at as usize);
        let register = |bytes: Range<usize>, access| match dma_buf {
            Some(DmaBuf { file, offset }) => {
                let source =
                    Source::DmaBuf { file: file.as_raw_fd(), start: span.at.wrapping_sub(offset) };
                cache.registrar().cached(source, &bytes, access)
            }
            None => cache.registrar().register_device(bytes, access),
        };
        // SAFETY: passed on from the caller.
        unsafe { cache.vouch(at, span.len, WRITABLE, register) }.map_err(|cause| {
            let action = format_args!("register {} bytes of GPU memory on {}", span.len, self.name);
            Error::system(action, io::Error::other(cause))
        })
    }

    pub fn drop_freed_device_memory(&self) {
        self.gpu_cache.drop_stale();
    }
}

/// How the kernel is to find GPU memory.
#[derive(Clone, Copy)]
enum Source {
    /// Its first byte has the device address `start`.
    DmaBuf {
        file: i32,
        start: u64,
    },
    PeerMemory,
}

impl Pinner {
    /// A card that knows the call objects to the descriptor instead.
    fn takes_dma_bufs(&self) -> bool {
        let trial = MemoryRegion::of_dma_buf(&self.context, (-1, 0), 0, 0, ibv_access_flags(0));
        !matches!(
            trial.err().and_then(|cause| cause.raw_os_error()),
            Some(libc::EOPNOTSUPP | libc::EPROTONOSUPPORT | libc::ENOSYS | libc::ENOTTY)
        )
    }

    /// Has `register` try each way to `bytes` that its GPU offers.
    fn pin(
        &self,
        bytes: Range<usize>,
        register: impl Fn(Source) -> io::Result<MemoryRegion>,
    ) -> io::Result<MemoryRegion> {
        let span = DeviceSpan::new(bytes.start as u64, bytes.len()).map_err(io::Error::other)?;
        let ways = Ways::of(span.context().map_err(io::Error::other)?.device());
        let mut pinned = Err(io::Error::other(
            "neither dma-buf nor nvidia-peermem is there for this GPU and card",
        ));
        if ways.has_dma_buf && self.takes_dma_bufs() {
            let exported = gpudirect::export(span).map_err(io::Error::other);
            pinned = exported.and_then(|(file, start)| {
                register(Source::DmaBuf { file: file.as_raw_fd(), start })
            });
        }
        if pinned.is_err() && ways.has_peer_memory {
            pinned = register(Source::PeerMemory);
        }
        pinned.and_then(|region| {
            gpudirect::make_copies_synchronous(span).map(|()| region).map_err(io::Error::other)
        })
    }

    /// A registration for the cache, which work requests name by device addresses.
    fn cached(
        &self,
        source: Source,
        bytes: &Range<usize>,
        access: Access,
    ) -> io::Result<MemoryRegion> {
        let register = |flags| self.name(source, bytes, bytes.start as u64, flags);
        let region = MemoryRegion::relaxed(flags_for(access), register)?;
        self.registrations.fetch_add(1, Relaxed);
        Ok(region)
    }

    fn name(
        &self,
        source: Source,
        bytes: &Range<usize>,
        address: u64,
        flags: ibv_access_flags,
    ) -> io::Result<MemoryRegion> {
        match source {
            Source::DmaBuf { file, start } => {
                let place = (file, (bytes.start as u64).wrapping_sub(start));
                MemoryRegion::of_dma_buf(&self.context, place, bytes.len(), address, flags)
            }
            // The module widens this to the GPU's pages of 64 KiB.
            Source::PeerMemory => {
                let span = Span { at: bytes.start as _, len: bytes.len() };
                MemoryRegion::named(&self.context, span, address, flags)
            }
        }
    }
}

impl DeviceRegistrar for Pinner {
    fn allocation_at(&self, address: usize) -> Option<Allocation> {
        gpudirect::pinnable_at(address as u64).map(|(bytes, id)| Allocation { bytes, id })
    }

    fn id_at(&self, address: usize) -> Option<u64> {
        gpudirect::buffer_id_at(address as u64)
    }

    fn register_device(&self, bytes: Range<usize>, access: Access) -> io::Result<MemoryRegion> {
        self.pin(bytes.clone(), |source| self.cached(source, &bytes, access))
    }
}
