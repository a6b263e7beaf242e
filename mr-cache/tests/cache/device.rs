//! Device memory, on a mock GPU whose addresses lead nowhere.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use fishplate_mr_cache::{
    Access, Allocation, DeviceCache, DeviceError, DeviceRegistrar, Lease, Registrar,
};

use crate::hit_cost::allocator_calls;
use crate::support::*;

crate::tests![
    an_address_that_was_freed_and_allocated_again_misses,
    any_part_of_an_allocation_is_a_hit_that_does_not_allocate,
    neighbours_in_one_page_do_not_stand_for_each_other,
    a_range_over_several_mappings_dies_with_any_of_them,
    dead_regions_go_without_being_asked_for,
    a_small_window_takes_the_request_alone_and_evicts_the_unused,
    rights_grow_and_do_not_take_turns,
    a_lease_asks_nothing_and_ends_with_its_last_holder,
    what_is_no_device_memory_is_refused,
];

const BASE: usize = 0x7100_0000_0000;
const MIB: usize = 1 << 20;

#[derive(Default)]
struct Gpu {
    card: Mock,
    allocations: Mutex<Vec<Allocation>>,
    last_id: AtomicU64,
    questions: AtomicU64,
}

impl Gpu {
    fn allocate(&self, bytes: Range<usize>) {
        let id = self.last_id.fetch_add(1, SeqCst);
        self.allocations.lock().unwrap().push(Allocation { bytes, id });
    }

    fn free(&self, start: usize) {
        self.allocations.lock().unwrap().retain(|it| it.bytes.start != start);
    }
}

impl Registrar for Gpu {
    type Registration = <Mock as Registrar>::Registration;
    type Error = MockError;

    fn register(&self, _: Range<usize>, _: Access) -> Result<Self::Registration, MockError> {
        panic!("device memory was registered as the host's");
    }

    fn is_out_of_locked_memory(&self, error: &MockError) -> bool {
        self.card.is_out_of_locked_memory(error)
    }
}

impl DeviceRegistrar for Gpu {
    fn allocation_at(&self, address: usize) -> Option<Allocation> {
        self.questions.fetch_add(1, SeqCst);
        self.allocations.lock().unwrap().iter().find(|it| it.bytes.contains(&address)).cloned()
    }

    fn register_device(
        &self,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Self::Registration, MockError> {
        self.card.register(bytes, access)
    }
}

/// With allocations of a mebibyte each, side by side.
fn cache_with(count: usize) -> DeviceCache<Gpu> {
    let cache = DeviceCache::new(Gpu::default(), 100);
    (0..count).for_each(|number| cache.registrar().allocate(mebibytes(number..number + 1)));
    cache
}

fn mebibytes(numbers: Range<usize>) -> Range<usize> {
    BASE + numbers.start * MIB..BASE + numbers.end * MIB
}

/// Which registration serves `bytes`.
fn served_by(cache: &DeviceCache<Gpu>, bytes: Range<usize>) -> usize {
    let handle = cache.get(bytes.start, bytes.len(), READ).unwrap();
    assert!(handle.pages.start <= bytes.start && bytes.end <= handle.pages.end);
    handle.serial
}

fn an_address_that_was_freed_and_allocated_again_misses() -> Outcome {
    let cache = cache_with(1);
    let (gpu, first) = (cache.registrar(), served_by(&cache, mebibytes(0..1)));
    gpu.free(BASE);
    gpu.allocate(mebibytes(0..1));
    assert_ne!(served_by(&cache, mebibytes(0..1)), first);
    let stats = cache.stats();
    assert_eq!((stats.hits, stats.misses, stats.invalidations, gpu.card.live()), (0, 2, 1, 1));
    Ok(())
}

fn any_part_of_an_allocation_is_a_hit_that_does_not_allocate() -> Outcome {
    let cache = cache_with(2);
    let first = served_by(&cache, BASE + 5000..BASE + 5001);
    let again = || assert_eq!(served_by(&cache, mebibytes(0..1)), first);
    assert_eq!(allocator_calls(again), 0);
    assert_ne!(served_by(&cache, mebibytes(1..2)), first);
    assert_eq!(cache.stats().bytes, 2 * MIB);
    Ok(())
}

fn neighbours_in_one_page_do_not_stand_for_each_other() -> Outcome {
    let (cache, [low, high]) = (cache_with(0), [BASE..BASE + 512, BASE + 512..BASE + 1024]);
    let gpu = cache.registrar();
    [&low, &high].into_iter().for_each(|bytes| gpu.allocate(bytes.clone()));
    let [of_low, of_high] = [&low, &high].map(|bytes| served_by(&cache, bytes.clone()));
    gpu.free(high.start);
    gpu.allocate(high.clone());
    assert!(![of_low, of_high].contains(&served_by(&cache, high)));
    assert_eq!((served_by(&cache, low), gpu.card.live()), (of_low, 2));
    Ok(())
}

fn a_range_over_several_mappings_dies_with_any_of_them() -> Outcome {
    let (cache, across) = (cache_with(4), BASE + MIB - 1..BASE + 2 * MIB + 1);
    let (gpu, first) = (cache.registrar(), served_by(&cache, across.clone()));
    assert_eq!((served_by(&cache, mebibytes(0..3)), cache.stats().bytes), (first, 3 * MIB));
    gpu.free(BASE + MIB);
    let hole = cache.get(across.start, across.len(), READ).unwrap_err();
    assert!(matches!(hole, DeviceError::NotDeviceMemory { address } if address == BASE + MIB));
    gpu.allocate(mebibytes(1..2));
    let second = served_by(&cache, across);
    assert_ne!(second, first);
    gpu.free(BASE + 2 * MIB);
    assert_ne!(served_by(&cache, mebibytes(0..1)), second);
    assert_eq!(gpu.card.live(), 1);
    Ok(())
}

fn dead_regions_go_without_being_asked_for() -> Outcome {
    let cache = cache_with(0);
    let gpu = cache.registrar();
    for bytes in (0..300).map(|number| mebibytes(number..number + 1)) {
        gpu.allocate(bytes.clone());
        served_by(&cache, bytes.clone());
        gpu.free(bytes.start);
        assert_eq!(gpu.card.live(), 1);
    }
    cache.drop_stale();
    assert_eq!((gpu.card.live(), cache.stats().evictions), (0, 0));
    Ok(())
}

fn a_small_window_takes_the_request_alone_and_evicts_the_unused() -> Outcome {
    let cache = cache_with(3);
    let gpu = cache.registrar();
    gpu.card.limit_locked_bytes(2 * MIB);
    let held = cache.get(BASE, MIB, READ).unwrap();
    served_by(&cache, mebibytes(1..2));
    served_by(&cache, mebibytes(2..3));
    assert_eq!((served_by(&cache, mebibytes(0..1)), cache.stats().evictions), (held.serial, 1));

    gpu.allocate(mebibytes(10..20));
    assert_eq!(served_by(&cache, mebibytes(12..13)), served_by(&cache, mebibytes(12..13)));
    let too_much = cache.get(BASE + 10 * MIB, 2 * MIB, READ).unwrap_err();
    assert!(matches!(too_much, DeviceError::Registrar(MockError::OutOfLockedMemory)));
    Ok(())
}

fn rights_grow_and_do_not_take_turns() -> Outcome {
    let cache = cache_with(1);
    for rights in [Access::REMOTE_READ, Access::LOCAL_WRITE].repeat(3) {
        assert!(cache.get(BASE, 1, rights).unwrap().access.contains(rights));
    }
    assert_eq!((cache.registrar().card.made(), cache.registrar().card.live()), (2, 1));
    Ok(())
}

fn a_lease_asks_nothing_and_ends_with_its_last_holder() -> Outcome {
    let cache = cache_with(3);
    let register = |bytes, access| cache.registrar().register_device(bytes, access);
    let vouch = |bytes: Range<usize>| -> Lease {
        // SAFETY: this test frees nothing.
        unsafe { cache.vouch(bytes.start, bytes.len(), READ, register) }.unwrap()
    };
    let [first, second, inner] = [0..3, 0..3, 1..2].map(|numbers| vouch(mebibytes(numbers)));
    let (gpu, leased) = (cache.registrar(), served_by(&cache, mebibytes(2..3)));
    drop((first, inner));
    assert_eq!(served_by(&cache, mebibytes(1..2)), leased);
    assert_eq!((gpu.questions.load(SeqCst), gpu.card.made(), gpu.card.live()), (0, 2, 1));
    drop(second);
    assert_eq!(gpu.card.live(), 0);
    assert_ne!(served_by(&cache, mebibytes(2..3)), leased);
    Ok(())
}

fn what_is_no_device_memory_is_refused() -> Outcome {
    let cache = cache_with(1);
    for (address, len) in [(BASE, 0), (BASE, usize::MAX), (BASE - 1, 2), (BASE, MIB + 1)] {
        assert!(cache.get(address, len, READ).is_err(), "{len} bytes at {address:#x}");
    }
    assert_eq!(cache.registrar().card.made(), 0);
    Ok(())
}
