"""Taking readings of functions in turn, until they say enough."""

import functools
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping

from launchlib.harness.stopwatch import Stopwatch
from pytest_gpulaunch.measuring.intervals import FEWEST_READINGS

Function = Callable[[], object]

_WARM_UP_SECONDS = 0.01
_CALIBRATION_ROUNDS = 9
_PATIENCE_SECONDS = (0.02, 0.1, 0.5)
_MORE_ROUNDS = 1.4
_SHORTEST_US = 0.1


class Sampler:
    """Its functions are named as errors should call them."""

    def __init__(
        self, stopwatch: Stopwatch, wait: Callable[[], None], functions: Mapping[str, Function]
    ) -> None:
        self._stopwatch, self._wait, self._functions = stopwatch, wait, functions
        self._host_seconds = 0.0

    def batches(self) -> Iterator[tuple[list[list[float]], float]]:
        """Each function's microseconds so far, and the seconds spent. Each batch is larger."""
        __tracebackhide__ = True
        self._warm_up()
        began = time.perf_counter()
        overhead, empty_kernel = self._calibrate()
        readings: dict[str, list[float]] = {name: [] for name in self._functions}
        # Its own generator, as the test's may be seeded and must not move.
        order, shuffle = list(readings), random.Random().shuffle
        rounds, wanted = 0, FEWEST_READINGS
        while True:
            for _ in range(wanted - rounds):
                shuffle(order)
                for name in order:
                    reading = self._read(name, self._functions[name]) - overhead
                    readings[name].append(max(reading, _SHORTEST_US))
            if not rounds:
                for name, times in readings.items():
                    if statistics.median(times) < empty_kernel / 4:
                        raise ValueError(
                            f"gpu_timer: {name} gave this test's GPU no work. "
                            "Pass a function that launches the kernels when it is called."
                        )
            yield list(readings.values()), time.perf_counter() - began
            rounds, wanted = wanted, round(wanted * _MORE_ROUNDS)

    def _warm_up(self) -> None:
        __tracebackhide__ = True
        for function in self._functions.values():
            function()  # It may compile, tune or load its kernels.
            self._wait()
            began = time.perf_counter()
            function()
            self._host_seconds = max(self._host_seconds, time.perf_counter() - began)
            self._wait()
        # An idle GPU has slowed its clocks.
        deadline = time.perf_counter() + _WARM_UP_SECONDS
        while time.perf_counter() < deadline:
            for name, function in self._functions.items():
                self._read(name, function)

    def _calibrate(self) -> tuple[float, float]:
        """What a reading adds, and what an empty kernel does, from runs of one and of five."""
        runs = [functools.partial(self._stopwatch.launch_nothing, times) for times in (1, 5)]
        pairs = [
            [self._read("an empty kernel", run) for run in runs] for _ in range(_CALIBRATION_ROUNDS)
        ]
        one, five = map(statistics.median, zip(*pairs, strict=True))
        each = (five - one) / 4
        return one - each, each

    def _read(self, name: str, function: Function) -> float:
        __tracebackhide__ = True
        # A busy host is late now and then, but not three times in a row.
        for seconds in _PATIENCE_SECONDS:
            reading = self._stopwatch.read(function, seconds + 2 * self._host_seconds)
            if reading is not None:
                return reading
        raise ValueError(
            f"gpu_timer: {name} waits for the GPU, so its time would include the host's. Take out "
            "what waits: synchronize(), block_until_ready(), item(), a copy to or from the host, "
            "freeing a launchlib array, or over 1,000 launches, which fill the driver's queue."
        )
