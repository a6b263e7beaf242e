//! GPU memory at either end of a read or a write.

use std::ops::Deref;

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, CudaViewMut, DevicePtr, DevicePtrMut};

use super::{BatchEntry, Grant, Notice, RegionKey, RemoteRegion};
use crate::cuda::{DeviceSpan, Stream, borrow, borrow_mut};
use crate::protocol::{Direction, RequestId};
use crate::{Domain, Request, Result, Span};

/// GPU memory that peers read and write, from [`Domain::expose_device`]. Dropping it withdraws it too.
///
/// The owner may use the slice meanwhile. Peers do not wait for its streams, so it must tell them when data is
/// ready, and hear from them when theirs is.
pub struct DeviceRegion<T> {
    /// Dropped before the slice.
    grant: Grant,
    slice: CudaSlice<T>,
}

impl Domain {
    /// As [`expose`](Self::expose), once all the work that is on `stream` is done. This waits for that.
    pub fn expose_device<T: Pod>(
        &self,
        mut slice: CudaSlice<T>,
        stream: &CudaStream,
    ) -> Result<DeviceRegion<T>> {
        let (span, stream) = borrow_mut(&mut slice, stream)?;
        // SAFETY: the region owns the slice, and drops the grant first.
        let grant = unsafe { Grant::of_device(self, span, Some(stream)) }?;
        Ok(DeviceRegion { grant, slice })
    }
}

impl Grant {
    /// Exposes GPU memory, after waiting for all the work that is on `stream`.
    ///
    /// # Safety
    /// `memory` must stay allocated until the result has been dropped.
    pub unsafe fn of_device(
        domain: &Domain,
        memory: DeviceSpan,
        stream: Option<Stream>,
    ) -> Result<Self> {
        if memory.len == 0 {
            // SAFETY: there are no bytes.
            return unsafe { Self::new(domain, Span::EMPTY) };
        }
        let context = memory.context()?;
        stream.map_or(Ok(()), |stream| stream.synchronize(context))?;
        // SAFETY: passed on from the caller. No peer has the key before the region has its staging area.
        let grant = unsafe { Self::new(domain, memory.disguised()) }?;
        let number = grant.key().0.number;
        domain
            .engine()
            .drive(|driver| driver.protocol.add_device_region(&driver.rails, number, context))?;
        Ok(grant)
    }
}

impl<T> DeviceRegion<T> {
    /// What peers need.
    pub fn key(&self) -> RegionKey {
        self.grant.key()
    }

    /// For the owner's own writes.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice.as_view_mut()
    }

    /// As [`Region::withdraw`](crate::Region::withdraw).
    pub fn withdraw(self) -> CudaSlice<T> {
        drop(self.grant);
        self.slice
    }
}

impl<T> Deref for DeviceRegion<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

fn all_of(len: usize, remote_offset: usize) -> [BatchEntry; 1] {
    [BatchEntry { local_offset: 0, remote_offset, len }]
}

/// With local memory on a GPU, whichever kind the region is. Each starts after all the work that is on `stream` at
/// the call. Once a read has ended, work on any stream sees its bytes.
impl<'a> RemoteRegion<'a> {
    /// As [`write`](Self::write).
    pub fn write_device<T: Pod>(
        &self,
        data: &impl DevicePtr<T>,
        offset: usize,
        stream: &CudaStream,
    ) -> Result<()> {
        self.write_batch_device(data, &all_of(data.num_bytes(), offset), None, stream)
    }

    /// As [`read`](Self::read).
    pub fn read_device<T: Pod>(
        &self,
        buffer: &mut impl DevicePtrMut<T>,
        offset: usize,
        stream: &CudaStream,
    ) -> Result<()> {
        self.read_batch_device(buffer, &all_of(buffer.num_bytes(), offset), None, stream)
    }

    /// Starts a [`write_device`](Self::write_device).
    pub fn start_write_device<T: Pod>(
        &self,
        data: CudaSlice<T>,
        offset: usize,
        stream: &CudaStream,
    ) -> Request<'a, CudaSlice<T>> {
        let entries = all_of(data.num_bytes(), offset);
        self.start_write_batch_device(data, &entries, None, stream)
    }

    /// Starts a [`read_device`](Self::read_device).
    pub fn start_read_device<T: Pod>(
        &self,
        buffer: CudaSlice<T>,
        offset: usize,
        stream: &CudaStream,
    ) -> Request<'a, CudaSlice<T>> {
        let entries = all_of(buffer.num_bytes(), offset);
        self.start_read_batch_device(buffer, &entries, None, stream)
    }

    /// As [`write_batch`](Self::write_batch).
    pub fn write_batch_device<T: Pod>(
        &self,
        data: &impl DevicePtr<T>,
        entries: &[BatchEntry],
        notice: Option<Notice>,
        stream: &CudaStream,
    ) -> Result<()> {
        // SAFETY: the borrow outlasts the wait.
        let id = unsafe {
            self.start_on_device(Direction::Write, borrow(data, stream), entries, notice)
        };
        self.engine.wait(id).result.map(drop)
    }

    /// As [`read_batch`](Self::read_batch).
    pub fn read_batch_device<T: Pod>(
        &self,
        buffer: &mut impl DevicePtrMut<T>,
        entries: &[BatchEntry],
        notice: Option<Notice>,
        stream: &CudaStream,
    ) -> Result<()> {
        // SAFETY: the borrow outlasts the wait.
        let id = unsafe {
            self.start_on_device(Direction::Read, borrow_mut(buffer, stream), entries, notice)
        };
        self.engine.wait(id).result.map(drop)
    }

    /// Starts a [`write_batch_device`](Self::write_batch_device). The entries are copied.
    pub fn start_write_batch_device<T: Pod>(
        &self,
        data: CudaSlice<T>,
        entries: &[BatchEntry],
        notice: Option<Notice>,
        stream: &CudaStream,
    ) -> Request<'a, CudaSlice<T>> {
        // SAFETY: the request keeps the slice.
        let id = unsafe {
            self.start_on_device(Direction::Write, borrow(&data, stream), entries, notice)
        };
        Request::from_raw(self.engine, id, data)
    }

    /// Starts a [`read_batch_device`](Self::read_batch_device). The entries are copied.
    pub fn start_read_batch_device<T: Pod>(
        &self,
        mut buffer: CudaSlice<T>,
        entries: &[BatchEntry],
        notice: Option<Notice>,
        stream: &CudaStream,
    ) -> Request<'a, CudaSlice<T>> {
        let local = borrow_mut(&mut buffer, stream);
        // SAFETY: the request keeps the slice.
        let id = unsafe { self.start_on_device(Direction::Read, local, entries, notice) };
        Request::from_raw(self.engine, id, buffer)
    }

    /// # Safety
    /// `local` must stay borrowed until the request has ended.
    unsafe fn start_on_device(
        &self,
        direction: Direction,
        local: Result<(DeviceSpan, Stream)>,
        entries: &[BatchEntry],
        notice: Option<Notice>,
    ) -> RequestId {
        let batch = self.batch(direction, Span::EMPTY, entries, notice);
        self.engine.drive(|driver| match local {
            // SAFETY: passed on from the caller.
            Ok((local, stream)) => unsafe {
                driver.access_device(self.channel, &batch, local, Some(stream))
            },
            Err(error) => driver.refuse(error),
        })
    }
}
