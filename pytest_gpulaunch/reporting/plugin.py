"""A run with GPU testing on: the checks at its start, its header, its verdict and its report."""

from collections.abc import Callable
from pathlib import Path

import pytest

from launchlib.harness.profiles import run_as_words
from launchlib.harness.reports import Mode
from launchlib.harness.text import one_line
from pytest_gpulaunch import options, roles
from pytest_gpulaunch.devices import (
    Machine,
    machines_of,
    tested_machines,
)
from pytest_gpulaunch.gating.required_features import check_required_features, required_features
from pytest_gpulaunch.gating.requirements import Requirement
from pytest_gpulaunch.reporting.ending import Ending, ExitTrap
from pytest_gpulaunch.reporting.report_file import ReportFile
from pytest_gpulaunch.reporting.results import RESULTS
from pytest_gpulaunch.session import fail_the_run
from pytest_gpulaunch.settings import Settings

FAILURES = pytest.StashKey[list[str]]()
"""Why the run fails although no test did."""
REPORT_WRITTEN = pytest.StashKey[Path]()

_NOT_ENDED = "pytest crashed, was killed, could not start, or is still running"
_OPTIONS_THAT_RUN_NO_TEST = (
    "cacheshow",
    "collectonly",
    "setuponly",
    "show_fixtures_per_test",
    "showfixtures",
)


def start(config: pytest.Config, settings: Settings, find_devices: Callable[[], None]) -> None:
    """Not for an xdist worker, whose controller reports for it."""
    # Mistakes on the command line come before the wait for the probe.
    required = required_features(config, settings)
    mode: Mode = "dry-run" if settings.dry_run else "device"
    report = None if settings.report is None else ReportFile(config, settings.report, mode)
    run = _GpuRun(config, settings, required, report)
    # This proves the path, and leaves no older report to be mistaken for that of a run that dies.
    if failure := run.write_report(_NOT_ENDED):
        raise pytest.UsageError(failure)
    find_devices()
    run.write_report(_NOT_ENDED)
    if not run.has_fleet:
        check_required_features(config, required)
    config.pluginmanager.register(run, "gpulaunch-run")
    if report:
        config.pluginmanager.register(run.ending, "gpulaunch-ending")
    if not roles.is_child(config):  # Its parent sees it die.
        config.pluginmanager.register(ExitTrap(config, run.write_report), "gpulaunch-exit-trap")


class _GpuRun:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        required: list[Requirement],
        report: ReportFile | None,
    ) -> None:
        self.has_fleet = settings.use_gpu and roles.is_controller(config)
        self._config = config
        self._strict = settings.strict
        self._is_dry_run = bool(settings.dry_run)
        self._required = required
        self._report = report
        self.ending = Ending()

    def write_report(self, why_unfinished: str | None) -> str | None:
        """If one was asked for. Returns what went wrong."""
        return self._report.write(why_unfinished) if self._report else None

    def pytest_report_header(self) -> list[str]:
        return [] if self.has_fleet else self._header()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """A fleet is known only now that xdist has started its workers, after pytest's header."""
        if not self.has_fleet:
            return
        check_required_features(self._config, self._required)
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and terminal.showheader and not terminal.no_header:
            for line in self._header():
                terminal.write_line(line)

    def pytest_collection_finish(self) -> None:
        """The suite may have chosen another device as it was imported."""
        check_required_features(self._config, self._required)

    def _header(self) -> list[str]:
        lines = (f"gpu: {_describe(machine)}" for machine in tested_machines(self._config))
        return list(map(one_line, dict.fromkeys(lines)))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        report_failure = self.write_report(self.ending.why_unfinished(session))
        if self._report and not report_failure:
            self._config.stash[REPORT_WRITTEN] = self._report.path
        failures = list(filter(None, [self._strict_failure(), report_failure]))
        self._config.stash[FAILURES] = failures
        if failures:
            fail_the_run(session)

    def _strict_failure(self) -> str | None:
        if not self._strict:
            return None
        flag = options.spelling(self._config, options.STRICT)
        machines = machines_of(self._config)
        if not any(machine.device for machine in machines):
            return f"{flag}: {machines[0].problem}"
        if any(self._config.getoption(name, False) for name in _OPTIONS_THAT_RUN_NO_TEST):
            return None
        collector = self._config.stash[RESULTS]
        if any(result.ran or result.outcome == "checked" for result in collector.results()):
            return None
        verb = "was checked" if self._is_dry_run else "ran"
        if selected := len([*collector.results()]):
            return f"{flag}: no GPU test {verb}; {selected:,} selected"
        return (
            f"{flag}: no GPU test {verb}; none selected. "
            "Mark them with @requires_gpu, gpu_paths or gpu_markers, "
            "and check the paths, -k and -m."
        )


def _describe(machine: Machine) -> str:
    device, system = machine.device, machine.system
    workers = f" for {', '.join(machine.workers)}" if machine.workers else ""
    if device is None or system is None:
        return machine.problem + workers
    name = run_as_words(machine.real_gpu.name, device.name) if machine.real_gpu else device.name
    line = (
        f"{name}, compute capability {device.compute_capability}, "
        f"{device.total_memory / 2**30:.1f} GiB, driver {device.driver_version or 'unknown'}"
    )
    if len(system.devices) > 1:
        line += f" (device {device.index} of {len(system.devices)} visible)"
    if system.origin != "probed":
        line += f" (from a {system.origin} profile)"
    prefix = f"dry run for {machine.profile}" if machine.is_dry else machine.host
    return f"{prefix}: {line}{workers}" if prefix else line + workers
