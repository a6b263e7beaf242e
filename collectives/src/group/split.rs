//! Making groups out of some ranks of a group.

use bytemuck::{Pod, Zeroable};
use fishplate_transport::{Error, ErrorKind, Result};

use super::Group;
use crate::algorithm::Overrides;
use crate::call::mix;
use crate::join::{Contexts, add_board, build, no_such_rank};

/// What each rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wish {
    /// Equal for the ranks of one new group, and 0 for a rank that joins none.
    group: u64,
    key: i64,
    contexts: [u32; 2],
}

/// Subgroups. They use this group's domain and connections, start with its strategies, and may outlive it.
impl Group {
    /// Makes one group of the ranks of each colour, ordered by `key` and then by their rank here. It is a
    /// collective, and a rank without a colour gets `None`.
    ///
    /// On each of four ranks:
    ///
    /// ```
    /// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
    /// # use set_up::*;
    /// # on_ranks(4, |group| {
    /// let half = group.split(group.rank() % 2, 0)?.expect("it has a colour");
    /// assert_eq!(half.parent_ranks(), [group.rank() % 2, group.rank() % 2 + 2]);
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn split(&self, colour: impl Into<Option<u32>>, key: i64) -> Result<Option<Self>> {
        let group = colour.into().map_or(0, |colour| u64::from(colour) + 1);
        self.divide(group, key, |wishes| {
            let mut ranks: Vec<_> =
                (0..self.size()).filter(|rank| wishes[*rank as usize].group == group).collect();
            ranks.sort_by_key(|rank| wishes[*rank as usize].key);
            Ok(ranks)
        })
    }

    /// Makes a group of `ranks`, in that order. It is a collective of all ranks here, and one that is not in
    /// its own list gets `None`. Ranks may pass different lists, if those in each list pass that same list.
    pub fn subgroup(&self, ranks: &[u32]) -> Result<Option<Self>> {
        let mut is_listed = vec![false; self.size() as usize];
        for &rank in ranks {
            if std::mem::replace(
                is_listed.get_mut(rank as usize).ok_or_else(|| no_such_rank(rank, self.size()))?,
                true,
            ) {
                return Err(Error::invalid(format_args!("rank {rank} is listed twice")));
            }
        }
        // The top bit keeps it apart from every colour.
        let hash = ranks.iter().fold(1, |hash, rank| mix(hash, u64::from(*rank))) | 1 << 63;
        self.divide(if is_listed[self.rank as usize] { hash } else { 0 }, 0, |wishes| {
            match ranks.iter().find(|rank| wishes[**rank as usize].group != hash) {
                None => Ok(ranks.to_vec()),
                Some(rank) => Err(Error::new(
                    ErrorKind::Mismatch,
                    format_args!(
                        "rank {rank} is in the list of rank {}, but passed another",
                        self.rank
                    ),
                )),
            }
        })
    }

    /// `choose` finds the ranks of our new group among all ranks' wishes.
    fn divide(
        &self,
        group: u64,
        key: i64,
        choose: impl FnOnce(&[Wish]) -> Result<Vec<u32>>,
    ) -> Result<Option<Self>> {
        self.refuse_under_recovery("subgroups")?;
        let (contexts, waiter) = (Contexts::open(&self.domain), self.ending.waiter());
        let mut wishes =
            vec![Wish { group, key, contexts: contexts.numbers() }; self.size() as usize];
        self.allgather::<u64>(bytemuck::cast_slice_mut(&mut wishes))?;
        let built = (group != 0).then(|| {
            let ranks = choose(&wishes)?;
            let members = ranks.iter().map(|rank| (*rank, wishes[*rank as usize].contexts));
            let overrides = self.runner.with(|runner, _| runner.chooser.overrides());
            Ok(self.build_part(members, contexts, overrides).expect("we share our own wish"))
        });
        // A rank whose allgather has failed knows nobody's contexts. It could never tell them not to wait for it.
        self.barrier()
            .inspect_err(|_| built.iter().flatten().for_each(|part| self.abandon(part)))?;
        built.map(|part| part.and_then(|part| add_board(&part, &waiter).map(|()| part))).transpose()
    }

    /// Ends a part that other ranks may have got, and has it name the rank whose death is the reason.
    fn abandon(&self, part: &Self) {
        self.runner.with(|runner, driver| {
            let culprit = runner.known_fault(driver).map(|fault| fault.culprit);
            if let Some(place) = part.parent_ranks.iter().position(|rank| Some(*rank) == culprit) {
                let message = format!("{} failed", driver.name_of(part.channels[place]));
                driver.declare_casualty(
                    part.channels[place],
                    Error::new(ErrorKind::PeerFailed, message),
                );
                driver.blame_casualty(part.context);
            }
        });
        part.abort();
    }

    /// A group of some of our ranks, each with its new contexts, that has yet to get its board. `None` if we are not
    /// among them.
    pub(super) fn build_part(
        &self,
        members: impl Iterator<Item = (u32, [u32; 2])> + Clone,
        contexts: Contexts,
        overrides: Overrides,
    ) -> Option<Self> {
        let own = members.clone().position(|(rank, _)| rank == self.rank)?;
        let membership = self.membership.subset(members.clone());
        let mut part = build(&self.domain, own as u32, membership, contexts, overrides);
        part.parent_ranks = members.map(|(rank, _)| rank).collect();
        Some(part)
    }
}
