//! Cliques: groups that are named by a list of devices, and shared by all threads that ask for that list.

mod cache;
mod desk;
mod forming;
mod reunion;

use std::sync::Arc;

pub use cache::CliqueCache;
use fishplate_transport::Error;
use reunion::Acquaintance;

use crate::Group;

/// This process's ranks among a list of devices. It comes from [`CliqueCache::acquire`], and leaves when its
/// last user drops it.
///
/// A collective needs every rank, so drive each of the groups from a thread of its own.
pub struct Clique {
    ids: Box<[u64]>,
    /// Each with its device's ordinal, in the order of their ranks.
    groups: Box<[(u32, Group)]>,
    /// `None` if all the devices are local.
    acquaintance: Option<Arc<Acquaintance>>,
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
        if let Some(acquaintance) = &self.acquaintance {
            let begun =
                self.groups().map(|(_, group)| group.runner.with(|runner, _| runner.sequence));
            acquaintance.note_collectives(begun.min().unwrap_or(0));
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
        if let Some(acquaintance) = self.acquaintance.as_ref().filter(|_| !is_inherited) {
            self.note_progress();
            acquaintance.note_drop();
        }
    }
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().name("fishplate-clique".to_owned())
}
