//! The memory of a call, and what keeps it alive.

use std::ffi::CStr;

use fishplate::raw::Span;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use crate::element::Element;
use crate::error::{Result, invalid};
use crate::gpu::Stream;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Where elements lie.
#[derive(Clone, Copy)]
pub struct Place {
    address: usize,
    bytes: usize,
    pub element: Element,
    /// They are on a GPU, and ready once this has got to the call.
    pub stream: Option<Stream>,
    is_writable: bool,
}

impl Place {
    pub fn span(self) -> Span {
        Span { at: std::ptr::with_exposed_provenance_mut(self.address), len: self.bytes }
    }
}

/// Memory that has no buffer, such as a tensor's. The package vouches that it lives as long as `owner`.
#[pyclass(frozen, module = "fishplate._native")]
pub struct Memory {
    place: Place,
    _owner: Py<PyAny>,
}

#[pymethods]
impl Memory {
    #[new]
    #[pyo3(signature = (owner, address, bytes, format, item_bytes, stream=None, is_writable=true))]
    fn new(
        owner: Py<PyAny>,
        address: usize,
        bytes: usize,
        format: &[u8],
        item_bytes: usize,
        stream: Option<usize>,
        is_writable: bool,
    ) -> Result<Self> {
        if address == 0 && bytes > 0 {
            return Err(invalid(format_args!("a buffer of {bytes} bytes has no memory")));
        }
        let (element, stream) = (Element::new(format, item_bytes)?, stream.map(Stream));
        Ok(Self { place: Place { address, bytes, element, stream, is_writable }, _owner: owner })
    }
}

/// A [`Place`] that stays valid until this is dropped, which needs no interpreter lock.
pub struct Operand {
    pub place: Place,
    _keeper: Py<PyAny>,
}

impl Operand {
    pub fn new(object: &Bound<'_, PyAny>, access: Access) -> Result<Self> {
        let operand = match object.cast::<Memory>() {
            Ok(memory) => Self { place: memory.get().place, _keeper: object.clone().unbind() },
            // SAFETY: the object is live.
            Err(_) if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0 => {
                Self::of_buffer(object)?
            }
            Err(_) => {
                let describe = object.py().import("fishplate._cuda")?.getattr("memory_of")?;
                Self::new(&describe.call1((object,))?, access)?
            }
        };
        if access == Access::Write && !operand.place.is_writable {
            return Err(invalid("the buffer is read-only, and the call writes it"));
        }
        Ok(operand)
    }

    pub fn host_bytes(&self) -> fishplate::Result<&[u8]> {
        let Span { at, len } = self.place.span();
        match self.place.stream {
            Some(_) => Err(fishplate::Error::invalid("the call takes host memory only")),
            None if len == 0 => Ok(&[]),
            // SAFETY: we keep the memory. As in every call, the program must not write it meanwhile.
            None => Ok(unsafe { std::slice::from_raw_parts(at, len) }),
        }
    }

    /// A view of our own keeps the buffer in place. pyo3's buffers would refuse one with no dimensions.
    fn of_buffer(object: &Bound<'_, PyAny>) -> Result<Self> {
        let (view, mut raw) = (PyMemoryView::from(object)?, ffi::Py_buffer::new());
        // SAFETY: the view is live. It fills `raw`, with a format since we ask for one, until that is released.
        let (element, is_contiguous) = unsafe {
            if ffi::PyObject_GetBuffer(view.as_ptr(), &mut raw, ffi::PyBUF_FULL_RO) != 0 {
                return Err(PyErr::fetch(object.py()).into());
            }
            let element =
                Element::new(CStr::from_ptr(raw.format).to_bytes(), raw.itemsize as usize);
            let is_contiguous = ffi::PyBuffer_IsContiguous(&raw, b'C' as _) != 0;
            ffi::PyBuffer_Release(&mut raw);
            (element, is_contiguous)
        };
        if !is_contiguous {
            return Err(invalid(
                "the buffer is not C-contiguous; pass a copy, as from numpy.ascontiguousarray",
            ));
        }
        let place = Place {
            address: raw.buf.expose_provenance(),
            bytes: raw.len as usize,
            element: element?,
            stream: None,
            is_writable: raw.readonly == 0,
        };
        Ok(Self { place, _keeper: view.into_any().unbind() })
    }
}
