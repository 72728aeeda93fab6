"""Registering the parts of isolation that this process's role calls for."""

import pytest

from pytest_gpulaunch import roles
from pytest_gpulaunch.devices import machine_of
from pytest_gpulaunch.isolation.blame import Blame
from pytest_gpulaunch.isolation.relay import Relay
from pytest_gpulaunch.isolation.resets import ResetRecovery, ResetSummary
from pytest_gpulaunch.isolation.scoped_fixtures import HigherScopedFixtures
from pytest_gpulaunch.isolation.session_end import ControllerSessionEnd
from pytest_gpulaunch.isolation.stopping import Stopper
from pytest_gpulaunch.settings import Settings


def start(config: pytest.Config, settings: Settings) -> None:
    """Call it after the probe, in every process."""
    plugins = config.pluginmanager
    child = plugins.get_plugin(roles.CHILD_PLUGIN)
    has_device = machine_of(config).device is not None
    is_controller = roles.is_controller(config)
    if settings.sanitize:  # This loads NumPy and the compiler, which other runs may not need.
        from pytest_gpulaunch.checks.sanitizer import Findings, locate_tool
    # A controller's workers may be on other machines.
    needs_tool = settings.sanitize and not child and (has_device or not is_controller)
    tool = locate_tool(config, settings) if needs_tool else None
    stopper = Stopper(config)
    plugins.register(stopper, "gpulaunch-stopper")
    plugins.register(ResetSummary(), "gpulaunch-reset-summary")
    if is_controller:
        plugins.register(ControllerSessionEnd(), "gpulaunch-session-end")
    if is_controller or not has_device:
        return
    log = child and child.child_input.sanitizer_log
    blame = Blame(config, Findings(config, settings, log) if log else None)
    plugins.register(ResetRecovery(blame.watch), "gpulaunch-resets")  # It wraps the next.
    plugins.register(blame, "gpulaunch-blame")
    if child:
        child.blame = blame
        plugins.register(
            HigherScopedFixtures(lambda: child.child_input, blame, child.send),
            "gpulaunch-scoped-fixtures",
        )
    else:
        blame.follow_launches()
        plugins.register(Relay(config, settings, blame, stopper, tool), "gpulaunch-relay")
