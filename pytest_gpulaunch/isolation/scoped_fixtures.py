"""In a child, watching the fixtures that outlive a test.

Their teardown is timed even if it falls to a test with no limit. And one that faulted in an earlier
child is not set up again, as pytest would not do in one process, for each try costs a child.
"""

from collections.abc import Callable, Generator
from typing import Any, NoReturn

import pytest

from launchlib.harness.faults import describe_fault
from pytest_gpulaunch import compat
from pytest_gpulaunch.gating.discovery import MARK
from pytest_gpulaunch.isolation import messages, postmortem
from pytest_gpulaunch.isolation.blame import Blame

_Wrapper = Generator[None, object, object]


class HigherScopedFixtures:
    def __init__(
        self,
        child_input: Callable[[], messages.ChildInput],
        blame: Blame,
        send: Callable[[object], None],
    ) -> None:
        """A forked child gets its input after this is made."""
        self._child_input, self._blame, self._send = child_input, blame, send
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
        key = repr((request.node.nodeid, fixturedef.baseid, _lineage(fixturedef.argname, item)))
        if message := self._child_input().faulted_fixtures.get(key):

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
        # An ECC or NVLink error is the hardware's, and may not come again.
        if (fault := self._blame.wait(raised)) and fault.sticky:
            message = (
                f"The fixture {name!r} faulted the GPU as it was set up for {item.nodeid}, "
                f"and is not tried again: {describe_fault(fault)}"
            )
            postmortem.write_note(
                self._child_input().folder, postmortem.FAULTED_FIXTURE, {key: message}
            )


def _lineage(name: str, item: pytest.Item) -> list[tuple[str, list[str]]]:
    """A fixture and all that it asks for, with where each is defined: a class may override one."""
    known, names = compat.fixture_definitions(item), [name]
    for each in names:
        asked = (asked for definition in known.get(each, ()) for asked in definition.argnames)
        names += [asked for asked in dict.fromkeys(asked) if asked not in names]
    return [(each, [definition.baseid for definition in known.get(each, ())]) for each in names]


def _varies(item: pytest.Item) -> bool:
    """Whether a higher-scoped fixture may depend on a parameter, and be sound with another."""
    known, names = (
        compat.fixture_definitions(item),
        item.callspec.params if hasattr(item, "callspec") else (),
    )
    return any(each.scope != "function" for name in names for each in known.get(name, ()))
