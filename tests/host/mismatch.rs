//! How much a mismatch tells about the other rank's call.

use crate::common::Rail;
use crate::common::scenarios::collectives::check_mismatches;

/// Ranks of one host see each other's whole signatures.
#[test]
fn shm_shows_both_counts() {
    check_mismatches(Rail::Shm, |_, counts| counts.map(|count| format!(" {count} f32")));
}
