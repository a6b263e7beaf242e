//! The few facts that the kernel gives in microseconds, without hwloc.

use std::fs;
use std::path::{Path, PathBuf};

use super::{CardKind, PciAddress};

pub(super) fn has_several_nodes() -> bool {
    fs::read_to_string("/sys/devices/system/node/has_cpu")
        .is_ok_and(|list| list.contains([',', '-']))
}

/// `None` for a virtual card.
pub(super) fn address_of(kind: CardKind, name: &str) -> Option<PciAddress> {
    address_in(&pci_path_of(kind, name)?)
}

/// The folder of a card's PCI function, whose path names each bridge above it.
pub(crate) fn pci_path_of(kind: CardKind, name: &str) -> Option<PathBuf> {
    let class = match kind {
        CardKind::Rdma => "infiniband",
        CardKind::Interface => "net",
    };
    let link = fs::read_link(format!("/sys/class/{class}/{name}")).ok()?;
    let path = Path::new("/sys").join(link.strip_prefix("../..").ok()?);
    path.ancestors().find(|folder| address_in(folder).is_some()).map(Path::to_owned)
}

fn address_in(folder: &Path) -> Option<PciAddress> {
    PciAddress::parse(folder.file_name()?.to_str()?)
}

/// False in a sandbox that shows no PCI devices at all.
pub(super) fn lacks_device(address: PciAddress) -> bool {
    let devices = Path::new("/sys/bus/pci/devices");
    !devices.join(address.to_string()).exists()
        && devices.read_dir().is_ok_and(|mut others| others.next().is_some())
}

/// The first hardware thread of the physical core that `core` is one of.
pub(super) fn first_sibling(core: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
    fs::read_to_string(path).ok()?.trim().split([',', '-']).next()?.parse().ok()
}
