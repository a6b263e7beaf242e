//! Where a domain can be reached.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;

use bytemuck::{Pod, Zeroable};

use crate::cards::all_interfaces;
use crate::error::During;
use crate::trust::{digest, random};
use crate::{Error, RailKind, Result};

/// Up to 15 IPv4 addresses, of which an IPv6 one displaces four.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct IpList {
    words: [[u8; 4]; 15],
    count: u16,
    /// A bit for each address that is IPv6.
    are_wide: u16,
}

impl IpList {
    /// Those of `ips` that fit, once each. The first of the other family comes second, so that it always does.
    fn new(mut ips: Vec<IpAddr>) -> Self {
        if let Some(other) = ips.iter().position(|ip| ip.is_ipv4() != ips[0].is_ipv4()) {
            ips[1..=other].rotate_right(1);
        }
        let (mut list, mut used) = (Self::zeroed(), 0);
        for ip in ips {
            let octets = match ip {
                IpAddr::V4(ip) => ip.octets().to_vec(),
                IpAddr::V6(ip) => ip.octets().to_vec(),
            };
            if list.iter().all(|listed| listed != ip)
                && let Some(place) = list.words.as_flattened_mut()[used..].get_mut(..octets.len())
            {
                place.copy_from_slice(&octets);
                list.are_wide |= u16::from(ip.is_ipv6()) << list.count;
                (list.count, used) = (list.count + 1, used + octets.len());
            }
        }
        list
    }

    /// A peer may have sent any bits.
    fn iter(&self) -> impl Iterator<Item = IpAddr> {
        let mut rest = self.words.as_flattened();
        (0..u16::BITS.min(self.count.into())).map_while(move |index| {
            if self.are_wide >> index & 1 == 0 {
                <[u8; 4]>::try_from(rest.split_off(..4)?).ok().map(IpAddr::from)
            } else {
                <[u8; 16]>::try_from(rest.split_off(..16)?).ok().map(IpAddr::from)
            }
        })
    }
}

/// A domain's identity and where it listens, as plain bytes. It holds no secret.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    /// Random, so a restarted process is a new peer.
    pub(crate) id: u64,
    /// Equal where the kernel is the same.
    machine: u64,
    /// Tells the network namespaces of a machine apart.
    network: u32,
    /// 0 if it does not listen on TCP.
    port: u16,
    /// The bits of the rails that it may use.
    rails: u8,
    /// It listens on loopback, whatever `ips` says.
    is_wildcard: u8,
    ips: IpList,
}

/// Something to connect a socket to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Endpoint {
    /// The abstract Unix socket of the domain with this id.
    Local(u64),
    Tcp(SocketAddr),
}

impl Address {
    pub(crate) fn new(rails: impl Iterator<Item = RailKind>) -> Result<Self> {
        let boot =
            std::fs::read("/proc/sys/kernel/random/boot_id").during("read the kernel's boot id")?;
        let network =
            std::fs::metadata("/proc/self/ns/net").during("identify the network namespace")?;
        Ok(Self {
            id: random()?,
            machine: digest("fishplate machine", &boot),
            network: network.ino() as u32,
            rails: rails.fold(0, |bits, rail| bits | rail as u8),
            ..Self::zeroed()
        })
    }

    /// The same domain, reached through a socket that is bound to `bound`. If that is on all interfaces, peers
    /// are told `ips`, or if there are none all addresses.
    pub(crate) fn at(self, bound: SocketAddr, ips: &[IpAddr]) -> Result<Self> {
        let ips = match ips {
            _ if !bound.ip().is_unspecified() => vec![bound.ip()],
            [] => all_interfaces()?
                .iter()
                .map(|it| it.attachment.ip())
                .filter(|ip| !ip.is_loopback())
                .collect(),
            _ => ips.to_vec(),
        };
        let ips = ips.into_iter().map(|ip| ip.to_canonical());
        Ok(Self {
            port: bound.port(),
            is_wildcard: bound.ip().is_unspecified().into(),
            ips: IpList::new(ips.filter(|ip| ip.is_ipv4() || bound.is_ipv6()).collect()),
            ..self
        })
    }

    /// Whether the domain may use `rail`.
    pub fn has(&self, rail: RailKind) -> bool {
        self.rails & rail as u8 != 0
    }

    pub(crate) fn rails(&self) -> String {
        let rails = RailKind::ALL.into_iter().filter(|rail| self.has(*rail));
        rails.map(|rail| rail.to_string()).collect::<Vec<_>>().join(",")
    }

    /// Equal for addresses of one domain.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Equal for domains that run on the same processors.
    pub fn machine(&self) -> u64 {
        self.machine
    }

    /// Equal for domains in one network namespace of one machine.
    pub fn host(&self) -> (u64, u32) {
        (self.machine, self.network)
    }

    pub(crate) fn shares_network_with(&self, other: &Self) -> bool {
        self.host() == other.host()
    }

    /// Whether the two can be joined by shared memory.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        self.shares_network_with(other) && self.has(RailKind::Shm) && other.has(RailKind::Shm)
    }

    /// Where other hosts may reach it, best first.
    pub fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        self.ips.iter().map(|ip| SocketAddr::new(ip, self.port))
    }

    /// Where it listens on the network, for a message.
    pub(crate) fn first_socket(&self) -> Option<String> {
        self.sockets().next().map(|socket| socket.to_string())
    }

    /// What the domain at `own` should try, best first.
    pub(crate) fn endpoints(&self, own: &Self) -> Vec<Endpoint> {
        let could_share = self.has(RailKind::Shm) && own.has(RailKind::Shm);
        if could_share && self.machine == own.machine && self.network != own.network {
            tracing::info!(
                "no shared memory with {self}, which is on this machine but in another network namespace; to fix it, \
                 run both in one, as with `docker run --network host`"
            );
        }
        let mut endpoints =
            Vec::from_iter(self.shares_memory_with(own).then_some(Endpoint::Local(self.id)));
        if self.is_wildcard != 0 && self.shares_network_with(own) {
            endpoints.push(Endpoint::Tcp((Ipv4Addr::LOCALHOST, self.port).into()));
        } else {
            let mut sockets = Vec::from_iter(self.sockets());
            if sockets.len() > 1 && !self.shares_network_with(own) {
                // Bridges for containers have the same address on every host, and ours would refuse in its name.
                let ours = all_interfaces().unwrap_or_default();
                sockets.retain(|socket| ours.iter().all(|it| it.attachment.ip() != socket.ip()));
            }
            endpoints.extend(sockets.into_iter().map(Endpoint::Tcp));
        }
        endpoints
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first_socket() {
            Some(socket) => write!(f, "the process at {socket}"),
            None => write!(f, "the process with domain {:016x}", self.id),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(_) => f.write_str("its local socket"),
            Self::Tcp(socket) => socket.fmt(f),
        }
    }
}

/// Has `listen` try the address that stands for all interfaces: that of both families, or without IPv6 that of IPv4.
pub fn on_all_interfaces<T, E>(listen: impl Fn(IpAddr) -> Result<T, E>) -> Result<T, E> {
    listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()))
}

/// The sockets that `host:port` stands for, IPv4 first. There is at least one.
pub fn resolve(host_and_port: &str) -> Result<Vec<SocketAddr>> {
    let unusable = |cause: &dyn fmt::Display| {
        Error::invalid(format_args!(
            "cannot use {host_and_port:?} as host:port or [IPv6]:port: {cause}"
        ))
    };
    let mut sockets: Vec<_> =
        host_and_port.trim().to_socket_addrs().map_err(|cause| unusable(&cause))?.collect();
    sockets.sort_by_key(SocketAddr::is_ipv6);
    if sockets.is_empty() { Err(unusable(&"it has no address")) } else { Ok(sockets) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_has_both_families_and_no_address_twice() {
        let narrow = |last| IpAddr::from([192, 0, 2, last]);
        let wide = |last| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, 0, last]);
        let given = [narrow(3)].into_iter().chain((1..20).map(narrow)).chain([wide(1), wide(2)]);
        let kept =
            [narrow(3), wide(1), narrow(1), narrow(2)].into_iter().chain((4..12).map(narrow));
        assert_eq!(Vec::from_iter(IpList::new(given.collect()).iter()), Vec::from_iter(kept));
    }

    #[test]
    fn a_list_of_any_bits_can_be_read() {
        assert_eq!(bytemuck::cast::<_, IpList>([u8::MAX; 64]).iter().count(), 3);
    }
}
