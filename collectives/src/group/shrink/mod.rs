//! Making a new group of the ranks that are left.

mod agreement;
mod exchange;
mod lead;
mod message;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use agreement::{Agreement, Failure, OVERTIME_MAX, Terms};
use exchange::Exchange;
use fishplate_transport::{Error, ErrorKind, Result};
use message::MemberList;

use super::Group;
use crate::join::{Contexts, add_board, names_of};

/// More could overflow the clock.
const WAIT_MAX: Duration = Duration::from_secs(u32::MAX as u64);
/// The least that the members get to set up their boards, however short the wait.
const SET_UP_TIME_MIN: Duration = Duration::from_secs(10);

/// What a shrink does about ranks that are not known to be dead, and do not call it.
///
/// They are left out only if the rest are more than half of the old group, or half with rank 0. That keeps two
/// parts of a group from both going on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShrinkOptions {
    /// Ranks to leave out without waiting. It is enough that one caller names them.
    pub without: Vec<u32>,
    /// How long to wait for the others. The default is the domain's timeout.
    pub wait: Option<Duration>,
    /// Go on however few have come. Set it on all ranks, and only if you know that the absent ones will not go on too.
    pub allows_minority: bool,
}

/// Carrying on after a failure.
impl Group {
    /// Makes a group of the ranks that are left, in their old order. Each of them calls it, once, whenever it has
    /// seen an error. It ends this group as [`abort`](Self::abort) does, which brings the others to their errors.
    ///
    /// All that succeed get the same members. A rank that dies during the call may be among them, and then the
    /// new group fails and can be shrunk in turn. A rank that the others have gone on without gets
    /// [`Refused`](ErrorKind::Refused).
    ///
    /// The new group uses this one's domain and connections, starts with its strategies, and may outlive it.
    ///
    /// On each of three ranks, of which one goes early:
    ///
    /// ```
    /// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
    /// # use set_up::*;
    /// # on_ranks(3, |group| {
    /// if group.rank() == 1 {
    ///     return Ok(());
    /// }
    /// assert!(group.barrier().is_err());
    /// let group = group.shrink()?;
    /// assert_eq!(group.parent_ranks(), [0, 2]);
    /// group.barrier()?;
    /// # Ok(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn shrink(&self) -> Result<Self> {
        self.shrink_with(&ShrinkOptions::default())
    }

    /// As [`shrink`](Self::shrink), with a say in who is waited for. If too few come, the error is
    /// [`TimedOut`](ErrorKind::TimedOut).
    pub fn shrink_with(&self, options: &ShrinkOptions) -> Result<Self> {
        self.engine().check_process()?;
        self.refuse_under_recovery("shrinks")?;
        let mut without = options.without.clone();
        without.sort_unstable();
        without.dedup();
        without.last().map_or(Ok(()), |rank| self.channel(*rank).map(drop))?;
        if without.contains(&self.rank) {
            return Err(Error::invalid(format_args!(
                "rank {} cannot shrink without itself: leave the group instead",
                self.rank
            )));
        }
        if !self.ending.claim_shrink() {
            return Err(Error::invalid("shrink has been called on this group before"));
        }
        let (waiter, wait) = (
            self.ending.waiter(),
            options.wait.unwrap_or(self.domain.settings().timeout).min(WAIT_MAX),
        );
        let deadline = Instant::now() + wait;
        self.give_up("the group is being shrunk");
        // Getting a buffer back may break a link, which the new group should not start on.
        self.await_buffers();

        let contexts = Contexts::open(&self.domain);
        let terms = Terms {
            rank: self.rank,
            size: self.size(),
            contexts: contexts.numbers(),
            overrides: self.runner.with(|runner, _| runner.chooser.overrides()),
            without,
            allows_minority: options.allows_minority,
            deadline,
        };
        let mut exchange = Exchange::new(self, Agreement::new(terms, Instant::now()));
        exchange.run(&waiter);
        let (outcome, accepted) =
            (exchange.agreement.outcome.take(), exchange.agreement.accepted.take());
        drop(exchange);

        let Some(Ok(list)) = outcome else {
            // The others may yet decide on a member list that has us. Leaving that group tells them.
            drop(accepted.and_then(|proposal| self.build_from(&proposal.list, contexts)));
            return Err(self.explain(outcome.and_then(Result::err), wait));
        };
        let group =
            self.build_from(&list, contexts).expect("an agreement yields only a list that has us");
        waiter.end_at(Instant::now() + wait.max(SET_UP_TIME_MIN));
        match add_board(&group, &waiter) {
            Err(error) if waiter.is_cancelled() || error.kind() == ErrorKind::System => Err(error),
            // If another member is at fault, the rest have the group too, and need us to shrink it.
            _ => Ok(group),
        }
    }

    /// For each rank, its number in the group that this one was shrunk or split from. In a group that was joined,
    /// that is its own number.
    pub fn parent_ranks(&self) -> &[u32] {
        &self.parent_ranks
    }

    /// `None` if we are not on the member list.
    fn build_from(&self, list: &MemberList, contexts: Contexts) -> Option<Self> {
        let members = list.members.iter().map(|member| (member.rank, member.contexts));
        let mut group = self.build_part(members, contexts, list.overrides)?;
        // A rank that was left out would take a closed port for our death, and go on by itself.
        group.membership.listen_socket = self.membership.listen_socket.clone();
        Some(group)
    }

    fn explain(&self, failure: Option<Failure>, wait: Duration) -> Error {
        let (rank, size) = (self.rank, self.size());
        match failure {
            None => Error::new(ErrorKind::Cancelled, "the group was aborted during its shrink"),
            Some(Failure::LeftOut) => Error::new(
                ErrorKind::Refused,
                format_args!(
                    "rank {rank} was left out of the shrink: another rank named it, or it came too late"
                ),
            ),
            Some(Failure::TooFew { absent }) => {
                let names = names_of(absent.iter());
                Error::new(
                    ErrorKind::TimedOut,
                    format_args!(
                        "too few of {size} ranks came to the shrink, which waits for {wait:?}: a minority cannot go on \
                         without ranks that may be alive, such as {names}"
                    ),
                )
            }
            Some(Failure::Undecided) => Error::new(
                ErrorKind::TimedOut,
                format_args!(
                    "the ranks have not agreed on a shrink {OVERTIME_MAX:?} after its wait: some cannot reach others"
                ),
            ),
        }
    }
}
