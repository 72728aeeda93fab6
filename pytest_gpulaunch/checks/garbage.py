"""Releasing the device memory that finished tests left behind.

Python collects garbage by the number of objects, and knows nothing of the gigabytes that one of
them may hold on a GPU. A full collection takes tenths of a second once torch is imported, so the
cheap remedies come first, and it runs only when much memory is unaccounted for.
"""

import gc
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from types import FrameType

import pytest

from launchlib.harness.usage import Usage
from pytest_gpulaunch import compat
from pytest_gpulaunch.settings import Settings

_LEAST_ALLOWANCE, _MOST_ALLOWANCE = 64 * 2**20, 512 * 2**20


def pytest_configure(config: pytest.Config) -> None:
    collector, installed = _Collector(Settings.of(config)), ExitStack()
    config.add_cleanup(installed.close)
    installed.enter_context(collector.usage.installed())
    config.pluginmanager.register(collector, "gpulaunch-collector")


def collect_young() -> None:
    """Far quicker than a full collection, and enough for most cycles that a test has just made."""
    gc.collect(1)


class _Collector:
    def __init__(self, settings: Settings) -> None:
        self.usage = Usage()
        self._sanitized = settings.sanitize is not None
        self._faulted = False
        self._errors: list[BaseException] = []
        self._fixture_errors: list[BaseException] = []
        """Those of higher-scoped fixtures, which pytest reports again for each test."""
        self._last = 0
        """The bytes in use after the last release."""
        self._needed = 0
        """How many of them are known not to be garbage."""
        self._allowance = _LEAST_ALLOWANCE
        """How many more it takes to start a full collection."""

    # The earliest moment is after the report is made, as --showlocals and --pdb read the frames.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        result = yield
        self._errors += [each.value for each in compat.unittest_errors(item)]
        if nextitem is not None:  # The last failure stays, for `pdb.pm()`.
            # The failure may have come before a `del self.array`.
            if self._errors and not self._faulted and self.usage.nbytes() > self._last:
                compat.drop_instance(item)
            if self._sanitized and not self._faulted:
                # compute-sanitizer holds on to the frames that it saw in a host backtrace.
                _clear(each for each in gc.get_objects() if type(each) is FrameType)
            self._release()
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if self._errors:  # A plugin is running a failed test again.
            self._release()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        before = call.excinfo  # Other plugins set it, and replace it.
        report = yield
        self._errors += [each.value for each in (before, call.excinfo) if each is not None]
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._errors and compat.is_subtest(report) and not report.failed:
            self._release()

    @pytest.hookimpl(trylast=True)
    def pytest_exception_interact(self, report: pytest.TestReport) -> None:
        if compat.is_subtest(report):
            self._release()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if request.scope == "function":
            return (yield)
        # Its value for the previous parameter has only just been torn down.
        self._collect()
        needed = self._needed

        def doubt_what_came_since() -> None:
            self._needed = min(self._needed, needed)

        request.addfinalizer(doubt_what_came_since)
        try:
            return (yield)
        except BaseException as error:
            self._fixture_errors.append(error)
            request.addfinalizer(partial(self._fixture_errors.remove, error))
            raise

    def pytest_gpulaunch_fault(self) -> None:
        self._faulted = True  # Freeing anything now may abort the process.

    def _release(self) -> None:
        if self._faulted:
            return
        if self._errors:
            for name in ("last_type", "last_value", "last_traceback", "last_exc"):
                vars(sys).pop(name, None)
            # The variables of an error that will be shown again stay, unless they cost memory.
            spared = self._fixture_errors if self.usage.nbytes() <= self._last else []
            _clear(_frames(self._errors, spared))
            self._errors.clear()
        self._collect()

    def _collect(self) -> None:
        if self._faulted:
            return
        in_use = self.usage.nbytes()
        if in_use > self._last:
            collect_young()
            in_use = self.usage.nbytes()
        if in_use >= self._needed + self._allowance:
            gc.collect()
            self._needed = self.usage.nbytes()
            # A growing cache is no garbage, and should not cost a collection for each entry.
            in_vain = in_use - self._needed < _LEAST_ALLOWANCE
            self._allowance = (
                min(2 * self._allowance, _MOST_ALLOWANCE) if in_vain else _LEAST_ALLOWANCE
            )
            in_use = self._needed
        self._last, self._needed = in_use, min(self._needed, in_use)


def _clear(frames: Iterable[FrameType]) -> None:
    """Drop the variables of these calls and of their callers, if they have ended."""
    done: set[FrameType] = set()
    frame: FrameType | None
    for frame in frames:
        # The collector tracks a frame once it has ended. Clearing a generator's would close it.
        while frame is not None and frame not in done and gc.is_tracked(frame):
            done.add(frame)
            caller = frame.f_back
            frame.clear()
            # Before Python 3.13 this is a copy, which reading brings up to date.
            _ = frame.f_locals
            frame = caller


def _frames(
    errors: Iterable[BaseException], spared: Iterable[BaseException]
) -> Iterator[FrameType]:
    waiting: list[BaseException | None] = list(errors)
    seen = set(map(id, spared))
    while waiting:
        error = waiting.pop()
        if error is None or id(error) in seen:
            continue
        seen.add(id(error))
        waiting += (error.__cause__, error.__context__)
        waiting += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        traceback = error.__traceback__
        while traceback is not None:
            yield traceback.tb_frame
            traceback = traceback.tb_next
