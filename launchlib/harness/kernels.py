"""Naming the kernels that torch, Triton, CuPy or any library beside them has launched."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING

from launchlib.compiler.demangling import demangle
from launchlib.interop.profilers import BUILT_IN_KERNELS, using_cupti

HAS_EXTENSION = importlib.util.find_spec("launchlib.backend._native") is not None
if TYPE_CHECKING or HAS_EXTENSION:
    from launchlib.backend import kernel_log

_LONGEST_NAME = 200
_MOST_SHOWN = 5


def following_launches() -> contextlib.AbstractContextManager[None]:
    if not HAS_EXTENSION:
        return contextlib.nullcontext()
    return using_cupti(kernel_log.follow, kernel_log.stop)


def forget_launches() -> None:
    """Call it while the device is idle."""
    if HAS_EXTENSION:
        kernel_log.forget()


@contextlib.contextmanager
def unmarked_launches() -> Iterator[None]:
    """Nothing is put between kernels meanwhile, so a fault may have several suspects."""
    with contextlib.ExitStack() as stack:
        if HAS_EXTENSION:
            stack.callback(kernel_log.mark, True)
            kernel_log.mark(False)
        yield


def kernels_that_ran() -> list[str]:
    """A few, newest first. A library's own, which mostly compare the results, come last."""
    symbols = kernel_log.symbols(running_only=False) if HAS_EXTENSION else []
    shown = sorted(symbols, key=lambda each: each.startswith(BUILT_IN_KERNELS))[:_MOST_SHOWN]
    return list(map(_name, shown))


def kernels_at_fault() -> list[str]:
    """The one that faulted or, if several were running at once, those. Newest first."""
    return list(map(_name, kernel_log.symbols(running_only=True))) if HAS_EXTENSION else []


def _name(symbol: str) -> str:
    name = demangle(symbol).removeprefix("void ")
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."
