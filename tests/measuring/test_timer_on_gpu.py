"""`gpu_timer` reads the known time of a kernel that watches the clock, however it is launched."""

import itertools
import time
from functools import partial
from types import SimpleNamespace

import pytest

import launchlib as ll
from launchlib.harness import stopwatch, trace
from pytest_gpulaunch.fixtures import TIMER_FIXTURE
from pytest_gpulaunch.measuring.timer import GpuTimer
from pytest_gpulaunch.reporting.labels import NEW_TIMINGS

SOURCE = """
extern "C" __global__ void spin(int microseconds) {
    unsigned long long now, end;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(end));
    end += 1000ull * microseconds;
    do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now)); while (now < end);
}
__global__ void chase(unsigned* zeros, int steps) {
    unsigned at = 0;
    for (int i = 0; i < steps; i++) at += 1024 + __ldcg(zeros + at);
    if (at == 1) *zeros = at;
}
"""
ONE_THREAD = ll.LaunchParams(1, 1)
by_cupti = pytest.mark.parametrize("clock", ["cupti"], indirect=True)


def about(microseconds):
    return pytest.approx(microseconds, abs=10)


@pytest.fixture(params=["cupti", "events"])
def clock(request, monkeypatch):
    if request.param == "events":
        monkeypatch.setattr(trace, "_start", lambda: "this test has no CUPTI")
        # An earlier test may have imported JAX.
        monkeypatch.setattr(stopwatch, "library_that_events_cannot_time", lambda: None)
    return request.param


@pytest.fixture
def gpu_timer(cuda_context, request, clock):
    """The real fixture would stop every other worker for each of these tests."""
    item = SimpleNamespace(
        config=request.config,
        stash=pytest.Stash(),
        addfinalizer=request.addfinalizer,
        fixturenames=[TIMER_FIXTURE],
    )
    yield GpuTimer(cuda_context, item)
    assert all(bool(each["reason"]) == (clock == "events") for each in item.stash[NEW_TIMINGS])


@pytest.fixture(scope="module")
def spin(cuda_context):
    kernel = cuda_context.compile(SOURCE).kernel("spin")
    return lambda microseconds, stream=None: kernel.launch(ONE_THREAD, stream, microseconds)


@pytest.mark.parametrize("kind", ["default", "blocking", "non_blocking"])
def test_any_stream(cuda_context, gpu_timer, spin, kind):
    stream = None if kind == "default" else cuda_context.stream(non_blocking=kind != "blocking")
    assert gpu_timer(lambda: spin(50, stream)).median_us == about(50)


def test_streams_side_by_side_count_once(cuda_context, gpu_timer, spin):
    one, other = (cuda_context.stream(non_blocking=True) for _ in range(2))
    assert gpu_timer(lambda: (spin(30, one), spin(60, other))).median_us == about(60)


def test_the_hosts_time_is_left_out(gpu_timer, spin):
    assert gpu_timer(lambda: (spin(20), time.sleep(0.002), spin(20))).median_us == about(40)


def test_a_graph(gpu_timer, spin, stream):
    with stream.capture() as graph:
        spin(20, stream)
        spin(30, stream)
    assert gpu_timer(lambda: graph.launch(stream)).median_us == about(50)


def test_the_gate(gpu_timer, spin):
    assert gpu_timer.compare(lambda: spin(30), lambda: spin(60)).ratio == pytest.approx(0.5, 0.2)
    with pytest.raises(AssertionError, match=r"x the baseline's .*; at_most is 1\.05"):
        gpu_timer.compare(lambda: spin(60), lambda: spin(30))


@by_cupti
def test_the_stream_does_not_tip_a_comparison(cuda_context, gpu_timer, spin):
    streams = [cuda_context.stream(non_blocking=True) for _ in range(3)]
    for one, other in itertools.pairwise([None, *streams, None]):
        gpu_timer.compare(partial(spin, 20, one), partial(spin, 21, other), at_most=1)


def test_each_call_starts_with_a_cold_cache(cuda_context, gpu_timer):
    chase = cuda_context.compile(SOURCE).kernel("chase").bind(ONE_THREAD)
    once = partial(chase, cuda_context.zeros(200 * 1024, "u4"), 200)
    assert 1.1 < gpu_timer.compare(lambda: (once(), once()), once, at_most=3).ratio < 1.8


def test_a_copy(cuda_context, gpu_timer, stream):
    host, x = cuda_context.pinned(2**22, "u1"), cuda_context.empty(2**22, "u1")
    assert gpu_timer(lambda: x.copy_from(host, stream=stream)).median_us > 5


def test_a_function_that_waits_is_refused(cuda_context, gpu_timer, spin):
    with pytest.raises(ValueError, match="baseline waits for the GPU"):
        gpu_timer.compare(lambda: spin(5), lambda: (spin(5), cuda_context.synchronize()))


def test_a_function_that_launches_nothing_is_refused(gpu_timer):
    with pytest.raises(ValueError, match="fn gave this test's GPU no work"):
        gpu_timer(lambda: None)


def test_the_shortest_work_is_not_taken_for_none(cuda_context, gpu_timer, spin):
    assert 0 < gpu_timer(lambda: spin(0)).median_us < 10


def test_a_function_may_return_a_new_array(cuda_context, gpu_timer, spin):
    assert gpu_timer(lambda: (spin(30), cuda_context.empty(8, "f4"))).median_us == about(30)


def test_an_error_leaves_the_device_free(gpu_timer, spin):
    calls = itertools.count()
    with pytest.raises(IndexError):
        gpu_timer(lambda: spin([1, 1, 1][next(calls)]))
    assert gpu_timer(lambda: spin(30)).median_us == about(30)


def test_torch_on_a_stream_of_its_own(gpu_timer):
    torch = pytest.importorskip("torch")
    x, side = torch.ones(2**24, device="cuda"), torch.cuda.Stream()

    def on_the_side():
        with torch.cuda.stream(side):
            return x * 2

    assert gpu_timer.compare(on_the_side, lambda: x * 2, at_most=2).ratio == pytest.approx(1, 0.2)
    with pytest.raises(ValueError, match="waits for the GPU"):
        gpu_timer(lambda: x.sum().item())


def test_cupy(gpu_timer):
    cupy = pytest.importorskip("cupy")
    kernel = cupy.RawKernel(SOURCE, "spin")
    with cupy.cuda.Stream(non_blocking=True):
        assert gpu_timer(lambda: kernel((1,), (1,), (cupy.int32(50),))).median_us == about(50)


@by_cupti
@pytest.mark.starts_jax
def test_jax(gpu_timer):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    double, small, large = jax.jit(lambda x: 2 * x), jax.numpy.ones(2**23), jax.numpy.ones(2**24)
    ratio = gpu_timer.compare(lambda: double(small), lambda: double(large)).ratio
    assert ratio == pytest.approx(0.5, 0.3)
    with pytest.raises(ValueError, match="waits for the GPU"):
        gpu_timer(lambda: double(small).block_until_ready())
