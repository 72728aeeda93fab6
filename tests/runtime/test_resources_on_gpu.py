from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kernels import SAXPY, SLOW

import launchlib as ll
from launchlib.backend.driver import call, load_driver
from pytest_gpulaunch import requires_gpu

pytestmark = requires_gpu


@pytest.mark.parametrize(
    "host",
    [
        np.arange(12, dtype="f8").reshape(3, 4).T,
        np.arange(12, dtype=">i4")[::2],
        np.array(3, "u2"),
        np.zeros((0, 3), "f4"),
        np.array([(1, 2.5)], np.dtype([("a", "i1"), ("b", "f8")], align=True)),
        [True, False],
    ],
    ids=["transposed", "big-endian", "no-axes", "empty", "record", "list"],
)
def test_arrays_round_trip(cuda_context, host):
    array = cuda_context.to_device(host)
    assert array.shape == np.shape(host)
    np.testing.assert_array_equal(array.to_numpy(), host)
    array.copy_from(np.zeros_like(host))
    np.testing.assert_array_equal(array, np.zeros_like(host))


def test_out_of_memory_names_what_is_free_and_is_survivable(cuda_context):
    with pytest.raises(MemoryError, match="free of"):
        cuda_context.empty(cuda_context.device.total_memory, "u1")
    assert not cuda_context.zeros(4, "u1").to_numpy().any()


def test_events_time_a_kernel(cuda_context, stream):
    slow, out = cuda_context.compile(SLOW).kernel("slow_fill"), cuda_context.empty(1, "f4")
    start = cuda_context.event().record(stream)
    ll.launch(slow, out, 1.0, 1, 50, grid=1, block=1, stream=stream)
    end = cuda_context.event().record(stream)
    assert start.elapsed_ms(end) > 48
    assert end.query()
    assert stream.query()


@pytest.mark.parametrize("beside", ["numpy", "torch", "cupy"])
def test_with_restores_the_previous_context(beside):
    pytest.importorskip(beside).ones(1, **({"device": "cuda"} if beside == "torch" else {}))

    def current():
        return int(call(load_driver().cuCtxGetCurrent) or 0)

    def in_a_fresh_thread():
        with ll.Context() as ctx:
            inside = current()
            ctx.synchronize()
        ll.Context().zeros(1, "f4").to_numpy()
        return inside, current(), ctx.closed

    with ThreadPoolExecutor(1) as pool:
        inside, after, closed = pool.submit(in_a_fresh_thread).result()
    assert (bool(inside), after, closed) == (True, 0, True)


@pytest.mark.parametrize("closed", ["context", "module", "kernel", "stream", "array"])
def test_use_after_close(closed):
    context = ll.Context()
    module = context.compile(SAXPY)
    kernel, stream, array = module.kernel("saxpy"), context.stream(), context.zeros(1, "f4")
    run = kernel.bind(ll.LaunchParams(1, 1), stream)
    run(1.0, array, array, array, 1)
    for _ in range(2):
        locals()[closed].close()
    with pytest.raises(ll.ClosedError):
        run(1.0, array, array, array, 1)
    with pytest.raises(ll.ClosedError):
        ll.launch(kernel, 1.0, array, array, array, 1, grid=1, block=1, stream=stream)
    context.close()


def test_context_describes_the_probed_device(cuda_context, gpu_info):
    assert cuda_context.device == gpu_info
