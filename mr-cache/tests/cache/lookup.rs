//! Hits, merging, rights and the life of handles.

use fishplate_mr_cache::{Access, Cache, Error, Handle, Lease};

use crate::support::*;

crate::tests![
    any_part_of_a_region_hits,
    overlaps_with_equal_rights_merge,
    overlaps_with_other_rights_stay_apart,
    the_same_pages_pool_their_rights,
    a_refused_merge_falls_back_to_the_request,
    handles_outlive_the_cache,
    bad_ranges_are_errors,
    a_region_of_many_gigabytes_hits_everywhere,
    many_regions_do_not_split_their_mapping,
];

fn any_part_of_a_region_hits() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(4));
    let all = pages.all();
    let first = get(&cache, all.start + 7..all.end - 7, Access::REMOTE_READ).serial;
    for part in [all.clone(), all.start..all.start + 1, all.end - 1..all.end, pages.at(1..3)] {
        assert_eq!(get(&cache, part.clone(), Access::REMOTE_READ).serial, first);
        assert_eq!(get(&cache, part, Access::LOCAL_READ).serial, first);
    }
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.misses, stats.regions, stats.bytes), (8, 1, 1, all.len()));
    Ok(())
}

fn overlaps_with_equal_rights_merge() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(9));
    let held = get(&cache, pages.at(0..3), READ);
    get(&cache, pages.at(5..8), READ);
    get(&cache, pages.at(8..9), READ);
    assert_eq!(get(&cache, pages.at(2..6), READ).pages, pages.at(0..8));
    assert_eq!((cache.stats().regions, cache.registrar().live()), (2, 3));
    drop(held);
    assert_eq!(cache.registrar().live(), 2);
    Ok(())
}

fn overlaps_with_other_rights_stay_apart() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(6));
    let readable = get(&cache, pages.at(0..4), Access::REMOTE_READ);
    let writable = get(&cache, pages.at(2..6), Access::REMOTE_WRITE);
    assert_eq!((writable.pages(), writable.access()), (pages.at(2..6), Access::REMOTE_WRITE));
    assert_eq!(get(&cache, pages.at(2..4), Access::REMOTE_READ).serial, readable.serial);
    assert_eq!(get(&cache, pages.at(2..4), Access::REMOTE_WRITE).serial, writable.serial);
    assert_eq!(get(&cache, pages.all(), READ).access, READ);
    Ok(())
}

fn the_same_pages_pool_their_rights() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(2));
    get(&cache, pages.all(), Access::REMOTE_READ);
    let both = get(&cache, pages.all(), Access::LOCAL_WRITE);
    assert_eq!(both.access, Access::REMOTE_READ | Access::LOCAL_WRITE);
    assert_eq!(cache.registrar().live(), 1);
    Ok(())
}

fn a_refused_merge_falls_back_to_the_request() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(3));
    get(&cache, pages.at(0..2), READ);
    cache.registrar().refuse(pages.all().start);
    assert_eq!(get(&cache, pages.at(1..3), READ).pages, pages.at(1..3));
    assert!(is_kept(&cache, pages.at(1..3)));
    let refused = cache.get(pages.all().start, 1, READ);
    assert!(matches!(refused, Err(Error::Registrar(MockError::Refused))));
    Ok(())
}

fn handles_outlive_the_cache() -> Outcome {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Cache<Mock>, Handle<Mock>, Lease)>();

    let (cache, pages) = (watching_cache()?, Pages::new(2));
    let mock = cache.registrar().clone();
    let handle = get(&cache, pages.at(0..1), READ);
    let clone = handle.clone();
    get(&cache, pages.at(1..2), READ);
    drop((cache, handle));
    assert_eq!(mock.live(), 1);
    std::thread::spawn(move || assert_eq!(clone.serial, 0)).join().unwrap();
    assert_eq!(mock.live(), 0);
    Ok(())
}

fn bad_ranges_are_errors() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(1));
    let cached = get(&cache, pages.all(), READ).pages.start;
    for (address, len) in [(cached, 0), (cached + 8, usize::MAX), (usize::MAX - 9, 5)] {
        assert!(matches!(cache.get(address, len, READ), Err(Error::InvalidRange { .. })));
    }
    Ok(())
}

/// The second range lies above what the lock-free table covers, at an alias of the first.
fn a_region_of_many_gigabytes_hits_everywhere() -> Outcome {
    let cache = Cache::with_config(Mock::default(), unlimited());
    for base in [1 << 40, (1 << 48) + (1 << 40)] {
        let huge = base - 3 * page()..base + (200 << 30) + page();
        // SAFETY: the mock never touches memory.
        let _lease = unsafe { cache.vouch(huge.clone()) };
        let first = serial(&cache, huge.clone());
        for address in huge.clone().step_by(1_000_000_007).chain([huge.end - 1]) {
            assert_eq!(serial(&cache, address..address + 1), first);
        }
        assert_ne!(serial(&cache, huge.end..huge.end + 1), first);
        assert_ne!(serial(&cache, huge.start - 1..huge.start), first);
    }
    Ok(())
}

/// More regions than `vm.max_map_count` allows mappings. `mremap` refuses a split mapping.
fn many_regions_do_not_split_their_mapping() -> Outcome {
    const REGIONS: usize = 100_000;
    let (cache, pages) = (watching_cache()?, Pages::new(5 * REGIONS));
    for _ in 0..2 {
        for index in 0..REGIONS {
            assert_eq!(serial(&cache, pages.at(2 * index..2 * index + 1)), index);
        }
    }
    assert!(pages.move_to(0..2 * REGIONS, 2 * REGIONS..5 * REGIONS, 0));
    pages.refill(0..2 * REGIONS);
    assert_eq!(cache.stats().invalidations, REGIONS as u64);
    Ok(())
}
