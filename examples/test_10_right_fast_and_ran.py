"""A function with a quick kernel and a fallback: is it right, did it run, and is it fast?"""

import numpy as np
import pytest

import launchlib as ll
from pytest_gpulaunch import assert_matches

SOURCE = """
__global__ void warp_per_row(const float* x, float* sums, int columns) {
    float sum = 0;
    for (int i = threadIdx.x; i < columns; i += 32) sum += x[blockIdx.x * columns + i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void thread_per_row(const float* x, float* sums, int columns) {
    float sum = 0;
    for (int i = 0; i < columns; i++) sum += x[blockIdx.x * columns + i];
    sums[blockIdx.x] = sum;
}
"""
ROWS, WARP = 256, 32


@pytest.fixture(scope="module")
def row_sums(cuda_context):
    module = cuda_context.compile(SOURCE)

    def row_sums(x, sums, *, plain=False):
        rows, columns = x.shape
        name, block = ("thread_per_row", 1) if plain or columns < WARP else ("warp_per_row", WARP)
        ll.launch(module.kernel(name), x, sums, columns, grid=rows, block=block)

    return row_sums


@pytest.mark.parametrize(("columns", "kernel"), [(5, "thread_per_row"), (1000, "warp_per_row")])
def test_the_intended_kernel_gives_the_sums(cuda_context, gpu_kernels, row_sums, columns, kernel):
    host = np.random.default_rng(0).random((ROWS, columns), dtype="f4")
    x, sums = cuda_context.to_device(host), cuda_context.empty(ROWS, "f4")

    with gpu_kernels() as ran:
        row_sums(x, sums)

    assert_matches(sums, host.astype("f8").sum(axis=1), baseline=host.sum(axis=1))
    assert ran.names == [kernel]
    assert ran[0].grid.x == ROWS


def test_a_warp_is_twice_as_fast_as_a_thread(cuda_context, gpu_timer, row_sums):
    x, sums = cuda_context.zeros((ROWS, 2048), "f4"), cuda_context.empty(ROWS, "f4")
    gpu_timer.compare(lambda: row_sums(x, sums), lambda: row_sums(x, sums, plain=True), at_most=0.5)
