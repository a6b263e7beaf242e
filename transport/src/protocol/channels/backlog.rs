//! The channels that a listener has yet to accept. It may never do so, and only receive from any of them.

use rustc_hash::FxHashSet;

use super::{ChannelId, ContextId};
use crate::Error;
use crate::protocol::Protocol;

/// This many of the latest can always be accepted, though their peers have gone and left no message.
const ENDED_KEPT: usize = 64;

impl Protocol {
    pub fn accept(&mut self, listener: ContextId) -> Result<Option<ChannelId>, Error> {
        match self.channels.contexts.get_mut(&listener.0) {
            Some(context) => Ok(context.backlog.pop_front()),
            None => Err(self.channels.absence()),
        }
    }

    pub(super) fn add_to_backlog(&mut self, listener: u32, id: ChannelId) {
        let context = self.channels.contexts.entry(listener).or_default();
        context.backlog.push_back(id);
        // Waiting until it has doubled keeps the cost for each channel constant.
        if context.backlog.len() < 2 * context.trimmed_backlog.max(ENDED_KEPT) {
            return;
        }
        let mut older = std::mem::take(&mut context.backlog);
        let latest = older.split_off(older.len() - ENDED_KEPT);
        let slots = self.requests.indices().map(|index| &self.requests[index]);
        let awaited = slots.filter(|slot| slot.is_pending()).map(|slot| slot.key.port);
        let in_use: FxHashSet<_> =
            awaited.chain(self.arrivals.iter().map(|(_, arrival)| arrival.key.port)).collect();
        older.retain(|id| {
            let channel = &self.channels[*id];
            let is_kept = channel.error.is_none() || in_use.contains(&channel.local);
            if !is_kept {
                self.release_channel(*id);
            }
            is_kept
        });
        older.extend(latest);
        let context = self.channels.contexts.entry(listener).or_default();
        (context.trimmed_backlog, context.backlog) = (older.len(), older);
    }
}
