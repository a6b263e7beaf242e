//! Two hosts with two Soft-RoCE devices each, whose packets really cross a link.

use std::time::Duration;

use crate::common::data::{KIB, MIB, assert_pattern, pattern};
use crate::common::outages::Fault::{BlackHole, BlackHoleFrom, DownOn, ResetBy};
use crate::common::outages::{Site, Traffic, Watch, scripts, shell};
use crate::common::{Rail, ranks_where};
use crate::guest::on_both_guests;
use crate::perftest::Running;

const BOTH_DEVICES: &str = "verbs:rxe0,verbs:rxe1";

/// Fails if TCP carries more than signs of life during a few rounds.
#[track_caller]
fn assert_tcp_stands_by(traffic: &Traffic, watch: &Watch) {
    let bytes = || watch.bytes_sent("tcp:rail0") + watch.bytes_sent("tcp:rail1");
    traffic.longest_stall();
    let before = bytes();
    traffic.longest_stall();
    traffic.longest_stall();
    assert!(bytes() - before < 8 * KIB as u64, "{:#?}", watch.all());
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn unless_rails_are_named_both_devices_carry_data_and_tcp_stands_by() {
    on_both_guests("", |site| {
        Traffic::beside(site, |traffic, watch| {
            watch.await_striping(2);
            assert_tcp_stands_by(traffic, watch);
            watch.assert_failovers(&[0; 2]);
            for rail in [site.rail_on(0), site.rail_on(1)] {
                assert!(watch.count(&rail, |counters| counters.cache_hits) > 0, "{rail}");
            }
        })
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn a_link_goes_down_and_returns() {
    on_both_guests(BOTH_DEVICES, |site| {
        scripts::each_link_fails_and_returns(site, [DownOn(0), DownOn(1)], Duration::from_secs(1))
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn a_link_is_black_holed_both_ways_or_one_and_returns() {
    on_both_guests(BOTH_DEVICES, |site| {
        scripts::each_link_fails_and_returns(site, [BlackHole, BlackHoleFrom(1)], Duration::ZERO)
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn soak_an_outage_of_a_minute_does_no_harm() {
    on_both_guests(BOTH_DEVICES, |site| {
        scripts::each_link_fails_and_returns(site, [DownOn(0), BlackHole], Duration::from_secs(60))
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn soak_with_both_links_gone_the_error_names_peer_and_rails() {
    on_both_guests(BOTH_DEVICES, |site| {
        scripts::with_both_links_gone_the_error_names_peer_and_rails(site);
        site.repair(DownOn(0), 0);
        site.repair(BlackHole, 1);
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn work_moves_from_verbs_to_tcp_and_back() {
    on_both_guests("verbs:rxe1,tcp:rail0", |site| {
        Traffic::beside(site, |traffic, watch| {
            watch.await_carrying("verbs:rxe1");
            for fault in [BlackHole, DownOn(1)] {
                scripts::fail_over(traffic, watch, "verbs:rxe1", fault, 1);
                watch.await_carrying("tcp:rail0");
                site.repair(fault, 1);
                watch.await_carrying("verbs:rxe1");
                assert_tcp_stands_by(traffic, watch);
                assert!(watch.group.rail_to(site.peer()).unwrap().starts_with("verbs"));
            }
            watch.assert_failovers(&[0, 2]);
            assert_eq!(watch.failovers("tcp:rail0"), 0);
        })
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn soak_reads_and_writes_are_striped_and_fail_over() {
    on_both_guests(BOTH_DEVICES, |site| {
        scripts::each_link_fails_and_returns(
            &site.one_sided(),
            [BlackHole, DownOn(1)],
            Duration::ZERO,
        )
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn reads_and_writes_move_from_verbs_to_tcp_and_back() {
    on_both_guests("verbs:rxe1,tcp:rail0", |site| {
        Traffic::beside(&site.one_sided(), |traffic, watch| {
            watch.await_carrying("verbs:rxe1");
            scripts::fail_over(traffic, watch, "verbs:rxe1", BlackHole, 1);
            watch.await_carrying("tcp:rail0");
            site.repair(BlackHole, 1);
            watch.await_carrying("verbs:rxe1");
            assert_tcp_stands_by(traffic, watch);
        })
    });
}

/// The reset hits the socket that is the link's sign of life.
#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn a_single_device_breaks_and_resumes() {
    on_both_guests("verbs:rxe0", |site| {
        Traffic::beside(site, |_, watch| {
            for (fault, failovers) in [ResetBy(1), DownOn(0), BlackHole].into_iter().zip(1..) {
                site.cause(fault, 0);
                if !matches!(fault, ResetBy(_)) && site.rank == 0 {
                    watch.await_that("the link breaks", || !watch.is_up("verbs:rxe0"));
                }
                site.repair(fault, 0);
                watch.await_that("it is made again", || watch.failovers("verbs:rxe0") == failovers);
                watch.await_striping(1);
            }
            watch.assert_failovers(&[3]);
        })
    });
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn a_stopped_peer_is_no_failure() {
    on_both_guests("", |site| scripts::a_peer_pauses(site, 2, Duration::from_secs(5)));
}

/// Link 0 brings the ranks together, but the first choice of both is the device on link 1.
#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn a_link_that_is_out_before_the_job_starts_is_used_once_it_is_back() {
    on_both_guests("verbs:rxe1,verbs:rxe0", |site| {
        scripts::link_1_is_out_at_first(site, BlackHole);
    });
}

/// Each link has its turn to be the slow one. A delay is no failure.
fn small_messages_avoid_the_link_with_a_delay(site: &Site) {
    let group = site.join();
    let watch = Watch::new(site, &group);
    Traffic::on(&group, site, |_, watch| watch.await_striping(2));
    for slow in [0, 1] {
        shell(&format!("tc qdisc add dev rail{slow} root netem delay 30ms"));
        site.meet();
        let quick = site.rail_on(1 - slow);
        watch.await_that(&format!("small messages take {quick}"), || {
            ranks_where(&group, watch.rail_of_small_messages() == quick) == 2
        });
        shell(&format!("tc qdisc delete dev rail{slow} root"));
    }
    watch.assert_failovers(&[0; 2]);
}

#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn small_messages_take_the_quicker_device() {
    on_both_guests(BOTH_DEVICES, small_messages_avoid_the_link_with_a_delay);
}

/// It is here because the guests' kernel is sure to have netem.
#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn small_messages_take_the_quicker_tcp_rail() {
    on_both_guests("tcp", |site| {
        small_messages_avoid_the_link_with_a_delay(&Site { rail: Rail::Tcp, ..*site })
    });
}

/// A virtual link lets long packets through, so the packets are counted.
#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn ports_with_different_mtus_use_the_smaller() {
    on_both_guests("verbs:rxe1", |site| {
        let (interface_mtu, port_mtu) = [(1500, 1024), (9000, 4096)][site.rank as usize];
        shell(&format!("ip link set rail1 mtu {interface_mtu}"));
        let packets_sent = || -> usize {
            let count = std::fs::read_to_string("/sys/class/net/rail1/statistics/tx_packets");
            count.unwrap().trim().parse().unwrap()
        };
        let (group, mut buffer) = (site.join(), vec![0; MIB]);
        for sender in 0..2 {
            if site.rank == sender {
                let before = packets_sent();
                group.send(&pattern(MIB, sender.into()), site.peer(), 0).unwrap();
                // The driver counts the last ones late. The next larger MTU would need 512 packets.
                let packets = packets_sent() - before;
                assert!(packets > 700, "{packets} packets");
            } else {
                group.recv(&mut buffer, sender, 0).unwrap();
                assert_pattern(&buffer, sender.into());
            }
        }
        let rail = group.rail_to(site.peer()).unwrap();
        assert!(rail.contains(&format!("MTU {port_mtu}")), "{rail}");
        site.meet();
        shell("ip link set rail1 mtu 9000");
    });
}

/// Guest 0 is the server.
fn start_benchmark(site: &Site, flags: &str) -> Running {
    let line = format!("fishplate write-bw -d rxe1 -s 16K {flags}");
    let server = (site.rank == 0).then(|| Running::start(&line));
    if server.is_some() {
        crate::common::sleep_until(|| !shell("ss -Hltn sport = :18515").is_empty());
    }
    site.meet();
    server.unwrap_or_else(|| Running::start(&format!("{line} 198.18.0.1")))
}

/// The route to the other host drops RDMA's packets of 2048 bytes, which both ports allow.
#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn soak_a_benchmark_blames_the_mtu_and_its_advice_works() {
    on_both_guests("", |site| {
        let route = format!("198.18.1.{}/32 dev rail1", 2 - site.rank);
        shell(&format!("ip route add {route} mtu lock 1500"));
        start_benchmark(site, "-n 10").fail(&[
            "only small packets pass",
            "try -m 1024",
            "send_err",
        ]);
        let output = start_benchmark(site, "-n 10 -m 1024").succeed();
        shell(&format!("ip route delete {route}"));
        for words in ["1.1), MTU 1024", "1.2), MTU 1024", "rxe1 carried 100%", "% of its"] {
            assert!(output.contains(words), "{output}");
        }
    });
}

/// The other device and TCP would still work.
#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn soak_a_benchmark_of_one_device_fails_when_its_link_does() {
    on_both_guests("", |site| {
        let mut benchmark = start_benchmark(site, "-t 4 -D 600 -f 0");
        benchmark.await_output();
        site.cause(BlackHole, 1);
        benchmark.fail(&["the link on verbs:rxe1 broke"]);
        site.repair(BlackHole, 1);
    });
}

/// The receive is advertised to the card, and its sender's stream holds the bytes back until the link is gone.
#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs two hosts with RDMA devices"]
fn gpu_memory_is_staged_once_only_tcp_is_left() {
    use crate::common::cuda::{count, gpudirect_variables};
    use crate::common::gpu::{Gpu, Kind, Place, assert_counts, traffic};

    crate::guest::on_both_guests_with("verbs:rxe1,tcp:rail0", &gpudirect_variables(), |site| {
        let (gpu, group) = (Gpu::of(site.rank), site.join());
        let is_up = |name| group.domain().counters().iter().any(|it| it.rail == name && it.is_up);
        group.barrier().unwrap();
        crate::common::sleep_until(|| is_up("verbs:rxe1") && is_up("tcp:rail0"));
        site.meet();
        let exchange = |meanwhile: &dyn Fn()| {
            let data = Place::new(&gpu, &group, Kind::Plain, &pattern(MIB, 1));
            let receive = Place::blank(&gpu, &group, Kind::Plain, MIB).start_recv(None, 1);
            let stall = gpu.stall();
            let send = data.start_send(site.peer(), 1);
            // The second follows the adverts.
            (0..2).for_each(|_| group.barrier().unwrap());
            meanwhile();
            drop(stall);
            assert_pattern(&receive.wait().1.bytes(), 1);
            send.wait().0.unwrap();
        };
        assert_counts(&[("bytes up", 0), ("bytes down", 0)], || exchange(&|| ()));
        exchange(&|| site.cause(BlackHole, 1));
        assert_eq!(["bytes up", "bytes down"].map(count), [Some(MIB as u64); 2]);
        traffic::write_and_read_back(&group, &gpu, [Kind::Plain; 2], 300 * KIB, 2);
        site.repair(BlackHole, 1);
    });
}
