//! Who is in a group and how to reach them, and what follows from that for its collectives.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use fishplate_transport::RailKind;
use fishplate_transport::raw::{
    Address, Admission, ChannelId, ContextId, Credential, Driver, ListenSocket, Route,
};

use super::layout::Layout;
use super::process::Process;
use super::shrink_context;
use crate::call::mix;
use crate::topology::{Fabric, Topology};

/// Every rank of a host reads every other's board, and needs a link to it. Beyond this, messages scale better.
const BOARD_RANKS_MAX: usize = 256;
/// The same where ranks take turns on the cores, and so make those links one after another.
const CROWDED_BOARD_RANKS_MAX: usize = 64;

/// What all ranks know of each.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Contact {
    pub address: Address,
    /// For messages, and for collectives.
    pub contexts: [u32; 2],
    pub process: Process,
}

#[derive(Clone)]
pub(crate) struct Membership {
    /// By rank.
    pub contacts: Arc<[Contact]>,
    pub credential: Credential,
    pub(super) _admission: Admission,
    /// Kept while some rank may yet connect over the network.
    pub listen_socket: Option<Arc<ListenSocket>>,
    /// As in `Fabric`. A subgroup shares its cores with the rest of the job.
    pub(super) cores: Option<u32>,
    /// The `id` of the group that was joined, unless this is that one.
    pub origin: Option<u64>,
    /// In a job that recovers, this counts in place of where the ranks are now.
    pub(super) layout: Option<Arc<Layout>>,
}

impl Membership {
    /// Some of these ranks, each with its new contexts.
    pub fn subset(&self, ranks: impl Iterator<Item = (u32, [u32; 2])>) -> Self {
        let contacts = ranks
            .map(|(rank, contexts)| Contact { contexts, ..self.contacts[rank as usize] })
            .collect();
        Self { contacts, origin: self.origin.or(Some(self.id())), ..self.clone() }
    }

    /// The same on all ranks. Domains have random ids, and never use a context's number twice.
    pub fn id(&self) -> u64 {
        mix(self.contacts[0].address.id(), self.contacts[0].contexts[0].into())
    }

    /// Opens the channel over which two ranks agree on a shrink.
    pub fn open_for_shrinking(
        &self,
        driver: &mut Driver,
        our_rank: u32,
        their_rank: u32,
    ) -> ChannelId {
        let [our_context, their_context] = [our_rank, their_rank]
            .map(|rank| shrink_context(ContextId(self.contacts[rank as usize].contexts[0])));
        let route = Route { our_context, their_context, our_rank, their_rank };
        driver.open_channel(&self.contacts[their_rank as usize].address, &self.credential, route)
    }

    /// Whether shared memory joins all ranks.
    pub(super) fn needs_no_network(&self) -> bool {
        let first = &self.contacts[0].address;
        self.contacts.len() == 1
            || self.contacts.iter().all(|contact| contact.address.shares_memory_with(first))
    }

    /// Whether these ranks of one host work on a board.
    pub(super) fn have_board(&self, ranks: &[u32]) -> bool {
        let addresses = || ranks.iter().map(|rank| &self.contacts[*rank as usize].address);
        let ranks_max =
            if self.cores.is_some() { CROWDED_BOARD_RANKS_MAX } else { BOARD_RANKS_MAX };
        // Ranks that share a domain have one link between them all, which cannot lend memory.
        (2..=ranks_max).contains(&ranks.len())
            && self.layout.as_ref().is_none_or(|layout| layout.had_board(ranks[0]))
            && addresses().all(|address| address.has(RailKind::Shm))
            && BTreeSet::from_iter(addresses().map(Address::host)).len() == 1
            && BTreeSet::from_iter(addresses().map(Address::id)).len() == ranks.len()
    }

    /// Whether these ranks had a board when their job began, and one has moved away since.
    pub(super) fn have_lost_board(&self, ranks: &[u32]) -> bool {
        self.layout.as_ref().is_some_and(|it| it.had_board(ranks[0]) && !self.have_board(ranks))
    }

    pub(crate) fn topology(&self) -> Arc<Topology> {
        if let Some(layout) = &self.layout {
            return layout.topology.clone();
        }
        let best = |rail, otherwise| {
            if self.contacts.iter().all(|contact| contact.address.has(rail)) {
                rail
            } else {
                otherwise
            }
        };
        let between_hosts = best(RailKind::Verbs, RailKind::Tcp);
        let within_hosts = best(RailKind::Shm, between_hosts);
        let fabric = Fabric { within_hosts, between_hosts, has_boards: false, cores: self.cores };
        let mut topology =
            Topology::new(self.contacts.iter().map(|contact| contact.address.host()), fabric);
        let mut hosts = (0..topology.host_count()).map(|host| topology.ranks_on(host));
        let has_boards = hosts.all(|ranks| ranks.len() == 1 || self.have_board(ranks));
        topology.fabric.has_boards = has_boards;
        Arc::new(topology)
    }
}
