//! One registered buffer, lent out in blocks.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use fishplate::raw::{Span, lock};
use fishplate::{Block, Error, Exposed, LocalMemory, Pool, Result};

use crate::argument::required;
use crate::domain::{OnDomain, fishplate_domain};
use crate::handle::{Handle, Slot, end, handle, live};
use crate::region::fishplate_region_key;
use crate::status::{boundary, fishplate_status};

/// Equal blocks of one `fishplate_domain_alloc` buffer, under one registration. Each has one holder at a time.
pub struct fishplate_pool(Slot<OnDomain<Box<dyn Lender>>>);
handle!(fishplate_pool(OnDomain<Box<dyn Lender>>), "pool");

/// All of a pool's memory.
#[repr(C)]
pub struct fishplate_pool_facts {
    /// The first block. A block's distance from here is its offset in the region, and in a batch over this memory.
    pub memory: *mut c_void,
    /// How many blocks follow each other there.
    pub blocks: usize,
    /// The length of each.
    pub block_bytes: usize,
    /// How many are not on loan.
    pub available: usize,
}

/// Hides whether a pool is exposed.
pub(crate) trait Lender: Send + Sync {
    fn lend(&self) -> *mut c_void;
    fn take_back(&self, block: *mut c_void) -> Result<()>;
    fn facts(&self) -> fishplate_pool_facts;
    fn withdraw(&self) -> Result<()>;
}

struct Loans<S> {
    /// By position. The room is set aside, so that lending allocates nothing.
    lent: Mutex<Vec<Option<Block<S>>>>,
    memory: Span,
    pool: Pool<S>,
    withdraw: Option<fn(&Pool<S>)>,
}

impl<S: Send + Sync + 'static> Loans<S> {
    fn boxed(pool: Pool<S>, withdraw: Option<fn(&Pool<S>)>) -> Box<dyn Lender> {
        let lent = Mutex::new((0..pool.available()).map(|_| None).collect());
        let memory = Vec::from_iter(pool.lend()).whole();
        Box::new(Self { lent, memory, pool, withdraw })
    }
}

impl<S: Send + Sync> Lender for Loans<S> {
    fn lend(&self) -> *mut c_void {
        let Some(block) = self.pool.lend() else { return std::ptr::null_mut() };
        let offset = block.offset();
        lock(&self.lent)[offset / self.pool.block_bytes()] = Some(block);
        self.memory.after(offset).at.cast()
    }

    fn take_back(&self, block: *mut c_void) -> Result<()> {
        let (offset, bytes) =
            (block.addr().wrapping_sub(self.memory.at.addr()), self.pool.block_bytes());
        let mut lent = lock(&self.lent);
        let loan = lent.get_mut(offset / bytes).filter(|_| offset.is_multiple_of(bytes));
        loan.and_then(Option::take).map(drop).ok_or_else(|| {
            Error::invalid(format_args!("{block:p} is no block that is on loan from this pool"))
        })
    }

    fn facts(&self) -> fishplate_pool_facts {
        fishplate_pool_facts {
            memory: self.memory.at.cast(),
            blocks: lock(&self.lent).len(),
            block_bytes: self.pool.block_bytes(),
            available: self.pool.available(),
        }
    }

    fn withdraw(&self) -> Result<()> {
        let withdraw = self.withdraw.ok_or_else(|| Error::invalid("`pool` was never exposed"))?;
        withdraw(&self.pool);
        Ok(())
    }
}

/// Makes a pool of zeroed blocks, which the caller ends with `fishplate_pool_destroy`. Unless `key` is null, the pool is
/// also one region, as from `fishplate_domain_expose`, whose key reaches all blocks. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_pool_create(
    domain: Option<&fishplate_domain>,
    blocks: usize,
    block_bytes: usize,
    key: Option<&mut MaybeUninit<fishplate_region_key>>,
    pool: Option<&mut MaybeUninit<*mut fishplate_pool>>,
) -> fishplate_status {
    boundary(|| {
        let home = &live(domain)?.home;
        fishplate_pool::create_in(pool, || {
            let Some(key) = key else {
                return Ok(home.keep(Loans::boxed(home.domain.pool(blocks, block_bytes)?, None)));
            };
            let pool = home.domain.exposed_pool(blocks, block_bytes)?;
            key.write(fishplate_region_key { bytes: pool.key().to_bytes() });
            Ok(home.keep(Loans::boxed(pool, Some(Pool::<Exposed>::withdraw))))
        })
    })
}

/// Sets `block` to one that nobody else has, with whatever it held last, or to null if all are on loan. It is the
/// caller's until `fishplate_pool_give_back`. It allocates nothing. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_pool_lend(
    pool: Option<&fishplate_pool>,
    block: Option<&mut MaybeUninit<*mut c_void>>,
) -> fishplate_status {
    boundary(|| {
        required(block, "block")?.write(live(pool)?.value.lend());
        Ok(())
    })
}

/// Ends the loan of a block that no request is using. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_pool_give_back(
    pool: Option<&fishplate_pool>,
    block: *mut c_void,
) -> fishplate_status {
    boundary(|| live(pool)?.value.take_back(block))
}

/// Describes the pool in the caller's `facts`. The memory stays the pool's. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_pool_describe(
    pool: Option<&fishplate_pool>,
    facts: Option<&mut MaybeUninit<fishplate_pool_facts>>,
) -> fishplate_status {
    boundary(|| {
        required(facts, "facts")?.write(live(pool)?.value.facts());
        Ok(())
    })
}

/// Shuts peers out of a pool that has a key, as `fishplate_withdraw` does. The pool and its blocks stay usable in this
/// process, and the caller must still destroy it. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn fishplate_pool_withdraw(pool: Option<&fishplate_pool>) -> fishplate_status {
    boundary(|| live(pool)?.value.withdraw())
}

/// Withdraws the pool if need be, and frees all its blocks, those on loan too. No request may be using one, and no other
/// thread the handle, which ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_pool_destroy(pool: *mut fishplate_pool) -> fishplate_status {
    // SAFETY: the pointer is null or a handle, and no other thread is using it.
    boundary(|| unsafe { end(pool) }.map(drop))
}
