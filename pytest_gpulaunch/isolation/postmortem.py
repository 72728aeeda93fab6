"""What a child leaves in its folder, so that a test that kills it still has a stack and output."""

import contextlib
import faulthandler
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO, cast

import pytest

from pytest_gpulaunch import compat

EXIT_STATUS = "exit-status"
FAULTED_FIXTURE = "faulted-fixture"
INTERRUPTED = "interrupted"
_STACK = "stack"
_DIVERTED = "diverted-output"
_STREAMS = ("stdout", "stderr")
_MOST_OUTPUT_BYTES = 2**20
_RUNNER_FRAME = re.compile(
    r'\s+File "(<string>|.*/(_pytest|pluggy|pytest_gpulaunch/isolation)/.*)", line '
)
_OUR_WAIT = "/launchlib/backend/faults.py"


def stack_signal() -> signal.Signals:
    return signal.SIGUSR2


def arrange(config: pytest.Config, folder: Path) -> None:
    """In the child, once pytest has set up its own fault handler and capture."""
    stack = _create(folder / _STACK)
    faulthandler.enable(stack)
    # This needs no interpreter lock, so it works in native code too.
    faulthandler.register(stack_signal(), stack)
    process, leave = os.getpid(), os._exit

    def leave_with_stack(status: int) -> NoReturn:
        if os.getpid() == process:
            faulthandler.dump_traceback(stack)
        leave(status)

    os._exit = leave_with_stack
    # pytest captures into files with no name, and has no public way to choose others.
    for name, capture in compat.descriptor_captures(config).items():
        named = _create(folder / name)
        os.dup2(named, capture.tmpfile.fileno(), inheritable=False)
        os.close(named)


class DivertedOutput:
    """Diverts what is printed as a child starts and ends, which the parent prints for itself."""

    def __init__(self, folder: Path) -> None:
        """pytest must not be capturing yet."""
        self._terminal = {number: os.dup(number) for number in (1, 2)}
        self._file = dict.fromkeys(self._terminal, _create(folder / _DIVERTED))
        _redirect(self._file, {})

    def move_to(self, folder: Path, open_files: dict[int, os.stat_result]) -> None:
        """In a fork. pytest has made copies of the descriptors by now."""
        old, new = os.fstat(self._file[1]), _create(folder / _DIVERTED)
        for number, status in open_files.items():
            if os.path.samestat(status, old):
                os.dup2(new, number, os.get_inheritable(number))
        os.close(new)

    @contextlib.contextmanager
    def shown(self, config: pytest.Config) -> Iterator[None]:
        captures = compat.descriptor_captures(config)
        _redirect(self._terminal, captures)
        try:
            yield
        finally:
            os.ftruncate(self._file[1], 0)  # Only how it ends is of interest now.
            os.lseek(self._file[1], 0, os.SEEK_SET)
            _redirect(self._file, captures)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            cast("TextIO", stream).flush()
        except Exception:  # A test may have closed it, or put anything there.
            continue


def _redirect(destinations: dict[int, int], captures: dict[str, Any]) -> None:
    flush_output()
    for number, destination in destinations.items():
        os.dup2(destination, number)
    for capture in captures.values():
        os.dup2(destinations[capture.targetfd], capture.targetfd_save, inheritable=False)


def write_note(folder: Path, name: str, value: object) -> None:
    draft = folder / "draft"  # The child may be killed at any moment.
    draft.write_text(json.dumps(value))
    draft.replace(folder / name)


def read_note(folder: Path, name: str) -> Any:
    return json.loads(_read(folder / name) or "null")


def read_diverted_output(folder: Path) -> str:
    return _read(folder / _DIVERTED)


def read_stack(folder: Path) -> str:
    lines = _read(folder / _STACK).splitlines()
    if any(_OUR_WAIT in line for line in lines):
        return "Its Python code had ended, and GPU work that it launched was still running."
    noise = ("Extension modules:", "Current thread's C stack", "  Binary file ")
    kept = (line for line in lines if not (_RUNNER_FRAME.match(line) or line.startswith(noise)))
    return "\n".join(kept).strip()


def read_output(folder: Path) -> dict[str, str]:
    """What the unfinished phase had printed, by the stream's name."""
    return {name: text for name in _STREAMS if (text := _read(folder / name))}


def _create(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def _read(path: Path) -> str:
    """The end of the file: a test stuck in a loop may have printed without limit."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _MOST_OUTPUT_BYTES))
        return file.read().decode(errors="replace")
