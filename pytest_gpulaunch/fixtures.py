"""`cuda_context`, `stream` and `gpu_info`.

They depend only on private fixtures. So a project can replace any one of them without touching the
others, and a private name among a test's fixtures shows that it uses ours.
"""

from __future__ import annotations

import inspect
import time
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

import pytest

from pytest_gpulaunch import compat
from pytest_gpulaunch.session import STARTED, SharedContext, share

if TYPE_CHECKING:
    from launchlib import Context, DeviceInfo, Stream

DEVICE_FIXTURE = "_gpulaunch_device"
CONTEXT_FIXTURE = "_gpulaunch_context"
TIMER_FIXTURE = "_gpulaunch_timer"

OPEN_CONTEXT: pytest.StashKey[Callable[[DeviceInfo], Context]] = pytest.StashKey()
"""Set by a run whose context is not a real one."""


def uses_our_fixtures(item: pytest.Item) -> bool:
    names = getattr(item, "fixturenames", ())
    return CONTEXT_FIXTURE in names or DEVICE_FIXTURE in names


def _private_fixtures(config: pytest.Config) -> dict[str, object]:
    """They take no other fixture, not even `request`: pytest would look it up for every test."""

    @pytest.fixture(scope="session")
    def _gpulaunch_device() -> DeviceInfo:
        return _device_or_skip(config)

    @pytest.fixture(scope="session")
    def _gpulaunch_context() -> Iterator[SharedContext]:
        device = _device_or_skip(config)
        from launchlib import Context

        open_context = config.stash.get(OPEN_CONTEXT, lambda device: Context(device.index))
        with share(open_context(device), config, CONTEXT_FIXTURE) as shared:
            yield shared

    return {DEVICE_FIXTURE: _gpulaunch_device, CONTEXT_FIXTURE: _gpulaunch_context}


def _device_or_skip(config: pytest.Config) -> DeviceInfo:
    from pytest_gpulaunch.devices import tested_machine

    here = tested_machine(config)
    if here.device is None:
        # Only `request.getfixturevalue` gets this far, as collection cannot see it.
        raise compat.skip_at_test(here.why_no_device)
    return here.device


@pytest.fixture(scope="session")
def gpu_info(_gpulaunch_device: DeviceInfo) -> DeviceInfo:
    """The launchlib.DeviceInfo of the GPU that tests run on. Creates no context."""
    return _gpulaunch_device


@pytest.fixture(scope="session")
def cuda_context(_gpulaunch_context: SharedContext) -> Context:
    """The session's launchlib.Context, current during each test that uses it."""
    return _gpulaunch_context.context


@pytest.fixture
def stream(_gpulaunch_context: SharedContext) -> Iterator[Stream]:
    """A new launchlib.Stream, which is waited for and closed after the test."""
    _gpulaunch_context.make_current()
    with _gpulaunch_context.context.stream() as new_stream:
        yield new_stream
        # The test is free to close it.
        if not (new_stream.closed or _gpulaunch_context.interrupted):
            new_stream.synchronize()


def register(pluginmanager: pytest.PytestPluginManager, more: dict[str, object]) -> None:
    """Offer these fixtures and `more`, less those whose name another plugin has.

    Conftests and later plugins override ours anyway. But ours would override an earlier plugin's.
    """
    taken = {
        name
        for plugin_name, plugin in pluginmanager.list_name_plugin()
        if plugin is not None and not plugin_name.endswith("conftest.py")
        for name in _fixture_names(plugin)
    }
    holder = types.ModuleType("gpulaunch-fixtures")
    ours = {"gpu_info": gpu_info, "cuda_context": cuda_context, "stream": stream, **more}
    vars(holder).update({name: each for name, each in ours.items() if name not in taken})
    config = cast("pytest.Config", pluginmanager.get_plugin("pytestconfig"))
    config.stash[STARTED] = time.time()
    vars(holder).update(_private_fixtures(config))
    pluginmanager.register(holder)


def _fixture_names(plugin: object) -> Iterator[str]:
    is_module = isinstance(plugin, types.ModuleType)
    owner = plugin.__name__ if isinstance(plugin, types.ModuleType) else type(plugin).__module__
    if owner.startswith("_pytest."):
        return
    for attribute, value in (
        vars(plugin).items() if is_module else inspect.getmembers_static(plugin)
    ):
        if name := compat.fixture_name(attribute, value):
            yield name
