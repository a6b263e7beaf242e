"""Times striping and failover between two network namespaces, over veth pairs shaped with tbf.

It also holds the bandwidth commands against iperf3 there.
It needs no privilege beyond making a user namespace, and no packet leaves it.
"""

import argparse
import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import figures
from built import add_built_option
from figures import Figure

HOSTS = ("server", "client")
# Megabits a second. Two cores carry the sum of a pair with time to spare.
EQUAL = (1000, 1000)
UNEQUAL = (400, 1600)
TRANSFER_BYTES = 64 << 20
RUN_SECONDS_MAX = 120
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x2_0000, 0x1000_0000, 0x4000_0000


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def enter_namespaces_of_our_own() -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET):
        sys.exit(f"rails: cannot make namespaces: {os.strerror(ctypes.get_errno())}")
    maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    # `ip netns` keeps its names there.
    shell("mount -t tmpfs tmpfs /run")


def address(link: int, host: str) -> str:
    return f"198.18.{link}.{1 + HOSTS.index(host)}"


@contextlib.contextmanager
def hosts_joined_by(megabits: Sequence[int]) -> Iterator[None]:
    for host in HOSTS:
        shell(f"ip netns add {host}; ip -netns {host} link set lo up")
    for link, rate in enumerate(megabits):
        shell(f"ip link add rail{link} netns server type veth peer rail{link} netns client")
        for host in HOSTS:
            shaper = f"tbf rate {rate}mbit burst 256k latency 50ms"
            shell(f"""ip -netns {host} address add {address(link, host)}/24 dev rail{link}
                      ip -netns {host} link set rail{link} mtu 9000 up
                      tc -netns {host} qdisc add dev rail{link} root {shaper}""")
    yield
    shell("ip -all netns delete")


def black_hole(link: int) -> None:
    """Each host addresses its frames to nobody, so they vanish and no kernel is told."""
    for host, other in (HOSTS, HOSTS[::-1]):
        entry = f"{address(link, other)} dev rail{link} lladdr 02:00:00:00:00:00"
        shell(f"ip -netns {host} neighbour replace {entry}")


@dataclass(frozen=True)
class Run:
    """The client of a pair benchmark, while it runs."""

    client: "subprocess.Popen[str]"

    def bytes_sent(self) -> list[int]:
        """On each link."""
        lines = Path(f"/proc/{self.client.pid}/net/dev").read_text().splitlines()
        rows = sorted(line.replace(":", " ").split() for line in lines)
        return [int(row[9]) for row in rows if row[0].startswith("rail")]

    def result(self, key: str) -> float:
        report = json.loads(self.client.communicate(timeout=RUN_SECONDS_MAX)[0])
        if report["error"]:
            sys.exit(f"rails: {report['error']}")
        return float(report["results"][0][key])


@contextlib.contextmanager
def running(command: Path, links: int, test: str, options: str) -> Iterator[Run]:
    rails = ",".join(f"tcp:rail{link}" for link in range(links))
    with contextlib.ExitStack() as processes:

        def start(host: str, *more: str, errors: int | None = None) -> "subprocess.Popen[str]":
            words = ["nsenter", f"--net=/run/netns/{host}", str(command), test, "--rails", rails]
            process = subprocess.Popen(
                [*words, "--json", *more], stdout=subprocess.PIPE, stderr=errors, text=True
            )
            processes.enter_context(process)
            processes.callback(process.kill)
            return process

        start("server", errors=subprocess.DEVNULL)
        yield Run(start("client", address(0, "server"), *options.split()))


def megabits_carried(command: Path, megabits: Sequence[int], transfers: int) -> float:
    """One message at a time, after one to warm up."""
    options = f"-s {TRANSFER_BYTES} -n {transfers} -t 1"
    with hosts_joined_by(megabits), running(command, len(megabits), "send-bw", options) as run:
        return 8e-6 * TRANSFER_BYTES * transfers / run.result("elapsed_sec")


def stall_seconds(command: Path, size_bytes: int, round_trips: int) -> float:
    """The longest round trip of a ping-pong whose busier rail falls silent."""
    options = f"-s {size_bytes} -n {round_trips}"
    with hosts_joined_by(EQUAL), running(command, 2, "send-lat", options) as run:
        # A quarter of the payload is well past the warm-up.
        while run.client.poll() is None and sum(run.bytes_sent()) < size_bytes * round_trips / 4:
            time.sleep(0.01)
        if run.client.poll() is None:
            sent = run.bytes_sent()
            black_hole(sent.index(max(sent)))
        was_hit = run.client.poll() is None
        seconds = 2e-6 * run.result("max_usec")
        if not was_hit:
            sys.exit("rails: the ping-pong ended before its rail was black-holed")
        return seconds


def report_striping(command: Path, rounds: int, transfers: int) -> list[Figure]:
    shapes = [EQUAL[:1], EQUAL, UNEQUAL[:1], UNEQUAL[1:], UNEQUAL, UNEQUAL[::-1]]
    samples = [
        [megabits_carried(command, shape, transfers) for shape in shapes] for _ in range(rounds)
    ]
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    carried = dict(zip(shapes, medians, strict=True))

    def figure(shape: tuple[int, ...], work: str, reference: float, target: float) -> Figure:
        where = f"{shape[0]:,} and {shape[1]:,} Mbit/s"
        row = "one large transfer, beside one rail" if shape == EQUAL else ""
        return Figure(where, work, carried[shape], reference, "Mbit/s", target, row)

    found = [figure(EQUAL, "beside one rail", carried[EQUAL[:1]], 1.9)]
    for shape in shapes[-2:]:
        found.append(figure(shape, "beside their sum", sum(carried[(r,)] for r in shape), 0.9))
    print(f"Messages of {TRANSFER_BYTES >> 20} MiB over TCP, in Mbit/s (median of {rounds})")
    for each in found:
        print(
            f"{each.where:>24} {each.ours:6.0f}, {each.work:<16} {each.reference:6.0f}:",
            f"{each.ratio:.2f} times; target {each.target}: {each.verdict}",
        )
    return found


def megabits_of_iperf3(seconds: int) -> float:
    """As its receiver counts them."""
    enter = {host: ["nsenter", f"--net=/run/netns/{host}", "iperf3"] for host in HOSTS}
    serve = [*enter["server"], "--server", "--one-off", "--forceflush"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout or () if "listening" in line)
            send = [*enter["client"], "--client", address(0, "server"), "--json", f"-t{seconds}"]
            report = json.loads(subprocess.check_output(send, timeout=RUN_SECONDS_MAX))
        finally:
            server.kill()
    return 1e-6 * float(report["end"]["sum_received"]["bits_per_second"])


def report_agreement(command: Path, seconds: int = 3) -> None:
    print(f"\nOne TCP stream for {seconds} s beside iperf3's, in Mbit/s")
    for rate in UNEQUAL:
        with hosts_joined_by([rate]):
            theirs = megabits_of_iperf3(seconds)
            for test in ("send-bw", "write-bw", "read-bw"):
                with running(command, 1, test, f"-D {seconds}") as run:
                    ours = 1e3 * run.result("average_gbit_per_sec")
                gap = ours / theirs - 1
                print(
                    f"{test:>9} shaped to {rate:4}: {ours:6.1f} against {theirs:6.1f}, {gap:+.1%};",
                    f"target 5%: {'met' if abs(gap) <= 0.05 else 'MISSED'}",
                    flush=True,
                )


def report_failover(command: Path, rounds: int) -> list[Figure]:
    print(f"\nThe longest round trip when one of two rails is black-holed (worst of {rounds})")
    found = []
    for name, size_bytes, round_trips in (("64 B", 64, 100_000), ("4 MiB", 4 << 20, 30)):
        stall = max(stall_seconds(command, size_bytes, round_trips) for _ in range(rounds))
        work = f"stall of a ping-pong of {name}"
        found.append(Figure("one of two is black-holed", work, 1e9 * stall, 1e9, "ns", 1))
        print(f"{name:>16} {stall:6.2f} s  target 1 s: {found[-1].verdict}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_built_option(parser)
    figures.add_json_option(parser)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each case; default 3")
    parser.add_argument("--transfers", type=int, default=2, help="messages in a run; default 2")
    options = parser.parse_args()
    if min(options.rounds, options.transfers) < 1:
        parser.error("--rounds and --transfers must be at least 1")
    command = options.built / "fishplate"
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    enter_namespaces_of_our_own()
    striping = report_striping(command, options.rounds, options.transfers)
    figures.save(options.json, striping + report_failover(command, options.rounds))
    report_agreement(command)


if __name__ == "__main__":
    main()
