//! This host's interfaces, RDMA ports and GPUs, as the kernel lists them. That needs none of their libraries.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use crate::cards::{Cards, all_interfaces};
use crate::topology::{CardKind, Placement};
use crate::{PciAddress, Result, Settings};

/// A network interface.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NetworkInterface {
    /// Such as `eth0`.
    pub name: String,
    /// Without the link-local ones.
    pub addresses: Vec<IpAddr>,
    /// For each address, the bits that name its subnet.
    pub prefix_lengths: Vec<u8>,
    /// Such as `up` or `down`, if the kernel says.
    pub state: Option<String>,
    /// Its line rate, if it has one.
    pub megabits_per_second: Option<u32>,
    /// The largest packet, in bytes.
    pub mtu: Option<u32>,
    /// Whether it may carry data between hosts.
    pub is_used: bool,
}

/// A port of an RDMA device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RdmaPort {
    /// Such as `mlx5_0`.
    pub device: String,
    /// From 1.
    pub number: u8,
    /// Such as `ACTIVE` or `DOWN`.
    pub state: String,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: String,
    /// Such as `100 Gb/sec (4X EDR)`.
    pub rate: String,
    /// The entries of its address table that are not empty.
    pub gids: Vec<Gid>,
    /// The address and MTU with which it carries data, if it does.
    pub usage: Option<String>,
    /// The GID that it then sends from.
    pub gid_index: Option<u8>,
    /// The largest path MTU that it then offers, in bytes.
    pub mtu: Option<u16>,
}

/// An address of an RDMA port.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gid {
    /// As in `verbs:DEVICE:gid=INDEX`.
    pub index: u8,
    /// An IPv4 one is given as such.
    pub address: IpAddr,
    /// Such as `RoCE v2`.
    pub kind: Option<String>,
    /// The network interface whose address it is.
    pub interface: Option<String>,
}

/// A GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gpu {
    /// As in `FISHPLATE_GPU`.
    pub address: PciAddress,
    /// The cards that carry data, nearest first, such as `mlx5_0 (near: same PCI switch, node 0)`.
    pub cards: Vec<String>,
}

fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(name)).ok()?.trim().to_owned())
}

/// The names in `folder` that parse, in order, with their paths.
fn entries<T: std::str::FromStr + Ord>(folder: &Path) -> Vec<(T, PathBuf)> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut named = Vec::from_iter(
        all.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path()))),
    );
    named.sort();
    named
}

pub(super) fn interfaces(cards: &Cards) -> Result<Vec<NetworkInterface>> {
    let (used, mut all) = (cards.interfaces()?, all_interfaces()?);
    all.sort_by(|one, other| one.name.cmp(&other.name));
    let describe = |same: &[crate::cards::Interface]| {
        let name = same[0].name.clone();
        let folder = Path::new("/sys/class/net").join(&name);
        let number = |name| attribute(&folder, name)?.parse().ok();
        NetworkInterface {
            addresses: same.iter().map(|it| it.attachment.ip()).collect(),
            prefix_lengths: same.iter().map(|it| it.attachment.prefix_length()).collect(),
            state: attribute(&folder, "operstate").filter(|state| state != "unknown"),
            megabits_per_second: number("speed"),
            mtu: number("mtu"),
            is_used: used.iter().any(|it| it.name == name),
            name,
        }
    };
    Ok(all.chunk_by(|one, other| one.name == other.name).map(describe).collect())
}

pub(super) fn rdma_ports(cards: &Cards) -> Vec<RdmaPort> {
    let mut ports = Vec::new();
    for (device, folder) in entries::<String>(Path::new("/sys/class/infiniband")) {
        for (number, folder) in entries(&folder.join("ports")) {
            let text = |name| attribute(&folder, name).unwrap_or_default();
            let (usage, numbers) = cards.usage_of(&device, number).unzip();
            let (gid_index, mtu) = numbers.unzip();
            ports.push(RdmaPort {
                device: device.clone(),
                number,
                // It reads "4: ACTIVE".
                state: text("state").rsplit(' ').next().unwrap_or_default().to_owned(),
                link_layer: text("link_layer"),
                rate: text("rate"),
                gids: entries(&folder.join("gids"))
                    .into_iter()
                    .filter_map(|(index, _)| gid(&folder, index))
                    .collect(),
                usage,
                gid_index,
                mtu,
            });
        }
    }
    ports
}

fn gid(port: &Path, index: u8) -> Option<Gid> {
    let text = |table: &str| attribute(port, &format!("{table}/{index}"));
    let address = text("gids")?.parse().ok().filter(|it: &Ipv6Addr| it.to_bits() as u64 != 0)?;
    let (kind, interface) = (text("gid_attrs/types"), text("gid_attrs/ndevs"));
    Some(Gid { index, address: address.to_canonical(), kind, interface })
}

pub(super) fn gpus(interfaces: &[NetworkInterface], ports: &[RdmaPort]) -> Vec<Gpu> {
    const NVIDIA: &str = "0x10de";
    const DISPLAY_CLASS: &str = "0x03";
    let mut devices =
        Vec::from_iter(ports.iter().filter(|it| it.usage.is_some()).map(|it| &*it.device));
    devices.dedup();
    let (kind, names) = match devices.is_empty() {
        true => (
            CardKind::Interface,
            interfaces.iter().filter(|it| it.is_used).map(|it| &*it.name).collect(),
        ),
        false => (CardKind::Rdma, devices),
    };
    let describe = |(name, folder): (String, PathBuf)| {
        let is_gpu = attribute(&folder, "vendor")? == NVIDIA
            && attribute(&folder, "class")?.starts_with(DISPLAY_CLASS);
        let address = name.parse().ok().filter(|_| is_gpu)?;
        let placement =
            Placement::of_this_thread(&Settings { gpu: Some(address), ..Settings::default() })
                .ok()?;
        Some(Gpu {
            address,
            cards: placement.choose(kind, &names).iter().map(ToString::to_string).collect(),
        })
    };
    entries(Path::new("/sys/bus/pci/devices")).into_iter().filter_map(describe).collect()
}
