"""Deciding where each test runs: in this process, or in a child."""

import contextlib
import faulthandler
import signal
import time
from collections.abc import Generator, Mapping

import pytest

from launchlib.harness.faults import describe_fault
from pytest_gpulaunch import options, roles
from pytest_gpulaunch.gating.directives import Timeout, nearest
from pytest_gpulaunch.gating.discovery import MARK
from pytest_gpulaunch.isolation import messages, neighbours, parameters, synthetic_reports, teardown
from pytest_gpulaunch.isolation.blame import Blame
from pytest_gpulaunch.isolation.children import CannotStartError, Children
from pytest_gpulaunch.isolation.process import ChildProcess
from pytest_gpulaunch.isolation.replay import Replay
from pytest_gpulaunch.isolation.stopping import Stopper
from pytest_gpulaunch.session import is_ctrl_c
from pytest_gpulaunch.settings import Settings

_ENVIRONMENT = pytest.StashKey[dict[str, str]]()
_Variables = frozenset[tuple[str, str]]
_USUAL: _Variables = frozenset()
# How long a child has to tear down its fixtures and finish its session.
_PATIENCE_SECONDS = 60
_SHORT_PATIENCE_SECONDS = 5


def run_in_child(
    item: pytest.Item, environment: Mapping[str, str], *, if_missing: str = ""
) -> None:
    """Have `item` run in a child that has these variables too, and probes the GPUs for itself.

    Call it any time before the item runs. Consecutive items with equal variables share a child.
    If they may change what is collected, `if_missing` is the reason to skip an item that is not.
    """
    item.stash.setdefault(_ENVIRONMENT, {}).update(environment)
    if if_missing:
        item.stash[synthetic_reports.IF_MISSING] = if_missing


class Relay:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        blame: Blame,
        stopper: Stopper,
        tool: str | None,
    ) -> None:
        self._config = config
        self._blame = blame
        self._stopper = stopper
        self._timeout = settings.timeout
        self._timeout_flag = options.spelling(config, options.TIMEOUT)
        self._children = Children(config, tool, settings)
        self._running: dict[_Variables, ChildProcess] = {}
        self._keys: dict[pytest.Item, messages.TestKey] = {}
        self._why_no_child = roles.why_no_child(config, settings.isolate)
        if not self._why_no_child and (flag := neighbours.flag_needing_one_process(config)):
            if settings.isolate == "always":
                raise pytest.UsageError(
                    f"{flag} needs every test to run in pytest's own process, and a time limit, "
                    f"a sanitizer or {options.spelling(config, options.ISOLATE)}=always runs them "
                    f"in others. Run {flag} without those."
                )
            self._why_no_child = f"{flag} keeps tests in this process"
        self._relaying = settings.isolate == "always" and not self._why_no_child
        self._had_trouble = False
        self._captures = config.getoption("capture", "no") != "no"
        """If not, a test's name must be shown before what it prints."""
        self._processes: set[ChildProcess | None] = set()
        """Those that have run a test. `None` is this one."""
        self._began = time.monotonic()

    def pytest_report_collectionfinish(self, items: list[pytest.Item]) -> str | None:
        if self._why_no_child and any(map(self._limit_of, items)):
            return f"gpu: time limits are off, as {self._why_no_child}"
        return None

    # This is inside pytest-cov's wrapper, which combines the children's data.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._children.collection_seconds = time.monotonic() - self._began
        if not (self._relaying or self._why_no_child):
            self._relaying = any(map(self._limit_of, session.items))
        if not self._why_no_child:
            self._keys = messages.keys_of(session.items)
            self._children.fingerprints = parameters.fingerprints(self._keys)
        if fault := self._blame.watch.check():
            why = f"the GPU faulted during collection, before any test. {describe_fault(fault)}"
            self._stopper.stop(session, why)
            raise session.Failed(session.shouldfail)
        neighbours.skip_protocol_wrappers(
            self._config, lambda item: self._relaying or bool(item and _variables_of(item))
        )
        patience = _PATIENCE_SECONDS
        try:
            result = yield
        except KeyboardInterrupt as stop:
            if is_ctrl_c(stop):
                patience = _SHORT_PATIENCE_SECONDS
                for child in self._running.values():
                    child.signal(signal.SIGINT)
            raise
        finally:
            with contextlib.ExitStack() as ending:
                ending.callback(self._children.drop_snapshot)
                for variables in self._running:
                    ending.callback(self._end_unblamed, session, variables, patience)
        if self._stopper.reason:
            raise session.Failed(session.shouldfail)
        return result

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_around(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        result = yield
        watch = self._blame.watch
        if (self._blame.fault or watch.was_reset) and not self._relaying:
            if not self._why_no_child:
                self._relaying = self._had_trouble = True
                watch.release_memory()
            elif not self._blame.fault:
                watch.was_reset = False  # The next test's fixtures make a new context here.
            elif nextitem is not None:
                why = f"the GPU faulted in {item.nodeid}. Only a new process can use it again"
                self._stopper.stop(item.session, f"{why}, but {self._why_no_child}.")
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        variables = _variables_of(item)
        if not (self._relaying or variables):
            self._processes.add(None)
            return None
        self._cancel_timers(item)
        # A child with other devices is not left idle, holding memory on them.
        last = bool(variables) and (nextitem is None or _variables_of(nextitem) != variables)
        error = self._tear_down_elsewhere(item, nextitem) if variables else None
        try:
            # A child that died between two tests is the fault of neither.
            if not any(self._relay(item, None if last else nextitem, error) for _ in range(2)):
                raise CannotStartError("it ended before it began the test.")
        except CannotStartError as error:
            self._stopper.stop(item.session, f"a fresh child process is of no use: {error}")
        if last and variables in self._running:
            self._end_unblamed(item.session, variables, _PATIENCE_SECONDS)
        return True

    def _tear_down_elsewhere(self, item: pytest.Item, nextitem: pytest.Item | None) -> str | None:
        if _USUAL not in self._running:
            return teardown.tear_down(item.session, nextitem)
        child = self._running[_USUAL]
        error = teardown.tear_down_in(child, self._key_in(child, nextitem), self._limit_of(item))
        if error:  # It may be stuck or dead.
            self._children.end(self._running.pop(_USUAL), _SHORT_PATIENCE_SECONDS)
        return error

    def _key_of(self, item: pytest.Item) -> messages.TestKey:
        if item not in self._keys:
            self._keys = messages.keys_of([*item.session.items])
        return self._keys.get(item) or messages.keys_of([item])[item]

    def _key_in(self, child: ChildProcess, item: pytest.Item | None) -> messages.TestKey | None:
        return child.tests.get(self._key_of(item)) if item else None

    def _relay(
        self, item: pytest.Item, nextitem: pytest.Item | None, teardown_error: str | None
    ) -> bool:
        """Returns whether the test was reported."""
        variables = _variables_of(item)
        if variables not in self._running:
            self._running[variables] = self._children.start(dict(variables), self._had_trouble)
        child = self._running[variables]
        test, following = self._key_in(child, item), self._key_in(child, nextitem)
        if test is None and not teardown_error and synthetic_reports.skip_if_marked(item):
            return True
        self._processes.add(child)
        child.ran.append(item)
        child.run(messages.Run(test, following, item.session.testsfailed), self._captures)
        replay = Replay(item, child, teardown_error)
        own_limit = nearest(item, Timeout) is not None
        whose = "requires_gpu" if own_limit else self._timeout_flag
        if not replay.follow(self._limit_of(item), None if own_limit else self._timeout, whose):
            self._had_trouble = True
            patience = 0 if replay.killed else _PATIENCE_SECONDS
            whole = nextitem is None and not variables and self._processes == {child}
            self._children.end(self._running.pop(variables), patience, whole)
        return replay.began

    def _end_unblamed(
        self, session: pytest.Session, variables: _Variables, patience: float
    ) -> None:
        """End a child in which no test has failed for a sanitizer's finding."""
        child = self._running.pop(variables)
        whole = not variables and self._processes == {child}
        if found := self._children.end(child, patience, whole):
            self._stopper.stop(
                session, f"compute-sanitizer found errors outside any test.\n{found}"
            )

    def _limit_of(self, item: pytest.Item) -> float | None:
        if own := nearest(item, Timeout):
            return own.seconds or None
        return self._timeout if self._timeout and item.get_closest_marker(MARK) else None

    def _cancel_timers(self, item: pytest.Item) -> None:
        """The child has its own. These would count its start, and go off in the wrong process."""
        faulthandler.cancel_dump_traceback_later()
        if cancel := getattr(self._config.hook, "pytest_timeout_cancel_timer", None):
            cancel(item=item)


def _variables_of(item: pytest.Item) -> _Variables:
    variables = item.stash.get(_ENVIRONMENT, None)
    return frozenset(variables.items()) if variables else _USUAL
