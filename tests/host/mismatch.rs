//! How much a mismatch tells about the other rank's call.

use crate::common::Rail;
use crate::common::scenarios::collectives::check_mismatches;

fn check_both_counts_show(rail: Rail) {
    check_mismatches(rail, |_, counts| counts.map(|count| format!(" {count} f32")));
}

/// Ranks of one host see each other's whole signatures.
#[test]
fn shm_shows_both_counts() {
    check_both_counts_show(Rail::Shm);
}

/// The same should hold between hosts.
#[test]
#[ignore = "fails: a message carries only a digest of its sender's signature"]
fn tcp_shows_both_counts() {
    check_both_counts_show(Rail::Tcp);
}
