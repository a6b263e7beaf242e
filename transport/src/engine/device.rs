//! Starts requests on GPU memory.
//!
//! Each starts after all the work that is on its stream at the call, which does not wait for that. Without a stream,
//! it starts at once. When it has ended, its results are visible to all later work on any stream.

use super::Driver;
use crate::cuda::{DeviceSpan, Stream};
use crate::protocol::{Batch, ChannelId, Direction, Label, RequestId, Source};
use crate::{Result, Span};

impl Driver {
    /// As [`send`](Self::send). Unless it is empty, it ends only after its receive has been posted.
    ///
    /// # Safety
    /// `data` must stay allocated until the request has ended, and unchanged once the stream has got here.
    pub unsafe fn send_device(
        &mut self,
        to: ChannelId,
        label: Label,
        data: DeviceSpan,
        stream: Option<Stream>,
    ) -> RequestId {
        // SAFETY: passed on from the caller.
        self.start_job(data, false, stream, |driver, data| unsafe {
            driver.start_send(to, label, data, true)
        })
    }

    /// As [`recv`](Self::recv).
    ///
    /// # Safety
    /// `buffer` must stay allocated until the request has ended, and unused once the stream has got here.
    pub unsafe fn recv_device(
        &mut self,
        from: Source,
        tag: u64,
        buffer: DeviceSpan,
        stream: Option<Stream>,
    ) -> RequestId {
        // SAFETY: passed on from the caller.
        self.start_job(buffer, true, stream, |driver, buffer| unsafe {
            driver.recv(from, tag, buffer)
        })
    }

    /// As [`access`](Self::access), with `local` in place of `batch.whole`.
    ///
    /// # Safety
    /// As for `send_device` in a write, and for `recv_device` in a read.
    pub unsafe fn access_device(
        &mut self,
        to: ChannelId,
        batch: &Batch<'_>,
        local: DeviceSpan,
        stream: Option<Stream>,
    ) -> RequestId {
        // SAFETY: passed on from the caller.
        self.start_job(local, batch.direction == Direction::Read, stream, |driver, whole| unsafe {
            driver.access(to, &Batch { whole, ..*batch }, |offset| whole.after(offset))
        })
    }

    /// `start` must open one request before it does anything else.
    fn start_job(
        &mut self,
        memory: DeviceSpan,
        is_written: bool,
        stream: Option<Stream>,
        start: impl FnOnce(&mut Self, Span) -> RequestId,
    ) -> RequestId {
        match self.protocol.begin_job(&self.rails, memory, is_written, stream) {
            Ok(span) => {
                let id = start(self, span);
                self.poll_devices();
                id
            }
            Err(error) => self.refuse(error),
        }
    }

    /// Sets aside now what the first transfer of such memory would. After this, none allocates or frees through CUDA.
    pub fn prepare_device(&mut self, memory: DeviceSpan) -> Result<()> {
        self.protocol.prepare_device(&self.rails, memory.context()?)
    }

    /// For a [`Task`](super::Task), in each step in which it waits for an [`Event`](crate::cuda::Event): has it
    /// stepped again soon, however the engine is driven. `moved` says that the wait has only just begun.
    pub fn await_device(&mut self, moved: bool) {
        self.protocol.await_device(moved);
    }

    /// Returns whether anything moved.
    #[inline(always)]
    pub(super) fn poll_devices(&mut self) -> bool {
        let moved = self.protocol.awaits_device() && self.protocol.poll_devices(&mut self.rails);
        if moved {
            self.flush();
        }
        moved
    }
}
