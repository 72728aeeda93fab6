"""What going on after a device fault costs: python benchmarks/recovery.py [-- PYTEST_ARGUMENTS]

It runs suites of 200 and 20,000 tests or, given arguments such as a path, that suite unedited.
Every second test is made to fault as it ends. A recovery lasts from the end of the guilty test to
the end of the next. A cycle has the guilty test too, with the driver's delay in telling of a fault.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tabulate import tabulate

import launchlib as ll

SIZES = (200, 20_000)
SUITE = """
import pytest
@pytest.mark.parametrize("number", range({}))
def test_it(cuda_context, number): pass
"""
PLUGIN = r"""
import json, os, pathlib, time, pytest

PLAN = json.loads(os.environ["RECOVERY_PLAN"])
PTX = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry fault() { trap; }\n"
sessions, outcomes, ends = [], {}, {}

def pytest_sessionstart(session):
    if not session.config.pluginmanager.has_plugin("gpulaunch-child"):
        sessions.append(session)

@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item):
    if item.nodeid in PLAN["guilty"]:
        import launchlib as ll
        item.kernel = ll.Context().load(PTX).kernel("fault")
        ll.launch(item.kernel, grid=1, block=1)

def pytest_runtest_logreport(report):
    if report.when == "call" and not report.skipped:
        outcomes[report.nodeid] = report.outcome

def pytest_runtest_logfinish(nodeid):
    if sessions and nodeid in outcomes:
        ends[nodeid] = outcomes[nodeid], time.perf_counter()
        pathlib.Path(PLAN["ends"]).write_text(json.dumps(ends))
        sessions[0].shouldstop = len(ends) == PLAN["tests"] and "that is enough tests"
"""


def run(arguments: list[str], tests: int, guilty: list[str]) -> dict[str, float]:
    """When each of the first tests ended."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "recovery_plugin.py").write_text(PLUGIN)
        file = Path(folder, "ends.json")
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")])),
            "RECOVERY_PLAN": json.dumps({"guilty": guilty, "tests": tests, "ends": str(file)}),
        }
        command = [sys.executable, "-m", "pytest", "-precovery_plugin", "--gpu", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        ends = json.loads(file.read_text()) if file.exists() else {}
    if len(ends) < tests or guilty != [test for test in ends if ends[test][0] != "passed"]:
        sys.exit(f"{done.stdout}{done.stderr}It needs a suite whose first {tests} tests pass.")
    return {test: moment for test, (_, moment) in ends.items()}


def measure(arguments: list[str], faults: int, repeats: int, jobs: int) -> list[float]:
    """The first recovery, the median of the later ones, and that of the later cycles."""
    tests = 2 * faults + 1
    guilty = list(run(arguments, tests, []))[1::2]  # This also warms the compile caches.

    def once(_: int) -> tuple[float, float, float]:
        ends = list(run(arguments, tests, guilty).values())
        first, *later = (ends[n + 1] - ends[n] for n in range(1, tests, 2))
        cycles = [ends[n + 1] - ends[n - 1] for n in range(3, tests, 2)]
        return first, statistics.median(later), statistics.median(cycles)

    with ThreadPoolExecutor(jobs) as pool:
        return list(map(statistics.median, zip(*pool.map(once, range(repeats)), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, choices=range(2, 51), default=4, metavar="2..50")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="repeats at once")
    parser.add_argument("arguments", nargs="*", help="pytest's, for a suite of your own")
    given, system = parser.parse_args(), ll.probe()
    if system.problem:
        sys.exit(f"No GPU: {system.problem}")
    how = given.faults, given.repeats, given.jobs
    if given.arguments:
        rows = [["Your suite, s", *measure(given.arguments, *how)]]
    else:
        os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="")
        figures = []
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "test_suite.py").write_text(SUITE.format(size))
                arguments = ["-ppytest_gpulaunch.plugin", f"--rootdir={folder}", folder]
                figures.append(measure(arguments, *how))
        rows = [[f"{size:,} tests, s", *each] for size, each in zip(SIZES, figures, strict=True)]
        rows.append(["Ratio", *(large / small for small, large in zip(*figures, strict=True))])
    print(system.devices[0].name)
    headers = ("", "First recovery", "Later recoveries", "Later cycles")
    print(tabulate(rows, headers, "github", ".2f"))


main()
