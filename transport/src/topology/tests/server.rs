//! hwloc XML for a two-socket server with 8 GPUs and 8 cards.
//!
//! A package has 16 physical cores, four to an L3 cache. Physical core `c` has the threads `c` and `c + 32`.
//! Each quarter of the cores has a host bridge with one PCI switch, which holds two GPUs and two cards. Card
//! `i` is `mlx5_i` and `ibi`, beside GPU `i`. The first host bridge also has the slow port `eno1`.

use std::ops::Range;

use crate::PciAddress;

pub const PHYSICAL_CORES: usize = 32;

pub struct Server {
    /// 2, or 4 for sub-NUMA clustering.
    pub nodes: usize,
    /// Whether each GPU and its card have a switch of their own, below the one that they share.
    pub has_inner_switches: bool,
}

pub const SERVER: Server = Server { nodes: 2, has_inner_switches: false };
pub const CLUSTERED: Server = Server { nodes: 4, ..SERVER };

pub fn gpu(index: usize) -> PciAddress {
    format!("{:x}:00.0", gpu_bus(index)).parse().unwrap()
}

pub fn card(index: usize) -> PciAddress {
    format!("{:x}:00.0", gpu_bus(index) + 1).parse().unwrap()
}

fn gpu_bus(index: usize) -> usize {
    index / 2 * 0x40 + index % 2 * 0x10 + 0x12
}

/// Both threads of each of these physical cores.
pub fn threads(physical: Range<usize>) -> Vec<usize> {
    physical.clone().chain(physical.map(|core| core + PHYSICAL_CORES)).collect()
}

impl Server {
    pub fn xml(&self) -> String {
        let package = |cores: Range<usize>| {
            let node = |cores: Range<usize>| {
                self.object("Group", &threads(cores.clone()), "", &self.node(cores))
            };
            self.object("Package", &threads(cores.clone()), "", &split(cores, self.nodes / 2, node))
        };
        let all = 0..PHYSICAL_CORES;
        let machine = self.object("Machine", &threads(all.clone()), "", &split(all, 2, package));
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n{machine}</topology>\n"
        )
    }

    pub fn node_of(&self, thread: usize) -> usize {
        thread % PHYSICAL_CORES * self.nodes / PHYSICAL_CORES
    }

    fn node(&self, cores: Range<usize>) -> String {
        let number = format!(r#"os_index="{}""#, self.node_of(cores.start));
        let thread =
            |&number: &usize| self.object("PU", &[number], &format!(r#"os_index="{number}""#), "");
        let core = |core: Range<usize>| {
            let threads = threads(core);
            self.object("Core", &threads, "", &threads.iter().map(thread).collect::<String>())
        };
        let cache = |cores: Range<usize>| {
            let kind = r#"depth="3" cache_type="0""#;
            self.object("L3Cache", &threads(cores.clone()), kind, &split(cores, 4, core))
        };
        self.object("NUMANode", &threads(cores.clone()), &number, "")
            + &split(cores.clone(), cores.len() / 4, cache)
            + &split(cores.clone(), cores.len() / 8, |cores| self.host_bridge(cores.start / 8))
    }

    fn host_bridge(&self, quarter: usize) -> String {
        let bus = quarter * 0x40;
        let pair = |index: usize| {
            let (own, slot) = (gpu_bus(index), index % 2 * 2);
            let names = name(&format!("mlx5_{index}"), 3) + &name(&format!("ib{index}"), 2);
            let ports = |from, slot| {
                bridge(from, slot, own..own + 1, &device(own, "0302", 31.5, ""))
                    + &bridge(
                        from,
                        slot + 1,
                        own + 1..own + 2,
                        &device(own + 1, "0207", 31.5, &names),
                    )
            };
            if !self.has_inner_switches {
                return ports(bus + 2, slot);
            }
            let switch = bridge(own - 2, 0, own - 1..own + 2, &ports(own - 1, 0));
            bridge(bus + 2, slot, own - 2..own + 2, &switch)
        };
        let switch =
            bridge(bus + 1, 0, bus + 2..bus + 0x30, &(pair(2 * quarter) + &pair(2 * quarter + 1)));
        let mut root_ports = bridge(bus, 1, bus + 1..bus + 0x30, &switch);
        if quarter == 0 {
            root_ports += &bridge(bus, 2, 0x30..0x31, &device(0x30, "0200", 0.5, &name("eno1", 2)));
        }
        let range =
            format!(r#"bridge_type="0-1" bridge_pci="0000:[{bus:02x}-{:02x}]""#, bus + 0x3f);
        element("Bridge", &range, &root_ports)
    }

    fn object(&self, kind: &str, threads: &[usize], attributes: &str, children: &str) -> String {
        let cores = threads.iter().fold(0u64, |set, thread| set | 1 << thread);
        let cores = format!("{:#010x},{:#010x}", cores >> 32, cores as u32);
        let nodes = threads.iter().fold(0, |set, &thread| set | 1 << self.node_of(thread));
        let sets = format!(
            r#"cpuset="{cores}" complete_cpuset="{cores}" nodeset="{nodes:#x}" complete_nodeset="{nodes:#x}""#
        );
        element(kind, &format!("{sets} {attributes}"), children)
    }
}

fn split(cores: Range<usize>, parts: usize, describe: impl Fn(Range<usize>) -> String) -> String {
    let each = cores.len() / parts;
    cores.step_by(each).map(|first| describe(first..first + each)).collect()
}

fn bridge(bus: usize, slot: usize, below: Range<usize>, children: &str) -> String {
    let range = format!(
        r#"bridge_type="1-1" bridge_pci="0000:[{:02x}-{:02x}]""#,
        below.start,
        below.end - 1
    );
    element("Bridge", &format!("{range} {}", identity(bus, slot, "0604")), children)
}

fn device(bus: usize, class: &str, speed: f32, names: &str) -> String {
    element("PCIDev", &format!(r#"{} pci_link_speed="{speed}""#, identity(bus, 0, class)), names)
}

fn identity(bus: usize, slot: usize, class: &str) -> String {
    format!(
        r#"pci_busid="0000:{bus:02x}:{slot:02x}.0" pci_type="{class} [0000:0000] [0000:0000] 00""#
    )
}

fn name(name: &str, kind: u8) -> String {
    element("OSDev", &format!(r#"name="{name}" osdev_type="{kind}""#), "")
}

fn element(kind: &str, attributes: &str, children: &str) -> String {
    format!("<object type=\"{kind}\" {}>\n{children}</object>\n", attributes.trim())
}
