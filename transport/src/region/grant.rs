//! Opens memory to peers in every way that the rails have, and closes it again.

use super::key::{Fields, RegionKey};
use crate::rail::shm::Claim;
use crate::{Domain, Engine, Request, Result, Span};

/// Keeps memory exposed. Dropping it withdraws that, and returns once no peer can touch the memory.
pub struct Grant {
    engine: Engine,
    key: RegionKey,
    /// One for each RDMA device.
    registrations: Vec<Box<dyn Send + Sync>>,
    /// Held if it is `alloc` memory, which it keeps mapped. So it ends last.
    claim: Option<Claim>,
}

impl Grant {
    /// Exposes `span` to the peers of `domain`.
    ///
    /// # Safety
    /// `span` must stay readable and writable, and keep its pages, until the result has been dropped. No
    /// reference to it may exist meanwhile.
    pub unsafe fn new(domain: &Domain, span: Span) -> Result<Self> {
        domain.engine().check_process()?;
        let mut fields = Fields::new(domain.id(), span)?;
        let ticket = fields.ticket();
        #[cfg_attr(not(feature = "verbs"), expect(unused_mut))]
        let mut registrations = Vec::new();
        #[cfg(feature = "verbs")]
        for (card, device) in domain.cards().devices.iter().enumerate().filter(|_| span.len > 0) {
            if let Some((key, registration)) = device.expose(span, fields.device_address())? {
                fields.keys[card] = key;
                registrations.push(registration);
            }
        }
        let claim = Claim::new(domain.heap(), span, ticket)?;
        fields.gate = claim.as_ref().map_or(0, Claim::gate_offset);
        let engine = domain.engine().clone();
        // SAFETY: passed on from the caller, and our drop waits for the withdrawal.
        fields.number = engine.drive(|driver| unsafe { driver.protocol.add_region(span, ticket) });
        Ok(Self { engine, key: fields.seal(), registrations, claim })
    }

    /// What peers need.
    pub fn key(&self) -> RegionKey {
        self.key
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        if self.engine.is_inherited() {
            return std::mem::forget(self.claim.take());
        }
        let replies = self.engine.drive(|driver| driver.protocol.remove_region(self.key.0.number));
        // If a callback panics during one wait, dropping the rest still waits for them.
        let replies = Vec::from_iter(
            replies.into_iter().map(|id| Request::<(), ()>::from_raw(&self.engine, id, ())),
        );
        self.registrations.clear();
        // One that fails has lost its link, which frees the memory just as well.
        replies.into_iter().for_each(|replies| drop(replies.wait()));
        #[cfg(feature = "cuda")]
        self.engine.drive(|driver| driver.protocol.settle_device_region(self.key.0.number));
    }
}
