"""The `project` fixture: inner pytest runs for a stored device, with no driver."""

import gc
import textwrap

import numpy  # noqa: F401 (an inner run may import it, and that works only once)
import pytest

import launchlib
from launchlib.capability.report import read_report

PROBE = """
import launchlib

def pytest_gpulaunch_probe():
    return {system}
"""
IMPORTS = """\
import pytest, unittest; from launchlib import Feature; from pytest_gpulaunch import *
"""


class Project:
    """A small downstream project, on a machine that the probe hook describes."""

    def __init__(self, pytester):
        self.pytester = pytester
        pytester.syspathinsert()
        self.on("a100")

    def on(self, profile):
        self.on_system(f"launchlib.profile({profile!r})")

    def on_system(self, expression):
        self.pytester.makepyfile(machine=PROBE.format(system=expression))

    def without_gpu(self):
        self.on_system("launchlib.System(problem='no driver. Install one.')")

    def tests(self, source, name="test_it"):
        """The imports take line 1, so `source` starts on line 2."""
        self.pytester.makepyfile(**{name: IMPORTS + textwrap.dedent(source).lstrip("\n")})

    def run(self, *args):
        return self.run_bare("-p", "gpulaunch", "-p", "machine", *args)

    def run_bare(self, *args):
        """With no plugin loaded but those in `args`."""
        # xdist gives its workers the `sys.path` that it saw when it was first imported.
        run = (
            self.pytester.runpytest_subprocess
            if "-n" in args
            else self.pytester.runpytest_inprocess
        )
        return run("-p", "no:cacheprovider", "--strict-markers", *args)

    def report(self, name="out.json"):
        return read_report(self.pytester.path / name)

    def results(self, *args):
        """Each GPU test's entry in the report, by the test's name."""
        self.last_run = self.run("--gpu-report=out.json", *args)
        return {each.nodeid.partition("::")[2]: each for each in self.report().tests}


@pytest.fixture(scope="session")
def compiler_loaded():
    """pytester forgets what an inner run imports, and NumPy and NVRTC cannot be imported twice."""
    launchlib.Context.dry_run("h100").compile("")


@pytest.fixture
def project(pytester, monkeypatch):
    # Importing the other installed plugins afresh for each run would take most of the time.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("COLUMNS", "200")
    # An inner run may collect garbage as it ends, which would walk all of this run's objects.
    gc.freeze()
    yield Project(pytester)
    gc.unfreeze()
