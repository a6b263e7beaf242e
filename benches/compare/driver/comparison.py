"""Turns batches into one comparison for each case, from batches of like probe."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from driver.cases import FLOOR, INTERFACES, OURS, PEERS, Case, cases_of
from driver.results import Batch, Results, Sample

# A crossing is either near or far, several times apart, and wanders a little within each state.
LIKE_PROBE_FACTOR = 1.35
# A peer whose best batch is this much slower than another peer's median cannot be the fastest.
OUTCLASSED_FACTOR = 1.4
# From here a single call takes a noticeable part of a run.
SLOW_CALL_NS = 50e6
# A peer that spins where ranks share cores can need minutes for one large call.
HOPELESS_FACTOR = 20

Entrant = tuple[str, Case]


@dataclass(frozen=True)
class Estimate:
    ns: float
    # Half the interquartile range, as a share of the median.
    noise: float

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Estimate":
        times = [batch.ns for batch in batches]
        median = statistics.median(times)
        if len(times) < 2:
            return cls(median, 0)
        lower, _, upper = statistics.quantiles(times, n=4, method="inclusive")
        return cls(median, (upper - lower) / 2 / median)


@dataclass(frozen=True)
class Comparison:
    case: Case
    ours: Estimate | None
    peer: Estimate | None
    peer_name: str
    floor: Estimate | None
    probe_ns: float
    # False if a contender that matters has no batch of like probe, so that all of its were used.
    alike: bool

    @property
    def ratio(self) -> float | None:
        return self.peer.ns / self.ours.ns if self.ours and self.peer else None

    @property
    def noise(self) -> float:
        return sum(estimate.noise for estimate in (self.ours, self.peer) if estimate)

    @property
    def behind(self) -> bool:
        return self.ratio is not None and self.ratio * (1 + self.noise) < 1


def of_like_probe(batches: Iterable[Batch], probe_ns: float) -> list[Batch]:
    """The batches whose probes, both before and after, are near `probe_ns`."""
    low, high = probe_ns / LIKE_PROBE_FACTOR, probe_ns * LIKE_PROBE_FACTOR
    return [batch for batch in batches if low <= min(batch.probe_ns) <= max(batch.probe_ns) <= high]


class Field:
    """All batches that count, by contender and case."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._batches: dict[Entrant, list[Batch]] = defaultdict(list)
        for sample in samples:
            if not sample.avoids_tcp:
                self._batches[sample.contender, sample.case] += sample.batches

    def _entrants(self, contenders: Iterable[str], case: Case) -> list[Entrant]:
        entrants = [(name, theirs) for name in contenders for theirs in cases_of(name, [case])]
        return [entrant for entrant in entrants if entrant in self._batches]

    def is_outclassed(self, contender: str, case: Case) -> bool:
        """Whether another peer was much faster under conditions that were no better."""
        batches = self._batches.get((contender, case))
        if contender not in PEERS or not batches:
            return False
        best = min(batches, key=lambda batch: batch.ns)
        for rival in self._entrants(PEERS, case):
            # No state of the cores explains such a gap.
            if Estimate.of(self._batches[rival]).ns * HOPELESS_FACTOR < best.ns:
                return True
            fair = [b for b in self._batches[rival] if b.probe * LIKE_PROBE_FACTOR >= best.probe]
            if fair and Estimate.of(fair).ns * OUTCLASSED_FACTOR < best.ns:
                return True
        return False

    def lag_when_slow(self, contender: str, case: Case) -> float:
        """A peer's time over the fastest peer's where its calls are slow; otherwise 1."""
        if contender not in PEERS or (contender, case) not in self._batches:
            return 1
        times = {e: Estimate.of(self._batches[e]).ns for e in self._entrants(PEERS, case)}
        own = times[contender, case]
        return own / min(times.values()) if own >= SLOW_CALL_NS else 1

    def hopeless_ns(self, contender: str, case: Case) -> float:
        """The time above which a peer is not worth running at larger sizes."""
        if contender not in PEERS:
            return math.inf
        rivals = self._entrants((name for name in PEERS if name != contender), case)
        fastest_ns = min((Estimate.of(self._batches[e]).ns for e in rivals), default=math.inf)
        return max(SLOW_CALL_NS, fastest_ns * HOPELESS_FACTOR)

    def _best_covered_probe(self, entrants: Sequence[Entrant]) -> float:
        def coverage(probe_ns: float) -> tuple[bool, int, int]:
            counts = {e: len(of_like_probe(self._batches[e], probe_ns)) for e in entrants}
            has_ours = any(name == OURS and count for (name, _), count in counts.items())
            return has_ours, sum(map(bool, counts.values())), sum(counts.values())

        probes = {batch.probe for entrant in entrants for batch in self._batches[entrant]}
        return max(sorted(probes), key=coverage, default=0)

    def side_by_side(self, entrants: Sequence[Entrant]) -> list[Estimate]:
        """Of those that have run, from batches of like probe where they have such."""
        entrants = [entrant for entrant in entrants if entrant in self._batches]
        probe_ns = self._best_covered_probe(entrants)
        batches = [self._batches[entrant] for entrant in entrants]
        return [Estimate.of(of_like_probe(each, probe_ns) or each) for each in batches]

    def is_mixed(self, case: Case) -> bool:
        """Whether some comparison of this case lacks batches of like probe."""
        rivals = [PEERS, *([name] for name in INTERFACES)]
        lacks_floor = bool(self._entrants([FLOOR], case)) and not self.compare(case).floor
        return lacks_floor or not all(self.compare(case, each).alike for each in rivals)

    def compare(self, case: Case, rivals: Sequence[str] = PEERS) -> Comparison:
        peers = self._entrants(rivals, case)
        close_peers = [entrant for entrant in peers if not self.is_outclassed(*entrant)]
        entrants = self._entrants([OURS], case) + (close_peers or peers)
        floors = self._entrants([FLOOR], case)
        probe_ns = self._best_covered_probe(entrants or floors)
        alike = {e: of_like_probe(self._batches[e], probe_ns) for e in entrants + floors}
        estimates = {e: Estimate.of(alike[e] or self._batches[e]) for e in entrants}
        ours = estimates.pop((OURS, case), None)
        fastest = min(estimates, key=lambda entrant: estimates[entrant].ns, default=None)
        floor_batches = [batch for entrant in floors for batch in alike[entrant]]
        probes = [batch.probe for batches in alike.values() for batch in batches]
        return Comparison(
            case=case,
            ours=ours,
            peer=estimates[fastest] if fastest else None,
            peer_name=fastest[0] if fastest else "",
            floor=Estimate.of(floor_batches) if floor_batches else None,
            probe_ns=statistics.median(probes) if probes else probe_ns,
            alike=all(alike[entrant] for entrant in entrants),
        )


def compare_all(results: Results) -> list[Comparison]:
    """Of each case that fishplate has run, by configuration."""
    cases = dict.fromkeys(each.case for each in results.samples if each.contender == OURS)
    return list(map(Field(results.samples).compare, sorted(cases, key=lambda c: c.configuration)))
