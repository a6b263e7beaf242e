//! Choosing a device, a port and a source address.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use rdma_mummy_sys::{ibv_port_attr, ibv_port_state};

use super::sys::{Context, DeviceList, Gid};
use crate::wire::CARDS_MAX;
use crate::{Error, ErrorKind, Result, VerbsChoice};

const LINK_LAYER_ETHERNET: u8 = 2;
const FLAG_GLOBAL_HEADER_REQUIRED: u8 = 1;
/// The most reads that we let a queue pair have under way. Each takes room on the device.
const READS_MAX: i32 = 16;

/// An active port, and how it is addressed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Port {
    pub number: u8,
    pub ethernet: bool,
    pub needs_global_header: bool,
    pub lid: u16,
    pub gid: Gid,
    /// From 1 for 256 bytes to 5 for 4096.
    pub mtu: u8,
    pub message_bytes_max: u32,
    pub megabits_per_second: u32,
}

impl Port {
    /// The error completes the sentence "port 1 …".
    pub fn query(context: &Context, number: u8, choice: &VerbsChoice) -> Result<Self, String> {
        let port = context.port(number).map_err(|cause| format!("cannot be queried: {cause}"))?;
        if port.state != ibv_port_state::IBV_PORT_ACTIVE {
            return Err("is not active".into());
        }
        let ethernet = port.link_layer == LINK_LAYER_ETHERNET;
        let gids = (0..=u8::MAX).take(port.gid_tbl_len as usize);
        let mut gids = gids.filter_map(|index| context.gid(number, index));
        let gid = match choice.gid_index {
            Some(index) => context.gid(number, index).ok_or_else(|| {
                let gids =
                    gids.map(|gid| format!("{} ({})", gid.index, gid.address.to_canonical()));
                format!("has no GID {index}, only {}", gids.collect::<Vec<_>>().join(", "))
            })?,
            None if ethernet => gids.min_by_key(gid_rank).ok_or("has no GID")?,
            None => gids.next().ok_or("has no GID")?,
        };
        Ok(Self {
            number,
            ethernet,
            needs_global_header: ethernet || port.flags & FLAG_GLOBAL_HEADER_REQUIRED != 0,
            lid: port.lid,
            gid,
            mtu: port.active_mtu.min(choice.mtu.map_or(5, |bytes| bytes.ilog2() - 7)).clamp(1, 5)
                as u8,
            message_bytes_max: port.max_msg_sz,
            megabits_per_second: megabits_per_second(&port),
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {}, ", self.number)?;
        if self.ethernet {
            let (version, address) = (1 + u8::from(self.gid.roce_v2), self.gid.address);
            write!(f, "RoCE v{version} GID {} ({})", self.gid.index, address.to_canonical())?;
        } else {
            write!(f, "InfiniBand LID {}", self.lid)?;
        }
        write!(f, ", MTU {}", 128 << self.mtu)
    }
}

/// Lower is better: version 2 before version 1, routable before link-local, IPv4 before IPv6.
fn gid_rank(gid: &Gid) -> (bool, bool, bool) {
    let ipv4 = gid.address.to_ipv4_mapped();
    let link_local =
        ipv4.map_or(Ipv6Addr::is_unicast_link_local(&gid.address), |a| a.is_link_local());
    (!gid.roce_v2, link_local, ipv4.is_none())
}

fn megabits_per_second(port: &ibv_port_attr) -> u32 {
    // Both fields have one bit set, whose place indexes these tables.
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const LANE_MEGABITS: [u32; 9] =
        [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000];
    let speed = port.active_speed_ex.max(port.active_speed.into());
    let lanes = LANES.get(port.active_width.trailing_zeros() as usize);
    let lane_megabits = LANE_MEGABITS.get(speed.trailing_zeros() as usize);
    lanes.unwrap_or(&1) * lane_megabits.unwrap_or(&LANE_MEGABITS[0])
}

/// An open device and the port to use.
pub(super) struct Selection {
    pub name: String,
    pub context: Arc<Context>,
    pub port: Port,
    pub completions_max: u32,
    pub reads_max: u8,
}

impl Selection {
    /// Equal for ports that could reach the same peers.
    fn kind(&self) -> impl PartialEq + use<> {
        (self.name.starts_with("rxe"), self.port.ethernet, gid_rank(&self.port.gid))
    }

    /// Lower is better: cards before Soft-RoCE, then by speed. The name makes all ranks agree on a
    /// tie.
    fn rank(&self) -> impl Ord + use<> {
        let speed = std::cmp::Reverse(self.port.megabits_per_second);
        (self.name.starts_with("rxe"), speed, gid_rank(&self.port.gid), self.name.clone())
    }
}

/// The best port that `choice` allows, and the others on the same kind of network.
pub(super) fn select(choice: &VerbsChoice) -> Result<Vec<Selection>> {
    let wanted = choice.device.as_deref();
    let unavailable = |why: &dyn fmt::Display| match wanted {
        Some(name) => {
            Error::new(ErrorKind::System, format_args!("cannot use RDMA device {name}: {why}"))
        }
        None => Error::new(ErrorKind::System, format_args!("cannot use RDMA: {why}")),
    };
    let list = DeviceList::new().map_err(|cause| match cause.raw_os_error() {
        Some(libc::EOPNOTSUPP) => unavailable(&"libibverbs.so.1 is not installed"),
        Some(libc::ENOSYS) => unavailable(&"this host has no RDMA device"),
        _ => Error::system("list the RDMA devices", cause),
    })?;
    let mut names: Vec<_> = list.iter().map(|device| device.name()).collect();
    names.sort();
    if names.is_empty() {
        return Err(unavailable(&"this host has no RDMA device that libibverbs has a driver for"));
    }
    if let Some(name) = wanted.filter(|wanted| !names.iter().any(|name| name == wanted)) {
        let names = names.join(", ");
        return Err(Error::invalid(format_args!(
            "there is no RDMA device {name}; available: {names}"
        )));
    }

    let (mut usable, mut reasons) = (Vec::new(), Vec::new());
    for device in list.iter().filter(|device| wanted.is_none_or(|name| name == device.name())) {
        let name = device.name();
        // EFA and usNIC have no reliable connections, and iWARP makes them only through rdma_cm.
        if !device.has_infiniband_transport() {
            reasons.push(format!("{name} is neither InfiniBand nor RoCE"));
            continue;
        }
        let opened = device.open().and_then(|context| Ok((context.attributes()?, context)));
        let (attributes, context) = match opened {
            Ok(opened) => opened,
            Err(cause) => {
                reasons.push(Error::system(format_args!("open {name}"), cause).to_string());
                continue;
            }
        };
        for number in choice.port.map_or(1..=attributes.phys_port_cnt, |port| port..=port) {
            if number > attributes.phys_port_cnt {
                reasons.push(format!("{name} has no port {number}"));
                continue;
            }
            match Port::query(&context, number, choice) {
                // Each port reads its own events, and so needs a context of its own.
                Ok(port) => match device.open() {
                    Ok(context) => usable.push(Selection {
                        name: name.clone(),
                        context: Arc::new(context),
                        port,
                        completions_max: attributes.max_cqe as u32,
                        reads_max: attributes
                            .max_qp_rd_atom
                            .min(attributes.max_qp_init_rd_atom)
                            .clamp(1, READS_MAX) as u8,
                    }),
                    Err(cause) => {
                        reasons.push(Error::system(format_args!("open {name}"), cause).to_string())
                    }
                },
                Err(why) => reasons.push(format!("{name} port {number} {why}")),
            }
        }
    }
    usable.sort_by_key(Selection::rank);
    let best = usable.first().ok_or_else(|| unavailable(&reasons.join("; ")))?.kind();
    Ok(usable.into_iter().filter(|other| other.kind() == best).take(CARDS_MAX).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gids_rank_by_version_then_reach_then_family() {
        let best_first = [
            ("::ffff:192.0.2.1", true),
            ("2001:db8::1", true),
            ("::ffff:169.254.0.1", true),
            ("fe80::1", true),
            ("::ffff:192.0.2.1", false),
        ];
        let ranks = best_first.map(|(address, roce_v2)| {
            gid_rank(&Gid { index: 0, address: address.parse().unwrap(), roce_v2 })
        });
        assert!(ranks.is_sorted_by(|better, worse| better < worse), "{ranks:?}");
    }
}
