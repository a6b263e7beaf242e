//! Reads a [`Machine`] from hwloc, without disturbing the program that we live in.

use std::error::Error;
use std::ffi::c_uint;
use std::sync::OnceLock;

use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TopologyBuilder, TypeFilter};

use super::machine::{Core, Device};
use super::{Machine, PciAddress, description_file};
use crate::os::spawn;

type Loaded<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// `x86` moves the thread from core to core, `pci` repeats what the kernel says through a library that is not
/// thread-safe, and the others start the drivers of GPUs.
const UNWANTED_COMPONENTS: [&str; 8] =
    ["x86", "pci", "cuda", "nvml", "opencl", "gl", "rsmi", "levelzero"];

/// Loads it on the first call. `None` if that failed.
pub(super) fn this_machine() -> Option<&'static Machine> {
    static MACHINE: OnceLock<Option<Machine>> = OnceLock::new();
    let report = |cause: &_| {
        tracing::warn!("all cores and cards count as equal, since hwloc failed: {cause}")
    };
    MACHINE.get_or_init(|| load_aside().inspect_err(report).ok()).as_ref()
}

fn load_aside() -> Loaded<Machine> {
    let loader = spawn("fishplate-hwloc", || {
        silence_this_thread();
        match description_file() {
            Some(path) => read_described(builder()?.from_xml_file(path)?),
            None => read(builder()?),
        }
    });
    loader?.join().map_err(|_| "it panicked")?
}

/// hwloc prints its complaints about firmware, and only `setenv`, which is not thread-safe, would stop that.
/// So the thread gets descriptors of its own, with no standard error. Linux before 5.9 refuses.
fn silence_this_thread() {
    let (first, flags) = (libc::STDERR_FILENO, libc::CLOSE_RANGE_UNSHARE);
    // SAFETY: other threads keep their descriptors, and this one owns none and ends after the load.
    unsafe {
        if libc::syscall(libc::SYS_close_range, first, c_uint::MAX, flags) == 0 {
            libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY), first);
        }
    }
}

pub(super) fn builder() -> Loaded<TopologyBuilder> {
    let mut builder = Topology::builder();
    for name in UNWANTED_COMPONENTS {
        // To exclude one that is not installed is an error, which consumes the builder.
        if Topology::builder().without_component(name).is_ok() {
            builder = builder.without_component(name)?;
        }
    }
    // A card's place must be known even if its cores are outside our cgroup.
    Ok(builder
        .with_flags(BuildFlags::INCLUDE_DISALLOWED)?
        .with_type_filter(ObjectType::Bridge, TypeFilter::KeepImportant)?
        .with_type_filter(ObjectType::PCIDevice, TypeFilter::KeepImportant)?)
}

/// Only a description is asked for the names of devices. On a live host hwloc would probe every disk for them.
pub(super) fn read_described(builder: TopologyBuilder) -> Loaded<Machine> {
    read(builder.with_type_filter(ObjectType::OSDevice, TypeFilter::KeepAll)?)
}

fn read(builder: TopologyBuilder) -> Loaded<Machine> {
    let topology = builder.build()?;
    let units = || topology.objects_with_type(ObjectType::PU);
    let cores: Vec<_> = units().map(|unit| core(&topology, unit)).collect();
    let device = |object: &TopologyObject| {
        let ObjectAttributes::PCIDevice(pci) = object.attributes()? else { return None };
        let home = object.first_non_io_ancestor()?.cpuset()?;
        let names = object.io_children().filter_map(|child| child.name()?.to_str().ok());
        let bridges = object.ancestors().filter(|it| it.object_type() == ObjectType::Bridge);
        let local = units().zip(&cores).filter(|(unit, _)| unit.is_inside_cpuset(home));
        Some(Device {
            address: PciAddress {
                domain: pci.domain().into(),
                bus: pci.bus_id(),
                device: pci.bus_device(),
                function: pci.function(),
            },
            names: names.map(str::to_owned).collect(),
            bridges: bridges.map(TopologyObject::global_persistent_index).collect(),
            cores: local.map(|(_, core)| *core).collect(),
            gigabytes_per_second: pci.link_speed(),
        })
    };
    let devices = topology.pci_devices().filter_map(device).collect();
    Ok(Machine { cores, devices })
}

fn core(topology: &Topology, unit: &TopologyObject) -> Core {
    let index_of = |kind| unit.first_ancestor_with_type(kind).map(TopologyObject::logical_index);
    // Where a core has several kinds of memory, the kernel numbers the ordinary one first.
    let nodes = topology.objects_with_type(ObjectType::NUMANode);
    let nodes =
        nodes.filter(|node| node.cpuset().is_some_and(|cores| unit.is_inside_cpuset(cores)));
    Core {
        number: unit.os_index().unwrap_or(usize::MAX),
        physical: index_of(ObjectType::Core).unwrap_or(unit.logical_index()),
        node: nodes.filter_map(TopologyObject::os_index).min().unwrap_or(0),
        package: index_of(ObjectType::Package).unwrap_or(0),
    }
}
