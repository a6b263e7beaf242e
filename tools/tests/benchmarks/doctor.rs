//! `fishplate doctor`, on this host and on one that a made-up /sys describes.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

fn fast_path<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["fast_paths"].as_array().unwrap().iter().find(|path| path["name"] == name).unwrap()
}

#[test]
fn each_rail_is_tried_and_one_that_is_left_out_is_explained() {
    let report = finish(fishplate("doctor --json").env("FISHPLATE_RAILS", "shm,tcp")).json();
    assert_eq!((&report["ok"], &report["rails"]), (&json!(true), &json!(["shm", "tcp"])));
    assert_eq!(report["self_test"][0]["carried_by"], "shm");
    assert!(report["self_test"][1]["carried_by"].as_str().unwrap().starts_with("tcp"));
    assert_eq!(fast_path(&report, "shared memory")["on"], true);
    assert!(fast_path(&report, "RDMA")["fix"].as_str().unwrap().contains("FISHPLATE_RAILS"));
}

#[test]
fn a_bad_setting_is_a_failure_and_the_host_is_still_shown() {
    for (name, value, cause) in [
        ("FISHPLATE_RAILS", "tcp:nothing0", "nothing0"),
        ("FISHPLATE_RAIL", "tcp", "FISHPLATE_RAILS"),
        ("FISHPLATE_ALGORITHMS", "bogus", "FISHPLATE_ALGORITHMS"),
    ] {
        let ended = finish(fishplate("doctor --json").env(name, value).env("FISHPLATE_HOME", "/"));
        let report = ended.json();
        assert_eq!((ended.status, &report["ok"]), (Some(1), &json!(false)));
        assert!(report["errors"][0].as_str().unwrap().contains(cause), "{report}");
        assert!(report["warnings"][0].as_str().unwrap().contains("FISHPLATE_HOME"), "{report}");
        assert_eq!(report["rails"][0], "shm");
    }
}

#[test]
fn a_port_that_is_down_is_shown_with_its_gids_and_a_gpu() {
    let script = r#"PATH=/usr/bin:/bin:/usr/sbin:/sbin; ip link set lo up; mount -t tmpfs tmpfs /sys
        put() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; }
        port=/sys/class/infiniband/mlx5_0/ports/1 gpu=/sys/bus/pci/devices/0000:3b:00.0
        put $port/state '1: DOWN'; put $port/link_layer Ethernet; put $port/rate '100 Gb/sec (4X EDR)'
        put $port/gids/3 0000:0000:0000:0000:0000:ffff:c633:6401
        put $port/gids/4 0000:0000:0000:0000:0000:0000:0000:0000
        put $port/gid_attrs/types/3 'RoCE v2'; put $port/gid_attrs/ndevs/3 eth2
        put $gpu/vendor 0x10de; put $gpu/class 0x030200
        exec "$0" doctor"#;
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "--net", "sh", "-ec", script, FISHPLATE]);
    let ended =
        finish(command.env_remove("FISHPLATE_RAILS").stdout(Stdio::piped()).stderr(Stdio::piped()));
    assert_eq!(ended.status, Some(0), "{ended:?}");
    let port = "mlx5_0 port 1: DOWN, Ethernet, 100 Gb/sec (4X EDR)\n    not used\n    \
        why: its link is down\n    \
        fix: check the cable, and bring its interface up with `ip link set`\n    \
        GID 3   RoCE v2, eth2, 198.51.100.1\n\nGPUs\n  0000:3b:00.0\n";
    let fix = if cfg!(feature = "verbs") { "fix: check the cable" } else { "fix: build" };
    for words in [port, "OFF  RDMA", "OFF  GPUDirect", fix, "Jobs can run here, but without"] {
        assert!(ended.stdout.contains(words), "{words:?} in:\n{}", ended.stdout);
    }
}
