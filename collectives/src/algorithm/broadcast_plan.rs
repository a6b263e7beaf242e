//! The hierarchical tree of a broadcast, for users to look at.

use fishplate_transport::{Error, RailKind, Result};

use super::tree::{Shape, Tree};
use crate::RANKS_MAX;
use crate::topology::{Fabric, Topology};

/// The way of a broadcast under the strategy `two-level-tree`: among one leader for each host, then within each
/// host. A rank goes through its subdivisions in order. In each it receives once, then sends to its children.
///
/// Ranks of a host that share memory skip their host's tree, and all read from its source.
///
/// ```
/// # use fishplate_collectives::BroadcastPlan;
/// let plan = BroadcastPlan::new(&[0, 1, 0, 1, 1], 3)?;
/// let [leaders, _, second_host] = plan.subdivisions() else { unreachable!() };
/// assert_eq!(leaders.ranks(), [0, 3]);
/// assert_eq!(second_host.ranks(), [1, 3, 4]);
/// assert!(second_host.children(second_host.source()).eq([0]));
/// assert!(second_host.children(0).eq([2]));
/// # Ok::<(), fishplate_transport::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BroadcastPlan(Vec<Subdivision>);

/// Ranks that form one binary tree. They are known by their positions in [`ranks`](Self::ranks).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subdivision {
    ranks: Vec<u32>,
    source: u32,
}

impl BroadcastPlan {
    /// The plan for ranks on these hosts, which may have any numbers and come in any order.
    pub fn new(hosts: &[u32], root: u32) -> Result<Self> {
        let size = hosts.len();
        if size > RANKS_MAX as usize {
            return Err(Error::invalid(format_args!(
                "a group has 1 to {RANKS_MAX} ranks, not {size}"
            )));
        }
        if root as usize >= size {
            return Err(Error::invalid(format_args!(
                "there is no rank {root} in a group of {size}"
            )));
        }
        // The plan does not depend on this.
        let fabric = Fabric {
            within_hosts: RailKind::Shm,
            between_hosts: RailKind::Tcp,
            has_boards: false,
            cores: None,
        };
        let topology = Topology::new(hosts, fabric);
        let (hosts, leader_of) = (0..topology.host_count(), |host| topology.leader_of(host, root));
        let leaders = (hosts.len() > 1).then(|| Subdivision {
            ranks: hosts.clone().map(leader_of).collect(),
            source: topology.host_of(root),
        });
        let within = hosts.map(|host| Subdivision {
            ranks: topology.ranks_on(host).to_vec(),
            source: topology.position_of(leader_of(host)),
        });
        Ok(Self(leaders.into_iter().chain(within).collect()))
    }

    /// The leaders', if there are several hosts, and then each host's in the order of their first ranks.
    pub fn subdivisions(&self) -> &[Subdivision] {
        &self.0
    }
}

impl Subdivision {
    /// Its ranks in the group.
    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }

    /// The position that has the data first.
    pub fn source(&self) -> u32 {
        self.source
    }

    /// Where `rank` is, if it takes part.
    pub fn position_of(&self, rank: u32) -> Option<u32> {
        self.ranks.iter().position(|other| *other == rank).map(|position| position as u32)
    }

    /// Whom `position` receives from.
    pub fn parent(&self, position: u32) -> Option<u32> {
        self.tree_with(position)?.parent(position)
    }

    /// Whom `position` sends to, in order.
    pub fn children(&self, position: u32) -> impl Iterator<Item = u32> + use<> {
        self.tree_with(position).into_iter().flat_map(move |tree| tree.children(position))
    }

    fn tree_with(&self, position: u32) -> Option<Tree> {
        let size = self.ranks.len() as u32;
        (position < size).then_some(Tree { shape: Shape::Binary, size, root: self.source })
    }
}
