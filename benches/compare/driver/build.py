"""Compiles the one C program for each contender."""

import functools
import subprocess
from pathlib import Path

from built import INCLUDE, PROGRAMS, library_flags
from driver.cases import FLOOR, OURS, PEERS

SOURCE = Path(__file__).resolve().parent.parent
LINKS = SOURCE / "links"
PEERS_SCRIPT = SOURCE.parent / "peers"

# The same for every contender. Native vectors keep the rewriting and checking cheap.
FLAGS = ("-O3", "-march=native", "-flto", "-g", "-D_GNU_SOURCE", "-Wall", "-Wextra")


def program(contender: str, wire: str) -> Path:
    return PROGRAMS / (f"{FLOOR}-{wire}" if contender == FLOOR else contender)


def _link_arguments(contender: str, wire: str, built: Path) -> list[str | Path]:
    if contender == OURS:
        return [LINKS / "fishplate.c", *library_flags(built)]
    if contender == FLOOR:
        return [LINKS / f"bare_{wire}.c"]
    return [LINKS / "mpi.c"]


@functools.cache
def _compile(contender: str, output: Path, *link: str | Path) -> None:
    compiler: list[str | Path] = [PEERS_SCRIPT, "cc", contender] if contender in PEERS else ["cc"]
    command = [*compiler, *FLAGS, *sorted(SOURCE.glob("*.c")), "-o", output, *link]
    inputs = [*SOURCE.rglob("*.[ch]*"), *INCLUDE.rglob("*.h*")]
    recipe = repr([command, max(path.stat().st_mtime for path in inputs if path.suffix != ".pyc")])
    last_recipe = output.with_suffix(".recipe")
    # Nothing here can tell that a peer has been moved or replaced, so those are always compiled.
    if contender in PEERS:
        subprocess.run([PEERS_SCRIPT, "install", contender], check=True)
    elif output.exists() and last_recipe.exists() and last_recipe.read_text() == recipe:
        return
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    subprocess.run(command, check=True)
    last_recipe.write_text(recipe)


def build(contender: str, wire: str, built: Path) -> None:
    """Installs a peer if it is missing, and compiles the program if it is out of date."""
    _compile(contender, program(contender, wire), *_link_arguments(contender, wire, built))
