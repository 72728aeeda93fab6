"""The plugin that makes a pytest process a child: it runs the tests it is sent, and reports back.

pytest imports this before it starts capturing, while standard input is still the link to the
parent. It imports no launchlib then, because pytest has yet to mark that for assertion rewriting.
"""

from __future__ import annotations

import atexit
import io
import os
import threading
import time
import warnings
from collections.abc import Generator
from pickle import dumps, loads
from typing import TYPE_CHECKING

import pytest

from pytest_gpulaunch import compat, roles
from pytest_gpulaunch.fixtures import CONTEXT_FIXTURE
from pytest_gpulaunch.isolation import coverage_data, inheritance, messages, postmortem, teardown
from pytest_gpulaunch.isolation.exit_status import ExitStatusWriter
from pytest_gpulaunch.isolation.link import Link
from pytest_gpulaunch.isolation.messages import ChildInput, pickled, pickled_plain
from pytest_gpulaunch.isolation.parameters import fingerprints
from pytest_gpulaunch.isolation.session_end import FILE_CLOCK_TICK, ChildSessionEnd
from pytest_gpulaunch.isolation.snapshots import Snapshots
from pytest_gpulaunch.session import STARTED

if TYPE_CHECKING:
    from launchlib import System
    from pytest_gpulaunch.isolation.blame import Blame, Phase

_Wrapper = Generator[None, object, object]
_THREAD_SECONDS = 1.0


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    link = Link(os.dup(0))
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    pluginmanager.register(Child(link, pluginmanager), roles.CHILD_PLUGIN)


def _leave_despite_threads() -> None:
    """Python waits for the tests' threads at exit, and the next child would wait with it.

    A later test that would have stopped them now runs in another process.
    """
    time.sleep(_THREAD_SECONDS)
    others = set(threading.enumerate()) - {threading.main_thread()}
    if not all(thread.daemon for thread in others):
        atexit._run_exitfuncs()  # noqa: SLF001
        postmortem.flush_output()
        os._exit(0)


class _Terminal(io.StringIO):
    """Drops what the parent prints for itself, and passes on the rest, such as live logs."""

    def __init__(self, child: Child) -> None:
        super().__init__()
        self._child = child
        self.passes_on = False

    def muted(self) -> _Wrapper:
        before, self.passes_on = self.passes_on, False
        try:
            return (yield)
        finally:
            self.passes_on = before

    def write(self, text: str) -> int:
        if self.passes_on:
            self._child.send(messages.Printed(text))
        return len(text)


class Child:
    def __init__(self, link: Link, plugins: pytest.PytestPluginManager) -> None:
        requests = self._connect(link)
        self.blame: Blame | None = None
        self._diverted = postmortem.DivertedOutput(self.child_input.folder)
        self._sending = threading.RLock()
        self._terminal = _Terminal(self)
        self._collection_errors: list[str] = []
        self._spent = False
        self._session_end: ChildSessionEnd | None = None
        self._snapshots: Snapshots | None = None
        if requests and inheritance.can_be_judged(plugins.get_plugins()):
            self._snapshots = Snapshots(self.child_input.folder, requests, link, self._resume)
        elif requests:
            requests.close()

    def _connect(self, link: Link) -> Link | None:
        """Returns the link for a snapshot, if the parent wants one."""
        self._link = link
        self._bell, *requests = map(Link, link.receive_descriptors())
        self.child_input: ChildInput = link.receive()
        return requests[0] if requests else None

    def _resume(self, link: Link) -> None:
        """Make a fork of the snapshot, wherever in its start that was, into the next child."""
        from launchlib.harness.forking import inherited_objects

        config = self._config
        self._bell.close()
        self._connect(link)
        if not self.child_input.checks_leaks:  # That check has the collector list every object.
            inherited_objects.freeze_for_now()
        self._diverted.move_to(self.child_input.folder, inheritance.open_files())
        if basetemp := self.child_input.options["basetemp"]:
            config.option.basetemp = basetemp
            compat.move_base_temp(config, str(basetemp))
        config.stash[STARTED] = time.time()
        time.sleep(FILE_CLOCK_TICK)  # Or a file written next could be dated before that.
        if self._session_end:
            self._session_end.note_fork()

    def pytest_plugin_registered(self, plugin: object) -> None:
        if self._snapshots:
            self._snapshots.inheritance.note_plugin(plugin)

    def send(self, message: object) -> None:
        self._send_pickled(dumps(message))

    def _send_pickled(self, data: bytes) -> None:
        with self._sending:
            self._link.send_pickled(data)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> _Wrapper:
        self._config = early_config
        self._apply_options(early_config.known_args_namespace)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_load_initial_conftests")
    def pytest_load_initial_conftests_while_capturing(self) -> _Wrapper:
        if self._snapshots:
            self._snapshots.begin()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> _Wrapper:
        self._apply_options(config.option)
        if self.child_input.workerinput is not None:
            roles.pose_as_worker(config, self.child_input.workerinput)
        writer = ExitStatusWriter(self.child_input.folder)
        config.pluginmanager.register(writer, "gpulaunch-exit-status")
        self._session_end = ChildSessionEnd(config, self.child_input.folder)
        config.pluginmanager.register(self._session_end, "gpulaunch-session-end")
        try:
            return (yield from writer.watch())
        finally:
            self._session_end.save()
            if self._spent:
                threading.Thread(target=_leave_despite_threads, daemon=True).start()

    def _apply_options(self, options: object) -> None:
        known = vars(options)
        known.update(
            {name: value for name, value in self.child_input.options.items() if name in known}
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> _Wrapper:
        if self._config.pluginmanager.has_plugin("terminalreporter"):
            compat.redirect_terminal(self._config, self._terminal)
        return (yield)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_gpulaunch_probe(self) -> System | None:
        return loads(self.child_input.system) if self.child_input.system else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report.longreprtext)

    def pytest_internalerror(self, excrepr: object) -> None:
        self.send(messages.Unable(f"pytest failed in it.\n{excrepr}"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # These would write the cache that the parent writes, and that the next child selects by.
        # Only the parent counts results, too.
        for name in (*compat.CACHE_WRITERS, "gpulaunch-results"):
            if plugin := self._config.pluginmanager.get_plugin(name):
                self._config.pluginmanager.unregister(plugin)
        keys = messages.keys_of(session.items)
        items, parameters = {key: item for item, key in keys.items()}, fingerprints(keys)
        if any(CONTEXT_FIXTURE in getattr(item, "fixturenames", ()) for item in keys):
            from launchlib import Context  # noqa: F401 (or each fork would import it)
        has_same_tests = self._snapshots and self._snapshots.finish()
        if self.blame:
            self.blame.follow_launches()  # Only now, as a process that uses CUPTI is not forked.
        if problem := self._why_no_gpu():
            self.send(messages.Unable(f"it cannot use the GPU either. {problem}"))
            return True
        postmortem.arrange(self._config, self.child_input.folder)
        self.send(messages.Ready(os.getpid(), None if has_same_tests else set(items), parameters))
        with self._diverted.shown(self._config):
            while not isinstance(order := self._link.receive(), messages.Finish):
                following = items.get(order.following)
                if isinstance(order, messages.TearDown):
                    self.send(messages.TornDown(teardown.tear_down(session, following)))
                elif order.test in items:
                    session.testsfailed = order.failures_so_far
                    self._run(items[order.test], following)
                else:
                    self.send(messages.NotCollected("\n".join(self._collection_errors)))
        assert self._session_end
        self._session_end.ending.whole = order.whole
        return True

    def pytest_keyboard_interrupt(self) -> None:
        postmortem.write_note(self.child_input.folder, postmortem.INTERRUPTED, True)

    def _why_no_gpu(self) -> str | None:
        from launchlib import LaunchlibError
        from launchlib.harness.faults import open_and_close_context
        from pytest_gpulaunch.devices import machine_of

        if self.blame is None:
            return machine_of(self._config).why_no_device
        try:
            if self.child_input.prove_device:
                open_and_close_context()
        except LaunchlibError as error:
            return str(error)
        fault = self.blame.watch.check()
        return f"Collecting the tests faulted it: {fault}" if fault else None

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> None:
        assert self.blame
        self._terminal.passes_on = True
        try:
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        except pytest.exit.Exception as stop:
            self.send(messages.Exited(stop.msg, stop.returncode))
            raise
        except KeyboardInterrupt:
            self.send(messages.Exited(None))
            raise
        finally:
            self._terminal.passes_on = False
        coverage_data.flush(self._config)
        self._spent = self.blame.verdict is not None or self.blame.watch.was_reset
        stops = item.session.shouldfail, item.session.shouldstop
        self._send_pickled(pickled(messages.Done, self._spent, *stops))
        self._bell.send_pickled(b"")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._enter("setup")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        self._enter("call")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._enter("teardown")

    def _enter(self, phase: Phase) -> None:
        self._send_pickled(pickled(messages.Entered, phase, self.blame and self.blame.verdict))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(
        self, nodeid: str, location: tuple[str, int | None, str]
    ) -> _Wrapper:
        self.send(messages.Started(*messages.plain((nodeid, location))))
        return (yield from self._terminal.muted())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> _Wrapper:
        result = yield from self._terminal.muted()
        postmortem.flush_output()  # With -s, a test's output comes before its outcome.
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._send_pickled(pickled_plain(data))
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logfinish(self) -> _Wrapper:
        self._send_pickled(pickled(messages.Finished))
        return (yield from self._terminal.muted())

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            self.send(messages.Warned.of(warning_message))
