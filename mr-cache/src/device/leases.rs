//! Registrations of device memory that its owner has vouched for.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::Occupied;
use std::ops::Range;

use crate::{Access, Handle, Registrar};

pub(super) struct Leases<R: Registrar> {
    /// By start and end. They may overlap.
    by_bytes: BTreeMap<(usize, usize), Leased<R>>,
    /// How far before an address a lease that covers it may start.
    bytes_max: usize,
}

struct Leased<R: Registrar> {
    count: usize,
    handle: Handle<R>,
}

impl<R: Registrar> Leases<R> {
    pub(super) fn new() -> Self {
        Self { by_bytes: BTreeMap::new(), bytes_max: 0 }
    }

    pub(super) fn find(&self, bytes: &Range<usize>, access: Access) -> Option<Handle<R>> {
        let earliest = bytes.start.saturating_sub(self.bytes_max);
        let mut leases = self.by_bytes.range((earliest, 0)..=(bytes.start, usize::MAX)).rev();
        let found =
            leases.find(|((_, end), it)| bytes.end <= *end && it.handle.access().contains(access));
        found.map(|(_, leased)| leased.handle.clone())
    }

    /// Calls `pin` with the rights that are needed, unless a lease of the same bytes has them.
    pub(super) fn add<E>(
        &mut self,
        bytes: &Range<usize>,
        access: Access,
        pin: impl FnOnce(Access) -> Result<Handle<R>, E>,
    ) -> Result<(), E> {
        let key = (bytes.start, bytes.end);
        if let Some(leased) = self.by_bytes.get_mut(&key) {
            if !leased.handle.access().contains(access) {
                leased.handle = pin(leased.handle.access() | access)?;
            }
            leased.count += 1;
        } else {
            self.by_bytes.insert(key, Leased { count: 1, handle: pin(access)? });
            self.bytes_max = self.bytes_max.max(bytes.len());
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, bytes: &Range<usize>) {
        if let Occupied(mut leased) = self.by_bytes.entry((bytes.start, bytes.end)) {
            leased.get_mut().count -= 1;
            if leased.get().count == 0 {
                leased.remove();
            }
        }
    }
}
