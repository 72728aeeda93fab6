"""What rides on each report of a GPU test, as plain data that can leave a worker or a child."""

from typing import Any, TypedDict

import pytest

_ATTRIBUTE = "gpulaunch"
CHECKED = "gpulaunch_checked"
"""The attribute that tells a dry run's `checked` report from a plain skip."""
_WRONG_DEVICE = "gpulaunch_wrong_device"
_TIMINGS = "gpulaunch_timings"
NEW_TIMINGS = pytest.StashKey[list[dict[str, Any]]]()
"""The fields of each `Timing` that a test has taken since its last report."""

Device = tuple[str, int, str | None, str | None]
"""A name, an index, a UUID and a host."""


class Label(TypedDict):
    test: str
    """Its node id, less what names the device in a run on several."""
    requirements: tuple[str, ...]
    device: Device | None
    """The one that the test was gated for."""
    profile: str | None
    """In a dry run, this in place of a device."""
    run_as: str | None
    """The card that the device stands in for."""
    gave_up: bool


def attach_label(report: pytest.TestReport, label: Label) -> None:
    setattr(report, _ATTRIBUTE, label)


def label_of(report: pytest.TestReport) -> Label | None:
    return getattr(report, _ATTRIBUTE, None)


def is_checked(report: pytest.TestReport) -> bool:
    return getattr(report, CHECKED, False)


def mark_wrong_device(report: pytest.TestReport) -> None:
    """The test was not on the device of its label, so it does not count as having run there."""
    setattr(report, _WRONG_DEVICE, True)


def on_wrong_device(report: pytest.TestReport) -> bool:
    return getattr(report, _WRONG_DEVICE, False)


def attach_timings(report: pytest.TestReport, item: pytest.Item) -> None:
    if timings := item.stash.get(NEW_TIMINGS, None):
        setattr(report, _TIMINGS, timings.copy())
        timings.clear()


def timings_of(report: pytest.TestReport) -> list[dict[str, Any]]:
    return getattr(report, _TIMINGS, [])
