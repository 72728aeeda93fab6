"""How far the running test got: what it checked, and whether it has tried to read a result."""

import sys
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import pytest

from launchlib import Context, DeviceInfo
from launchlib.harness.dry_runs import WatchedDryRun, Work
from pytest_gpulaunch import compat
from pytest_gpulaunch.dry_run.errors import is_escaping


@dataclass
class Progress:
    work: Work = field(default_factory=Work)
    """Up to the first read."""
    has_read: bool = False
    """Or has come to what a dry run cannot follow."""
    unfollowed: frozenset[str] = frozenset()
    used_fake_gpu: bool = False
    """Through torch or Triton. Any error may then come of the GPU being fake."""
    earlier_errors: list[BaseException] = field(default_factory=list)
    """Those that came before the first read, but that pytest has yet to report."""
    ended_by: BaseException | None = None
    """A fixture's error, which pytest raises again for each test that asks for it."""

    def add(self, later: "Progress") -> None:
        if not self.has_read:
            self.work |= later.work
            self.has_read = later.has_read
            self.unfollowed |= later.unfollowed
            self.used_fake_gpu |= later.used_fake_gpu
            self.earlier_errors += later.earlier_errors


class Watcher:
    """A plugin. What a fixture did counts for each test that uses it, whichever set it up."""

    def __init__(self) -> None:
        self._dry_run: WatchedDryRun | None = None
        self._item: pytest.Item | None = None
        self._under_way = [Progress()]
        """The test, then the fixtures that are being set up."""
        self._fixtures: dict[pytest.FixtureDef[Any], Progress] = {}
        self._already_set_up: list[tuple[pytest.FixtureDef[Any], Progress]] = []

    def open_context(self, device: DeviceInfo) -> Context:
        self._dry_run = WatchedDryRun(device, self.on_read)
        return self._dry_run.context

    def start(self, item: pytest.Item) -> None:
        self._catch_up()
        if self._dry_run:
            self._dry_run.forget_launches()
        self._item, self._under_way = item, [Progress()]
        self._already_set_up = list(self._fixtures.items())

    def finish_setup(self, error: BaseException | None) -> None:
        """Count the fixtures that the test reached, and that an earlier test had set up."""
        total, reached = Progress(), getattr(self._item, "funcargs", {})
        for fixture, progress in self._already_set_up:
            if fixture.argname in reached or (error is not None and error is progress.ended_by):
                total.add(progress)
        total.add(self.so_far())
        self._under_way = [total]

    def so_far(self) -> Progress:
        self._catch_up()
        return self._under_way[0]

    def _catch_up(self) -> None:
        if self._dry_run:
            self._note(Progress(self._dry_run.take_work()))

    def _note(self, step: Progress) -> None:
        for progress in self._under_way:
            progress.add(step)

    def on_fake_gpu(self) -> None:
        if not self._under_way[-1].used_fake_gpu:
            self._note(Progress(used_fake_gpu=True))

    def on_check(self) -> None:
        self._note(Progress(Work(checked=True), used_fake_gpu=True))

    def on_gap(self, unfollowed: str) -> None:
        self._note(Progress(unfollowed=frozenset([unfollowed])))

    def on_read(self, unfollowed: str | None = None) -> None:
        self._catch_up()
        if all(progress.has_read for progress in self._under_way):
            return
        # unittest goes on to tearDown after a failure, which pytest keeps here meanwhile.
        errors = [each.value for each in compat.unittest_errors(self._item)]
        if (handled := sys.exception()) and is_escaping(handled):
            errors.append(handled)
        if unfollowed:
            self.on_gap(unfollowed)
        self._note(Progress(has_read=True, earlier_errors=errors))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        self._catch_up()
        progress = Progress()
        self._under_way.append(progress)
        for other, its_progress in self._fixtures.items():
            if other.argname in fixturedef.argnames:
                self._note(its_progress)
        self._fixtures[fixturedef] = progress
        request.addfinalizer(lambda: self._fixtures.pop(fixturedef, None))
        try:
            return (yield)
        except BaseException as error:
            progress.ended_by = error
            raise
        finally:
            self._catch_up()
            self._under_way.pop()
