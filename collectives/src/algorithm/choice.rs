//! The one place that chooses a strategy: from the call and from facts that all ranks agreed on.

use std::sync::Arc;

use super::cost::estimate;
use super::cut::{Cut, is_staged};
use super::{Algorithm, Overrides, Strategy};
use crate::call::{Call, Operation, Summary};
use crate::host::fits_board;
use crate::topology::Topology;

/// All that a choice depends on: a call's summary, width and count.
type Key = (Summary, usize, usize);

pub(crate) struct Chooser {
    pub topology: Arc<Topology>,
    overrides: Overrides,
    /// A bit for each operation that runs on the board whenever it can.
    shared: u16,
    /// Each operation's last choice.
    recent: [Option<(Key, Cut)>; Operation::ALL.len()],
    /// What the latest collective ran with.
    pub last: Option<Strategy>,
    /// The topology is that of the job's start, and the ranks that shared our board then no longer can.
    pub lacks_board: bool,
}

impl Chooser {
    pub fn new(topology: Arc<Topology>, overrides: Overrides) -> Self {
        let mut chooser = Self {
            topology,
            overrides,
            shared: 0,
            recent: Default::default(),
            last: None,
            lacks_board: false,
        };
        chooser.set_overrides(overrides);
        chooser
    }

    pub fn overrides(&self) -> Overrides {
        self.overrides
    }

    pub fn set_overrides(&mut self, overrides: Overrides) {
        let is_shared = |operation: &Operation| {
            self.can_share() && overrides.get(*operation).is_none_or(|it| it == Strategy::SHARED)
        };
        self.shared = Operation::ALL.into_iter().filter(is_shared).map(|it| 1 << it as u16).sum();
        (self.overrides, self.recent) = (overrides, Default::default());
    }

    /// Whether the whole group is on one board.
    pub fn can_share(&self) -> bool {
        let topology = &self.topology;
        topology.fabric.has_boards && topology.host_count() == 1 && topology.size() > 1
    }

    /// Whether [`choose`](Self::choose) would keep to the board, for a call with no lists or user's reducer.
    #[inline(always)]
    pub fn keeps_sharing(&self, operation: Operation) -> bool {
        self.shared >> operation as u16 & 1 == 1 && self.last == Some(Strategy::SHARED)
    }

    /// `None` stands for the board, which beats any messages.
    pub fn choose(&mut self, call: &Call<'_>) -> Option<Cut> {
        let is_shared = self.shared >> call.operation as u16 & 1 == 1
            && !call.has_private_counts()
            && fits_board(call, self.topology.size() as usize);
        let cut = match is_shared {
            true => (call.is_on_gpu() || self.lacks_board)
                .then(|| Cut::shared_on_gpus(call, &self.topology)),
            false => Some(self.choose_messages(call)),
        };
        let strategy = cut.map_or(Strategy::SHARED, |cut| cut.strategy);
        if self.last.replace(strategy) != Some(strategy) {
            tracing::debug!("from {} on, the algorithm is {strategy}", call.signature.summary);
        }
        if self.lacks_board { cut.map(|cut| cut.without_board(call, &self.topology)) } else { cut }
    }

    fn choose_messages(&mut self, call: &Call<'_>) -> Cut {
        let key = (call.signature.summary, call.width, call.count);
        let recent = &mut self.recent[call.operation as usize];
        if let Some((_, cut)) = recent.filter(|(seen, _)| *seen == key) {
            return cut;
        }
        let topology = &*self.topology;
        let able = call.operation.strategies().filter(|strategy| is_able(call, *strategy));
        let wanted = self
            .overrides
            .get(call.operation)
            .filter(|wanted| able.clone().any(|it| it == *wanted));
        let has_levels = topology.largest_host > 1;
        let candidates =
            able.filter(|it| wanted.map_or(has_levels || !it.is_two_level, |wanted| *it == wanted));
        let (_, cut) = candidates
            .map(|strategy| Cut::new(call, topology, strategy))
            .map(|cut| (estimate(call, topology, &cut), cut))
            .min_by(|(first, _), (second, _)| first.total_cmp(second))
            .expect("every call has a strategy that works from buffer to buffer");
        recent.insert((key, cut)).1
    }
}

/// Whether `strategy` can run this call by messages.
fn is_able(call: &Call<'_>, strategy: Strategy) -> bool {
    // Staging needs every share's length, and would show a user's reducer the padding of the short ones.
    let forbids_staging =
        call.has_private_counts() || (call.is_variable && call.combiner.is_some());
    strategy.algorithm != Algorithm::Shared && !(forbids_staging && is_staged(call, strategy))
}
