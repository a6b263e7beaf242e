//! Small limits on locked memory, in a process without the capability that lifts them.

use std::fs::File;

use fishplate::{Domain, RegionKey};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, geteuid, setrlimit};

use crate::common::data::{assert_pattern, pattern};
use crate::common::{Job, Rail};

fn limit_locked_memory(bytes: u64) {
    const NOBODY: u32 = 65534;
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
    if geteuid().is_root() {
        // SAFETY: it touches no memory.
        assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
    }
}

#[track_caller]
fn assert_names_limit(error: fishplate::Error, bytes: u64) {
    let text = error.to_string();
    assert!(text.contains("RLIMIT_MEMLOCK") && text.contains(&bytes.to_string()), "{text}");
}

/// Only rank 0 is limited, so the two ends have queues of different sizes.
#[test]
#[ignore = "needs an RDMA device"]
fn with_64_kib_to_lock_64_mib_still_arrive() {
    const LARGE: usize = 64 << 20;
    const REPLY: usize = 1 << 20;
    Job::new(Rail::Verbs, 2).run(|rank| {
        if rank.number == 0 {
            limit_locked_memory(64 << 10);
            let (group, mut buffer) = (rank.join(), vec![0; REPLY]);
            group.send(&pattern(LARGE, 1), 1, 0).unwrap();
            group.recv(&mut buffer, 1, 0).unwrap();
            assert_pattern(&buffer, 2);
            assert_names_limit(group.domain().register(buffer).err().unwrap(), 64 << 10);
        } else {
            let (group, mut buffer) = (rank.join(), vec![0; LARGE]);
            group.recv(&mut buffer, 0, 0).unwrap();
            assert_pattern(&buffer, 1);
            group.send(&pattern(REPLY, 2), 0, 0).unwrap();
        }
    });
}

/// Rank 0 can register neither its region nor the memory of its own reads and writes.
#[test]
#[ignore = "needs an RDMA device"]
fn reads_and_writes_that_cannot_be_registered_go_in_frames() {
    const BYTES: usize = 2 << 20;
    Job::new(Rail::Verbs, 2).run(|rank| {
        if rank.number == 0 {
            limit_locked_memory(256 << 10);
        }
        let (group, mut keys) = (rank.join(), [[0; RegionKey::BYTES]; 2]);
        let region = group.domain().expose(pattern(BYTES, 1)).unwrap();
        group.allgather_into(&region.key().to_bytes(), keys.as_flattened_mut()).unwrap();
        let key = RegionKey::from_bytes(&keys[rank.next() as usize]).unwrap();
        let remote = group.remote(rank.next(), &key).unwrap();
        let (result, found) = remote.start_read(vec![0; BYTES], 0).wait();
        result.map(|()| assert_pattern(&found, 1)).unwrap();
        remote.write(&pattern(BYTES, 2), 0).unwrap();
        group.barrier().unwrap();
        assert_pattern(&region.withdraw(), 2);
        assert!(group.domain().verbs_counters().unwrap().copied_bytes >= 2 * BYTES as u64);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn when_links_use_up_the_limit_the_error_names_it() {
    Job::new(Rail::Verbs, 1).run(|rank| {
        limit_locked_memory(64 << 10);
        let (listener, mut senders) = (rank.domain().listen().unwrap(), Vec::new());
        loop {
            match rank.domain().connect(&listener.handle()).wait() {
                Ok(sender) => senders.push(sender),
                Err(error) => break assert_names_limit(error, 64 << 10),
            }
        }
        assert!(!senders.is_empty());
    });
}

/// Under such a limit libibverbs would print a warning.
#[test]
#[ignore = "needs an RDMA device"]
fn a_useless_limit_is_named_and_automatic_mode_silently_does_without() {
    Job::new(Rail::Verbs, 1).env("FISHPLATE_LOG", "").run(|_| {
        limit_locked_memory(16 << 10);
        let printed = File::from(memfd_create("printed", MemfdFlags::CLOEXEC).unwrap());
        let standard_error = rustix::io::dup(std::io::stderr()).unwrap();
        redirect_standard_error(&printed);
        let (asked, automatic) = (Domain::from_env(), Domain::new(Default::default()));
        redirect_standard_error(&standard_error);
        assert_names_limit(asked.err().unwrap(), 16 << 10);
        assert_eq!(automatic.unwrap().verbs_counters(), None);
        assert_eq!(printed.metadata().unwrap().len(), 0);
    });
}

fn redirect_standard_error(file: &impl std::os::fd::AsRawFd) {
    // SAFETY: standard error stays open.
    assert!(unsafe { libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO) } >= 0);
}
