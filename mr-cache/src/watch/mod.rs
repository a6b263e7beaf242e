//! Hearing that memory went away.
//!
//! The kernel stops a thread that unmaps or discards watched memory until the [`reader`] has read
//! the event. The reader only appends it to the [`log`]; each cache applies the log itself,
//! through its [`Subscription`], before it trusts a watched region again.

mod log;
mod mappings;
mod reader;
mod source;
mod subscription;
mod userfaultfd;

pub(crate) use subscription::{Cursor, Subscription};

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use crate::{WatchError, fork, lock};
use mappings::Mappings;
use reader::Reader;
use source::Source;

static CURRENT: Mutex<Weak<Watcher>> = Mutex::new(Weak::new());

/// The process's one watcher; a mapping cannot have two. It stops with its last cache, so that a
/// shared library can be unloaded.
pub(crate) struct Watcher {
    source: ManuallyDrop<Arc<Source>>,
    reader: ManuallyDrop<Reader>,
    mappings: ManuallyDrop<Mappings>,
    fork_generation: u32,
}

impl Watcher {
    fn shared() -> Result<Arc<Self>, WatchError> {
        let mut current = lock(&CURRENT);
        if let Some(watcher) = current.upgrade().filter(|watcher| !watcher.is_inherited()) {
            return Ok(watcher);
        }
        let watcher = Arc::new(Self::start()?);
        *current = Arc::downgrade(&watcher);
        Ok(watcher)
    }

    /// Lets go under the lock, so that the next watcher starts only when this one has stopped.
    fn release(self: Arc<Self>) {
        let mut current = lock(&CURRENT);
        drop(self);
        if current.strong_count() == 0 {
            *current = Weak::new();
        }
    }

    fn start() -> Result<Self, WatchError> {
        let mappings =
            Mappings::open().map_err(|error| WatchError::system("open /proc/self/maps", error))?;
        let (reader, source) = Reader::start()?;
        Ok(Self {
            source: ManuallyDrop::new(source),
            reader: ManuallyDrop::new(reader),
            mappings: ManuallyDrop::new(mappings),
            fork_generation: fork::Marker::get().generation(),
        })
    }

    /// Starts watching `pages`, if all of them are private anonymous memory and nobody else's.
    ///
    /// Whole mappings are watched, until they go away. Watching a part would split the mapping,
    /// which uses up `vm.max_map_count` and makes its owner's `mremap` fail.
    pub(crate) fn watch(&self, pages: &Range<usize>) -> bool {
        // Neighbours that the kernel had merged into the mapping can change in between, which
        // fails the call but leaves `pages` as they are. Hence the second try.
        (0..2)
            .map_while(|_| self.mappings.private_anonymous_around(pages))
            .any(|extent| self.source.userfaultfd.register(&extent).is_ok())
    }

    fn is_inherited(&self) -> bool {
        !fork::Marker::get().is(self.fork_generation)
    }

    /// Closing the descriptor ends the watches only if no child holds a copy. If one does, the
    /// next unmap would wait for a reader that is gone.
    fn unwatch_everything(&self) {
        const SWEEPS_MAX: usize = 8;
        let userfaultfd = &self.source.userfaultfd;
        for _ in 0..SWEEPS_MAX {
            let before = self.source.settle();
            for extent in Mappings::all_private_anonymous() {
                // Registering fails on another watcher's mapping, which some kernels would let
                // us unregister.
                if userfaultfd.register(&extent).is_ok() {
                    userfaultfd.unregister(&extent);
                }
            }
            // Otherwise `mremap` may have carried a watch past the sweep.
            if before.is_some() && self.source.settle() == before {
                break;
            }
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // A child has no reader to stop, and may have reused the descriptors' numbers.
        if self.is_inherited() {
            return;
        }
        self.unwatch_everything();
        // SAFETY: each field is dropped once, here. The source goes before the reader, which
        // then closes it ahead of freeing its own stack.
        unsafe {
            ManuallyDrop::drop(&mut self.mappings);
            ManuallyDrop::drop(&mut self.source);
            ManuallyDrop::drop(&mut self.reader);
        }
    }
}
