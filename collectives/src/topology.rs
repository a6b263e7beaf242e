//! Where a group's ranks run. All ranks know the same, so they choose the same algorithms.

use std::collections::HashMap;
use std::hash::Hash;

use fishplate_transport::RailKind;

/// What joins the ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fabric {
    pub within_hosts: RailKind,
    pub between_hosts: RailKind,
    /// The ranks of every host work on a board.
    pub has_boards: bool,
    /// Set if ranks outnumber cores on some machine: how many ranks can run at once.
    pub cores: Option<u32>,
}

pub(crate) struct Topology {
    /// Each rank's host. They are numbered as they first appear.
    pub hosts: Box<[u32]>,
    /// The ranks, host after host.
    pub order: Box<[u32]>,
    /// Where each rank is in `order`.
    pub places: Box<[u32]>,
    /// Where each host starts in `order`, and where the last ends.
    pub starts: Box<[u32]>,
    pub smallest_host: u32,
    pub largest_host: u32,
    pub fabric: Fabric,
}

impl Topology {
    /// Ranks with equal `labels` share a host. There is at least one.
    pub fn new<L: Hash + Eq>(labels: impl IntoIterator<Item = L>, fabric: Fabric) -> Self {
        let mut numbers = HashMap::new();
        let number = |label| {
            let next = numbers.len() as u32;
            *numbers.entry(label).or_insert(next)
        };
        let hosts: Box<[u32]> = labels.into_iter().map(number).collect();
        let mut order: Box<[u32]> = (0..hosts.len() as u32).collect();
        order.sort_by_key(|rank| hosts[*rank as usize]);
        let mut places = vec![0; hosts.len()].into_boxed_slice();
        order.iter().zip(0..).for_each(|(rank, place)| places[*rank as usize] = place);
        let start_of = |host| order.partition_point(|rank| hosts[*rank as usize] < host) as u32;
        let starts: Box<[u32]> = (0..=numbers.len() as u32).map(start_of).collect();
        let sizes = starts.windows(2).map(|pair| pair[1] - pair[0]);
        let (smallest_host, largest_host) =
            (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0));
        Self { hosts, order, places, starts, smallest_host, largest_host, fabric }
    }

    pub fn size(&self) -> u32 {
        self.hosts.len() as u32
    }

    pub fn host_count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    pub fn has_rdma_between_hosts(&self) -> bool {
        self.host_count() > 1 && self.fabric.between_hosts == RailKind::Verbs
    }

    pub fn host_of(&self, rank: u32) -> u32 {
        self.hosts[rank as usize]
    }

    /// In ascending order.
    pub fn ranks_on(&self, host: u32) -> &[u32] {
        &self.order[self.starts[host as usize] as usize..self.starts[host as usize + 1] as usize]
    }

    /// Where `rank` is among the ranks of its host.
    pub fn position_of(&self, rank: u32) -> u32 {
        self.places[rank as usize] - self.starts[self.host_of(rank) as usize]
    }

    /// Who stands for `host` among the hosts: the root on its own, and elsewhere the first rank.
    pub fn leader_of(&self, host: u32, root: u32) -> u32 {
        if self.host_of(root) == host { root } else { self.ranks_on(host)[0] }
    }
}
