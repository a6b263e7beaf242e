"""maturin, which leaves out a feature that this machine cannot build.

`hwloc` needs libhwloc's headers, and `verbs` needs cmake and libclang. With build arguments, as
in `pip install -C build-args=--locked`, nothing is left out.
"""

import os
import sys
from pathlib import Path
from typing import Any

import maturin

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def __getattr__(hook: str) -> Any:
    return getattr(maturin, hook)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> Any:
    if config_settings or "MATURIN_PEP517_ARGS" in os.environ:
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    choices = ["cuda,verbs,hwloc", "cuda,verbs"]
    # On a host with an RDMA device, an error is better than a quiet fall back to TCP.
    if not any(Path("/sys/class/infiniband").glob("*")):
        choices += ["cuda,hwloc", "cuda"]
    for features in choices:
        print(f"fishplate: building with the features {features}", file=sys.stderr, flush=True)
        settings = {"build-args": f"--no-default-features --features {features}"}
        try:
            return maturin.build_wheel(wheel_directory, settings, metadata_directory)
        except SystemExit:
            continue
    sys.exit("fishplate: the build has failed. It needs Rust, and for RDMA cmake and libclang.")
