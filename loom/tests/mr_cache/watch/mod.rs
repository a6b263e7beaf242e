//! The real log and its readers, under a watcher that has no thread of its own.

#[path = "../../../../mr-cache/src/watch/log.rs"]
mod log;
#[path = "../../../../mr-cache/src/watch/source.rs"]
mod source;
#[path = "../../../../mr-cache/src/watch/subscription.rs"]
mod subscription;

mod overrun;
mod userfaultfd;

use std::ops::Range;
use std::sync::Arc;

use source::Source;
pub(crate) use subscription::{Cursor, Subscription};

pub struct Watcher {
    source: Arc<Source>,
}

loom::lazy_static! {
    static ref WATCHER: Arc<Watcher> = Arc::new(Watcher { source: Arc::new(Source::new(Default::default())) });
}

impl Watcher {
    pub fn shared() -> Result<Arc<Self>, crate::WatchError> {
        Ok(WATCHER.clone())
    }

    fn release(self: Arc<Self>) {}

    pub fn watch(&self, _: &Range<usize>) -> bool {
        true
    }

    /// Plays a thread in `munmap`, and then the reader. `reuse` runs as soon as the address is free.
    pub fn unmap(&self, pages: Range<usize>, reuse: impl FnOnce()) {
        self.source.userfaultfd.begin_change(pages);
        reuse();
        assert!(self.source.read_events());
    }
}
