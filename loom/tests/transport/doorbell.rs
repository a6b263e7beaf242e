//! A side that has found nothing to do after arming its doorbell is rung. Each model runs with and without `membarrier`.

use std::model::{check, use_membarrier};
use std::thread;

use crate::rail::Rail;
use crate::side::{SHORT, Side, pair};

fn both_ways(model: fn([Side; 2])) {
    check(5, move || model(pair(false)));
    check(5, move || {
        use_membarrier();
        model(pair(true));
    });
}

/// As the engine does it.
fn would_sleep(side: &mut Side) -> bool {
    side.shm.arm();
    !side.poll()
}

#[test]
fn a_message_wakes_its_reader() {
    both_ways(|[mut reader, mut writer]| {
        let writer = thread::spawn(move || {
            writer.send(SHORT);
            writer
        });
        // The second time, the flag may still be set from the first.
        let sleeps =
            would_sleep(&mut reader) && !reader.has_been_rung() && would_sleep(&mut reader);
        let _open = writer.join().unwrap();
        assert!(!sleeps || reader.has_been_rung(), "the reader sleeps for ever");
    });
}

#[test]
fn room_wakes_a_writer() {
    both_ways(|[mut reader, mut writer]| {
        while writer.try_send(SHORT) {}
        let reader = thread::spawn(move || {
            assert!(reader.poll());
            reader
        });
        let sleeps = would_sleep(&mut writer);
        let _open = reader.join().unwrap();
        assert!(!sleeps || writer.has_been_rung(), "the writer sleeps for ever");
    });
}
