//! A server whose clients come and go.

use fishplate::ErrorKind;

use crate::common::allocations::held_bytes;
use crate::common::data::KIB;
use crate::common::scenarios::peers::check_restarts;
use crate::common::{Job, Rail};

#[test]
#[ignore = "it is part of `make soak`"]
fn soak_a_server_stays_flat_over_1000_restarts() {
    [Rail::Shm, Rail::Tcp].into_iter().for_each(|rail| check_restarts(rail, 1000));
}

/// The first comm leaves a message, which outlasts all the others.
#[test]
fn a_listener_that_accepts_nobody_forgets_ended_comms() {
    Job::new(Rail::Shm, 1).run(|rank| {
        let (server, client) = (rank.domain(), rank.domain());
        let listener = server.listen().unwrap();
        let call =
            |tag| client.connect(&listener.handle()).wait().unwrap().send(&[7u8], tag).unwrap();
        call(1);
        let bytes_after = |calls: usize| {
            for _ in 0..calls {
                std::thread::scope(|scope| {
                    scope.spawn(|| listener.recv(&mut [0u8], 0).unwrap());
                    call(0);
                });
            }
            held_bytes()
        };
        let (before, after) = (bytes_after(300), bytes_after(600));
        assert!(after < before + 24 * KIB, "{before} bytes have become {after}");
        let first = listener.accept().unwrap();
        assert_eq!(first.recv(&mut [0u8], 1).unwrap().bytes, 1);
        assert_eq!(first.recv(&mut [0u8], 1).unwrap_err().kind(), ErrorKind::Closed);
    });
}
