//! Our own side of every connection that the control thread makes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::keyring::Keyring;
use super::routes::BondRoutes;
use crate::Address;
use crate::cards::Cards;
use crate::engine::Driver;
use crate::engine::shared::Shared;

pub(super) struct Local {
    pub shared: Arc<Shared>,
    pub address: Address,
    pub name: String,
    pub keyring: Keyring,
    pub cards: Arc<Cards>,
    /// By the number that both sides know them by.
    pub bonds: BTreeMap<u64, BondRoutes>,
}

impl Local {
    pub fn drive<R>(&self, action: impl FnOnce(&mut Driver) -> R) -> R {
        let driver = &mut self.shared.enter_as_guest().driver;
        let result = action(driver);
        driver.flush();
        driver.wake_sleepers();
        result
    }
}
