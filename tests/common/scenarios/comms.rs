//! Listen, send and receive comms, with no group.

use std::collections::BTreeMap;
use std::time::Duration;

use fishplate::{Domain, ErrorKind, Handle, RecvComm, SendComm, Settings};

use crate::common::data::{GUARD, KIB, MIB, Memory, assert_pattern, assert_untouched, pattern};
use crate::common::delays::spawn_after;
use crate::common::{Job, Rail, Rank};

/// Both directions between ranks 0 and 1, made through a handle that goes in `note`.
pub fn connect_pair(rank: &Rank, domain: &Domain, note: usize) -> (SendComm, RecvComm) {
    let sender = if rank.number == 0 {
        let listener = domain.listen().unwrap();
        rank.board.post(note, &listener.handle().to_bytes());
        listener.accept().unwrap().replies()
    } else {
        domain.connect(&Handle::from_bytes(&rank.board.read(note)).unwrap()).wait().unwrap()
    };
    rank.rail.assert_is(sender.rail());
    rank.meet();
    let receiver = sender.replies();
    (sender, receiver)
}

fn swap(sender: &SendComm, receiver: &RecvComm, bytes: usize, own_seed: u64, their_seed: u64) {
    let (send, mut buffer) = (sender.start_send(pattern(bytes, own_seed), 0), vec![0; bytes]);
    assert_eq!(receiver.recv(&mut buffer, 0).unwrap().bytes, bytes);
    assert_pattern(&buffer, their_seed);
    send.wait().0.unwrap();
}

/// Comms made through a handle carry every size both ways at once, after their listener has gone.
pub fn a_handle_connects(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let (sender, receiver) = connect_pair(rank, &rank.domain(), 0);
        for bytes in super::messages::sizes(rail) {
            swap(&sender, &receiver, bytes, rank.number.into(), rank.next().into());
        }
    });
}

/// Peers dial one listener twice each, by `host:port` and by handle. It tells them apart and answers each.
pub fn a_listener_takes_many_peers(rail: Rail) {
    const BYTES: usize = 70 * KIB;
    Job::new(rail, 6).run(|rank| {
        let domain = rank.domain();
        if rank.number == 0 {
            let listener = domain.listen_at("127.0.0.1:0").unwrap();
            assert!(listener.try_accept().unwrap().is_none());
            rank.board.post(0, listener.local_address().unwrap().to_string().as_bytes());
            rank.board.post(1, &listener.handle().to_bytes());
            let accepted = (0..10).map(|_| listener.accept().unwrap());
            let mut peers: BTreeMap<_, _> = accepted.map(|comm| (comm.id(), comm)).collect();
            for _ in 0..10 {
                let mut seed = [0];
                let from = listener.recv(&mut seed, 1).unwrap().from;
                let receiver = peers.remove(&from).expect("each comm has an id of its own");
                swap(&receiver.replies(), &receiver, BYTES, !seed[0], seed[0]);
            }
        } else {
            let address = String::from_utf8(rank.board.read(0)).unwrap();
            let handle = Handle::from_bytes(&rank.board.read(1)).unwrap();
            let attempts = [domain.connect_to(&address).unwrap(), domain.connect(&handle)];
            let senders = attempts.map(|connecting| connecting.wait().unwrap());
            for (seed, sender) in (u64::from(rank.number) * 2..).zip(senders) {
                rail.assert_is(sender.rail());
                sender.send(&[seed], 1).unwrap();
                swap(&sender, &sender.replies(), BYTES, seed, !seed);
            }
        }
        rank.meet();
    });
}

/// A peer with another secret or job is told which. The listener never sees it, and still takes the right one.
pub fn strangers_are_refused_with_the_reason(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        if rank.number == 0 {
            let listener = rank.domain().listen_at("127.0.0.1:0").unwrap();
            rank.board.post(0, listener.local_address().unwrap().to_string().as_bytes());
            listener.accept().unwrap().recv(&mut [0u8], 0).unwrap();
            return assert!(listener.try_accept().unwrap().is_none());
        }
        let address = String::from_utf8(rank.board.read(0)).unwrap();
        let dial = |change: fn(&mut Settings)| {
            let mut settings = Settings::from_env().unwrap();
            change(&mut settings);
            Domain::new(settings).unwrap().connect_to(&address).unwrap().wait()
        };
        let refusals = [
            ("FISHPLATE_SECRET", dial(|settings| settings.secret = Some("a guess".into()))),
            ("FISHPLATE_JOB", dial(|settings| settings.job = Some("the next".into()))),
        ];
        for (remedy, result) in refusals {
            let error = result.err().expect("a stranger got in");
            assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
            assert!(error.to_string().contains(remedy), "{error}");
        }
        dial(|_| {}).unwrap().send(&[1u8], 0).unwrap();
    });
}

/// Two fresh domains dial each other at the same moment, many times over. Both connects work.
pub fn both_sides_dial_at_once(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let group = rank.join();
        for _ in 0..rail.scaled(50) {
            let (domain, mut theirs) = (rank.domain(), [0; Handle::BYTES]);
            let listener = domain.listen().unwrap();
            group.send(&listener.handle().to_bytes(), rank.next(), 0).unwrap();
            group.recv(&mut theirs, rank.next(), 0).unwrap();
            group.barrier().unwrap();
            let sender = domain.connect(&Handle::from_bytes(&theirs).unwrap()).wait().unwrap();
            rail.assert_is(sender.rail());
            swap(
                &sender,
                &listener.accept().unwrap(),
                70 * KIB,
                rank.number.into(),
                rank.next().into(),
            );
            group.barrier().unwrap();
        }
    });
}

/// Closing a comm cancels its pending receive. The peer sees closure, and its sends never reach the buffer.
pub fn closing_cancels_a_pending_receive(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let domain = rank.domain();
        let cases = Memory::ALL.into_iter().flat_map(|memory| [(memory, 8), (memory, MIB)]);
        for (note, (memory, bytes)) in cases.enumerate() {
            let (sender, receiver) = connect_pair(rank, &domain, note);
            if rank.number == 0 {
                let receive = receiver.start_recv(memory.buffer(&domain, bytes), 0);
                receiver.close();
                let (result, buffer) = receive.wait();
                assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
                (0..2).for_each(|_| rank.meet());
                while domain.engine().progress() {}
                assert_untouched(&buffer);
            } else {
                rank.meet();
                // This may be on its way before the news of closure is in.
                let _ = sender.send(&memory.pattern(&domain, bytes, 0), 0);
                for error in
                    [receiver.recv(&mut [0u8], 0).unwrap_err(), sender.send(&[0u8], 0).unwrap_err()]
                {
                    assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
                }
                rank.meet();
            }
        }
    });
}

/// A comm is closed while a long message flows in. The receive ends whole or cancelled, and then nothing more
/// is written.
pub fn closing_mid_transfer_frees_the_buffer(rail: Rail) {
    let bytes = rail.scaled(32 * MIB);
    Job::new(rail, 2).run(|rank| {
        let domain = rank.domain();
        for (note, [source, target]) in Memory::PAIRS.into_iter().enumerate() {
            let mut buffer =
                [target, source][rank.number as usize].pattern(&domain, bytes, rank.number.into());
            let (sender, receiver) = connect_pair(rank, &domain, note);
            if rank.number == 0 {
                let receive = receiver.start_recv(buffer, 0);
                receiver.recv::<u8>(&mut [], 1).unwrap();
                std::thread::sleep(Duration::from_millis(1));
                receiver.close();
                let result;
                (result, buffer) = receive.wait();
                match result {
                    Ok(_) => assert_pattern(&buffer, 1),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}"),
                }
                buffer.fill(GUARD);
                rank.meet();
                while domain.engine().progress() {}
                assert_untouched(&buffer);
            } else {
                let send = sender.start_send(buffer, 0);
                sender.send::<u8>(&[], 1).unwrap();
                if let Err(error) = send.wait().0 {
                    assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
                }
                rank.meet();
            }
        }
    });
}

/// Closing a listener frees a thread that waits to accept, and its handle then connects nobody.
pub fn a_closed_listener_takes_nobody(rail: Rail) {
    Job::new(rail, 2).run(|rank| {
        let domain = rank.domain();
        if rank.number == 0 {
            let listener = domain.listen().unwrap();
            std::thread::scope(|scope| {
                spawn_after(scope, Duration::from_millis(30), || listener.close());
                assert_eq!(
                    listener.accept().err().map(|error| error.kind()),
                    Some(ErrorKind::Cancelled)
                );
            });
            rank.board.post(0, &listener.handle().to_bytes());
        } else {
            assert!(
                domain.connect(&Handle::from_bytes(&rank.board.read(0)).unwrap()).wait().is_err()
            );
        }
        rank.meet();
    });
}
