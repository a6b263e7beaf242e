"""How each contender is launched on two hosts with RDMA cards, which share a file system."""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from driver.build import PEERS_SCRIPT, program
from driver.cases import FLOOR, MIB, OURS, Case, Configuration
from driver.processes import Command, Outcome

CONFIGURATION = Configuration("verbs", 2)
# perftest stands in for the floor.
CONTENDERS = (OURS, "ucx", FLOOR)
PERFTEST_TOOLS = {"pingpong": "ib_send_lat", "rate": "ib_send_bw"}
NOT_FOUND = "exit status 127"


def _ssh(host: str, script: str, secret: str = "") -> Command:
    # Quoted once more, since the login shell that ssh hands it to may not be a POSIX one.
    return Command(["ssh", "-o", "BatchMode=yes", host, f"sh -c {shlex.quote(script)}"], secret)


@dataclass(frozen=True)
class Hosts:
    names: tuple[str, str]
    port: int

    def commands(self, contender: str, arguments: Sequence[str]) -> list[Command]:
        invocation = [str(program(contender, CONFIGURATION.wire)), "--across-hosts", *arguments]
        if contender != OURS:
            return [Command([str(PEERS_SCRIPT), "across", ",".join(self.names), *invocation])]
        # The secret goes through standard input, because any user can read a command line.
        secret = secrets.token_hex(16) + "\n"
        commands = []
        for rank, host in enumerate(self.names):
            variables = [
                f"FISHPLATE_RANK={rank}",
                "FISHPLATE_SIZE=2",
                f"FISHPLATE_ROOT={self.names[0]}:{self.port}",
                "FISHPLATE_RAILS=verbs",
            ]
            rank_command = shlex.join(["env", *variables, *invocation])
            script = f"read -r FISHPLATE_SECRET && export FISHPLATE_SECRET && exec {rank_command}"
            commands.append(_ssh(host, script, secret))
        return commands

    def perftest_commands(self, case: Case, timeout_seconds: int) -> list[Command]:
        iterations = max(5, min(10_000, 1024 * MIB // case.size))
        tool = ["timeout", str(timeout_seconds), PERFTEST_TOOLS[case.operation], "-F"]
        tool += ["-p", str(self.port), "-s", str(case.size), "-n", str(iterations)]
        server, client = self.names
        return [
            _ssh(server, f"{shlex.join(tool)} >/dev/null"),
            # The client does not retry, so the server needs a head start.
            _ssh(client, f"sleep 1 && {shlex.join([*tool, server])}"),
        ]


def perftest_ns(case: Case, outcome: Outcome) -> float | None:
    """The fifth column is the typical latency in µs, or millions of messages a second."""
    for columns in map(str.split, outcome.lines):
        if len(columns) >= 5 and columns[0] == str(case.size):
            figure = float(columns[4])
            return 1e3 / figure if case.operation == "rate" else 1e3 * figure
    return None
