"""The hooks that pytest calls.

Every pytest run imports this module. So launchlib, tabulate and the modules that need them are
imported only once a run asks for a GPU or turns out to have GPU tests. Import those by
their full names: after an in-process pytester run, the package's attribute is a stale copy.
"""

from __future__ import annotations

import importlib
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_gpulaunch import fixtures, hookspecs, options, roles
from pytest_gpulaunch.gating import discovery
from pytest_gpulaunch.measuring.fixtures import MEASURING_FIXTURES
from pytest_gpulaunch.reporting import tracebacks
from pytest_gpulaunch.reporting.results import RESULTS, ResultCollector
from pytest_gpulaunch.settings import Settings

if TYPE_CHECKING:
    from launchlib import System

_NEEDED_AFTER_THE_PROBE = (
    "cuda.bindings.driver",
    "pytest_gpulaunch.fleet.device_watch",
    "pytest_gpulaunch.isolation.plugin",
    "pytest_gpulaunch.reporting.labeller",
    "pytest_gpulaunch.reporting.summary",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)
    fixtures.register(pluginmanager, MEASURING_FIXTURES)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_long_spellings(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    options.attach_values_with_dashes(args)
    options.drop_values_taken_for_paths(early_config, args)
    typed = {str(arg).partition("=")[0] for arg in args}
    if typed & {options.DRY_RUN.short, options.DRY_RUN.long}:
        from pytest_gpulaunch.dry_run.libraries import start_before_conftests

        start_before_conftests(early_config, args)
    elif typed & {options.AS.short, options.AS.long}:
        from pytest_gpulaunch.other_card.this_process import show_before_conftests

        show_before_conftests(early_config, args)
    try:
        return (yield)
    finally:
        options.add_short_spellings(early_config, parser, args)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    settings = Settings.of(config)
    if not settings.use_gpu or config.getoption("numprocesses") != "auto":
        return None
    from pytest_gpulaunch.fleet.visible_devices import auto_worker_count

    return auto_worker_count(config, settings.workers_per_gpu)


def pytest_configure(config: pytest.Config) -> None:
    discovery.configure(config)
    if config.getoption(options.MATRIX.dest) and hasattr(config.option, "dist"):
        config.option.dist = "no"  # xdist would collect only in its workers.
    config.stash[RESULTS] = results = ResultCollector(config)
    config.pluginmanager.register(results, "gpulaunch-results")
    config.pluginmanager.register(tracebacks, "gpulaunch-tracebacks")


def pytest_sessionstart(session: pytest.Session) -> None:
    config, settings = session.config, Settings.of(session.config)
    if settings.matrix:
        from pytest_gpulaunch.gating.matrix import start as start_matrix

        start_matrix(config, settings)
    elif settings.use_gpu or settings.dry_run:
        config.pluginmanager.register(
            importlib.import_module("pytest_gpulaunch.checks.garbage"), "gpulaunch-garbage"
        )
        if roles.is_worker(config):
            _find_devices(config, settings)
        else:
            from pytest_gpulaunch.reporting.plugin import start as start_reporting

            start_reporting(config, settings, lambda: _find_devices(config, settings))
        from pytest_gpulaunch.fleet.device_watch import start as start_device_watch

        start_device_watch(config)
    if settings.use_gpu:
        from pytest_gpulaunch.isolation.plugin import start as start_isolation

        start_isolation(config, settings)
    if settings.leaks or settings.guard or settings.sanitize:
        from pytest_gpulaunch.checks.plugin import start as start_checks

        start_checks(config, settings)


def _find_devices(config: pytest.Config, settings: Settings) -> None:
    if settings.dry_run:
        from pytest_gpulaunch.dry_run.plugin import start as start_dry_run

        start_dry_run(config, settings)
    elif handover := roles.handover_of(config):
        from pytest_gpulaunch.fleet.worker import start as start_worker

        start_worker(config, handover)
    elif roles.is_controller(config):
        from pytest_gpulaunch.fleet.controller import start as start_controller

        start_controller(config, settings)
    else:
        from pytest_gpulaunch.devices import use_this_machine

        use_this_machine(config)
        if settings.each_kind:
            from pytest_gpulaunch.fleet.assignment import refuse_several_kinds

            refuse_several_kinds(config)
    if settings.run_as:
        from pytest_gpulaunch.isolation.neighbours import flag_needing_one_process
        from pytest_gpulaunch.isolation.relay import run_in_child
        from pytest_gpulaunch.other_card.plugin import start as start_other_card

        start_other_card(config, settings, run_in_child, flag_needing_one_process(config))


@pytest.hookimpl(trylast=True)
def pytest_gpulaunch_probe() -> System:
    from pytest_gpulaunch.devices import probe_while_importing

    return probe_while_importing(_NEEDED_AFTER_THE_PROBE)


# With no ordering hint this runs after the conftests have added their marks, and before `-m`.
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if gpu_tests := discovery.find_gpu_tests(config, items):
        from pytest_gpulaunch.gating.per_device import add_device_items
        from pytest_gpulaunch.gating.skipping import check_requirements

        check_requirements(config, gpu_tests, items)
        add_device_items(config, gpu_tests, items)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    if gpu_tests := discovery.find_gpu_tests(session.config, session.items):
        from pytest_gpulaunch.gating.skipping import gate
        from pytest_gpulaunch.reporting.labeller import label_tests

        gate(session.config, gpu_tests, session.items)
        label_tests(session.config, gpu_tests)


def pytest_terminal_summary(
    config: pytest.Config, terminalreporter: pytest.TerminalReporter
) -> None:
    settings = Settings.of(config)
    if config.stash[RESULTS].saw_gpu_tests or settings.use_gpu or settings.dry_run:
        from pytest_gpulaunch.reporting.summary import write_summary

        write_summary(config, terminalreporter)
