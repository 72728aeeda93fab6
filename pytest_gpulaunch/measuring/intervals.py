"""Medians with confidence intervals, which assume nothing of how the noise is distributed."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

RISK = 0.0005
"""The chance that the true median is under an interval, and also that it is over it."""
FEWEST_READINGS = math.ceil(-math.log2(RISK))


class Interval(NamedTuple):
    low: float
    median: float
    high: float

    @property
    def relative_width(self) -> float:
        return (self.high - self.low) / self.median


def median_of(readings: Sequence[float]) -> Interval:
    """Of `FEWEST_READINGS` or more."""
    ordered, outside = sorted(readings), _left_outside(len(readings))
    return Interval(ordered[outside], statistics.median(ordered), ordered[-1 - outside])


def ratio_of(candidate: Sequence[float], baseline: Sequence[float], error: float) -> Interval:
    """Of readings taken in pairs, so that a drift in the clocks cancels.

    `error` is how far the two may differ throughout, for the same work.
    """
    pairs = zip(candidate, baseline, strict=True)
    low, median, high = median_of([a / (b or error) for a, b in pairs])
    slack = error / statistics.median(baseline)
    return Interval(max(low - slack, 0), median, high + slack)


@functools.cache
def _left_outside(count: int) -> int:
    """At each end. How many readings fall under the true median is binomial."""
    outside, ways, total = 0, 1, 1
    while True:
        ways = ways * (count - outside) // (outside + 1)
        total += ways
        if total / 2**count > RISK:
            return outside
        outside += 1
