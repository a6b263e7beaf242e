//! How much a mismatch tells about the other rank's call.

use crate::common::Rail;
use crate::common::scenarios::collectives::check_mismatches;
use crate::common::scenarios::faults::check_disagreements;

/// Ranks of one host see each other's whole signatures.
#[test]
fn shm_shows_both_counts() {
    check_mismatches(Rail::Shm, |_, counts| counts.map(|count| format!(" {count} f32")));
}

/// Each rank waits for the other to send, so no bytes meet. They see each other's calls all the same.
#[test]
fn shm_shows_ranks_that_only_wait() {
    check_disagreements(
        Rail::Shm,
        &[
            (|group, own| group.broadcast(&mut [0u8; 4], 1 - own as u32), &["root 0", "root 1"]),
            (|group, own| group.gather(&mut vec![0u8; 1 << 20], own as u32), &["root 0", "root 1"]),
        ],
    );
}
