"""Failing the test, and the phase of it, in which the device faulted."""

import contextlib
from collections.abc import Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING, Literal

import pytest

from launchlib import DriverError
from launchlib.harness import kernels
from launchlib.harness.faults import (
    FaultWatch,
    abandon_resources,
    describe_fault,
    keep_objects_alive,
)
from pytest_gpulaunch import compat
from pytest_gpulaunch.gating.directives import ExpectsFault, nearest
from pytest_gpulaunch.gating.discovery import MARK
from pytest_gpulaunch.session import is_ctrl_c

if TYPE_CHECKING:
    from pytest_gpulaunch.checks.sanitizer import Findings

Phase = Literal["setup", "call", "teardown"]
_Wrapper = Generator[None, None, None]
_STOPS = (KeyboardInterrupt, pytest.exit.Exception)
_OUTCOMES = (pytest.fail.Exception, pytest.skip.Exception)
_MOST_SUSPECTS = 4
_NO_FAULT = (
    "@expects_device_fault: the test ended, and the GPU has not faulted. "
    "Remove the decorator if it no longer should."
)


class Blame:
    """Its wrappers are innermost, so what a kernel prints is captured with its test."""

    def __init__(self, config: pytest.Config, findings: "Findings | None") -> None:
        self.watch = FaultWatch()
        self.fault: DriverError | None = None
        self.verdict: str | None = None
        """Why this process can run no more tests, as told to the guilty one."""
        self._findings = findings
        self._announced = False
        self._found_in: Phase | None = None
        self._ended: Phase | None = None
        """The phase whose report comes next. Subtests make reports in the middle of one."""
        self._failed = False
        """Whether the guilty test has been reported as failed."""
        self._higher_scope_errors: list[BaseException] = []
        """From the fixtures that would have outlived the guilty test."""
        self._installed = contextlib.ExitStack()
        config.add_cleanup(self._installed.close)
        self._installed.enter_context(self.watch.installed())

    def follow_launches(self) -> None:
        if not self._findings:  # The sanitizer has taken CUPTI's place, and names kernels itself.
            self._installed.enter_context(kernels.following_launches())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        __tracebackhide__ = True
        self.watch.launches.clear()
        kernels.forget_launches()
        return (yield from self._watched(item, "setup"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        __tracebackhide__ = True
        return (yield from self._watched(item, "call"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Wrapper:
        __tracebackhide__ = True
        try:
            return (yield from self._watched(item, "teardown"))
        finally:
            if self.verdict:
                # The next test runs in another process, which sets up fixtures of its own.
                try:
                    compat.tear_down_fixtures(item.session)
                except (Exception, BaseExceptionGroup, *_OUTCOMES) as error:
                    self._higher_scope_errors = list(self._unrelated(error))

    def _watched(self, item: pytest.Item, phase: Phase) -> _Wrapper:
        __tracebackhide__ = True
        try:
            yield
        except _STOPS:
            raise
        except BaseException as error:
            self._look(item, phase, error)
            raise
        self._look(item, phase, None)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if is_ctrl_c(excinfo.value):
            abandon_resources()  # Releasing one would wait for any kernel that is still running.

    def wait(self, raised: BaseException | None = None) -> DriverError | None:
        """For the device. A fault is blamed on the running test when its phase ends."""
        self.fault = self.fault or self.watch.check(raised)
        return self.fault

    def _look(self, item: pytest.Item, phase: Phase, raised: BaseException | None) -> None:
        self._ended = phase
        if self.wait(raised) and not self._announced:
            self._announced = True
            keep_objects_alive()
            item.ihook.pytest_gpulaunch_fault(item=item, error=self.fault)
        if self.verdict:
            return
        found = self._findings.take(item, phase) if self._findings else None
        if self.fault or found:
            self._found_in = phase
            where = "this test" if phase == "call" else f"this test's {phase}"
            found = found and f"compute-sanitizer found errors in {where}:\n{found}"
            self.verdict = "\n\n".join(filter(None, [found, self._explain_fault(item, where)]))
            if item.config.pluginmanager.has_plugin("rerunfailures"):
                # It would try again in this process.
                item.add_marker(pytest.mark.flaky(reruns=0, condition=False), append=False)
            if phase == "call" and _unittest_expects_failure(item):
                item.add_marker(pytest.mark.xfail(strict=False))

    def _explain_fault(self, item: pytest.Item, where: str) -> str | None:
        if self.fault is None:
            return None
        what = "The GPU faulted" if self.fault.sticky else "Waiting for the GPU failed"
        running = kernels.kernels_at_fault() if self.fault.sticky else []
        lines = [f"Faulting kernel: {' or '.join(running[:_MOST_SUSPECTS])}"] if running else []
        lines.append(f"{what} in {where}: {describe_fault(self.fault)}")
        if self.watch.launches:
            lines.append("Its last launchlib launches, oldest first:")
            lines += [f"  {launch}" for launch in self.watch.launches]
        if item.get_closest_marker(MARK) is None:
            lines.append("It is not marked as a GPU test. Add @requires_gpu.")
        return "\n".join(lines)

    # With no ordering hint this follows unittest's, which sets `excinfo`, and precedes pytest's.
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        error = call.excinfo.value if call.excinfo else None
        expected = call.when == "call" and nearest(item, ExpectsFault) is not None
        if self._ended != call.when:  # A subtest.
            if expected and error is not None and self.watch.is_symptom(error) and self.wait(error):
                call.excinfo = None
            return
        self._ended = None
        if self._found_in == "teardown":
            _attach(item, self._higher_scope_errors)
        if self.verdict is None:
            if expected and error is None:
                _fail(call, _NO_FAULT)
        elif call.when == "teardown" and self._found_in != "teardown":
            self._judge_cleanup(item, call, list(self._unrelated(error)))
        elif expected and self.fault and self.fault.sticky:
            if error is not None and self.watch.is_symptom(error):
                call.excinfo = None
        elif error is None or isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            _fail(call, self.verdict)
        elif isinstance(error, pytest.fail.Exception) and not error.pytrace:
            _fail(call, f"{error}\n\n{self.verdict}")
        elif _xfails_for_some_errors(item) and not self.watch.is_symptom(error):
            _fail(call, f"{self.verdict}\n\nThe test also raised {error!r}")
        else:
            error.add_note(self.verdict)
            if not isinstance(item, pytest.Function):  # A doctest, say, words its own failure.
                item.add_report_section(call.when, "fault", self.verdict)

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_around(
        self,
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._higher_scope_errors and not self._failed and hasattr(report, "wasxfail"):
            report.outcome = "failed"  # The test's mark does not speak for those fixtures.
            del report.wasxfail
        if self.verdict and report.failed:
            self._failed = True
        return report

    def _judge_cleanup(
        self, item: pytest.Item, call: pytest.CallInfo[None], errors: list[BaseException]
    ) -> None:
        """A fault fails its test once, however many fixtures then trip over it."""
        errors += self._higher_scope_errors
        call.excinfo = None
        if self._failed:
            _attach(item, errors)
        elif errors:
            call.excinfo = pytest.CallInfo.from_call(partial(_raise, errors), "teardown").excinfo

    def _unrelated(self, error: BaseException | None) -> Iterator[BaseException]:
        """The errors in `error` that do more than repeat the fault."""
        if isinstance(error, BaseExceptionGroup):
            for each in error.exceptions:
                yield from self._unrelated(each)
        elif isinstance(error, DriverError) and self.fault and error.code == self.fault.code:
            return
        elif not (isinstance(error, pytest.skip.Exception | None) or self.watch.is_symptom(error)):
            yield error


def _attach(item: pytest.Item, errors: list[BaseException]) -> None:
    for error in errors:
        item.add_report_section("teardown", "error", f"After the fault: {error!r}")


def _raise(errors: list[BaseException]) -> None:
    __tracebackhide__ = True
    raise errors[0] if len(errors) == 1 else BaseExceptionGroup("errors in teardown", errors)


def _xfails_for_some_errors(item: pytest.Item) -> bool:
    return any(mark.kwargs.get("raises") for mark in item.iter_markers("xfail"))


def _unittest_expects_failure(item: pytest.Item) -> bool:
    owners = (item.cls, item.obj) if isinstance(item, pytest.Function) and item.cls else ()
    return any(getattr(each, "__unittest_expecting_failure__", False) for each in owners)


def failure(message: str, when: Phase) -> pytest.CallInfo[None]:
    """A phase that failed with `message` and no traceback."""
    return pytest.CallInfo.from_call(lambda: pytest.fail(message, pytrace=False), when)


def _fail(call: pytest.CallInfo[None], message: str) -> None:
    call.excinfo = failure(message, "call").excinfo
