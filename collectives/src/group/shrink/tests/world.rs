//! Agreements joined by queues, in virtual time. As on real rails, a rank hears of another's end only if the two
//! are connected, and after that rank's messages.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use fishplate_transport::simulation::Rng;

use super::super::agreement::{Agreement, Failure, News, Terms};
use super::super::message::{Ballot, MemberList, Message};

const TICK: Duration = Duration::from_millis(250);
pub const NEVER: Duration = Duration::from_secs(1 << 20);

enum Item {
    Words(Vec<u32>),
    Decision(Ballot),
    News(News),
}

#[derive(Default)]
pub struct Rank {
    pub calls_at: Duration,
    pub wait: Duration,
    pub without: Vec<u32>,
    /// It does nothing meanwhile.
    pub stopped: Range<Duration>,
    /// Only ranks on the same side reach each other.
    pub side: u8,
    pub is_dead: bool,
    pub words_moved: usize,
    pub ended_at: Option<Duration>,
    pub agreement: Option<Agreement>,
}

impl Rank {
    pub fn outcome(&self) -> Option<&Result<MemberList, Failure>> {
        self.agreement.as_ref()?.outcome.as_ref()
    }

    pub fn members(&self) -> Option<Vec<u32>> {
        Some(self.outcome()?.as_ref().ok()?.members.iter().map(|member| member.rank).collect())
    }

    fn last_word(&self) -> Option<Item> {
        let decision =
            self.agreement.as_ref().and_then(Agreement::decision).filter(|_| !self.is_dead);
        (self.is_dead || self.ended_at.is_some())
            .then(|| decision.map_or(Item::News(News::Gone), Item::Decision))
    }
}

pub struct World {
    pub ranks: Vec<Rank>,
    pub random: Rng,
    pub elapsed: Duration,
    start: Instant,
    /// By sender and receiver. Two ranks have them once they are connected.
    queues: BTreeMap<(u32, u32), VecDeque<Item>>,
    /// A queue's key for each of its items. Those whose receivers cannot take them now are parked.
    due: Vec<(u32, u32)>,
    parked: Vec<(u32, u32)>,
}

pub fn contexts_of(rank: u32) -> [u32; 2] {
    [2 * rank, 2 * rank + 1]
}

pub fn terms_of(rank: u32, size: u32, deadline: Instant) -> Terms {
    let (overrides, without) = Default::default();
    Terms {
        rank,
        size,
        contexts: contexts_of(rank),
        overrides,
        without,
        allows_minority: false,
        deadline,
    }
}

impl World {
    pub fn new(size: u32, wait: Duration, seed: u64) -> Self {
        let (queues, due, parked) = Default::default();
        let ranks = (0..size).map(|_| Rank { wait, ..Rank::default() }).collect();
        Self {
            ranks,
            random: Rng::with_seed(seed),
            elapsed: Duration::ZERO,
            start: Instant::now(),
            queues,
            due,
            parked,
        }
    }

    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    pub fn living(&self) -> impl Iterator<Item = (u32, &Rank)> {
        (0..).zip(&self.ranks).filter(|(_, rank)| !rank.is_dead)
    }

    fn is_cut(&self, one: u32, other: u32) -> bool {
        self.ranks[one as usize].side != self.ranks[other as usize].side
    }

    fn push(&mut self, from: u32, to: u32, item: Item) {
        self.queues.entry((from, to)).or_default().push_back(item);
        self.due.push((from, to));
    }

    fn send(&mut self, from: u32, to: u32, words: Vec<u32>) {
        self.ranks[from as usize].words_moved += words.len();
        if self.is_cut(from, to) {
            return self.push(to, from, Item::News(News::OutOfReach));
        }
        if let Entry::Vacant(way_back) = self.queues.entry((to, from)) {
            way_back.insert(VecDeque::new());
            self.ranks[to as usize]
                .last_word()
                .into_iter()
                .for_each(|item| self.push(to, from, item));
        }
        self.push(from, to, Item::Words(words));
    }

    fn peers_of(&self, rank: u32) -> Vec<u32> {
        self.queues.range((rank, 0)..(rank + 1, 0)).map(|((_, to), _)| *to).collect()
    }

    fn announce_end(&mut self, rank: u32) {
        for peer in self.peers_of(rank) {
            let item = self.ranks[rank as usize].last_word().filter(|_| !self.is_cut(rank, peer));
            item.into_iter().for_each(|item| self.push(rank, peer, item));
        }
    }

    /// Some of what was sent last never arrives.
    fn lose_some(&mut self, from: u32, to: u32) {
        let queue = self.queues.entry((from, to)).or_default();
        queue.truncate(self.random.usize(..=queue.len()));
    }

    pub fn kill(&mut self, rank: u32) {
        self.ranks[rank as usize].is_dead = true;
        self.peers_of(rank).into_iter().for_each(|peer| self.lose_some(rank, peer));
        self.announce_end(rank);
    }

    /// Breaks a link of `rank`, as a cancelled transfer can.
    pub fn break_link(&mut self, rank: u32) {
        let peers = self.peers_of(rank);
        let Some(&peer) = self.random.choice(&peers) else { return };
        for (from, to) in [(rank, peer), (peer, rank)] {
            self.lose_some(from, to);
            let item =
                if self.ranks[from as usize].is_dead { News::Gone } else { News::Reconnected };
            self.push(
                from,
                to,
                Item::News(if self.is_cut(from, to) { News::OutOfReach } else { item }),
            );
        }
    }

    /// From now on, ranks on different sides lose what is between them.
    pub fn cut(&mut self, sides: impl IntoIterator<Item = u8>) {
        self.ranks.iter_mut().zip(sides).for_each(|(rank, side)| rank.side = side);
        for (from, to) in
            Vec::from_iter(self.queues.keys().copied().filter(|(from, to)| self.is_cut(*from, *to)))
        {
            self.lose_some(from, to);
            self.push(from, to, Item::News(News::OutOfReach));
        }
    }

    fn is_running(&self, rank: u32) -> bool {
        let rank = &self.ranks[rank as usize];
        !rank.is_dead
            && rank.ended_at.is_none()
            && rank.calls_at <= self.elapsed
            && !rank.stopped.contains(&self.elapsed)
    }

    pub fn drive(&mut self, number: u32, action: impl FnOnce(&mut Agreement, Instant)) {
        let (size, now) = (self.size(), self.start + self.elapsed);
        let rank = &mut self.ranks[number as usize];
        let agreement = rank.agreement.get_or_insert_with(|| {
            let terms =
                Terms { without: rank.without.clone(), ..terms_of(number, size, now + rank.wait) };
            Agreement::new(terms, now)
        });
        action(agreement, now);
        agreement.handle_time(now);
        let has_ended = agreement.outcome.is_some();
        for (to, message) in Vec::from_iter(std::iter::from_fn(|| agreement.poll_message())) {
            self.send(number, to, message.to_words());
        }
        if has_ended {
            self.ranks[number as usize].ended_at = Some(self.elapsed);
            self.announce_end(number);
        }
    }

    pub fn tick(&mut self) {
        self.elapsed += TICK;
        self.due.append(&mut self.parked);
        for rank in 0..self.size() {
            if self.is_running(rank) {
                self.drive(rank, |_, _| {});
            }
        }
    }

    /// Delivers one item, or else lets time pass. Returns false once no rank will do any more.
    pub fn step(&mut self) -> bool {
        while !self.due.is_empty() {
            let (from, to) = self.due.swap_remove(self.random.usize(..self.due.len()));
            if !self.is_running(to) {
                self.parked.push((from, to));
            } else if let Some(item) =
                self.queues.get_mut(&(from, to)).and_then(VecDeque::pop_front)
            {
                self.deliver(from, to, item);
                return true;
            }
        }
        self.tick();
        self.living().any(|(_, rank)| rank.ended_at.is_none() && rank.calls_at < NEVER)
    }

    fn deliver(&mut self, from: u32, to: u32, item: Item) {
        let size = self.size();
        match item {
            Item::Words(words) => {
                assert!(words.len() <= Message::words_max(size));
                self.ranks[to as usize].words_moved += words.len();
                let message = Message::from_words(&words, size).expect("it was made by `to_words`");
                self.drive(to, |agreement, now| agreement.handle_message(from, message, now));
            }
            Item::Decision(origin) => {
                self.drive(to, |agreement, _| agreement.handle_decision(origin))
            }
            Item::News(news) => self.drive(to, |agreement, _| agreement.handle_news(from, news)),
        }
    }

    pub fn run(&mut self) {
        while self.step() {}
    }

    /// Fails if two living ranks have different groups, or a member has another's contexts.
    pub fn agreed_members(&self) -> Option<Vec<u32>> {
        let mut rolls = self.living().filter_map(|(_, rank)| rank.outcome()?.as_ref().ok());
        let first = rolls.next()?;
        assert!(rolls.all(|list| list == first), "the ranks have different groups");
        assert!(first.members.iter().all(|member| member.contexts == contexts_of(member.rank)));
        Some(first.members.iter().map(|member| member.rank).collect())
    }
}
