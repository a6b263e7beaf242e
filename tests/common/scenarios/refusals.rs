//! How reads and writes end early: refused, withdrawn, cancelled, or without their peer.

use std::time::{Duration, Instant};

use fishplate::{BatchEntry, ErrorKind, Notice, Region, RegionKey};

use crate::common::data::{GUARD, KIB, MIB, Memory, assert_pattern, assert_untouched, pattern};
use crate::common::errors::assert_names;
use crate::common::regions::{End, run_pair};
use crate::common::{Rail, sleep_until};

fn await_first_write<B>(region: &Region<B>) {
    let mut first = [GUARD];
    sleep_until(|| region.copy_out(0, &mut first).is_ok() && first != [GUARD]);
}

/// Each bad batch starts with an entry that would be fine, and runs beside a good read. A key that claims too much
/// passes the initiator's checks, so that the owner's are tested.
pub fn a_refusal_touches_nothing_and_spares_the_rest(rail: Rail) {
    const BYTES: usize = 400 * KIB;
    let own = |end: &End| {
        for memory in Memory::ALL {
            // The same memory is exposed again, so only the key tells the two regions apart.
            let old = end.domain.expose(memory.buffer::<u8>(&end.domain, BYTES)).unwrap();
            let old_key = old.key();
            let region = end.domain.expose(old.withdraw()).unwrap();
            let good = end.domain.expose(memory.pattern(&end.domain, BYTES, 1)).unwrap();
            let stranger = end.rank.domain().expose(vec![0u8; BYTES]).unwrap().key();
            [old_key, region.key(), good.key(), stranger].into_iter().for_each(|key| end.give(key));
            let mut value = [0u64];
            end.receiver.recv(&mut value, 1).unwrap();
            assert_eq!(value, [0], "a refused batch has sent its notice");
            assert_untouched(&region.withdraw());
        }
        assert_eq!(end.failovers(), 0);
    };
    run_pair(rail, own, |end| {
        for _ in Memory::ALL {
            let [old, key, good, stranger]: [RegionKey; 4] = std::array::from_fn(|_| end.take());
            for len in [8, BYTES / 2] {
                for (key, remote_offset, word) in [
                    (key, BYTES - len + 1, "outside the region of"),
                    (key, usize::MAX, "outside the region of"),
                    (key.claiming(2 * BYTES), BYTES - len + 1, "region"),
                    (old, 0, "withdrawn"),
                    (stranger, 0, "another process"),
                ] {
                    let fine = BatchEntry { local_offset: len, remote_offset: 0, len };
                    let entries = [fine, BatchEntry { local_offset: 0, remote_offset, len }];
                    let (remote, notice) =
                        (end.sender.remote(&key), Some(Notice { tag: 1, value: 1 }));
                    let write = remote.start_write_batch(pattern(BYTES, 2), &entries, notice);
                    let beside = end.sender.remote(&good).start_read(vec![0u8; BYTES], 0);
                    let mut buffer = vec![GUARD; BYTES];
                    for result in [remote.read_batch(&mut buffer, &entries, notice), write.wait().0]
                    {
                        assert_names(&result.unwrap_err(), ErrorKind::Denied, &["refused", word]);
                    }
                    assert_untouched(&buffer);
                    let (result, found) = beside.wait();
                    result.map(|()| assert_pattern(&found, 1)).unwrap();
                }
            }
            let beyond = [BatchEntry { local_offset: 1, remote_offset: 0, len: 8 }];
            let error =
                end.sender.remote(&key).write_batch(&[0u8; 8][..], &beyond, None).unwrap_err();
            assert_names(&error, ErrorKind::InvalidArgument, &["local"]);
            let error = end.sender.remote(&old).write::<u8>(&[], 0).unwrap_err();
            assert_names(&error, ErrorKind::Denied, &["withdrawn"]);
            end.sender.send(&[0u64], 1).unwrap();
        }
        assert_eq!(end.failovers(), 0);
    });
}

/// The initiator writes and reads until it is refused. The owner takes its memory back in the midst of that, which
/// `withdraw` does, and neither side then sees what the other puts there.
fn race_withdrawal(rail: Rail, reads: bool, withdraw: impl Fn(&End, &mut dyn FnMut())) {
    let bytes = rail.scaled(24 * MIB);
    // A stopped reader may be disconnected, so that case has a job for each kind of memory.
    for memory in Memory::ALL {
        let own = |end: &End| {
            let region = end.domain.expose(memory.buffer::<u8>(&end.domain, bytes)).unwrap();
            end.give(region.key());
            await_first_write(&region);
            end.rank.board.await_count(0, 1);
            let (mut region, mut buffer) = (Some(region), None);
            withdraw(end, &mut || buffer.insert(region.take().unwrap().withdraw()).fill(GUARD));
            end.rank.meet();
            assert_untouched(&buffer.unwrap());
        };
        run_pair(rail, own, |end| {
            let (remote, mut data) = (end.sender.remote(&end.take()), vec![1u8; bytes]);
            remote.write(&data, 0).unwrap();
            let error = std::iter::repeat_with(|| {
                end.rank.board.raise(0);
                if reads { remote.read(&mut data, 0) } else { remote.write(&data, 0) }
            })
            .find_map(Result::err)
            .unwrap();
            if !(reads && error.kind() == ErrorKind::PeerFailed) {
                assert_names(&error, ErrorKind::Denied, &["withdrawn"]);
                assert!(!data.contains(&GUARD));
            }
            end.rank.meet();
        });
    }
}

pub fn withdrawing_ends_a_stream_of_reads_or_writes(rail: Rail) {
    for reads in [false, true] {
        race_withdrawal(rail, reads, |_, withdraw| withdraw());
    }
}

/// The peer is most likely stopped within a copy, or with answers on their way to it.
pub fn withdrawing_does_not_wait_for_a_stopped_peer(rail: Rail) {
    for reads in [false, true] {
        race_withdrawal(rail, reads, |end, withdraw| {
            let start = Instant::now();
            end.with_other_stopped(withdraw);
            assert!(start.elapsed() < Duration::from_secs(15));
        });
    }
}

/// Once a cancelled request has ended, both sides reuse their memory. A try that comes too late is repeated.
pub fn nothing_lands_after_a_cancellation(rail: Rail) {
    const NOTICE: Notice = Notice { tag: 1, value: u64::MAX };
    let bytes = if rail.is_emulated() { 4 * MIB } else { 48 * MIB };
    let own = |end: &End| {
        let mut region = end.domain.expose(vec![0u8; bytes]).unwrap();
        let (mut found, mut value) = (vec![GUARD; bytes], [0u64]);
        end.give(region.key());
        end.rank.meet();
        region.copy_in(0, &found).unwrap();
        end.rank.meet();
        let notices =
            (0..).find(|_| end.receiver.recv(&mut value, 1).is_err() || value != [NOTICE.value]);
        assert_eq!(notices, Some(value[0]), "a cancelled batch has sent its notice");
        region.copy_out(0, &mut found).unwrap();
        assert_untouched(&found);
    };
    run_pair(rail, own, |end| {
        let remote = end.sender.remote(&end.take());
        let all = [BatchEntry { len: bytes, ..Default::default() }];
        let cancel_write = |successes: u64| {
            let write = remote.start_write_batch(vec![1u8; bytes], &all, Some(NOTICE));
            write.cancel();
            Some((successes, write.wait().0.err()?))
        };
        let (successes, error) = (0..).find_map(cancel_write).unwrap();
        assert_names(&error, ErrorKind::Cancelled, &[]);
        (0..2).for_each(|_| end.rank.meet());
        let read = || remote.start_read(vec![0u8; bytes], 0).with_deadline(Instant::now()).wait();
        let (result, mut buffer) =
            std::iter::repeat_with(read).find(|(result, _)| result.is_err()).unwrap();
        buffer.fill(1);
        assert_names(&result.unwrap_err(), ErrorKind::TimedOut, &["region"]);
        remote.read(&mut [0u8; 8], 0).unwrap();
        assert!(!buffer.contains(&GUARD));
        end.sender.send(&[successes], 1).unwrap();
    });
}

/// Also where the initiator could go on copying by itself.
pub fn a_killed_owner_is_named(rail: Rail) {
    for memory in Memory::ALL {
        let own = |end: &End| {
            let region = end.domain.expose(memory.buffer::<u8>(&end.domain, MIB)).unwrap();
            end.give(region.key());
            await_first_write(&region);
            end.rank.die()
        };
        run_pair(rail, own, |end| {
            let remote = end.sender.remote(&end.take());
            let both = || {
                let read = remote.start_read(vec![0u8; MIB], 0);
                remote.write(&vec![1u8; MIB], 0).and(read.wait().0)
            };
            let error = std::iter::repeat_with(both).find_map(Result::err).unwrap();
            assert_names(&error, ErrorKind::PeerFailed, &["process"]);
        });
    }
}
