"""Running one test in a child, and reporting it here as if it had run here."""

import time
from typing import Any

import pytest

from pytest_gpulaunch import compat
from pytest_gpulaunch.checks import sanitizer_log
from pytest_gpulaunch.gating.per_device import original_id
from pytest_gpulaunch.isolation import messages, postmortem, synthetic_reports
from pytest_gpulaunch.isolation.blame import Phase, failure
from pytest_gpulaunch.isolation.process import ChildProcess, DiedError
from pytest_gpulaunch.reporting.labels import attach_label, label_of

_CATCH_UP_SECONDS = 0.1
_UNSTABLE = "Give it an id that is the same in every process, as with parametrize(ids=...)."


class Replay:
    def __init__(self, item: pytest.Item, child: ChildProcess, teardown_error: str | None) -> None:
        self._item, self._hook = item, item.ihook
        self._child = child
        self._teardown_error = teardown_error
        """From fixtures in another process."""
        self._started = False
        self._entered: messages.Entered | None = None
        self._entered_at = time.time()
        self._reports: dict[str, pytest.TestReport] = {}
        self._deadline: float | None = None
        self._overdue = False
        self.killed = False
        """Whether the child died, or is stuck and must be killed."""

    @property
    def began(self) -> bool:
        return self._started or bool(self._reports)

    def follow(self, limit: float | None, fixture_limit: float | None, whose_limit: str) -> bool:
        """Report the test that the child was sent. Returns whether the child can run another.

        With no `limit`, each fixture of earlier GPU tests has `fixture_limit` for its teardown.
        """
        try:
            return self._follow(limit, fixture_limit)
        except DiedError as death:
            trouble = f"The process running this test {death}{self._during()}."
            worth_reporting = self.began
        except TimeoutError:
            self._child.dump_stack()
            trouble = (
                f"Timed out after {limit or fixture_limit:g} s{self._during()}, "
                f"the limit set by {whose_limit}{'' if limit else ' for a fixture of GPU tests'}. "
                "If it is only slow, give it longer with requires_gpu(timeout=...)."
            )
            worth_reporting = True
        self.killed = True
        if worth_reporting:  # Out here, so that the report does not show the exception above.
            self.fail(trouble)
        return False

    def _follow(self, limit: float | None, fixture_limit: float | None) -> bool:
        item, session = self._item, self._item.session
        self._deadline = time.monotonic() + limit if limit else None
        while True:
            match message := self._receive():
                case dict():
                    self._log(self._rebuilt(message))
                case messages.Entered(phase):
                    if phase == "setup" and self._entered and limit:  # A retry starts afresh.
                        self._deadline = time.monotonic() + limit
                    self._entered, self._entered_at = message, time.time()
                case messages.GpuFixture(tearing_down) if fixture_limit and not limit:
                    self._deadline = time.monotonic() + fixture_limit if tearing_down else None
                case messages.Started(nodeid, location):
                    if nodeid == item.nodeid:  # To work it out again takes as long as a test.
                        compat.remember_location(item, location)
                    self._start()
                case messages.Finished():
                    self._finish()
                case messages.Printed(text):
                    item.config.get_terminal_writer().write(text, flush=True)
                case messages.Warned():
                    self._warn(message)
                case messages.Done(spent, shouldfail, shouldstop):
                    session.shouldfail = session.shouldfail or shouldfail
                    session.shouldstop = session.shouldstop or shouldstop
                    return not spent
                case messages.NotCollected("") if synthetic_reports.IF_MISSING in item.stash:
                    self._started = True
                    synthetic_reports.report_skipped(item, item.stash[synthetic_reports.IF_MISSING])
                    return True
                case messages.NotCollected(errors):
                    why = (
                        f"It had errors as it imported the suite:\n{errors}"
                        if errors
                        else _UNSTABLE
                    )
                    self.fail(
                        f"This test must run in a child process, which did not collect it. {why}"
                    )
                    return True
                case messages.Unable(why):
                    raise RuntimeError(f"the child process cannot go on: {why}")
                case messages.Exited(None):
                    raise KeyboardInterrupt
                case messages.Exited(reason, returncode):
                    pytest.exit(str(reason), returncode)

    def _rebuilt(self, data: dict[str, Any]) -> pytest.TestReport:
        item = self._item
        report = compat.report_from_data(item.config, data)
        # The child may know the test by another id.
        if report.nodeid != item.nodeid:
            report.nodeid, report.location = item.nodeid, item.location
            if label := label_of(report):
                attach_label(report, {**label, "test": original_id(item)})
        return report

    def _receive(self) -> object:
        try:
            return self._child.receive(self._deadline)
        except TimeoutError:
            if self._overdue:
                raise
        # This process may be the late one, as after Ctrl-Z, with the child's reports unread.
        self._overdue, self._deadline = True, time.monotonic() + _CATCH_UP_SECONDS
        return self._child.receive(self._deadline)

    def fail(self, what_happened: str) -> None:
        """Make up the reports that the child did not live to send."""
        if "teardown" in self._reports and not self._started:
            return
        verdict = self._entered.verdict if self._entered else None
        log = self._child.child_input.sanitizer_log
        if log and not verdict and (found := sanitizer_log.summarise_file(log)):
            what_happened += f"\n\ncompute-sanitizer had found:\n{found}"
        stack = postmortem.read_stack(self._child.child_input.folder)
        text = "\n\n".join(filter(None, [what_happened, stack]))
        if not self._started:
            self._start()
        failing = self._phase_to_fail()
        if failing != "setup" and "setup" not in self._reports:
            self._log(self._report("setup", None))
        if verdict and failing == "teardown":
            # Many libraries abort when they clean up after a fault, which fails a test only once.
            report = self._report("teardown", None)
            report.sections.append(("Captured error teardown", f"After the fault: {text}"))
            self._log(report)
        elif "teardown" not in self._reports:
            self._log(self._report(failing, "\n\n".join(filter(None, [verdict, text]))))
            if failing != "teardown":
                self._log(self._report("teardown", None))
        self._finish()

    def _phase_to_fail(self) -> Phase:
        """The first without a report. A retry plugin holds all reports back until the end."""
        setup = self._reports.get("setup")
        if setup is None and (self._entered is None or self._entered.phase == "setup"):
            return "setup"
        return "teardown" if "call" in self._reports or (setup and not setup.passed) else "call"

    def _during(self) -> str:
        phase = self._entered.phase if self._entered else "setup"
        return "" if phase == "call" else f" in {phase}"

    def _report(self, when: Phase, message: str | None) -> pytest.TestReport:
        call = failure(message, when) if message else pytest.CallInfo.from_call(lambda: None, when)
        if message:
            call.start, call.duration = self._entered_at, call.stop - self._entered_at
        report = synthetic_reports.report_of(self._item, call)
        if last := next(reversed(self._reports.values()), None):
            report.sections[:], report.user_properties[:] = last.sections, last.user_properties
        if message:
            output = postmortem.read_output(self._child.child_input.folder)
            report.sections += [(f"Captured {name} {when}", text) for name, text in output.items()]
        return report

    def _start(self) -> None:
        self._started = True
        self._reports.clear()
        self._hook.pytest_runtest_logstart(nodeid=self._item.nodeid, location=self._item.location)

    def _log(self, report: pytest.TestReport) -> None:
        if report.when == "teardown" and self._teardown_error:
            own = report.longreprtext if report.failed else ""
            report.outcome, report.longrepr = "failed", f"{self._teardown_error}\n{own}".rstrip()
        if not compat.is_subtest(report):  # Its report does not end the call.
            self._reports[report.when] = report
        self._hook.pytest_runtest_logreport(report=report)

    def _finish(self) -> None:
        self._started = False
        self._hook.pytest_runtest_logfinish(nodeid=self._item.nodeid, location=self._item.location)

    def _warn(self, warned: messages.Warned) -> None:
        details = {"when": "runtest", "nodeid": self._item.nodeid, "location": None}
        self._hook.pytest_warning_recorded.call_historic(
            kwargs={"warning_message": warned.rebuilt(), **details}
        )
