"""`gpu_timer` and `gpu_kernels`. Every pytest run imports this, so the rest loads on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import pytest

from pytest_gpulaunch.fixtures import TIMER_FIXTURE
from pytest_gpulaunch.session import SharedContext

if TYPE_CHECKING:
    from pytest_gpulaunch.measuring.kernels import KernelsThatRan
    from pytest_gpulaunch.measuring.timer import GpuTimer


@pytest.fixture
def _gpulaunch_timer(request: pytest.FixtureRequest, _gpulaunch_context: SharedContext) -> GpuTimer:
    from pytest_gpulaunch.measuring.timer import GpuTimer

    return GpuTimer(_gpulaunch_context.context, request.node)


@pytest.fixture
def gpu_timer(_gpulaunch_timer: GpuTimer) -> GpuTimer:
    """Device time: gpu_timer(fn).median_us, or gpu_timer.compare(fn, baseline, at_most=1.05)."""
    return _gpulaunch_timer


@pytest.fixture
def gpu_kernels(
    request: pytest.FixtureRequest, _gpulaunch_context: SharedContext
) -> Callable[[], AbstractContextManager[KernelsThatRan]]:
    """After `with gpu_kernels() as ran:`, ran.names lists the kernels that any library ran."""
    from pytest_gpulaunch.measuring.kernels import listing_kernels

    return functools.partial(listing_kernels, _gpulaunch_context.context, request.config)


MEASURING_FIXTURES: dict[str, object] = {
    TIMER_FIXTURE: _gpulaunch_timer,
    "gpu_timer": gpu_timer,
    "gpu_kernels": gpu_kernels,
}
