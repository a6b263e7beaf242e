//! Starts requests on GPU memory.
//!
//! Each function is unsafe as the one of the library that it calls: the memory must last until the request has
//! ended, and the stream for the call.

#![cfg_attr(not(feature = "cuda"), expect(unused))]

#[cfg(feature = "cuda")]
use fishplate::cuda::{self, DeviceSpan};
use fishplate::raw::{Arguments, ChannelId, Label, RequestId, Source, Span};
use fishplate::{Group, Result};

/// A `cudaStream_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stream(pub usize);

macro_rules! with_cuda {
    ($call:block) => {{
        #[cfg(feature = "cuda")]
        // SAFETY: see above.
        return unsafe { $call };
        #[cfg(not(feature = "cuda"))]
        Err(fishplate::Error::invalid("this build of fishplate takes no GPU memory"))
    }};
}

impl Stream {
    #[cfg(feature = "cuda")]
    unsafe fn get(self) -> cuda::Stream {
        // SAFETY: see above.
        unsafe { cuda::Stream::from_raw(std::ptr::with_exposed_provenance_mut(self.0)) }
    }

    pub unsafe fn collective(self, group: &Group, arguments: &Arguments<'_>) -> Result<RequestId> {
        with_cuda!({ group.start_raw_device(arguments, self.get()) })
    }

    pub unsafe fn send(
        self,
        group: &Group,
        to: ChannelId,
        label: Label,
        data: Span,
    ) -> Result<RequestId> {
        with_cuda!({
            let data = DeviceSpan::new(data.at.addr() as u64, data.len)?;
            Ok(group.engine().drive(|driver| driver.send_device(to, label, data, Some(self.get()))))
        })
    }

    pub unsafe fn recv(
        self,
        group: &Group,
        from: Source,
        tag: u64,
        buffer: Span,
    ) -> Result<RequestId> {
        with_cuda!({
            let buffer = DeviceSpan::new(buffer.at.addr() as u64, buffer.len)?;
            Ok(group
                .engine()
                .drive(|driver| driver.recv_device(from, tag, buffer, Some(self.get()))))
        })
    }
}
