"""`gpu_kernels`."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, final

import pytest

from launchlib import Context
from launchlib.harness.trace import KernelRun, tracing_to_the_end
from pytest_gpulaunch import options
from pytest_gpulaunch.measuring.unmeasured import DRY_RUN, Unmeasured
from pytest_gpulaunch.settings import Settings


@final
class KernelsThatRan(Sequence[KernelRun]):
    """In launch order. Each has a `name`, `grid`, `block` and `shared_mem_bytes`."""

    def __init__(self, outcome: list[list[KernelRun] | Unmeasured]) -> None:
        self._outcome = outcome
        """Empty until the block has ended."""

    @property
    def names(self) -> list[str]:
        return [kernel.name for kernel in self._kernels()]

    def __getitem__(self, index: Any) -> Any:
        return self._kernels()[index]

    def __len__(self) -> int:
        return len(self._kernels())

    # Without these, `assert "fallback" not in ran` and its like could never fail.
    def __contains__(self, kernel: object) -> bool:
        return kernel in self._like(kernel)

    def count(self, value: object) -> int:
        return self._like(value).count(value)

    def index(self, value: object, start: int = 0, stop: int = sys.maxsize) -> int:
        return self._like(value).index(value, start, stop)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return list(other) in (self.names, self._kernels())

    def _like(self, kernel: object) -> list[object]:
        return [*(self.names if isinstance(kernel, str) else self._kernels())]

    def __repr__(self) -> str:
        return f"<kernels that ran: {self._outcome[0] if self._outcome else 'not yet known'}>"

    def _kernels(self) -> list[KernelRun]:
        __tracebackhide__ = True
        if not self._outcome:
            raise RuntimeError(
                "gpu_kernels lists the kernels once its block has ended with no error. "
                "Read them after the `with`."
            )
        if isinstance(kernels := self._outcome[0], Unmeasured):
            kernels.end_test()
        return kernels


@contextlib.contextmanager
def listing_kernels(context: Context, config: pytest.Config) -> Iterator[KernelsThatRan]:
    outcome: list[list[KernelRun] | Unmeasured] = []
    if problem := _why_no_trace(config):
        yield KernelsThatRan(outcome)
    else:
        with tracing_to_the_end(context) as trace:
            yield KernelsThatRan(outcome)
        problem = trace.problem
    outcome.append(Unmeasured(context, "gpu_kernels", problem) if problem else trace.kernels())


def _why_no_trace(config: pytest.Config) -> str | None:
    settings = Settings.of(config)
    if settings.sanitize:
        return f"CUPTI does not work under {options.spelling(config, options.SANITIZE)}"
    return DRY_RUN if settings.dry_run else None
