//! The part of a host's topology that choices rest on.

use super::PciAddress;

#[cfg_attr(not(feature = "hwloc"), allow(dead_code))]
pub(super) struct Machine {
    /// Those that share a cache lie side by side.
    pub cores: Vec<Core>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Copy)]
pub(super) struct Core {
    /// The scheduler's number.
    pub number: usize,
    /// The same for the hardware threads of one physical core.
    pub physical: usize,
    /// The kernel's number of its NUMA node.
    pub node: usize,
    pub package: usize,
}

/// A function of a PCI device.
#[cfg_attr(not(feature = "hwloc"), allow(dead_code))]
pub(super) struct Device {
    pub address: PciAddress,
    /// What a description calls its RDMA devices and network interfaces.
    pub names: Vec<String>,
    /// The bridges above it, from the nearest to the host bridge.
    pub bridges: Vec<u64>,
    /// The cores that its host bridge belongs to: all, if the firmware does not say.
    pub cores: Vec<Core>,
    /// Of its PCI link, or 0 if that is unknown.
    pub gigabytes_per_second: f32,
}

impl Machine {
    pub fn cores_among(&self, numbers: &[usize]) -> Vec<Core> {
        self.cores.iter().filter(|core| numbers.contains(&core.number)).copied().collect()
    }

    pub fn device_at(&self, address: PciAddress) -> Option<&Device> {
        self.devices.iter().find(|device| device.address == address)
    }

    pub fn device_named(&self, name: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.names.iter().any(|own| own == name))
    }
}

impl Device {
    pub fn node(&self) -> Option<usize> {
        let node = self.cores.first()?.node;
        self.cores.iter().all(|core| core.node == node).then_some(node)
    }
}
