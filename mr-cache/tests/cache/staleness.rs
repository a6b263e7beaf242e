//! Every way for memory to go away, and the memory that cannot be watched.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};

use fishplate_mr_cache::Cache;
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_NONE, PROT_READ};

use crate::support::*;

crate::tests![
    munmap,
    raw_system_call,
    map_fixed,
    mremap_away,
    mremap_onto,
    mremap_shrinking,
    mremap_leaving_the_mapping,
    madvise_dontneed,
    madvise_free,
    brk,
    free,
    a_held_region_is_deregistered_with_its_last_handle,
    every_cache_hears,
    a_cache_that_missed_events_drops_everything,
    watched_memory_does_not_fault,
    other_kinds_of_memory_are_not_kept,
    kinds_are_told_apart_without_procmap_query,
    memory_that_another_library_watches_is_not_kept,
    a_hit_that_cannot_be_confirmed_is_a_miss,
];

/// Caches pages 0..4 and 8..9, lets `change` take page 2 away, and expects only the first region
/// to be lost. It does so twice, since the new pages need a new watch.
fn loses_page_two(change: impl Fn(&Pages) -> Outcome) -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(16));
    let bystander = serial(&cache, pages.at(8..9));
    for round in 1..=2 {
        let before = serial(&cache, pages.at(0..4));
        assert_eq!(serial(&cache, pages.at(2..3)), before);
        change(&pages)?;
        assert_ne!(serial(&cache, pages.at(2..3)), before);
        assert_eq!(serial(&cache, pages.at(8..9)), bystander);
        assert_eq!((cache.stats().invalidations, cache.registrar().live()), (round, 2));
    }
    Ok(())
}

fn munmap() -> Outcome {
    loses_page_two(|pages| {
        pages.unmap(2..3);
        pages.refill(2..3);
        Ok(())
    })
}

fn raw_system_call() -> Outcome {
    loses_page_two(|pages| {
        let (address, len) = pages.raw(2..3);
        // SAFETY: the range is ours.
        assert_eq!(unsafe { libc::syscall(libc::SYS_munmap, address, len) }, 0);
        pages.refill(2..3);
        Ok(())
    })
}

fn map_fixed() -> Outcome {
    loses_page_two(|pages| {
        pages.replace(2..3);
        Ok(())
    })
}

fn mremap_away() -> Outcome {
    loses_page_two(|pages| {
        assert!(pages.move_to(2..3, 12..14, 0));
        pages.refill(2..3);
        Ok(())
    })
}

fn mremap_onto() -> Outcome {
    loses_page_two(|pages| {
        pages.replace(12..13);
        assert!(pages.move_to(12..13, 2..3, 0));
        pages.refill(12..13);
        Ok(())
    })
}

fn mremap_shrinking() -> Outcome {
    loses_page_two(|pages| {
        let (address, len) = pages.raw(1..3);
        // SAFETY: the range is ours.
        assert_eq!(unsafe { libc::mremap(address, len, page(), 0) }, address);
        pages.refill(2..3);
        Ok(())
    })
}

fn mremap_leaving_the_mapping() -> Outcome {
    loses_page_two(|pages| {
        require(pages.move_to(2..3, 12..13, libc::MREMAP_DONTUNMAP), "MREMAP_DONTUNMAP")
    })
}

fn madvise_dontneed() -> Outcome {
    loses_page_two(|pages| {
        pages.advise(2..3, libc::MADV_DONTNEED);
        Ok(())
    })
}

fn madvise_free() -> Outcome {
    loses_page_two(|pages| {
        pages.advise(2..3, libc::MADV_FREE);
        Ok(())
    })
}

/// Runs on a second thread, whose allocations do not move the break.
fn brk() -> Outcome {
    let body = || {
        let cache = watching_cache()?;
        let step = 4 * page() as isize;
        // SAFETY: only what this test adds to the heap is taken off again.
        let move_break = |by| unsafe { libc::sbrk(by) } as usize;
        let old_break = move_break(step);
        require(old_break != usize::MAX, "sbrk")?;
        let inside = old_break + 2 * page()..old_break + 3 * page();
        assert!(is_kept(&cache, inside.clone()));
        let before = serial(&cache, inside.clone());
        move_break(-step);
        assert_eq!(move_break(step), old_break);
        assert_ne!(serial(&cache, inside), before);
        Ok(())
    };
    in_child(|| std::thread::spawn(body).join().unwrap())
}

/// The buffer is larger than any size that malloc keeps for reuse.
fn free() -> Outcome {
    let cache = watching_cache()?;
    for round in 0..3 {
        let buffer = Vec::<u8>::with_capacity(64 << 20);
        let address = buffer.as_ptr() as usize;
        assert_eq!(serial(&cache, address..address + buffer.capacity()), round);
    }
    cache.drop_stale();
    assert_eq!((cache.registrar().live(), cache.stats().invalidations), (0, 3));
    Ok(())
}

fn a_held_region_is_deregistered_with_its_last_handle() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(2));
    let held = get(&cache, pages.all(), READ);
    pages.replace(1..2);
    assert_ne!(serial(&cache, pages.at(1..2)), held.serial);
    assert_eq!(cache.registrar().live(), 2);
    drop(held);
    assert_eq!(cache.registrar().live(), 1);
    Ok(())
}

fn every_cache_hears() -> Outcome {
    let (caches, pages) = ([watching_cache()?, watching_cache()?], Pages::new(1));
    assert!(caches.iter().all(|cache| is_kept(cache, pages.all())));
    pages.replace(0..1);
    assert!(caches.iter().all(|cache| serial(cache, pages.all()) == 1));
    let [first, second] = caches;
    drop(first);
    pages.replace(0..1);
    assert_eq!(serial(&second, pages.all()), 2);
    Ok(())
}

/// The one event that matters is pushed out of the log by others.
fn a_cache_that_missed_events_drops_everything() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(2));
    let before = serial(&cache, pages.at(0..1));
    pages.advise(0..1, libc::MADV_DONTNEED);
    (0..5000).for_each(|_| pages.advise(1..2, libc::MADV_DONTNEED));
    assert_ne!(serial(&cache, pages.at(0..1)), before);
    assert!(is_kept(&cache, pages.at(0..1)));
    Ok(())
}

/// In userfaultfd's other mode, this write would hang and the system call would fail.
fn watched_memory_does_not_fault() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(2));
    assert!(is_kept(&cache, pages.all()));
    pages.advise(0..2, libc::MADV_DONTNEED);
    let (address, len) = pages.raw(0..2);
    // SAFETY: the pages are mapped, and nothing else refers to them.
    let bytes = unsafe { std::slice::from_raw_parts_mut(address.cast::<u8>(), len) };
    let (first, second) = bytes.split_at_mut(page());
    first[0] = 42;
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&first[..1]).unwrap();
    reader.read_exact(&mut second[..1]).unwrap();
    assert_eq!(second[0], 42);
    Ok(())
}

fn assert_only_private_anonymous_is_kept(cache: &Cache<Mock>) {
    // SAFETY: the name is a C string, and the descriptor is new.
    let memfd = unsafe { File::from_raw_fd(libc::memfd_create(c"segment".as_ptr(), 0)) };
    memfd.set_len(page() as u64).unwrap();
    let file = File::open(std::env::current_exe().unwrap()).unwrap();
    for (protection, flags, descriptor) in [
        (PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1),
        (PROT_READ, MAP_SHARED, memfd.as_raw_fd()),
        (PROT_READ, MAP_PRIVATE, memfd.as_raw_fd()),
        (PROT_READ, MAP_SHARED, file.as_raw_fd()),
        (PROT_READ, MAP_PRIVATE, file.as_raw_fd()),
        (PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1),
    ] {
        let pages = Pages::new(3);
        assert!(pages.map(1..2, protection, flags | MAP_FIXED, descriptor));
        let uncached = cache.stats().uncached;
        assert!(!is_kept(cache, pages.at(1..2)));
        assert!(!is_kept(cache, pages.all()));
        assert_eq!((cache.stats().uncached - uncached, cache.registrar().live()), (4, 0));
        assert!(is_kept(cache, pages.at(2..3)));
    }

    let pages = Pages::new(3);
    pages.unmap(1..2);
    assert!(!is_kept(cache, pages.all()), "a gap can be filled without an event");
    assert!(pages.map(1..2, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1));
    assert!(is_kept(cache, pages.all()), "a region may span several mappings");
}

fn other_kinds_of_memory_are_not_kept() -> Outcome {
    assert_only_private_anonymous_is_kept(&watching_cache()?);
    Ok(())
}

fn kinds_are_told_apart_without_procmap_query() -> Outcome {
    const PROCMAP_QUERY: u32 = libc::_IOWR::<[u8; 104]>(b'f' as u32, 17) as u32;
    in_child(|| {
        Filter::UnknownIoctl(PROCMAP_QUERY).install()?;
        other_kinds_of_memory_are_not_kept()
    })
}

/// The other watcher must also survive the end of ours.
fn memory_that_another_library_watches_is_not_kept() -> Outcome {
    use rustix::mm::{UserfaultfdFlags, userfaultfd};
    let (cache, pages) = (watching_cache()?, Pages::new(1));
    let user_mode_only = UserfaultfdFlags::from_bits_retain(1);
    let (api, register) = (libc::_IOWR::<[u64; 3]>(0xAA, 0x3F), libc::_IOWR::<[u64; 4]>(0xAA, 0));
    // SAFETY: the arrays have the layouts of `uffdio_api` and `uffdio_register`, in
    // write-protect mode, and nothing is ever protected.
    let _other = unsafe {
        let other = userfaultfd(user_mode_only).unwrap();
        let mut range = [pages.all().start as u64, page() as u64, 2, 0];
        assert_eq!(libc::ioctl(other.as_raw_fd(), api, [0xAA, 0, 0u64].as_mut_ptr()), 0);
        assert_eq!(libc::ioctl(other.as_raw_fd(), register, range.as_mut_ptr()), 0);
        other
    };
    assert!(!is_kept(&cache, pages.all()));
    drop(cache);
    assert!(!is_kept(&watching_cache()?, pages.all()));
    Ok(())
}

fn a_hit_that_cannot_be_confirmed_is_a_miss() -> Outcome {
    in_child(|| {
        let (cache, pages) = (watching_cache()?, Pages::new(1));
        assert!(is_kept(&cache, pages.all()));
        Filter::Forbid(libc::SYS_ioctl).install()?;
        assert!(!is_kept(&cache, pages.all()));
        Ok(())
    })
}
