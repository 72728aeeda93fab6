"""Describing this machine from a child process, so that the caller can still fork or time out."""

import subprocess
import sys
from pathlib import Path

from launchlib.backend import problems
from launchlib.capability.device import System
from launchlib.capability.profile_format import PROFILE, system_from_data
from launchlib.errors import FormatError

DEFAULT_TIMEOUT = 60.0
_LONGEST_TIMEOUT = 86_400
_GRACE_SECONDS = 2

# Starts the line with the answer, since site hooks and libraries may print too.
_MARKER = "launchlib-probe-answer:"

# The child takes this very launchlib, and everything else from the parent's sys.path.
# The driver starts without the GIL, so it does that while they are imported. If it cannot, the
# bindings will meet the same error. One before CUDA 13 may be too old for them, and is left alone.
_BOOTSTRAP = """\
import _thread, ctypes, sys
try:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    driver.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    if version.value >= 13000:
        _thread.start_new_thread(driver.cuInit, (0,))
except (OSError, AttributeError, RuntimeError):
    pass
_, marker, lifetime, measure_clusters, root, *path = sys.argv
sys.path.insert(0, root)
import launchlib
sys.path[:] = path
from launchlib.backend.probe_child import answer
answer(marker, float(lifetime), measure_clusters == "True")
"""

# Children that a stuck driver keeps from dying. Dropping one would raise a ResourceWarning.
_unkillable: list[subprocess.Popen[bytes]] = []


def probe(*, timeout: float = DEFAULT_TIMEOUT) -> System:
    """This machine's visible GPUs, or the `problem` that leaves none, within `timeout` seconds."""
    return run_probe(timeout, measure_clusters=False)


def run_probe(timeout: float, *, measure_clusters: bool) -> System:
    """Measuring `max_cluster_size` costs the child a context on each device that has clusters."""
    check_timeout(timeout)
    root = Path(__file__).parents[2]
    arguments = (_MARKER, timeout + _GRACE_SECONDS, measure_clusters, root, *_import_path())
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", "-Wignore", "-c", _BOOTSTRAP, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        return System(problem=problems.probe_not_started(error))
    try:
        output, errors = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as expired:
        output = _kill(child) or expired.output or b""
        return _answer_in(output) or System(problem=problems.probe_hung(timeout))
    except BaseException:
        _kill(child)
        raise
    return _answer_in(output) or System(
        problem=problems.probe_died(child.returncode, errors.decode(errors="replace"))
    )


def check_timeout(timeout: float) -> float:
    is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
    if not (is_number and 0 < timeout <= _LONGEST_TIMEOUT):
        raise ValueError(
            f"timeout is {timeout!r}. Give seconds, above 0 and at most {_LONGEST_TIMEOUT:,}."
        )
    return timeout


def _import_path() -> list[str]:
    """`sys.path` without the working folder, where a project's own `cuda` would hide NVIDIA's."""
    path = [entry for entry in sys.path if isinstance(entry, str)]
    if Path("cuda", "bindings").is_dir():
        return path
    return [entry for entry in path if not _is_working_folder(entry)]


def _is_working_folder(entry: str) -> bool:
    try:
        return Path(entry).samefile(".")
    except OSError:
        return False


def _kill(child: subprocess.Popen[bytes]) -> bytes:
    """What the child had printed. Unlike `subprocess.run`, this never waits long for it to die."""
    child.kill()
    try:
        return child.communicate(timeout=_GRACE_SECONDS)[0]
    except subprocess.TimeoutExpired:
        _unkillable.append(child)
        return b""


def _answer_in(output: bytes) -> System | None:
    _, marker, rest = output.rpartition(_MARKER.encode())
    document, end_of_line, _ = rest.partition(b"\n")
    if not (marker and end_of_line):
        return None
    try:
        return system_from_data(PROFILE.loads(document, "the GPU probe's answer"))
    except FormatError as error:
        return System(problem=problems.driver_unusable(error))
