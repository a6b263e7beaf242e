//! How the ranks lay when their job began. The order of reduction follows from that, so it outlasts a rank's move.

use std::sync::Arc;

use fishplate_transport::RailKind;

use super::Membership;
use crate::topology::{Fabric, Topology};

const RAILS: [RailKind; 3] = [RailKind::Shm, RailKind::Tcp, RailKind::Verbs];

pub(crate) struct Layout {
    pub topology: Arc<Topology>,
    /// By rank.
    had_board: Box<[bool]>,
}

impl Layout {
    pub(super) fn of(membership: &Membership) -> Self {
        let topology = membership.topology();
        let by_host =
            (0..topology.host_count()).map(|it| membership.have_board(topology.ranks_on(it)));
        let by_host = Vec::from_iter(by_host);
        let had_board = topology.hosts.iter().map(|host| by_host[*host as usize]).collect();
        Self { topology, had_board }
    }

    pub(super) fn had_board(&self, rank: u32) -> bool {
        self.had_board[rank as usize]
    }

    pub(super) fn to_words(&self) -> Vec<u32> {
        let Fabric { within_hosts, between_hosts, has_boards, cores } = self.topology.fabric;
        let fabric =
            [within_hosts as u32, between_hosts as u32, has_boards.into(), cores.unwrap_or(0)];
        let ranks = self.topology.hosts.iter().zip(&self.had_board);
        fabric.into_iter().chain(ranks.map(|(host, board)| host << 1 | u32::from(*board))).collect()
    }

    pub(super) fn from_words(words: &[u32], size: usize) -> Option<Self> {
        let (&[within, between, has_boards, cores], ranks) =
            words.split_first_chunk().filter(|(_, ranks)| ranks.len() == size)?;
        let rail = |word: u32| RAILS.into_iter().find(|rail| *rail as u32 == word);
        let fabric = Fabric {
            within_hosts: rail(within)?,
            between_hosts: rail(between)?,
            has_boards: has_boards != 0,
            cores: Some(cores).filter(|cores| *cores > 0),
        };
        Some(Self {
            topology: Arc::new(Topology::new(ranks.iter().map(|word| word >> 1), fabric)),
            had_board: ranks.iter().map(|word| word & 1 == 1).collect(),
        })
    }
}
