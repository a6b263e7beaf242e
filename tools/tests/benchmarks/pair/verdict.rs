//! The verdict on a link. What needs RDMA is in the workspace's `tests/verbs/perftest.rs`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use super::Server;
use crate::support::*;

#[test]
fn a_limit_sets_the_exit_status_of_both_ends() {
    for (test, limit, missed) in [
        ("write-bw", "--limit_bw 0", None),
        (
            "write-bw",
            "--report_gbits --min-bandwidth 1e9",
            Some("Gb/s is below the limit of 1000000000"),
        ),
        ("send-bw", "-y 1e9", Some("Mpps is below")),
        ("read-lat", "--limit_lat 1e9", None),
        ("read-lat", "--max-latency 0", Some("usec is above the limit of 0")),
    ] {
        let server = Server::start(&mut fishplate(&format!("{test} --json")));
        let client = finish(&mut server.client(&format!("{test} -n 5 {limit}")));
        let server = server.finish();
        assert_eq!(server.json()["summary"]["passed"], missed.is_none(), "{server:?}");
        assert_eq!(
            (client.table().len(), client.stdout.contains(": FAILED")),
            (1, missed.is_some())
        );
        for ended in [client, server] {
            match missed {
                Some(cause) => ended.assert_failed(cause),
                None => assert_eq!(ended.status, Some(0), "{ended:?}"),
            }
        }
    }
}

#[test]
fn the_verdict_has_each_rails_share_and_both_ends_counters() {
    let report = succeed("read-bw --local -n 20 --rails tcp --json").json();
    let verdict = &report["summary"];
    assert_eq!(verdict["rails"][0]["rail"], "tcp:lo");
    assert_eq!(number(&verdict["rails"][0], "traffic_percent"), 100.0);
    for end in ["client", "server"] {
        assert!(verdict[format!("{end}_port_errors")].is_array(), "{report}");
        assert!(report["setup"][end]["ports"][0]["mtu_bytes"].is_u64(), "{report}");
    }
}

/// Passes connections on to `port`. In each direction of each, it inverts one byte of payload, once `offset` bytes
/// other than zero have passed.
fn start_damaging_proxy(port: u16, offset: usize) -> u16 {
    let forward = move |mut from: TcpStream, mut to: TcpStream| {
        let (mut buffer, mut left) = ([0; 4096], Some(offset));
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let filled = buffer[..count].iter().filter(|byte| **byte != 0).count();
            // Every header has zeros in it, and few stretches of payload do.
            let mut stretches = buffer[..count].chunks_exact_mut(96);
            left = match (left, stretches.find(|it| !it.contains(&0))) {
                (Some(0), Some(payload)) => {
                    payload[48] ^= 0xff;
                    None
                }
                _ => left.map(|left| left.saturating_sub(filled)),
            };
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            for (from, to) in [(&client, &server), (&server, &client)] {
                to.set_nodelay(true).unwrap();
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || forward(from, to));
            }
        }
    });
    own_port
}

/// Four messages warm up, four are timed, and four are verified.
#[test]
fn one_wrong_byte_fails_both_ends() {
    // All have credit, so that no byte is sent ahead and then dropped.
    const BYTES: usize = 16 << 10;
    for (test, intact_messages, cause) in [
        ("send-bw", 6, "16384 bytes: wrong data arrived"),
        ("send-bw", 10, "of --verify: wrong data arrived"),
        ("write-bw", 10, "of --verify: wrong data arrived"),
        ("read-bw", 10, "of --verify: wrong data arrived"),
    ] {
        let server = Server::start(&mut fishplate(&format!("{test} --json")));
        let port = start_damaging_proxy(server.port, intact_messages * BYTES);
        let client = finish(&mut fishplate(&format!(
            "{test} -s {BYTES} -n 4 --verify --rails tcp 127.0.0.1 -p {port}"
        )));
        let server = server.finish();
        [&client, &server].into_iter().for_each(|ended| ended.assert_failed(cause));
        assert!(client.table().is_empty(), "{client:?}");
        assert_eq!(server.json()["summary"]["passed"], false);
    }
}

/// The shaper drops what is longer than its bucket, and tells nobody.
#[test]
#[ignore = "waits for ten seconds"]
fn soak_if_only_small_tcp_packets_pass_the_mtu_is_blamed() {
    let script = r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo mtu 9000 up
        tc qdisc add dev lo root tbf rate 1gbit burst 1500 latency 1s; exec "$0" "$@""#;
    let run = |line: &str| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-ec", script, FISHPLATE]);
        finish(command.args(line.split(' ')).args(["--local", "--rails", "tcp"]))
    };
    run("send-bw").assert_failed("messages of 1024 bytes arrive, and those of 2048 do not");
    assert_eq!(run("send-lat -n 5").status, Some(0));
}

/// The ends meet over `office`, and only the client names the other link.
#[test]
fn a_named_interface_carries_the_data_wherever_the_ends_meet() {
    let script = r#"PATH=$PATH:/usr/sbin:/sbin; mount -t tmpfs tmpfs /run; ip netns add server; net=0
        for link in office fabric; do
            net=$((net + 1)); ip link add $link up type veth peer $link netns server
            ip address add 198.18.$net.2/24 dev $link
            ip -netns server address add 198.18.$net.1/24 dev $link; ip -netns server link set $link up
        done
        nsenter --net=/run/netns/server timeout 120 "$0" send-bw 2>&1 >/dev/null |
            { read -r listening; "$0" send-bw 198.18.1.1 -n 5 --rails tcp:fabric --json; }"#;
    let mut command = Command::new("unshare");
    let report = finish(command.args([
        "--map-root-user",
        "--net",
        "--mount",
        "sh",
        "-ec",
        script,
        FISHPLATE,
    ]))
    .json();
    let rails = rows(&report)[0]["rails"].as_array().unwrap();
    assert!(rails.iter().map(|it| &it["rail"]).eq(["tcp:fabric"]), "{report}");
}
