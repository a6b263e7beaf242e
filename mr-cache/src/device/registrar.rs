//! What the cache of device memory needs from a GPU's driver.

use std::ops::Range;

use crate::{Access, Registrar};

/// Device memory that is freed or unmapped all at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Its addresses. In a reservation of virtual memory, those of one mapping.
    pub bytes: Range<usize>,
    /// A number that no other memory of this process has had, such as CUDA's buffer id.
    pub id: u64,
}

/// A [`Registrar`] that can register device memory too.
pub trait DeviceRegistrar: Registrar {
    /// What holds `address` now, unless that is nothing that can be registered.
    fn allocation_at(&self, address: usize) -> Option<Allocation>;

    /// The id of that allocation, which each hit asks for.
    fn id_at(&self, address: usize) -> Option<u64> {
        self.allocation_at(address).map(|allocation| allocation.id)
    }

    /// Registers at least `bytes`. They are not rounded to pages, since a page may be shared with other allocations.
    fn register_device(
        &self,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Self::Registration, Self::Error>;
}
