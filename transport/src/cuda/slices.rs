//! cudarc's slices, as requests see them.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DriverError, ValidAsZeroBits,
};

use super::{Context, DeviceBuffer, DeviceSpan, Stream};
use crate::{Error, ErrorKind, Result};

fn from_cudarc(error: DriverError) -> Error {
    Error::new(ErrorKind::System, format_args!("a call of cudarc failed: {error:?}"))
}

/// `len` zeroed elements, which ranks of one host copy from directly. That cannot be done with those of cudarc's own
/// `alloc`, which come from a memory pool.
pub fn alloc<T: DeviceRepr + ValidAsZeroBits>(
    stream: &Arc<CudaStream>,
    len: usize,
) -> Result<CudaSlice<T>> {
    let bytes = len.checked_mul(size_of::<T>());
    let bytes = bytes.ok_or_else(|| Error::invalid(format_args!("{len} elements are too many")))?;
    stream.context().bind_to_thread().map_err(from_cudarc)?;
    // SAFETY: the stream keeps its context.
    let context = unsafe { Context::from_raw(stream.context().cu_ctx()) }?;
    let buffer = std::mem::ManuallyDrop::new(DeviceBuffer::new(context, bytes)?);
    // SAFETY: the slice takes the memory over, and either of its ways to free suits `cuMemAlloc`.
    let mut slice = unsafe { stream.upgrade_device_ptr(buffer.span().at, len) };
    stream.memset_zeros(&mut slice).map_err(from_cudarc)?;
    Ok(slice)
}

/// The bytes of `data`, to be read once `stream` has got to where it is now. As in cudarc's own calls, the stream's
/// context becomes the thread's, and the stream waits for what others write to `data`.
pub fn borrow<T: Pod>(
    data: &impl DevicePtr<T>,
    stream: &CudaStream,
) -> Result<(DeviceSpan, Stream)> {
    conclude(data.device_ptr(stream).0, data.num_bytes(), stream)
}

/// The same, to be written.
pub fn borrow_mut<T: Pod>(
    buffer: &mut impl DevicePtrMut<T>,
    stream: &CudaStream,
) -> Result<(DeviceSpan, Stream)> {
    let (bytes, at) = (buffer.num_bytes(), buffer.device_ptr_mut(stream).0);
    conclude(at, bytes, stream)
}

fn conclude(at: u64, bytes: usize, stream: &CudaStream) -> Result<(DeviceSpan, Stream)> {
    let stream = borrow_stream(stream)?;
    Ok((DeviceSpan::new(at, bytes)?, stream))
}

/// The same for a call with no buffer.
pub fn borrow_stream(stream: &CudaStream) -> Result<Stream> {
    // This also reports a wait that could not be enqueued.
    stream.context().bind_to_thread().map_err(from_cudarc)?;
    // SAFETY: the result is for the call that has borrowed the stream.
    Ok(unsafe { Stream::from_raw(stream.cu_stream().cast()) })
}
