//! The longest messages, and the fewest cores.

use std::time::Duration;

use fishplate::Op;

use crate::common::data::{AnyBuffer, GUARD, MIB, Memory, assert_pattern, assert_untouched, fill};
use crate::common::usage::processor_time;
use crate::common::{Job, Rail};

/// Saves a million page faults, where the kernel takes the hint.
fn prefer_huge_pages(buffer: &mut [u8]) {
    let skipped = buffer.as_ptr().align_offset(2 * MIB);
    let pages = &mut buffer[skipped..];
    // SAFETY: the advice changes no byte.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
}

/// Lengths that overflow 31 and 32 bits arrive with every byte right. The jobs take 8 GiB each, so they are
/// one test and run in turn.
#[test]
fn messages_pass_2_and_4_gib() {
    const LENGTHS: [usize; 2] = [(2 << 30) + 100, (4 << 30) + 1];
    for (rail, memory) in
        [(Rail::Shm, Memory::Plain), (Rail::Shm, Memory::Shared), (Rail::Tcp, Memory::Plain)]
    {
        Job::new(rail, 2).time_limit(Duration::from_secs(600)).run(|rank| {
            let (group, capacity) = (rank.join(), LENGTHS[1] + 64);
            let mut buffer = match memory {
                Memory::Plain => AnyBuffer::Plain(vec![0; capacity]),
                Memory::Shared => AnyBuffer::Shared(group.alloc(capacity).unwrap()),
            };
            prefer_huge_pages(&mut buffer);
            for (seed, bytes) in (0..).zip(LENGTHS) {
                if rank.number == 0 {
                    fill(&mut buffer[..bytes], seed);
                    group.send(&buffer[..bytes], 1, 0).unwrap();
                } else {
                    buffer[bytes..bytes + 64].fill(GUARD);
                    assert_eq!(group.recv(&mut buffer, 0, 0).unwrap().bytes, bytes);
                    assert_pattern(&buffer[..bytes], seed);
                    assert_untouched(&buffer[bytes..bytes + 64]);
                }
            }
        });
    }
}

/// Ranks that spun would each burn a time slice in every allreduce. The bound is on processor time, which
/// other tests on the same core do not change.
#[test]
fn eight_ranks_on_one_core_do_not_spin() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let core = (0..).find(|core| allowed.is_set(*core)).unwrap().to_string();
    for rail in [Rail::Chosen, Rail::Tcp, Rail::TcpWithoutUring] {
        Job::new(rail, 8).wrapped_in(&["taskset", "--cpu-list", &core]).run(|rank| {
            let (group, before) = (rank.join(), processor_time());
            for round in 0..1000 {
                let mut data = [round + rank.number; 4];
                group.allreduce(&mut data, Op::Sum).unwrap();
                assert_eq!(data, [8 * round + 28; 4]);
            }
            let used = processor_time() - before;
            assert!(used < Duration::from_secs(5) / 8, "this rank alone took {used:?}");
        });
    }
}
