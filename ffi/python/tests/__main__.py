"""Runs the tests whose names contain any argument, or all, and reports passes and skips apart."""

import collections
import importlib
import sys
import time
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def cases(suite: Any) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def run(name: str, parts: list[str]) -> bool:
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(name))
    tests = [test for test in cases(suite) if any(part in test.id() for part in parts)]
    result, start = unittest.TestResult(), time.monotonic()
    unittest.TestSuite(tests).run(result)
    failed = result.failures + result.errors
    for test, trace in failed:
        print(f"FAILED {test.id()}\n{trace}")
    if tests:
        passed = len(tests) - len(failed) - len(result.skipped)
        counts = f"{passed} passed, {len(result.skipped)} skipped, {len(failed)} failed"
        print(f"{name}: {counts}, in {time.monotonic() - start:.1f} s")
    for reason, count in collections.Counter(why for _, why in result.skipped).most_common():
        print(f"{count:>6} skipped: {reason}")
    sys.stdout.flush()
    return not failed


names = sorted(path.stem for path in Path(__file__).parent.glob("test_*.py"))
outcomes = [run(name, sys.argv[1:] or [""]) for name in names]
sys.exit(not all(outcomes))
