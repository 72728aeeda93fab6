"""Starting a child pytest, talking to it, and making sure that it ends."""

import contextlib
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import pytest

from pytest_gpulaunch.isolation import messages, postmortem
from pytest_gpulaunch.isolation.link import Link

_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); import pytest; "
    "sys.exit(pytest.main(['-p', 'pytest_gpulaunch.isolation.child', *sys.argv[1:]]))"
)
# Leads the child's process group. When its input closes, however the parent ended, it removes the
# child's folder, twice in case the child was writing there, and kills the group.
_WARDEN = (
    "/bin/sh",
    "-c",
    'trap "" HUP INT TERM; read line; rm -rf -- "$0" 2>&- || rm -rf -- "$0"; kill -KILL 0',
)
_QUIET_SECONDS = 3.0
_POLL_SECONDS = 0.1
_NAP_SECONDS = 0.005
_STACK_SECONDS = 0.5
_DYING_SECONDS = 1.0


class DiedError(Exception):
    """The child ended without being asked to. The text says how."""


def python_command(import_path: Sequence[str], args: Sequence[str]) -> list[str]:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # noqa: SLF001
    return [sys.executable, *flags, "-P", "-c", _BOOTSTRAP, json.dumps(import_path), *args]


@contextlib.contextmanager
def removed_afterwards(folder: Path) -> Iterator[None]:
    """Even if this process is killed meanwhile. A child's own warden dies with the child."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(_start_warden(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield


def _start_warden(folder: Path) -> "subprocess.Popen[bytes]":
    return subprocess.Popen([*_WARDEN, folder], stdin=subprocess.PIPE, process_group=0)


class Fork:
    """A child that a snapshot has forked, and so must wait for. It acts as a `Popen`."""

    def __init__(self, snapshot: Link) -> None:
        self._snapshot = snapshot
        self.pid: int = snapshot.receive()
        self.returncode: int | None = None
        self.is_reaped = False

    def poll(self, seconds: float = 0) -> int | None:
        if self.returncode is None and self._snapshot.has_data(seconds):
            try:
                self.returncode, self.is_reaped = self._snapshot.receive(), True
            except (EOFError, ConnectionError):
                self._watch_orphan(seconds)
        return self.returncode

    def _watch_orphan(self, seconds: float) -> None:
        """The snapshot was killed. This one may live on, but its exit status is lost."""
        deadline = time.monotonic() + seconds
        while Path(f"/proc/{self.pid}/exe").exists():  # A zombie has none.
            if time.monotonic() >= deadline:
                return
            time.sleep(_NAP_SECONDS)
        self.returncode = -signal.SIGKILL

    def wait(self, timeout: float) -> int:
        if (code := self.poll(timeout)) is None:
            raise subprocess.TimeoutExpired("a forked child", timeout)
        return code


class Snapshot:
    """The run's side of the paused copy that a child leaves, which lives until its link closes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        """The copy's plugins have this path, so each fork gets a folder of the same name."""
        self.tests: dict[messages.TestKey, messages.TestKey] = {}
        """Those of the child that left it."""
        self._link, self.far_end = Link.pair()
        self._last: Fork | None = None

    def fork(self, link: Link, group: int) -> Fork:
        """Raises `OSError` if there is no copy, or it is still waiting for the last fork to die."""
        if self._last is None or self._last.is_reaped:
            self._link.send_descriptors([link])
            self._link.send(group)
            if self._link.has_data(10 * _DYING_SECONDS):
                with contextlib.suppress(EOFError):
                    self._last = Fork(self._link)
                    return self._last
        raise ConnectionError("the snapshot does not answer")

    def close(self) -> None:
        self.far_end.close()
        with contextlib.closing(self._link), contextlib.suppress(OSError):
            self._link.stop_sending()
            while self._link.has_data(_DYING_SECONDS) and self._link.discard():
                pass


Launcher = Callable[[Link, int], "subprocess.Popen[bytes] | Fork"]
"""Given the child's end of its link, and the process group that it is to join."""


def afresh(command: Sequence[str], directory: Path, environment: Mapping[str, str]) -> Launcher:
    return lambda link, group: subprocess.Popen(
        command, stdin=link.descriptor, cwd=directory, env=environment, process_group=group
    )


class ChildProcess:
    def __init__(
        self, launch: Launcher, child_input: messages.ChildInput, leaves: Snapshot | None = None
    ) -> None:
        self.child_input = child_input
        self.pytest_id: int | None = None
        """Known once it is ready. Under a sanitizer, pytest is not the process that we started."""
        self.tests: dict[messages.TestKey, messages.TestKey] = {}
        """Its key for each of ours that it has collected."""
        self.ran: list[pytest.Item] = []
        (self._link, theirs), (self._bell, their_bell) = Link.pair(), Link.pair()
        handed_over = [their_bell, leaves.far_end] if leaves else [their_bell]
        with contextlib.ExitStack() as always, contextlib.ExitStack() as unless_started:
            for link in (theirs, *handed_over):
                always.callback(link.close)
            for link in (self._link, self._bell):
                unless_started.callback(link.close)
            self._warden = unless_started.enter_context(_start_warden(child_input.folder))
            self._process = launch(theirs, self._warden.pid)
            unless_started.pop_all()
            theirs.close()
            with contextlib.suppress(ConnectionError):
                self._link.send_descriptors(handed_over)
        self.send(child_input)

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # The next `receive` says how it died.
            self._link.send(message)

    def run(self, order: messages.Run, quietly: bool) -> None:
        """`quietly` sleeps through a short test, since waking for each message costs more than it.

        The child rings the bell as the test ends.
        """
        with contextlib.suppress(ConnectionError):
            if self._bell.has_data(0):
                self._bell.discard()
        self.send(order)
        if quietly:
            self._bell.has_data(_NAP_SECONDS)

    def receive(self, deadline: float | None) -> object:
        """Raises `DiedError`, or `TimeoutError` once `time.monotonic()` is past `deadline`."""
        try:
            while deadline is None or time.monotonic() < deadline:
                if self._link.has_data(_POLL_SECONDS):
                    return self._link.receive()
                # A process that a test forked may hold the link open after the child has died.
                if self._process.poll() is not None and not self._link.has_data(0):
                    break
            else:
                raise TimeoutError
        except (EOFError, ConnectionError):
            pass
        raise DiedError(self._how_it_ended())

    def dump_stack(self) -> None:
        self.signal(postmortem.stack_signal())
        deadline, stack = time.monotonic() + _STACK_SECONDS, ""
        while time.monotonic() < deadline:
            time.sleep(0.02)
            earlier, stack = stack, postmortem.read_stack(self.child_input.folder)
            if stack and stack == earlier:
                return

    def signal(self, number: int) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pytest_id or self._process.pid, number)

    def end(self, order: messages.Finish, patience: float, say: Callable[[str], None]) -> None:
        """Give it that many seconds to finish its session, then kill it and all that it started.

        One that has answered Ctrl-C takes as long as it needs, as pytest's own process would.
        """
        try:
            self.send(order)
            if self._ends_within(min(patience, _QUIET_SECONDS)) or not patience:
                return
            say("waiting for a child process's fixtures, plugins and threads. Ctrl-C kills it.")
            if self._ends_within(patience - _QUIET_SECONDS):
                return
            if postmortem.read_note(self.child_input.folder, postmortem.INTERRUPTED):
                self._ends_within(math.inf)
            else:
                say(f"the child process had not ended after {patience:g} s, and was killed.")
        finally:
            self.signal(signal.SIGKILL)
            os.killpg(self._warden.pid, signal.SIGKILL)
            self._warden.communicate()
            self._link.close()
            self._bell.close()
            try:
                self._process.wait(10 * _DYING_SECONDS)
            except subprocess.TimeoutExpired:
                # A stuck driver keeps it from dying. The next child will find out what still works.
                self._process.returncode = -signal.SIGKILL

    def _ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ConnectionError):
                # It must not block on a full link. Ctrl-C may have cut a message, so read bytes.
                if not self._link.has_data(_POLL_SECONDS) or self._link.discard():
                    continue
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)
        return self._process.poll() is not None

    def _how_it_ended(self) -> str:
        try:
            code = self._process.wait(_DYING_SECONDS)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if self.child_input.sanitizer_log:  # The code is the tool's own.
            return "ended"
        if code >= 0:
            return f"exited with code {code}"
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
