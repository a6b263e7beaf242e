//! What a group's watch hears of, apart from its messages.
//!
//! A watch is a task that looks after one context. Nothing here is on the data path: news waits in the context until
//! the engine next reads the clock, or goes to sleep.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{ChannelId, ContextId};
use crate::protocol::peer::Urgent;
use crate::protocol::queues::Key;
use crate::protocol::requests::Stage;
use crate::protocol::{Protocol, RequestId};
use crate::rail::PeerId;
use crate::wire::{Header, Kind, Port};

/// Further memos are dropped while this many wait.
const MEMOS_MAX: usize = 1 << 14;

/// A few bits from one rank's watch to another's, which need no receive and no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memo(pub u32, pub u64);

/// Who waits for the answer to a question.
#[derive(Clone, Copy, Debug)]
pub enum Caller {
    /// One of the control thread's connections.
    Connection(u64),
    /// A watch in this domain, and its token.
    Here(ContextId, u64),
}

/// Why a question has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// The process no longer has the context.
    Left,
    /// Its host says that nothing listens there.
    Ended,
    /// Its host took the connection, so the process is there but does not run.
    Mute,
    /// Its host does not answer.
    OutOfReach,
}

/// See [`Driver::take_news`](crate::raw::Driver::take_news).
pub enum News {
    /// From this rank.
    Memo(u32, Memo),
    /// The caller waits for [`Driver::answer`](crate::raw::Driver::answer).
    Question(Caller, Vec<u8>),
    /// To the question with this token.
    Answer(u64, Result<Vec<u8>, Silence>),
    /// A request that waits for this rank, or for any, is worth this warning.
    Stuck(Option<u32>, String),
    /// A request that waits for this rank will soon time out.
    Expiring(u32),
}

/// A send, a receive, a read or a write that has yet to end.
pub struct Wait {
    /// `None` for any rank, and for a request outside the context.
    pub rank: Option<u32>,
    /// Such as `a receive from rank 1 (process 4711 on node7) with tag 3`.
    pub description: String,
    /// Since when it has been seen to make no progress.
    pub since: Instant,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// What the context is listed as, once it has a watch.
    pub label: Option<Vec<u8>>,
    news: VecDeque<News>,
}

/// When the tasks are next due.
#[derive(Default)]
pub(crate) struct TaskWakeup {
    pub is_due: bool,
    pub at: Option<Instant>,
    /// Only the watches of these are due, so that making or leaving a group costs the others nothing.
    pub contexts: Vec<ContextId>,
}

impl Protocol {
    /// `memos` is how many may wait without an allocation.
    pub fn watch_context(&mut self, id: ContextId, label: Vec<u8>, memos: usize) {
        let Some(context) = self.channels.contexts.get_mut(&id.0) else { return };
        context.inbox.label = Some(label);
        context.inbox.news.reserve(memos.min(MEMOS_MAX));
        self.task_wakeup.contexts.push(id);
        if let Some(rank) = context.early_casualty.take() {
            self.believe_casualty(id.0, rank);
        }
    }

    pub fn is_watched(&self, context: u32) -> bool {
        self.channels.contexts.get(&context).is_some_and(|it| it.inbox.label.is_some())
    }

    /// Those of all watched contexts, one after another.
    pub fn labels(&self) -> Vec<u8> {
        let labels = self.channels.contexts.values().filter_map(|it| it.inbox.label.as_ref());
        labels.flatten().copied().collect()
    }

    /// Returns whether the context has a watch.
    pub fn post_news(&mut self, context: ContextId, news: News) -> bool {
        let context = self.channels.contexts.get_mut(&context.0);
        let Some(context) = context.filter(|it| it.inbox.label.is_some()) else { return false };
        context.inbox.news.push_back(news);
        self.task_wakeup.is_due = true;
        true
    }

    pub fn take_news(&mut self, context: ContextId) -> Option<News> {
        self.channels.contexts.get_mut(&context.0)?.inbox.news.pop_front()
    }

    /// It leaves if we are or ever get connected to the peer.
    pub fn send_memo(&mut self, id: ChannelId, Memo(note, tag): Memo) {
        let channel = &self.channels[id];
        if channel.error.is_none() {
            let header = Header { port: channel.remote, note, tag, ..Header::new(Kind::MEMO) };
            self.queue_urgent(channel.peer, Urgent::Frame(header));
        }
    }

    pub(in crate::protocol) fn handle_memo(&mut self, peer: PeerId, header: &Header) {
        let Port { context, source } = header.port;
        if self.channels.admits(peer, header.port)
            && let Some(context) = self.channels.contexts.get_mut(&context)
            && context.is_group
            && context.inbox.news.len() < MEMOS_MAX
        {
            context.inbox.news.push_back(News::Memo(source, Memo(header.note, header.tag)));
            self.task_wakeup.is_due = true;
        }
    }

    /// Says what a request that times out on this channel should add to its error.
    pub fn set_remark(&mut self, id: ChannelId, remark: &str) {
        self.channel(id).remark = Some(remark.into());
    }

    pub(in crate::protocol) fn remark_on(&self, index: u32) -> Option<&str> {
        let slot = &self.requests[index];
        self.channels.get(slot.channel).filter(|_| slot.flags.is_expiring)?.remark.as_deref()
    }

    /// Tells the watch of a request, once, when little of its `timeout` is left.
    pub(in crate::protocol) fn check_expiry(
        &mut self,
        index: u32,
        quiet: Duration,
        timeout: Duration,
    ) {
        const NOTICE: Duration = Duration::from_secs(5);
        let slot = &mut self.requests[index];
        if quiet >= timeout - NOTICE.min(timeout / 2)
            && !std::mem::replace(&mut slot.flags.is_expiring, true)
            && let (context, Some(rank)) = self.party_of(index)
        {
            self.post_news(context, News::Expiring(rank));
        }
    }

    /// The context of a request, and whom it waits for there.
    pub(in crate::protocol) fn party_of(&self, index: u32) -> (ContextId, Option<u32>) {
        let Port { context, source } = self.requests[index].key.port;
        (ContextId(context), Some(source).filter(|source| *source != Key::ANY_SOURCE))
    }

    /// Since when a request that the timeout applies to has been seen to make no progress.
    pub fn quiet_since(&mut self, id: RequestId) -> Option<Instant> {
        let slot = self.requests.get(id).filter(|slot| slot.is_pending() && slot.flags.watched)?;
        slot.quiet.map(|(since, _)| since)
    }

    /// The request other than `except` that has made no progress for longest.
    pub fn longest_wait(&self, context: ContextId, except: Option<RequestId>) -> Option<Wait> {
        let quiet = self.requests.indices().filter_map(|index| {
            let slot = &self.requests[index];
            let is_quiet = slot.is_pending() && slot.flags.limited && slot.flags.watched;
            Some((slot.quiet.filter(|_| is_quiet)?.0, index))
        });
        let (since, index) =
            quiet.filter(|(_, index)| Some(self.requests.id(*index)) != except).min()?;
        let (rank, description) = match (self.requests[index].stage, self.party_of(index)) {
            (Stage::Operation, _) => (None, "a collective of another group".to_owned()),
            (_, (its, rank)) if its == context => (rank, self.describe(index)),
            _ => (None, format!("{} in another group", self.describe(index))),
        };
        Some(Wait { rank, description, since })
    }
}
