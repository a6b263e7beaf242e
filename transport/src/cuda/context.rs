//! Contexts, and making one current on whichever thread has work for it.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys::{CUcontext, CUdevice};

use super::library::{self, Failure};
use crate::os::fork::Maker;
use crate::os::lock;
use crate::{Error, PciAddress, Result};

driver_calls! {
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    pub(super) cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: CUdevice);
    cuDeviceGetPCIBusId(text: *mut c_char, len: c_int, device: CUdevice);
    cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut c_uint, is_active: *mut c_int);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxGetId(context: CUcontext, id: *mut u64);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
}

const CAPTURE_MODE_RELAXED: c_int = 2;

/// A CUDA context. A GPU's primary context is retained for good once it has been used here. Any other must outlive
/// the domains that have used it.
#[derive(Clone, Copy)]
pub struct Context(&'static Facts);

struct Facts {
    raw: CUcontext,
    /// Unlike the handle, this is never used again.
    id: u64,
    device: CUdevice,
    ordinal: u32,
    maker: Maker,
}

// SAFETY: any thread may use a context.
unsafe impl Sync for Facts {}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for Context {}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "context {} on GPU {}", self.0.id, self.0.ordinal)
    }
}

/// How many GPUs this process sees. It is an error if CUDA is not available.
pub fn device_count() -> Result<u32> {
    library::start()?;
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cuDeviceGetCount(&mut count) }?;
    Ok(count as u32)
}

pub(super) fn device_at(ordinal: u32) -> Result<CUdevice> {
    let (count, mut device) = (device_count()?, 0);
    if ordinal >= count {
        return Err(Error::invalid(format_args!("there is no GPU {ordinal} among {count}")));
    }
    // SAFETY: the pointer is to a local.
    unsafe { cuDeviceGet(&mut device, ordinal as c_int) }?;
    Ok(device)
}

fn current_device() -> Result<CUdevice, Failure> {
    let mut device = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cuCtxGetDevice(&mut device) }.map(|()| device)
}

fn retain_primary(device: CUdevice) -> Result<CUcontext, Failure> {
    let mut raw = null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { cuDevicePrimaryCtxRetain(&mut raw, device) }.map(|()| raw)
}

fn pci_address_of(device: CUdevice) -> Result<PciAddress> {
    let mut text = [0u8; 32];
    // SAFETY: the length is within the buffer, and leaves its last zero.
    unsafe { cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), text.len() as c_int - 1, device) }?;
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().parse()
}

/// The GPU of this thread's context, if it has one. This neither loads nor initialises anything.
pub(crate) fn gpu_in_use() -> Option<PciAddress> {
    pci_address_of(library::is_loaded().then(current_device)?.ok()?).ok()
}

impl Context {
    /// The calling thread's.
    pub fn current() -> Result<Option<Self>> {
        library::start()?;
        let mut raw = null_mut();
        // SAFETY: the pointer is to a local, and a thread's current context is live.
        unsafe {
            cuCtxGetCurrent(&mut raw)?;
            (!raw.is_null()).then(|| Self::from_raw(raw)).transpose()
        }
    }

    /// The one that the CUDA runtime and cudarc use for a GPU.
    pub fn primary(ordinal: u32) -> Result<Self> {
        // SAFETY: it has just been retained.
        unsafe { Self::from_raw(retain_primary(device_at(ordinal)?)?) }
    }

    /// # Safety
    /// `raw` must be a live context.
    pub(super) unsafe fn from_raw(raw: CUcontext) -> Result<Self> {
        static KNOWN: Mutex<Vec<Context>> = Mutex::new(Vec::new());
        let mut id = 0;
        // SAFETY: passed on from the caller.
        unsafe { cuCtxGetId(raw, &mut id) }?;
        let mut known = lock(&KNOWN);
        if let Some(context) = known.iter().find(|context| context.0.id == id) {
            return Ok(*context);
        }
        // SAFETY: as above.
        let _entered = unsafe { Entered::new(raw) }?;
        let (device, mut flags, mut is_active) = (current_device()?, 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active) }?;
        if is_active != 0 {
            // Its last user's release would destroy our streams and pinned memory with it.
            retain_primary(device)?;
        }
        let is_its = |ordinal: &u32| device_at(*ordinal).is_ok_and(|other| other == device);
        let ordinal = (0..device_count()?).find(is_its).unwrap_or(device as u32);
        let facts = Facts { raw, id, device, ordinal, maker: Maker::this_process() };
        let context = Self(Box::leak(Box::new(facts)));
        known.push(context);
        Ok(context)
    }

    /// Makes it current until the result is dropped.
    #[doc(hidden)]
    pub fn enter(self) -> Result<Entered> {
        // SAFETY: it is retained, or the program keeps it.
        Ok(unsafe { Entered::new(self.0.raw) }?)
    }

    /// Runs a destructor's calls in it. They are left out where they could hit another's handles: in a forked child,
    /// or once the context has been reset.
    pub(super) fn clean_up(self, calls: impl FnOnce() -> Result<(), Failure>) {
        let mut id = 0;
        // SAFETY: as in `enter`, and the pointer is to a local.
        if !self.0.maker.has_forked() && unsafe { cuCtxGetId(self.0.raw, &mut id) }.is_ok() {
            let entered = self.enter().ok().filter(|_| id == self.0.id);
            if let Some(Err(failure)) = entered.as_ref().map(|_| calls()) {
                tracing::debug!("{failure}");
            }
        }
    }

    /// The number of its GPU in this process.
    pub fn ordinal(self) -> u32 {
        self.0.ordinal
    }

    /// Its GPU.
    #[doc(hidden)]
    pub fn device(self) -> CUdevice {
        self.0.device
    }

    /// A `CUdevice_attribute` of its GPU.
    #[doc(hidden)]
    pub fn attribute(self, number: i32) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cuDeviceGetAttribute(&mut value, number, self.0.device) }?;
        Ok(value)
    }

    /// Where its GPU is.
    pub fn pci_address(self) -> Result<PciAddress> {
        pci_address_of(self.0.device)
    }
}

/// Gives a thread its earlier context back when it is dropped.
#[must_use]
pub struct Entered {
    capture_mode: c_int,
    thread: PhantomData<*const ()>,
}

impl Entered {
    /// # Safety
    /// `raw` must be a live context.
    unsafe fn new(raw: CUcontext) -> Result<Self, Failure> {
        // In the default mode, our calls would break a graph that any thread is capturing.
        let mut capture_mode = CAPTURE_MODE_RELAXED;
        // SAFETY: passed on from the caller, and the pointer is to a local.
        unsafe {
            cuCtxPushCurrent_v2(raw)?;
            let _ = cuThreadExchangeStreamCaptureMode(&mut capture_mode);
        }
        Ok(Self { capture_mode, thread: PhantomData })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this undoes what `new` did on this thread.
        unsafe {
            let _ = cuThreadExchangeStreamCaptureMode(&mut self.capture_mode);
            let _ = cuCtxPopCurrent_v2(&mut null_mut());
        }
    }
}
