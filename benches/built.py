"""Where the benchmarks find the product, and how they compile against it."""

import argparse
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE = ROOT / "ffi/c/include"
PROGRAMS = ROOT / "target/compare"


def _folder(text: str) -> Path:
    folder = Path(text).resolve()
    for name in ("libfishplate.so", "libfishplate.so.0", "fishplate"):
        if not (folder / name).exists():
            raise argparse.ArgumentTypeError(f"{folder} has no {name}; run `make build`")
    return folder


def add_built_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--built",
        type=_folder,
        default=str(ROOT / "target/release"),
        metavar="FOLDER",
        help="holds libfishplate.so and the fishplate command (default target/release)",
    )


def library_flags(built: Path, name: str = "fishplate") -> list[str]:
    return [f"-I{INCLUDE}", f"-L{built}", f"-Wl,-rpath,{built}", f"-l{name}"]
