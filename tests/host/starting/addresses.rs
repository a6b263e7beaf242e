//! Ranks find the addresses that work by trying them.

use std::time::{Duration, Instant};

use fishplate::{ErrorKind, Group, Rendezvous};

use super::{check_all_have, domain_with_timeout, export, failure_of};
use crate::common::errors::assert_names;
use crate::common::namespaces::Namespaces;
use crate::common::scenarios::joining::shared_id;
use crate::common::{Job, Rail, Rank};

/// Two hosts with a link called `wire`, for even and odd ranks. Each has mount and IPC namespaces of its own, and
/// both are called `node`. `node0` and `node1` stand for their addresses elsewhere, and for loopback at home.
pub struct Hosts(Namespaces);

const IPV4: &str = "add wire 198.51.100.1$host/24";
const IPV6: &str = "add wire 2001:db8::1$host/64 nodad";
/// Listed before the link, and in subnets that both hosts have. One has the same address on both.
const DEAD_ENDS: &str = r#"for end in 0 1 2 3 4 5 6 7 8 9; do
        add end$end 203.0.113.$((end * 16 + 1 + (end > 0) * host))/28
    done"#;

impl Hosts {
    /// `addresses` runs for each `$host`, and calls `add INTERFACE ADDRESS`.
    fn new(addresses: &str) -> Self {
        Self(Namespaces::new(&format!(
            r#"mount -t tmpfs tmpfs /run
            echo 'hosts: files' >/run/nsswitch; mount --bind /run/nsswitch /etc/nsswitch.conf
            ip link add name switch up type bridge
            add() {{
                name=$1; shift
                if [ ! -e /run/$name$host ]; then
                    touch /run/$name$host
                    [ $name = wire ] && to="master switch" || to=
                    ip link add name $name-$host $to up type veth peer name $name netns host$host
                fi
                printf '%s\n' "address add dev $name $*" "link set $name up" | ip -netns host$host -batch -
            }}
            for host in 0 1; do
                ip netns add host$host; ip -netns host$host link set lo up
                {addresses}
                printf '%s\n' "127.0.1.1 node node$host" "198.51.100.1$((1 - host)) node$((1 - host))" >/run/hosts$host
            done"#
        )))
    }

    pub fn plain() -> Self {
        Self::new(IPV4)
    }

    fn with_dead_ends() -> Self {
        Self::new(&format!("{DEAD_ENDS}\n{IPV4}"))
    }

    pub fn job(&self, size: u32) -> Job {
        let script = r#"host=$((FISHPLATE_RANK % 2))
            exec nsenter --net=/run/netns/host$host unshare --mount --ipc --uts sh -ec '
                hostname node; mount --bind /run/hosts$0 /etc/hosts; exec "$@"' $host "$@""#;
        let entrance = self.0.entrance();
        let words = entrance.iter().map(String::as_str).chain(["sh", "-ec", script, "sh"]);
        Job::new(Rail::Chosen, size).wrapped_in(&Vec::from_iter(words))
    }
}

/// Ranks of one host share memory, and the others use the link.
fn check_rails(rank: &Rank, group: &Group) {
    check_all_have(group, 1);
    for peer in (0..rank.size).filter(|peer| *peer != rank.number) {
        group.send::<u8>(&[], peer, 0).unwrap();
    }
    for peer in (0..rank.size).filter(|peer| *peer != rank.number) {
        group.recv::<u8>(&mut [], peer, 0).unwrap();
        let expected = if peer % 2 == rank.number % 2 { Rail::Shm } else { Rail::Tcp };
        expected.assert_is(group.rail_to(peer));
    }
    rank.meet();
}

/// Tried in turn, the dead ends would take 13 seconds for each connection. A unique id and a folder give no hint
/// of the right address, and nor does a name that is loopback on rank 0's host.
#[test]
fn dead_ends_are_passed_over() {
    let hosts = Hosts::with_dead_ends();
    hosts.job(4).env("FISHPLATE_JOB", "ours").run(|rank| {
        let at = |root| Rendezvous::at_root(root, rank.number, rank.size);
        let by_id = Rendezvous::by_id(shared_id(rank, 0), rank.number, rank.size);
        for rendezvous in [by_id, at("/run/roots"), at("node0:7000"), at("198.51.100.10:7000")] {
            let start = Instant::now();
            check_rails(rank, &Group::join_on(&rank.domain(), rendezvous).unwrap());
            assert!(start.elapsed() < Duration::from_secs(12));
        }
        assert_eq!(std::fs::read_dir("/run/roots").unwrap().count(), 0);
    });
}

#[test]
fn with_only_dead_ends_the_error_lists_them() {
    let hosts = Hosts::new("add end1 203.0.113.1$host/25; add end2 203.0.113.20$host/25");
    hosts.job(2).run(|rank| {
        let id = shared_id(rank, 0);
        if rank.number == 0 {
            let error = failure_of(&domain_with_timeout(1), Rendezvous::by_id(id, 0, 2));
            assert_names(&error, ErrorKind::TimedOut, &["203.0.113.11:", "203.0.113.201:"]);
        }
        rank.meet();
    });
}

/// The hosts also share a name, and no namespace. Rank 0 comes last.
#[test]
fn host_names_may_resolve_to_loopback() {
    let hosts = Hosts::plain();
    hosts.job(4).env("FISHPLATE_ROOT", "node0:7000").run(|rank| {
        rank.meet();
        std::thread::sleep(Duration::from_millis(30) * (rank.size - rank.number));
        check_rails(rank, &Group::join().unwrap());
    });
}

/// As in Kubernetes, the root has no name until it runs.
#[test]
fn the_roots_name_may_appear_late() {
    let hosts = Hosts::plain();
    hosts.job(2).env("FISHPLATE_ROOT", "late:7000").run(|rank| {
        rank.meet();
        if rank.number == 0 {
            std::thread::sleep(Duration::from_millis(200));
            std::fs::write("/run/hosts1", "198.51.100.10 late\n").unwrap();
        }
        check_rails(rank, &Group::join().unwrap());
    });
}

/// Host 0 has both families, and host 1 only one. Each is rank 0 in turn, and they also meet by a unique id.
#[test]
fn a_dual_stack_host_meets_either_family() {
    for (only, other, root) in
        [(IPV4, IPV6, "198.51.100.1HOST:7000"), (IPV6, IPV4, "[2001:db8::1HOST]:7000")]
    {
        let hosts = Hosts::new(&format!("[ $host = 1 ] || {other}; {only}"));
        hosts.job(2).run(|rank| {
            for host in 0..2 {
                let root = root.replace("HOST", &host.to_string());
                let rendezvous = Rendezvous::at_root(root, rank.number ^ host, 2);
                check_all_have(&Group::join_on(&rank.domain(), rendezvous).unwrap(), 1);
            }
            if rank.number == 0 {
                rank.board.post(0, &fishplate::UniqueId::new().unwrap().to_bytes());
            }
            let id = fishplate::UniqueId::from_bytes(&rank.board.read(0)).unwrap();
            check_rails(
                rank,
                &Group::join_on(&rank.domain(), Rendezvous::by_id(id, rank.number, 2)).unwrap(),
            );
        });
    }
}

#[test]
fn a_root_that_is_not_rank_0s_address_is_named() {
    let hosts = Hosts::plain();
    hosts.job(1).run(|rank| {
        export("FISHPLATE_SIZE=2 FISHPLATE_ROOT=198.51.100.11:7000");
        let error = failure_of(&rank.domain(), Rendezvous::from_env().unwrap());
        assert_names(&error, ErrorKind::System, &["198.51.100.11:7000", "rank 0's host"]);
    });
}
