//! Messages between two ranks of a group, to and from GPU memory.

use bytemuck::Pod;
use fishplate_transport::cuda::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use fishplate_transport::cuda::{start_recv, start_send};
use fishplate_transport::{Received, Request, Result};

use super::Group;

/// Messages in GPU memory. The other rank's memory may be of either kind.
impl Group {
    /// As [`send`](Self::send), after all the work that is on `stream` now. It always waits for the matching receive.
    pub fn send_device<T: Pod>(
        &self,
        data: &impl DevicePtr<T>,
        to: u32,
        tag: u64,
        stream: &CudaStream,
    ) -> Result<()> {
        // SAFETY: the borrow outlasts the wait.
        let id = unsafe { start_send(self.engine(), self.channel(to), data, tag, stream) };
        self.engine().wait(id).result.map(drop)
    }

    /// Starts a [`send_device`](Self::send_device), without waiting for the stream.
    pub fn start_send_device<T: Pod>(
        &self,
        data: CudaSlice<T>,
        to: u32,
        tag: u64,
        stream: &CudaStream,
    ) -> Request<'_, CudaSlice<T>> {
        // SAFETY: the request keeps the slice.
        let id = unsafe { start_send(self.engine(), self.channel(to), &data, tag, stream) };
        Request::from_raw(self.engine(), id, data)
    }

    /// As [`recv`](Self::recv), after all the work that is on `stream` now. Once it has returned, work on any stream
    /// sees the message.
    pub fn recv_device<T: Pod>(
        &self,
        buffer: &mut impl DevicePtrMut<T>,
        from: impl Into<Option<u32>>,
        tag: u64,
        stream: &CudaStream,
    ) -> Result<Received> {
        // SAFETY: the borrow outlasts the wait.
        let id =
            unsafe { start_recv(self.engine(), self.source(from.into()), buffer, tag, stream) };
        self.engine().wait(id).result
    }

    /// Starts a [`recv_device`](Self::recv_device), without waiting for the stream.
    pub fn start_recv_device<T: Pod>(
        &self,
        mut buffer: CudaSlice<T>,
        from: impl Into<Option<u32>>,
        tag: u64,
        stream: &CudaStream,
    ) -> Request<'_, CudaSlice<T>, Received> {
        let from = self.source(from.into());
        // SAFETY: the request keeps the slice.
        let id = unsafe { start_recv(self.engine(), from, &mut buffer, tag, stream) };
        Request::from_raw(self.engine(), id, buffer)
    }
}
