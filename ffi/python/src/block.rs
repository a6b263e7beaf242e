//! Memory that peers on this host use in place.

use std::ffi::c_int;

use fishplate::SharedBuffer;
use pyo3::ffi;
use pyo3::prelude::*;

/// Writable bytes, which live as long as any view of them.
#[pyclass(frozen, module = "fishplate._native")]
pub struct Block {
    address: usize,
    bytes: usize,
    _buffer: SharedBuffer<u8>,
}

impl Block {
    pub fn new(mut buffer: SharedBuffer<u8>) -> Self {
        Self {
            address: buffer.as_mut_ptr().expose_provenance(),
            bytes: buffer.len(),
            _buffer: buffer,
        }
    }
}

#[pymethods]
impl Block {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { address, bytes, .. } = *this.get();
        let at = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: Python passes a view to fill, which gets a reference to the memory's owner.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), at, bytes as _, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
