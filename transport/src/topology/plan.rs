//! How many of its cards a rank dials from.

use super::{Card, CardKind, Placement};

/// Far cards make up this number, so that there is one to fail over to.
const CARDS_MIN: usize = 2;

pub(crate) struct Plan<'a> {
    /// In order of preference.
    pub cards: Vec<Card<'a>>,
    /// How many of the first to dial from.
    pub used: usize,
}

impl Placement {
    pub fn plan_interfaces<'a>(&self, names: &[&'a str]) -> Plan<'a> {
        self.settle("interfaces", self.choose(CardKind::Interface, names), CARDS_MIN)
    }

    /// Where the rails name devices, all are used, in the order given.
    #[cfg(feature = "verbs")]
    pub fn plan_devices<'a>(&self, names: &[&'a str], settings: &crate::Settings) -> Plan<'a> {
        use crate::{RailChoice, RailKind};

        let mut cards = self.choose(CardKind::Rdma, names);
        let is_named =
            |rail: &_| matches!(rail, RailChoice::Verbs(choice) if choice.device.is_some());
        if settings.rails.iter().any(is_named) {
            cards.sort_by_key(|card| card.index);
            return self.settle("named RDMA ports", cards, names.len());
        }
        let has_standby = settings.allows(RailKind::Tcp);
        self.settle("RDMA ports", cards, if has_standby { 1 } else { CARDS_MIN })
    }

    fn settle<'a>(&self, what: &str, cards: Vec<Card<'a>>, at_least: usize) -> Plan<'a> {
        let used = cards.iter().filter(|card| card.is_near).count().max(at_least).min(cards.len());
        if cards.len() > 1 {
            let list = || Vec::from_iter(cards.iter().map(Card::to_string)).join(", ");
            tracing::info!("for {self}, using the first {used} of the {what} {}", list());
        }
        Plan { cards, used }
    }
}
