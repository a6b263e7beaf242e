//! A radix tree from addresses to pointers, read without a lock.
//!
//! Nodes are recycled but never freed while the table lives. A reader that races with a writer
//! therefore stays in valid memory but may get a wrong answer, which it has to check.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::lock;

const PAGE_BITS: u32 = 12;
const LEVEL_BITS: u32 = if cfg!(loom) { 2 } else { 12 };
const LEVELS: u32 = 3;
const FANOUT: usize = 1 << LEVEL_BITS;
const ADDRESS_BITS: u32 = PAGE_BITS + LEVELS * LEVEL_BITS;

/// Marks an entry that points to a node. Any other entry holds for its whole span, so a large
/// range takes few entries.
const NODE_TAG: usize = 1;

struct Node {
    entries: [AtomicPtr<()>; FANOUT],
    occupied: AtomicUsize,
}

/// Maps disjoint page ranges below 2^48 to pointers; higher addresses are never found.
/// One thread at a time may write.
pub(crate) struct PageTable<T> {
    root: AtomicPtr<T>,
    nodes: Mutex<Nodes>,
}

#[derive(Default)]
struct Nodes {
    all: Vec<NonNull<Node>>,
    empty: Vec<NonNull<Node>>,
}

// SAFETY: the pointers own nodes, which hold nothing but atomics.
unsafe impl Send for Nodes {}

impl<T> PageTable<T> {
    pub(crate) fn new() -> Self {
        const { assert!(align_of::<T>() > NODE_TAG) };
        Self { root: AtomicPtr::default(), nodes: Mutex::default() }
    }

    /// Returns a pointer that was once stored in this table, and absent a race, the right one.
    #[inline]
    pub(crate) fn find(&self, address: usize) -> Option<NonNull<T>> {
        let mut entry = self.root.load(Acquire).cast();
        for level in (0..LEVELS).rev() {
            let Some(node) = self.node(entry) else { return NonNull::new(entry.cast()) };
            let index = (address as u64 >> (PAGE_BITS + level * LEVEL_BITS)) as usize % FANOUT;
            entry = node.entries[index].load(Acquire);
        }
        // A node turns up here only if the last one was recycled under us.
        NonNull::new(entry.cast()).filter(|_| entry.addr() & NODE_TAG == 0)
    }

    /// `pages` must overlap nothing in the table.
    pub(crate) fn insert(&self, pages: &Range<usize>, value: NonNull<T>) {
        self.assign(pages, value.as_ptr().cast());
    }

    /// `pages` must be a range that was inserted.
    pub(crate) fn remove(&self, pages: &Range<usize>) {
        self.assign(pages, ptr::null_mut());
    }

    fn assign(&self, pages: &Range<usize>, value: *mut ()) {
        let span = pages.start as u64..(pages.end as u64).min(1 << ADDRESS_BITS);
        if !span.is_empty() {
            let root = self.assigned(self.root.load(Relaxed).cast(), ADDRESS_BITS, span, value);
            self.root.store(root.cast(), Release);
        }
    }

    /// What `entry`, which spans `1 << bits` bytes, becomes when `part` of it is set to `value`.
    fn assigned(&self, entry: *mut (), bits: u32, part: Range<u64>, value: *mut ()) -> *mut () {
        if part.end - part.start == 1 << bits {
            debug_assert!(self.node(entry).is_none(), "ranges overlap");
            return value;
        }
        let entry = if entry.is_null() { self.take_empty_node() } else { entry };
        let node = self.node(entry).expect("ranges do not overlap");
        let bits = bits - LEVEL_BITS;
        let mut occupied = node.occupied.load(Relaxed);
        for index in part.start >> bits..=(part.end - 1) >> bits {
            let child = &node.entries[index as usize % FANOUT];
            let child_part = part.start.max(index << bits)..part.end.min((index + 1) << bits);
            let before = child.load(Relaxed);
            let after = self.assigned(before, bits, child_part, value);
            child.store(after, Release);
            occupied = occupied + usize::from(!after.is_null()) - usize::from(!before.is_null());
        }
        node.occupied.store(occupied, Relaxed);
        if occupied > 0 {
            return entry;
        }
        lock(&self.nodes).empty.push(NonNull::from(node));
        ptr::null_mut()
    }

    #[inline]
    fn node(&self, entry: *mut ()) -> Option<&Node> {
        // SAFETY: tagged entries come from `take_empty_node`, and nodes live as long as `self`.
        (entry.addr() & NODE_TAG != 0).then(|| unsafe { &*entry.byte_sub(NODE_TAG).cast() })
    }

    fn take_empty_node(&self) -> *mut () {
        let mut nodes = lock(&self.nodes);
        let node = nodes.empty.pop().unwrap_or_else(|| {
            let entries = [const { AtomicPtr::new(ptr::null_mut()) }; FANOUT];
            let node = Box::new(Node { entries, occupied: AtomicUsize::new(0) });
            let node = NonNull::from(Box::leak(node));
            nodes.all.push(node);
            node
        });
        node.as_ptr().wrapping_byte_add(NODE_TAG).cast()
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for node in &self.all {
            // SAFETY: each node was leaked from a box once, and the table has no readers left.
            drop(unsafe { Box::from_raw(node.as_ptr()) });
        }
    }
}
