"""The examples of the README and of docs/python.md, as the program of two ranks."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

from ranks import SECONDS_MAX

ROOT = Path(__file__).resolve().parents[3]


class Examples(unittest.TestCase):
    def test_they_run_under_the_launcher(self) -> None:
        text = "".join((ROOT / page).read_text() for page in ["README.md", "docs/python.md"])
        blocks = re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL)
        # The other tests start PyTorch's backend in the same words.
        programs = [block for block in blocks if "torch" not in block]
        self.assertGreater(len(programs), 1)
        launcher = [sys.executable, "-m", "fishplate", "run", "-n", "2", "--"]
        subprocess.run(
            [*launcher, sys.executable, "-c", "\n".join(programs)], check=True, timeout=SECONDS_MAX
        )
