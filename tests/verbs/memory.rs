//! Every kind of memory can be sent and received, and a registration is never stale.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE};

use crate::common::children::fork;
use crate::common::data::pattern;
use crate::pair::Pair;

const BYTES: usize = 256 << 10;

/// `BYTES` from `mmap`.
struct Mapping(*mut u8);

impl Mapping {
    fn new(at: *mut u8, protection: i32, flags: i32, fd: i32) -> Self {
        // SAFETY: the flags replace no mapping.
        let at = unsafe { libc::mmap(at.cast(), BYTES, protection, flags, fd, 0) };
        assert_ne!(at, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
        Self(at.cast())
    }

    fn anonymous() -> Self {
        Self::new(std::ptr::null_mut(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1)
    }

    fn of(file: &File, protection: i32, sharing: i32) -> Self {
        Self::new(std::ptr::null_mut(), protection, sharing, file.as_raw_fd())
    }

    /// Fresh pages at the same address.
    fn mapped_again(self) -> Self {
        let at = self.0;
        drop(self);
        Self::new(at, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1)
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping is ours, and readable.
        unsafe { std::slice::from_raw_parts(self.0, BYTES) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is ours. Tests call this on writable ones only.
        unsafe { std::slice::from_raw_parts_mut(self.0, BYTES) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.0.cast(), BYTES) };
    }
}

/// A file with no name, and a descriptor for it that can only read.
fn file_holding(content: &[u8]) -> (File, File) {
    let path = std::env::temp_dir().join(format!("fishplate-verbs-{}", std::process::id()));
    let mut file = File::create_new(&path).unwrap();
    file.write_all(content).unwrap();
    let read_only = File::open(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    (file, read_only)
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_address_that_was_mapped_again_carries_its_new_bytes() {
    let pair = Pair::new();
    let (mut source, mut target) = (Mapping::anonymous(), Mapping::anonymous());
    for round in 0..4 {
        // The second transfer shows that there is a cached registration to go stale.
        for (seed, registrations) in [(2 * round, 1), (2 * round + 1, 0)] {
            source.bytes_mut().copy_from_slice(&pattern(BYTES, seed));
            let costs = pair.cost(|| pair.transfer(source.bytes(), target.bytes_mut()));
            assert_eq!([costs.0.registrations, costs.1.registrations], [registrations; 2]);
        }
        (source, target) = (source.mapped_again(), target.mapped_again());
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn read_only_memory_can_be_sent() {
    let (pair, content) = (Pair::new(), pattern(BYTES, 1));
    let mut sealed = Mapping::anonymous();
    sealed.bytes_mut().copy_from_slice(&content);
    // SAFETY: the mapping is ours, and only read from here on.
    assert_eq!(unsafe { libc::mprotect(sealed.0.cast(), BYTES, PROT_READ) }, 0);
    let (cost, _) = pair.cost(|| pair.transfer(sealed.bytes(), &mut vec![0; BYTES]));
    assert_eq!([cost.writes, cost.copied_bytes], [1, 0]);

    // Whether these can be pinned depends on the kernel.
    let (_, file) = file_holding(&content);
    for sharing in [MAP_PRIVATE, MAP_SHARED] {
        pair.transfer(Mapping::of(&file, PROT_READ, sharing).bytes(), &mut vec![0; BYTES]);
    }
}

/// Nothing tells the cache that a file has lost its pages.
#[test]
#[ignore = "needs an RDMA device"]
fn a_mapped_file_works_before_and_after_it_is_truncated() {
    let (pair, (file, _)) = (Pair::new(), file_holding(&[0; BYTES]));
    let mut mapping = Mapping::of(&file, PROT_READ | PROT_WRITE, MAP_SHARED);
    for seed in [1, 3] {
        pair.transfer(&pattern(BYTES, seed), mapping.bytes_mut());
        mapping.bytes_mut().copy_from_slice(&pattern(BYTES, seed + 1));
        pair.transfer(mapping.bytes(), &mut vec![0; BYTES]);
        file.set_len(0).unwrap();
        file.set_len(BYTES as u64).unwrap();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn no_part_of_a_registered_buffer_is_registered_again() {
    let pair = Pair::new();
    let source = pair.sending.register(pattern(BYTES, 1)).unwrap();
    let mut target = pair.receiving.register(vec![0u8; BYTES]).unwrap();
    for part in [1..20_000, 100_003..BYTES, 0..BYTES] {
        let costs = pair.cost(|| pair.transfer(&source[part.clone()], &mut target[part]));
        for cost in [costs.0, costs.1] {
            assert_eq!([cost.registrations, cost.cache_hits, cost.copied_bytes], [0, 1, 0]);
        }
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_alloc_buffer_is_registered_once_and_forgotten_when_freed() {
    let pair = Pair::new();
    for seed in 0..3 {
        let mut source = pair.sending.alloc::<u8>(BYTES).unwrap();
        let mut target = pair.receiving.alloc::<u8>(BYTES).unwrap();
        source.copy_from_slice(&pattern(BYTES, seed));
        let costs = pair.cost(|| {
            pair.transfer(&source, &mut target);
            pair.transfer(&source[..50_000], &mut target[7..50_007]);
        });
        for cost in [costs.0, costs.1] {
            assert_eq!([cost.registrations, cost.cache_hits, cost.copied_bytes], [1, 1, 0]);
        }
    }
}

/// The parent writes to its registered pages while a child shares them.
#[test]
#[ignore = "needs an RDMA device"]
fn a_fork_leaves_the_parent_its_registered_pages() {
    let pair = Pair::new();
    let (mut source, mut target) = (pattern(BYTES, 1), vec![0; BYTES]);
    pair.transfer(&source, &mut target);
    let child = fork(|| std::thread::sleep(Duration::from_secs(60)));
    source.copy_from_slice(&pattern(BYTES, 2));
    target.fill(0);
    pair.transfer(&source, &mut target);
    child.kill();
}
