//! This domain's ways onto the network: its RDMA devices and its network interfaces, best first.

mod interface;
mod sets;

use std::net::{IpAddr, Ipv6Addr};
#[cfg(feature = "verbs")]
use std::sync::Arc;

pub(crate) use interface::{Attachment, Interface, all_interfaces, mapped};
use interface::{megabits_of, streams_for};
pub use sets::CardSet;

#[cfg(feature = "verbs")]
use crate::rail::verbs::Device;
use crate::topology::{CardKind, Placement};
use crate::wire::CARDS_MAX;
use crate::{Error, RailChoice, RailKind, Result, Settings};

pub(crate) struct Cards {
    #[cfg(feature = "verbs")]
    pub devices: Vec<Arc<Device>>,
    device_count: usize,
    /// We dial only from this many of the first. The others are there for a peer whose subnet needs them.
    pub near_devices: usize,
    /// The interfaces that the settings name, once for each stream. If there are none, all may be used.
    named: Vec<String>,
    placement: Placement,
}

impl Cards {
    /// A card that was asked for and is missing is an error.
    pub fn open(settings: &Settings) -> Result<Self> {
        let named: Vec<_> = settings.interfaces().map(str::to_owned).collect();
        let all = if named.is_empty() { Vec::new() } else { all_interfaces()? };
        if let Some(name) = named.iter().find(|name| !all.iter().any(|it| it.name == **name)) {
            let names = std::collections::BTreeSet::from_iter(all.iter().map(|it| &it.name));
            return Err(Error::invalid(format_args!(
                "no network interface {name:?} has an address; those that do are {names:?}"
            )));
        }
        let devices = open_devices(settings)?;
        for (count, what) in [
            (devices.len(), "RDMA ports"),
            (std::collections::BTreeSet::from_iter(&named).len(), "interfaces"),
        ] {
            if count > CARDS_MAX {
                return Err(Error::invalid(format_args!(
                    "the rails name {count} {what}, and the limit is {CARDS_MAX}"
                )));
            }
        }
        let placement = Placement::of_this_thread(settings)?;
        #[cfg(feature = "verbs")]
        let (devices, near_devices) = arrange_devices(devices, &placement, settings);
        #[cfg(not(feature = "verbs"))]
        let near_devices = 0;
        Ok(Self {
            device_count: devices.len(),
            near_devices,
            #[cfg(feature = "verbs")]
            devices,
            named,
            placement,
        })
    }

    pub fn usable_rails(&self, settings: &Settings) -> impl Iterator<Item = RailKind> {
        let is_there = |rail: RailKind| rail != RailKind::Verbs || self.near_devices > 0;
        RailKind::ALL.into_iter().filter(move |rail| settings.allows(*rail) && is_there(*rail))
    }

    /// How an RDMA port carries data, if it does: in words, and its GID index and MTU.
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn usage_of(&self, device: &str, port: u8) -> Option<(String, (u8, u16))> {
        #[cfg(feature = "verbs")]
        return self
            .devices
            .iter()
            .find(|it| it.is_port(device, port))
            .map(|it| (it.describe(), it.gid_and_mtu()));
        #[cfg(not(feature = "verbs"))]
        None
    }

    pub fn are_interfaces_named(&self) -> bool {
        !self.named.is_empty()
    }

    /// The interfaces that may carry data, with one address each. They are read anew, since they can change.
    pub fn interfaces(&self) -> Result<Vec<Interface>> {
        let mut chosen = Vec::<Interface>::new();
        for mut interface in all_interfaces()? {
            let times_named = self.named.iter().filter(|name| **name == interface.name).count();
            let is_allowed = if self.named.is_empty() {
                !interface.attachment.ip().is_loopback()
            } else {
                times_named > 0
            };
            if is_allowed && chosen.iter().all(|other| other.name != interface.name) {
                interface.attachment.streams = match times_named {
                    ..=1 => streams_for(&interface.name),
                    times => times.min(u8::MAX.into()) as u8,
                };
                chosen.push(interface);
            }
        }
        chosen.sort_by_key(|interface| self.named.iter().position(|name| *name == interface.name));
        chosen.truncate(CARDS_MAX);
        Ok(chosen)
    }

    /// The addresses to listen on, best first. `preferred` is the one by which some peer is known to be reached.
    pub fn own_ips(&self, preferred: Option<IpAddr>) -> Result<Vec<IpAddr>> {
        let all = all_interfaces()?;
        let ip = |interface: &Interface| interface.attachment.ip();
        if self.are_interfaces_named() {
            let preferred = all.iter().find(|it| Some(ip(it)) == preferred);
            let best = |named: &Interface| {
                ip(preferred.filter(|it| it.name == named.name).unwrap_or(named))
            };
            return Ok(self.interfaces()?.iter().map(best).collect());
        }
        if let Some(loopback) = preferred.filter(IpAddr::is_loopback) {
            return Ok(vec![loopback]);
        }
        let others = all.iter().map(ip).filter(|ip| !ip.is_loopback() && Some(*ip) != preferred);
        Ok(preferred.into_iter().chain(others).collect())
    }

    /// As peers are told them. Unlike `interfaces`, this may load the topology.
    pub fn interfaces_by_preference(&self) -> Result<Vec<Interface>> {
        let all = self.interfaces()?;
        if self.are_interfaces_named() {
            return Ok(all);
        }
        let cards = self.placement.choose(CardKind::Interface, &names_of(&all));
        Ok(cards.iter().map(|card| all[card.index].clone()).collect())
    }

    /// Those to dial from to a peer that has `theirs`. Unless they are named, the nearest that share a subnet with
    /// it come first, and farther ones have no streams.
    pub fn interfaces_towards(&self, theirs: &[Attachment]) -> Result<Vec<Interface>> {
        let all = self.interfaces()?;
        if self.are_interfaces_named() {
            return Ok(all);
        }
        let ips = theirs.iter().filter(|it| it.streams > 0).map(|it| it.ip());
        let ips: Vec<_> =
            ips.filter(|ip| all.iter().all(|own| own.attachment.ip() != *ip)).collect();
        let (reaching, others): (Vec<_>, _) =
            all.into_iter().partition(|own| ips.iter().any(|ip| own.attachment.has_in_subnet(*ip)));
        let plan = self.placement.plan_interfaces(&names_of(&reaching));
        let mut ordered: Vec<_> =
            plan.cards.iter().map(|card| reaching[card.index].clone()).collect();
        ordered[plan.used..].iter_mut().for_each(|far| far.attachment.streams = 0);
        Ok([ordered, others].concat())
    }

    /// The address of an RDMA device, if there is one.
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub fn device_ip(&self, card: u8) -> Ipv6Addr {
        #[cfg(feature = "verbs")]
        if let Some(device) = self.devices.get(usize::from(card)) {
            return mapped(device.ip());
        }
        Ipv6Addr::UNSPECIFIED
    }

    /// The device that should answer the peer's `ordinal`th, which has `their_ip`: one in its subnet, if there is one.
    pub fn device_for(&self, their_ip: IpAddr, ordinal: u8) -> u8 {
        let interfaces =
            if self.device_count > 1 { all_interfaces().unwrap_or_default() } else { Vec::new() };
        let shares_subnet = |card: &usize| {
            let gid = self.device_ip(*card as u8);
            let interface = interfaces.iter().find(|it| mapped(it.attachment.ip()) == gid);
            // On InfiniBand no interface has the GID, whose first half names the fabric.
            let fabric =
                || gid.to_ipv4_mapped().is_none().then(|| Attachment::new(gid.into(), 64, 1));
            let own = interface.map(|it| it.attachment).or_else(fabric);
            own.is_some_and(|own| own.has_in_subnet(their_ip))
        };
        let near = 0..self.near_devices;
        let choices: [Vec<_>; 3] = [
            near.clone().filter(shares_subnet).collect(),
            (0..self.device_count).filter(shares_subnet).collect(),
            near.collect(),
        ];
        let best = choices.iter().find(|cards| !cards.is_empty());
        best.map_or(0, |cards| cards[usize::from(ordinal) % cards.len()] as u8)
    }
}

fn names_of(interfaces: &[Interface]) -> Vec<&str> {
    interfaces.iter().map(|interface| &*interface.name).collect()
}

/// Returns them in order of preference, and how many to dial from.
#[cfg(feature = "verbs")]
fn arrange_devices(
    devices: Vec<Device>,
    placement: &Placement,
    settings: &Settings,
) -> (Vec<Arc<Device>>, usize) {
    let names: Vec<_> = devices.iter().map(|device| device.name.clone()).collect();
    let plan = placement.plan_devices(&Vec::from_iter(names.iter().map(String::as_str)), settings);
    let mut devices: Vec<_> = devices.into_iter().map(Some).collect();
    let arranged = plan.cards.iter().filter_map(|card| {
        let mut device = devices[card.index].take()?;
        device.node = card.node;
        Some(Arc::new(device))
    });
    (arranged.collect(), plan.used)
}

#[cfg(feature = "verbs")]
fn open_devices(settings: &Settings) -> Result<Vec<Device>> {
    if settings.rails.is_empty() {
        let devices = Device::open_all(&crate::VerbsChoice::default());
        return Ok(devices
            .inspect_err(|cause| tracing::info!("not using verbs: {cause}"))
            .unwrap_or_default());
    }
    let mut devices = Vec::new();
    for rail in &settings.rails {
        if let RailChoice::Verbs(choice) = rail {
            devices.extend(Device::open_all(choice)?);
        }
    }
    Ok(devices)
}

#[cfg(not(feature = "verbs"))]
fn open_devices(settings: &Settings) -> Result<Vec<()>> {
    if settings.rails.iter().any(|rail| matches!(rail, RailChoice::Verbs(_))) {
        return Err(Error::invalid(
            "the verbs rail was asked for, but this build lacks the feature `verbs`",
        ));
    }
    Ok(Vec::new())
}
