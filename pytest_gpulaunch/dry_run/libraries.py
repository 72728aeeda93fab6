"""When torch and Triton see a fake GPU: while the suite is imported, and in GPU tests."""

import contextlib
import re
from collections.abc import Generator
from typing import Any

import pytest

from launchlib.harness.fake_gpu import FakeGpuError, Follower, Listeners
from launchlib.harness.libraries import causes, library_lacking_gpu
from pytest_gpulaunch import compat, options
from pytest_gpulaunch.devices import machine_of, profiles_before_conftests
from pytest_gpulaunch.dry_run.errors import (
    fails_with_no_gpu_too,
    has_launch_error,
    one_line,
    why_uncheckable,
)
from pytest_gpulaunch.dry_run.progress import Watcher
from pytest_gpulaunch.gating.per_device import profile_of
from pytest_gpulaunch.gating.skipping import GATE, end_as_skipped

_LIBRARIES = pytest.StashKey["Libraries"]()
_UNMARKED = (
    "took a dry run's GPU for real on import, but is not a GPU test: "
    "add it to gpu_paths or gpu_markers"
)


def start_before_conftests(config: pytest.Config, args: list[str]) -> None:
    if machines := profiles_before_conftests(config, options.DRY_RUN, args):
        libraries_of(config).follower.show(machines[0].device)


def libraries_of(config: pytest.Config) -> "Libraries":
    if _LIBRARIES not in config.stash:
        config.stash[_LIBRARIES] = libraries = Libraries(config)
        config.pluginmanager.register(libraries, "gpulaunch-dry-run-libraries")
    return config.stash[_LIBRARIES]


class Libraries:
    """A plugin."""

    def __init__(self, config: pytest.Config) -> None:
        self.watcher = watcher = Watcher()
        listeners = Listeners(self._on_use, watcher.on_check, watcher.on_read, watcher.on_gap)
        self.follower = Follower(listeners)
        self._uses = 0
        self._asked: dict[pytest.FixtureDef[Any], pytest.FixtureRequest] = {}
        """The live fixtures that asked about the GPU as they were set up."""
        self._installed = contextlib.ExitStack()
        config.add_cleanup(self._installed.close)
        # Or torch would compare what a kernel never wrote, and only on machines that have a GPU.
        environment = self._installed.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("CUDA_VISIBLE_DEVICES", "-1")
        self._installed.enter_context(self.follower.installed())

    def _on_use(self) -> None:
        self._uses += 1
        self.watcher.on_fake_gpu()

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if not config.getoption(options.DRY_RUN.dest):  # The flag was the project's own.
            self._installed.close()
            config.pluginmanager.unregister(self)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A module that went down its GPU path may have gone where we cannot follow."""
        self.follower.show(machine_of(collector.config).device)
        uses = self._uses
        report = yield
        call = getattr(report, "call", None)
        if report.failed and call and call.excinfo:
            *_, error = causes(call.excinfo.value)
            went_there = self._uses > uses and not _is_its_own(call.excinfo.value, error)
            if went_there or (self._uses and library_lacking_gpu(error)):
                reason = f"a dry run cannot follow its import: {one_line(error)}"
                report.outcome, report.longrepr = "skipped", (str(collector.path), 1, reason)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        machine = profile_of(item) or machine_of(item.config)
        self.follower.show(machine.device if GATE in item.stash else None)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        questions = self.follower.questions
        try:
            return (yield)
        finally:
            if self.follower.questions > questions:
                self._asked[fixturedef] = request
                request.addfinalizer(lambda: self._asked.pop(fixturedef, None))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        with contextlib.ExitStack() as stale:
            if nextitem and (GATE in nextitem.stash) != (GATE in item.stash):
                for fixture, request in self._asked.items():
                    stale.callback(self._finish, fixture, request)
            return (yield)

    def _finish(self, fixture: pytest.FixtureDef[Any], request: Any) -> None:
        if fixture in self._asked:
            compat.tear_down_fixture(fixture, request)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """The closing hooks may go by what a conftest was told on import."""
        self.follower.show(machine_of(session.config).device)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[Any]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if self._uses and GATE not in item.stash:
            errors = compat.unittest_errors(item)
            raised = errors[0] if errors else call.excinfo
            if raised and _was_misled(item, raised.value):
                errors.clear()
                end_as_skipped(call, _UNMARKED)
        return (yield)


def _is_its_own(raised: BaseException, root: BaseException) -> bool:
    """Whether a module's import would fail on the card too."""
    return (has_launch_error(raised) or fails_with_no_gpu_too(root)) and not why_uncheckable(raised)


def _was_misled(item: pytest.Item, error: BaseException) -> bool:
    if isinstance(error, pytest.skip.Exception):
        return False
    reasons = " ".join(str(mark.kwargs.get("reason")) for mark in item.iter_markers("skipif"))
    # The context is what `pytest.raises` caught, if its words did not match.
    errors = (*causes(error), *causes(error.__context__))
    return bool(re.search("cuda|gpu", reasons, re.IGNORECASE)) or any(
        isinstance(each, FakeGpuError) or library_lacking_gpu(each) for each in errors
    )
