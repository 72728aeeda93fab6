"""What the plugin adds to a pytest run: python benchmarks/plugin_cost.py [--jobs N] [ROW ...]"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

import launchlib as ll

GPU_MARK = "pytestmark = pytest.mark.gpu"
NO_OP_FIXTURES = """
@pytest.fixture(scope="session")
def cuda_context(): yield
@pytest.fixture
def stream(cuda_context): yield
"""
TABLES = """
import pytest
pytestmark = pytest.mark.gpu
CASES = [(list(range(n, n + 100)), list(range(n + 1, n + 101))) for n in range({})]
@pytest.mark.parametrize("data, want", CASES)
def test_nothing(data, want): pass
"""
# What `wait4` tells is the peak of any one process, which may be the probe's.
OWN_PEAK = """
import resource
def pytest_unconfigure(config):
    (config.rootpath / "peak").write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
"""


class Row(NamedTuple):
    title: str
    unit: str
    plain: str
    ours: str | None = None
    """If the suite differs with the plugin."""
    options: tuple[str, ...] = ("--gpu-strict",)


def suite(count: int, preamble: str = "", fixture: str = "") -> str:
    return (
        f"import pytest\n{preamble}\n"
        f'@pytest.mark.parametrize("number", range({count}))\n'
        f"def test_nothing(number, {fixture}): pass\n"
    )


ROWS = {
    "unused": Row("1,000 tests, plugin unused", "s", suite(1000), options=()),
    "start": Row("One test under `--gpu`", "s", suite(1, GPU_MARK)),
    "stream": Row(
        "10,000 tests using `stream`",
        "s",
        suite(10_000, NO_OP_FIXTURES, "stream"),
        suite(10_000, "", "stream"),
    ),
    "timeout": Row(
        "20,000 tests under `--gpu-timeout`",
        "CPU s",
        suite(20_000, GPU_MARK),
        options=("--gpu-strict", "--gpu-timeout=60"),
    ),
    "memory": Row("5,000 large parameter sets", "MiB", TABLES.format(5000)),
    "least-memory": Row("One such set", "MiB", TABLES.format(1)),
}


def measure(source: str, unit: str, *options: str) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "test_suite.py").write_text(source)
        (folder / "conftest.py").write_text(OWN_PEAK)
        (folder / "pytest.ini").write_text("[pytest]\nmarkers = gpu\n")
        environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        command, start = [sys.executable, "-m", "pytest", "-q", *options], time.perf_counter()
        with subprocess.Popen(command, cwd=name, env=environment, stdout=subprocess.DEVNULL) as run:
            _, status, usage = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"pytest {' '.join(options)} failed on:\n{source}")
        peak = int((folder / "peak").read_text()) / 1024
        return {"s": seconds, "CPU s": usage.ru_utime + usage.ru_stime, "MiB": peak}[unit]


def measure_pair(row: Row) -> tuple[float, float]:
    """Side by side, so that both meet the same load."""
    plugin = ("-p", "pytest_gpulaunch.plugin", *(["-ogpu_markers=gpu"] if row.options else []))
    with ThreadPoolExecutor(2) as pool:
        plain = pool.submit(measure, row.plain, row.unit)
        ours = pool.submit(measure, row.ours or row.plain, row.unit, *plugin, *row.options)
        return plain.result(), ours.result()


def summarise(row: Row, pairs: list[tuple[float, float]]) -> tuple:
    without, with_plugin = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(ours / plain for plain, ours in pairs)
    figures = without, with_plugin, with_plugin - without, statistics.median(ratios)
    return f"{row.title}, {row.unit}", *figures, f"{ratios[0]:.2f} to {ratios[-1]:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="pairs at once; each needs three cores")
    given, system = parser.parse_args(), ll.probe()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}")
    rows = [ROWS[name] for name in given.rows or ROWS if system.devices or not ROWS[name].options]
    with ThreadPoolExecutor(given.jobs) as pool:
        pairs = [pool.map(measure_pair, [row] * given.repeats) for row in rows]
        table = [summarise(row, list(each)) for row, each in zip(rows, pairs, strict=True)]
    print(system.devices[0].name if system.devices else f"No GPU: {system.problem}")
    print(tabulate(table, ("", "Without", "With", "More", "Ratio", "Range"), "github", ".2f"))


main()
