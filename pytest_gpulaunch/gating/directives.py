"""What the `gpulaunch` mark says about how to run a test, as against where it can run."""

from dataclasses import dataclass
from typing import TypeVar

import pytest

from pytest_gpulaunch.fixtures import TIMER_FIXTURE
from pytest_gpulaunch.gating.discovery import MARK, marks_of


class Directive:
    pass


@dataclass(frozen=True)
class Timeout(Directive):
    seconds: float
    """Zero lifts the run's limit."""


@dataclass(frozen=True)
class ExpectsFault(Directive):
    pass


@dataclass(frozen=True)
class Exclusive(Directive):
    wanted: bool


@dataclass(frozen=True)
class CheckLeaks(Directive):
    wanted: bool


_Kind = TypeVar("_Kind", bound=Directive)


def nearest(item: pytest.Item, kind: type[_Kind]) -> _Kind | None:
    for mark in marks_of(item):
        if mark.name == MARK:
            for value in mark.args:
                if isinstance(value, kind):
                    return value
    return None


def is_exclusive(item: pytest.Item) -> bool:
    if TIMER_FIXTURE in getattr(item, "fixturenames", ()):
        return True
    asked = nearest(item, Exclusive)
    return bool(asked and asked.wanted)
