//! Forked children, and the life of the reader thread.

use std::io::{Read, Write};

use crate::support::*;

crate::tests![
    a_child_starts_over,
    a_child_of_a_raw_clone_starts_over,
    a_child_does_not_hold_up_its_parent,
    the_reader_blocks_signals_and_stops_with_the_last_cache,
];

/// Inherited registrations must be neither used nor deregistered.
fn a_child_starts_over() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(2));
    // SAFETY: page 1 outlives the lease.
    let _lease = unsafe { cache.vouch(pages.at(1..2)) };
    let inherited = [pages.at(0..1), pages.at(1..2)].map(|bytes| serial(&cache, bytes));
    let mut held = Some(get(&cache, pages.at(0..1), READ));
    in_child(|| {
        drop(held.take());
        assert_eq!([serial(&cache, pages.at(1..2)), serial(&cache, pages.at(0..1))], [2, 3]);
        assert_eq!(cache.registrar().live(), 4);
        assert!(is_kept(&cache, pages.at(0..1)));
        pages.replace(0..1);
        assert_eq!(serial(&cache, pages.at(0..1)), 4);
        in_child(|| {
            assert_eq!(serial(&cache, pages.at(0..1)), 5);
            Ok(())
        })
    })?;
    assert_eq!([pages.at(0..1), pages.at(1..2)].map(|bytes| serial(&cache, bytes)), inherited);
    pages.replace(0..1);
    assert_eq!(serial(&cache, pages.at(0..1)), 2);
    Ok(())
}

/// No fork handler runs here.
fn a_child_of_a_raw_clone_starts_over() -> Outcome {
    let (cache, pages) = (watching_cache()?, Pages::new(1));
    // SAFETY: the page outlives the lease.
    let _lease = unsafe { cache.vouch(pages.all()) };
    let inherited = serial(&cache, pages.all());
    // SAFETY: this is a fork while no other thread holds a lock, and the child exits at once.
    unsafe {
        match libc::syscall(libc::SYS_clone, libc::SIGCHLD as usize, 0usize, 0usize, 0usize, 0usize)
        {
            0 => libc::_exit((serial(&cache, pages.all()) == inherited).into()),
            child => wait_for(child as libc::pid_t),
        }
    }
}

/// The child keeps the userfaultfd open after the parent's reader has gone. A watch left behind,
/// even one that `mremap` has moved, would hang the parent's unmap.
fn a_child_does_not_hold_up_its_parent() -> Outcome {
    let (cache, pages, elsewhere) = (watching_cache()?, Pages::new(2), Pages::new(1));
    assert!(is_kept(&cache, pages.all()));
    let (mut released, mut release) = std::io::pipe().unwrap();
    let child = spawn_child(|| {
        released.read_exact(&mut [0]).unwrap();
        Ok(())
    });
    let ((from, len), (to, _)) = (pages.raw(1..2), elsewhere.raw(0..1));
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: both ranges are ours.
    assert_eq!(unsafe { libc::mremap(from, len, len, flags, to) }, to);
    pages.refill(1..2);
    drop(cache);
    drop((pages, elsewhere));
    release.write_all(&[0]).unwrap();
    wait_for(child)
}

fn the_reader_blocks_signals_and_stops_with_the_last_cache() -> Outcome {
    let blocked_signals = |task: &str| {
        let status = std::fs::read_to_string(format!("/proc/{task}/status")).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap()
    };
    let ours = blocked_signals("thread-self");
    let caches = (watching_cache()?, watching_cache()?);
    assert_eq!(blocked_signals("thread-self"), ours);
    let readers = blocked_signals(&format!("self/task/{}", reader_thread().unwrap()));
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGCHLD, libc::SIGUSR1, libc::SIGALRM] {
        assert_ne!(readers & 1 << (signal - 1), 0);
    }
    drop(caches);
    // A joined thread can stay listed for a moment.
    while reader_thread().is_some() {
        std::thread::yield_now();
    }
    Ok(())
}
