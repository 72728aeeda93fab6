"""The hooks of a dry run. They turn each GPU test's end into `checked`, a skip or a failure."""

import traceback
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from launchlib import DriverError
from launchlib.harness.fake_gpu import Follower
from pytest_gpulaunch import compat, options
from pytest_gpulaunch.devices import Machine, machine_of, profiled_machines, use_machines
from pytest_gpulaunch.dry_run.errors import has_launch_error, one_line, why_uncheckable
from pytest_gpulaunch.dry_run.libraries import Libraries, libraries_of
from pytest_gpulaunch.dry_run.progress import Progress
from pytest_gpulaunch.fixtures import OPEN_CONTEXT, uses_our_fixtures
from pytest_gpulaunch.gating.directives import ExpectsFault, nearest
from pytest_gpulaunch.gating.per_device import profile_of, run_per_device
from pytest_gpulaunch.gating.skipping import GATE, end_as_skipped
from pytest_gpulaunch.reporting.labels import CHECKED, is_checked
from pytest_gpulaunch.settings import Settings

_CHECKED_NOTHING = "nothing to check: it compiles and launches nothing before it reads or ends"
_OUTCOMES = (pytest.skip.Exception, pytest.xfail.Exception)


def start(config: pytest.Config, settings: Settings) -> None:
    machines = profiled_machines(config, options.DRY_RUN, settings.dry_run)
    use_machines(config, machines)
    run_per_device(config, [str(machine.profile) for machine in machines])
    libraries = libraries_of(config)
    watcher = libraries.watcher
    config.stash[OPEN_CONTEXT] = watcher.open_context
    config.pluginmanager.register(watcher, "gpulaunch-dry-run-watcher")
    config.pluginmanager.register(_DryRun(machines, libraries), "gpulaunch-dry-run")


class _DryRun:
    def __init__(self, machines: Sequence[Machine], libraries: Libraries) -> None:
        self._machines = machines
        self._watcher, self._follower = libraries.watcher, libraries.follower

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if machine := profile_of(item):
            use_machines(item.config, self._machines, current=machine)
        self._watcher.start(item)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            upcoming = nextitem and profile_of(nextitem)
            if upcoming and upcoming is not machine_of(item.config):
                # Any fixture may hold what it learnt of this device, so all of them start afresh.
                compat.tear_down_fixtures(item.session)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[Any]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.when == "setup":
            self._watcher.finish_setup(call.excinfo.value if call.excinfo else None)
        progress = self._watcher.so_far()
        if not (GATE in item.stash or progress.has_read or progress.work.checked):
            return (yield)
        checked = _settle(item, call, progress, self._follower)
        report = yield
        setattr(report, CHECKED, checked and report.skipped)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> pytest.TestShortLogReport | None:
        if not is_checked(report):
            return None
        if compat.is_subtest(report):  # It is not counted beside its test.
            return pytest.TestShortLogReport("", "", "")
        return pytest.TestShortLogReport("checked", "c", ("CHECKED", {"cyan": True}))


def _settle(
    item: pytest.Item, call: pytest.CallInfo[Any], progress: Progress, follower: Follower
) -> bool:
    """Put in `call` what this phase comes to, and say whether that is `checked`."""
    # pytest's unittest support would put the first of these in `call` after us.
    from_unittest = compat.unittest_errors(item)
    if from_unittest:
        call.excinfo = from_unittest.pop(0)
    raised = call.excinfo.value if call.excinfo else None
    error = _error_that_counts(item, raised, progress)
    if raised is not None and raised is not error:
        # Its frames hold arrays, which must not count against the next test's memory.
        traceback.clear_frames(raised.__traceback__)
    if from_unittest and progress.has_read:
        from_unittest.clear()

    reason = error and why_uncheckable(error)
    gaps = sorted(progress.unfollowed)
    if error is not None and not isinstance(error, _OUTCOMES):
        if has_launch_error(error) and not reason:
            reason = _why_in_doubt(item, error, progress, follower)
        elif progress.used_fake_gpu or not (reason or uses_our_fixtures(item)):
            gaps.append(f"what led to {one_line(error)}")
            reason, error = None if progress.work.checked else reason, None
            from_unittest.clear()
    if error is not None and not reason:
        if error is not raised:
            call.excinfo = pytest.ExceptionInfo.from_exception(error)
        return False
    ends_here = call.when == "call" or (call.when == "setup" and (raised or progress.has_read))
    if not ends_here:
        call.excinfo = None
        return False
    if follower.misfit and not uses_our_fixtures(item):
        reason = f"a dry run cannot follow {follower.misfit}"
    checked, unfollowed = progress.work.checked and not reason, ", ".join(gaps)
    if checked:
        reason = _checked_for(item, progress, unfollowed, follower)
    end_as_skipped(
        call,
        reason or (f"a dry run cannot follow {unfollowed}" if unfollowed else _CHECKED_NOTHING),
    )
    return checked


def _why_in_doubt(
    item: pytest.Item, error: BaseException, progress: Progress, follower: Follower
) -> str | None:
    if progress.used_fake_gpu and (stale := _stale_answer(item, follower)):
        return (
            f"dry-run {machine_of(item.config).profile} alone to confirm {one_line(error)}; {stale}"
        )
    return None


def _stale_answer(item: pytest.Item, follower: Follower) -> str | None:
    """Modules are imported once, for the first profile, and may have chosen tile sizes by it."""
    kept = follower.kept_answer
    if kept is None or kept.device == machine_of(item.config).device:
        return None
    place = kept.place.removeprefix(f"{item.config.rootpath}/")
    return f"{place} was imported for {kept.device.name}"


def _error_that_counts(
    item: pytest.Item, raised: BaseException | None, progress: Progress
) -> BaseException | None:
    if progress.earlier_errors:
        return progress.earlier_errors.pop(0)
    if progress.has_read:
        # Each in a group ended an attempt of its own, such as one of Hypothesis's examples.
        attempts = raised.exceptions if isinstance(raised, BaseExceptionGroup) else ()
        return next(filter(has_launch_error, attempts), None)
    missed_fault = isinstance(raised, pytest.fail.Exception) and "DID NOT RAISE" in str(raised)
    if missed_fault and (DriverError.__name__ in str(raised) or nearest(item, ExpectsFault)):
        return None  # Only a kernel that runs can fault.
    return raised


def _checked_for(item: pytest.Item, progress: Progress, unfollowed: str, follower: Follower) -> str:
    unchecked = ", ".join(sorted(progress.work.unchecked))
    parts = (
        f"dry run for {machine_of(item.config).profile}",
        unchecked and f"unchecked: {unchecked}",
        unfollowed and f"cannot follow {unfollowed}",
        progress.used_fake_gpu and _stale_answer(item, follower),
    )
    return "; ".join(part for part in parts if part)
