//! Eviction, and running out of locked memory.

use fishplate_mr_cache::{Cache, Config, Error};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::support::*;

crate::tests![
    the_least_recently_used_region_goes,
    regions_in_use_stay,
    a_request_larger_than_the_budget_evicts_nothing,
    running_out_of_locked_memory_evicts_and_retries,
    the_limit_sets_the_budget_and_is_named_in_errors,
];

fn the_least_recently_used_region_goes() -> Outcome {
    let by_bytes = Config { bytes_max: 3 * page(), ..unlimited() };
    for config in [by_bytes, Config { regions_max: 3, ..unlimited() }] {
        let (cache, pages) = (watching_cache_with(config)?, Pages::new(4));
        let served = [0, 1, 2, 1, 0, 2, 3, 0, 2, 3, 1].map(|n| serial(&cache, pages.at(n..n + 1)));
        assert_eq!(served, [0, 1, 2, 1, 0, 2, 3, 0, 2, 3, 4]);
        assert_eq!((cache.stats().evictions, cache.registrar().live()), (2, 3));
    }
    Ok(())
}

fn regions_in_use_stay() -> Outcome {
    let cache = watching_cache_with(Config { regions_max: 2, ..unlimited() })?;
    let pages = Pages::new(4);
    let oldest = get(&cache, pages.at(0..1), READ);
    get(&cache, pages.at(1..2), READ);
    let newest = get(&cache, pages.at(2..3), READ);
    assert!(!is_kept(&cache, pages.at(3..4)));
    assert_eq!(serial(&cache, pages.at(0..1)), oldest.serial);
    drop(newest);
    assert_eq!(cache.evict_unused(), page());
    assert_eq!(serial(&cache, pages.at(0..1)), oldest.serial);
    Ok(())
}

fn a_request_larger_than_the_budget_evicts_nothing() -> Outcome {
    let cache = watching_cache_with(Config { bytes_max: 2 * page(), ..unlimited() })?;
    let pages = Pages::new(3);
    let small = serial(&cache, pages.at(0..1));
    assert!(!is_kept(&cache, pages.all()));
    assert_eq!(serial(&cache, pages.at(0..1)), small);
    Ok(())
}

fn running_out_of_locked_memory_evicts_and_retries() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(8));
    cache.registrar().limit_locked_bytes(4 * page());
    let served = [0, 1, 2, 3].map(|n| serial(&cache, pages.at(n..n + 1)));
    let held = get(&cache, pages.at(4..6), READ);
    assert_eq!((cache.stats().evictions, serial(&cache, pages.at(3..4))), (2, served[3]));

    let too_much = cache.get(pages.all().start, 3 * page(), READ);
    assert!(matches!(too_much, Err(Error::OutOfLockedMemory { bytes, .. }) if bytes == 3 * page()));
    drop(held);
    assert!(is_kept(&cache, pages.at(0..3)));
    Ok(())
}

fn the_limit_sets_the_budget_and_is_named_in_errors() -> Outcome {
    in_child(|| {
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, sets).unwrap();
        let limit = Some(65_536);
        let lowered = setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
        require(lowered.is_ok(), "RLIMIT_MEMLOCK of 64 KiB")?;
        assert_eq!(Config::default().bytes_max, 32_768);

        let (cache, pages) = (Cache::new(Mock::default()), Pages::new(32));
        cache.registrar().limit_locked_bytes(65_536);
        let error = cache.get(pages.all().start, pages.all().len(), READ).unwrap_err();
        assert!(error.to_string().contains("RLIMIT_MEMLOCK (ulimit -l) is 65536 bytes"), "{error}");
        Ok(())
    })
}
