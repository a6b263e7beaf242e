//! Traffic between all kinds of memory, which every rail must get right.

use std::time::Duration;

use fishplate::{BatchEntry, ErrorKind, Group, Notice, RegionKey};

use super::{Gpu, Kind, Place};
use crate::common::data::{GUARD, Random, assert_pattern, assert_untouched, pattern};

struct Message {
    from: u32,
    to: u32,
    tag: u64,
    len: usize,
    capacity: usize,
    kinds: [Kind; 2],
    seed: u64,
}

/// All ranks draw the same messages of less than `1 << bits` bytes, also to themselves, and start theirs at once.
/// Few tags are used, so that the order of matching counts. Streams are busy now and then.
pub fn random_messages(group: &Group, gpu: &Gpu, seed: u64, count: usize, bits: usize) {
    let (mut random, mut own) = (Random(seed), Random(seed ^ u64::from(group.rank() + 1) << 32));
    let messages = Vec::from_iter((0..count as u64).map(|number| {
        let [from, to] = [(); 2].map(|()| random.below(group.size() as usize) as u32);
        let (len, other) = (random.length(bits), random.length(bits));
        let capacity = if random.one_in(4) { other } else { len };
        let kinds = [(); 2].map(|()| random.pick(&Kind::ALL));
        Message {
            from,
            to,
            tag: 100 + random.below(3) as u64,
            len,
            capacity,
            kinds,
            seed: seed ^ number,
        }
    }));
    let mut unsent = Vec::from_iter(
        messages
            .iter()
            .rev()
            .filter(|it| it.from == group.rank())
            .map(|it| (it, Place::new(gpu, group, it.kinds[0], &pattern(it.len, it.seed)))),
    );
    let mut unposted = Vec::from_iter(
        messages
            .iter()
            .rev()
            .filter(|it| it.to == group.rank())
            .map(|it| (it, Place::blank(gpu, group, it.kinds[1], it.capacity))),
    );
    group.barrier().unwrap();
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    while unsent.len() + unposted.len() > 0 {
        if own.one_in(8) {
            gpu.delay(Duration::from_micros(own.below(3000) as u64));
        }
        own.pause_one_in(8);
        if own.one_in(2) {
            sends.extend(unsent.pop().map(|(it, place)| place.start_send(it.to, it.tag)));
        } else {
            receives.extend(
                unposted.pop().map(|(it, place)| (it, place.start_recv(Some(it.from), it.tag))),
            );
        }
    }
    for (Message { from, len, capacity, kinds, seed, .. }, receive) in own.shuffled(receives) {
        println!("{len} bytes from rank {from} into {capacity}, {kinds:?}");
        let ((result, place), kept) = (receive.wait(), *len.min(capacity));
        let received = result.as_ref().map_or_else(|error| error.received(), |it| Some(*it));
        assert_eq!(received.map(|it| (it.bytes, it.from)), Some((kept, *from)), "{result:?}");
        assert_eq!(
            result.err().map(|it| it.kind()),
            (len > capacity).then_some(ErrorKind::Truncated)
        );
        let bytes = place.bytes();
        assert_pattern(&bytes[..kept], *seed);
        assert_untouched(&bytes[kept..]);
    }
    sends.into_iter().for_each(|send| send.wait().0.unwrap());
}

/// Entries that take `len` bytes in pieces of any length, and put them in another order.
fn scattered(random: &mut Random, len: usize) -> Vec<BatchEntry> {
    let mut cuts = Vec::from_iter((0..random.length(7)).map(|_| random.below(len + 1)));
    cuts.extend([0, len]);
    cuts.sort();
    let mut remote_end = 0;
    Vec::from_iter(random.shuffled(cuts.windows(2)).into_iter().map(|cut| {
        remote_end += cut[1] - cut[0];
        BatchEntry {
            local_offset: cut[0],
            remote_offset: remote_end - (cut[1] - cut[0]),
            len: cut[1] - cut[0],
        }
    }))
}

/// Rank 0 writes a batch into a region of rank 1, which checks it on the notice. Rank 0 then reads it back.
pub fn write_and_read_back(
    group: &Group,
    gpu: &Gpu,
    [local, exposed]: [Kind; 2],
    len: usize,
    seed: u64,
) {
    const TAG: u64 = 200;
    println!("{len} bytes between {local:?} and a region that is {exposed:?}");
    let (data, entries) = (pattern(len, seed), scattered(&mut Random(seed), len));
    let notice = Some(Notice { tag: TAG, value: seed });
    if group.rank() == 0 {
        let mut key = [0; RegionKey::BYTES];
        group.recv(&mut key, 1, TAG).unwrap();
        let region = group.remote(1, &RegionKey::from_bytes(&key).unwrap()).unwrap();
        Place::new(gpu, group, local, &data).write(&region, &entries, notice).unwrap();
        let mut copy = Place::blank(gpu, group, local, len);
        copy.read(&region, &entries, notice).unwrap();
        assert_pattern(&copy.bytes(), seed);
    } else if group.rank() == 1 {
        let (mut region, mut expected) = (Place::blank(gpu, group, exposed, len), vec![GUARD; len]);
        for BatchEntry { local_offset, remote_offset, len } in entries {
            expected[remote_offset..][..len].copy_from_slice(&data[local_offset..][..len]);
        }
        region.expose(|key, region| {
            group.send(&key.to_bytes(), 0, TAG).unwrap();
            for _ in ["written", "read"] {
                let mut value = [0u64];
                group.recv(&mut value, 0, TAG).unwrap();
                assert!(value == [seed] && region.bytes() == expected);
            }
        });
    }
}
