//! A port's speed and MTU, and the choice of its source address.

use std::fmt;
use std::net::Ipv6Addr;

use rdma_mummy_sys::{ibv_port_attr, ibv_port_state};

use super::sys::{Context, Gid};
use crate::VerbsChoice;

const LINK_LAYER_ETHERNET: u8 = 2;
const FLAG_GLOBAL_HEADER_REQUIRED: u8 = 1;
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
pub(super) fn gid_rank(gid: &Gid) -> (bool, bool, bool) {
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
