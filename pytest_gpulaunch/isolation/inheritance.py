"""Whether forks of this process would each be as good as a process that had started afresh.

A fork has none of the other threads, and cannot use CUDA once that has started. It shares open
files, and what was made outside the process, which the first to end its session would clean up.
"""

import atexit
import contextlib
import fcntl
import inspect
import os
import signal
import stat
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR
_PATH_ARGUMENT = {
    **dict.fromkeys(("open", "os.mkdir", "sqlite3.connect"), 0),
    **dict.fromkeys(("os.link", "os.rename", "os.symlink"), 1),
}
_REACHING_OUT = {
    *("os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"),
    *("os.remove", "os.rmdir", "shutil.rmtree"),
    *("socket.bind", "socket.connect", "socket.sendto"),
}
EVENTS = frozenset({*_PATH_ARGUMENT, *_REACHING_OUT})
"""The audit events that `Inheritance.note` must be told of."""

_CLEANING_HOOKS = ("pytest_sessionfinish", "pytest_unconfigure")
_CACHES = {"__pycache__", ".pytest_cache"}
_STATELESS = (os.devnull, "/dev/urandom")
# pyarrow starts it as it is imported, and jemalloc does without it in a fork.
_SPARE_THREAD = "jemalloc_bg_thd"
_THREAD_EXIT_SECONDS = 0.02
_OURS = [Path(__file__).parents[2] / name for name in ("launchlib", "pytest_gpulaunch")]
_NOT_THE_PROJECTS = ("<", *(f"{each}{os.sep}" for each in (sysconfig.get_path("stdlib"), *_OURS)))


def can_be_judged(loaded_plugins: Iterable[object]) -> bool:
    """Not if the project's code has run unwatched, as with `-p` in `addopts`."""
    files = (getattr(each, "__file__", None) for each in loaded_plugins)
    has_run = any(_is_the_projects(name) for name in files if isinstance(name, str))
    return Path("/proc/self/task").is_dir() and not has_run


def open_files() -> dict[int, os.stat_result]:
    """By descriptor."""
    found = {}
    for entry in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):  # The listing's own.
            found[int(entry.name)] = os.fstat(int(entry.name))
    return found


def has_other_threads() -> bool:
    """Ask right after a fork: a pool that is ready for one, as OpenBLAS's is, has then stopped."""
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            names = [(each / "comm").read_text() for each in Path("/proc/self/task").iterdir()]
            if sum(name.strip() != _SPARE_THREAD for name in names) == 1:
                return False
        time.sleep(0.001)
    return True


class Inheritance:
    def __init__(self, folder: Path) -> None:
        """Each fork gets `folder` anew."""
        self._folder = folder
        self._made: set[Path] = set()
        self._harmless = {_identity(Path(each).stat()) for each in _STATELESS}
        self._harmless |= set(map(_identity, open_files().values()))
        self._reached_out = False
        self.is_paused = False
        """While a snapshot is taken, which runs libraries' fork handlers on the project's stack."""

    def allow_capture_files(self) -> None:
        """Call it once pytest has opened them. It empties them after each use."""
        nameless = (each for each in open_files().values() if not each.st_nlink)
        self._harmless |= set(map(_identity, nameless))

    def allow(self, descriptor: int) -> None:
        self._harmless.add(_identity(os.fstat(descriptor)))

    def note_plugin(self, plugin: object) -> None:
        """What the project cleans up at the end, it has made at the start, perhaps unseen."""
        for name in _CLEANING_HOOKS:
            code = getattr(inspect.getattr_static(plugin, name, None), "__code__", None)
            self._reached_out |= bool(code and _is_the_projects(code.co_filename))

    def watch_calls(self, patch: Callable[[object, str, object], None]) -> None:
        """Those that raise no audit event."""
        real_register, real_getpid = atexit.register, os.getpid

        def register(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
            self._reached_out |= _is_the_projects(_caller())
            return real_register(function, *args, **kwargs)

        def getpid() -> int:
            # A library's object that notes its process may refuse a fork, as a `FileLock` does.
            if not self.is_paused and _is_installed(_caller()):
                self._reached_out |= _on_whose_behalf() == "project"
            return real_getpid()

        patch(atexit, "register", register)
        patch(os, "getpid", getpid)

    def note(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _REACHING_OUT:
            # It may have started a container, say. Libraries only ask programs about the machine.
            self._reached_out |= _on_whose_behalf() == "project"
            return
        name = args[_PATH_ARGUMENT[event]]
        if isinstance(name, int) or (event == "open" and not args[2] & _WRITING):
            return
        path = Path(os.fsdecode(name)).absolute()
        if _CACHES.intersection(path.parts) or path.is_relative_to(self._folder):
            return
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
            is_no_file = event == "open" and not path.is_file()  # A device, or a nameless file.
            if is_no_file or _on_whose_behalf() == "import":  # A library's cache, as a rule.
                return
        self._made.add(path)

    def can_be_shared(self) -> bool:
        """But for threads, of which `has_other_threads` tells."""
        from launchlib.harness.forking import cuda_has_started

        return not (
            self._reached_out
            or cuda_has_started()
            or any(map(os.path.lexists, self._made))
            or any(self._has_state(*each) for each in open_files().items())
            or _has_subprocesses()
            or signal.getitimer(signal.ITIMER_REAL)[0]
            or b" rw-s " in Path("/proc/self/maps").read_bytes()  # Shared memory, or a semaphore.
        )

    def _has_state(self, descriptor: int, status: os.stat_result) -> bool:
        is_log = (
            stat.S_ISREG(status.st_mode) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
        )
        return not (is_log or _identity(status) in self._harmless)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _is_installed(filename: str) -> bool:
    return "/site-packages/" in filename or "/dist-packages/" in filename


def _is_the_projects(filename: str) -> bool:
    return not (_is_installed(filename) or filename.startswith(_NOT_THE_PROJECTS))


def _caller() -> str:
    return sys._getframe(2).f_code.co_filename  # noqa: SLF001


def _on_whose_behalf() -> str:
    """The `project`'s, that of an installed library's `import`, or a `plugin`'s."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame:
        if _is_the_projects(frame.f_code.co_filename):
            return "project"
        if frame.f_code.co_name == "<module>" and _is_installed(frame.f_code.co_filename):
            return "import"
        frame = frame.f_back
    # A pool's thread does not show who gave it the work.
    return "plugin" if threading.current_thread() is threading.main_thread() else "project"


def _has_subprocesses() -> bool:
    try:
        os.waitid(os.P_PGID, os.getpgrp(), os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
