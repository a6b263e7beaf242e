//! Messages arrive whole and in order, and no byte is read and written at once. A ring has 8 slots and 256 bytes.

use std::model::{check, read_bytes};
use std::thread;

use crate::Span;
use crate::rail::{Rail, Taken, Token};
use crate::side::{LINE, LONG, SHORT, Side, pair};

/// Runs the side that starts with the right to mail beside the other, once that has sent `waiting`.
fn converse(
    preemptions: usize,
    waiting: &'static [usize],
    first: fn(&mut Side),
    second: fn(&mut Side),
) {
    check(preemptions, move || {
        let [mut one, mut other] = pair(true);
        waiting.iter().for_each(|len| assert!(other.try_send(*len)));
        let other = thread::spawn(move || second(&mut other));
        first(&mut one);
        other.join().unwrap();
    });
}

#[test]
fn slots_are_reused_only_once_read() {
    converse(
        1,
        &[SHORT; 6],
        |side| side.receive_up_to(9),
        |side| (0..3).for_each(|_| side.send(SHORT)),
    );
}

#[test]
fn a_burst_is_read_in_place() {
    let receive = |side: &mut Side| {
        side.inbox.takes_bursts = true;
        side.receive_up_to(9);
    };
    converse(3, &[SHORT; 6], receive, |side| (0..3).for_each(|_| side.send(SHORT)));
}

#[test]
fn a_payload_wraps_around_the_bytes() {
    converse(3, &[LINE, LONG], |side| side.receive_up_to(3), |side| side.send(LONG));
}

#[test]
fn mail_keeps_its_place_among_the_slots() {
    // Its last message may be mail, with slots before and after it.
    let send = |side: &mut Side| {
        side.send(SHORT);
        side.poll();
        side.send(SHORT);
        side.send(SHORT);
        side.receive_up_to(1);
    };
    let receive = |side: &mut Side| {
        side.inbox.takes_one_at_a_time = true;
        side.send(SHORT);
        side.receive_up_to(3);
    };
    converse(3, &[], receive, send);
}

#[test]
fn the_parcel_changes_hands() {
    let ask = |side: &mut Side| {
        side.send(LONG);
        side.receive_up_to(1);
    };
    // It answers as soon as anything has come, which may be half of the parcel.
    let answer = |side: &mut Side| {
        side.poll();
        side.send(LONG);
        side.receive_up_to(1);
    };
    converse(3, &[], ask, answer);
}

#[test]
fn a_blocking_receive_takes_mail_and_slots() {
    let ask = |side: &mut Side| {
        side.send(SHORT);
        side.send(LINE);
        side.await_up_to(1);
        side.send(SHORT);
    };
    let answer = |side: &mut Side| {
        side.await_up_to(2);
        side.send(SHORT);
        side.await_up_to(3);
    };
    converse(3, &[], ask, answer);
}

#[test]
fn a_write_in_place_lands_before_the_mail_that_follows() {
    check(4, || {
        let [mut writer, mut reader] = pair(true);
        let target = reader.shm.heap().alloc(LINE, |_| None).unwrap();
        let key = reader.shm.share(reader.link, target).unwrap();
        let writer = thread::spawn(move || {
            let source = Span::of(&[7u8; LINE]);
            // SAFETY: the source is static.
            let taken = unsafe { writer.shm.write(writer.link, source, source, key, 0, Token(0)) };
            assert_eq!(taken, Some(Taken::Done));
            writer.send(SHORT);
        });
        reader.await_up_to(1);
        assert_eq!(reader.inbox.written_bytes, LINE);
        // SAFETY: the target is mapped.
        assert_eq!(unsafe { read_bytes(target.at, LINE) }, [7; LINE]);
        writer.join().unwrap();
    });
}
