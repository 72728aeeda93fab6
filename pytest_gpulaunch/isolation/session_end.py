"""Letting other plugins end their session when the tests have not all run in this process.

Such a plugin may print, save or delete by what it saw of the tests. If one child ran them all, its
session end is the one that counts, and the parent's is undone. Otherwise every process's counts,
and none may destroy a file, since none saw the whole run.
"""

import contextlib
import functools
import math
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn, TextIO

import pytest

from pytest_gpulaunch import compat, roles
from pytest_gpulaunch.isolation import messages, neighbours, postmortem
from pytest_gpulaunch.isolation.file_journal import FileJournal
from pytest_gpulaunch.session import STARTED

_HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
_NOTE = "session-end"
_PARTIAL = "gpulaunch_partial"
_SPLIT = "as its session ended in a process that ran only some of the tests"
FILE_CLOCK_TICK = 0.01
_Wrapper = Generator[None, object, object]


@dataclass
class Ending:
    """What other plugins did as a child's session ended."""

    whole: bool = False
    """Whether it had run every test that ran."""
    cut_short: bool = False
    """Whether a hook left by `os._exit`."""
    said: dict[str, str] = field(default_factory=dict)
    """By the name of each hook implementation, even a silent one."""
    worker_output: dict[str, object] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class _SessionEnd:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # A file that a conftest made right after the start can be dated a tick before it.
        self._start_up = (config.stash[STARTED] - FILE_CLOCK_TICK, time.time())
        self._ending_since = 0.0
        self._alone_until = math.inf
        """When another process began to run the tests."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self) -> _Wrapper:
        self._start_up = (self._start_up[0], time.time())
        return (yield)

    def _take_over(self, partial: bool) -> None:
        config = self._config
        self._ending_since = time.time()
        time.sleep(FILE_CLOCK_TICK)  # Or a file written next could be dated before that.
        if partial:
            _tell_of_partial_run(config)
            roles.worker_output(config)[_PARTIAL] = True
        for hook in _HOOKS:
            for each in neighbours.implementations(config, hook):
                name, package = neighbours.name_of(each), neighbours.package_of(each.function)
                neighbours.surround(each, functools.partial(self._despite_exit, name, package))

    @contextlib.contextmanager
    def _despite_exit(self, name: str, package: str) -> Iterator[None]:
        """Projects end with `os._exit`, which would skip putting back files and showing output."""
        process, leave = os.getpid(), os._exit

        def leave_in_order(status: int) -> NoReturn:
            try:
                if os.getpid() == process:
                    around.close()
                    self._leave()
            finally:
                leave(status)

        with contextlib.ExitStack() as around:
            around.enter_context(pytest.MonkeyPatch.context()).setattr(os, "_exit", leave_in_order)
            around.enter_context(self._around(name, package))
            yield

    def _leave(self) -> None:
        raise NotImplementedError

    def _around(self, name: str, package: str) -> contextlib.AbstractContextManager[None]:
        raise NotImplementedError

    def _warn(self, text: str) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def _losing_no_file(self, package: str, mode: Literal["undo", "keep"]) -> Iterator[None]:
        cache = getattr(self._config, "cache", None)
        journal = FileJournal(self._is_data, lambda: cache and cache.mkdir("gpulaunch"))
        try:
            with journal.recording():
                yield
        finally:
            kept, restored = [], []
            for path, copy in journal.changes(growth=mode == "undo").items():
                if os.path.lexists(path) and mode == "keep":
                    kept.append(copy)
                    self._warn(f"{package} rewrote {path} {_SPLIT}. What it held is in {copy}")
                else:
                    journal.put_back(path)
                    restored.append(path)
            journal.discard(kept)
            if restored and mode == "keep":
                more = f" and {len(restored) - 1:,} more" * (len(restored) > 1)
                self._warn(f"{package} removed {restored[0]}{more} {_SPLIT}. That is undone.")

    def _is_data(self, path: Path, removing: bool) -> bool:
        config, status, (began, collecting) = self._config, path.lstat(), self._start_up
        written = status.st_mtime
        # A copy keeps its original's date. But so does a file that another worker has put back.
        placed = written if roles.is_worker(config) else status.st_ctime
        # Made by this process as it started, such as a lock, or as it ends.
        is_ours = (
            began <= written <= collecting
            or began <= placed <= collecting
            or self._ending_since <= written <= time.time()
        )
        project = (config.rootpath.resolve(), config.invocation_params.dir.resolve())
        is_scratch = (removing and written >= began) and (
            written <= min(self._alone_until, time.time())
            or not any(map(path.is_relative_to, project))
        )
        return not (is_ours or is_scratch or {"__pycache__", ".pytest_cache"} & set(path.parts))


class ChildSessionEnd(_SessionEnd):
    def __init__(self, config: pytest.Config, folder: Path) -> None:
        super().__init__(config)
        self._folder = folder
        self.ending = Ending()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> _Wrapper:
        try:
            return (yield)
        finally:
            self._take_over(partial=not self.ending.whole)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_collection")
    def pytest_collection_cut_short(self) -> _Wrapper:
        try:
            return (yield)
        except BaseException:
            self._take_over(partial=True)
            raise

    def note_fork(self) -> None:
        """What earlier children have written since the snapshot is not this process's own."""
        self._start_up = (self._config.stash[STARTED], time.time())

    def save(self) -> None:
        draft = self._folder / "draft"  # The child may be killed at any moment.
        draft.write_bytes(pickle.dumps(self.ending))
        draft.replace(self._folder / _NOTE)

    def _leave(self) -> None:
        self.ending.cut_short = True
        self.save()

    @contextlib.contextmanager
    def _around(self, name: str, package: str) -> Iterator[None]:
        ending, output = self.ending, roles.worker_output(self._config)
        earlier, said = set(output), [ending.said.get(name, "")]
        care = contextlib.nullcontext() if ending.whole else self._losing_no_file(package, "keep")
        try:
            with _captured(self._config, said), care:
                yield
        finally:
            ending.said[name] = "".join(said)
            ending.worker_output |= {
                key: messages.plain(output[key]) for key in {*output} - earlier
            }

    def _warn(self, text: str) -> None:
        self.ending.warnings.append(text)


class ParentSessionEnd(_SessionEnd):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self._endings: list[Ending] = []
        self._warnings: list[str] = []
        self._said_here: dict[str, str] = {}
        self._session: pytest.Session | None = None
        config.add_cleanup(self._leave)

    def note_child(self) -> None:
        """Call it before one starts."""
        self._alone_until = min(self._alone_until, time.time())

    def read(self, folder: Path, ran: list[pytest.Item]) -> None:
        """Take in how a child ended that had run those tests."""
        note = folder / _NOTE
        self._endings.append(pickle.loads(note.read_bytes()) if note.exists() else Ending())
        self._warnings += self._endings[-1].warnings
        if not note.exists() and (packages := self._gathering_from(ran[:-1])):
            self._warn(
                f"the process that ran {ran[0].nodeid} and the tests up to {ran[-1].nodeid} did "
                f"not end its session, so what {packages} gathered from them is not shown or saved."
            )

    def _gathering_from(self, items: list[pytest.Item]) -> str:
        """The packages that act at session end, and whose fixtures these tests use."""
        acting = (
            each for hook in _HOOKS for each in neighbours.implementations(self._config, hook)
        )
        used = {
            neighbours.package_of(definitions[-1].func)
            for item in items
            for definitions in compat.fixture_definitions(item).values()
        }
        return " and ".join(sorted(used & {neighbours.package_of(it.function) for it in acting}))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> _Wrapper:
        self._session = session
        try:
            return (yield)
        finally:
            if self._endings:
                self._take_over(partial=self._endings[0].cut_short or not self._endings[0].whole)

    @contextlib.contextmanager
    def _around(self, name: str, package: str) -> Iterator[None]:
        first, said = self._endings[0], [self._said_here.get(name, "")]
        try:
            if first.whole and name in first.said:
                with self._undone(name, package, said):
                    yield
            elif os.isatty(0):  # It may ask the user something.
                with self._losing_no_file(package, "keep"):
                    yield
            else:
                with _captured(self._config, said), self._losing_no_file(package, "keep"):
                    yield
        finally:
            shown, self._said_here[name] = said[0], "".join(said)
            theirs = dict.fromkeys(each.said.get(name, "") for each in self._endings)
            for each in self._endings:
                each.said.update({name: ""} if name in each.said else {})
            new = [text for text in theirs if text != self._said_here[name]]
            self._show("".join([*new, self._said_here[name].removeprefix(shown)]))

    @contextlib.contextmanager
    def _undone(self, name: str, package: str, said: list[str]) -> Iterator[None]:
        """It still runs, since it may have something to stop. But it has seen no test run.

        A conftest may judge a report that only this process writes, so then its failure stands.
        """
        assert self._session
        status, output = self._session.exitstatus, list[str]()
        may_fail = "conftest.py:" in name and neighbours.writes_reports(self._config)
        # The child's would fail the run.
        stops = () if may_fail else (Exception, SystemExit, pytest.fail.Exception)
        with (
            _captured(self._config, output),
            self._losing_no_file(package, "undo"),
            contextlib.suppress(*stops),
        ):
            yield
        if may_fail and self._session.exitstatus != status:
            said += output
        elif not status:
            self._session.exitstatus = status
        roles.worker_output(self._config).update(self._endings[0].worker_output)

    def _show(self, text: str) -> None:
        if text and self._config.pluginmanager.has_plugin("terminalreporter"):
            self._config.get_terminal_writer().write(text, flush=True)

    def _warn(self, text: str) -> None:
        self._warnings.append(text)

    def _leave(self) -> None:
        for text in dict.fromkeys(self._warnings):
            print(f"gpu: {text}", file=sys.__stderr__)  # An xdist worker has no other way.


class ControllerSessionEnd:
    """Under xdist, a worker whose tests were split has only part of their story to pass on."""

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if roles.worker_output(node).get(_PARTIAL):
            _tell_of_partial_run(node.config)


def _tell_of_partial_run(config: pytest.Config) -> None:
    known = vars(config.option)
    known.update(it for it in neighbours.PARTIAL_RUN_OPTIONS.items() if it[0] in known)
    # How a plugin learns that tests were left out. One that looks at `items[0]` need not.
    for each in neighbours.implementations(config, "pytest_deselected"):
        with contextlib.suppress(IndexError):
            each.function(*([] for _ in each.argnames))


@contextlib.contextmanager
def _captured(config: pytest.Config, into: list[str]) -> Iterator[None]:
    """All output, whether it goes through pytest's terminal, `print` or a descriptor."""
    file: TextIO
    with (
        tempfile.TemporaryFile("a+", buffering=1, encoding="utf-8", errors="replace") as file,
        contextlib.ExitStack() as restoring,
    ):
        restoring.callback(lambda: into.append((file.seek(0), file.read())[1]))
        postmortem.flush_output()
        for number in (1, 2):
            restoring.callback(os.close, saved := os.dup(number))
            restoring.callback(os.dup2, saved, number)
            os.dup2(file.fileno(), number)
        restoring.callback(postmortem.flush_output)
        restoring.enter_context(contextlib.redirect_stdout(file))
        restoring.enter_context(contextlib.redirect_stderr(file))
        if config.pluginmanager.has_plugin("terminalreporter"):
            before = compat.redirect_terminal(config, file)
            restoring.callback(compat.redirect_terminal, config, before)
        yield
