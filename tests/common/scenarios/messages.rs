//! Messages arrive whole, whatever their size and wherever they lie.

use crate::common::data::{KIB, MIB, Memory, assert_pattern, assert_untouched};
use crate::common::{Job, Rail};

/// Sizes on both sides of every point at which some rail or protocol changes its way.
pub fn sizes(rail: Rail) -> Vec<usize> {
    let thresholds = [1, 32, 512, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB];
    let thresholds = thresholds.into_iter().filter(|bytes| *bytes <= MIB || !rail.is_emulated());
    thresholds.flat_map(|bytes| [bytes - 1, bytes, bytes + 1]).collect()
}

/// Blocking calls carry every size between every two kinds of memory, and fill no more than the message.
pub fn every_size_arrives_whole(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for [source, target] in Memory::PAIRS {
            for (seed, bytes) in (0..).zip(sizes(rail)) {
                if rank.number == 0 {
                    group.send(&source.pattern(group.domain(), bytes, seed), 1, 7).unwrap();
                } else {
                    let mut buffer = target.buffer(group.domain(), bytes + 100);
                    let received = group.recv(&mut buffer, 0, 7).unwrap();
                    assert_eq!((received.bytes, received.from), (bytes, 0));
                    assert_pattern(&buffer[..bytes], seed);
                    assert_untouched(&buffer[bytes..]);
                }
            }
        }
    });
}
