//! Three network namespaces on a bridge, which stand for the hosts of a job on [`Rail::Hosts`](super::Rail).

use super::namespaces::Namespaces;

/// Each rank's host. They are interleaved, and hold unequal numbers of ranks. A job of four has all three.
const HOSTS: [u32; 9] = [0, 1, 0, 2, 1, 0, 1, 0, 2];

/// Where rank 0 listens.
pub(super) const ROOT: &str = "192.0.2.10:29500";

pub fn host_of(rank: u32) -> u32 {
    HOSTS[rank as usize]
}

pub(super) fn make() -> Namespaces {
    Namespaces::new(
        r#"mount -t tmpfs tmpfs /run
        ip link add name switch mtu 9000 up type bridge
        for host in 0 1 2; do
            ip netns add host$host
            ip link add name port$host mtu 9000 master switch up type veth peer name eth0 netns host$host
            printf '%s\n' "address add 192.0.2.1$host/24 dev eth0" "link set eth0 mtu 9000 up" "link set lo up" |
                ip -netns host$host -batch -
        done"#,
    )
}

/// The command that runs its arguments on the host of `FISHPLATE_RANK`.
pub(super) fn entrance(namespaces: &Namespaces) -> Vec<String> {
    let hosts = HOSTS.map(|host| host.to_string()).join(" ");
    let script = format!(
        r#"pick() {{ shift "$FISHPLATE_RANK"; host=$1; }}; pick {hosts}
        exec nsenter --net=/run/netns/host$host "$@""#
    );
    [namespaces.entrance(), ["sh", "-ec", &script, "sh"].map(Into::into).into()].concat()
}
