//! Choosing devices, addresses and paths. These rely on the network that tests/soft-roce sets up,
//! and some change it, so they do nothing on any other machine.

use std::process::Command;

use fishplate::{Domain, ErrorKind};

use crate::common::data::{assert_pattern, pattern};
use crate::common::outages::shell;
use crate::common::{Job, Rail};
use crate::pair::{Pair, settings};

macro_rules! only_in_the_virtual_machine {
    () => {
        if std::env::var("TMPDIR").as_deref() != Ok("/run/tmp")
            || !std::fs::exists("/run/job/run").unwrap()
        {
            return println!("skipped: this is not the machine of tests/soft-roce");
        }
    };
}
pub(crate) use only_in_the_virtual_machine;

/// A script that runs when this is dropped.
struct Undo(&'static str);

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", self.0]).status();
    }
}

fn exchange_a_mebibyte(pair: Pair) {
    let mut buffer = vec![0; 1 << 20];
    pair.transfer(&pattern(buffer.len(), 1), &mut buffer);
    pair.reversed().transfer(&pattern(buffer.len(), 2), &mut buffer);
}

/// GID 0 is the interface's link-local address.
#[test]
#[ignore = "needs an RDMA device"]
fn the_roce_v2_ipv4_gid_is_chosen_and_reported() {
    only_in_the_virtual_machine!();
    let rail = Pair::between("verbs:rxe0", "verbs").sender.rail().unwrap();
    assert_eq!(rail, "verbs (rxe0 port 1, RoCE v2 GID 1 (192.0.2.1), MTU 4096)");
}

#[test]
#[ignore = "needs an RDMA device"]
fn device_gid_traffic_class_and_service_level_can_be_set() {
    only_in_the_virtual_machine!();
    let _undo = Undo("ip address del 198.51.100.2/24 dev rail1");
    shell("ip address add 198.51.100.2/24 dev rail1");
    // The kernel adds the GID a moment later.
    let rails = "verbs:rxe1:port=1:gid=2:tc=106:sl=3";
    while Domain::new(settings(rails))
        .is_err_and(|error| error.to_string().contains("has no GID 2"))
    {}
    let pair = Pair::between(rails, "verbs:rxe1");
    assert_eq!(
        pair.sender.rail().unwrap(),
        "verbs (rxe1 port 1, RoCE v2 GID 2 (198.51.100.2), MTU 4096)"
    );
    exchange_a_mebibyte(pair);
}

#[test]
#[ignore = "needs an RDMA device"]
fn what_does_not_exist_is_named_beside_what_does() {
    only_in_the_virtual_machine!();
    for (rails, words) in [
        ("verbs:mlx5_9", ["mlx5_9", "rxe0, rxe1"]),
        ("verbs:rxe0:port=2", ["rxe0", "no port 2"]),
        ("verbs:rxe0:gid=9", ["no GID 9", "1 (192.0.2.1)"]),
    ] {
        let error = Domain::new(settings(rails)).err().unwrap().to_string();
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}

/// An empty file of that name comes first in the library path.
#[test]
#[ignore = "needs an RDMA device"]
fn without_libibverbs_the_error_says_so_and_automatic_mode_works() {
    only_in_the_virtual_machine!();
    let _undo = Undo("rm -r /run/tmp/libraries");
    shell("mkdir -p /run/tmp/libraries; touch /run/tmp/libraries/libibverbs.so.1");
    Job::new(Rail::Verbs, 1).env("LD_LIBRARY_PATH", "/run/tmp/libraries").run(|_| {
        let error = Domain::from_env().err().unwrap().to_string();
        assert!(error.contains("libibverbs.so.1"), "{error}");
        assert_eq!(Domain::new(Default::default()).unwrap().verbs_counters(), None);
    });
}

/// No packet passes between rxe0 and rxe1.
#[test]
#[ignore = "needs an RDMA device"]
fn devices_on_different_networks_fall_back_to_tcp_or_say_why_not() {
    only_in_the_virtual_machine!();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let error = Pair::try_between("verbs:rxe0", "verbs:rxe1").err().unwrap();
            assert_ne!(error.kind(), ErrorKind::TimedOut);
            assert!(error.to_string().contains("rxe1 to 192.0.2.1"), "{error}");
        });
        let pair = Pair::between("verbs:rxe0,tcp", "verbs:rxe1,tcp");
        assert!(pair.sender.rail().unwrap().starts_with("tcp"));
        exchange_a_mebibyte(pair);
    });
}

/// Shared memory cannot be reached from another network namespace, and the devices can.
#[test]
#[ignore = "needs an RDMA device"]
fn automatic_mode_picks_verbs_between_network_namespaces() {
    only_in_the_virtual_machine!();
    Job::new(Rail::Chosen, 2).wrapped_in(&["unshare", "--net"]).run(|rank| {
        if rank.number == 0 {
            let peer = String::from_utf8(rank.board.read(0)).unwrap();
            shell(&format!("ip link add cable type veth peer name cable netns {peer}"));
        } else {
            rank.board.post(0, std::process::id().to_string().as_bytes());
        }
        rank.meet();
        shell(&format!("ip address add 203.0.113.{}/24 dev cable", 1 + rank.number));
        shell("ip link set lo up; ip link set cable up");
        rank.meet();
        let (domain, mut buffer) = (rank.domain(), vec![0; 1 << 20]);
        if rank.number == 0 {
            let listener = domain.listen_at("203.0.113.1:7000").unwrap();
            rank.meet();
            let receiver = listener.accept().unwrap();
            receiver.recv(&mut buffer, 0).unwrap();
            assert_pattern(&buffer, 1);
            Rail::Verbs.assert_is(receiver.rail());
            rank.meet();
        } else {
            rank.meet();
            let sender = domain.connect_to("203.0.113.1:7000").unwrap().wait().unwrap();
            sender.send(&pattern(buffer.len(), 1), 0).unwrap();
            rank.meet();
        }
    });
}
