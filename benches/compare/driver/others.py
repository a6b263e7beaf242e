"""The parts that are benchmarks of their own."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import figures
from built import ROOT
from driver import store
from driver.build import python
from driver.options import Options


@dataclass(frozen=True)
class Other:
    name: str
    # In the table of targets, if it has rows there.
    title: str
    # What its figures are held against.
    reference: str
    # Given the folder of --built. The benchmark also takes --json.
    command: Callable[[Path], list[str | Path]]

    def run(self, options: Options) -> bool:
        path = store.path_of(self.name)
        return subprocess.run([*self.command(options.built), "--json", path]).returncode == 0

    def saved(self) -> list[figures.Figure]:
        path = store.path_of(self.name)
        return figures.load(path) if path.exists() else []


def _script(name: str) -> Callable[[Path], list[str | Path]]:
    return lambda built: [sys.executable, ROOT / "benches" / name, "--built", built]


OTHERS = (
    Other("rails", "two equal rails", "Held against", _script("rails.py")),
    Other("cache", "registration cache", "UCX", lambda _: [ROOT / "mr-cache/benches/compare"]),
    Other("start-up", "start-up", "Open MPI", _script("start_up.py")),
    Other(
        "pytorch",
        "PyTorch, 2 and 4 ranks",
        "Gloo",
        lambda built: [*python(built), ROOT / "benches/torch_beside_gloo.py"],
    ),
    Other("instructions", "", "Budget", _script("instructions.py")),
    Other("growth", "", "At a tenth", _script("growth.py")),
)
