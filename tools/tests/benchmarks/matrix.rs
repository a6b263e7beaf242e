//! `fishplate matrix`, mostly among four network namespaces on two bridges.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Only faults stand out that are far beyond what any load on this host could do.
const LENIENT: &str = "-D 0.03 -s 256K --min-bandwidth 1 --max-latency 1000000000";

/// Hosts `h0` to `h3` have `eth0` and `eth1`. `faults` is shell commands, and `ranks` their hosts.
fn among_hosts(faults: &str, ranks: &str, flags: &str) -> Ended {
    let script = format!(
        r#"PATH=/usr/bin:/bin:/usr/sbin:/sbin; mount -t tmpfs tmpfs /run
        for rail in 0 1; do ip link add name switch$rail up type bridge; done
        for host in 0 1 2 3; do
            ip netns add h$host
            for rail in 0 1; do
                echo "link add name port$host$rail master switch$rail up type veth peer name eth$rail netns h$host"
            done | ip -batch -
            printf '%s\n' "address add 192.0.2.1$host/24 dev eth0" "address add 198.51.100.1$host/24 dev eth1" \
                "link set eth0 up" "link set eth1 up" "link set lo up" | ip -netns h$host -batch -
        done
        # What one host sends to one subnet or address on eth1. An offloaded packet would pass whole.
        shape() {{
            ip -netns $1 link set eth1 gso_max_segs 1
            printf '%s\n' "qdisc add dev eth1 root handle 1: htb" \
                "class add dev eth1 parent 1: classid 1:1 htb rate 250kbit" \
                "filter add dev eth1 parent 1: protocol ip u32 match ip dst $2 flowid 1:1" | tc -netns $1 -batch -
        }}
        {faults}
        export FISHPLATE_SIZE=$(echo {ranks} | wc -w) FISHPLATE_ROOT=192.0.2.10:29500 FISHPLATE_SECRET=test
        export FISHPLATE_TIMEOUT=120 FISHPLATE_RAILS=tcp:eth0
        rank() {{
            FISHPLATE_RANK=$1 nsenter --net=/run/netns/$2 unshare --uts --mount sh -ec \
                'echo $0 >/proc/sys/kernel/hostname; mount -t tmpfs tmpfs /sys; exec "$@"' $2 "$0" matrix {LENIENT} {flags}
        }}
        number=0
        for host in {ranks}; do
            [ $number = 0 ] || rank $number $host &
            number=$((number + 1))
        done
        rank 0 h0 || status=$?
        wait; exit $status"#
    );
    let mut command = Command::new("unshare");
    command.args([
        "--user",
        "--map-root-user",
        "--mount",
        "--net",
        "sh",
        "-ec",
        &script,
        FISHPLATE,
    ]);
    finish(command.env_clear())
}

fn findings(report: &Value) -> Value {
    let all = report["summary"]["findings"].as_array().unwrap_or_else(|| panic!("{report}"));
    all.iter().map(|it| json!([it["rail"], it["fault"], it["subject"], it["hosts"]])).collect()
}

#[test]
fn one_shaped_link_among_four_hosts_is_named() {
    let flags = "--rails tcp --timeout 120 --json";
    let ended = among_hosts("shape h3 198.51.100.11", "h0 h1 h0 h2 h3 h3", flags);
    ended.assert_failed("tcp:eth1: the link between h1 and h3 is slow");
    let report = ended.json();
    assert_eq!(findings(&report), json!([["tcp:eth1", "bandwidth", "link", ["h1", "h3"]]]));
    let rows = report["results"].as_array().unwrap();
    assert_eq!(rows.iter().filter(|row| row["is_repeat"] == false).count(), 2 * 6);
    for way in rows.iter().flat_map(|row| [&row["there"], &row["back"]]) {
        let gbit = number(way, "bytes") * 8.0 / number(way, "elapsed_sec") / 1e9;
        assert_close(number(way, "gbit_per_sec"), gbit);
    }
    let shaped =
        rows.iter().rfind(|row| row["rail"] == "tcp:eth1" && row["ranks"] == json!([1, 4]));
    assert!(number(&shaped.unwrap()["back"], "gbit_per_sec") < 0.001, "{shaped:?}");
}

#[test]
fn a_slow_host_and_one_without_the_rail_are_named_under_the_heat_map() {
    let faults = "shape h2 198.51.100.0/24; ip -netns h1 link delete eth1";
    let ended = among_hosts(faults, "h0 h1 h2 h3", "--rails tcp:eth1 --timeout 120");
    assert_eq!(ended.status, Some(1), "{ended:?}");
    let faults = Vec::from_iter(ended.stdout.lines().filter(|line| line.starts_with("FAULT")));
    let [missing, slow] = faults[..] else { panic!("{}", ended.stdout) };
    assert!(missing.contains("host h1 lacks this rail"), "{missing}");
    assert!(
        slow.contains("host h2 is slow with 2 others") && slow.contains("when it sends"),
        "{slow}"
    );
    let its_row = ended.stdout.lines().find(|line| line.starts_with("   2 h2")).unwrap();
    assert_eq!(its_row.matches('*').count(), 2, "{}", ended.stdout);
    assert!(!ended.stdout.contains('\x1b'));
}

#[test]
fn ranks_of_one_host_are_measured_on_each_of_its_rails() {
    let line = "matrix --local 3 --rails shm,tcp -D 0.001 --timeout 120 --serial --json";
    let report = succeed(line).json();
    assert_eq!(report["setup"]["rails"], json!(["shm", "tcp:lo"]));
    assert_eq!((rows(&report).len(), findings(&report)), (6, json!([])));
    assert_eq!(report["summary"]["is_whole"], true);
}

#[test]
#[ignore = "it waits for its timeout"]
fn soak_a_broken_link_is_named_and_stops_nothing() {
    // The second carries the orders too.
    for (rail, address) in [("tcp:eth1", "198.51.100.12"), ("tcp:eth0", "192.0.2.12")] {
        let faults = format!("ip -netns h1 route add blackhole {address}");
        let ended = among_hosts(&faults, "h0 h1 h2 h3", "--rails tcp --timeout 40 --json");
        assert_eq!(findings(&ended.json()), json!([[rail, "failed", "link", ["h1", "h2"]]]));
        assert_eq!(ended.json()["summary"]["is_whole"], true, "{ended:?}");
        assert_eq!(ended.stderr.lines().count(), 1, "{ended:?}");
    }
}
