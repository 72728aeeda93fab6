"""`gpu_timer`."""

import dataclasses
import math
import numbers
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import final

import pytest

from launchlib import Context
from launchlib.harness.kernels import unmarked_launches
from launchlib.harness.reports import Timing, Verdict
from launchlib.harness.stopwatch import Stopwatch, stopwatch_for, why_no_stopwatch
from pytest_gpulaunch import options
from pytest_gpulaunch.measuring.intervals import Interval, median_of, ratio_of
from pytest_gpulaunch.measuring.sampling import Function, Sampler
from pytest_gpulaunch.measuring.unmeasured import DRY_RUN, Unmeasured
from pytest_gpulaunch.reporting.labels import NEW_TIMINGS
from pytest_gpulaunch.reporting.timings import describe
from pytest_gpulaunch.settings import Settings

_TIGHT = 0.005
_USUAL_SECONDS = 0.08
_MOST_SECONDS = 1.0


class _Result:
    def __init__(self, timing: Timing | Unmeasured) -> None:
        self._timing = timing

    def _figure(self, name: str) -> float:
        __tracebackhide__ = True
        if isinstance(self._timing, Unmeasured):
            self._timing.end_test()
        return float(getattr(self._timing, name))

    def __repr__(self) -> str:
        timing = self._timing
        return f"<{timing if isinstance(timing, Unmeasured) else describe(timing)}>"


@final
class Time(_Result):
    @property
    def median_us(self) -> float:
        return self._figure("median_us")


@final
class Comparison(_Result):
    @property
    def ratio(self) -> float:
        """The candidate's time over the baseline's."""
        return self._figure("ratio")


@final
class GpuTimer:
    def __init__(self, context: Context, item: pytest.Item) -> None:
        self._context, self._root = context, item.config.rootpath
        self._timings = item.stash.setdefault(NEW_TIMINGS, [])
        self._why_not = _why_not_judged(item.config) or why_no_stopwatch(context)
        self._stopwatch: Stopwatch | None = None

    def __call__(self, fn: Function) -> Time:
        """The device time of `fn()`, which is called many times and must not wait for the GPU."""
        __tracebackhide__ = True
        place, functions = self._calling_place(), _checked(fn=fn)
        if self._why_not:
            return Time(self._only_run(place, functions, self._why_not))
        with unmarked_launches():
            for (times,), seconds in self._batches(functions):
                interval = median_of(times)
                if _is_enough(interval, seconds):
                    break
        timing = Timing(place, "timed", rounds=len(times), median_us=interval.median)
        return Time(self._record(timing))

    def compare(
        self, candidate: Function, baseline: Function, *, at_most: float = 1.05
    ) -> Comparison:
        """Raise `AssertionError` if `candidate` surely takes over `at_most` times as long."""
        __tracebackhide__ = True
        place, functions = self._calling_place(), _checked(candidate=candidate, baseline=baseline)
        at_most = _limit(at_most)
        if self._why_not:
            return Comparison(self._only_run(place, functions, self._why_not))
        with unmarked_launches():
            for (ours, theirs), seconds in self._batches(functions):
                ratio = ratio_of(ours, theirs)
                verdict = _verdict(ratio, at_most)
                is_settled = verdict != "undecided" and _is_enough(ratio, seconds)
                if is_settled or seconds > _MOST_SECONDS:
                    break
        timing = Timing(
            place,
            verdict,
            rounds=len(ours),
            median_us=statistics.median(ours),
            baseline_us=statistics.median(theirs),
            ratio=ratio.median,
            ratio_low=ratio.low,
            ratio_high=ratio.high,
            at_most=at_most,
        )
        self._record(timing)
        if verdict == "too slow":
            raise AssertionError(f"The candidate takes {describe(timing)}.")
        return Comparison(timing)

    def close(self) -> None:
        self._stopwatch = None

    def _batches(self, functions: dict[str, Function]) -> Iterator[tuple[list[list[float]], float]]:
        self._stopwatch = self._stopwatch or stopwatch_for(self._context)
        return Sampler(self._stopwatch, self._context.synchronize, functions).batches()

    def _only_run(self, place: str, functions: dict[str, Function], why: str) -> Unmeasured:
        """So that the run's checks see the kernels."""
        __tracebackhide__ = True
        for function in functions.values():
            function()
        unmeasured = Unmeasured(self._context, "gpu_timer", why)
        if why == DRY_RUN:
            unmeasured.end_test()
        self._record(Timing(place, "not judged", why))
        return unmeasured

    def _record(self, timing: Timing) -> Timing:
        self._timings.append(dataclasses.asdict(timing))
        return timing

    def _calling_place(self) -> str:
        frame = sys._getframe(2)  # noqa: SLF001
        path = Path(frame.f_code.co_filename)
        shown = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        return f"{shown.as_posix()}:{frame.f_lineno}"


def _why_not_judged(config: pytest.Config) -> str | None:
    settings = Settings.of(config)
    for flag, is_on in (
        (options.GUARD, settings.guard),
        (options.SANITIZE, settings.sanitize),
        (options.AS, settings.run_as),
    ):
        if is_on:
            return f"{options.spelling(config, flag)} changes how long kernels take"
    return DRY_RUN if settings.dry_run else None


def _checked(**functions: Function) -> dict[str, Function]:
    __tracebackhide__ = True
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"gpu_timer: {name} is a {type(function).__name__}; it must be a function of no "
                "arguments. Pass `lambda: f(x)`, and not `f(x)`."
            )
    return functions


def _limit(at_most: object) -> float:
    __tracebackhide__ = True
    if isinstance(at_most, bool) or not isinstance(at_most, numbers.Real):
        raise TypeError(f"at_most is {at_most!r}; it must be a number.")
    if not 0 < float(at_most) < math.inf:
        raise ValueError(
            f"at_most is {at_most!r}; it must be finite and over 0. For 5% slower, give 1.05."
        )
    return float(at_most)


def _is_enough(interval: Interval, seconds: float) -> bool:
    return interval.relative_width <= _TIGHT or seconds > _USUAL_SECONDS


def _verdict(ratio: Interval, at_most: float) -> Verdict:
    if ratio.low > at_most:
        return "too slow"
    return "within" if ratio.high <= at_most else "undecided"
