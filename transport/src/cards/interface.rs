//! This host's network interfaces and their addresses.

use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use if_addrs::IfAddr;

use crate::Result;
use crate::error::During;

/// One TCP stream seldom carries more than this many megabits a second.
const STREAM_MEGABITS: u32 = 25_000;
const STREAMS_MAX: u32 = 4;

/// An interface's address, as a peer is told it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Attachment {
    /// IPv4 is mapped into IPv6.
    ip: [u8; 16],
    prefix_bits: u8,
    /// 0 in an unused place.
    pub streams: u8,
}

#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub name: String,
    pub attachment: Attachment,
}

impl Attachment {
    pub fn new(ip: IpAddr, prefix_bits: u8, streams: u8) -> Self {
        let prefix_bits = prefix_bits + if ip.is_ipv4() { 96 } else { 0 };
        Self { ip: mapped(ip).octets(), prefix_bits, streams }
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.ip).to_canonical()
    }

    /// As it is written after the address.
    pub fn prefix_length(self) -> u8 {
        self.prefix_bits.saturating_sub(if self.ip().is_ipv4() { 96 } else { 0 })
    }

    pub fn has_in_subnet(self, ip: IpAddr) -> bool {
        (u128::from_be_bytes(self.ip) ^ mapped(ip).to_bits()).leading_zeros()
            >= self.prefix_bits.into()
    }
}

pub(crate) fn mapped(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

/// Every address of this host, IPv4 first. Link-local ones mean nothing to another host.
pub(crate) fn all_interfaces() -> Result<Vec<Interface>> {
    let listed = if_addrs::get_if_addrs().during("list the network interfaces")?;
    let describe = |interface: if_addrs::Interface| {
        let prefix_bits = match &interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        };
        Interface {
            attachment: Attachment::new(interface.ip(), prefix_bits, 1),
            name: interface.name,
        }
    };
    let mut all: Vec<_> =
        listed.into_iter().filter(|it| !it.is_link_local()).map(describe).collect();
    all.sort_by_key(|interface| interface.attachment.ip().is_ipv6());
    Ok(all)
}

/// An interface's speed, if it tells.
pub(crate) fn megabits_of(interface: &str) -> Option<u32> {
    std::fs::read_to_string(format!("/sys/class/net/{interface}/speed")).ok()?.trim().parse().ok()
}

pub(super) fn streams_for(interface: &str) -> u8 {
    (megabits_of(interface).unwrap_or(0) / STREAM_MEGABITS).clamp(1, STREAMS_MAX) as u8
}
