"""`gpu_timer`."""

import dataclasses
import functools
import math
import numbers
import statistics
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import final

import pytest

from launchlib import Context
from launchlib.harness.reports import Timing
from launchlib.harness.stopwatch import CannotTimeError, Stopwatch, stopwatch_for, timing
from pytest_gpulaunch import options, roles
from pytest_gpulaunch.gating.directives import is_exclusive
from pytest_gpulaunch.measuring.intervals import Interval, median_of, ratio_of
from pytest_gpulaunch.measuring.sampling import Function, Sample, Sampler
from pytest_gpulaunch.measuring.unmeasured import DRY_RUN, Unmeasured
from pytest_gpulaunch.reporting.labels import NEW_TIMINGS
from pytest_gpulaunch.reporting.timings import describe
from pytest_gpulaunch.settings import Settings

_Judge = Callable[[str, Sample], tuple[Timing, Interval]]

_TIGHT = 0.01
"""An interval this narrow, as a share of its median, needs no more rounds."""
_USUAL_SECONDS = 0.08


class _Result:
    def __init__(self, result: Timing | Unmeasured) -> None:
        self._result = result

    def _figure(self, name: str) -> float:
        __tracebackhide__ = True
        if isinstance(self._result, Unmeasured):
            self._result.end_test()
        return float(getattr(self._result, name))

    def __repr__(self) -> str:
        result = self._result
        return f"<{result if isinstance(result, Unmeasured) else describe(result)}>"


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
        self._why_not = _why_not_judged(item)
        self._stopwatch: Stopwatch | None = None
        item.addfinalizer(self._free_memory)

    def __call__(self, fn: Function) -> Time:
        """The device time of `fn()`, which is called many times and must not wait for the GPU."""
        __tracebackhide__ = True
        return Time(self._measure(_checked(fn=fn), _time))

    def compare(
        self, candidate: Function, baseline: Function, *, at_most: float = 1.05
    ) -> Comparison:
        """Raise `AssertionError` if `candidate` surely takes over `at_most` times as long."""
        __tracebackhide__ = True
        judge = functools.partial(_comparison, _limit(at_most))
        result = self._measure(_checked(candidate=candidate, baseline=baseline), judge)
        if isinstance(result, Timing) and result.verdict == "too slow":
            raise AssertionError(f"The candidate takes {describe(result)}.")
        return Comparison(result)

    def _free_memory(self) -> None:
        self._stopwatch = None

    def _measure(self, functions: dict[str, Function], judge: _Judge) -> Timing | Unmeasured:
        __tracebackhide__ = True
        place, why_not = self._calling_place(), self._why_not
        # They may compile, tune or load their kernels, and the run's checks must see those.
        for function in functions.values():
            function()
        if why_not is None:
            try:
                return self._record(self._sample(place, functions, judge))
            except CannotTimeError as error:
                why_not = str(error)
        unmeasured = Unmeasured(self._context, "gpu_timer", why_not)
        if why_not == DRY_RUN:
            unmeasured.end_test()
        self._record(Timing(place, "not judged", why_not))
        return unmeasured

    def _sample(self, place: str, functions: dict[str, Function], judge: _Judge) -> Timing:
        __tracebackhide__ = True
        self._stopwatch = self._stopwatch or stopwatch_for(self._context)
        self._context.synchronize()
        host_seconds = max(timeit.timeit(each, number=1) for each in functions.values())
        self._context.synchronize()
        with timing(self._stopwatch) as laps:
            for sample in Sampler(laps, functions, host_seconds).samples():
                result, interval = judge(place, sample)
                is_enough = interval.relative_width <= _TIGHT or sample.seconds >= _USUAL_SECONDS
                if is_enough and result.verdict != "undecided":
                    break
        return result

    def _record(self, result: Timing) -> Timing:
        self._timings.append(dataclasses.asdict(result))
        return result

    def _calling_place(self) -> str:
        frame = sys._getframe(3)  # noqa: SLF001
        path = Path(frame.f_code.co_filename)
        shown = path.relative_to(self._root) if path.is_relative_to(self._root) else path
        return f"{shown.as_posix()}:{frame.f_lineno}"


def _time(place: str, sample: Sample) -> tuple[Timing, Interval]:
    (times,) = sample.microseconds
    interval = median_of(times)
    return Timing(place, "timed", sample.caveat, len(times), interval.median), interval


def _comparison(at_most: float, place: str, sample: Sample) -> tuple[Timing, Interval]:
    candidate, baseline = sample.microseconds
    ratio = ratio_of(candidate, baseline, sample.error_us)
    result = Timing(
        place,
        "too slow" if ratio.low > at_most else "within" if ratio.high <= at_most else "undecided",
        sample.caveat,
        rounds=len(candidate),
        median_us=statistics.median(candidate),
        baseline_us=statistics.median(baseline),
        ratio=ratio.median,
        ratio_low=ratio.low,
        ratio_high=ratio.high,
        at_most=at_most,
    )
    return result, ratio


def _why_not_judged(item: pytest.Item) -> str | None:
    config, settings = item.config, Settings.of(item.config)
    for flag, is_on in (
        (options.GUARD, settings.guard),
        (options.SANITIZE, settings.sanitize),
        (options.AS, settings.run_as),
    ):
        if is_on:
            return f"{options.spelling(config, flag)} changes how long kernels take"
    if settings.dry_run:
        return DRY_RUN
    if roles.is_worker(config) and not is_exclusive(item):
        return "other workers may use the GPU, unless gpu_timer is a test's or fixture's argument"
    return None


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
