"""Putting a `Label` on each report of a GPU test."""

import functools
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from pytest_gpulaunch.gating.per_device import original_id
from pytest_gpulaunch.gating.skipping import GATE, Gate
from pytest_gpulaunch.reporting.labels import Label, attach_label, attach_timings
from pytest_gpulaunch.reporting.results import RESULTS

_PLUGIN = "gpulaunch-labels"


def label_tests(config: pytest.Config, items: Iterable[pytest.Item]) -> None:
    """Call it once they are gated."""
    labeller = config.pluginmanager.get_plugin(_PLUGIN)
    if labeller is None:
        config.pluginmanager.register(labeller := _Labeller(), _PLUGIN)
    shared_part, expected = functools.cache(_label_for), config.stash[RESULTS].expected
    for item in items:
        if gate := item.stash.get(GATE, None):
            label: Label = {**shared_part(gate), "test": original_id(item)}
            labeller.labels[item] = expected[item.nodeid] = label


def _label_for(gate: Gate) -> Label:
    device = gate.machine.real_gpu if gate.machine.profile else gate.machine.device
    return Label(
        test="",
        requirements=tuple(map(str, gate.requirements)),
        device=(device.name, device.index, device.uuid, None) if device else None,
        profile=gate.machine.profile,
        run_as=gate.machine.run_as,
        gave_up=False,
    )


class _Labeller:
    """A plugin. A test's reports share its label, so replace one rather than change it."""

    def __init__(self) -> None:
        self.labels: dict[pytest.Item, Label] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[Any]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if label := self.labels.get(item):
            # In its report, a call to pytest.xfail() looks like an expected failure that ran.
            if call.excinfo is not None and call.excinfo.errisinstance(pytest.xfail.Exception):
                label = {**label, "gave_up": True}
            attach_label(report, label)
            attach_timings(report, item)
        return report
