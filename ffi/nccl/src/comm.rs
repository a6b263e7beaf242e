//! One end of a connection, as NCCL uses it.
//!
//! NCCL's tag picks a buffer within the oldest grouped receive. Since both sides keep each tag's messages in order,
//! that is the oldest receive with that tag, which is how fishplate matches anyway.

use std::ffi::c_int;
use std::sync::Arc;

use fishplate_transport::raw::Label;
use fishplate_transport::{Domain, Error, RecvComm, Result, SendComm};

use crate::abi::{GROUP_MAX, REQUESTS_MAX};
use crate::devices::Device;
use crate::memory::{Buffer, Memory};
use crate::request::{Part, Request, Requests};

/// A device, and a session's domain on it.
#[derive(Clone)]
pub struct OpenDevice {
    pub device: &'static Device,
    pub domain: Arc<Domain>,
}

pub struct Comm {
    end: End,
    requests: Requests,
    pub opened: OpenDevice,
}

enum End {
    Sending(SendComm),
    Receiving(RecvComm),
}

impl Comm {
    pub fn sending(comm: SendComm, opened: OpenDevice) -> Self {
        let requests = Requests::new(comm.engine(), REQUESTS_MAX * GROUP_MAX, 1);
        Self { end: End::Sending(comm), requests, opened }
    }

    pub fn receiving(comm: RecvComm, opened: OpenDevice) -> Self {
        let requests = Requests::new(comm.engine(), REQUESTS_MAX, GROUP_MAX);
        Self { end: End::Receiving(comm), requests, opened }
    }

    /// `None` means that NCCL should try again.
    ///
    /// # Safety
    /// `data` must stay readable until the request is done, its memory is deregistered or the comm is dropped.
    #[inline]
    pub unsafe fn send(&self, data: Buffer, tag: c_int) -> Result<Option<&Request>> {
        let End::Sending(comm) = &self.end else {
            return Err(Error::invalid("isend was given a comm that receives"));
        };
        let (label, is_in_place) = (Label::tag(tag as u64), self.opened.device.reaches_gpus());
        Ok(self.requests.start(|driver, parts| {
            // SAFETY: passed on from the caller.
            let id = unsafe { data.send(driver, comm.channel(), label, is_in_place) };
            // A rank may be any time late to its receive. Whether that is too long is for NCCL's user to say.
            driver.set_limited(id, false);
            parts.push(Part::send(id, data.len(), data.memory));
        }))
    }

    /// Starts a group of 1 to `GROUP_MAX` receives, each with its tag.
    ///
    /// # Safety
    /// As for `send`, and the buffers must be writable.
    #[inline]
    pub unsafe fn receive(&self, group: &[(Buffer, c_int)]) -> Result<Option<&Request>> {
        let End::Receiving(comm) = &self.end else {
            return Err(Error::invalid("irecv was given a comm that sends"));
        };
        Ok(self.requests.start(|driver, parts| {
            for (buffer, tag) in group {
                // SAFETY: passed on from the caller.
                let id = unsafe { buffer.receive(driver, comm.source(), *tag as u64) };
                parts.push(Part::receive(id, buffer.memory));
            }
        }))
    }

    /// An abort leaves requests open, and NCCL frees their buffers before it closes the comm. The control thread
    /// would go on using them.
    pub fn deregister(&self, memory: &Memory) {
        self.requests.abandon(|used| used == memory.id());
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        match &self.end {
            End::Sending(comm) => comm.close(),
            End::Receiving(comm) => comm.close(),
        }
        self.requests.abandon(|_| true);
    }
}
