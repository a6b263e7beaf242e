//! Kernels: loading them from PTX, and launching them.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CUfunction, CUmodule, CUstream};

use super::{Context, DeviceSpan, Queue};
use crate::Result;

driver_calls! {
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuLaunchKernel(
        function: CUfunction,
        blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
    cuMemsetD8Async(to: u64, filling: u8, len: usize, stream: CUstream);
}

/// Kernels that the driver has compiled for one context.
pub struct Module {
    raw: CUmodule,
    context: Context,
}

/// One of them, for as long as its module lasts.
#[derive(Clone, Copy)]
pub struct Function(CUfunction);

// SAFETY: any thread may use a module.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}
// SAFETY: any thread may use a function.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Module {
    /// It may wait for all work on the GPU.
    pub fn load(context: Context, ptx: &CStr) -> Result<Self> {
        let (_entered, mut raw) = (context.enter()?, null_mut());
        // SAFETY: the pointer is to a local, and PTX is a C string.
        unsafe { cuModuleLoadData(&mut raw, ptx.as_ptr().cast()) }?;
        Ok(Self { raw, context })
    }

    /// The kernel of that name.
    pub fn function(&self, name: &CStr) -> Result<Function> {
        let (_entered, mut raw) = (self.context.enter()?, null_mut());
        // SAFETY: the module is ours, the pointer is to a local, and the name is a C string.
        unsafe { cuModuleGetFunction(&mut raw, self.raw, name.as_ptr()) }?;
        Ok(Function(raw))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and is not used again.
        self.context.clean_up(|| unsafe { cuModuleUnload(self.raw) });
    }
}

impl Queue {
    /// Starts a kernel on some blocks of threads. The values that `parameters` point to are copied.
    ///
    /// # Safety
    /// The function must be loaded in the queue's context, and the parameters must be its own. What it does with
    /// them must be sound until the queue has got through it.
    pub unsafe fn launch(
        &self,
        Function(function): Function,
        [blocks, threads]: [u32; 2],
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let (_entered, parameters) = (self.context().enter()?, parameters.as_mut_ptr());
        // SAFETY: passed on from the caller.
        Ok(unsafe {
            cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.raw(),
                parameters,
                null_mut(),
            )
        }?)
    }

    /// Starts filling `span` with zeros.
    ///
    /// # Safety
    /// It must stay valid until the queue has got through that.
    pub unsafe fn zero(&self, span: DeviceSpan) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.enqueue(span.len, |len| unsafe { cuMemsetD8Async(span.at, 0, len, self.raw()) })
    }
}
