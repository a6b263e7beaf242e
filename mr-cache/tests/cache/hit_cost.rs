//! What a hit and the reader thread must not do.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use fishplate_mr_cache::{Access, Cache};

use crate::support::*;

crate::tests![
    a_hit_does_not_allocate,
    a_leased_hit_makes_no_system_call,
    the_reader_does_not_allocate
];

/// Counts allocations and frees on all threads.
struct Counting;

static CALLS: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, SeqCst);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        CALLS.fetch_add(1, SeqCst);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn allocator_calls(during: impl FnOnce()) -> usize {
    let before = CALLS.load(SeqCst);
    during();
    CALLS.load(SeqCst) - before
}

/// Asks for each page with the rights that it was registered with, then with fewer.
fn use_every_page(cache: &Cache<Mock>, pages: &Pages) {
    for address in pages.all().step_by(page()) {
        for access in [Access::REMOTE_WRITE | Access::LOCAL_WRITE, Access::LOCAL_WRITE, READ] {
            drop(get(cache, address + 9..address + 99, access).clone());
        }
    }
}

fn a_hit_does_not_allocate() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(100));
    // SAFETY: the pages outlive the lease.
    let _lease = unsafe { cache.vouch(pages.at(0..50)) };
    use_every_page(&cache, &pages);
    assert_eq!(allocator_calls(|| use_every_page(&cache, &pages)), 0);
    assert_eq!(cache.registrar().made(), 100);
    Ok(())
}

fn a_leased_hit_makes_no_system_call() -> Outcome {
    in_child(|| {
        let (cache, pages) = (watching_cache()?, Pages::new(100));
        // This region is older than the lease.
        get(&cache, pages.at(0..1), Access::REMOTE_WRITE | Access::LOCAL_WRITE);
        // SAFETY: the pages outlive the lease.
        let lease = unsafe { cache.vouch(pages.all()) };
        use_every_page(&cache, &pages);
        // Not even while news of other memory waits to be applied.
        let watched = Pages::new(1);
        use_every_page(&cache, &watched);
        drop(watched);

        Filter::OnlyExit.install()?;
        use_every_page(&cache, &pages);
        std::mem::forget((lease, cache, pages));
        Ok(())
    })
}

fn the_reader_does_not_allocate() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(100));
    use_every_page(&cache, &pages);
    assert_eq!(
        allocator_calls(|| (0..100).for_each(|number| pages.replace(number..number + 1))),
        0
    );
    assert_eq!(cache.stats().invalidations, 100);
    Ok(())
}
