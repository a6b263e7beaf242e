//! Messages to and from cudarc's slices.

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};

use super::{borrow, borrow_mut};
use crate::protocol::{ChannelId, Label, RequestId, Source};
use crate::{Engine, ListenComm, Received, RecvComm, Request, Result, SendComm};

/// For comms and groups. If it cannot be made, the request ends with the reason.
///
/// # Safety
/// `data` must stay borrowed until the request has ended.
pub unsafe fn start_send<T: Pod>(
    engine: &Engine,
    to: Result<ChannelId>,
    data: &impl DevicePtr<T>,
    tag: u64,
    stream: &CudaStream,
) -> RequestId {
    let checked = to.and_then(|to| Ok((to, borrow(data, stream)?)));
    engine.drive(|driver| match checked {
        // SAFETY: passed on from the caller.
        Ok((to, (data, stream))) => unsafe {
            driver.send_device(to, Label::tag(tag), data, Some(stream))
        },
        Err(error) => driver.refuse(error),
    })
}

/// The same for a receive.
///
/// # Safety
/// As there.
pub unsafe fn start_recv<T: Pod>(
    engine: &Engine,
    from: Result<Source>,
    buffer: &mut impl DevicePtrMut<T>,
    tag: u64,
    stream: &CudaStream,
) -> RequestId {
    let checked = from.and_then(|from| Ok((from, borrow_mut(buffer, stream)?)));
    engine.drive(|driver| match checked {
        // SAFETY: passed on from the caller.
        Ok((from, (buffer, stream))) => unsafe {
            driver.recv_device(from, tag, buffer, Some(stream))
        },
        Err(error) => driver.refuse(error),
    })
}

/// GPU memory.
impl SendComm {
    /// As [`send`](Self::send), after all the work that is on `stream` now. It always waits for the matching
    /// receive, whose memory may be of either kind.
    pub fn send_device<T: Pod>(
        &self,
        data: &impl DevicePtr<T>,
        tag: u64,
        stream: &CudaStream,
    ) -> Result<()> {
        // SAFETY: the borrow outlasts the wait.
        let id = unsafe { start_send(self.engine(), Ok(self.channel()), data, tag, stream) };
        self.engine().wait(id).result.map(drop)
    }

    /// Starts a [`send_device`](Self::send_device), without waiting for the stream.
    pub fn start_send_device<T: Pod>(
        &self,
        data: CudaSlice<T>,
        tag: u64,
        stream: &CudaStream,
    ) -> Request<'_, CudaSlice<T>> {
        // SAFETY: the request keeps the slice.
        let id = unsafe { start_send(self.engine(), Ok(self.channel()), &data, tag, stream) };
        Request::from_raw(self.engine(), id, data)
    }
}

macro_rules! impl_receives {
    ($($comm:ty),*) => {$(
        /// GPU memory.
        impl $comm {
            /// As [`recv`](Self::recv), after all the work that is on `stream` now. Once it has returned, work on any
            /// stream sees the message.
            pub fn recv_device<T: Pod>(
                &self,
                buffer: &mut impl DevicePtrMut<T>,
                tag: u64,
                stream: &CudaStream,
            ) -> Result<Received> {
                // SAFETY: the borrow outlasts the wait.
                let id = unsafe { start_recv(self.engine(), Ok(self.source()), buffer, tag, stream) };
                self.engine().wait(id).result
            }

            /// Starts a [`recv_device`](Self::recv_device), without waiting for the stream.
            pub fn start_recv_device<T: Pod>(
                &self,
                mut buffer: CudaSlice<T>,
                tag: u64,
                stream: &CudaStream,
            ) -> Request<'_, CudaSlice<T>, Received> {
                let from = Ok(self.source());
                // SAFETY: the request keeps the slice.
                let id = unsafe { start_recv(self.engine(), from, &mut buffer, tag, stream) };
                Request::from_raw(self.engine(), id, buffer)
            }
        }
    )*};
}

impl_receives!(RecvComm, ListenComm);
