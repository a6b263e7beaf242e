//! Memory that a peer reaches by itself is taken back safely.

use std::model::{check, let_sleep_take, read_bytes, share_nothing, write_bytes};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::Span;
use crate::rail::Rail;
use crate::rail::shm::{Claim, Visit};
use crate::side::{Side, pair};

const TICKET: u64 = 7 << 16;

/// Exposes a page, which a peer on another thread visits with `copy`.
fn expose_to(copy: impl FnOnce(Span) + 'static) -> (Span, Claim, JoinHandle<Visit>) {
    let [owner, mut peer] = pair(true);
    let region = owner.shm.heap().alloc(8, |_| None).unwrap();
    let claim = Claim::new(owner.shm.heap(), region, TICKET).unwrap().unwrap();
    let gate = claim.gate_offset();
    (region, claim, thread::spawn(move || peer.shm.visit(peer.link, gate, TICKET, copy)))
}

#[test]
fn no_visitor_is_inside_a_withdrawn_region() {
    check(4, || {
        // SAFETY: the region is mapped.
        let (region, claim, visit) = expose_to(|region| unsafe { write_bytes(region.at, &[1]) });
        drop(claim);
        // SAFETY: as above.
        let is_written = unsafe { read_bytes(region.at, 1) } == [1];
        assert_eq!(is_written, visit.join().unwrap() == Visit::Done);
    });
}

/// Here and below, the copy may race by design, so an atomic stands for the bytes.
#[test]
fn a_visitor_that_is_given_up_on_reports_only_what_has_landed() {
    check(4, || {
        let_sleep_take(Duration::from_secs(2));
        let written = Arc::new(AtomicBool::new(false));
        let theirs = written.clone();
        let (_, claim, visit) = expose_to(move |_| theirs.store(true, Relaxed));
        share_nothing();
        drop(claim);
        let is_written = written.load(Relaxed);
        assert!(visit.join().unwrap() != Visit::Done || is_written, "a write is lost");
    });
}

#[test]
fn a_read_of_reused_memory_finds_the_link_closed() {
    check(4, || {
        let [mut lender, reader] = pair(true);
        let reused = Arc::new(AtomicBool::new(false));
        let theirs = reused.clone();
        let lender = thread::spawn(move || {
            lender.shm.close(lender.link);
            theirs.store(true, Relaxed);
        });
        assert!(!reused.load(Relaxed) || reader.shm.check_open(reader.link).is_err());
        lender.join().unwrap();
    });
}
