"""Blaming device faults, crashes and hangs on the right test, and going on in a child process."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pytest

from pytest_gpulaunch import fleet

if TYPE_CHECKING:
    from pytest_gpulaunch.settings import Settings

CHILD_PLUGIN = "gpulaunch-child"
ENVIRONMENT = pytest.StashKey[dict[str, str]]()


def is_child(config: pytest.Config) -> bool:
    """The child of an xdist worker has a copy of its `workerinput`, but is no worker itself."""
    return config.pluginmanager.has_plugin(CHILD_PLUGIN)


def run_in_child(item: pytest.Item, environment: Mapping[str, str]) -> None:
    """Have `item` run in a child that has these variables too, and probes the GPUs for itself.

    Call it any time before the item runs. Consecutive items with equal variables share a child.
    """
    item.stash[ENVIRONMENT] = dict(environment)


def start(config: pytest.Config, settings: Settings) -> None:
    """Call it after the probe, in every process."""
    from pytest_gpulaunch.faults.blame import Blame
    from pytest_gpulaunch.faults.relay import Relay
    from pytest_gpulaunch.faults.sanitizer import Findings, locate_tool
    from pytest_gpulaunch.faults.stopping import Stopper
    from pytest_gpulaunch.faults.wide_fixtures import WideFixtures
    from pytest_gpulaunch.machine import machine_of

    plugins = config.pluginmanager
    child = plugins.get_plugin(CHILD_PLUGIN)
    has_device = machine_of(config).device is not None
    is_controller = fleet.is_controller(config)
    # A controller's workers may be on other machines.
    needs_tool = settings.sanitize and not child and (has_device or not is_controller)
    tool = locate_tool(config) if needs_tool else None
    stopper = Stopper(config)
    plugins.register(stopper, "gpulaunch-stopper")
    if is_controller or not has_device:
        return
    log = child and child.brief.sanitizer_log
    blame = Blame(config, Findings(config, log) if log else None)
    plugins.register(blame, "gpulaunch-blame")
    if child:
        child.blame = blame
        plugins.register(WideFixtures(child.brief, blame, child.send), "gpulaunch-wide-fixtures")
    else:
        plugins.register(Relay(config, settings, blame, stopper, tool), "gpulaunch-relay")
