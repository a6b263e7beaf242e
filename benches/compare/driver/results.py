"""Raw results, and their form as JSON."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from driver.cases import FLOOR, OPERATIONS, PEERS, Case, Configuration


@dataclass(frozen=True)
class Batch:
    ns: float
    calls: int
    # Before and after the batch; zeros across hosts, where there is nothing to probe.
    probe_ns: tuple[float, float]

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Batch":
        before, after = entry["probe_ns"]
        return cls(entry["ns"], entry["calls"], (before, after))

    @property
    def probe(self) -> float:
        return math.sqrt(self.probe_ns[0] * self.probe_ns[1])


@dataclass(frozen=True)
class Sample:
    """One contender's batches for one case, from one launch."""

    contender: str
    case: Case
    round: int
    tcp_bytes: float
    batches: tuple[Batch, ...]

    @property
    def avoids_tcp(self) -> bool:
        """Whether a TCP case received too little over TCP to have been computed there."""
        least = OPERATIONS[self.case.operation].least_wire_bytes(self.case)
        return self.case.configuration.wire == "tcp" and self.tcp_bytes < least


@dataclass(frozen=True)
class Failure:
    contender: str
    case: Case
    reason: str


@dataclass
class Results:
    machine: str
    started: str
    samples: list[Sample] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @classmethod
    def begin(cls, machine: str) -> "Results":
        return cls(machine, time.strftime("%Y-%m-%d %H:%M"))

    @property
    def is_sound(self) -> bool:
        """Whether fishplate ran every case, and on the wire that was asked for."""
        at_fault = {failure.contender for failure in self.failures}
        at_fault |= {sample.contender for sample in self.samples if sample.avoids_tcp}
        return at_fault <= {*PEERS, FLOOR}

    def extend(self, other: "Results") -> None:
        self.samples += other.samples
        self.failures += other.failures

    def adopt(self, other: "Results", contender: str, cases: Sequence[Case]) -> None:
        """Takes over what `other` holds of that contender for those cases."""
        wanted = set(cases)
        self.samples += [s for s in other.samples if s.contender == contender and s.case in wanted]
        self.failures += [
            f for f in other.failures if f.contender == contender and f.case in wanted
        ]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text())
        for entry in saved["samples"] + saved["failures"]:
            case = entry["case"]
            case["configuration"] = Configuration(**case["configuration"])
            case["variant"] = tuple(case.get("variant", ()))
            entry["case"] = Case(**case)
        for entry in saved["samples"]:
            entry["batches"] = tuple(map(Batch.from_json, entry["batches"]))
        samples = [Sample(**entry) for entry in saved["samples"]]
        failures = [Failure(**entry) for entry in saved["failures"]]
        return cls(saved["machine"], saved["started"], samples, failures)
