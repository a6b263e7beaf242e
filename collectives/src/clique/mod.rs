//! Cliques: groups that are named by a list of devices, and shared by all threads that ask for that list.

mod cache;
mod forming;
mod repeat_ask;
mod standing;

use std::sync::Arc;

pub use cache::CliqueCache;
use fishplate_transport::Error;
use repeat_ask::LastClique;

use crate::Group;

/// This process's ranks among a list of devices. It comes from [`CliqueCache::acquire`], and leaves when its
/// last user drops it.
///
/// A collective needs every rank, so drive each of the groups from a thread of its own.
///
/// With the local devices 0 and 1, whose global ids are 100 and 101:
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let settings = settings();
/// let cache = CliqueCache::new(settings.clone(), [(0, 100), (1, 101)])?;
/// let clique = cache.acquire(&[101, 100], |_| UniqueId::for_this_host(settings))?;
/// assert_eq!(clique.group(1).map(Group::rank), Some(0));
///
/// let again = cache.acquire(&[101, 100], |_| unreachable!("the clique is in use"))?;
/// assert!(std::sync::Arc::ptr_eq(&clique, &again));
/// # Ok::<(), Error>(())
/// ```
pub struct Clique {
    ids: Box<[u64]>,
    /// Each with its device's ordinal, in the order of their ranks.
    groups: Box<[(u32, Group)]>,
    /// `None` if all the devices are local.
    last_clique: Option<Arc<LastClique>>,
}

impl Clique {
    /// The devices' global ids. A position is a rank.
    pub fn ids(&self) -> &[u64] {
        &self.ids
    }

    /// The group of the local device `ordinal`, if the list names that device.
    pub fn group(&self, ordinal: u32) -> Option<&Group> {
        self.groups().find_map(|(other, group)| (other == ordinal).then_some(group))
    }

    /// The ordinal and the group of each local device in the list, in the order of their ranks.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (u32, &Group)> {
        self.groups.iter().map(|(ordinal, group)| (*ordinal, group))
    }

    /// The first [`Group::failure`] of its groups. The cache hands out and lists no clique that has one.
    pub fn failure(&self) -> Option<Error> {
        self.groups().find_map(|(_, group)| group.failure())
    }

    /// Aborts all its groups, from any thread. The next ask makes a new clique.
    pub fn abort(&self) {
        self.groups().for_each(|(_, group)| group.abort());
    }

    /// Notes how far this process has come, for others that ask for the list again.
    fn note_progress(&self) {
        if let Some(last_clique) = &self.last_clique {
            let begun =
                self.groups().map(|(_, group)| group.runner.with(|runner, _| runner.sequence));
            last_clique.note_collectives(begun.min().unwrap_or(0));
        }
    }
}

impl std::fmt::Debug for Clique {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Clique").field(&self.ids).finish()
    }
}

impl Drop for Clique {
    fn drop(&mut self) {
        let is_inherited = self.groups().any(|(_, group)| group.engine().is_inherited());
        if let Some(last_clique) = self.last_clique.as_ref().filter(|_| !is_inherited) {
            self.note_progress();
            last_clique.note_drop();
        }
    }
}
