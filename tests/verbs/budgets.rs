//! What each kind of message may cost. Soft-RoCE is emulated, so these count work and time nothing.

use fishplate::raw::{Label, Span};

use crate::common::data::pattern;
use crate::common::usage::status_field;
use crate::pair::{Pair, domain};

const MIB: usize = 1 << 20;

fn assert_each_small_send_is_one_request(pair: &Pair) {
    const ROUNDS: u64 = 320;
    let costs = pair.cost(|| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (replies, mut word) = (pair.receiver.replies(), [0u64]);
                for _ in 0..ROUNDS {
                    pair.receiver.recv(&mut word, 0).unwrap();
                    replies.send(&word, 0).unwrap();
                }
            });
            let (replies, mut word) = (pair.sender.replies(), [0u64]);
            for round in 0..ROUNDS {
                pair.sender.send(&[round], 0).unwrap();
                replies.recv(&mut word, 0).unwrap();
                assert_eq!(word, [round]);
            }
        });
    });
    // Credits ride on the replies, so they add no request.
    for cost in [costs.0, costs.1] {
        assert_eq!([cost.work_requests, cost.inline], [ROUNDS; 2], "{cost:?}");
        assert!(cost.posts <= ROUNDS + cost.probes, "{cost:?}");
        assert!(cost.signalled <= ROUNDS / 16 + cost.probes, "{cost:?}");
        assert_eq!([cost.registrations, cost.cache_hits], [0; 2], "{cost:?}");
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_small_send_is_one_inline_request() {
    assert_each_small_send_is_one_request(&Pair::new());
}

#[test]
#[ignore = "needs an RDMA device"]
fn further_rails_add_nothing_to_a_small_send() {
    assert_each_small_send_is_one_request(&Pair::settled_on("verbs,tcp"));
}

/// The engine's lock is held over the burst, so that a slow machine cannot split it.
#[test]
#[ignore = "needs an RDMA device"]
fn a_burst_is_one_list_after_its_first_message() {
    let pair = Pair::new();
    let words: [[u64; 1]; 48] = std::array::from_fn(|index| [index as u64]);
    let (cost, _) = pair.cost(|| {
        let (engine, channel) = (pair.sender.engine(), pair.sender.channel());
        let requests = engine.drive(|driver| {
            // SAFETY: the words outlive the waits below.
            words
                .each_ref()
                .map(|word| unsafe { driver.send(channel, Label::tag(0), Span::of(word)) })
        });
        for request in requests {
            engine.wait(request).result.unwrap();
        }
    });
    assert_eq!([cost.work_requests, cost.inline], [48, 48], "{cost:?}");
    assert!(cost.signalled <= 3 + cost.probes && cost.posts <= 2 + cost.probes, "{cost:?}");
    for expected in words {
        let mut word = [u64::MAX];
        pair.receiver.recv(&mut word, 0).unwrap();
        assert_eq!(word, expected);
    }
}

/// Both sides send far more than they have credit for before either receives.
#[test]
#[ignore = "needs an RDMA device"]
fn floods_in_both_directions_signal_one_request_in_16() {
    let pair = Pair::new();
    let messages =
        || (0..600).map(|index| pattern([8, 188, 189, 3000, 8192][index % 5], index as u64));
    let (back, from_back) = (pair.receiver.replies(), pair.sender.replies());
    let costs = pair.cost(|| {
        std::thread::scope(|scope| {
            for (sender, receiver) in [(&pair.sender, &from_back), (&back, &pair.receiver)] {
                scope.spawn(move || {
                    for chunk in messages().collect::<Vec<_>>().chunks(200) {
                        let start = |message: &Vec<u8>| sender.start_send(message.clone(), 0);
                        let sends: Vec<_> = chunk.iter().map(start).collect();
                        for expected in chunk {
                            let mut buffer = vec![0; expected.len()];
                            receiver.recv(&mut buffer, 0).unwrap();
                            assert!(buffer == *expected);
                        }
                        sends.into_iter().for_each(|send| send.wait().0.unwrap());
                    }
                });
            }
        });
    });
    // A message that finds no eager credit is written, and a write needs its completion.
    for cost in [costs.0, costs.1] {
        assert!(
            cost.signalled <= (cost.work_requests + cost.probes).div_ceil(16) + cost.writes,
            "{cost:?}"
        );
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_large_message_is_an_announcement_an_advertisement_and_a_write() {
    let pair = Pair::new();
    let (mut source, mut target) = (vec![0; MIB], vec![0; MIB]);
    for (seed, registrations) in [(1, 1), (2, 0), (3, 0)] {
        source.copy_from_slice(&pattern(MIB, seed));
        let (sender, receiver) = pair.cost(|| pair.transfer(&source, &mut target));
        assert_eq!([sender.work_requests, sender.inline, sender.writes], [2, 1, 1], "{sender:?}");
        assert_eq!([receiver.work_requests, receiver.inline], [1, 1], "{receiver:?}");
        for cost in [sender, receiver] {
            assert_eq!(cost.copied_bytes, 0);
            assert_eq!([cost.registrations, cost.cache_hits], [registrations, 1 - registrations]);
        }
    }
}

/// A stripe has at least 16 KiB, and each device registers each buffer once.
#[test]
#[ignore = "needs an RDMA device"]
fn a_striped_message_is_an_announcement_an_advertisement_and_a_write_for_each_stripe() {
    const MESSAGES: u64 = 20;
    let pair = Pair::settled_on("verbs,tcp");
    let (source, mut target) = (pattern(MIB, 1), vec![0; MIB]);
    let (sender, receiver) = pair.cost(|| {
        for _ in 0..MESSAGES {
            target.fill(0);
            pair.transfer(&source, &mut target);
        }
    });
    assert!(sender.writes <= MESSAGES * (MIB as u64 >> 14), "{sender:?}");
    assert_eq!(sender.inline, MESSAGES, "{sender:?}");
    // Where no frame goes that could carry them, credits go back in batches of their own.
    let credits_max = (receiver.work_requests + receiver.probes) / 4;
    assert!(sender.work_requests <= MESSAGES + sender.writes + credits_max, "{sender:?}");
    assert!(receiver.work_requests <= MESSAGES + sender.writes / 8, "{receiver:?}");
    for cost in [sender, receiver] {
        assert_eq!([cost.copied_bytes, cost.registrations], [0, pair.devices()], "{cost:?}");
    }
}

/// A device takes between 8 and 64 MiB in one write.
#[test]
#[ignore = "needs an RDMA device"]
fn a_message_longer_than_any_write_goes_in_pieces() {
    let pair = Pair::new();
    let source = pattern(64 * MIB + 3, 1);
    let (cost, _) = pair.cost(|| pair.transfer(&source, &mut vec![0; source.len()]));
    assert!((2..=9).contains(&cost.writes), "{cost:?}");
    assert_eq!([cost.work_requests, cost.copied_bytes], [1 + cost.writes, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn peers_cost_under_a_mebibyte_each_and_give_it_back() {
    let pinned_bytes = || status_field("VmPin") << 10;
    // More than the first completion queue has seats for.
    const PEERS: usize = 12;
    let at_start = pinned_bytes();
    let server = domain("verbs");
    let listener = server.listen().unwrap();
    assert_eq!(pinned_bytes(), at_start);
    // The second round reuses the seats of links that were closed with their receives posted.
    for _ in 0..2 {
        let connect = |_| domain("verbs").connect(&listener.handle()).wait().unwrap();
        let senders: Vec<_> = (0..PEERS).map(connect).collect();
        let receivers: Vec<_> = (0..PEERS).map(|_| listener.accept().unwrap()).collect();
        assert!(pinned_bytes() - at_start < 2 * PEERS * MIB);
        for word in 0..40u64 {
            senders.iter().for_each(|sender| sender.send(&[word], 0).unwrap());
        }
        drop(senders);
        for receiver in receivers {
            let mut word = [0u64];
            for expected in 0..40 {
                receiver.recv(&mut word, 0).unwrap();
                assert_eq!(word, [expected]);
            }
            while receiver.rail().is_some() {
                server.engine().progress();
            }
        }
    }
    drop((listener, server));
    assert_eq!(pinned_bytes(), at_start);
}
