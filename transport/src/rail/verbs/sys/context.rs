//! Devices, their ports and events, and registered memory.

use std::ffi::CStr;
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use rdma_mummy_sys::*;

use super::{created, set_nonblocking, succeeded};
use crate::Span;
use crate::os::fork::{self, Maker};

/// The devices of this host.
pub(crate) struct DeviceList {
    devices: NonNull<*mut ibv_device>,
    count: usize,
}

impl DeviceList {
    pub fn new() -> io::Result<Self> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let devices = created(unsafe { ibv_get_device_list(&mut count) })?;
        Ok(Self { devices, count: count.max(0) as usize })
    }

    pub fn iter(&self) -> impl Iterator<Item = ListedDevice<'_>> {
        // SAFETY: the list holds `count` devices, which live until it is freed.
        (0..self.count).map(|index| ListedDevice(unsafe { &*self.devices.add(index).read() }))
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours. Devices that were opened stay valid.
        unsafe { ibv_free_device_list(self.devices.as_ptr()) }
    }
}

pub(crate) struct ListedDevice<'a>(&'a ibv_device);

impl ListedDevice<'_> {
    pub fn name(&self) -> String {
        let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(&self.0.name));
        name.unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether it speaks the InfiniBand transport, as RoCE does too.
    pub fn has_infiniband_transport(&self) -> bool {
        self.0.transport_type == ibv_transport_type::IBV_TRANSPORT_IB
    }

    pub fn open(&self) -> io::Result<Context> {
        // SAFETY: the device is in a live list. Neither call takes anything else.
        let raw = unsafe {
            // This fails if the program has registered memory already, and then it has made its
            // choice.
            if ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0 {
                tracing::debug!("registered memory is not protected against fork");
            }
            created(ibv_open_device(std::ptr::from_ref(self.0).cast_mut()))?
        };
        let mut context =
            Context { raw, domain: std::ptr::null_mut(), maker: Maker::this_process() };
        context.bar_children(true);
        // SAFETY: the context is open.
        context.domain = created(unsafe { ibv_alloc_pd(raw.as_ptr()) })?.as_ptr();
        set_nonblocking(context.as_fd())?;
        Ok(context)
    }
}

/// An open device and its one protection domain. Its descriptor is readable while an [`Event`]
/// waits.
pub(crate) struct Context {
    pub(super) raw: NonNull<ibv_context>,
    pub(super) domain: *mut ibv_pd,
    maker: Maker,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// An entry of a port's address table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gid {
    pub index: u8,
    pub address: std::net::Ipv6Addr,
    pub roce_v2: bool,
}

/// What a device reports outside its completion queues.
#[derive(Debug)]
pub(crate) enum Event {
    QueuePairFailed { number: u32, cause: &'static str },
    DeviceFailed { cause: &'static str },
    PortChanged { port: i32 },
    Other,
}

impl Context {
    /// A forked child shares the kernel's objects with its parent, so it must not destroy them.
    pub(super) fn is_inherited(&self) -> bool {
        self.maker.has_forked()
    }

    fn bar_children(&self, are_barred: bool) {
        // SAFETY: the context is open.
        let raw = unsafe { self.raw.as_ref() };
        fork::set_barred(&[raw.cmd_fd, raw.async_fd], are_barred);
    }

    pub fn attributes(&self) -> io::Result<ibv_device_attr> {
        // SAFETY: the context is open, and the attributes are plain numbers.
        unsafe {
            let mut attributes = zeroed();
            succeeded(ibv_query_device(self.raw.as_ptr(), &mut attributes)).map(|()| attributes)
        }
    }

    pub fn port(&self, port: u8) -> io::Result<ibv_port_attr> {
        // SAFETY: the context is open, and the attributes are plain numbers.
        unsafe {
            let mut attributes = zeroed();
            succeeded(ibv_query_port(self.raw.as_ptr(), port, &mut attributes)).map(|()| attributes)
        }
    }

    /// `None` if the entry is empty. These two calls are older than `ibv_query_gid_ex`.
    pub fn gid(&self, port: u8, index: u8) -> Option<Gid> {
        let context = self.raw.as_ptr();
        let (mut gid, mut kind) = (ibv_gid { raw: [0; 16] }, IBV_GID_TYPE_SYSFS_IB_ROCE_V1);
        // SAFETY: the context is open, both outputs are writable, and any bytes make a GID.
        unsafe {
            if ibv_query_gid(context, port, index.into(), &mut gid) != 0 || gid.raw[8..] == [0; 8] {
                return None;
            }
            let known = ibv_query_gid_type(context, port, index.into(), &mut kind) == 0;
            let roce_v2 = known && kind == IBV_GID_TYPE_SYSFS_ROCE_V2;
            Some(Gid { index, address: gid.raw.into(), roce_v2 })
        }
    }

    /// Reads and acknowledges an event, so that destroying its object cannot block.
    pub fn next_event(&self) -> Option<Event> {
        use ibv_event_type::*;
        let mut storage = MaybeUninit::<ibv_async_event>::zeroed();
        let raw = storage.as_mut_ptr();
        // SAFETY: the type says which member of `element` is set, and that object lives until the
        // acknowledgement. The type is read as a number, as a newer library may know more than the
        // enum.
        unsafe {
            if ibv_get_async_event(self.raw.as_ptr(), raw) != 0 {
                return None;
            }
            let kind = (&raw const (*raw).event_type).cast::<u32>().read();
            let is = |known: ibv_event_type| kind == known as u32;
            let failed =
                |cause| Event::QueuePairFailed { number: (*(*raw).element.qp).qp_num, cause };
            let changes = [
                IBV_EVENT_PORT_ACTIVE,
                IBV_EVENT_PORT_ERR,
                IBV_EVENT_GID_CHANGE,
                IBV_EVENT_LID_CHANGE,
            ];
            let event = if is(IBV_EVENT_QP_FATAL) {
                failed("the queue pair failed")
            } else if is(IBV_EVENT_QP_REQ_ERR) {
                failed("the peer made an invalid request")
            } else if is(IBV_EVENT_QP_ACCESS_ERR) {
                failed("the peer reached outside the memory that it was given")
            } else if is(IBV_EVENT_CQ_ERR) {
                Event::DeviceFailed { cause: "a completion queue failed" }
            } else if is(IBV_EVENT_DEVICE_FATAL) {
                Event::DeviceFailed { cause: "the device failed" }
            } else if changes.into_iter().any(is) {
                Event::PortChanged { port: (*raw).element.port_num }
            } else {
                Event::Other
            };
            ibv_ack_async_event(raw);
            Some(event)
        }
    }
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the context.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).async_fd) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        self.bar_children(false);
        // SAFETY: every child object held a reference to this one, and so is gone.
        unsafe {
            if !self.domain.is_null() {
                ibv_dealloc_pd(self.domain);
            }
            ibv_close_device(self.raw.as_ptr());
        }
    }
}

/// Pinned pages that work requests name by their ordinary addresses.
pub(crate) struct MemoryRegion {
    raw: NonNull<ibv_mr>,
    context: Arc<Context>,
    pub local_key: u32,
    pub remote_key: u32,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for MemoryRegion {}
// SAFETY: as above.
unsafe impl Sync for MemoryRegion {}

impl MemoryRegion {
    /// The kernel checks the range. Ordering is relaxed where the library allows it, so only a
    /// completion shows that bytes have arrived.
    pub fn new(
        context: &Arc<Context>,
        address: usize,
        bytes: usize,
        access: ibv_access_flags,
    ) -> io::Result<Self> {
        let span = Span { at: address as _, len: bytes };
        Self::relaxed(access, |access| Self::named(context, span, address as u64, access))
    }

    /// Has `register` try `access` with relaxed ordering, and then without.
    pub fn relaxed(
        access: ibv_access_flags,
        register: impl Fn(ibv_access_flags) -> io::Result<Self>,
    ) -> io::Result<Self> {
        match register(access | ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING) {
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EINVAL)) => {
                register(access)
            }
            result => result,
        }
    }

    /// Work requests name its first byte by `address`, which must have the same offset in its page.
    pub fn named(
        context: &Arc<Context>,
        span: Span,
        address: u64,
        access: ibv_access_flags,
    ) -> io::Result<Self> {
        // SAFETY: the domain lives, and registering neither reads nor writes the range.
        Self::own(context, unsafe {
            ibv_reg_mr_iova2(context.domain, span.at.cast(), span.len, address, access.0)
        })
    }

    /// As `named`, for `len` bytes from `offset` of a dma-buf, which may be closed afterwards.
    #[cfg(feature = "cuda")]
    pub fn of_dma_buf(
        context: &Arc<Context>,
        (file, offset): (std::os::fd::RawFd, u64),
        len: usize,
        address: u64,
        access: ibv_access_flags,
    ) -> io::Result<Self> {
        // SAFETY: the domain lives, and the kernel checks the descriptor and the range.
        Self::own(context, unsafe {
            ibv_reg_dmabuf_mr(context.domain, offset, len, address, file, access.0 as i32)
        })
    }

    fn own(context: &Arc<Context>, made: *mut ibv_mr) -> io::Result<Self> {
        let raw = created(made)?;
        // SAFETY: the region was just made.
        let (local_key, remote_key) = unsafe { (raw.as_ref().lkey, raw.as_ref().rkey) };
        Ok(Self { raw, context: Arc::clone(context), local_key, remote_key })
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        if !self.context.is_inherited() {
            // SAFETY: the region is ours.
            unsafe { ibv_dereg_mr(self.raw.as_ptr()) };
        }
    }
}
