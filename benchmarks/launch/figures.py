"""From several runs' samples to a row's figures."""

import statistics
from typing import NamedTuple

import numpy as np


class Figures(NamedTuple):
    """Each is the median, over the runs, of that figure in one run."""

    low: float
    median: float
    high: float
    ratio: float


def figures(runs: list[dict]) -> dict[str, Figures]:
    def of_one(run: dict, name: str) -> list[float]:
        low, median, high = statistics.quantiles(run["times"][name])
        return [low, median, high, median / statistics.median(run["times"][run["baselines"][name]])]

    return {
        name: Figures(*np.median([of_one(run, name) for run in runs], axis=0))
        for name in runs[0]["times"]
    }
