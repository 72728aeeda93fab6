"""`gpu_kernels` lists each library's kernels, and shares CUPTI with its other users."""

from importlib.util import find_spec

import pytest

import launchlib as ll
from pytest_gpulaunch import requires_gpu

pytestmark = requires_gpu
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs torch and Triton")

SOURCE = """
extern "C" __global__ void plain() {}
namespace ns {
template <class T> __global__ void tiled(T value) {
    __shared__ volatile T tile[64];
    tile[threadIdx.x] = value;
}
}
__global__ void slow() { for (long long end = clock64() + 2000000; clock64() < end;); }
"""
TILED = "ns::tiled<float>"


@pytest.fixture(scope="module")
def run(cuda_context):
    module = cuda_context.compile(SOURCE, instantiate=[TILED])

    def run(name, stream=None, params=ll.LaunchParams(1, 1)):  # noqa: B008
        module.kernel(name).launch(params, stream, *[1.0] * (name == TILED))

    return run


def test_names_and_shapes(gpu_kernels, run):
    run("slow")
    with gpu_kernels() as ran:
        run("plain")
        run(TILED, params=ll.LaunchParams((2, 3, 4), (8, 2), shared_mem_bytes=1024))
    run("slow")
    assert ran.names == ["plain", TILED]
    assert (ran[1].grid, ran[1].block, ran[1].shared_mem_bytes) == ((2, 3, 4), (8, 2, 1), 1280)
    assert ("plain" in ran, "slow" in ran, len(ran)) == (True, False, 2)


def test_launch_order_is_not_start_order(cuda_context, gpu_kernels, run):
    one, other = (cuda_context.stream(non_blocking=True) for _ in range(2))
    for name in ("slow", TILED, "plain"):  # Loading one may wait for the others.
        run(name)
    with gpu_kernels() as ran:
        run("slow", one)
        run(TILED, one)
        run("plain", other)
    assert ran.names == ["slow", TILED, "plain"]


def test_a_graph_is_listed_at_each_replay(gpu_kernels, run, stream):
    with stream.capture() as earlier:
        run("plain", stream)
        run(TILED, stream)
    earlier.launch(stream)
    with gpu_kernels() as ran:
        with stream.capture() as inside:
            run("slow", stream)
        for graph in (earlier, inside, earlier):
            graph.launch(stream)
    assert ran.names == ["plain", TILED, "slow", "plain", TILED]


def test_blocks_nest_and_may_be_empty(gpu_kernels, run):
    with gpu_kernels() as outer:
        run("plain")
        with gpu_kernels() as inner:
            run(TILED)
        with gpu_kernels() as empty:
            pass
        run("plain")
    assert (outer.names, inner.names, empty.names) == (["plain", TILED, "plain"], [TILED], [])


def test_an_error_leaves_nothing_for_the_next_block(gpu_kernels, run):
    with pytest.raises(RuntimeError, match="Read them after"), gpu_kernels() as ran:  # noqa: PT012
        run("slow")
        len(ran)
    with gpu_kernels() as ran:
        run("plain")
    assert ran.names == ["plain"]


def test_more_kernels_than_a_buffer_holds(gpu_kernels, run):
    with gpu_kernels() as ran:
        for _ in range(12_000):
            run("plain")
    assert ran.names == ["plain"] * 12_000


def test_cupy(gpu_kernels):
    x = pytest.importorskip("cupy").ones(8, "f4")
    with gpu_kernels() as ran:
        x + x
    assert ran.names == ["cupy_add__float32_float32_float32"]


@pytest.mark.starts_jax
def test_jax(gpu_kernels):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    fused, x = jax.jit(lambda x: 2 * x + 1), jax.numpy.ones(1000)
    fused(x)
    with gpu_kernels() as ran:
        fused(x)
    assert ["fusion" in name for name in ran.names] == [True]


TRITON = """
import pytest, torch, triton, triton.language as tl

@triton.jit
def store(x, i): tl.store(x + i, 1.0)

def listed(gpu_kernels):
    with gpu_kernels() as ran:
        store[3,](torch.ones(8, device="cuda"), 2)
    assert [name.partition("<")[0] for name in ran.names] == [
        "at::native::vectorized_elementwise_kernel", "store"]
    assert (ran[1].grid.x, ran[1].block.x) == (3, 128)

def profiled():
    x = torch.ones(8, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        store[1,](x, 2); torch.cuda.synchronize()
    return [each.name for each in profile.events() if each.device_type.name == "CUDA"]
"""
BESIDE_THE_PROFILER = """
def test_in_turn(gpu_kernels, gpu_timer):
    times = []
    for _ in range(2):
        listed(gpu_kernels)
        times.append(gpu_timer(lambda: torch.cuda._sleep(100_000)).median_us)
        assert profiled() == ["store"]
    assert times[1] == pytest.approx(times[0], 0.3)  # The profiler changes CUPTI's unit of time.

def test_inside_the_profiler(gpu_kernels):
    with torch.profiler.profile(): listed(gpu_kernels)

def test_around_the_profiler(gpu_kernels):
    with gpu_kernels() as ran: profiled()
    ran.names

def test_afterwards(gpu_kernels):
    assert profiled() == ["store"]
    listed(gpu_kernels)
"""
GUARDED_THEN_A_FAULT = """
def test_guarded(gpu_kernels, gpu_timer):
    listed(gpu_kernels)
    gpu_timer.compare(lambda: torch.ones(2**20, device="cuda"), lambda: None, at_most=0.1)

def test_fault(gpu_kernels):
    x = torch.ones(8, device="cuda")
    with gpu_kernels():
        x.add_(1); store[1,](x, 2**40)
"""


@pytest.fixture
def run_pytest(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run_pytest(source, flag):
        pytester.makepyfile(TRITON + source)
        return pytester.runpytest_subprocess("-p", "gpulaunch", "-rs", flag, timeout=200)

    return run_pytest


@needs_triton
def test_beside_torchs_profiler(run_pytest):
    result = run_pytest(BESIDE_THE_PROFILER, "--gpu")
    result.assert_outcomes(passed=2, skipped=2)
    result.stdout.no_fnmatch_line("*used events*")
    result.stdout.fnmatch_lines(["SKIPPED*torch.profiler is using CUPTI", "SKIPPED*took CUPTI's*"])


@needs_triton
def test_beside_the_guard_and_the_naming_of_a_fault(run_pytest):
    result = run_pytest(GUARDED_THEN_A_FAULT, "--gpu-guard")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*Faulting kernel: store", "*did not judge 1 call: --gpu-guard*"])
