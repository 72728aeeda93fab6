"""In a child, watching the fixtures that outlive a test.

Their teardown is timed even if it falls to a test with no limit. And one that faulted in an earlier
child is not set up again, as pytest would not do in one process, for each try costs a child.
"""

from collections.abc import Callable, Generator
from typing import Any, NoReturn

import pytest

from pytest_gpulaunch.discovery import MARK
from pytest_gpulaunch.faults import messages, remains
from pytest_gpulaunch.faults.blame import Blame, describe

_Wrapper = Generator[None, object, object]


class WideFixtures:
    def __init__(self, brief: messages.Brief, blame: Blame, send: Callable[[object], None]) -> None:
        self._brief, self._blame, self._send = brief, blame, send
        self._item: pytest.Item | None = None
        self._in_setup = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> _Wrapper:
        self._item = item
        try:
            return (yield)
        finally:
            self._item = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> _Wrapper:
        __tracebackhide__ = True
        self._in_setup = True
        try:
            return (yield)
        finally:
            self._in_setup = False

    @pytest.hookimpl(wrapper=True, specname="pytest_fixture_setup")
    def pytest_fixture_setup_timed(self, request: pytest.FixtureRequest) -> _Wrapper:
        __tracebackhide__ = True
        if request.scope == "function" or not (self._item and self._item.get_closest_marker(MARK)):
            return (yield)
        # Finalizers run last first, so these two surround the fixture's own.
        request.addfinalizer(self._after_teardown)
        try:
            return (yield)
        finally:
            request.addfinalizer(self._before_teardown)

    def _before_teardown(self) -> None:
        if self._item:
            self._send(messages.GpuFixture(tearing_down=True))

    def _after_teardown(self) -> None:
        if self._item:
            self._blame.wait()
            self._send(messages.GpuFixture(tearing_down=False))

    @pytest.hookimpl(wrapper=True, specname="pytest_fixture_setup")
    def pytest_fixture_setup_once(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> _Wrapper:
        __tracebackhide__ = True
        item = self._item
        if request.scope == "function" or not (item and self._in_setup) or _varies(item):
            return (yield)
        key = repr((fixturedef.baseid, fixturedef.argname, request.node.nodeid))
        if message := self._brief.faulted_fixtures.get(key):

            def refuse(*args: object, **kwargs: object) -> NoReturn:
                pytest.fail(message, pytrace=False)

            # In the fixture's place, so that pytest keeps the error for the rest of the scope.
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(fixturedef, "func", refuse)
                return (yield)
        if self._blame.wait():
            return (yield)
        try:
            result = yield
        except Exception as error:
            self._note_fault(item, key, fixturedef.argname, error)
            raise
        self._note_fault(item, key, fixturedef.argname, None)
        return result

    def _note_fault(self, item: pytest.Item, key: str, name: str, raised: Exception | None) -> None:
        if fault := self._blame.wait(raised):
            message = (
                f"The fixture {name!r} faulted the GPU as it was set up for {item.nodeid}, "
                f"and is not tried again: {describe(fault)}"
            )
            remains.write_note(self._brief.folder, remains.FAULTED_FIXTURE, {key: message})


def _varies(item: pytest.Item) -> bool:
    """Whether a wide fixture may depend on a parameter, with another of which it would be sound."""
    scopes = item.callspec._arg2scope.values() if hasattr(item, "callspec") else ()
    return any(scope.value != "function" for scope in scopes)
