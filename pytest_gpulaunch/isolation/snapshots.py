"""A paused copy of a starting child, from which the children after it are forked.

A suite may start CUDA at any point of its imports, and no fork can use CUDA after that. So the
child forks a copy every so often, and keeps the last that it could take. Each fork of that copy
goes on with the start from there.
"""

import contextlib
import functools
import operator
import os
import random
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pytest_gpulaunch.isolation import inheritance, postmortem
from pytest_gpulaunch.isolation.link import Link

_INTERVAL_SECONDS = 0.25
_MOMENTS = frozenset({"import", "exec"})
_EVENTS = _MOMENTS | inheritance.EVENTS


class Snapshots:
    def __init__(
        self, folder: Path, requests: Link, link: Link, resume: Callable[[Link], None]
    ) -> None:
        """`link` is this child's own. `resume` is called in each fork, with that child's."""
        self._requests, self._link, self._resume = requests, link, resume
        self.inheritance = inheritance.Inheritance(folder)
        self._latest: tuple[int, int] | None = None
        """The copy's process id, and the pipe on which it waits to hear that it is kept."""
        self._unseeded = random.getstate()
        self._due = float("inf")
        self._stopped = False
        self._hook: Any = functools.partial(self._audit)
        sys.addaudithook(self._hook)
        self._patches = pytest.MonkeyPatch()
        self.inheritance.watch_calls(self._patches.setattr)

    def begin(self) -> None:
        """Call it once pytest is capturing, before the first conftest."""
        self.inheritance.allow_capture_files()
        self._take()

    def finish(self) -> bool:
        """Call it once the tests are collected. Returns true in a fork that resumes right here."""
        if self._take():
            return True
        self._stop()
        if self._latest:
            process, pipe = self._latest
            with contextlib.suppress(OSError):
                os.write(pipe, b"keep")
            _reap(process, pipe)
        return False

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or self.inheritance.is_paused:
            return
        if event not in _MOMENTS:
            try:
                self.inheritance.note(event, args)
            except Exception:  # The caller's mistake, which the call itself will tell it of.
                return
        elif time.monotonic() >= self._due:
            self._take()

    def _stop(self) -> None:
        self._stopped = True
        self._requests.close()
        self._patches.undo()
        # An audit hook cannot be removed. This one now runs no Python code.
        self._hook.__setstate__((operator.is_, (), None, None))

    def _take(self) -> bool:
        """Returns true in a later child."""
        if self._stopped or threading.active_count() > 1:
            return False
        self.inheritance.is_paused = True
        try:
            is_shareable = self.inheritance.can_be_shared()
            link = self._fork() if is_shareable else None
        except OSError:  # No memory or processes to spare. The next child can start afresh.
            link = None
        self.inheritance.is_paused = False
        self._due = time.monotonic() + _INTERVAL_SECONDS
        if link:
            self._latest = None
            self._stop()
            self._resume(link)
        return link is not None

    def _fork(self) -> Link | None:
        postmortem.flush_output()
        state = random.getstate()
        reading, writing = os.pipe()
        if not (process := _fork_quietly()):
            try:
                os.setpgid(0, 0)  # It outlives this child's group.
                for descriptor in (writing, *(self._latest or ())[1:]):
                    os.close(descriptor)
                self._link.close()
                # It forks once more, so that no test finds it among its process's children.
                if os.read(reading, 1) and not _fork_quietly():
                    os.close(reading)
                    link = self._serve()
                    if state != self._unseeded:  # Each fork has reseeded it.
                        random.setstate(state)
                    return link
            except BaseException:
                os._exit(0)  # The run has closed its end, as a rule.
            os._exit(0)
        os.close(reading)
        self.inheritance.allow(writing)
        copy: tuple[int, int] | None = (process, writing)
        os.setpgid(process, process)
        if not inheritance.has_other_threads():
            copy, self._latest = self._latest, copy
        if copy:
            os.kill(copy[0], signal.SIGKILL)
            _reap(*copy)
        return None

    def _serve(self) -> Link:
        """Fork a child for each request, and say how it ended. Returns only in those."""
        while True:
            (descriptor,) = self._requests.receive_descriptors()
            group = self._requests.receive()
            if not (process := _fork_quietly()):
                os.setpgid(0, group)
                return Link(descriptor)
            os.close(descriptor)
            with contextlib.suppress(OSError):  # It may be there already, or dead.
                os.setpgid(process, group)
            self._requests.send(process)
            self._requests.send(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))


def _fork_quietly() -> int:
    with warnings.catch_warnings(action="ignore"):  # Of threads, which are looked for afterwards.
        return os.fork()


def _reap(process: int, pipe: int) -> None:
    os.close(pipe)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(process, 0)
