"""Compiles the one C program for each contender."""

import subprocess
from pathlib import Path

from driver.cases import FLOOR, OURS

SOURCE = Path(__file__).resolve().parent.parent
ROOT = SOURCE.parent.parent
PEERS_SCRIPT = SOURCE.parent / "peers"
RELEASE = ROOT / "target" / "release"
PROGRAMS = ROOT / "target" / "compare"
INCLUDE = ROOT / "ffi" / "c" / "include"

# The same for every contender. Native vectors keep the rewriting and checking cheap.
FLAGS = ("-std=gnu11", "-O3", "-march=native", "-flto", "-g", "-D_GNU_SOURCE", "-Wall", "-Wextra")


def program(contender: str, wire: str) -> Path:
    return PROGRAMS / (f"{FLOOR}-{wire}" if contender == FLOOR else contender)


def build(contender: str, wire: str) -> None:
    """Installs a peer if it is missing, and compiles the program if it is out of date."""
    inputs = [Path(__file__), *SOURCE.rglob("*.[ch]")]
    libraries = []
    if contender == OURS:
        compiler, link = ["cc", f"-I{INCLUDE}"], "fishplate.c"
        libraries = [f"-L{RELEASE}", f"-Wl,-rpath,{RELEASE}", "-lfishplate"]
        inputs += INCLUDE.glob("*.h")
    elif contender == FLOOR:
        compiler, link = ["cc"], f"bare_{wire}.c"
    else:
        subprocess.run([PEERS_SCRIPT, "install", contender], check=True)
        compiler, link = [str(PEERS_SCRIPT), "cc", contender], "mpi.c"

    output = program(contender, wire)
    # Nothing here can tell that a peer has been moved or replaced, so those are always compiled.
    if (
        contender in (OURS, FLOOR)
        and output.exists()
        and output.stat().st_mtime > max(path.stat().st_mtime for path in inputs)
    ):
        return
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    sources = [*sorted(SOURCE.glob("*.c")), SOURCE / "links" / link]
    subprocess.run([*compiler, *FLAGS, *sources, "-o", output, *libraries], check=True)
