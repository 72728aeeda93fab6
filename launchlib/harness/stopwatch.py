"""The device times of a series of calls.

CUPTI's records give each from the start of its first kernel or copy to the end of its last.
Without them, events around the whole context do, but less exactly.
"""

import contextlib
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, final

from launchlib.backend.measuring import HOLD
from launchlib.backend.stopwatch import Lap, Stopwatch
from launchlib.harness.kernels import unmarked_launches
from launchlib.harness.trace import OUR_KERNELS, TAKEN, Activity, Trace, backend_of, tracing
from launchlib.interop.profilers import library_that_events_cannot_time
from launchlib.runtime.context import Context

__all__ = ["CannotTimeError", "Laps", "Readings", "Stopwatch", "stopwatch_for", "timing"]

_TICK_US = 0.032
# A stream on another hardware queue than the events' reads 1.8 us longer on Hopper, and older
# cards round events to a microsecond.
_EVENT_ERROR_US = 2.5
_SHORTEST_BY_EVENTS_US = 0.5
_EMPTY_LAPS = 5
_LONG_PATIENCE_SECONDS = 1.0


class CannotTimeError(Exception):
    """Because of this machine or process, and not of the function."""


class Readings(NamedTuple):
    microseconds: list[float]
    """Zero for a call that gave the device no work."""
    error_us: float
    """How far two functions' readings may differ for the same work, however many are taken."""
    caveat: str | None


def stopwatch_for(context: Context) -> Stopwatch:
    if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        raise CannotTimeError("CUDA_LAUNCH_BLOCKING=1 makes every launch wait")
    if (driver := context.device.driver_version) and not driver.at_least(12, 5):
        raise CannotTimeError(f"timing needs a driver of CUDA 12.5+; this one is {driver}")
    return Stopwatch(backend_of(context))


@contextlib.contextmanager
def timing(stopwatch: Stopwatch) -> Iterator["Laps"]:
    """Enter it while the device is idle."""
    with unmarked_launches(), tracing() as trace:
        yield Laps(stopwatch, trace)


@final
class Laps:
    def __init__(self, stopwatch: Stopwatch, trace: Trace) -> None:
        self._stopwatch, self._trace = stopwatch, trace
        self._laps = [
            stopwatch.lap(lambda: None, _LONG_PATIENCE_SECONDS) for _ in range(_EMPTY_LAPS)
        ]

    def run(self, function: Callable[[], object], patience: float) -> bool:
        """False, with no reading, if the call took over `patience` seconds to return."""
        self._laps.append(self._stopwatch.lap(function, patience))
        return self._laps[-1].was_held

    def readings(self) -> Readings:
        """One for each true answer from `run` so far."""
        self._trace.catch_up()
        laps, problem = self._laps, self._trace.problem
        times = None if problem else _by_records(laps, self._trace.activities)
        error, caveat = _TICK_US, None
        if times is None:
            problem = problem or TAKEN
            if library := library_that_events_cannot_time():
                raise CannotTimeError(f"only CUPTI can time {library}, and {problem}")
            times, error = _by_events(laps), _EVENT_ERROR_US
            caveat = f"they are exact only to {error} us, and {problem}"
        held = [times[i] for i in range(_EMPTY_LAPS, len(laps)) if laps[i].was_held]
        return Readings(held, error, caveat)


def _by_events(laps: Sequence[Lap]) -> list[float]:
    overhead = min(lap.microseconds for lap in laps[:_EMPTY_LAPS])
    times = (lap.microseconds - overhead for lap in laps)
    return [time if time >= _SHORTEST_BY_EVENTS_US else 0 for time in times]


def _by_records(laps: Sequence[Lap], activities: Sequence[Activity]) -> list[float] | None:
    """`None` if some are missing."""
    holds: list[Activity] = []
    work: list[list[Activity]] = []
    for each in activities:
        if each.symbol == HOLD:
            holds.append(each)
            work.append([])
        elif holds and each.device == holds[-1].device and each.symbol not in OUR_KERNELS:
            work[-1].append(each)
    if len(holds) != len(laps) or not all(0 < each.start <= each.end for each in activities):
        return None
    # CUPTI's unit is not known, but each hold tells its own end by the device's clock.
    half = len(laps) // 2
    microseconds_per_unit = (
        statistics.median(
            (laps[i + half].released_ns - laps[i].released_ns)
            / (holds[i + half].end - holds[i].end)
            for i in range(half)
        )
        / 1000
    )
    return [
        microseconds_per_unit * (max(it.end for it in lap) - min(it.start for it in lap))
        if lap
        else 0
        for lap in work
    ]
