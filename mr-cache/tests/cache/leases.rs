//! Ranges that are vouched for, with and without userfaultfd.

use std::ops::Range;

use fishplate_mr_cache::{Cache, Config, Lease, WatchError};

use crate::support::*;

crate::tests![
    shared_memory_is_kept_while_leased,
    leases_may_share_pages,
    a_merge_does_not_outgrow_its_leases,
    a_lease_takes_over_only_live_regions_within_it,
    only_leases_are_kept_where_userfaultfd_is_forbidden,
    only_leases_are_kept_when_watching_is_off,
];

fn vouch(cache: &Cache<Mock>, bytes: Range<usize>) -> Lease {
    // SAFETY: these tests keep their pages for longer than their leases.
    unsafe { cache.vouch(bytes) }
}

fn cache_and_shared_pages(count: usize) -> (Cache<Mock>, Pages) {
    let pages = Pages::new(count);
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    assert!(pages.map(0..count, libc::PROT_READ, flags, -1));
    (Cache::with_config(Mock::default(), unlimited()), pages)
}

fn shared_memory_is_kept_while_leased() -> Outcome {
    let (cache, pages) = cache_and_shared_pages(2);
    let lease = vouch(&cache, pages.all());
    assert!(is_kept(&cache, pages.at(0..1)));
    assert_eq!(reader_thread(), None, "leases need no watcher");
    let held = get(&cache, pages.at(1..2), READ);
    drop(lease);
    assert_eq!((cache.registrar().live(), cache.stats().invalidations), (1, 2));
    assert_ne!(serial(&cache, pages.at(1..2)), held.serial);
    assert!(!is_kept(&cache, pages.all()));

    let outliving = vouch(&cache, pages.all());
    drop(cache);
    drop(outliving);
    Ok(())
}

fn leases_may_share_pages() -> Outcome {
    let (cache, pages) = cache_and_shared_pages(3);
    let middle = pages.at(1..2).start + 100;
    let low = vouch(&cache, pages.all().start..middle);
    let high = vouch(&cache, middle..pages.all().end);
    drop(vouch(&cache, middle..middle));
    let [_, shared, _] = [0, 1, 2].map(|number| serial(&cache, pages.at(number..number + 1)));
    drop(low);
    assert_eq!(serial(&cache, pages.at(1..2)), shared);
    assert!(!is_kept(&cache, pages.at(0..1)));
    drop(high);
    assert_eq!(cache.registrar().live(), 0);
    Ok(())
}

fn a_merge_does_not_outgrow_its_leases() -> Outcome {
    let (cache, pages) = cache_and_shared_pages(4);
    let _lease = vouch(&cache, pages.at(0..2));
    let leased = serial(&cache, pages.at(0..2));
    assert!(!is_kept(&cache, pages.at(1..4)));
    assert_eq!(serial(&cache, pages.at(0..2)), leased);
    Ok(())
}

fn a_lease_takes_over_only_live_regions_within_it() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(4));
    let parts = [0..1, 1..2, 2..4].map(|numbers| pages.at(numbers));
    let before = parts.clone().map(|bytes| serial(&cache, bytes));
    pages.replace(1..2);
    let _lease = vouch(&cache, pages.at(0..3));
    pages.replace(3..4);
    let after = parts.map(|bytes| serial(&cache, bytes));
    assert_eq!([0, 1, 2].map(|part| before[part] == after[part]), [true, false, false]);
    Ok(())
}

fn assert_only_leases_are_kept(config: Config, reason: WatchError) {
    let (cache, pages) = (Cache::with_config(Mock::default(), config), Pages::new(1));
    assert!(!is_kept(&cache, pages.all()));
    assert_eq!((cache.stats().uncached, cache.registrar().live()), (2, 0));
    assert_eq!((cache.watching(), reader_thread()), (Err(reason), None));
    let _lease = vouch(&cache, pages.all());
    assert!(is_kept(&cache, pages.all()));
}

fn only_leases_are_kept_where_userfaultfd_is_forbidden() -> Outcome {
    in_child(|| {
        Filter::Forbid(libc::SYS_userfaultfd).install()?;
        assert_only_leases_are_kept(unlimited(), WatchError::Forbidden);
        Ok(())
    })
}

fn only_leases_are_kept_when_watching_is_off() -> Outcome {
    assert_only_leases_are_kept(Config { watch: false, ..unlimited() }, WatchError::Disabled);
    Ok(())
}
