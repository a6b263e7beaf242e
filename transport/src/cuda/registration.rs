//! Registering GPU memory with a domain's cards ahead of its use.

use std::os::fd::BorrowedFd;

use super::DeviceSpan;
use crate::{Domain, Result};

/// GPU memory as a descriptor.
#[derive(Clone, Copy)]
pub struct DmaBuf<'a> {
    /// It may be closed once the memory is registered.
    pub file: BorrowedFd<'a>,
    /// Where in it the memory starts.
    pub offset: u64,
}

impl Domain {
    /// Registers `span` with the RDMA devices now, and keeps it so for as long as the result lives. Transfers of its
    /// parts then skip the cache's check. It is an error if there are devices and none can reach it.
    ///
    /// # Safety
    /// `span` must stay allocated until the result is dropped, and `dma_buf` must be of it.
    #[doc(hidden)]
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub unsafe fn register_device(
        &self,
        span: DeviceSpan,
        dma_buf: Option<DmaBuf<'_>>,
    ) -> Result<Option<Box<dyn Send + Sync>>> {
        #[cfg(feature = "verbs")]
        if span.len > 0 && self.cards().near_devices > 0 {
            let near = &self.cards().devices[..self.cards().near_devices];
            // SAFETY: passed on from the caller.
            let leases =
                Vec::from_iter(near.iter().map(|it| unsafe { it.vouch_device(span, dma_buf) }));
            return match leases.iter().find(|lease| lease.is_ok()).unwrap_or(&leases[0]) {
                Ok(_) => Ok(Some(Box::new(leases))),
                Err(cause) => Err(cause.clone()),
            };
        }
        Ok(None)
    }

    /// Ends the cached registrations of GPU memory that has been freed. Until then, or until other GPU memory is
    /// registered, the driver may be unable to use that memory again.
    pub fn drop_freed_device_memory(&self) {
        #[cfg(feature = "verbs")]
        self.cards().devices.iter().for_each(|device| device.drop_freed_device_memory());
    }
}
