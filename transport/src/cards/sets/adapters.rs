//! One set for each RDMA adapter.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::CardSet;
use crate::rail::verbs::{Device, Facts};
use crate::topology::{CardKind, pci_path_of};
use crate::{RailChoice, RailKind, Settings};

struct Port {
    facts: Facts,
    pci_path: Option<PathBuf>,
}

pub(super) fn sets(devices: &[Arc<Device>], settings: &Settings) -> Vec<CardSet> {
    let port = |device: &Arc<Device>| Port {
        facts: device.facts(),
        pci_path: pci_path_of(CardKind::Rdma, &device.name),
    };
    arrange(devices.iter().map(port).collect(), settings)
}

fn arrange(mut ports: Vec<Port>, settings: &Settings) -> Vec<CardSet> {
    ports.sort_by_key(|port| (port.pci_path.clone(), port.facts.name.clone()));
    let adapters: Vec<_> = ports.chunk_by(|port, next| port.adapter() == next.adapter()).collect();
    // Shared memory is left out, since it would take GPU memory through copies on the device.
    let mut standby = settings.rails.clone();
    standby.retain(|rail| rail.kind() == RailKind::Tcp);
    standby.extend(settings.rails.is_empty().then_some(RailChoice::Tcp { interface: None }));

    let set = |(index, own): (usize, &&[Port])| {
        let first = &own[0];
        let others = adapters[index + 1..].iter().chain(&adapters[..index]).map(|ports| &ports[0]);
        let nearest = others.min_by_key(|other| Reverse(first.shared_depth(other)));
        let partner = nearest.filter(|_| own.len() == 1 && standby.is_empty());
        let rails =
            own.iter().chain(partner).map(|port| RailChoice::Verbs(port.facts.choice.clone()));
        CardSet {
            name: Vec::from_iter(own.iter().map(|port| &*port.facts.name)).join("+"),
            pci_path: first.pci_path.clone(),
            guid: first.facts.guid,
            port: first.facts.choice.port.unwrap_or(1),
            megabits_per_second: own.iter().map(|port| port.facts.megabits_per_second).sum(),
            takes_dma_bufs: own.iter().all(|port| port.facts.takes_dma_bufs),
            takes_device_pointers: own.iter().all(|port| port.facts.takes_device_pointers),
            is_infiniband: first.facts.is_infiniband,
            settings: Settings {
                rails: rails.chain(standby.clone()).collect(),
                ..settings.clone()
            },
        }
    };
    adapters.iter().enumerate().map(set).collect()
}

impl Port {
    /// Equal for the functions of one PCI device, and for all virtual cards.
    fn adapter(&self) -> Option<PathBuf> {
        self.pci_path.as_ref().map(|path| path.with_extension(""))
    }

    /// The more, the nearer: a path names each bridge above its card.
    fn shared_depth(&self, other: &Self) -> usize {
        let [ours, theirs] =
            [self, other].map(|port| port.pci_path.as_deref().unwrap_or(Path::new("")));
        ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::VerbsChoice;

    /// Three adapters with one port, of which `a` and `c` share a switch, and one with two.
    fn sets_under(rails: Vec<RailChoice>) -> Vec<CardSet> {
        let places = [
            ("d1", "pci0000:80/0000:80:01.0/0000:81:00.1"),
            ("c", "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:08.0/0000:04:00.0"),
            ("b", "pci0000:00/0000:00:02.0/0000:05:00.0"),
            ("a", "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0"),
            ("d0", "pci0000:80/0000:80:01.0/0000:81:00.0"),
        ];
        let port = |(name, path): (&str, &str)| {
            let choice = VerbsChoice { device: Some(name.into()), ..VerbsChoice::default() };
            let facts =
                Facts { name: name.into(), choice, megabits_per_second: 100, ..Facts::default() };
            Port { facts, pci_path: Some(Path::new("/sys/devices").join(path)) }
        };
        arrange(places.map(port).into(), &Settings { rails, ..Settings::default() })
    }

    fn rails(text: &str) -> Vec<RailChoice> {
        RailChoice::parse_list(text).unwrap()
    }

    #[test]
    fn each_adapter_is_a_set_behind_which_tcp_stands_by() {
        let sets = sets_under(Vec::new());
        let shown = Vec::from_iter(sets.iter().map(|set| (&*set.name, set.megabits_per_second)));
        assert_eq!(shown, [("a", 100), ("c", 100), ("b", 100), ("d0+d1", 200)]);
        assert_eq!(sets[0].settings.rails, rails("verbs:a,tcp"));
        assert!(sets[3].pci_path.as_ref().unwrap().ends_with("0000:81:00.0"));
        let named = sets_under(rails("shm,verbs,tcp:eth1"));
        assert_eq!(named[3].settings.rails, rails("verbs:d0,verbs:d1,tcp:eth1"));
    }

    #[test]
    fn without_tcp_a_lone_port_takes_the_nearest_other() {
        let chosen =
            Vec::from_iter(sets_under(rails("verbs")).into_iter().map(|set| set.settings.rails));
        let expected =
            ["verbs:a,verbs:c", "verbs:c,verbs:a", "verbs:b,verbs:a", "verbs:d0,verbs:d1"];
        assert_eq!(chosen, expected.map(rails));
    }
}
