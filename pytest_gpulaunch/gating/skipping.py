"""Reading GPU tests' requirements from their marks, and skipping those the device cannot run."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pytest

from pytest_gpulaunch import compat
from pytest_gpulaunch.devices import Machine, tested_machine
from pytest_gpulaunch.fixtures import uses_our_fixtures
from pytest_gpulaunch.gating.directives import Directive
from pytest_gpulaunch.gating.discovery import MARK, RAW_FEATURE_MARK
from pytest_gpulaunch.gating.features import FeatureName, KnownFeatures
from pytest_gpulaunch.gating.per_device import profile_of
from pytest_gpulaunch.gating.requirements import (
    Requirement,
    RequirementError,
    first_shortfall,
    flatten,
)

GpuTests = Mapping[pytest.Item, list[pytest.Mark]]


class Gate(NamedTuple):
    requirements: tuple[Requirement, ...]
    machine: Machine
    skip_reason: str | None


GATE = pytest.StashKey[Gate]()
_OUT_OF_A_DRY_RUNS_REACH = (
    "needs a real GPU, such as torch's or CuPy's: it uses neither cuda_context nor stream, "
    "and Triton is not installed"
)


def check_requirements(config: pytest.Config, tests: GpuTests, items: list[pytest.Item]) -> None:
    """Report bad requirements, even of tests that are about to be deselected."""
    features = KnownFeatures(config)
    errors = {}
    for item, marks in tests.items():
        try:
            requirements_of(item, marks, features)
        except RequirementError as error:
            errors[item] = str(error)
    _report_and_remove(errors, items)


def gate(config: pytest.Config, tests: GpuTests, items: list[pytest.Item]) -> None:
    """Mark for skipping what cannot run here, and give each test its `GATE`."""
    here = tested_machine(config)
    features = KnownFeatures(config)
    judge = functools.cache(_judge)
    errors = {}
    for item, marks in tests.items():
        try:
            requirements = requirements_of(item, marks, features)
            verdict = judge(profile_of(item) or here, requirements, uses_our_fixtures(item))
        except RequirementError as error:
            errors[item] = str(error)
            continue
        if verdict.skip_reason:
            # A mark acts before any fixture. For plain `skip`, -rs may drop the line number.
            item.add_marker(pytest.mark.skipif(True, reason=verdict.skip_reason))
        item.stash[GATE] = verdict
    _report_and_remove(errors, items)


def _judge(machine: Machine, requirements: tuple[Requirement, ...], uses_fixtures: bool) -> Gate:
    reason = why_not_on(machine, requirements)
    if machine.is_dry and not uses_fixtures:
        from launchlib.harness.fake_gpu import can_follow_other_kernels  # Slow to import.

        reason = reason or (None if can_follow_other_kernels() else _OUT_OF_A_DRY_RUNS_REACH)
    return Gate(requirements, machine, reason)


def why_not_on(machine: Machine, requirements: tuple[Requirement, ...]) -> str | None:
    if machine.system is None or machine.device is None:
        return machine.why_no_device
    return first_shortfall(requirements, machine.device, machine.system)


def requirements_of(
    item: pytest.Item, marks: list[pytest.Mark], features: KnownFeatures
) -> tuple[Requirement, ...]:
    """All that `item` needs, the nearest mark first."""
    return tuple(dict.fromkeys(each for mark in marks for each in _read(mark, item, features)))


def _read(mark: pytest.Mark, item: pytest.Item, features: KnownFeatures) -> Iterator[Requirement]:
    if mark.name == RAW_FEATURE_MARK:
        for value in flatten([*mark.args, *mark.kwargs.values()]):
            yield features.look_up(value, _where(item))
    elif mark.name == MARK:
        for value in (*mark.args, *mark.kwargs.items()):
            if isinstance(value, Requirement):
                yield value
            elif isinstance(value, FeatureName):
                yield features.look_up(value.name, value.where)
            elif not isinstance(value, Directive):
                raise RequirementError(
                    f"{_where(item)}: pytest.mark.{MARK} takes no arguments, but has {value!r}. "
                    "Use the requires_* decorators from pytest_gpulaunch."
                )


def _where(item: pytest.Item) -> str:
    path, line, _ = item.location
    return path if line is None else f"{path}:{line + 1}"


def _report_and_remove(errors: Mapping[pytest.Item, str], items: list[pytest.Item]) -> None:
    """Bad requirements as collection errors: one for each mistake, however many tests share it."""
    first_test: dict[str, pytest.Item] = {}
    for item, message in errors.items():
        first_test.setdefault(message, item)
    for message, item in first_test.items():
        report = pytest.CollectReport(item.nodeid, "failed", message, result=[])
        item.ihook.pytest_collectreport(report=report)
    items[:] = [item for item in items if item not in errors]


def end_as_skipped(call: pytest.CallInfo[Any], reason: str) -> None:
    try:
        raise compat.skip_at_test(reason)
    except pytest.skip.Exception:
        call.excinfo = pytest.ExceptionInfo.from_current()
