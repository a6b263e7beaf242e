//! Reading and writing a peer's region.

use bytemuck::Pod;

use super::{LocalMemory, LocalMemoryMut, RegionKey};
use crate::engine::Driver;
use crate::protocol::{Batch, ChannelId, Direction, RequestId};
use crate::{Engine, Request, Result, Span};

/// One range of a batch. All three count bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct BatchEntry {
    /// In the initiator's memory.
    pub local_offset: usize,
    /// In the region.
    pub remote_offset: usize,
    /// How many move.
    pub len: usize,
}

/// A message of one `u64` to the region's owner, sent once all of a batch is in place, and only if it succeeds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Notice {
    /// What the owner receives it with.
    pub tag: u64,
    /// What the owner receives.
    pub value: u64,
}

/// A peer's region, as a comm or a group reaches it. Offsets count bytes.
///
/// An operation is done once its bytes are in place. Those that run at the same time have no order, and nor have
/// the entries of a batch. If the owner refuses one, it ends as [`Denied`](crate::ErrorKind::Denied), and
/// nothing else is affected.
///
/// With a region that holds `abcdefgh`:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let (owner, peer) = (domain()?, domain()?);
/// # let (comm, _accepted) = connect(&peer, &owner)?;
/// # let region = owner.expose(b"abcdefgh".to_vec())?;
/// # let key = region.key();
/// let entries = [
///     BatchEntry { local_offset: 0, remote_offset: 6, len: 2 },
///     BatchEntry { local_offset: 2, remote_offset: 0, len: 2 },
/// ];
/// let mut ends = [0u8; 4];
/// comm.remote(&key).read_batch(&mut ends[..], &entries, None)?;
/// assert_eq!(&ends, b"ghab");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct RemoteRegion<'a> {
    pub(super) engine: &'a Engine,
    pub(super) channel: ChannelId,
    key: RegionKey,
}

fn all_of(memory: &(impl LocalMemory + ?Sized), remote_offset: usize) -> [BatchEntry; 1] {
    [BatchEntry { local_offset: 0, remote_offset, len: memory.bytes() }]
}

impl<'a> RemoteRegion<'a> {
    /// For groups. `channel` must be one of `engine`'s for as long as this is used.
    #[doc(hidden)]
    #[inline]
    pub fn from_raw(engine: &'a Engine, channel: ChannelId, key: &RegionKey) -> Self {
        Self { engine, channel, key: *key }
    }

    /// Puts `data` at `offset`.
    #[inline]
    pub fn write<T: Pod>(&self, data: &[T], offset: usize) -> Result<()> {
        self.write_batch(data, &all_of(data, offset), None)
    }

    /// Fills `buffer` from `offset`.
    #[inline]
    pub fn read<T: Pod>(&self, buffer: &mut [T], offset: usize) -> Result<()> {
        self.read_batch(buffer, &all_of(buffer, offset), None)
    }

    /// Starts a [`write`](Self::write).
    #[inline]
    pub fn start_write<M: LocalMemory + 'static>(&self, data: M, offset: usize) -> Request<'a, M> {
        let entries = all_of(&data, offset);
        self.start_write_batch(data, &entries, None)
    }

    /// Starts a [`read`](Self::read).
    #[inline]
    pub fn start_read<M: LocalMemoryMut + 'static>(
        &self,
        buffer: M,
        offset: usize,
    ) -> Request<'a, M> {
        let entries = all_of(&buffer, offset);
        self.start_read_batch(buffer, &entries, None)
    }

    /// Writes each of `entries` from `data`. If any lies outside `data` or the region, none is written.
    #[inline]
    pub fn write_batch<M: LocalMemory + ?Sized>(
        &self,
        data: &M,
        entries: &[BatchEntry],
        notice: Option<Notice>,
    ) -> Result<()> {
        let batch = self.batch(Direction::Write, data.whole(), entries, notice);
        // SAFETY: `run` returns only once the request has ended.
        self.engine.run(|driver| unsafe { self.start(driver, &batch, data) }).result.map(drop)
    }

    /// Reads each of `entries` into `buffer`. If any lies outside `buffer` or the region, none is read.
    #[inline]
    pub fn read_batch<M: LocalMemoryMut + ?Sized>(
        &self,
        buffer: &mut M,
        entries: &[BatchEntry],
        notice: Option<Notice>,
    ) -> Result<()> {
        let batch = self.batch(Direction::Read, buffer.whole_mut(), entries, notice);
        // SAFETY: as above.
        self.engine.run(|driver| unsafe { self.start(driver, &batch, buffer) }).result.map(drop)
    }

    /// Starts a [`write_batch`](Self::write_batch). The entries are copied.
    #[inline]
    pub fn start_write_batch<M: LocalMemory + 'static>(
        &self,
        data: M,
        entries: &[BatchEntry],
        notice: Option<Notice>,
    ) -> Request<'a, M> {
        self.keep(&self.batch(Direction::Write, data.whole(), entries, notice), data)
    }

    /// Starts a [`read_batch`](Self::read_batch). The entries are copied.
    #[inline]
    pub fn start_read_batch<M: LocalMemoryMut + 'static>(
        &self,
        mut buffer: M,
        entries: &[BatchEntry],
        notice: Option<Notice>,
    ) -> Request<'a, M> {
        self.keep(&self.batch(Direction::Read, buffer.whole_mut(), entries, notice), buffer)
    }

    #[inline(always)]
    pub(super) fn batch<'b>(
        &'b self,
        direction: Direction,
        whole: Span,
        entries: &'b [BatchEntry],
        notice: Option<Notice>,
    ) -> Batch<'b> {
        Batch { key: &self.key, direction, whole, entries, notice }
    }

    #[inline(always)]
    fn keep<M: LocalMemory + 'static>(&self, batch: &Batch<'_>, memory: M) -> Request<'a, M> {
        // SAFETY: the request keeps the memory.
        let id = self.engine.drive(|driver| unsafe { self.start(driver, batch, &memory) });
        Request::from_raw(self.engine, id, memory)
    }

    /// # Safety
    /// `batch.whole` must be that of `memory`, which must stay until the request has ended.
    #[inline(always)]
    unsafe fn start(
        &self,
        driver: &mut Driver,
        batch: &Batch<'_>,
        memory: &(impl LocalMemory + ?Sized),
    ) -> RequestId {
        // SAFETY: passed on from the caller.
        unsafe { driver.access(self.channel, batch, |offset| memory.locate(batch.whole, offset)) }
    }
}
