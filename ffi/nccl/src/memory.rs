//! Registered memory, and the buffers in it.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

#[cfg(feature = "cuda")]
use fishplate_transport::cuda::{DeviceSpan, DmaBuf};
use fishplate_transport::raw::{ChannelId, Driver, Label, RequestId, Source, Span};
use fishplate_transport::{Error, Result};

use crate::abi::{MESSAGE_BYTES_MAX, POINTER_CUDA, POINTER_HOST};
use crate::comm::OpenDevice;

/// What NCCL calls an `mhandle`. It serves on any comm.
pub struct Memory {
    whole: Whole,
    _registration: Option<Box<dyn Send + Sync>>,
}

enum Whole {
    Exactly(Place),
    /// `ncclCommRegister` rounds outwards to the host's pages, and so beyond a small allocation. Each buffer in these
    /// is looked up as it is used.
    #[cfg(feature = "cuda")]
    PagesAround(Span),
}

/// Tells live registrations apart.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct MemoryId(usize);

#[derive(Clone, Copy)]
enum Place {
    Host(Span),
    #[cfg(feature = "cuda")]
    Device(DeviceSpan),
}

/// What one send or receive is given.
#[derive(Clone, Copy)]
pub struct Buffer {
    place: Place,
    pub memory: MemoryId,
}

impl Memory {
    /// `dma_buf` is a descriptor of the memory, and where in that it starts.
    ///
    /// # Safety
    /// `span` must be memory of this `kind`, and stay until the result is dropped.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub unsafe fn register(
        opened: &OpenDevice,
        span: Span,
        kind: c_int,
        dma_buf: Option<(BorrowedFd<'_>, u64)>,
    ) -> Result<Self> {
        let (whole, _registration) = match kind {
            POINTER_HOST => {
                // SAFETY: passed on from the caller.
                (Whole::Exactly(Place::Host(span)), unsafe { opened.domain.register_span(span) }?)
            }
            #[cfg(feature = "cuda")]
            POINTER_CUDA if opened.device.reaches_gpus() => {
                let exact = DeviceSpan::new(span.at as u64, span.len);
                let sample = exact.clone().or_else(|error| first_on_gpu(span).ok_or(error))?;
                if span.len > 0 {
                    // Later a kernel may be waiting for us, and allocating could wait for that.
                    opened.domain.engine().drive(|driver| driver.prepare_device(sample))?;
                }
                let dma_buf = dma_buf.map(|(file, offset)| DmaBuf { file, offset });
                match exact {
                    Ok(span) => {
                        // SAFETY: passed on from the caller.
                        let lease = unsafe { opened.domain.register_device(span, dma_buf) }?;
                        (Whole::Exactly(Place::Device(span)), lease)
                    }
                    Err(_) => (Whole::PagesAround(span), None),
                }
            }
            POINTER_CUDA => {
                let name = &opened.device.cards.name;
                return Err(Error::invalid(format_args!("{name} cannot reach GPU memory")));
            }
            _ => return Err(Error::invalid(format_args!("{kind} is no kind of pointer"))),
        };
        Ok(Self { whole, _registration })
    }

    pub fn id(&self) -> MemoryId {
        MemoryId(std::ptr::from_ref(self).addr())
    }
}

impl Buffer {
    pub const EMPTY: Self = Self { place: Place::Host(Span::EMPTY), memory: MemoryId(0) };

    /// As much of `span` as lies in `memory` and fits a message. With no `memory`, it is the host's.
    #[inline]
    pub fn within(memory: Option<&Memory>, span: Span) -> Result<Self> {
        let len = span.len.min(MESSAGE_BYTES_MAX);
        let offset = |start: usize| span.at.addr().wrapping_sub(start);
        let place = match memory.map(|memory| &memory.whole) {
            None if span.at.is_null() => Place::Host(Span::EMPTY),
            None => Place::Host(span.part(0, len)),
            Some(Whole::Exactly(Place::Host(whole))) => {
                Place::Host(whole.part(offset(whole.at.addr()), len))
            }
            #[cfg(feature = "cuda")]
            Some(Whole::Exactly(Place::Device(whole))) => {
                Place::Device(whole.part(offset(whole.at as usize), len))
            }
            #[cfg(feature = "cuda")]
            Some(Whole::PagesAround(pages)) => {
                let part = pages.part(offset(pages.at.addr()), len);
                Place::Device(DeviceSpan::new(part.at as u64, part.len)?)
            }
        };
        let buffer = Self { place, memory: memory.map(Memory::id).unwrap_or_default() };
        if buffer.len() == 0 { Err(outside(span)) } else { Ok(buffer) }
    }

    /// Refuses a buffer that is only part of `span`.
    #[inline]
    pub fn as_all_of(self, span: Span) -> Result<Self> {
        if self.len() == span.len { Ok(self) } else { Err(outside(span)) }
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.place {
            Place::Host(span) => span.len,
            #[cfg(feature = "cuda")]
            Place::Device(span) => span.len,
        }
    }

    /// `is_in_place` is for a receiver whose buffers may be on a GPU, where a copy could queue behind the very kernel
    /// that waits for it.
    ///
    /// # Safety
    /// As for `Driver::send`.
    #[inline]
    pub unsafe fn send(
        self,
        driver: &mut Driver,
        to: ChannelId,
        label: Label,
        is_in_place: bool,
    ) -> RequestId {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.place {
                Place::Host(span) if is_in_place && span.len > 0 => {
                    driver.send_in_place(to, label, span)
                }
                Place::Host(span) => driver.send(to, label, span),
                #[cfg(feature = "cuda")]
                Place::Device(span) => driver.send_device(to, label, span, None),
            }
        }
    }

    /// # Safety
    /// As for `Driver::recv`.
    #[inline]
    pub unsafe fn receive(self, driver: &mut Driver, from: Source, tag: u64) -> RequestId {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.place {
                Place::Host(span) => driver.recv(from, tag, span),
                #[cfg(feature = "cuda")]
                Place::Device(span) => driver.recv_device(from, tag, span, None),
            }
        }
    }
}

/// A byte of GPU memory in the first page, where an allocation must reach if `pages` is rounded from it.
#[cfg(feature = "cuda")]
fn first_on_gpu(pages: Span) -> Option<DeviceSpan> {
    const ALLOCATION_ALIGNMENT: usize = 256;
    const PAGE_MAX: usize = 64 << 10;
    let mut offsets = (0..pages.len.min(PAGE_MAX)).step_by(ALLOCATION_ALIGNMENT);
    offsets.find_map(|offset| DeviceSpan::new((pages.at.addr() + offset) as u64, 1).ok())
}

#[cold]
fn outside(Span { at, len }: Span) -> Error {
    Error::invalid(format_args!(
        "the {len} bytes at {at:p} lie outside the memory of their handle, or are more than {MESSAGE_BYTES_MAX}"
    ))
}
