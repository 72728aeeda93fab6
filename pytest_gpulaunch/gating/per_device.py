"""Repeating each GPU test for each of a run's profiles, or each kind of device in a fleet.

Parametrization would miss unittest cases, and would stop `test_add[1000]` from selecting a test.
"""

from collections.abc import Collection, Generator, Sequence
from typing import Any

import pytest

from pytest_gpulaunch import compat, roles
from pytest_gpulaunch.devices import Machine, tested_machines

_DEVICE_IDS = pytest.StashKey[Sequence[str]]()
_DEVICE_AND_TEST = pytest.StashKey[tuple[str, str]]()


def run_per_device(config: pytest.Config, names: Sequence[str]) -> None:
    """Call it before collection. With one name or none, tests stay as they are."""
    if len(names) < 2 or roles.is_controller(config):  # It collects nothing.
        return
    config.stash[_DEVICE_IDS] = names
    # `--lf` and `--sw` remember ids with a device in them, so must not drop tests before then.
    plugins = config.pluginmanager
    if early_filter := plugins.get_plugin(compat.LAST_FAILED_FILTER):
        plugins.unregister(early_filter)
    if stepwise := plugins.get_plugin(compat.STEPWISE):
        plugins.unregister(stepwise)
        plugins.register(_LateStepwise(stepwise), "gpulaunch-stepwise")


class _LateStepwise:
    def __init__(self, stepwise: Any) -> None:
        self._stepwise = stepwise

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, object, object]:
        result = yield
        config.pluginmanager.unregister(self)
        config.pluginmanager.register(self._stepwise, compat.STEPWISE)
        self._stepwise.pytest_collection_modifyitems(config, items)
        return result


def device_id_of(item: pytest.Item) -> str | None:
    return item.stash[_DEVICE_AND_TEST][0] if _DEVICE_AND_TEST in item.stash else None


def original_id(item: pytest.Item) -> str:
    return item.stash[_DEVICE_AND_TEST][1] if _DEVICE_AND_TEST in item.stash else item.nodeid


def profile_of(item: pytest.Item) -> Machine | None:
    """The one that this item is for, in a run for several profiles."""
    name = device_id_of(item)
    return (
        next((each for each in tested_machines(item.config) if each.profile == name), None)
        if name
        else None
    )


def add_device_items(
    config: pytest.Config, gpu_tests: Collection[pytest.Item], items: list[pytest.Item]
) -> None:
    """The tests for the first name stay in place, and those for each other follow in turn."""
    if _DEVICE_IDS not in config.stash:
        return
    first, *others = config.stash[_DEVICE_IDS]
    # pytest is about to drop these, by the ids that they have now.
    unwanted = tuple(config.getoption("deselect") or ())
    originals = [
        item for item in items if item in gpu_tests and not item.nodeid.startswith(unwanted)
    ]
    added = [
        _named(compat.copy_item(item), item.nodeid, name)
        for name in others
        for item in originals
        if isinstance(item, pytest.Function)
    ]
    items.extend(added)
    # This keeps the terminal's count of collected tests right.
    config.hook.pytest_collectreport(report=pytest.CollectReport("", "passed", None, [*added]))
    for item in originals:
        _named(item, item.nodeid, first)


def _named(item: pytest.Item, test: str, name: str) -> pytest.Item:
    item.stash[_DEVICE_AND_TEST] = name, test
    item.extra_keyword_matches.add(name)
    has_parameters = test.endswith("]")
    compat.rename_item(item, f"{test[:-1]}-{name}]" if has_parameters else f"{test}[{name}]")
    return item
