"""What the checks share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Verdict = tuple[bool, str]
"""Whether a check passed, and what it saw."""

_TIMING_SECONDS = 1.0


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Findings:
    """The device that was asked for, a folder for scratch files, and the speeds that have been measured."""

    device: str
    folder: Path
    rates: dict[str, float]

    def time(self, name: str, work: Callable[[], object], *, units: int) -> float:
        """Record the units a second of ``work``, which must have been run once already, and wait for its device."""
        started, runs = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < _TIMING_SECONDS:
            work()
            runs += 1
        self.rates[name] = round(runs * units / seconds, 1)
        return self.rates[name]
