"""How each contender is launched on this host."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from driver.build import LINKS, PEERS_SCRIPT, program, python
from driver.cases import FLOOR, PEERS, PYTHON, Configuration
from driver.processes import Command, in_background


def two_cores() -> list[int]:
    """The first two CPUs open to us that are not threads of one core, if there are such."""
    first, *others = sorted(os.sched_getaffinity(0))

    def siblings(cpu: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(cpu)

    return [first, *sorted(others, key=lambda cpu: siblings(cpu) == siblings(first))[:1]]


def describe(cpus: Sequence[int]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = os.uname()
    numbers = " and ".join(map(str, cpus))
    return f"{model[1] if model else system.machine}, CPUs {numbers}, Linux {system.release}"


def competitor(configuration: Configuration) -> contextlib.AbstractContextManager[None]:
    """The process that a busy configuration runs beside. It also ends if the driver is killed."""
    if not configuration.busy:
        return contextlib.nullcontext()
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    return in_background(Command([sys.executable, "-c", spin]))


def commands(
    contender: str, configuration: Configuration, arguments: Sequence[str], built: Path
) -> list[Command]:
    wire, ranks = configuration.wire, str(configuration.ranks)
    invocation = [str(program(contender, wire)), *arguments]
    if contender == FLOOR:
        return [Command(invocation)]
    if contender == PYTHON:
        invocation = [*python(built), str(LINKS / "python.py"), *invocation]
    if contender not in PEERS:
        launcher = [str(built / "fishplate"), "run", "-n", ranks, "--"]
        # The default rails are what is judged on shared memory.
        rails = ["FISHPLATE_RAILS=tcp"] if wire == "tcp" else ["-u", "FISHPLATE_RAILS"]
        return [Command(["env", *rails, *launcher, *invocation])]
    return [Command([str(PEERS_SCRIPT), "run", contender, wire, ranks, *invocation])]
