"""Several cards in turn. Each after the first has a child process, which imports the suite afresh.

Modules choose tile sizes, parameters and skips as they are imported, and libraries keep what they
have compiled. In a new process all of that is for the right card.
"""

from collections.abc import Generator, Mapping, Sequence
from typing import Protocol

import pytest

from launchlib.harness.text import one_line, plural
from pytest_gpulaunch import compat, options, roles
from pytest_gpulaunch.devices import tested_machines
from pytest_gpulaunch.gating.per_device import device_id_of, profile_of
from pytest_gpulaunch.other_card.this_process import POSITION, ShownCard

_COLLECTED = "gpulaunch_collected"
"""On a child's first report: its card, and those of its tests that no other process has."""


class RunInChild(Protocol):
    def __call__(
        self, item: pytest.Item, environment: Mapping[str, str], *, if_missing: str
    ) -> None: ...


class InTurn:
    """A plugin."""

    def __init__(self, names: Sequence[str], shown: ShownCard, run_in_child: RunInChild) -> None:
        self._positions = {name: position for position, name in enumerate(names)}
        self._shown, self._run_in_child = shown, run_in_child

    def _position(self, item: pytest.Item) -> int:
        return self._positions.get(device_id_of(item) or "", 0)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, object, object]:
        """Other plugins and pytest reorder tests, and each change of card starts a process."""
        result = yield
        items.sort(key=self._position)
        return result

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            machine = profile_of(item)
            if (position := self._position(item)) and machine and machine.device:
                reason = "the suite does not have this test when it is imported for this card"
                self._run_in_child(item, {POSITION: str(position)}, if_missing=reason)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if nextitem and self._position(nextitem) != self._position(item):
                compat.tear_down_fixtures(item.session)
                self._shown.as_card.release_memory()


class LeftOut:
    """A plugin that tells of the tests that a suite has only when imported for a later card."""

    def __init__(self, config: pytest.Config, profile: str | None) -> None:
        self._config, self._profile = config, profile
        self._known: set[str] = set()
        self._to_send: list[str] = []
        self._left_out: dict[str, dict[str, None]] = {}
        self._due: list[str] = []

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._known.update(item.nodeid for item in items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if roles.is_child(self._config):
            own = (item for item in session.items if device_id_of(item) == self._profile)
            self._known, self._to_send = set(), [item.nodeid for item in own]
        else:
            self._known.update(item.nodeid for item in session.items)

    @pytest.hookimpl(tryfirst=True)  # Before it is sent on, by a child or a worker.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._to_send:
            setattr(report, _COLLECTED, (self._profile, self._to_send))
            self._to_send = []
        profile, tests = getattr(report, _COLLECTED, (None, ()))
        if profile:
            tests = [test for test in tests if test not in self._known]
            setattr(report, _COLLECTED, (profile, tests))
            self._left_out.setdefault(profile, {}).update(dict.fromkeys(tests))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield  # It raises if the run is cut short.
        if not session.config.option.collectonly:
            cards = (each.profile for each in tested_machines(self._config) if each.device)
            self._due = [card for card in dict.fromkeys(cards) if card and card != self._profile]
        return result

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if roles.is_child(self._config):
            return
        flag = options.spelling(self._config, options.AS)
        lines = {
            profile: f"no test ran as {profile}, so any that the suite has only for it are unknown"
            for profile in self._due
            if profile not in self._left_out
        } | {
            profile: f"{plural(len(tests), 'test')} did not run, such as {next(iter(tests))}, "
            f"as the suite has fewer when it is imported for {self._profile}"
            for profile, tests in self._left_out.items()
            if tests
        }
        for profile, line in lines.items():
            remedy = f"Name {profile} first, or run it alone."
            terminalreporter.line(one_line(f"{flag}: {line}. {remedy}"), yellow=True)
