//! What is done to two links, whichever kind of rail runs over them.

use std::time::{Duration, Instant};

use fishplate::ErrorKind;

use super::{Fault, Site, Traffic, Watch, shell};
use crate::common::errors::assert_names;

/// Causes `fault`, and waits until the traffic goes on without `rail`.
#[track_caller]
pub fn fail_over(traffic: &Traffic, watch: &Watch, rail: &str, fault: Fault, link: usize) {
    let failovers = watch.failovers(rail);
    traffic.longest_stall();
    watch.site.cause(fault, link);
    watch.await_that(&format!("{rail} fails over"), || watch.failovers(rail) > failovers);
    let stall = traffic.longest_stall();
    println!("the longest round took {stall:?}");
    assert!(stall < watch.patience(), "{fault:?} on link {link} stalled a round for {stall:?}");
}

/// One link after the other has its fault for `outage` beyond the failover. So small messages are hit too,
/// whichever they take.
pub fn each_link_fails_and_returns(site: &Site, faults: [Fault; 2], outage: Duration) {
    Traffic::beside(site, |traffic, watch| {
        let mut failovers = [0; 2];
        watch.await_striping(2);
        for (link, fault) in faults.into_iter().enumerate() {
            let rail = site.rail_on(link);
            fail_over(traffic, watch, &rail, fault, link);
            std::thread::sleep(outage);
            assert!(matches!(fault, Fault::ResetBy(_)) || !watch.is_up(&rail));
            site.repair(fault, link);
            watch.await_striping(2);
            let stall = traffic.longest_stall();
            assert!(
                stall < watch.patience(),
                "the outage or its end stalled a round for {stall:?}"
            );
            failovers[link] += 1;
            watch.assert_failovers(&failovers);
        }
    });
}

pub fn link_1_is_out_at_first(site: &Site, fault: Fault) {
    site.cause(fault, 1);
    Traffic::beside(site, |_, watch| {
        watch.await_striping(1);
        site.repair(fault, 1);
        watch.await_striping(2);
    });
}

/// Rank 1 has a child stop it, and let it go on.
pub fn a_peer_pauses(site: &Site, links: usize, pause: Duration) {
    Traffic::beside(site, |traffic, watch| {
        watch.await_striping(links);
        if site.rank == 1 {
            let (rank, seconds) = (std::process::id(), pause.as_secs());
            shell(&format!("kill -STOP {rank}; sleep {seconds}; kill -CONT {rank}"));
        }
        site.meet();
        assert!(traffic.longest_stall() > pause / 2);
        watch.await_striping(links);
        watch.assert_failovers(&vec![0; links]);
    });
}

/// The library gives a peer 20 seconds to come back.
pub fn with_both_links_gone_the_error_names_peer_and_rails(site: &Site) {
    let mut start = Instant::now();
    let error = Traffic::until_error(site, |watch| {
        watch.await_striping(2);
        site.cause(Fault::DownOn(0), 0);
        site.cause(Fault::BlackHole, 1);
        start = Instant::now();
    });
    let words = [&format!("rank {}", site.peer()), &site.rail_on(0), &site.rail_on(1)];
    let words = words.map(String::as_str);
    assert_names(&error, ErrorKind::PeerFailed, &words);
    assert!(start.elapsed() < Duration::from_secs(40), "after {:?}: {error}", start.elapsed());
}
