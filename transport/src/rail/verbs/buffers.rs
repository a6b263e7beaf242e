//! The registered memory that a link's frames pass through.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{MmapOptions, MmapRaw};
use rdma_mummy_sys::ibv_access_flags;

use super::geometry::Geometry;
use super::memlock;
use super::sys::{Context, MemoryRegion};
use crate::Span;

/// The limit on locked memory is the process's, so this sum is too.
static PINNED_BYTES: AtomicU64 = AtomicU64::new(0);

/// What the limit leaves after the buffers of all links.
pub(super) fn lockable_bytes() -> Option<u64> {
    memlock::limit_bytes().map(|limit| limit.saturating_sub(PINNED_BYTES.load(Relaxed)))
}

/// Receive slots, then the send ring. Peers have no access.
pub(super) struct Buffers {
    region: MemoryRegion,
    mapping: MmapRaw,
    inbox_bytes: usize,
}

/// A part of the buffers, with the key that the device knows it by.
#[derive(Clone, Copy)]
pub(super) struct Pinned {
    pub span: Span,
    pub key: u32,
}

impl Buffers {
    pub fn new(context: &Arc<Context>, geometry: &Geometry) -> io::Result<Self> {
        let mapping = MmapRaw::from(MmapOptions::new().len(geometry.pinned_bytes()).map_anon()?);
        let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE;
        let region = MemoryRegion::new(context, mapping.as_ptr() as usize, mapping.len(), access)?;
        PINNED_BYTES.fetch_add(mapping.len() as u64, Relaxed);
        Ok(Self { region, mapping, inbox_bytes: geometry.inbox_bytes() })
    }

    pub fn slots(&self) -> Pinned {
        Pinned { span: self.all().part(0, self.inbox_bytes), key: self.region.local_key }
    }

    pub fn ring(&self) -> Pinned {
        Pinned { span: self.all().after(self.inbox_bytes), key: self.region.local_key }
    }

    fn all(&self) -> Span {
        Span { at: self.mapping.as_mut_ptr(), len: self.mapping.len() }
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        PINNED_BYTES.fetch_sub(self.mapping.len() as u64, Relaxed);
    }
}
