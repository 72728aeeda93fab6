"""Telling GPU tests from the rest: by marks, by this plugin's fixtures and by `gpu_paths`."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import pytest

from pytest_gpulaunch import compat
from pytest_gpulaunch.fixtures import (
    CONTEXT_FIXTURE,
    DEVICE_FIXTURE,
    TIMER_FIXTURE,
    uses_our_fixtures,
)
from pytest_gpulaunch.gating.paths import read_gpu_paths
from pytest_gpulaunch.options import ini_text

MARK = "gpulaunch"
RAW_FEATURE_MARK = "requires_feature"
_IN_GPU_PATHS = pytest.StashKey[Callable[[Path], bool] | None]()


def configure(config: pytest.Config) -> None:
    config.stash[_IN_GPU_PATHS] = read_gpu_paths(config)
    _register_marks(config)


def _register_marks(config: pytest.Config) -> None:
    descriptions = {
        **dict.fromkeys(_listed_markers(config), "a GPU test (listed in gpu_markers)."),
        MARK: "a GPU test. Applied by pytest-gpulaunch's requires_* decorators and fixtures.",
        RAW_FEATURE_MARK: "when given launchlib.Feature members, a GPU test that needs them.",
    }
    known = {line.split(":")[0].split("(")[0].strip() for line in config.getini("markers")}
    for name, description in descriptions.items():
        if name not in known:
            config.addinivalue_line("markers", f"{name}: {description}")


def find_gpu_tests(
    config: pytest.Config, items: Iterable[pytest.Item]
) -> dict[pytest.Item, list[pytest.Mark]]:
    """Each GPU test, with the marks that make it one. Those that lack our mark are given it."""
    names = {MARK, *_listed_markers(config)}
    bare_mark = getattr(pytest.mark, MARK)
    in_gpu_paths = config.stash[_IN_GPU_PATHS]
    found = {}
    for item in items:
        _reveal_our_fixtures(item)
        marks = [mark for mark in marks_of(item) if _is_ours(mark, names)]
        if marks or uses_our_fixtures(item) or (in_gpu_paths and in_gpu_paths(item.path)):
            found[item] = marks
            if all(mark.name != MARK for mark in marks):
                item.add_marker(bare_mark)
    return found


def marks_of(item: pytest.Item) -> list[pytest.Mark]:
    """As `item.iter_markers()`, nearest first, and quick enough to call often for each test."""
    marks, node = [*item.own_markers], item.parent
    while node is not None:
        marks += node.own_markers
        node = node.parent
    return marks


def _reveal_our_fixtures(item: Any) -> None:
    """They may be behind a project's fixture that wraps one of the same name."""
    if hidden := compat.hidden_fixture_names(item):
        item.fixturenames[:0] = [
            name for name in (DEVICE_FIXTURE, CONTEXT_FIXTURE, TIMER_FIXTURE) if name in hidden
        ]


def _listed_markers(config: pytest.Config) -> list[str]:
    # A line may be copied from `markers`, with its arguments and description.
    text = re.sub(r"\(.*?\)|:.*", " ", ini_text(config, "gpu_markers"))
    words = (word.strip("'\"") for word in text.replace(",", " ").split())
    names = [word.removeprefix("@").removeprefix("pytest.mark.") for word in words]
    for name in names:
        if not re.fullmatch(r"[^\W_][\w-]*", name) or name in ("and", "or", "not"):
            raise pytest.UsageError(
                f"gpu_markers: {name!r} cannot be a marker's name. "
                "List only names, as in: gpu_markers = gpu cuda"
            )
    return names


def _is_ours(mark: pytest.Mark, names: Collection[str]) -> bool:
    if mark.name in names:
        return True
    if mark.name != RAW_FEATURE_MARK:
        return False
    # Other projects have a mark of this name too.
    from launchlib import Feature
    from pytest_gpulaunch.gating.requirements import flatten

    return any(isinstance(value, Feature) for value in flatten(mark.args))
