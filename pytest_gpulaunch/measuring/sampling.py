"""Taking readings of functions in turn."""

import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, final

from launchlib.harness.stopwatch import Laps
from pytest_gpulaunch.measuring.intervals import FEWEST_READINGS

Function = Callable[[], object]

_WARM_UP_SECONDS = 0.01
_LOOKS = ((0.02, 1), (0.04, 1), (0.08, 1), (0.16, 1), (0.32, 1), (0.64, 2), (1.0, 4))
"""The seconds, and the multiple of the fewest rounds, to reach before each look at the interval.

Looks are few, since each is another chance to be wrong. With the fewest rounds, as a slow function
would get by time alone, one stray reading leaves any ratio undecided.
"""
_PATIENCE_SECONDS = (0.02, 0.1, 0.5)


class Sample(NamedTuple):
    microseconds: list[list[float]]
    """For each function, a reading from each round."""
    error_us: float
    caveat: str | None
    seconds: float
    """Spent on it."""


@final
class Sampler:
    """Its functions are named as errors should call them."""

    def __init__(self, laps: Laps, functions: Mapping[str, Function], host_seconds: float) -> None:
        self._laps, self._functions = laps, functions
        self._turns: list[str] = []
        self._host_seconds = host_seconds
        # Its own generator, as the test's may be seeded and must not move.
        self._random = random.Random()

    def samples(self) -> Iterator[Sample]:
        """Each is the last with more rounds, until time runs out."""
        __tracebackhide__ = True
        self._warm_up()
        first, began, rounds, seconds = len(self._turns), time.perf_counter(), 0, 0.0
        for look, multiple in _LOOKS:
            fewest = multiple * FEWEST_READINGS
            if rounds >= fewest and seconds >= look:
                continue
            while rounds < fewest or seconds < look:
                self._round()
                rounds, seconds = rounds + 1, time.perf_counter() - began
            readings = self._laps.readings()
            turns = list(zip(self._turns, readings.microseconds, strict=True))[first:]
            times = [self._times_of(name, turns) for name in self._functions]
            yield Sample(times, readings.error_us, readings.caveat, seconds)

    def _warm_up(self) -> None:
        """An idle GPU has slowed its clocks."""
        __tracebackhide__ = True
        deadline = time.perf_counter() + _WARM_UP_SECONDS
        while time.perf_counter() < deadline:
            self._round()

    def _round(self) -> None:
        __tracebackhide__ = True
        for name in self._random.sample(list(self._functions), len(self._functions)):
            # A busy host is late now and then, but not three times in a row.
            patiences = (each + 2 * self._host_seconds for each in _PATIENCE_SECONDS)
            if not any(self._laps.run(self._functions[name], each) for each in patiences):
                raise ValueError(
                    f"gpu_timer: {name} waits for the GPU, so its time would include the host's. "
                    "Take out what waits: synchronize(), block_until_ready(), item(), a copy to or "
                    "from the host, freeing a launchlib array, or over 1,000 launches, which fill "
                    "the driver's queue."
                )
            self._turns.append(name)

    @staticmethod
    def _times_of(name: str, turns: list[tuple[str, float]]) -> list[float]:
        __tracebackhide__ = True
        times = [reading for turn, reading in turns if turn == name]
        if not statistics.median_low(times):
            raise ValueError(
                f"gpu_timer: {name} gave this test's GPU no work. "
                "Pass a function that launches its kernels each time that it is called."
            )
        return times
