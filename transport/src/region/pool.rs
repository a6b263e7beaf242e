//! One registered buffer, lent out in blocks.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use super::copy::copy_methods;
use super::{Grant, LocalMemory, LocalMemoryMut, RegionKey};
use crate::os::lock;
use crate::{Buffer, Domain, Error, Result, SharedBuffer, Span};

/// Marks a pool that only this process uses. Its blocks are slices, and [`Buffer`]s.
pub enum Private {}

/// Marks a pool that peers read and write. They may do so at any moment, so its blocks are no slices:
///
/// ```compile_fail
/// # use fishplate_transport::{Block, Exposed};
/// # fn wrong(block: Block<Exposed>) {
/// let bytes: &[u8] = &block;
/// # }
/// ```
pub enum Exposed {}

/// Equal blocks of one [`alloc`](Domain::alloc) buffer. Each has one holder at a time, so many requests can
/// use the pool at once, under one registration. The memory lasts until the pool and all its blocks are dropped.
///
/// ```
/// # mod set_up { include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests.rs")); }
/// # use set_up::*;
/// # let domain = domain()?;
/// let pool = domain.pool(2, 4096)?;
/// let mut block = pool.lend().expect("two are free");
/// block.fill(1);
/// assert_eq!(pool.available(), 1);
/// drop(block);
/// assert_eq!(pool.available(), 2);
/// # Ok::<(), Error>(())
/// ```
pub struct Pool<S = Private> {
    store: Arc<Store>,
    state: PhantomData<S>,
}

struct Store {
    /// The grant or the registration. It is dropped before the memory.
    hold: Mutex<Option<Box<dyn Send + Sync>>>,
    withdrawer: Mutex<Option<ThreadId>>,
    key: Option<RegionKey>,
    /// The offsets of the blocks that are not on loan.
    free: Mutex<Vec<usize>>,
    block_bytes: usize,
    span: Span,
    _memory: SharedBuffer<u8>,
}

impl Store {
    fn new(domain: &Domain, blocks: usize, block_bytes: usize) -> Result<Self> {
        if blocks == 0 || block_bytes == 0 {
            return Err(Error::invalid(format_args!(
                "a pool of {blocks} blocks of {block_bytes} bytes would be empty"
            )));
        }
        let mut memory = domain.alloc(blocks.saturating_mul(block_bytes))?;
        Ok(Self {
            hold: Mutex::new(None),
            withdrawer: Mutex::new(None),
            key: None,
            free: Mutex::new((0..blocks).rev().map(|block| block * block_bytes).collect()),
            block_bytes,
            span: Span::of_mut(&mut memory),
            _memory: memory,
        })
    }
}

impl Domain {
    /// A pool of zeroed blocks, registered with the RDMA devices, for this process's reads, writes and messages.
    pub fn pool(&self, blocks: usize, block_bytes: usize) -> Result<Pool> {
        let mut store = Store::new(self, blocks, block_bytes)?;
        // SAFETY: it is this domain's `alloc` memory.
        store.hold = Mutex::new(unsafe { self.register_span(store.span) }?);
        Ok(Pool { store: Arc::new(store), state: PhantomData })
    }

    /// A pool of zeroed blocks that is one region, as from [`expose`](Self::expose). Its key reaches all of them.
    pub fn exposed_pool(&self, blocks: usize, block_bytes: usize) -> Result<Pool<Exposed>> {
        let mut store = Store::new(self, blocks, block_bytes)?;
        // SAFETY: the store drops the grant first, and exposed blocks lend no references.
        let grant = unsafe { Grant::new(self, store.span) }?;
        store.key = Some(grant.key());
        store.hold = Mutex::new(Some(Box::new(grant)));
        Ok(Pool { store: Arc::new(store), state: PhantomData })
    }
}

impl<S> Pool<S> {
    /// A block that nobody else has, with whatever it held last, or `None` if all are on loan. Dropping it gives
    /// it back.
    pub fn lend(&self) -> Option<Block<S>> {
        let offset = lock(&self.store.free).pop()?;
        let span = self.store.span.part(offset, self.store.block_bytes);
        Some(Block { store: self.store.clone(), span, state: PhantomData })
    }

    /// How many blocks are not on loan.
    pub fn available(&self) -> usize {
        lock(&self.store.free).len()
    }

    /// The length of each block.
    pub fn block_bytes(&self) -> usize {
        self.store.block_bytes
    }
}

impl Pool<Exposed> {
    /// What peers need.
    pub fn key(&self) -> RegionKey {
        self.store.key.expect("an exposed pool has a key")
    }

    /// As [`Region::withdraw`](super::Region::withdraw). The pool and its blocks stay usable in this process.
    /// Otherwise it is withdrawn once it and all its blocks have been dropped.
    pub fn withdraw(&self) {
        // A second caller waits for the first, unless it is a callback that the first runs while it waits.
        let caller = std::thread::current().id();
        if *lock(&self.store.withdrawer) != Some(caller) {
            let mut hold = lock(&self.store.hold);
            *lock(&self.store.withdrawer) = Some(caller);
            *hold = None;
        }
    }
}

/// A part of a [`Pool`].
pub struct Block<S = Private> {
    store: Arc<Store>,
    span: Span,
    state: PhantomData<S>,
}

impl<S> Block<S> {
    /// Where it starts in its pool, which is how peers name it.
    pub fn offset(&self) -> usize {
        self.span.at.addr() - self.store.span.at.addr()
    }
}

impl Block<Exposed> {
    copy_methods!();
}

impl<S> Drop for Block<S> {
    fn drop(&mut self) {
        lock(&self.store.free).push(self.offset());
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the store keeps the memory, and has lent these bytes to us alone.
        unsafe { std::slice::from_raw_parts(self.span.at, self.span.len) }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.span.at, self.span.len) }
    }
}

// SAFETY: the bytes lie in the store, which lasts as long as the block.
unsafe impl Buffer for Block {
    type Item = u8;
    const KEEPS_ITS_PAGES: bool = false;
}

// SAFETY: as above.
unsafe impl LocalMemory for Block<Exposed> {
    fn whole(&self) -> Span {
        self.store.span
    }

    fn bytes(&self) -> usize {
        self.span.len
    }

    fn locate(&self, _: Span, offset: usize) -> Span {
        self.span.after(offset)
    }
}

// SAFETY: as above.
unsafe impl LocalMemoryMut for Block<Exposed> {}

// SAFETY: as above.
unsafe impl<S> LocalMemory for Vec<Block<S>> {
    fn whole(&self) -> Span {
        self.first().map_or(Span::EMPTY, |block| block.store.span)
    }

    fn bytes(&self) -> usize {
        self.first().map_or(0, |block| self.len() * block.span.len)
    }

    fn locate(&self, whole: Span, offset: usize) -> Span {
        let block_bytes = self.first().map_or(1, |block| block.span.len);
        let block = self.get(offset / block_bytes).filter(|block| block.store.span.at == whole.at);
        block.map_or(Span::EMPTY, |block| block.span.after(offset % block_bytes))
    }
}

// SAFETY: as above.
unsafe impl<S> LocalMemoryMut for Vec<Block<S>> {}
