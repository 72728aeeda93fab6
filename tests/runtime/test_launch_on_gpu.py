import gc
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import images
import numpy as np
import pytest
import recorded
from kernels import LOCAL_HEAVY, REGISTER_HEAVY, SAXPY

import launchlib as ll
from pytest_gpulaunch import requires_arch, requires_feature, requires_gpu

N = 1000
X = np.arange(N, dtype="f4")
PARAMS = ll.LaunchParams(grid=4, block=256)
SIGNATURE = "float a, const float* x, const float* y, float* out, int n"

CLUSTER_SHAPE = """
extern "C" __global__ void shape(unsigned* out) {
    out += 4 * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));
    asm("mov.u32 %0, %cluster_nctaid.x;" : "=r"(out[0]));
    asm("mov.u32 %0, %cluster_nctaid.y;" : "=r"(out[1]));
    asm("mov.u32 %0, %cluster_nctaid.z;" : "=r"(out[2]));
    asm("mov.u32 %0, %cluster_nctarank;" : "=r"(out[3]));
}
"""


@pytest.fixture(scope="module")
def saxpy(cuda_context):
    return cuda_context.compile(SAXPY).kernel("saxpy")


@pytest.fixture(scope="module")
def recorded_kernels(cuda_context):
    return cuda_context.compile(recorded.SOURCE)


def assert_computes_saxpy(ctx, kernel):
    x, out = ctx.to_device(X), ctx.zeros(N, "f4")
    kernel.launch(PARAMS, None, 2.0, x, x, out, N)
    np.testing.assert_array_equal(out.to_numpy(), 3 * X)


def test_every_way_to_launch(cuda_context, stream, saxpy):
    x = cuda_context.to_device(X)
    outs = [cuda_context.zeros(N, "f4") for _ in range(4)]
    ll.launch(saxpy, 1.0, x, x, outs[0], N, grid=ll.grid_size_for(N, 256), block=256, stream=stream)
    saxpy.launch(PARAMS, stream, 2.0, x, x, outs[1], N)
    saxpy.bind(PARAMS, stream)(3.0, x, x, outs[2], N)
    ll.cluster_launch(saxpy, ll.ClusterLaunchParams(4, 256, cluster=1), None, 4, x, x, outs[3], N)
    for factor, out in enumerate(outs, 2):
        np.testing.assert_array_equal(out.to_numpy(), factor * X)


@pytest.mark.parametrize("kind", ["ptx", "cubin", "fatbin"])
@pytest.mark.parametrize("from_file", [False, True])
def test_loads_each_kind_of_image(cuda_context, tmp_path, kind, from_file):
    number = int(str(cuda_context.device.compute_capability).replace(".", ""))
    code = {
        "ptx": lambda: images.ptx(SAXPY),
        "cubin": lambda: images.cubin(SAXPY, f"sm_{number}"),
        "fatbin": lambda: images.fatbin(SAXPY, 75, number),
    }[kind]()
    if from_file:
        (tmp_path / "code").write_bytes(code.encode() if kind == "ptx" else code)
        code = tmp_path / "code"
    assert_computes_saxpy(cuda_context, cuda_context.load(code).kernel("saxpy", SIGNATURE))


@pytest.fixture
def load_compressed(cuda_context, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")

    def load(source):
        (tmp_path / "k.cu").write_text(source)
        options = ["-fatbin", "-arch=native", "-Xfatbin=-compress-all"]
        subprocess.run(["nvcc", *options, "k.cu", "-o", "k.fatbin"], cwd=tmp_path, check=True)
        return cuda_context.load(tmp_path / "k.fatbin")

    return load


@requires_gpu(cuda="12.4")
def test_driver_describes_a_compressed_fatbin(cuda_context, load_compressed):
    module = load_compressed(SAXPY.replace('extern "C"', ""))
    assert [each.type.size for each in module.kernel("saxpy").signature] == [4, 8, 8, 8, 4]
    assert_computes_saxpy(cuda_context, module.kernel("saxpy", SIGNATURE))


def test_bad_ptx_shows_the_drivers_log(cuda_context):
    with pytest.raises(ll.CompileError, match=r"line \d+.*frobnicate"):
        cuda_context.load(images.ptx(SAXPY).replace("ret;", "frobnicate;"))


def test_templates_and_half_precision(cuda_context):
    source = """
    #include <cuda_fp16.h>
    template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; }
    """
    module = cuda_context.compile(source, instantiate=["scale<__half>", "scale<int>"])
    for name, dtype in [("scale<__half>", "f2"), ("scale<int>", "i4")]:
        x = cuda_context.to_device(np.arange(8, dtype=dtype))
        ll.launch(module.kernel(name), x, 3, grid=1, block=8)
        np.testing.assert_array_equal(x.to_numpy(), np.arange(8) * 3)


def test_kernels_share_their_modules_globals_and_keep_it_alive(cuda_context):
    source = """
    __device__ int stored;
    __global__ void put(int value) { stored = value; }
    __global__ void get(int* out) { *out = stored; }
    """
    module, other = cuda_context.compile(source), cuda_context.compile(source)
    put, get = module.kernel("put"), module.kernel("get")
    del module
    gc.collect()
    out = cuda_context.zeros((), "i4")
    ll.launch(put, 7, grid=1, block=1)
    ll.launch(other.kernel("put"), 8, grid=1, block=1)
    ll.launch(get, out, grid=1, block=1)
    assert out.to_numpy() == 7


@requires_arch("sm_90a")
@pytest.mark.parametrize("row", recorded.ROWS, ids=recorded.row_id)
def test_verdicts_agree_with_the_recording(cuda_context, recorded_kernels, row):
    if row.get("cooperative") and cuda_context.device.attributes["MULTIPROCESSOR_COUNT"] != 132:
        pytest.skip("recorded with 132 multiprocessors")
    assert recorded.launches(recorded_kernels, row) == recorded.should_launch(row)
    cuda_context.synchronize()


@requires_arch("sm_90a", "sm_100f")
@pytest.mark.parametrize("cluster", [1, 2, 8, 16, (2, 2, 2), (1, 4, 4)], ids=str)
def test_kernel_reads_back_its_cluster_shape(cuda_context, stream, cluster):
    kernel = cuda_context.compile(CLUSTER_SHAPE).kernel("shape")
    shape = ll.ClusterDim.of(cluster)
    params = ll.ClusterLaunchParams(
        (16, 4, 4), 1, cluster=shape, non_portable_cluster=shape.total > 8
    )
    out = cuda_context.zeros((params.grid.num_blocks, 4), "u4")
    ll.cluster_launch(kernel, params, stream, out)
    assert out.to_numpy().tolist() == [[*shape, shape.total]] * 256


@requires_arch("sm_90a")
@requires_gpu(cuda="13.0")
@pytest.mark.parametrize("compressed", [False, True])
def test_grid_counts_blocks_under_block_size_too(cuda_context, request, compressed):
    shapes = (
        "__block_size__((32,1,1), (2,1,1))",
        "__block_size__((32,1,1))",
        "__cluster_dims__(2)",
    )
    source = "\n".join(
        f"__global__ void {shape} count{i}(int* n) {{ atomicAdd(n, 1); }}"
        for i, shape in enumerate(shapes)
    )
    build = request.getfixturevalue("load_compressed") if compressed else cuda_context.compile
    module, threads = build(source), cuda_context.zeros((), "i4")
    for i in range(len(shapes)):
        ll.launch(module.kernel(f"count{i}"), threads, grid=6, block=32)
        assert threads.to_numpy() == (i + 1) * 6 * 32, module.kernel(f"count{i}").resources


def test_too_much_local_memory(cuda_context):
    module = cuda_context.compile(LOCAL_HEAVY, instantiate=["local<1000>", "local<200000>"])
    x = cuda_context.zeros(2, "i4")
    ll.launch(module.kernel("local<1000>"), x, grid=1, block=1)
    assert x.to_numpy().tolist() == [0, 1]
    with pytest.raises(ll.LaunchConfigError, match="800,000 bytes of local"):
        ll.launch(module.kernel("local<200000>"), x, grid=1, block=1)


def test_code_that_needs_linking_says_so(cuda_context):
    source = "extern __device__ int f(); __global__ void k(int* x) { *x = f(); }"
    with pytest.raises(ll.CompileError, match=r"calls code that is not.*Link it"):
        cuda_context.compile(source, options=["-rdc=true"]).kernel("k")


@requires_arch("sm_90a")
def test_an_earlier_large_cluster_does_not_excuse_the_flag(cuda_context, recorded_kernels):
    kernel = recorded_kernels.kernel("plain")
    ll.launch(kernel, grid=16, block=1, cluster=16, non_portable_cluster=True)
    with pytest.raises(ll.LaunchConfigError, match="non_portable_cluster=True"):
        ll.launch(kernel, grid=16, block=1, cluster=16)


@requires_gpu(shared_memory="96KiB")
def test_a_small_launch_between_two_large_ones(cuda_context, stream):
    source = """
    extern "C" __global__ void last(int* out, int count) {
        extern __shared__ volatile int shared[];
        shared[count - 1] = count;
        *out = shared[count - 1];
    }"""
    kernel, out = cuda_context.compile(source).kernel("last"), cuda_context.zeros((), "i4")
    large = kernel.bind(ll.LaunchParams(1, 1, shared_mem_bytes=96 * 1024), stream)
    large(out, 24 * 1024)
    ll.launch(kernel, out, 1, grid=1, block=1, shared_mem_bytes=4, stream=stream)
    assert out.to_numpy() == 1
    large(out, 24 * 1024)
    assert out.to_numpy() == 24 * 1024


def test_registers_limit_the_block(cuda_context):
    kernel = cuda_context.compile(REGISTER_HEAVY, instantiate=["heavy<120>"]).kernel("heavy<120>")
    most = kernel.suggested_block_size()
    assert kernel.resources.registers > 120
    ll.launch(kernel, None, 0, grid=1, block=most)
    with pytest.raises(ll.LaunchConfigError, match=f"at {kernel.resources.registers} registers"):
        ll.launch(kernel, None, 0, grid=1, block=1024)


@requires_feature("thread_block_clusters")
def test_occupancy(cuda_context, saxpy):
    limits = cuda_context.device.attributes
    assert saxpy.max_active_blocks(256) == limits["MAX_THREADS_PER_MULTIPROCESSOR"] // 256
    assert saxpy.max_active_blocks(32, limits["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]) == 1
    best = saxpy.suggested_block_size()
    assert saxpy.max_active_blocks(best) * best == limits["MAX_THREADS_PER_MULTIPROCESSOR"]
    whole_multiprocessor = limits["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    pairs = saxpy.max_active_clusters(ll.LaunchParams(2, 32, whole_multiprocessor, cluster=2))
    assert limits["MULTIPROCESSOR_COUNT"] // 4 < pairs <= limits["MULTIPROCESSOR_COUNT"] // 2


def test_one_bound_kernel_from_many_threads(cuda_context, stream, saxpy):
    run, x = saxpy.bind(PARAMS, stream), cuda_context.to_device(X)

    def work(factor):
        out = cuda_context.zeros(N, "f4")
        for _ in range(200):
            run(factor, x, out, out, N)
        return out.to_numpy()

    with ThreadPoolExecutor(8) as pool:
        for factor, result in enumerate(pool.map(work, range(8))):
            np.testing.assert_array_equal(result, 200 * factor * X)
