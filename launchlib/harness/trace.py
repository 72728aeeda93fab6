"""All that runs on the devices during a block, whoever launches it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, final

from launchlib.backend import measuring
from launchlib.backend.cuda_device import CudaBackend
from launchlib.backend.faults import LiveContexts
from launchlib.compiler.symbols import source_name
from launchlib.config.dimensions import Block, Grid
from launchlib.harness.faults import is_capturing
from launchlib.harness.kernels import HAS_EXTENSION
from launchlib.interop.profilers import running_profiler
from launchlib.runtime.context import Context

if TYPE_CHECKING or HAS_EXTENSION:
    from launchlib.backend import kernel_log

OUR_KERNELS = {"launchlib_guard", *measuring.NAMES}
TAKEN = "another tool, such as a profiler, took CUPTI's records"


class Activity(NamedTuple):
    call: int
    """Counts the driver's calls. A graph's nodes share one, and so sort by their starts."""
    start: int
    """Like `end`, in nanoseconds, unless torch's profiler has given CUPTI a clock of its own."""
    end: int
    device: int
    symbol: str
    """Empty for a copy or a fill."""
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_mem_bytes: int


@final
@dataclass(frozen=True, slots=True)
class KernelRun:
    name: str
    grid: Grid
    block: Block
    shared_mem_bytes: int
    """Static and dynamic together."""


@final
class Trace:
    def __init__(self) -> None:
        self.activities: list[Activity] = []
        """In launch order, as of `catch_up` or the block's end."""
        self.problem: str | None = None
        """Why those are not all."""

    def catch_up(self) -> None:
        """Call it while the devices are idle."""
        if self in _open:
            _collect(stop=False)

    def kernels(self) -> list[KernelRun]:
        return [
            KernelRun(source_name(it.symbol), Grid(*it.grid), Block(*it.block), it.shared_mem_bytes)
            for it in self.activities
            if it.symbol and it.symbol not in OUR_KERNELS
        ]


_open: list[Trace] = []
"""Blocks may nest."""


@contextlib.contextmanager
def tracing() -> Iterator[Trace]:
    """Enter and leave it while the devices are idle."""
    trace = Trace()
    trace.problem = None if _open else _start()
    if trace.problem:
        yield trace
        return
    _collect(stop=False)  # What ran earlier is not this block's.
    _open.append(trace)
    try:
        yield trace
    finally:
        try:
            _collect(stop=len(_open) == 1)
        finally:
            _open.remove(trace)


@contextlib.contextmanager
def tracing_to_the_end(context: Context) -> Iterator[Trace]:
    """Waits for the devices before and after, and makes sure that the records kept coming."""
    _wait(context)
    last = measuring.MeasuringKernels(backend_of(context))
    with tracing() as trace:
        yield trace
        _wait(context)
        last.launch(measuring.NOTHING, 0)
        context.synchronize()
    # CUPTI gives its records to whoever asked last, and tells nobody else.
    if measuring.NOTHING not in (each.symbol for each in trace.activities):
        trace.problem = trace.problem or TAKEN


def backend_of(context: Context) -> CudaBackend:
    """Not for a dry run."""
    backend = context._state.backend
    assert isinstance(backend, CudaBackend)
    return backend


def _start() -> str | None:
    if not HAS_EXTENSION:
        return "CUPTI needs launchlib's C extension, which is built on Linux, given a C compiler"
    if profiler := running_profiler():
        return f"{profiler} is using CUPTI"
    return kernel_log.start_trace()


def _wait(context: Context) -> None:
    context.synchronize()
    if fault := LiveContexts().synchronize(is_capturing):
        raise fault


def _collect(stop: bool) -> None:
    records, lost = kernel_log.read_trace(stop)
    activities = sorted(map(Activity._make, records))
    for trace in _open:
        trace.activities += activities
        if lost:
            trace.problem = f"CUPTI lost {lost:,} of its records"
