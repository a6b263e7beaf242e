//! TCP rails between two hosts fail and return, under traffic that is checked.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fishplate::ErrorKind;

use crate::common::Rail;
use crate::common::data::{Random, assert_pattern, pattern, test_seed};
use crate::common::errors::assert_names;
use crate::common::outages::Fault::{BlackHole, BlackHoleFrom, DownOn, ResetBy};
use crate::common::outages::{Fault, Running, Site, Traffic, TwoHosts, Watch, address, scripts};

const FAULTS: [Fault; 7] = Fault::ALL;

fn each_link_has(faults: [Fault; 2], hosts: TwoHosts) {
    hosts.run(|site| scripts::each_link_fails_and_returns(site, faults, Duration::ZERO));
}

#[test]
fn a_link_goes_down_and_returns() {
    each_link_has([DownOn(0), DownOn(1)], TwoHosts::with_links(2));
}

#[test]
fn a_link_is_black_holed_and_returns() {
    each_link_has([BlackHole; 2], TwoHosts::with_links(2));
}

#[test]
fn a_link_is_black_holed_one_way_and_returns() {
    each_link_has([BlackHoleFrom(0), BlackHoleFrom(1)], TwoHosts::with_links(2));
}

#[test]
fn a_connection_is_reset_and_made_again() {
    each_link_has([ResetBy(0), ResetBy(1)], TwoHosts::with_links(2));
}

#[test]
fn rails_that_were_found_fail_over_too_and_need_no_io_uring() {
    let (rail, rails) = (Rail::TcpWithoutUring, String::new());
    each_link_has([DownOn(1), BlackHole], TwoHosts { rail, rails, ..TwoHosts::with_links(2) });
}

#[test]
fn reads_and_writes_are_striped_and_fail_over() {
    TwoHosts::with_links(2).run(|site| {
        scripts::each_link_fails_and_returns(
            &site.one_sided(),
            [BlackHole, ResetBy(1)],
            Duration::ZERO,
        )
    });
}

#[test]
fn two_ranks_on_each_host_fail_over() {
    let rails = "shm,tcp:rail0,tcp:rail1".into();
    each_link_has([BlackHole, DownOn(0)], TwoHosts { ranks: 4, rails, ..TwoHosts::with_links(2) });
}

#[test]
fn eight_rails_all_carry_data_and_the_last_can_carry_it_alone() {
    TwoHosts::with_links(8).run(|site| {
        Traffic::beside(site, |traffic, watch| {
            watch.await_striping(8);
            FAULTS.into_iter().zip(0..).for_each(|(fault, link)| site.cause(fault, link));
            for rail in (0..7).map(|link| site.rail_on(link)) {
                watch.await_that(&format!("{rail} fails over"), || watch.failovers(&rail) > 0);
            }
            assert!(traffic.longest_stall() < watch.patience());
            FAULTS.into_iter().zip(0..).for_each(|(fault, link)| site.repair(fault, link));
            watch.await_striping(8);
            watch.assert_failovers(&[1, 1, 1, 1, 1, 1, 1, 0]);
        })
    });
}

/// One job for each fault, side by side.
#[test]
fn a_single_rail_breaks_and_resumes() {
    let start = |fault| {
        TwoHosts { megabits: vec![100], ..TwoHosts::with_links(1) }.start(|site| {
            Traffic::beside(site, |traffic, watch| {
                watch.await_striping(1);
                site.cause(fault, 0);
                sleep(Duration::from_secs(2));
                site.repair(fault, 0);
                watch.await_striping(1);
                assert!(traffic.longest_stall() < Duration::from_secs(2) + watch.patience());
                // A silent rail that has no rival may be waited for.
                if matches!(fault, ResetBy(_)) {
                    watch.assert_failovers(&[1]);
                }
            })
        })
    };
    FAULTS.map(start).into_iter().for_each(Running::wait);
}

/// Each host has a private subnet in which a third machine has an address of the other's, and refuses connections.
#[test]
fn a_refusal_from_a_stranger_is_not_taken_for_the_peers_end() {
    let changes = r#"for host in 0 1; do
        ip netns add stranger$host
        ip link add private netns host$host type veth peer private netns stranger$host
        ip -netns host$host address add 198.19.9.$((1 + host))/24 dev private
        ip -netns stranger$host address add 198.19.9.$((2 - host))/24 dev private
        for name in host stranger; do ip -netns $name$host link set private up; done
    done"#;
    let hosts =
        TwoHosts { rails: "tcp".into(), changes: changes.into(), ..TwoHosts::with_links(1) };
    hosts.run(survives_resets);
}

/// Every interface answers ARP for all addresses of its host, so packets come in where they were not sent to.
#[test]
fn two_interfaces_on_one_switch_reach_their_peer() {
    let twin = |host| address(0, host).to_string() + "0";
    let changes = format!(
        "ip link add switch up type bridge
        ip -netns host0 link delete rail0
        connect() {{
            ip link add $2-$1 up master switch type veth peer $2 netns host$1
            ip -netns host$1 address add $3/24 dev $2
            ip -netns host$1 link set $2 address 02:00:00:00:0$1:0$4 up
        }}
        connect 0 rail0 {0} 0; connect 1 rail0 {1} 0; connect 0 twin {2} 1; connect 1 twin {3} 1
        ip -netns host0 neighbour add {1} lladdr 02:00:00:00:01:01 dev rail0
        ip -netns host1 neighbour add {0} lladdr 02:00:00:00:00:01 dev rail0",
        address(0, 0),
        address(0, 1),
        twin(0),
        twin(1)
    );
    TwoHosts { changes, ..TwoHosts::with_links(1) }.run(survives_resets);
}

fn survives_resets(site: &Site) {
    Traffic::beside(site, |_, watch| {
        for fault in [ResetBy(0), ResetBy(1)] {
            watch.await_striping(1);
            site.cause(fault, 0);
            site.repair(fault, 0);
        }
        watch.await_striping(1);
    })
}

/// Faults come and go faster than a rail fails over or returns, and on both links at once.
#[test]
fn links_flap_at_random() {
    let mut random = Random(test_seed());
    TwoHosts::with_links(2).run(|site| {
        Traffic::beside(site, |_, watch| {
            let mut faults = [None; 2];
            for _ in 0..16 {
                let link = random.below(2);
                match faults[link].take() {
                    Some(fault) => site.repair(fault, link),
                    None => site.cause(*faults[link].insert(random.pick(&FAULTS)), link),
                }
                sleep(Duration::from_millis(random.length(10) as u64));
            }
            for (link, fault) in faults.into_iter().enumerate() {
                fault.into_iter().for_each(|fault| site.repair(fault, link));
            }
            watch.await_striping(2);
        })
    });
}

/// The rail dies while it is idle. Then the sender makes one call, and leaves the rest to the library.
#[test]
fn a_send_into_a_black_hole_arrives_with_no_further_call() {
    TwoHosts::with_links(2).run(|site| {
        let group = site.join();
        Traffic::on(&group, site, |_, watch| watch.await_striping(2));
        let watch = Watch::new(site, &group);
        for link in 0..2 {
            site.cause(BlackHole, link);
            if site.rank == 0 {
                group.send(&pattern(100, link as u64), 1, 0).unwrap();
            } else {
                let (mut buffer, start) = ([0; 100], Instant::now());
                group.recv(&mut buffer, 0, 0).unwrap();
                assert!(start.elapsed() < watch.patience());
                assert_pattern(&buffer, link as u64);
            }
            site.repair(BlackHole, link);
            watch.await_that("the rail is up", || watch.is_up(&site.rail_on(link)));
        }
        site.meet();
    });
}

#[test]
fn a_link_that_is_down_before_the_job_starts_is_used_once_it_is_up() {
    TwoHosts::with_links(2).run(|site| scripts::link_1_is_out_at_first(site, DownOn(1)));
}

/// Ranks 2 and 3 know each other only from the registry, which they reached over the link that fails.
#[test]
fn two_ranks_first_talk_while_the_first_link_is_out() {
    let start = |fault| {
        TwoHosts { ranks: 4, ..TwoHosts::with_links(2) }.start(|site| {
            let group = site.join();
            site.cause(fault, 0);
            let start = Instant::now();
            Traffic::on(&group, site, |_, watch| {
                assert!(start.elapsed() < watch.patience(), "it took {:?}", start.elapsed());
                site.repair(fault, 0);
                watch.await_striping(2);
            })
        })
    };
    [DownOn(1), BlackHole].map(start).into_iter().for_each(Running::wait);
}

/// Nobody waits for a dead process to come back, even if only one link can bring the news.
#[test]
fn a_killed_peer_is_named_promptly() {
    for (victim, fault) in [(0, None), (1, None), (0, Some(BlackHole)), (1, Some(BlackHole))] {
        let job = TwoHosts::with_links(2).start_with_rank(|site, rank| {
            let mut deadline = Instant::now();
            let error = Traffic::until_error(site, |watch| {
                watch.await_striping(2);
                fault.into_iter().for_each(|fault| site.cause(fault, 0));
                if site.rank == victim {
                    rank.die();
                }
                deadline = Instant::now() + watch.patience();
            });
            assert_names(&error, ErrorKind::PeerFailed, &[&format!("rank {victim}")]);
            assert!(Instant::now() < deadline, "late: {error}");
        });
        job.wait();
    }
}

fn start_with_a_stopped_peer(links: usize, pause: Duration) -> Running {
    slowly(links, pause).start(|site| scripts::a_peer_pauses(site, links, pause))
}

fn start_with_outages_of(outage: Duration) -> Running {
    slowly(2, 2 * outage)
        .start(|site| scripts::each_link_fails_and_returns(site, [DownOn(0), BlackHole], outage))
}

/// Hosts for a job that spends `waiting` on little else.
fn slowly(links: usize, waiting: Duration) -> TwoHosts {
    let hosts = TwoHosts::with_links(links);
    TwoHosts { megabits: vec![50; links], time_limit: hosts.time_limit + waiting, ..hosts }
}

/// These mostly wait, so they run side by side. The pause is longer than a peer may go without a rail.
#[test]
fn lost_rails_fail_the_peer_but_a_pause_or_a_long_outage_does_not() {
    let pause = Duration::from_secs(22);
    let jobs = [
        TwoHosts::with_links(2).start(scripts::with_both_links_gone_the_error_names_peer_and_rails),
        start_with_a_stopped_peer(1, pause),
        start_with_a_stopped_peer(2, pause),
        start_with_outages_of(Duration::from_secs(7)),
    ];
    jobs.into_iter().for_each(Running::wait);
}

#[test]
#[ignore = "takes two minutes: `make soak` runs it"]
fn soak_a_pause_or_an_outage_of_a_minute_does_no_harm() {
    let minute = Duration::from_secs(60);
    let jobs = [start_with_a_stopped_peer(2, minute), start_with_outages_of(minute)];
    jobs.into_iter().for_each(Running::wait);
}
