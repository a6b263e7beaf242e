//! A host's cards in sets, for a library such as NCCL that chooses by PCI topology itself.
//!
//! Each RDMA adapter is a set, whose domain stripes over the adapter's ports and has another way to fail over to.
//! Where there is none, all interfaces are one set: their bytes pass through the kernel wherever they lie.

#[cfg(feature = "verbs")]
mod adapters;

use std::path::PathBuf;

use crate::cards::{Cards, megabits_of};
use crate::topology::{CardKind, pci_path_of};
use crate::{Domain, RailChoice, RailKind, Result, Settings};

/// What NCCL assumes of an interface that does not tell.
const UNKNOWN_MEGABITS: u32 = 10_000;

/// Cards that are offered as one.
#[derive(Clone, Default)]
pub struct CardSet {
    /// Its cards' names, joined by `+`.
    pub name: String,
    /// The first card's folder under `/sys/devices`, unless it is virtual.
    pub pci_path: Option<PathBuf>,
    /// The first RDMA device's GUID, or 0.
    pub guid: u64,
    /// That device's port, or 0 on TCP.
    pub port: u8,
    /// Of all its cards together.
    pub megabits_per_second: u32,
    /// Whether it registers GPU memory that comes as a dma-buf.
    pub takes_dma_bufs: bool,
    /// Whether it registers GPU memory by address, through nvidia-peermem.
    pub takes_device_pointers: bool,
    is_infiniband: bool,
    settings: Settings,
}

impl CardSet {
    /// The sets that `settings` allow, in an order that all processes of a host agree on. There is at least one.
    pub fn all(settings: &Settings) -> Result<Vec<Self>> {
        let cards = Cards::open(settings)?;
        #[cfg(feature = "verbs")]
        if !cards.devices.is_empty() {
            return Ok(adapters::sets(&cards.devices, settings));
        }
        Ok(vec![Self::of_interfaces(&cards, settings)?])
    }

    fn of_interfaces(cards: &Cards, settings: &Settings) -> Result<Self> {
        let interfaces =
            if settings.allows(RailKind::Tcp) { cards.interfaces()? } else { Vec::new() };
        let mut names: Vec<_> = interfaces.iter().map(|interface| &*interface.name).collect();
        let pci_path = |name: &&str| pci_path_of(CardKind::Interface, name);
        // Bridges for containers lead to no peer.
        if !cards.are_interfaces_named() && names.iter().any(|name| pci_path(name).is_some()) {
            names.retain(|name| pci_path(name).is_some());
        }
        let speeds = names.iter().map(|name| megabits_of(name).unwrap_or(UNKNOWN_MEGABITS));
        Ok(Self {
            name: if names.is_empty() { "local".to_owned() } else { names.join("+") },
            pci_path: names.iter().find_map(pci_path),
            megabits_per_second: speeds.reduce(u32::saturating_add).unwrap_or(UNKNOWN_MEGABITS),
            settings: settings.clone(),
            ..Self::default()
        })
    }

    /// A domain on this set, without any card that has failed since the set was listed.
    ///
    /// `traffic_class` serves RDMA rails that name none. On InfiniBand it is the service level.
    pub fn open(&self, traffic_class: Option<u8>) -> Result<Domain> {
        let mut settings = self.settings_for(traffic_class);
        Domain::new(settings.clone()).or_else(|cause| {
            let is_usable = |rail: &RailChoice| {
                Cards::open(&Settings { rails: vec![rail.clone()], ..self.settings.clone() })
                    .is_ok()
            };
            // The rails as listed are tried, so that a bad traffic class stays an error.
            let mut verdicts = self.settings.rails.iter().map(is_usable);
            settings.rails.retain(|_| verdicts.next() == Some(true));
            if settings.rails.iter().all(|rail| *rail == RailChoice::Shm) {
                return Err(cause);
            }
            Domain::new(settings).inspect(|_| tracing::warn!("{cause}; using the other rails"))
        })
    }

    fn settings_for(&self, traffic_class: Option<u8>) -> Settings {
        let mut settings = self.settings.clone();
        for rail in &mut settings.rails {
            let (RailChoice::Verbs(choice), Some(class)) = (rail, traffic_class) else { continue };
            let field = if self.is_infiniband {
                &mut choice.service_level
            } else {
                &mut choice.traffic_class
            };
            if *field == 0 {
                *field = class;
            }
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_traffic_class_yields_to_the_rails_and_is_the_service_level_on_infiniband() {
        let rails = |text| RailChoice::parse_list(text).unwrap();
        let settings = Settings { rails: rails("verbs:a,verbs:b:tc=7,tcp"), ..Settings::default() };
        let roce = CardSet { settings, ..CardSet::default() };
        assert_eq!(roce.settings_for(Some(3)).rails, rails("verbs:a:tc=3,verbs:b:tc=7,tcp"));
        assert_eq!(roce.settings_for(None).rails, roce.settings.rails);
        let infiniband = CardSet { is_infiniband: true, ..roce };
        assert_eq!(
            infiniband.settings_for(Some(3)).rails,
            rails("verbs:a:sl=3,verbs:b:tc=7:sl=3,tcp")
        );
    }

    #[test]
    fn an_interface_that_has_gone_since_is_left_out() {
        let set = |text| {
            let rails = RailChoice::parse_list(text).unwrap();
            CardSet { settings: Settings { rails, ..Settings::default() }, ..CardSet::default() }
        };
        assert_eq!(
            set("tcp:gone0,tcp:lo").open(None).unwrap().settings().rails,
            set("tcp:lo").settings.rails
        );
        assert!(
            set("shm,tcp:gone0").open(None).is_err_and(|error| error.to_string().contains("gone0"))
        );
    }
}
