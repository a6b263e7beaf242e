//! Messages arrive whole, whatever their size and wherever they lie.

use fishplate::ErrorKind;

use crate::common::data::{KIB, MIB, Memory, Random, assert_pattern, assert_untouched, fill};
use crate::common::{Job, Rail};

/// Sizes on both sides of every point at which some rail or protocol changes its way.
pub fn sizes(rail: Rail) -> Vec<usize> {
    let thresholds = [
        1,
        32,
        512,
        KIB,
        4 * KIB,
        16 * KIB,
        32 * KIB,
        64 * KIB,
        128 * KIB,
        512 * KIB,
        MIB,
        4 * MIB,
    ];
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

/// Every size at once without blocking: first with the receives posted ahead, then with the sends ahead.
pub fn expected_and_unexpected_messages_arrive(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        let (domain, messages) = (group.domain(), || (0..).zip(sizes(rail)));
        for ([source, target], early_rank) in
            Memory::PAIRS.into_iter().flat_map(|pair| [(pair, 1), (pair, 0)])
        {
            let wait_if = |is_my_turn: bool| is_my_turn.then(|| group.barrier().unwrap());
            wait_if(rank.number != early_rank);
            if rank.number == 0 {
                let start =
                    |(tag, bytes)| group.start_send(source.pattern(domain, bytes, tag), 1, tag);
                let sends: Vec<_> = messages().map(start).collect();
                wait_if(rank.number == early_rank);
                for (tag, send) in (0..).zip(sends) {
                    let (result, buffer) = send.wait();
                    result.unwrap();
                    assert_pattern(&buffer, tag);
                }
            } else {
                let start = |(tag, bytes)| {
                    (tag, group.start_recv(target.buffer::<u8>(domain, bytes), 0, tag))
                };
                let receives: Vec<_> =
                    messages().collect::<Vec<_>>().into_iter().rev().map(start).collect();
                wait_if(rank.number == early_rank);
                for (tag, receive) in receives {
                    let (result, buffer) = receive.wait();
                    assert_eq!(result.unwrap().bytes, buffer.len());
                    assert_pattern(&buffer, tag);
                }
            }
        }
    });
}

/// Both ends start at odd places within their allocations, and the bytes on either side stay.
pub fn any_alignment_works(rail: Rail) {
    let offsets = [(1, 0), (0, 1), (3, 5), (63, 17), (4095, 2049), (8, 4095)];
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for [source, target] in Memory::PAIRS {
            for bytes in [1, 31, 777, 20 * KIB + 3, 40 * KIB + 1, 300 * KIB + 7] {
                for (seed, (from, to)) in (0..).zip(offsets) {
                    if rank.number == 0 {
                        let mut buffer = source.buffer(group.domain(), from + bytes);
                        fill(&mut buffer[from..], seed);
                        group.send(&buffer[from..], 1, 0).unwrap();
                    } else {
                        let mut buffer = target.buffer(group.domain(), to + bytes + 5000);
                        group.recv(&mut buffer[to..to + bytes], 0, 0).unwrap();
                        assert_untouched(&buffer[..to]);
                        assert_pattern(&buffer[to..to + bytes], seed);
                        assert_untouched(&buffer[to + bytes..]);
                    }
                }
            }
        }
    });
}

/// A rank is its own peer, alone and in company, whichever of send and receive comes first.
pub fn a_rank_sends_to_itself(rail: Rail) {
    for size in [1, 2] {
        Job::new(rail, size).run(|rank| {
            let group = rank.join();
            let (domain, own) = (group.domain(), rank.number);
            for ((seed, bytes), [source, target]) in
                (0..).zip(sizes(rail)).zip(Memory::PAIRS.into_iter().cycle())
            {
                let receive = group.start_recv(target.buffer(domain, bytes), own, 1);
                group.send(&source.pattern(domain, bytes, seed), own, 1).unwrap();
                let (result, mut buffer) = receive.wait();
                assert_eq!(result.unwrap().bytes, bytes);
                assert_pattern(&buffer, seed);

                let send = group.start_send(source.pattern(domain, bytes, !seed), own, 1);
                assert_eq!(group.recv(&mut buffer, None, 1).unwrap().from, own);
                assert_pattern(&buffer, !seed);
                send.wait().0.unwrap();
            }
        });
    }
}

/// Tags that differ in any one bit are told apart, also when they are received in the opposite order.
pub fn every_tag_bit_counts(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        let tags: Vec<u64> =
            (0..64).flat_map(|bit| [1 << bit, !(1 << bit)]).chain([0, u64::MAX]).collect();
        for count in [1, 10_000] {
            let start = |tag: &u64| group.start_send(vec![*tag; count], rank.next(), *tag);
            let sends: Vec<_> = tags.iter().map(start).collect();
            group.barrier().unwrap();
            for &tag in tags.iter().rev() {
                let mut buffer = vec![!tag; count];
                group.recv(&mut buffer, rank.previous(), tag).unwrap();
                assert!(buffer.iter().all(|found| *found == tag), "{:#x} for {tag:#x}", buffer[0]);
            }
            sends.into_iter().for_each(|send| send.wait().0.unwrap());
        }
    });
}

/// Small messages do not overtake large ones with the same tag, whether or not a receive names the sender.
pub fn one_tag_keeps_its_order(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        let mut random = Random(1);
        let messages: Vec<_> =
            (0..rail.scaled(600) as u64).map(|seed| (seed, random.length(18))).collect();
        let send = |&(seed, bytes): &(u64, usize)| {
            let memory = Memory::ALL[seed as usize % 2];
            group.start_send(memory.pattern(group.domain(), bytes, seed), rank.next(), 0)
        };
        let receive = |&(seed, bytes): &(u64, usize)| {
            group.start_recv(vec![0; bytes + 1], (seed % 3 > 0).then(|| rank.previous()), 0)
        };
        let (early, late) = messages.split_at(messages.len() / 2);
        let mut receives: Vec<_> = early.iter().map(receive).collect();
        let sends: Vec<_> = messages.iter().map(send).collect();
        group.barrier().unwrap();
        receives.extend(late.iter().map(receive));
        for (&(seed, bytes), receive) in messages.iter().zip(receives) {
            let (result, buffer) = receive.wait();
            assert_eq!(result.unwrap().bytes, bytes);
            assert_pattern(&buffer[..bytes], seed);
        }
        sends.into_iter().for_each(|send| send.wait().0.unwrap());
    });
}

/// Receives from any rank name the sender and keep each sender's order. Rank 2 first connects by sending.
pub fn any_source_names_the_sender(rail: Rail) {
    const EACH: u64 = 30;
    let bytes = |index: u64| [8, 5000, 100 * KIB][index as usize % 3];
    let seed = |sender: u32, index: u64| u64::from(sender) << 32 | index;
    Job::new(rail, 4).run(|rank| {
        let group = rank.join();
        let mut buffer = vec![0; 100 * KIB];
        if rank.number == 0 {
            let mut counts = [0; 4];
            for _ in 0..3 * EACH {
                let received = group.recv(&mut buffer, None, 3).unwrap();
                let count = &mut counts[received.from as usize];
                assert_eq!(received.bytes, bytes(*count));
                assert_pattern(&buffer[..received.bytes], seed(received.from, *count));
                *count += 1;
            }
            assert_eq!(counts, [0, EACH, EACH, EACH]);
        } else {
            for index in 0..EACH {
                fill(&mut buffer, seed(rank.number, index));
                group.send(&buffer[..bytes(index)], 0, 3).unwrap();
            }
        }
    });
}

/// A receive that is too short keeps the message's start and writes nothing past its end. The next is whole.
pub fn truncation_spares_memory_and_connection(rail: Rail) {
    let cases = [
        (1, 0),
        (33, 32),
        (3000, 513),
        (20 * KIB, 10),
        (64 * KIB, 64 * KIB - 1),
        (MIB, 0),
        (MIB, 7),
        (MIB, 300 * KIB + 1),
        (MIB + 1, MIB),
    ];
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for ([source, target], is_expected) in
            Memory::PAIRS.into_iter().flat_map(|pair| [(pair, true), (pair, false)])
        {
            for (seed, (bytes, capacity)) in (0..).zip(cases) {
                if rank.number == 0 {
                    if is_expected {
                        rank.meet();
                        std::thread::sleep(std::time::Duration::from_millis(1));
                    }
                    let send = group.start_send(source.pattern(group.domain(), bytes, seed), 1, 0);
                    if !is_expected {
                        group.send::<u8>(&[], 1, 1).unwrap();
                    }
                    send.wait().0.unwrap();
                    group.send(&[seed], 1, 0).unwrap();
                    continue;
                }
                let mut buffer = target.buffer(group.domain(), bytes + 64);
                if is_expected {
                    rank.meet();
                } else {
                    group.recv::<u8>(&mut [], 0, 1).unwrap();
                }
                let error = group.recv(&mut buffer[..capacity], 0, 0).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Truncated, "{error}");
                assert_eq!(
                    error.received().map(|kept| (kept.bytes, kept.from)),
                    Some((capacity, 0))
                );
                let mut next = [u64::MAX];
                group.recv(&mut next, 0, 0).unwrap();
                assert_eq!(next, [seed]);
                assert_pattern(&buffer[..capacity], seed);
                assert_untouched(&buffer[capacity..]);
            }
        }
    });
}

/// Arguments that make no sense are refused, and the group goes on.
pub fn bad_arguments_leave_the_group_usable(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        if rank.number == 0 {
            let errors = [
                group.send(&[0u8], 2, 0).unwrap_err(),
                group.recv(&mut [0u8], u32::MAX, 0).unwrap_err(),
                group.start_send(vec![0u8], 2, 0).wait().0.unwrap_err(),
                group.allreduce(&mut [0f32], fishplate::Op::BitOr).unwrap_err(),
                group.allreduce_into(&[0u8; 2], &mut [0; 3], fishplate::Op::Sum).unwrap_err(),
                group.start_allreduce(vec![0f64], fishplate::Op::BitXor).wait().0.unwrap_err(),
            ];
            for error in errors {
                assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
            }
        }
        super::allreduce::check_sum(&group, 10);
    });
}

/// `alloc` gives zeroes, also where a buffer that a peer has written was freed. An absurd length is an error.
pub fn alloc_gives_zeroes_or_an_error(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for bytes in [0, 1, 5000, 300 * KIB, 1, 5000, 300 * KIB] {
            let mut buffer = group.alloc::<u8>(bytes).unwrap();
            assert!(buffer.len() == bytes && buffer.iter().all(|byte| *byte == 0));
            let send = group.start_send(vec![1u8; bytes], rank.next(), 0);
            group.recv(&mut buffer, rank.next(), 0).and(send.wait().0).unwrap();
        }
        assert!(group.alloc::<u64>(usize::MAX / 4).is_err() && group.alloc::<u8>(1 << 60).is_err());
    });
}
