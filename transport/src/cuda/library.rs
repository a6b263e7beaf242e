//! Loads the driver, and turns its calls into results.
//!
//! Only cudarc's types are used here. Its functions panic where a symbol is missing, and return an enum that lacks
//! the codes of newer drivers. It would also prefer `libcuda.so`, which may be a toolkit's stub.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::sync::OnceLock;

use crate::{Error, ErrorKind, Result};

const NAME: &CStr = c"libcuda.so.1";
const VERSION_MIN: c_int = 12_000;

/// Declares functions of the driver. Each is looked up when it is first called, and gives `Result<(), Failure>`.
macro_rules! driver_calls {
    ($($visibility:vis $name:ident($($argument:ident: $type:ty),* $(,)?);)*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments)]
        $visibility unsafe fn $name(
            $($argument: $type),*
        ) -> std::result::Result<(), $crate::cuda::library::Failure> {
            use $crate::cuda::library::{Failure, find};
            type Function = unsafe extern "C" fn($($type),*) -> std::ffi::c_int;
            static FOUND: std::sync::OnceLock<Option<Function>> = std::sync::OnceLock::new();
            // SAFETY: the signature is that of `cuda.h`, and null becomes `None`.
            let found = FOUND.get_or_init(|| unsafe {
                std::mem::transmute::<*mut std::ffi::c_void, Option<Function>>(
                    find(concat!(stringify!($name), "\0")),
                )
            });
            // SAFETY: passed on from the caller.
            match found.map_or(Failure::MISSING, |function| unsafe { function($($argument),*) }) {
                0 => Ok(()),
                code => Err(Failure { call: stringify!($name), code }),
            }
        }
    )*};
}

driver_calls! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorName(code: c_int, name: *mut *const c_char);
    cuGetErrorString(code: c_int, text: *mut *const c_char);
}

/// A call that did not succeed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub call: &'static str,
    /// A `CUresult`, or `MISSING`.
    pub code: c_int,
}

impl Failure {
    pub const MISSING: c_int = -1;
    pub const NOT_READY: c_int = 600;
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { call, code } = *self;
        if code == Self::MISSING {
            return write!(f, "the CUDA driver has no {call}");
        }
        let (mut name, mut text) = (std::ptr::null(), std::ptr::null());
        // SAFETY: on success, both are static strings.
        unsafe {
            match cuGetErrorName(code, &mut name).and(cuGetErrorString(code, &mut text)) {
                Ok(()) => {
                    let [name, text] = [name, text].map(|it| CStr::from_ptr(it).to_string_lossy());
                    write!(f, "{call} failed: {text} ({name})")
                }
                Err(_) => write!(f, "{call} failed with CUDA error {code}"),
            }
        }
    }
}

impl From<Failure> for Error {
    #[cold]
    fn from(failure: Failure) -> Self {
        Self::new(ErrorKind::System, failure)
    }
}

/// It is never unloaded.
struct Library(*mut c_void);

// SAFETY: any thread may use a handle from `dlopen`.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

fn library() -> &'static Result<Library, String> {
    static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
    // SAFETY: the name is a C string, and so is this thread's error after a failure.
    LIBRARY.get_or_init(|| unsafe {
        let handle = libc::dlopen(NAME.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        match handle.is_null() {
            true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()),
            false => Ok(Library(handle)),
        }
    })
}

/// The address of a function, or null. `name` ends in a zero.
pub(super) fn find(name: &'static str) -> *mut c_void {
    // SAFETY: the handle is open, and the name is a C string.
    let look_up = |library: &Library| unsafe { libc::dlsym(library.0, name.as_ptr().cast()) };
    library().as_ref().map_or(std::ptr::null_mut(), look_up)
}

/// Whether something in this process has loaded the driver. Asking does not.
pub(super) fn is_loaded() -> bool {
    // SAFETY: the name is a C string, and we give back only the reference that we took.
    unsafe {
        let handle = libc::dlopen(NAME.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}

/// Loads and initialises the driver, unless that has been tried.
pub(super) fn start() -> Result<()> {
    static STARTED: OnceLock<Result<(), String>> = OnceLock::new();
    let started = STARTED.get_or_init(|| {
        library().as_ref()?;
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cuInit(0).and_then(|()| cuDriverGetVersion(&mut version)) }
            .map_err(|failure| failure.to_string())?;
        let (major, minor) = (version / 1000, version % 1000 / 10);
        match version {
            VERSION_MIN.. => Ok(()),
            _ => Err(format!("the driver is for CUDA {major}.{minor}, and not 12.0 or later")),
        }
    });
    started.as_ref().copied().map_err(|cause| {
        Error::new(ErrorKind::System, format_args!("CUDA is not available: {cause}"))
    })
}
