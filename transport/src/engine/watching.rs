//! What a group's watch needs of the driver.

use std::time::{Duration, Instant};

use super::Driver;
use crate::control::{Command, OutgoingQuestion};
use crate::protocol::{
    Caller, Casualty, ChannelId, ContextId, Memo, News, RequestId, Silence, Wait,
};
use crate::{Address, Credential, Error};

/// A question from one watch to another. It takes a connection of its own, which the control threads make and
/// end, so it needs no link and leaves none behind.
pub struct Question<'a> {
    /// The context that gets the [`News::Answer`].
    pub from: ContextId,
    /// What comes back with the answer.
    pub token: u64,
    /// The domain to ask.
    pub address: &'a Address,
    /// What it admits.
    pub credential: &'a Credential,
    /// The context there.
    pub to: ContextId,
    /// The transport does not read them.
    pub bytes: &'a [u8],
    /// How long the answer may take.
    pub patience: Duration,
}

impl Driver {
    /// Says that a task [attends](super::Task::attend) to the news of a group's context, whose channels are open.
    /// This user's processes on this host find it under `label`.
    pub fn watch_context(&mut self, context: ContextId, label: Vec<u8>, memos: usize) {
        self.protocol.watch_context(context, label, memos);
        self.control.send(Command::OpenStatusSocket);
    }

    /// The oldest news of a watched context.
    pub fn take_news(&mut self, context: ContextId) -> Option<News> {
        self.protocol.take_news(context)
    }

    /// Has all tasks attend no later than `time`. Each round of that forgets earlier wishes.
    pub fn attend_by(&mut self, time: Instant) {
        let at = &mut self.protocol.task_wakeup.at;
        *at = Some(at.map_or(time, |at| at.min(time)));
    }

    /// Queues a memo, which leaves if we are or ever get connected to the other end.
    pub fn send_memo(&mut self, to: ChannelId, memo: Memo) {
        self.protocol.send_memo(to, memo);
    }

    /// Exactly one [`News::Answer`] follows.
    pub fn ask(&mut self, question: &Question<'_>) {
        let Question { from, token, address, to, bytes, .. } = *question;
        if address.id != self.own_id {
            return self.control.send(Command::Ask(Box::new(OutgoingQuestion::new(question))));
        }
        if !self.protocol.post_news(to, News::Question(Caller::Here(from, token), bytes.to_vec())) {
            self.protocol.post_news(from, News::Answer(token, Err(Silence::Left)));
        }
    }

    /// Answers a [`News::Question`], with at least one byte.
    pub fn answer(&mut self, caller: Caller, bytes: Vec<u8>) {
        match caller {
            Caller::Connection(key) => self.control.send(Command::Answer(key, bytes)),
            Caller::Here(context, token) => {
                self.protocol.post_news(context, News::Answer(token, Ok(bytes)));
            }
        }
    }

    /// The first rank of a watched context that is known to have died.
    pub fn casualty(&self, context: ContextId) -> Option<&Casualty> {
        self.protocol.casualty(context)
    }

    /// Makes the other end of a watched channel the casualty, unless there is one.
    pub fn declare_casualty(&mut self, id: ChannelId, error: Error) {
        self.protocol.declare_casualty(id, error);
    }

    /// Tells the other ranks that the casualty is why this one may now go.
    pub fn blame_casualty(&mut self, context: ContextId) {
        self.protocol.blame_casualty(context);
        self.flush();
    }

    /// Says that another rank has seen the other end leave in good order.
    pub fn presume_left(&mut self, id: ChannelId) {
        self.protocol.presume_left(id);
    }

    /// Says what a request that times out on a channel adds to its error.
    pub fn set_remark(&mut self, id: ChannelId, remark: &str) {
        self.protocol.set_remark(id, remark);
    }

    /// Says what to call the other end until we are connected to it.
    pub fn name_peer(&mut self, id: ChannelId, name: impl FnOnce() -> String) {
        self.protocol.name_peer(self.protocol.peer_of(id), name);
    }

    /// Whether we are connected to the other end.
    pub fn is_linked(&self, id: ChannelId) -> bool {
        self.protocol.link(self.protocol.peer_of(id)).is_some()
    }

    /// Since when a request that the timeout applies to has been seen to make no progress. While that of an
    /// operation is more than [`STALL_TIME`](crate::raw::STALL_TIME) ago, tasks attend about that often.
    pub fn quiet_since(&mut self, id: RequestId) -> Option<Instant> {
        self.protocol.quiet_since(id)
    }

    /// Of all the domain's requests but `except`, the one that has made no progress for longest.
    pub fn longest_wait(&self, context: ContextId, except: Option<RequestId>) -> Option<Wait> {
        self.protocol.longest_wait(context, except)
    }
}
