//! What the cache needs from whoever pins memory.

use std::ops::Range;

use crate::Access;

/// Makes registrations, for instance with `ibv_reg_mr` on one protection domain.
///
/// The cache keeps its registrar alive until the last registration is gone. It may hold its own
/// lock while it registers or deregisters, so neither may call into the same cache or drop one
/// of its [`Lease`](crate::Lease)s.
pub trait Registrar: Send + Sync + 'static {
    /// One registered range. Dropping it deregisters.
    type Registration: Send + Sync + 'static;

    /// Why a range could not be registered.
    type Error;

    /// Registers `pages`, a non-empty range of whole pages, with the rights in `access`.
    ///
    /// Part of the range may be unmapped, which must give an error and no fault.
    fn register(
        &self,
        pages: Range<usize>,
        access: Access,
    ) -> Result<Self::Registration, Self::Error>;

    /// Whether `error` means that no more memory can be locked, as `ENOMEM` from `ibv_reg_mr`
    /// does. The cache then evicts unused regions and tries again.
    fn is_out_of_locked_memory(&self, _error: &Self::Error) -> bool {
        false
    }
}
