//! Device memory that a request has borrowed, and what the driver knows of it.

use std::ffi::{c_int, c_uint, c_void};

use cudarc::driver::sys::CUcontext;

use super::{Context, library};
use crate::{Error, Result, Span};

driver_calls! {
    cuPointerGetAttribute(value: *mut c_void, attribute: c_int, at: u64);
    cuPointerGetAttributes(count: c_uint, attributes: *mut c_int, values: *mut *mut c_void, at: u64);
}

/// The values of `CUpointer_attribute`.
#[derive(Clone, Copy)]
pub(super) enum Attribute {
    Context = 1,
    MemoryType = 2,
    BufferId = 7,
    IsManaged = 8,
    Ordinal = 9,
    RangeStart = 11,
    RangeSize = 12,
    CanRdma = 15,
    Pool = 17,
}

const MEMORY_TYPE_HOST: u64 = 1;
const MEMORY_TYPE_DEVICE: u64 = 2;

/// All are 0 for an address that CUDA does not know.
pub(super) fn attributes<const N: usize>(at: u64, which: [Attribute; N]) -> Result<[u64; N]> {
    // Narrower values fill the low bytes.
    let (mut numbers, mut values) = (which.map(|it| it as c_int), [0u64; N]);
    let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
    // SAFETY: there are `N` of each, and no value has more than 8 bytes.
    unsafe { cuPointerGetAttributes(N as c_uint, numbers.as_mut_ptr(), places.as_mut_ptr(), at) }?;
    Ok(values)
}

/// A device address and a length, with no claim that they stay valid: whoever starts a request promises that.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceSpan {
    /// The first byte, which the processor must never touch.
    pub at: u64,
    /// The number of bytes.
    pub len: usize,
    context: Option<Context>,
}

/// How memory was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// By `cuMemAlloc`.
    Plain,
    /// In a stream's order, as cudarc does.
    Pool,
    /// By `cuMemCreate` and `cuMemMap`.
    Virtual,
    /// By `cuMemAllocManaged`.
    Managed,
}

/// What a span's first byte is part of.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// Where it starts. For virtual memory that is the reservation, mapped or not.
    pub base: u64,
    /// The number of bytes.
    pub len: usize,
    /// Unlike the address, this is never used again.
    pub buffer_id: u64,
    /// How it was made.
    pub kind: MemoryKind,
    /// Whether other processes can open it.
    pub can_ipc: bool,
    /// Whether network cards can register it.
    pub can_rdma: bool,
}

impl DeviceSpan {
    /// No bytes, and no context.
    pub const EMPTY: Self = Self { at: 0, len: 0, context: None };

    /// Checks that the bytes are device memory. If there are none, CUDA is left alone.
    pub fn new(at: u64, len: usize) -> Result<Self> {
        use Attribute::{IsManaged, MemoryType, Ordinal, RangeSize, RangeStart};
        if len == 0 {
            return Ok(Self::EMPTY);
        }
        library::start()?;
        let [memory_type, is_managed, raw, ordinal, base, size] = attributes(
            at,
            [MemoryType, IsManaged, Attribute::Context, Ordinal, RangeStart, RangeSize],
        )?;
        if memory_type != MEMORY_TYPE_DEVICE && is_managed == 0 {
            let what = match memory_type {
                MEMORY_TYPE_HOST => "it is pinned host memory",
                _ => "it is host memory, or has been freed",
            };
            return Err(Error::invalid(format_args!("{at:#x} is no GPU memory: {what}")));
        }
        let last = at.saturating_add(len as u64 - 1);
        let is_within = last.wrapping_sub(base) < size || (size == 0 && is_managed != 0);
        // Virtual memory belongs to no context. Its range may have holes, and may go on in another.
        let fits = match raw {
            0 => attributes(last, [MemoryType, Attribute::Pool]).map(|[memory_type, pool]| {
                memory_type == MEMORY_TYPE_DEVICE && (is_within || pool == 0)
            })?,
            _ => is_within,
        };
        if !fits {
            return Err(Error::invalid(format_args!(
                "{len} bytes at {at:#x} reach beyond the end of their allocation of GPU memory"
            )));
        }
        let context = match raw {
            0 => Context::current()?
                .filter(|current| current.ordinal() == ordinal as u32)
                .map_or_else(|| Context::primary(ordinal as u32), Ok)?,
            // SAFETY: a context lives as long as its memory.
            _ => unsafe { Context::from_raw(raw as CUcontext) }?,
        };
        Ok(Self::within(context, at, len))
    }

    /// Memory that is known to be `context`'s to use.
    pub(crate) fn within(context: Context, at: u64, len: usize) -> Self {
        Self { at, len, context: Some(context) }
    }

    /// As the protocol carries it.
    pub(crate) fn disguised(self) -> Span {
        Span::on_device(self.at, self.len)
    }

    /// The opposite, where the context is not at hand.
    #[cfg(feature = "verbs")]
    pub(crate) fn behind(span: Span) -> Result<Self> {
        Self::new(span.address(), span.len)
    }

    /// Up to `len` bytes from `offset` on: whatever lies past the end is cut off.
    #[must_use]
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { at: self.at + offset as u64, len: len.min(self.len - offset), ..self }
    }

    /// The bytes from `offset` on.
    #[must_use]
    pub fn after(self, offset: usize) -> Self {
        self.part(offset, usize::MAX)
    }

    /// The context to use it in. Only [`EMPTY`](Self::EMPTY) has none.
    pub fn context(self) -> Result<Context> {
        self.context.ok_or_else(|| Error::invalid("an empty buffer is on no GPU"))
    }

    /// Asks the driver.
    pub fn allocation(self) -> Result<Allocation> {
        use Attribute::{BufferId, CanRdma, IsManaged, Pool, RangeSize, RangeStart};
        let _entered = self.context()?.enter()?;
        let [base, len, buffer_id, is_managed, pool, context] = attributes(
            self.at,
            [RangeStart, RangeSize, BufferId, IsManaged, Pool, Attribute::Context],
        )?;
        if len == 0 {
            return Err(Error::invalid(format_args!("the GPU memory at {:#x} is gone", self.at)));
        }
        let kind = match (is_managed, pool, context) {
            (1.., _, _) => MemoryKind::Managed,
            (_, 1.., _) => MemoryKind::Pool,
            (_, _, 0) => MemoryKind::Virtual,
            _ => MemoryKind::Plain,
        };
        // The call for several attributes is not documented to know this one.
        let mut can_rdma = 0u64;
        // SAFETY: the pointer is to a local that is wide enough. A failure leaves it 0.
        let _ =
            unsafe { cuPointerGetAttribute((&raw mut can_rdma).cast(), CanRdma as c_int, self.at) };
        // Some drivers deny that plain memory can be opened by others, so they are not asked.
        let (can_ipc, can_rdma) = (kind == MemoryKind::Plain, can_rdma != 0);
        Ok(Allocation { base, len: len as usize, buffer_id, kind, can_ipc, can_rdma })
    }
}
