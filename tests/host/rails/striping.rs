//! Several TCP rails between two hosts, while all is well.

use crate::common::outages::{Traffic, TwoHosts, address, shell};

#[test]
fn unless_rails_are_named_every_shared_subnet_is_used() {
    for rails in ["", "tcp"] {
        TwoHosts { rails: rails.into(), ..TwoHosts::with_links(3) }.run(|site| {
            Traffic::beside(site, |_, watch| {
                watch.await_striping(3);
                watch.assert_failovers(&[0; 3]);
                assert_eq!(watch.all().len(), 3, "{:#?}", watch.all());
            })
        });
    }
}

#[test]
fn an_interface_that_is_not_named_stays_unused() {
    TwoHosts { rails: "tcp:rail0,tcp:rail2".into(), ..TwoHosts::with_links(3) }.run(|site| {
        Traffic::beside(site, |_, watch| {
            watch.await_carrying("tcp:rail0");
            watch.await_carrying("tcp:rail2");
            assert_eq!(bytes_of_each_stream(1, site.host()), [0u64; 0]);
        })
    });
}

#[test]
fn an_interface_that_is_named_twice_carries_two_streams() {
    TwoHosts { rails: "tcp:rail0,tcp:rail0".into(), ..TwoHosts::with_links(1) }.run(|site| {
        Traffic::beside(site, |_, watch| {
            watch.await_that("two streams carry data", || {
                let streams = bytes_of_each_stream(0, site.host());
                streams.into_iter().filter(|bytes| *bytes > 1 << 20).count() == 2
            });
            watch.assert_failovers(&[0]);
        })
    });
}

/// What the kernel has sent on each connection that `host` has on `link`.
fn bytes_of_each_stream(link: usize, host: u32) -> Vec<u64> {
    let listing = shell(&format!("ss --tcp --info --numeric src {}", address(link, host)));
    let counts = listing.split_whitespace().filter_map(|word| word.strip_prefix("bytes_acked:"));
    counts.map(|count| count.parse().unwrap()).collect()
}

/// Its fair share is a fifth. The ranks meet on link 0, so each link has its turn to be the slow one.
#[test]
fn a_slow_rail_gets_a_small_share() {
    for (slow, megabits) in [("tcp:rail0", vec![80, 320]), ("tcp:rail1", vec![320, 80])] {
        TwoHosts { megabits, ..TwoHosts::with_links(2) }.run(|site| {
            Traffic::beside(site, |_, watch| {
                let total = || watch.bytes_sent("tcp:rail0") + watch.bytes_sent("tcp:rail1");
                let [early, late] = [10 << 20, 40 << 20].map(|bytes| {
                    watch.await_that("enough was sent", || total() > bytes);
                    (watch.bytes_sent(slow), total())
                });
                let percent = 100 * (late.0 - early.0) / (late.1 - early.1);
                assert!((5..=35).contains(&percent), "{slow} carried {percent}%");
                watch.assert_failovers(&[0; 2]);
            })
        });
    }
}
