//! Ending requests early: cancellation, deadlines, timeouts and the failure of a peer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::peer::{Inflow, Urgent};
use super::queues::Key;
use super::requests::{NO_PEER, REQUESTS_RESERVED, Stage};
use super::{ContextId, News, Protocol, RequestId};
use crate::links::Rails;
use crate::log::STALL_WARNING_TIME;
use crate::rail::{PeerId, Sink};
use crate::{Error, ErrorKind};

/// An operation that has made no progress for this long has stalled. Requests are looked over at least as often,
/// unless there are tens of thousands.
pub const STALL_TIME: Duration = Duration::from_millis(200);
/// Looking over one request takes a few thousandths of this.
const SWEEP_TIME_FOR_EACH_REQUEST: Duration = Duration::from_micros(10);
/// A stopped request that the peer knows of needs the peer to let go, which even a busy one does within
/// milliseconds. After this much silence, the link is broken to get the buffer back.
const STOP_GRACE: Duration = Duration::from_secs(5);
/// The same once its channel has been closed, whether the peer is silent or only slow.
const CLOSE_GRACE: Duration = Duration::from_millis(700);

pub(super) struct Timers {
    /// Entries stay when their requests end, until they are due or in the way.
    deadlines: BinaryHeap<Reverse<(Instant, RequestId)>>,
    timeout: Duration,
    /// Stalls are found by looking over all requests now and then, so that starting one reads no clock.
    next_sweep: Option<Instant>,
    /// When the last close began that had to break a link.
    forced_close: Option<Instant>,
}

impl Timers {
    pub fn new(timeout: Duration) -> Self {
        Self {
            deadlines: BinaryHeap::with_capacity(2 * REQUESTS_RESERVED),
            timeout,
            next_sweep: None,
            forced_close: None,
        }
    }
}

impl Protocol {
    /// Ends a request with `reason` as soon as its buffer is free, unless it is done first. Returns whether
    /// there is such a request.
    pub fn stop(&mut self, id: RequestId, reason: Error) -> bool {
        let Some(slot) = self.requests.get(id) else { return false };
        match slot.stage {
            Stage::Free | Stage::Done => {}
            Stage::Opening | Stage::Queued => self.fail(id.index(), reason),
            Stage::Posted => {
                self.unpost(id.index());
                self.fail(id.index(), reason);
            }
            _ if slot.flags.stopping => {}
            stage => {
                (slot.flags.stopping, slot.flags.watched) = (true, false);
                slot.error.get_or_insert(reason);
                self.interruptions += u64::from(stage == Stage::Operation);
                if stage == Stage::Announced {
                    let peer = slot.peer;
                    self.queue_urgent(peer, Urgent::Revoke(id));
                } else if stage == Stage::Accessing {
                    let access = slot.transfer.partner as usize;
                    self.abandon_access(access);
                }
            }
        }
        true
    }

    /// As `stop`, for a request whose channel has been closed.
    pub(super) fn stop_soon(&mut self, index: u32, reason: Error) {
        self.stop(self.requests.id(index), reason);
        let slot = &mut self.requests[index];
        if slot.is_pending() && !std::mem::replace(&mut slot.flags.is_closing, true) {
            (slot.quiet, self.timers.next_sweep) = (None, None);
            self.cut_short(index);
        }
    }

    pub fn last_forced_close(&self) -> Option<Instant> {
        self.timers.forced_close
    }

    /// Why a task should end its operation.
    #[inline]
    pub fn interruption(&mut self, id: RequestId) -> Option<&Error> {
        self.requests.get(id)?.error.as_ref()
    }

    /// Says whether the timeout applies to a request, and starts it afresh.
    #[inline]
    pub fn set_limited(&mut self, id: RequestId, limited: bool) {
        if let Some(slot) = self.requests.get(id) {
            (slot.flags.limited, slot.flags.watched) = (limited, false);
        }
    }

    /// Returns whether there is such a request.
    pub fn add_deadline(&mut self, id: RequestId, deadline: Instant) -> bool {
        let deadlines = &mut self.timers.deadlines;
        if deadlines.len() == deadlines.capacity() {
            deadlines.retain(|Reverse((_, id))| {
                self.requests.get(*id).is_some_and(|slot| slot.is_pending())
            });
            deadlines.reserve(deadlines.len());
        }
        deadlines.push(Reverse((deadline, id)));
        self.requests.get(id).is_some()
    }

    #[inline(always)]
    pub fn has_deadlines(&self) -> bool {
        !self.timers.deadlines.is_empty()
    }

    /// When `handle_time` next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        let deadline = self.timers.deadlines.peek().map(|Reverse((deadline, _))| *deadline);
        #[cfg(feature = "cuda")]
        let deadline = deadline.into_iter().chain(self.next_look_at_device()).min();
        deadline
            .into_iter()
            .chain(self.timers.next_sweep.filter(|_| self.requests.any_pending()))
            .chain(self.task_wakeup.at)
            .min()
    }

    /// Returns whether anything was stopped.
    pub fn handle_time(&mut self, now: Instant) -> bool {
        let mut stopped = false;
        while let Some(&Reverse((deadline, id))) = self.timers.deadlines.peek() {
            let is_pending = self.requests.get(id).is_some_and(|slot| slot.is_pending());
            if is_pending && deadline > now {
                break;
            }
            self.timers.deadlines.pop();
            stopped |= is_pending && self.time_out(id.index(), format_args!("passed its deadline"));
        }
        if self.timers.next_sweep.is_none_or(|sweep| sweep <= now) {
            let period = (self.timers.timeout / 8).clamp(Duration::from_millis(10), STALL_TIME);
            self.requests.trim();
            let affordable = SWEEP_TIME_FOR_EACH_REQUEST * self.requests.indices().end;
            self.timers.next_sweep = Some(now + period.max(affordable));
            for index in self.requests.indices() {
                stopped |= self.check_for_stall(index, now);
            }
        }
        stopped
    }

    pub fn mark_of(&mut self, id: RequestId) -> u32 {
        let slot = self.requests.get(id).filter(|slot| slot.stage.needs_only_link());
        slot.map_or(0, |slot| self.peers[slot.peer.0 as usize].mark())
    }

    fn check_for_stall(&mut self, index: u32, now: Instant) -> bool {
        let slot = &mut self.requests[index];
        let waits_on_peer = slot.flags.stopping && slot.stage != Stage::Operation;
        if !slot.is_pending() || !(slot.flags.limited || waits_on_peer) {
            return false;
        }
        #[cfg(feature = "cuda")]
        if slot.stage == Stage::Copying {
            let patience = match (slot.flags.is_closing, slot.flags.stopping) {
                (true, _) => Duration::ZERO,
                (_, true) => STOP_GRACE,
                _ => self.timers.timeout,
            };
            return self.check_copying(index, now, patience);
        }
        if slot.flags.is_closing {
            return self.check_closing(index, now);
        }
        let peer = self
            .peers
            .get(slot.peer.0 as usize)
            .filter(|_| slot.stage.needs_only_link() || waits_on_peer);
        let mark = peer.map_or(slot.stage as u32, |peer| peer.mark());
        let Some((since, _)) = slot.quiet.filter(|(_, seen)| slot.flags.watched && *seen == mark)
        else {
            (slot.flags.watched, slot.quiet) = (true, Some((now, mark)));
            return false;
        };
        if waits_on_peer && now - since >= STOP_GRACE {
            let peer = slot.peer;
            let cause = match self.awaits_stream(index) {
                true => {
                    format!("a stopped request has waited {STOP_GRACE:?} for our own CUDA stream")
                }
                false => format!("it has not answered for {STOP_GRACE:?}"),
            };
            self.handle_failure(peer, Error::new(ErrorKind::PeerFailed, cause));
            return true;
        }
        let timeout = self.timers.timeout;
        if slot.flags.stopping {
            return false;
        }
        if now - since >= timeout {
            let how = format_args!("made no progress for {timeout:?} (FISHPLATE_TIMEOUT)");
            return self.time_out(index, how);
        }
        // A task knows better what its operation waits for.
        if slot.stage == Stage::Operation {
            self.task_wakeup.is_due |= now - since >= STALL_TIME;
            return false;
        }
        if now - since >= STALL_WARNING_TIME && !slot.flags.was_warned_of {
            self.warn_of(index);
        }
        self.check_expiry(index, now - since, timeout);
        false
    }

    fn check_closing(&mut self, index: u32, now: Instant) -> bool {
        let slot = &mut self.requests[index];
        let (peer, (since, _)) = (slot.peer, *slot.quiet.get_or_insert((now, 0)));
        if now < since + CLOSE_GRACE {
            self.timers.next_sweep = self.timers.next_sweep.min(Some(since + CLOSE_GRACE));
            return false;
        }
        // Without a link, it waits for something else than its peer.
        if self.link(peer).is_none() {
            return false;
        }
        let cause = format_args!("it held on to a transfer for {CLOSE_GRACE:?} after a close");
        self.handle_failure(peer, Error::new(ErrorKind::PeerFailed, cause));
        self.timers.forced_close = Some(since);
        true
    }

    /// Of the requests that are stuck on one peer, only the first is warned of.
    fn warn_of(&mut self, index: u32) {
        let peer = self.requests[index].peer;
        let mut slots = self.requests.indices().map(|index| &self.requests[index]);
        let is_known = peer != NO_PEER
            && slots.any(|slot| slot.is_pending() && slot.flags.was_warned_of && slot.peer == peer);
        self.requests[index].flags.was_warned_of = true;
        if !is_known {
            let (what, timeout) = (self.describe(index), self.timers.timeout);
            let warning = format!(
                "{what} has made no progress for {STALL_WARNING_TIME:?}, and fails after {timeout:?} (FISHPLATE_TIMEOUT)"
            );
            // A group's watch finds out why, and sees to it that only one rank warns.
            let (context, rank) = self.party_of(index);
            if !self.post_news(context, News::Stuck(rank, warning.clone())) {
                self.to_warn.push(warning);
            }
        }
    }

    pub(super) fn describe(&self, index: u32) -> String {
        let (slot, name) = (&self.requests[index], self.name_in(index));
        let tag = slot.key.tag;
        match slot.stage {
            Stage::Operation => "it".to_owned(),
            Stage::Opening => format!("connecting to {name}"),
            Stage::Queued | Stage::Announced | Stage::Sending => {
                format!("a send to {name} with tag {tag}")
            }
            Stage::Accessing => format!("a read or write of a region of {name}"),
            _ => format!("a receive from {name} with tag {tag}"),
        }
    }

    fn time_out(&mut self, index: u32, how: std::fmt::Arguments<'_>) -> bool {
        let remark = self.remark_on(index).map(|it| format!(": {it}")).unwrap_or_default();
        let message = format!("{} {how}{remark}", self.describe(index));
        let error = Error::new(ErrorKind::TimedOut, message);
        self.stop(self.requests.id(index), error)
    }

    /// Breaks the link to a peer for good, and fails all that depends on it.
    pub fn fail_peer(&mut self, rails: &mut Rails, id: PeerId, cause: Error) {
        let peer = &mut self.peers[id.0 as usize];
        if peer.failure.is_some() {
            return;
        }
        tracing::debug!("{} is gone: {cause}", peer.name);
        if let Some(link) = peer.link.take() {
            peer.past_rails = rails.close(link);
            self.links -= 1;
        }
        (peer.failure, peer.inflow) = (Some(cause), Inflow::Nowhere);
        (peer.urgent, peer.messages, peer.bulk) = Default::default();
        self.departed.failed.push(id);
        self.drop_unfinished_arrivals(id);
        self.forget_accesses(id);
        #[cfg(feature = "cuda")]
        self.forget_device_work(id);
        self.fail_channels_of(id);
        for index in self.requests.indices() {
            let slot = &self.requests[index];
            if slot.stage == Stage::Posted
                && slot.key.port.source == Key::ANY_SOURCE
                && let Some(error) = self.channels.context_error(ContextId(slot.key.port.context))
            {
                self.stop(self.requests.id(index), error);
            } else if slot.is_pending() && slot.peer == id {
                if slot.stage == Stage::Receiving
                    && slot.transfer.exposure.is_some()
                    && slot.transfer.expected > 0
                {
                    // SAFETY: the receive still has its buffer.
                    unsafe {
                        rails.shm.heap().cut_off(
                            slot.span.part(slot.transfer.pushed.start, slot.transfer.pushed.len()),
                        )
                    };
                }
                if slot.stage == Stage::Posted {
                    self.unpost(index);
                }
                self.fail_with_peer(index);
            }
        }
    }

    /// Ends a request whose peer has failed.
    pub(super) fn fail_with_peer(&mut self, index: u32) {
        let slot = &self.requests[index];
        let error = self.channels.get(slot.channel).and_then(|channel| channel.error.clone());
        let error = error
            .or_else(|| self.peer_error(slot.peer, slot.key.port))
            .expect("the peer has failed");
        self.fail(index, error);
    }

    /// Ends every request, and fails every peer. With `spares_idle`, it fails only those that hold a request up.
    pub fn shut_down(&mut self, rails: &mut Rails, spares_idle: bool) {
        let reason = Error::new(ErrorKind::Cancelled, "the domain has been dropped");
        for index in self.requests.indices() {
            self.stop(self.requests.id(index), reason.clone());
            self.finish_operation(self.requests.id(index), Some(reason.clone()));
        }
        let slots = self.requests.indices().map(|index| &self.requests[index]);
        let awaited: FxHashSet<_> =
            slots.filter(|slot| slot.is_pending()).map(|slot| slot.peer).collect();
        for id in self.peers() {
            if self.link(id).is_some() && (!spares_idle || awaited.contains(&id)) {
                self.fail_peer(rails, id, reason.clone());
            }
        }
        #[cfg(feature = "cuda")]
        self.settle_devices();
    }
}
