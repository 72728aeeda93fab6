"""Bringing what pytest-cov measures in a child to the parent's report."""

import shutil
import sys
import uuid
from pathlib import Path
from typing import Any

import pytest

_NAME = "coverage"


def child_environment(config: pytest.Config, folder: Path) -> dict[str, str]:
    """With data files of its own, a child cannot erase or combine those of other processes."""
    return {"COVERAGE_FILE": str(folder / _NAME)} if _measuring(config) else {}


def flush(config: pytest.Config) -> None:
    """Write out the lines run so far, which a later test's crash would lose."""
    if measuring := _measuring(config):
        measuring.switch_context("")


def collect(config: pytest.Config, folder: Path) -> None:
    """Move a finished child's data to where pytest-cov will combine it."""
    if measuring := _measuring(config):
        ours = config.invocation_params.dir / measuring.get_option("run:data_file")
        ours.parent.mkdir(parents=True, exist_ok=True)
        for data in folder.glob(f"{_NAME}*"):
            if not data.name.endswith("-journal"):
                shutil.move(data, f"{ours}.gpulaunch.{uuid.uuid4().hex}")


def _measuring(config: pytest.Config) -> Any:
    if not config.pluginmanager.has_plugin("_cov") or config.getoption("no_cov"):
        return None
    return sys.modules["coverage"].Coverage.current()
