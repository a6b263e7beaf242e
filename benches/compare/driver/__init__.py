"""Builds the comparison program for each contender, runs it and judges the results."""

import sys
from pathlib import Path

# For what the driver shares with the other benchmarks.
sys.path.append(str(Path(__file__).resolve().parents[2]))
