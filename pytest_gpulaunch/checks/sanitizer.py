"""Running a child under NVIDIA's compute-sanitizer, and reading its findings as they come."""

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pytest

from launchlib.harness.allocators import LEFT_TO_LIBRARY, Allocators
from launchlib.harness.profiles import started_devices
from launchlib.harness.sanitizer import find_sanitizer, with_line_numbers
from launchlib.harness.text import plural
from pytest_gpulaunch import options, roles
from pytest_gpulaunch.checks import sanitizer_log
from pytest_gpulaunch.checks.coverage import Summary, by_library, gaps_in, with_gaps
from pytest_gpulaunch.settings import Settings

# A finding has been in the log as soon as the wait for its kernel ends, but nothing promises that.
_LAG_SECONDS = 0.005
_QUIET_SECONDS = 0.25
_LONGEST_WAIT = 10
_PADDING_BYTES = 4096
# With any of these, findings would not be where and how they are read.
_NOT_FOR_USERS = ("tool", "log-file", "prefix", "xml", "save", "read", "help", "version")
_INITCHECK_GAP = (
    "initcheck drops a write to an illegal address without a word. Run the tests with --gpu too."
)
_LEAKS_GAP = "Beside --gpu-leaks, memcheck does not look for refused launches. Run it alone too."

FINDINGS = pytest.StashKey["Findings"]()


def locate_tool(config: pytest.Config, settings: Settings) -> str:
    for name in _names_of(settings.sanitize_options).intersection(_NOT_FOR_USERS):
        raise pytest.UsageError(
            f"{options.spelling(config, options.SANITIZE_OPTION)}: --{name} would keep the "
            "sanitizer's findings from reaching their tests. Leave it out."
        )
    flag = options.spelling(config, options.SANITIZE)
    if why := roles.why_no_child(config, "always"):
        raise pytest.UsageError(f"{flag} runs tests in a child process, but {why}.")
    tool = find_sanitizer()
    if tool is None:
        raise pytest.UsageError(
            f"{flag}: compute-sanitizer was not found. Put the CUDA toolkit's bin folder on PATH, "
            "or run: pip install nvidia-cuda-sanitizer-api"
        )
    return str(Path(tool).absolute())


def command(tool: str, settings: Settings, log: Path) -> list[str]:
    is_memcheck = settings.sanitize == "memcheck"
    # To show the host's stack the tool takes Python's frames, whose variables then look leaked.
    reads_calls = is_memcheck and not settings.leaks
    ours = {
        "tool": str(settings.sanitize),
        "log-file": str(log).replace("%", "%%"),
        "strip-paths": "no",
        # Failed calls are read for refused launches, and the host's stack tells whose those are.
        "report-api-errors": "explicit" if reads_calls else "no",
        "show-backtrace": "yes" if reads_calls else "device",
        "num-callers-host": "4",
        "print-limit": "1000",
        # The first test to use the GPU may come late, or never.
        "launch-timeout": "0",
        "require-cuda-init": "no",
        **({"padding": str(_PADDING_BYTES)} if is_memcheck else {}),
    }
    theirs = _names_of(settings.sanitize_options)
    pairs = ((f"--{name}", value) for name, value in ours.items() if name not in theirs)
    return [tool, *itertools.chain(*pairs), *settings.sanitize_options]


def _names_of(arguments: Iterable[str]) -> set[str]:
    return {each[2:].partition("=")[0] for each in arguments if each.startswith("--")}


def summarise_sanitizer(counts: Counter[str]) -> Summary:
    gaps = gaps_in(counts)
    if warnings := counts["warnings"]:
        gaps.append(f"The tool gave {plural(warnings, 'warning')} about its own limits. See -rP.")
    if left := counts[LEFT_TO_LIBRARY]:
        gaps.append(f"{plural(left, 'allocation')} stayed in a pool, as for a CUDA graph.")
    if not counts["tests"]:
        return Summary(None, gaps or ["No test started CUDA."])
    shares = by_library(counts)
    unpooled = f", with these allocations out of their pools: {shares}" if shares else ""
    return Summary(f"watched {plural(counts['tests'], 'test')}{unpooled}", gaps)


class Findings:
    """In the child. The tool prints only its first errors, so a finding ends the child."""

    def __init__(self, config: pytest.Config, settings: Settings, log: Path) -> None:
        self._log = log
        self._clean_size = 0
        self._counts: Counter[str] = Counter()
        self._allocators = Allocators(canaries=False)
        installed = contextlib.ExitStack()
        config.add_cleanup(installed.close)
        self._sources = installed.enter_context(with_line_numbers())
        # Inside a pool's large blocks, these see neither an overrun nor unwritten memory.
        if settings.sanitize in ("memcheck", "initcheck"):
            installed.enter_context(self._allocators.installed())
        self._gaps = [_INITCHECK_GAP] if settings.sanitize == "initcheck" else []
        if settings.sanitize == "memcheck" and settings.leaks:
            self._gaps.append(_LEAKS_GAP)
        config.stash[FINDINGS] = self

    def counts(self) -> Counter[str]:
        gaps = [*self._gaps, *self._allocators.gaps]
        return with_gaps(self._counts + self._allocators.counts(), gaps)

    def take(self, item: pytest.Item, phase: str) -> str | None:
        """Call it once the device is idle."""
        self._counts["tests"] += phase == "call" and bool(started_devices())
        time.sleep(_LAG_SECONDS)
        if self._size() == self._clean_size:
            return None
        size, deadline = -1, time.monotonic() + _LONGEST_WAIT
        while size != self._size() and time.monotonic() < deadline:
            size = self._size()
            time.sleep(_QUIET_SECONDS)
        data = self._log.read_bytes()
        text = data[self._clean_size :].decode(errors="replace")
        self._clean_size = len(data)
        if cautions := sanitizer_log.cautions(text):
            self._counts["warnings"] += len(cautions)
            item.add_report_section(phase, "compute-sanitizer", "\n".join(cautions))
        return sanitizer_log.summarise(text, self._sources)

    def _size(self) -> int:
        return self._log.stat().st_size if self._log.exists() else 0
