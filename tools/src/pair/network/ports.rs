//! What the kernel says of this end's RDMA ports and interfaces: addresses, line rates and error counters.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use fishplate::{RailChoice, RdmaPort, Survey};
use serde::{Deserialize, Serialize};

/// Drivers name their counters freely. One with any of these in its name counts errors, losses or congestion.
const TROUBLE: [&str; 9] =
    ["err", "drop", "discard", "down", "out_of", "duplicate", "retrans", "cnp", "pause"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Port {
    /// Such as `verbs:mlx5_0` or `tcp:eth0`.
    pub rail: String,
    pub device: Option<String>,
    pub link_layer: Option<String>,
    pub gid: Option<Gid>,
    pub mtu_bytes: Option<u32>,
    pub line_gbit_per_sec: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub address: IpAddr,
    /// `InfiniBand`, `RoCE v1` or `RoCE v2`.
    pub kind: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CounterChange {
    pub device: String,
    pub counter: String,
    pub increase: u64,
}

pub struct Ports<'a> {
    survey: &'a Survey,
    at_start: BTreeMap<PathBuf, u64>,
}

impl<'a> Ports<'a> {
    /// Counts errors from now on.
    pub fn new(survey: &'a Survey) -> Self {
        let interfaces = survey.interfaces.iter().flat_map(|it| interface_counters(&it.name));
        let files = interfaces.chain(used_ports(survey).flat_map(port_counters));
        Self {
            survey,
            at_start: files.filter_map(|(_, file)| Some((file.clone(), read(&file)?))).collect(),
        }
    }

    pub fn describe(&self, rail: &str) -> Port {
        let named = Port { rail: rail.to_owned(), ..Port::default() };
        if let Some(port) = self.rdma_port(rail) {
            return Port {
                device: Some(port.device.clone()),
                link_layer: Some(port.link_layer.clone()),
                gid: used_gid(port).map(|gid| Gid::new(port, gid)),
                mtu_bytes: port.mtu.map(Into::into),
                // It reads "100 Gb/sec (4X EDR)".
                line_gbit_per_sec: port.rate.split(' ').next().and_then(|rate| rate.parse().ok()),
                ..named
            };
        }
        match self.survey.interfaces.iter().find(|it| rail.strip_prefix("tcp:") == Some(&it.name)) {
            Some(interface) => Port {
                device: Some(interface.name.clone()),
                mtu_bytes: interface.mtu,
                line_gbit_per_sec: interface.megabits_per_second.map(|rate| f64::from(rate) / 1e3),
                ..named
            },
            None => named,
        }
    }

    /// Of the ports of `rails`, or with none of all RDMA ports in use. `None` if those have no counters.
    pub fn errors(&self, rails: &[String]) -> Option<Vec<CounterChange>> {
        let mut files = BTreeMap::new();
        for rail in rails {
            let interface = rail.strip_prefix("tcp:").map(interface_counters);
            let counters = interface.or_else(|| self.rdma_port(rail).map(port_counters));
            files.extend(counters.into_iter().flatten().map(|(device, file)| (file, device)));
        }
        let all = used_ports(self.survey).filter(|_| rails.is_empty()).flat_map(port_counters);
        files.extend(all.map(|(device, file)| (file, device)));
        let change = |(file, device): (&PathBuf, &String)| {
            let increase =
                read(file)?.checked_sub(*self.at_start.get(file)?).filter(|it| *it > 0)?;
            let counter = file.file_name()?.to_string_lossy().into_owned();
            Some(CounterChange { device: device.clone(), counter, increase })
        };
        (!files.is_empty()).then(|| files.iter().filter_map(change).collect())
    }

    fn rdma_port(&self, rail: &str) -> Option<&'a RdmaPort> {
        let Ok(RailChoice::Verbs(choice)) = rail.parse() else { return None };
        let is_it = |it: &&RdmaPort| {
            choice.device.as_ref() == Some(&it.device) && choice.port.unwrap_or(1) == it.number
        };
        self.survey.rdma_ports.iter().find(is_it)
    }
}

fn used_ports(survey: &Survey) -> impl Iterator<Item = &RdmaPort> {
    survey.rdma_ports.iter().filter(|port| port.usage.is_some())
}

fn used_gid(port: &RdmaPort) -> Option<&fishplate::Gid> {
    port.gids.iter().find(|gid| Some(gid.index) == port.gid_index)
}

/// A RoCE port's include those of its interface.
fn port_counters(port: &RdmaPort) -> Vec<(String, PathBuf)> {
    let folder =
        PathBuf::from(format!("/sys/class/infiniband/{}/ports/{}", port.device, port.number));
    let own = ["counters", "hw_counters"].map(|name| counters_in(&port.device, &folder.join(name)));
    let interface = used_gid(port).and_then(|gid| gid.interface.as_deref()).map(interface_counters);
    own.into_iter().chain(interface).flatten().collect()
}

fn interface_counters(name: &str) -> Vec<(String, PathBuf)> {
    let folder = Path::new("/sys/class/net").join(name);
    [counters_in(name, &folder.join("statistics")), counters_in(name, &folder)]
        .concat()
        .into_iter()
        .filter(|(_, file)| !file.ends_with("proto_down"))
        .collect()
}

fn counters_in(device: &str, folder: &Path) -> Vec<(String, PathBuf)> {
    let is_trouble = |file: &fs::DirEntry| {
        let name = file.file_name();
        // An acknowledgement that Soft-RoCE has deferred is no error.
        name != "ack_deferred" && TROUBLE.iter().any(|word| name.to_string_lossy().contains(word))
    };
    let files = fs::read_dir(folder).into_iter().flatten().flatten().filter(is_trouble);
    files.map(|file| (device.to_owned(), file.path())).collect()
}

fn read(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

impl Gid {
    pub fn new(port: &RdmaPort, gid: &fishplate::Gid) -> Self {
        // The kernel calls both of the others "IB/RoCE v1".
        let kind = match (port.link_layer.as_str(), gid.kind.as_deref()) {
            (_, Some("RoCE v2")) => "RoCE v2",
            ("Ethernet", _) => "RoCE v1",
            _ => "InfiniBand",
        };
        Self { index: gid.index, address: gid.address, kind: kind.to_owned() }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {} ({}, {})", self.index, self.kind, self.address)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rail)?;
        self.gid.iter().try_for_each(|gid| write!(f, ", {gid}"))?;
        self.mtu_bytes.iter().try_for_each(|mtu| write!(f, ", MTU {mtu}"))?;
        self.line_gbit_per_sec.iter().try_for_each(|rate| write!(f, ", {rate} Gb/s"))
    }
}

impl fmt::Display for CounterChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} +{}", self.device, self.counter, self.increase)
    }
}
