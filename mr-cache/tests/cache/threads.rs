//! Look-ups that race with unmaps, evictions and each other.

use std::io::{Read, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Barrier, mpsc};
use std::thread::{self, yield_now};

use fishplate_mr_cache::{Access, Cache, Config};

use crate::support::*;

crate::tests![
    hits_are_all_counted,
    the_unmapper_reuses_the_address,
    a_third_thread_reuses_the_address_before_the_event_is_read,
    reuse_of_an_address_races_with_munmap,
    reuse_races_with_two_changes_at_once,
    hits_race_with_eviction,
    a_slow_registration_does_not_hold_up_hits_or_unmaps,
];

fn on_four_threads(work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| (0..4).for_each(|index| drop(scope.spawn(move || work(index)))));
}

fn hits_are_all_counted() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(1));
    on_four_threads(|_| (0..50_000).for_each(|_| assert_eq!(serial(&cache, pages.all()), 0)));
    assert_eq!((cache.stats().hits, cache.stats().misses), (199_999, 1));
    Ok(())
}

fn the_unmapper_reuses_the_address() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(4));
    on_four_threads(|own| {
        for _ in 0..500 {
            let before = serial(&cache, pages.at(own..own + 1));
            pages.replace(own..own + 1);
            assert_ne!(serial(&cache, pages.at(own..own + 1)), before);
        }
    });
    Ok(())
}

fn is_in_state(thread: &AtomicI32, state: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/self/task/{}/stat", thread.load(SeqCst)));
    stat.is_ok_and(|stat| stat.contains(&format!(") {state} ")))
}

/// A child stops the reader with ptrace, which leaves the unmapper waiting with its event queued.
fn a_third_thread_reuses_the_address_before_the_event_is_read() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(1));
    let before = serial(&cache, pages.all());

    let reader = reader_thread().unwrap();
    let (mut orders, mut order) = std::io::pipe().unwrap();
    let (mut reports, mut report) = std::io::pipe().unwrap();
    let tracer = spawn_child(move || {
        orders.read_exact(&mut [0]).unwrap();
        // SAFETY: these calls touch no memory of ours.
        let stopped = unsafe {
            libc::ptrace(libc::PTRACE_SEIZE, reader, 0usize, 0usize) == 0
                && libc::ptrace(libc::PTRACE_INTERRUPT, reader, 0usize, 0usize) == 0
                && libc::waitpid(reader, std::ptr::null_mut(), libc::__WALL) == reader
        };
        require(stopped, "ptrace")?;
        report.write_all(&[0]).unwrap();
        orders.read_exact(&mut [0]).unwrap();
        Ok(())
    });
    // SAFETY: this only tells Yama, where there is one, to allow our child.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, tracer as libc::c_ulong) };
    order.write_all(&[0]).unwrap();
    if reports.read_exact(&mut [0]).is_err() {
        return wait_for(tracer);
    }

    let [unmapper, third] = [0, 0].map(AtomicI32::new);
    let announce = |id: &AtomicI32| id.store(rustix::thread::gettid().as_raw_pid(), SeqCst);
    let go = Barrier::new(2);
    let after = thread::scope(|scope| {
        // Both threads start before the gap opens, so that no new stack lands in it.
        let looker = scope.spawn(|| {
            go.wait();
            pages.refill(0..1);
            announce(&third);
            serial(&cache, pages.all())
        });
        scope.spawn(|| {
            announce(&unmapper);
            pages.unmap(0..1);
        });
        let is_waiting_for_reader = || {
            let path = format!("/proc/self/task/{}/wchan", unmapper.load(SeqCst));
            match std::fs::read_to_string(path) {
                Ok(function) if function != "0" => function.starts_with("userfaultfd"),
                // A kernel without symbols.
                _ => is_in_state(&unmapper, "D"),
            }
        };
        while !is_waiting_for_reader() {
            yield_now();
        }
        go.wait();
        while !looker.is_finished() && !is_in_state(&third, "S") {
            yield_now();
        }
        order.write_all(&[0]).unwrap();
        looker.join().unwrap()
    });
    wait_for(tracer)?;
    assert_ne!(after, before);
    Ok(())
}

/// Maps the address the moment that it is free, which is often before the event is queued.
fn race_with_munmap(cache: &Cache<Mock>, pages: &Pages, uses_per_buffer: usize) {
    let (unmap, orders) = mpsc::sync_channel(1);
    thread::scope(|scope| {
        scope.spawn(move || orders.iter().for_each(|()| pages.unmap(0..1)));
        for round in 0..300 {
            (0..uses_per_buffer).for_each(|_| _ = serial(cache, pages.all()));
            let made_before = cache.registrar().made();
            unmap.send(()).unwrap();
            for attempt in 0.. {
                match pages.try_refill(0..1) {
                    true => break,
                    false if attempt > 1000 => yield_now(),
                    false => {}
                }
            }
            assert!(serial(cache, pages.all()) >= made_before, "a stale hit in round {round}");
        }
        drop(unmap);
    });
}

fn reuse_of_an_address_races_with_munmap() -> Outcome {
    let cache = watching_cache()?;
    race_with_munmap(&cache, &Pages::new(1), 300);
    assert!(cache.stats().hits > 0);
    Ok(())
}

/// The end of one change must not hide an unmap that is still under way.
fn reuse_races_with_two_changes_at_once() -> Outcome {
    let (cache, pages, other) = (watching_cache()?, Pages::new(1), Pages::new(1));
    serial(&cache, other.all());
    thread::scope(|scope| {
        let racer = scope.spawn(|| race_with_munmap(&cache, &pages, 2));
        while !racer.is_finished() {
            other.advise(0..1, libc::MADV_DONTNEED);
        }
    });
    Ok(())
}

/// Slots and table nodes are reused all the time. `get` checks what each handle covers.
fn hits_race_with_eviction() -> Outcome {
    const STRIDE: usize = 64 << 20;
    let cache = Cache::with_config(Mock::default(), Config { regions_max: 6, ..unlimited() });
    // SAFETY: the mock never touches memory.
    let lease = unsafe { cache.vouch(0..8 * STRIDE) };
    on_four_threads(|thread| {
        for step in 0..30_000usize {
            let address = (step * step / 7 + thread) % 8 * STRIDE;
            get(&cache, address..address + 1, READ);
        }
    });
    let stats = cache.stats();
    assert_eq!(stats.hits + stats.misses, 120_000);
    assert_eq!(cache.registrar().live(), stats.regions);
    drop(lease);
    assert_eq!(cache.registrar().live(), 0);
    Ok(())
}

/// The registrar runs under the cache's lock, and may free memory or wait for a thread that does.
fn a_slow_registration_does_not_hold_up_hits_or_unmaps() -> Outcome {
    struct Stalling {
        armed: AtomicBool,
        gate: Barrier,
    }
    impl fishplate_mr_cache::Registrar for Stalling {
        type Registration = ();
        type Error = ();

        fn register(&self, _: std::ops::Range<usize>, _: Access) -> Result<(), ()> {
            if self.armed.load(SeqCst) {
                self.gate.wait();
                self.gate.wait();
            }
            Ok(())
        }
    }

    let (_watcher, pages) = (watching_cache()?, Pages::new(2));
    let stalling = Stalling { armed: false.into(), gate: Barrier::new(2) };
    let cache = Cache::with_config(stalling, unlimited());
    let use_page = |number| cache.get(pages.at(number..number + 1).start, 1, READ).unwrap();
    use_page(0);
    cache.registrar().armed.store(true, SeqCst);
    thread::scope(|scope| {
        scope.spawn(|| use_page(1));
        cache.registrar().gate.wait();
        use_page(0);
        pages.replace(0..1);
        cache.registrar().gate.wait();
    });
    assert_eq!((cache.stats().hits, cache.stats().invalidations), (1, 1));
    Ok(())
}
