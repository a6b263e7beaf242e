//! Names the likely cause when RDMA does not connect, or only small packets pass.

use std::cmp::Reverse;
use std::fmt;
use std::net::IpAddr;

use fishplate::Survey;
use serde::{Deserialize, Serialize};

use super::ports::Gid;
use crate::bench::common_bits;

const SOURCES_MAX: usize = 128;
const ETHERNET: &str = "Ethernet";

/// An address from which an end could send RDMA packets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    device: String,
    port: u8,
    link_layer: String,
    gid: Gid,
    is_used: bool,
}

impl Source {
    /// Those in use come first.
    pub fn all(survey: &Survey) -> Vec<Self> {
        let active = survey.rdma_ports.iter().filter(|port| port.state == "ACTIVE");
        let mut all = Vec::from_iter(active.flat_map(|port| {
            port.gids.iter().map(|gid| Self {
                device: port.device.clone(),
                port: port.number,
                link_layer: port.link_layer.clone(),
                gid: Gid::new(port, gid),
                is_used: port.gid_index == Some(gid.index),
            })
        }));
        all.sort_by_key(|source| !source.is_used);
        all.truncate(SOURCES_MAX);
        all
    }

    /// Ends whose addresses in use have none of these in common cannot connect.
    pub fn network(&self) -> Option<String> {
        let family = if self.gid.address.is_ipv4() { "IPv4" } else { "IPv6" };
        self.is_used.then(|| format!("{} over {family}", self.gid.kind))
    }

    fn is_link_local(&self) -> bool {
        self.link_layer == ETHERNET
            && match self.gid.address {
                IpAddr::V4(ip) => ip.is_link_local(),
                IpAddr::V6(ip) => ip.is_unicast_link_local(),
            }
    }

    fn flags(&self) -> String {
        let port = if self.port == 1 { String::new() } else { format!(" -i {}", self.port) };
        format!("`-d {}{port} -x {}`", self.device, self.gid.index)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.device, self.gid)
    }
}

/// What rules a pair out.
fn mismatch(one: &Source, other: &Source) -> Option<&'static str> {
    if one.link_layer != other.link_layer {
        Some("one port is InfiniBand and the other Ethernet")
    } else if one.gid.kind != other.gid.kind {
        Some("the GIDs are of different RoCE versions")
    } else if one.gid.address.is_ipv4() != other.gid.address.is_ipv4() {
        Some("one GID is IPv4 and the other IPv6")
    } else {
        None
    }
}

/// Greater for a pair that is more likely to work.
fn promise([one, other]: [&Source; 2]) -> impl Ord + use<> {
    // The rest of an address most likely names the host.
    let network_bits = if one.gid.address.is_ipv4() { 24 } else { 64 };
    let unshared_bits = network_bits
        - common_bits(one.gid.address, other.gid.address).unwrap_or(0).min(network_bits);
    let is_routed = !one.is_link_local() && !other.is_link_local();
    let is_v2 = one.gid.kind == "RoCE v2";
    let used = u8::from(one.is_used) + u8::from(other.is_used);
    (mismatch(one, other).is_none(), is_routed, is_v2, Reverse(unshared_bits), used)
}

/// `None` unless both ends have tried RDMA.
pub fn blame_gids([client, server]: [&[Source]; 2]) -> Option<String> {
    let pairs = || client.iter().flat_map(|one| server.iter().map(move |other| [one, other]));
    let used = pairs().filter(|pair| pair.iter().all(|source| source.is_used));
    let [ours, theirs] = used.max_by_key(|pair| promise(*pair))?;
    let better = pairs().max_by_key(|pair| promise(*pair));
    let better = better.filter(|&[one, other]| {
        mismatch(one, other).is_none() && promise([one, other]) > promise([ours, theirs])
    });
    let cause =
        mismatch(ours, theirs).unwrap_or(if ours.is_link_local() || theirs.is_link_local() {
            "a link-local GID does not cross a router"
        } else if better.is_some() {
            "the GIDs are on different networks"
        } else if ours.link_layer == ETHERNET {
            "no route joins the GIDs, or the network drops UDP port 4791 or this traffic class"
        } else {
            "the ports are on different fabrics or partitions"
        });
    let advice =
        better.map_or("`fishplate doctor` lists each host's GIDs".to_owned(), |[one, other]| {
            format!("Try {} on the client and {} on the server", one.flags(), other.flags())
        });
    Some(format!(
        "TCP connects and RDMA does not, from the client's {ours} to the server's {theirs}. \
         The likely cause: {cause}. {advice}"
    ))
}

pub fn blame_mtu(passed: usize, failed: usize, is_rdma: bool) -> String {
    let advice = match is_rdma {
        true => format!("Raise it there, or try -m {passed}"),
        false => {
            "Raise it there, or lower that of the interfaces with `ip link set NAME mtu BYTES`"
                .to_owned()
        }
    };
    format!(
        "only small packets pass: messages of {passed} bytes arrive, and those of {failed} do not. \
         The likely cause: a switch or router on the way has a smaller MTU than the two ends. {advice}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is such as `*v2 192.0.2.1`, where a star marks the one in use.
    fn sources(table: &[&str]) -> Vec<Source> {
        let source = |(index, entry): (u8, &&str)| {
            let (version, address) = entry.trim_start_matches('*').split_once(' ').unwrap();
            Source {
                device: "mlx5_0".into(),
                port: 1,
                link_layer: ETHERNET.into(),
                gid: Gid {
                    index,
                    address: address.parse().unwrap(),
                    kind: format!("RoCE {version}"),
                },
                is_used: entry.starts_with('*'),
            }
        };
        (0..).zip(table).map(source).collect()
    }

    #[test]
    fn the_cause_is_named_with_the_gids_to_try() {
        let server = sources(&["v2 fe80::2", "v1 192.0.2.2", "*v2 192.0.2.2"]);
        let advice = "`-d mlx5_0 -x 1` on the client and `-d mlx5_0 -x 2` on the server";
        for (client, words) in [
            (["*v1 192.0.2.1", "v2 192.0.2.1"], ["RoCE versions", advice]),
            (["*v2 fe80::1", "v2 192.0.2.1"], ["IPv4 and the other IPv6", advice]),
            (["*v2 169.254.0.1", "v2 192.0.2.1"], ["link-local", advice]),
            (["*v2 198.51.100.1", "v2 192.0.2.1"], ["different networks", advice]),
            (["v2 192.0.2.3", "*v2 192.0.2.1"], ["UDP port 4791", "doctor"]),
        ] {
            let blame = blame_gids([&sources(&client), &server]).unwrap();
            assert!(words.iter().all(|word| blame.contains(word)), "{blame}");
        }
        assert_eq!(blame_gids([&sources(&["v2 192.0.2.1"]), &server]), None);
    }
}
