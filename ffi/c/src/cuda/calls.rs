//! What the ordinary functions do instead, when they are called on a view.
//!
//! Each is unsafe as the function of the core that it calls: the caller of the exported function keeps the buffers
//! until the request has ended, and the stream for the call.

#![cfg_attr(not(feature = "cuda"), expect(unused))]

use std::os::fd::BorrowedFd;

#[cfg(feature = "cuda")]
use fishplate::cuda::{DeviceSpan, DmaBuf, Stream};
use fishplate::raw::{Arguments, Batch, ChannelId, Driver, Grant, Label, RequestId, Source, Span};
use fishplate::{Domain, Engine, ErrorKind, Group, Result};

use super::CallerStream;

macro_rules! with_cuda {
    ($call:expr) => {{
        #[cfg(feature = "cuda")]
        // SAFETY: see above.
        return unsafe { $call };
        #[cfg(not(feature = "cuda"))]
        Err(fishplate::Error::invalid(
            "this build of fishplate has no CUDA, and takes no GPU buffers",
        ))
    }};
}

#[cfg(feature = "cuda")]
impl CallerStream {
    unsafe fn get(self) -> Stream {
        // SAFETY: see above.
        unsafe { Stream::from_raw(std::ptr::with_exposed_provenance_mut(self.0)) }
    }
}

#[cfg(feature = "cuda")]
fn on_device(buffer: Span) -> Result<DeviceSpan> {
    DeviceSpan::new(buffer.at.addr() as u64, buffer.len)
}

/// Only a wrong argument is the call's error. Any other is the request's.
fn as_request(engine: &Engine, started: Result<RequestId>) -> Result<RequestId> {
    started.or_else(|error| match error.kind() {
        ErrorKind::InvalidArgument => Err(error),
        _ => Ok(engine.drive(|driver| driver.refuse(error))),
    })
}

#[cfg(feature = "cuda")]
fn start(
    engine: &Engine,
    buffer: Span,
    operation: impl FnOnce(&mut Driver, DeviceSpan) -> RequestId,
) -> Result<RequestId> {
    as_request(
        engine,
        on_device(buffer).map(|buffer| engine.drive(|driver| operation(driver, buffer))),
    )
}

#[cold]
pub(crate) unsafe fn send(
    engine: &Engine,
    (to, label, data): (ChannelId, Label, Span),
    stream: CallerStream,
) -> Result<RequestId> {
    with_cuda!(start(engine, data, |driver, data| driver.send_device(
        to,
        label,
        data,
        Some(stream.get())
    )))
}

#[cold]
pub(crate) unsafe fn receive(
    engine: &Engine,
    (from, tag, buffer): (Source, u64, Span),
    cookie: usize,
    stream: CallerStream,
) -> Result<RequestId> {
    with_cuda!(start(engine, buffer, |driver, buffer| {
        let id = driver.recv_device(from, tag, buffer, Some(stream.get()));
        driver.set_cookie(id, cookie);
        id
    }))
}

#[cold]
pub(crate) unsafe fn access(
    engine: &Engine,
    to: ChannelId,
    batch: &Batch<'_>,
    stream: CallerStream,
) -> Result<RequestId> {
    with_cuda!(start(engine, batch.whole, |driver, local| {
        driver.access_device(to, batch, local, Some(stream.get()))
    }))
}

#[cold]
pub(crate) unsafe fn collective(
    group: &Group,
    arguments: &Arguments<'_>,
    stream: CallerStream,
) -> Result<RequestId> {
    with_cuda!(as_request(group.engine(), group.start_raw_device(arguments, stream.get())))
}

pub(super) unsafe fn grant(domain: &Domain, memory: Span, stream: CallerStream) -> Result<Grant> {
    with_cuda!(Grant::of_device(domain, on_device(memory)?, Some(stream.get())))
}

/// `dma_buf` is a descriptor, and where in it the memory starts.
pub(super) unsafe fn register(
    domain: &Domain,
    memory: Span,
    dma_buf: Option<(BorrowedFd<'_>, u64)>,
) -> Result<Option<Box<dyn Send + Sync>>> {
    with_cuda!(
        domain.register_device(
            on_device(memory)?,
            dma_buf.map(|(file, offset)| DmaBuf { file, offset })
        )
    )
}

pub(super) fn drop_freed(domain: &Domain) {
    #[cfg(feature = "cuda")]
    domain.drop_freed_device_memory();
}
