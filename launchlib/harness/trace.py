"""Listing every kernel that runs during a block, whoever launches it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, final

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

_OURS = {"launchlib_guard", *measuring.NAMES}


@final
@dataclass(frozen=True, slots=True)
class KernelRun:
    name: str
    grid: Grid
    block: Block
    shared_mem_bytes: int
    """Static and dynamic together."""


@final
@dataclass
class Trace:
    kernels: list[KernelRun] = field(default_factory=list)
    """In launch order, once the block has ended."""
    problem: str | None = None
    """Why those are not all."""


_open: list[Trace] = []
"""Blocks may nest."""


@contextlib.contextmanager
def tracing(context: Context) -> Iterator[Trace]:
    """Not for a dry run. It waits for the devices as the block begins and ends."""
    backend, trace = context._state.backend, Trace()
    assert isinstance(backend, CudaBackend)
    _wait(context)
    ours = measuring.MeasuringKernels(backend)
    if _open:
        _collect(stop=False)
    else:
        trace.problem = _start()
    if trace.problem:
        yield trace
        return
    _open.append(trace)
    try:
        yield trace
        _wait(context)
        ours.launch(measuring.NOTHING, 0)
        context.synchronize()
    finally:
        symbols = _collect(stop=len(_open) == 1)
        _open.pop()
    # CUPTI gives its records to whoever asked last, and tells nobody else.
    if measuring.NOTHING not in symbols:
        trace.problem = "another tool, such as a profiler, took CUPTI's records"


def _start() -> str | None:
    if not HAS_EXTENSION:
        return "it needs the C extension, which is built on Linux if there is a C compiler"
    if profiler := running_profiler():
        return f"{profiler} is using CUPTI"
    return kernel_log.start_trace()


def _wait(context: Context) -> None:
    context.synchronize()
    if fault := LiveContexts().synchronize(is_capturing):
        raise fault


def _collect(stop: bool) -> set[str]:
    """Give the new records to each open trace. Returns their symbols, ours included."""
    records, lost = kernel_log.read_trace(stop)
    # A graph's kernels share one launch call, and so go by their starts.
    records.sort()
    symbols = [record[2].decode(errors="replace") for record in records]
    kernels = [
        KernelRun(source_name(symbol), Grid(*grid), Block(*block), shared)
        for symbol, (*_, grid, block, shared) in zip(symbols, records, strict=True)
        if symbol not in _OURS
    ]
    for trace in _open:
        trace.kernels += kernels
        if lost:
            trace.problem = f"CUPTI lost {lost:,} of its records"
    return set(symbols)
