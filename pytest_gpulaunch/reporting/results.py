"""What became of each GPU test. It is read from reports alone, so it holds under xdist too."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from pytest_gpulaunch import roles
from pytest_gpulaunch.reporting.labels import (
    Device,
    Label,
    is_checked,
    label_of,
    on_wrong_device,
    timings_of,
)

if TYPE_CHECKING:
    from launchlib.harness.reports import Outcome, Result

_KEY = "gpulaunch"
_PROPERTIES = ("gpu_name", "gpu_index", "gpu_uuid", "gpu_host", "gpu_as")


@dataclass(slots=True)
class _Attempt:
    """One pass through a test's setup, call and teardown."""

    label: Label | None
    outcome: Outcome = "not run"
    reason: str | None = None
    ran: bool = False
    set_up: bool = False
    timings: tuple[dict[str, Any], ...] = ()

    def note(self, report: pytest.TestReport, label: Label | None) -> None:
        self.timings += tuple(timings_of(report))
        if on_wrong_device(report):
            self.outcome, self.reason, self.ran = "error", "CUDA started on another GPU", False
            return
        if self.outcome == "failed":  # Nothing that follows a failed subtest or call undoes it.
            return
        if report.when == "setup":
            self.set_up = report.passed
        if report.failed:
            # The phase is neither of these in the call, and when xdist reports a crash.
            in_test = self.set_up and report.when != "teardown"
            self.outcome, self.reason = "failed" if in_test else "error", None
            self.ran = self.ran or in_test
        elif report.when == "call" or (report.when == "setup" and report.skipped):
            self.outcome, self.reason = _outcome_and_reason(report)
            gave_up = self.outcome in ("skipped", "checked") or (
                label is not None and label["gave_up"]
            )
            self.ran = report.when == "call" and not gave_up


def _outcome_and_reason(report: pytest.TestReport) -> tuple[Outcome, str | None]:
    if hasattr(report, "wasxfail"):
        reason = report.wasxfail.removeprefix("reason: ") or None
        return "xpassed" if report.passed else "xfailed", reason
    if report.passed:
        return "passed", None
    text = report.longrepr[2] if isinstance(report.longrepr, tuple | list) else report.longrepr
    return "checked" if is_checked(report) else "skipped", str(text).removeprefix("Skipped: ")


def _record_device(report: pytest.TestReport, device: Device, run_as: str | None) -> None:
    """As JUnit properties. A worker's or a child's give way to those of the main process."""
    others = [each for each in report.user_properties if each[0] not in _PROPERTIES]
    report.user_properties = [*others, *_properties_of(*device, run_as)]


@functools.cache
def _properties_of(*device: object) -> list[tuple[str, object]]:
    return [each for each in zip(_PROPERTIES, device, strict=True) if each[1] is not None]


class ResultCollector:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.expected: dict[str, Label] = {}
        """The selected GPU tests by node id. They are listed even if the run never reaches them."""
        self._attempts: dict[str, list[_Attempt]] = {}
        self._under_way: dict[tuple[str, object], _Attempt] = {}

    @property
    def saw_gpu_tests(self) -> bool:
        return any(nodeid in self.expected for nodeid in self._attempts)

    def expect_from_worker(self, collected: dict[str, Label]) -> None:
        """Only workers collect. Their list also puts the results in the order of collection."""
        self.expected = {**collected, **self.expected}

    def results(self) -> Iterator[Result]:
        from launchlib.harness.reports import DeviceRef, Result, Timing

        device_ref = functools.cache(DeviceRef)
        for nodeid, label in self.expected.items():
            for attempt in self._attempts.get(nodeid) or [_Attempt(None)]:
                device = attempt.label["device"] if attempt.ran and attempt.label else None
                yield Result(
                    label["test"],
                    tuple(label["requirements"]),
                    attempt.outcome,
                    attempt.reason,
                    device_ref(*device) if device else None,
                    label["profile"],
                    label["run_as"],
                    tuple(Timing(**fields) for fields in attempt.timings),
                )

    @pytest.hookimpl(tryfirst=True)  # Before the JUnit writer.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        label = label_of(report)
        # xdist's report of a crashed worker has no label and no phase, but may be of a GPU test.
        if label is None and report.when in ("setup", "call", "teardown"):
            return
        nodeid = report.nodeid
        key = (nodeid, getattr(report, "node", None))
        attempt = self._under_way.get(key)
        if attempt is None or report.when == "setup":
            self._under_way[key] = attempt = _Attempt(label)
            self._attempts.setdefault(nodeid, []).append(attempt)
            if label is not None:
                self.expected[nodeid] = label
        if str(report.outcome) == "rerun":  # A retry plugin has withdrawn this attempt.
            self._attempts[nodeid] = [old for old in self._attempts[nodeid] if old is not attempt]
        else:
            attempt.note(report, label)
        if report.when == "teardown" and attempt.ran and label and label["device"]:
            _record_device(report, label["device"], label["run_as"])

    def pytest_sessionfinish(self) -> None:
        # A fleet's workers have sent it already. Those of a dry run have only this way.
        config = self._config
        if roles.is_worker(config) and self.expected and not roles.handover_of(config):
            roles.worker_output(config)[_KEY] = self.expected

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.expect_from_worker(roles.worker_output(node).get(_KEY, {}))


RESULTS = pytest.StashKey[ResultCollector]()
