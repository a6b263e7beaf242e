"""Compiles the one C program for each contender."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from built import INCLUDE, PROGRAMS, ROOT, library_flags
from driver.cases import CPP, FLOOR, OURS, PEERS, PYTHON, RUST

SOURCE = Path(__file__).resolve().parent.parent
LINKS = SOURCE / "links"
PEERS_SCRIPT = SOURCE.parent / "peers"
CARGO = os.environ.get("CARGO", "cargo")

# The same for every contender. Native vectors keep the rewriting and checking cheap.
FLAGS = ("-O3", "-march=native", "-flto", "-g", "-D_GNU_SOURCE", "-Wall", "-Wextra")
SHARED = ("-shared", "-fPIC", "-fno-semantic-interposition")

Words = list[str | Path]


def program(contender: str, wire: str) -> Path:
    return PROGRAMS / (f"{FLOOR}-{wire}" if contender == FLOOR else contender)


def _is_debug(built: Path) -> bool:
    """Rust and Python come from this tree, in the profile that `built` is named after."""
    return built.name == "debug"


def python(built: Path) -> list[str]:
    """An interpreter that has NumPy, PyTorch and our module."""
    return [str(ROOT / "scripts/with-python"), "debug" if _is_debug(built) else "release"]


def _compile(compiler: Words, output: Path, link: Words, is_always_stale: bool = False) -> None:
    command = [*compiler, *FLAGS, *sorted(SOURCE.glob("*.c")), "-o", output, *link]
    inputs = [*SOURCE.glob("*.[ch]"), *LINKS.glob("*.*"), *INCLUDE.rglob("*.h*")]
    recipe = repr([command, max(path.stat().st_mtime for path in inputs)])
    last_recipe = output.with_suffix(".recipe")
    is_current = output.exists() and last_recipe.exists() and last_recipe.read_text() == recipe
    if is_always_stale or not is_current:
        PROGRAMS.mkdir(parents=True, exist_ok=True)
        subprocess.run(command, check=True)
        last_recipe.write_text(recipe)


def _build_rust(output: Path, built: Path) -> None:
    """The C program is a shared library here, so that a change in it needs no link of Rust's."""
    library = PROGRAMS / "libharness.so"
    _compile(["cc"], library, ["-shared", "-fPIC", "-Dmain=__wrap_main"])
    profile = "dev" if _is_debug(built) else "release"
    command = [CARGO, "rustc", "--profile", profile, "--bench", "compare-link"]
    command += ["--message-format", "json-render-diagnostics", "--"]
    command += ["-C", f"link-args=-Wl,--wrap=main,--no-as-needed {library}"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    output.unlink(missing_ok=True)
    output.symlink_to(next(each["executable"] for each in messages if each.get("executable")))


def _build_python(output: Path, built: Path) -> None:
    ask = [*python(built), "-c", "import sysconfig; print(sysconfig.get_path('include'))"]
    headers = subprocess.check_output(ask, text=True).strip()
    _compile(["cc"], output, [*SHARED, f"-I{headers}", LINKS / "python.c"])


@functools.cache
def _build(contender: str, output: Path, built: Path) -> None:
    if contender in PEERS:
        subprocess.run([PEERS_SCRIPT, "install", contender], check=True)
        # Nothing here can tell that a peer has been moved or replaced.
        _compile([PEERS_SCRIPT, "cc", contender], output, [LINKS / "mpi.c"], is_always_stale=True)
    elif contender == OURS:
        _compile(["cc"], output, [LINKS / "fishplate.c", *library_flags(built)])
    elif contender == CPP:
        _compile(["cc"], output, [LINKS / "fishplate.cpp", *library_flags(built), "-lstdc++"])
    elif contender == RUST:
        _build_rust(output, built)
    elif contender == PYTHON:
        _build_python(output, built)
    else:
        _compile(["cc"], output, [LINKS / f"{output.name.replace(f'{FLOOR}-', 'bare_')}.c"])


def build(contender: str, wire: str, built: Path) -> None:
    """Installs a peer if it is missing, and compiles the program if it is out of date."""
    try:
        _build(contender, program(contender, wire), built)
    except subprocess.CalledProcessError:
        sys.exit(f"compare: cannot build for {contender}; --contenders can leave it out")
