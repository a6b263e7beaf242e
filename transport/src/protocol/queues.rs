//! First-in, first-out queues by key, over items that live in someone else's table.
//!
//! Every operation takes constant time however many items share a key, and none allocates below the
//! reserved size.

use super::room::set_aside;
use crate::wire::Port;

/// What a message and its receive must agree on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Key {
    pub port: Port,
    pub tag: u64,
}

impl Key {
    pub const ANY_SOURCE: u32 = u32::MAX;

    pub fn with_any_source(self) -> Self {
        Self { port: Port { source: Self::ANY_SOURCE, ..self.port }, ..self }
    }
}

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Node {
    key: Key,
    /// The items of one key form a circle.
    next: u32,
    previous: u32,
    /// In the first item of a key: the first item of the bucket's next key.
    chain: u32,
}

pub(super) struct Queues {
    nodes: Vec<Node>,
    buckets: Vec<u32>,
    keys: u32,
}

/// What points to a key's first item: a bucket, or the key before it in the bucket.
#[derive(Clone, Copy)]
struct Place {
    bucket: usize,
    before: u32,
}

impl Queues {
    pub fn new() -> Self {
        Self { nodes: Vec::new(), buckets: vec![NONE], keys: 0 }
    }

    /// Makes room for the items below `count`.
    pub fn reserve(&mut self, count: usize) {
        set_aside(&mut self.nodes, count);
        if count <= self.buckets.len() {
            return;
        }
        for mut first in std::mem::replace(&mut self.buckets, vec![NONE; count.next_power_of_two()])
        {
            while first != NONE {
                let bucket = self.bucket(self.nodes[first as usize].key);
                let rest = std::mem::replace(&mut self.buckets[bucket], first);
                first = std::mem::replace(&mut self.nodes[first as usize].chain, rest);
            }
        }
    }

    #[inline(always)]
    fn bucket(&self, key: Key) -> usize {
        let mixed = key.tag ^ bytemuck::cast::<Port, u64>(key.port).rotate_left(17);
        let product = u128::from(mixed) * 0x9e37_79b9_7f4a_7c15;
        (product as usize ^ (product >> 64) as usize) & (self.buckets.len() - 1)
    }

    #[inline(always)]
    fn find(&self, key: Key) -> (Place, u32) {
        let mut place = Place { bucket: self.bucket(key), before: NONE };
        let mut first = self.buckets[place.bucket];
        while let Some(node) = self.nodes.get(first as usize).filter(|node| node.key != key) {
            (place.before, first) = (first, node.chain);
        }
        (place, first)
    }

    #[inline(always)]
    fn point(&mut self, place: Place, to: u32) {
        match self.nodes.get_mut(place.before as usize) {
            Some(node) => node.chain = to,
            None => self.buckets[place.bucket] = to,
        }
    }

    #[cold]
    fn grow(&mut self, item: u32) {
        self.reserve(item as usize + 1);
        self.nodes.resize(item as usize + 1, Node::default());
    }

    #[inline(always)]
    pub fn push(&mut self, key: Key, item: u32) {
        if item as usize >= self.nodes.len() {
            self.grow(item);
        }
        let (place, first) = self.find(key);
        let (next, previous) = if let Some(node) = self.nodes.get_mut(first as usize) {
            let last = std::mem::replace(&mut node.previous, item);
            self.nodes[last as usize].next = item;
            (first, last)
        } else {
            self.point(place, item);
            self.keys += 1;
            (item, item)
        };
        self.nodes[item as usize] = Node { key, next, previous, chain: NONE };
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    #[inline(always)]
    pub fn front(&self, key: Key) -> Option<u32> {
        Some(self.find(key).1).filter(|first| *first != NONE)
    }

    pub fn back(&self, key: Key) -> Option<u32> {
        self.front(key).map(|first| self.nodes[first as usize].previous)
    }

    /// Takes the first item of `key`, if that is fit.
    #[inline(always)]
    pub fn pop_if(&mut self, key: Key, is_fit: impl FnOnce(u32) -> bool) -> Option<u32> {
        let (place, first) = self.find(key);
        (first != NONE && is_fit(first)).then(|| {
            self.unlink(place, first, first);
            first
        })
    }

    /// `item` must be queued.
    #[inline]
    pub fn remove(&mut self, item: u32) {
        let (place, first) = self.find(self.nodes[item as usize].key);
        self.unlink(place, first, item);
    }

    #[inline(always)]
    fn unlink(&mut self, place: Place, first: u32, item: u32) {
        let Node { next, previous, chain, .. } = self.nodes[item as usize];
        if next == item {
            self.keys -= 1;
            return self.point(place, chain);
        }
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
        if item == first {
            self.nodes[next as usize].chain = chain;
            self.point(place, next);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        /// The table starts with one bucket and grows, so keys collide and are rehashed.
        #[test]
        fn queues_agree_with_a_plain_list(steps in prop::collection::vec((0..4u8, 0..12u64, 0..40u32), 0..300)) {
            let (mut queues, mut list) = (Queues::new(), Vec::<(Key, u32)>::new());
            for (action, tag, item) in steps {
                let key = Key { tag: tag / 2, port: Port { context: 1, source: tag as u32 % 2 } };
                if action == 0 {
                    let oldest = list.iter().position(|entry| entry.0 == key).map(|at| list.remove(at).1);
                    prop_assert_eq!(queues.front(key), oldest);
                    prop_assert_eq!(queues.pop_if(key, |_| true), oldest);
                } else if let Some(at) = list.iter().position(|entry| entry.1 == item) {
                    list.remove(at);
                    queues.remove(item);
                } else {
                    list.push((key, item));
                    queues.push(key, item);
                }
            }
        }
    }
}
