import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from own_process import pytest_pyfunc_call  # noqa: F401 (a hook)
from project import compiler_loaded, project  # noqa: F401 (fixtures)
from standin.fixtures import standin  # noqa: F401
from suite import suite  # noqa: F401

import launchlib as ll

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# A shell's background job ignores Ctrl-C, and so would the runs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The tests start Python many hundreds of times. Each start would otherwise compile the package
# and its plugins afresh, have NumPy's threads spin on every core, and have Hypothesis parse the
# package for constants.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault(
    "HYPOTHESIS_STORAGE_DIRECTORY", str(Path(__file__).parents[1] / ".hypothesis")
)
# The tests share what they compile, with each other and with later runs, but not with the user.
os.environ["LAUNCHLIB_CACHE_DIR"] = str(Path(__file__).parents[1] / ".compile_cache")

SLOW_FIXTURES = {"standin", "torch", "triton"}


def pytest_itemcollected(item):
    uses = set(item.fixturenames)
    # `project` runs pytest in this process; other users of pytester start a new one.
    if uses & SLOW_FIXTURES or ("pytester" in uses and "project" not in uses):
        item.add_marker("slow")
    if "project" in uses:  # Runs in this process load plugins that it has imported.
        item.add_marker(pytest.mark.filterwarnings("ignore::pytest.PytestAssertRewriteWarning"))


@pytest.fixture(autouse=True)
def _not_on_ci(monkeypatch):
    """pytest prints more when these are set, and tests read what their inner runs print."""
    for name in ("CI", "BUILD_NUMBER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def pytester(pytester):
    """Keeps no bytecode, which would pass for that of a file rewritten within the second."""
    (pytester.path / "__pycache__").touch()
    return pytester


@pytest.fixture(scope="module")
def ctx():
    """A dry run for an H100."""
    with ll.Context.dry_run("h100") as context:
        yield context
