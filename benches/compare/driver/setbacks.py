"""What a contender is no longer asked to run, after failing or being far too slow."""

from driver.cases import Case

# These bound the time that a contender which keeps hanging can spend on timeouts.
FAILURES_PER_OPERATION_MAX = 2
FAILURES_IN_A_ROW_MAX = 4


class Setbacks:
    """Of one contender in one configuration. A setback returns what follows from it."""

    def __init__(self) -> None:
        self._failed: list[Case] = []
        self._last_sizes: list[Case] = []
        self._failures_in_a_row = 0

    def allows(self, case: Case) -> bool:
        return (
            self._failures_in_a_row < FAILURES_IN_A_ROW_MAX
            and case not in self._failed
            and not any(map(case.extends, self._last_sizes))
        )

    def note_result(self) -> None:
        self._failures_in_a_row = 0

    def note_hopeless(self, case: Case) -> str:
        self._last_sizes.append(case)
        return "far slower than another peer, so not run at larger sizes"

    def note_failure(self, case: Case) -> str:
        self._failed.append(case)
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= FAILURES_IN_A_ROW_MAX:
            return f"not run again here after {FAILURES_IN_A_ROW_MAX} failures in a row"
        failures = sum(each.operation == case.operation for each in self._failed)
        if failures >= FAILURES_PER_OPERATION_MAX:
            self._last_sizes.append(case)
            return "this operation has failed before, so it is not run at larger sizes"
        return ""
