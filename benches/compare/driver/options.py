"""The command line."""

import argparse
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from built import add_built_option
from driver import cases, hosts, local
from driver.filters import Filters

SIZE_MAX = 1 << 30
ROUNDS_DEFAULT = 3


@dataclass(frozen=True)
class Options:
    filters: Filters
    contenders: Sequence[str]
    # Whether each configuration that is run gets all its cases and contenders, in one run.
    is_whole: bool
    built: Path
    only_builds: bool
    # None leaves it to the time that the rounds take.
    rounds: int | None
    batches: int
    batch_ms: float
    timeout_seconds: int
    cpus: list[int]
    hosts: hosts.Hosts | None
    json: Path | None
    peers_from: Path | None

    @property
    def machine(self) -> str:
        return " and ".join(self.hosts.names) if self.hosts else local.describe(self.cpus)

    def choosing(self, contenders: Sequence[str]) -> "Options":
        """With those of a part's contenders that the command line allows."""
        return replace(self, contenders=[name for name in contenders if name in self.contenders])


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+)([KMG]?)", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 200, 64K or 1M")
    return int(match[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[match[2]]


def _sizes(text: str) -> cases.SizeChoice:
    named, ranges = [], []
    for part in text.split(","):
        low, is_range, high = part.partition(":")
        if is_range:
            ranges.append((_size(low or "0"), _size(high or str(SIZE_MAX))))
        else:
            named.append(_size(part))
    choice = cases.SizeChoice(tuple(named), tuple(ranges))
    if not choice.among(cases.SIZES):
        raise argparse.ArgumentTypeError(f"no standard size lies in {text}")
    if any(not 0 < size <= SIZE_MAX for size in named):
        raise argparse.ArgumentTypeError("a size goes from 1 to 1G")
    return choice


def _some_of(known: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(known)}")
        return names

    return parse


def _number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)

    return parse


def _rank_counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(_number(2, 256), text.split(","))))


def _host_pair(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(\w[\w.-]*),(\w[\w.-]*)", text)
    if not match or match[1] == match[2]:
        raise argparse.ArgumentTypeError("give two different hosts, as A,B")
    return match[1], match[2]


def _parser(parts: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="benches/compare",
        description="Times one C program over fishplate, its peers and a bare loop. "
        "Lists are separated by commas. Fails only if fishplate does; a missed target is printed.",
    )
    add = parser.add_argument
    add(
        "parts",
        nargs="?",
        type=_some_of([*parts, "all"]),
        default=parts[:1],
        metavar="PARTS",
        help=f"{','.join(parts)} or all (default {parts[0]}). A part's results are saved for "
        "`make compare-docs`, unless something other than --wire and --ranks filters them",
    )
    for flag, known in (
        ("--wire", cases.WIRES),
        ("--operation", tuple(cases.OPERATIONS)),
        ("--buffers", cases.BUFFERS),
        ("--contenders", cases.CONTENDERS),
    ):
        add(flag, type=_some_of(known), default=known, metavar="LIST", help=",".join(known))
    add("--ranks", type=_rank_counts, default=(), metavar="LIST", help="such as 2,8")
    add(
        "--variant",
        type=_some_of(cases.VARIANTS),
        default=(),
        metavar="LIST",
        help=f"all of these at once, where an operation allows it: {','.join(cases.VARIANTS)}",
    )
    add("--busy", action="store_true", help="beside a process that spins on the same cores")
    add(
        "--sizes",
        type=_sizes,
        default=cases.SizeChoice(),
        metavar="LIST",
        help="sizes such as 48,3K, or ranges of an operation's own such as :1K or 64K:16M",
    )
    add(
        "--rounds",
        type=_number(1, 1000),
        metavar="N",
        help=f"launches of each contender (default {ROUNDS_DEFAULT}, or 2 where they take long)",
    )
    for flag, high, default, meaning in (
        ("--batches", 64, 3, "batches of each case in a launch"),
        ("--batch-ms", 10_000, 3, "the least that a batch lasts"),
        ("--timeout", 86_400, 30, "seconds that one case may take"),
    ):
        meaning += f" (default {default})"
        add(flag, type=_number(1, high), default=default, metavar="N", help=meaning)
    add_built_option(parser)
    add("--only-build", action="store_true", help="compile for the contenders, and time nothing")
    add("--json", type=Path, metavar="FILE", help="save every batch of tuned or untuned")
    add(
        "--peers-from",
        type=Path,
        metavar="FILE",
        help="for tuning: time only fishplate, and take the rest from a --json file",
    )
    add(
        "--hosts",
        type=_host_pair,
        metavar="A,B",
        help="use verbs between two hosts that share this file system and take ssh, beside "
        "Open MPI with UCX, and with perftest as the floor; replaces --wire and --ranks",
    )
    add("--port", type=_number(1, 65535), default=18600, help="a free port on host A")
    return parser


def parse(arguments: Sequence[str], parts: Sequence[str]) -> tuple[Sequence[str], Options]:
    """Returns the parts that were asked for, and how to run them."""
    parser = _parser(parts)
    given = parser.parse_args(arguments)
    chosen = parts if "all" in given.parts else given.parts
    cpus = local.two_cores()
    if len(cpus) < 2 and not given.hosts:
        parser.error("the comparison needs two CPUs")
    if given.hosts and (list(chosen) != [parts[0]] or given.busy):
        parser.error(f"--hosts takes only the part {parts[0]}, without --busy")
    if len(set(given.variant) & set(cases.TYPE_BYTES)) > 1:
        parser.error("--variant takes one type at a time")
    filters = Filters(
        wires=given.wire,
        ranks=given.ranks,
        busy=given.busy,
        operations=given.operation,
        sizes=given.sizes,
        buffers=given.buffers,
        variant=given.variant,
    )
    has_all_contenders = given.contenders == cases.CONTENDERS and not given.peers_from
    return chosen, Options(
        filters=filters,
        contenders=given.contenders,
        is_whole=filters.keeps_configurations_whole and has_all_contenders and not given.hosts,
        built=given.built,
        only_builds=given.only_build,
        rounds=given.rounds,
        batches=given.batches,
        batch_ms=given.batch_ms,
        timeout_seconds=given.timeout,
        cpus=cpus,
        hosts=hosts.Hosts(given.hosts, given.port) if given.hosts else None,
        json=given.json,
        peers_from=given.peers_from,
    )
