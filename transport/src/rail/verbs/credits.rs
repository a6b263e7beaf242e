//! Keeps a sender from running ahead of the receives that its peer has posted.
//!
//! A frame or a write uses one receive, and costs one credit. Credits return in the header of any
//! frame, or in a message of their own once half of them are owed. Such a message costs nothing and
//! earns nothing, so it can neither be blocked nor provoke an answer. Since each returns at least
//! half of all credits, at most two are ever unread, and two spare receives wait for them.

/// The receives that are posted beyond those that credits stand for.
pub(super) const SPARE_RECEIVES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Credits {
    /// What we may still send.
    available: u32,
    /// All that the peer offered.
    available_max: u32,
    /// Receives that were posted again, of which the peer has not heard.
    owed: u32,
    /// All that we offered.
    owed_max: u32,
}

impl Credits {
    /// Nothing can be sent until `start`.
    pub fn new(offered: u8) -> Self {
        Self { available: 0, available_max: 0, owed: 0, owed_max: offered.into() }
    }

    pub fn start(&mut self, offered_by_peer: u8) {
        self.available_max = offered_by_peer.into();
        self.available = self.available_max;
    }

    pub fn can_spend(&self) -> bool {
        self.available != 0
    }

    pub fn spend(&mut self) {
        self.available -= 1;
    }

    /// Returns false if the peer gives back more than was spent.
    #[must_use]
    pub fn regain(&mut self, count: u32) -> bool {
        let valid = count <= self.available_max - self.available;
        self.available += if valid { count } else { 0 };
        valid
    }

    pub fn owe(&mut self, count: u32) {
        // Only a peer that ignores its credits reaches the limit.
        self.owed = self.owed_max.min(self.owed + count);
    }

    /// Whether the debt deserves a message of its own.
    pub fn is_due(&self) -> bool {
        2 * self.owed >= self.owed_max
    }

    pub fn repay(&mut self) -> u8 {
        std::mem::take(&mut self.owed) as u8
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashSet, VecDeque};

    use super::*;

    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Side {
        credits: Credits,
        /// Each message's credits, and whether it cost one.
        unread: VecDeque<(u8, bool)>,
    }

    /// Visits every state that two sides can reach. Receives never run out, and once all is read
    /// and no credit message is due, both sides can send.
    #[test]
    fn no_order_of_events_overruns_or_blocks_a_side() {
        let offered = [4, 3];
        let start = [0, 1].map(|us| {
            let mut credits = Credits::new(offered[us]);
            credits.start(offered[1 - us]);
            Side { credits, unread: VecDeque::new() }
        });
        let (mut seen, mut open) = (HashSet::new(), vec![start]);
        while let Some(state) = open.pop() {
            if !seen.insert(state.clone()) {
                continue;
            }
            if state.iter().all(|side| side.unread.is_empty() && !side.credits.is_due()) {
                assert!(state.iter().all(|side| side.credits.can_spend()));
            }
            for (us, side) in state.iter().enumerate() {
                assert!(side.unread.len() as u32 <= u32::from(offered[us]) + SPARE_RECEIVES);
                let mut send = |costs: bool, repays: bool| {
                    let mut next = state.clone();
                    if costs {
                        next[us].credits.spend();
                    }
                    let count = if repays { next[us].credits.repay() } else { 0 };
                    next[1 - us].unread.push_back((count, costs));
                    open.push(next);
                };
                if side.credits.can_spend() {
                    send(true, true);
                    send(true, false);
                }
                if side.credits.is_due() {
                    send(false, true);
                }
                let mut next = state.clone();
                if let Some((count, costs)) = next[us].unread.pop_front() {
                    assert!(next[us].credits.regain(count.into()));
                    next[us].credits.owe(costs.into());
                    open.push(next);
                }
            }
        }
    }

    #[test]
    fn credit_that_was_never_spent_is_refused() {
        let mut credits = Credits::new(4);
        credits.start(4);
        credits.spend();
        assert!(!credits.regain(2) && !credits.regain(u32::MAX) && credits.regain(1));
    }
}
