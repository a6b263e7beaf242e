//! How much a mismatch tells about the other rank's call.

use fishplate::{Group, Reducer, Result};

use crate::common::Rail;
use crate::common::reference::Mergeable;
use crate::common::scenarios::faults::check_disagreements;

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

/// One rank's element is too large for the board, so it sends messages while the other waits there.
#[test]
fn reducers_of_different_sizes_do_not_hang() {
    fn reduce<const BYTES: usize>(group: &Group) -> Result<()> {
        group.allreduce(&mut [[0; BYTES]], &Reducer::new(<[u8; BYTES]>::merge))
    }
    check_disagreements(
        Rail::Shm,
        &[(|group, own| [reduce::<12>, reduce::<300_000>][own](group), &[])],
    );
}
