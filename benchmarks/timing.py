"""How well `gpu_timer.compare` and Triton's `do_bench` tell a 5% slowdown from none.

Needs a GPU, torch and Triton: python benchmarks/timing.py [--repeats 200] [--do-bench-repeats 200]

The kernel doubles as many floats as take 20 us, and its slow form doubles 5% more of them.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tabulate import tabulate
from triton.testing import do_bench

from launchlib.capability.report import read_report

MICROSECONDS, AT_MOST = 20, 1.02
CASES = {"against itself": 1, "5% more work": 1.05}
HEADERS = ["", "Timer", "Runs", "Failed", "Undecided", "Median ratio", "Middle 90%", "Range"]
HEADERS += ["Median s", "95% within, s", "Most s"]


class Trial:
    """A plugin, whose fixture is the whole of a test."""

    def __init__(self, repeats):
        self.repeats, self.seconds = repeats, []
        self.x, self.y = torch.randn(2, 2**26, device="cuda")

    def kernel(self, count):
        x, y = (each[: int(count) // 1024 * 1024] for each in (self.x, self.y))
        return lambda: torch.mul(x, 2, out=y)

    @pytest.fixture
    def comparisons(self, gpu_timer):
        count = 2**22
        for _ in range(3):
            count *= MICROSECONDS / gpu_timer(self.kernel(count)).median_us
        self.baseline = self.kernel(count)
        self.kernels = {case: self.kernel(count * share) for case, share in CASES.items()}
        for kernel in self.kernels.values():
            for _ in range(self.repeats):
                began = time.perf_counter()
                with contextlib.suppress(AssertionError):
                    gpu_timer.compare(kernel, self.baseline, at_most=AT_MOST)
                self.seconds.append(time.perf_counter() - began)


def timings_of(trial):
    with tempfile.TemporaryDirectory() as folder:
        test, report = Path(folder, "test_trial.py"), Path(folder, "report.json")
        test.write_text("def test(comparisons): pass")
        arguments = [str(test), "-q", "--gpu-strict", f"--gpu-report={report}"]
        with contextlib.redirect_stdout(sys.stderr):
            if status := pytest.main(arguments, plugins=[trial]):
                sys.exit(status)
        return [each for each in read_report(report).tests[0].timings if each.ratio]


def by_do_bench(kernel, baseline):
    began = time.perf_counter()
    ratio = do_bench(kernel, return_mode="median") / do_bench(baseline, return_mode="median")
    return ratio, time.perf_counter() - began


def figures(ratios, seconds):
    least, low, median, high, most = np.percentile(ratios, [0, 5, 50, 95, 100])
    spreads = [f"{median:.4f}", f"{low:.4f} to {high:.4f}", f"{least:.4f} to {most:.4f}"]
    return [*spreads, *(f"{each:.3f}" for each in np.percentile(seconds, [50, 95, 100]))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--do-bench-repeats", type=int, default=200)
    options = parser.parse_args()
    trial, rows = Trial(options.repeats), []
    timings = timings_of(trial)
    for index, (case, kernel) in enumerate(trial.kernels.items()):
        part = slice(index * options.repeats, (index + 1) * options.repeats)
        verdicts = [each.verdict for each in timings[part]]
        counts = len(verdicts), verdicts.count("too slow"), verdicts.count("undecided")
        ratios = [each.ratio for each in timings[part]]
        rows.append([case, "gpu_timer", *counts, *figures(ratios, trial.seconds[part])])

        runs = [by_do_bench(kernel, trial.baseline) for _ in range(options.do_bench_repeats)]
        ratios, seconds = zip(*runs, strict=True)
        failed = sum(ratio > AT_MOST for ratio in ratios)
        rows.append([case, "do_bench", len(runs), failed, "", *figures(ratios, seconds)])
    time_us = statistics.median(each.baseline_us for each in timings)
    print(f"{torch.cuda.get_device_name()}: a kernel of {time_us:.1f} us, at_most={AT_MOST}")
    print(tabulate(rows, HEADERS, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
