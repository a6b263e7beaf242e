//! What each end says of its rails before they are connected.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use anyhow::{Result, ensure};
use fishplate::RailKind;
use serde::{Deserialize, Serialize};

use super::diagnosis::Source;
use super::rails::Rails;
use crate::bench::common_bits;
use crate::text::joined;

/// So that an outline is shorter than any MTU.
const ADDRESSES_MAX: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Outline {
    pub is_one_device: bool,
    has_only_rdma: bool,
    rdma_networks: BTreeSet<String>,
    names_interfaces: bool,
    /// Of a server's interfaces that may carry data, if it listens on all. Each has the length of its prefix.
    addresses: Vec<(IpAddr, u8)>,
}

impl Outline {
    pub fn new(rails: &Rails, is_open_server: bool) -> Self {
        Self {
            is_one_device: rails.is_one_device,
            has_only_rdma: rails.survey.rails == [RailKind::Verbs],
            rdma_networks: Source::all(&rails.survey).iter().filter_map(Source::network).collect(),
            names_interfaces: rails.named_interfaces().next().is_some(),
            addresses: addresses(rails)
                .take(if is_open_server { ADDRESSES_MAX } else { 0 })
                .collect(),
        }
    }

    /// The library would go on trying for 20 seconds.
    pub fn check_reaches(&self, other: &Self) -> Result<()> {
        let (ours, theirs) = (&self.rdma_networks, &other.rdma_networks);
        let needs_rdma = self.has_only_rdma || other.has_only_rdma;
        let is_hopeless =
            needs_rdma && !ours.is_empty() && !theirs.is_empty() && ours.is_disjoint(theirs);
        let [ours, theirs] = [ours, theirs].map(|networks| joined(networks, " or "));
        ensure!(!is_hopeless, "this end uses {ours} and the other {theirs}");
        Ok(())
    }

    /// Where a client with `rails` is to dial this server, if the `place` where they met is not on a network that
    /// either has named. The first connection would carry data there all the same.
    pub fn better_place(&self, rails: &Rails, place: &str) -> Option<String> {
        let is_named = self.names_interfaces || rails.named_interfaces().next().is_some();
        let met_at = Vec::from_iter(is_named.then(|| place.to_socket_addrs().ok())??);
        let is_neighbour = |&(theirs, length): &(IpAddr, u8)| {
            addresses(rails).all(|(own, _)| own != theirs)
                && addresses(rails).any(|(own, _)| common_bits(own, theirs) >= Some(length.into()))
        };
        let fitting =
            Vec::from_iter(self.addresses.iter().copied().filter(is_neighbour).map(|(ip, _)| ip));
        let better = SocketAddr::new(*fitting.first()?, met_at.first()?.port());
        met_at.iter().all(|it| !fitting.contains(&it.ip())).then(|| better.to_string())
    }
}

fn addresses(rails: &Rails) -> impl Iterator<Item = (IpAddr, u8)> {
    let used = rails.survey.interfaces.iter().filter(|it| it.is_used);
    used.flat_map(|it| it.addresses.iter().copied().zip(it.prefix_lengths.iter().copied()))
}
