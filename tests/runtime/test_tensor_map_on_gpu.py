"""What TMA loads through our maps, byte for byte."""

import numpy as np
import pytest
from kernels import SLOW

import launchlib as ll
from pytest_gpulaunch import requires_feature

pytestmark = [
    requires_feature("tensor_map_objects"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]

SOURCE = r"""
struct alignas(64) CUtensorMap { unsigned long long opaque[16]; };

#define LOAD(rank, coordinates)                                                      \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global"              \
                 ".mbarrier::complete_tx::bytes [%0], [%1, {" coordinates "}], [%2];" \
                 :: "r"(at), "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z) : "memory")

__device__ void copy(const CUtensorMap& map, void* out, int nbytes, int rank, int x, int y, int z) {
    __shared__ alignas(1024) unsigned char tile[8192];
    __shared__ unsigned long long loaded;
    unsigned at = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&loaded);
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(barrier), "r"(nbytes) : "memory");
    if (rank == 1) LOAD("1d", "%3");
    if (rank == 2) LOAD("2d", "%3, %4");
    if (rank == 3) LOAD("3d", "%3, %4, %5");
    unsigned done = 0;
    for (auto end = now_ms() + 1000; !done && now_ms() < end;)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
                     " selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier) : "memory");
    for (int i = 0; i < nbytes; ++i) ((unsigned char*)out)[i] = done ? tile[i] : 0xEE;
}

__global__ void load(const __grid_constant__ CUtensorMap map, void* out, int nbytes, int rank,
                     int x, int y, int z) {
    copy(map, out, nbytes, rank, x, y, z);
}

struct Params { int x; CUtensorMap map; float* out; };
__global__ void load_member(const __grid_constant__ Params p) {
    copy(p.map, p.out, 16, 1, p.x, 0, 0);
}
"""


@pytest.fixture(scope="module")
def module(cuda_context):
    return cuda_context.compile(SLOW + SOURCE)


@pytest.fixture
def load(module):
    def run(tensor_map, start, out, stream=None):
        coordinates = [*start[::-1], 0, 0][:3]
        arguments = tensor_map, out, tensor_map.box_bytes, len(start), *coordinates
        ll.launch(module.kernel("load"), *arguments, grid=1, block=1, stream=stream)
        return out.to_numpy()

    return run


def numbered(shape, dtype):
    return (np.arange(np.prod(shape)) % 127 + 1).reshape(shape).astype(dtype)


def box_at(host, start, box, fill=0):
    padded = np.pad(host, [(0, length) for length in box], constant_values=fill)
    return padded[tuple(slice(at, at + length) for at, length in zip(start, box, strict=True))]


@pytest.mark.parametrize(
    ("shape", "dtype", "box", "start"),
    [
        ((1001,), "i1", (32,), (992,)),
        ((1, 3), "i4", (2, 4), (0, 0)),
        ((20, 24), "f2", (8, 16), (15, 16)),
        ((5, 6, 8), "f8", (2, 3, 4), (1, 4, 2)),
        ((9, 4), "c8", (4, 2), (2, 2)),
    ],
)
def test_a_box_with_zeros_past_the_edge(cuda_context, load, shape, dtype, box, start):
    host = numbered(shape, dtype)
    tensor_map = cuda_context.tensor_map(cuda_context.to_device(host), box, l2_promotion=128)
    found = load(tensor_map, start, cuda_context.empty(box, dtype))
    np.testing.assert_array_equal(found, box_at(host, start, box))


def test_a_map_inside_a_struct(cuda_context, module):
    host, out = numbered((64,), "f4"), cuda_context.empty(4, "f4")
    tiles = cuda_context.tensor_map(cuda_context.to_device(host), 4)
    for x in (8, 16):  # The second takes the fast path.
        ll.launch(module.kernel("load_member"), {"x": x, "map": tiles, "out": out}, grid=1, block=1)
        np.testing.assert_array_equal(out.to_numpy(), host[x : x + 4])


def test_nan_fill(cuda_context, load):
    host, box = numbered((4, 4), "f4"), (8, 8)
    tensor_map = cuda_context.tensor_map(cuda_context.to_device(host), box, nan_fill=True)
    found = load(tensor_map, (0, 0), cuda_context.empty(box, "f4"))
    np.testing.assert_array_equal(found, box_at(host, (0, 0), box, np.nan))


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_swizzle(cuda_context, load, swizzle):
    box = 16, swizzle // 4
    host = np.arange(np.prod(box), dtype="i4").reshape(box)
    tensor_map = cuda_context.tensor_map(cuda_context.to_device(host), box, swizzle=swizzle)
    found = load(tensor_map, (0, 0), cuda_context.empty(box, "i4")).reshape(-1, 4)
    chunk = np.arange(len(found))
    np.testing.assert_array_equal(found[chunk ^ chunk // 8 % (swizzle // 16)], host.reshape(-1, 4))


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_strided_view_of_another_librarys_array(cuda_context, load, library):
    host, package = numbered((6, 10, 32), "f4"), pytest.importorskip(library)
    array = package.asarray(host, **({"device": "cuda"} if library == "torch" else {}))
    box, start = (2, 4, 8), (1, 1, 4)
    tensor_map = cuda_context.tensor_map(array.swapaxes(0, 1)[::2, :, 4:15], box)
    found = load(tensor_map, start, cuda_context.empty(box, "f4"))
    np.testing.assert_array_equal(found, box_at(host.swapaxes(0, 1)[::2, :, 4:15], start, box))


def test_a_load_waits_for_the_stream_that_writes_the_array(cuda_context, module, load, stream):
    array, out = cuda_context.zeros(64, "f4"), cuda_context.empty(64, "f4")
    tensor_map, other = cuda_context.tensor_map(array, 64), cuda_context.stream()
    load(tensor_map, (0,), out)  # Loading the kernel's code would wait for the device.
    ll.launch(module.kernel("slow_fill"), array, 7, 64, 150, grid=1, block=64, stream=other)
    np.testing.assert_array_equal(load(tensor_map, (0,), out, stream), np.full(64, 7))
