import gc
import weakref

import numpy as np
import pytest
from kernels import SAXPY, SLOW

import launchlib as ll
from pytest_gpulaunch import requires_gpu

pytestmark = [
    requires_gpu,
    # Importing these libraries must not fail a test over their own deprecations.
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]

N = 1024
X = np.arange(N, dtype="f4")
PARAMS = ll.LaunchParams(4, 256)
ONE_BLOCK = ll.LaunchParams(1, 256)
SLOW_MS = 150


class Interface:
    """An array that offers only `__cuda_array_interface__`."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class Own:
    def __init__(self, ctx):
        self.put = ctx.to_device

    def get(self, array):
        return array.to_numpy()

    def views(self):
        square = self.put(np.zeros((32, 32), "f4"))
        return Interface(square, strides=(4, 128)), Interface(square, shape=(512,), strides=(8,))


class Torch:
    def __init__(self, ctx):
        self.module = pytest.importorskip("torch")

    def put(self, host):
        return self.module.from_numpy(host).cuda()

    def get(self, array):
        return array.detach().cpu().numpy()

    def views(self):
        return self.put(X).reshape(32, 32).T, self.put(X)[::2]

    def stream(self):
        return self.module.cuda.Stream()

    def on(self, stream):
        return self.module.cuda.stream(stream)


class CuPy(Torch):
    def __init__(self, ctx):
        self.module = pytest.importorskip("cupy")

    def put(self, host):
        return self.module.asarray(host)

    def get(self, array):
        return array.get()

    def stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def on(self, stream):
        return stream


@pytest.fixture(params=[Own, Torch, CuPy])
def library(request, cuda_context):
    return request.param(cuda_context)


@pytest.fixture(params=[Torch, CuPy])
def other(request, cuda_context):
    return request.param(cuda_context)


@pytest.fixture(scope="module")
def module(cuda_context):
    loose = """
    struct Pair { float a, b; };
    __global__ void loose(const void* v, const char* c, const float4* f, const Pair* p,
                          float* out) {
        out[0] = *(const float*)v; out[1] = *(const float*)c; out[2] = f[1].x; out[3] = p[1].b;
    }"""
    return cuda_context.compile(SAXPY + SLOW + loose)


@pytest.fixture
def saxpy(module, stream):
    return module.kernel("saxpy").bind(PARAMS, stream)


@pytest.mark.parametrize("factor", [2.0, 2])
def test_python_numbers_for_float(library, saxpy, factor):
    x, out = library.put(X), library.put(0 * X)
    saxpy(factor, x, x, out, N)
    np.testing.assert_array_equal(library.get(out), 3 * X)


def test_ordinary_mistakes_are_refused(library, saxpy):
    x, out = library.put(X), library.put(0 * X)
    saxpy(0.0, out, out, out, N)
    transposed, strided = library.views()
    mistakes = [
        ((2.0, library.put(X.astype("f8")), x, out, N), r"argument 2 is const float\*.*float64"),
        ((2.0, x, transposed, out, N), "argument 3 .*strided or transposed"),
        ((2.0, x, strided, out, N), "argument 3 .*strided or transposed"),
        ((2.0, x, x, out, 2**32 + 1), "argument 5 is int.*4294967297.*2,147,483,647"),
        ((N, x, x, out, 2.0), "argument 5 is int.*float 2.0"),
        ((2.0, x, x, out, N, 0), "takes 5 arguments, but got 6"),
        ((2.0, x, x, out), "takes 5 arguments, but got 4"),
        ((2.0, X, x, out, N), "argument 2 .*host memory"),
        ((x, x, x, out, N), "argument 1 is float"),
    ]
    for arguments, message in mistakes:
        with pytest.raises(ll.KernelArgumentError, match=f"^saxpy.*{message}"):
            saxpy(*arguments)
    assert not library.get(out).any()


def test_loosely_typed_pointers_take_float_data(library, module):
    x, out = library.put(X + 1), library.put(np.zeros(4, "f4"))
    ll.launch(module.kernel("loose"), x, x, x, x, out, grid=1, block=1)
    assert library.get(out).tolist() == [1, 1, 5, 4]


def test_empty_arrays(library, saxpy, stream):
    empty, out = library.put(X[:0]), library.put(X)
    saxpy(2.0, empty, empty, out, 0)
    np.testing.assert_array_equal(library.get(out), X)


def test_offsets_alignment_and_views_on_purpose(other, module, saxpy):
    x, out = other.put(X), other.put(0 * X)
    saxpy(1.0, x[3:], ll.Pointer(x[5::2]), out[1:], 2)
    assert other.get(out)[:4].tolist() == [0, 8, 10, 0]
    with pytest.raises(ll.KernelArgumentError, match=r"const float4\*.*aligned to 16"):
        ll.launch(module.kernel("loose"), x, x, x[1:], x, out, grid=1, block=1)


def test_torch_specials(cuda_context, saxpy):
    torch = Torch(cuda_context).module
    x = torch.nn.Parameter(torch.from_numpy(X).cuda())
    out = torch.zeros(N, device="cuda", requires_grad=True)
    saxpy(2.0, x, x * 1, out, N)
    np.testing.assert_array_equal(out.detach().cpu(), 3 * X)
    for refused, message in [
        (torch.zeros(N), "host memory"),
        (torch.zeros(N).double().pin_memory(), "of float64"),
        (x.bfloat16(), "of bfloat16"),
        (x.detach().to_sparse(), "cannot be exported"),
        (x.detach()._neg_view(), "resolve_neg"),
        (torch.zeros(1, device="cuda").expand(N), "strided"),
    ]:
        with pytest.raises(ll.KernelArgumentError, match=message):
            saxpy(2.0, refused, x, out, N)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")
def test_a_tensor_with_no_memory_is_refused(cuda_context, saxpy):
    torch = Torch(cuda_context).module
    whole, out = torch.ones(2 * N, device="cuda"), torch.zeros(N, device="cuda")
    part = whole[8:]
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(N, device="cuda")
    for _ in range(3):
        saxpy(1.0, whole, part, out, N)
    torch.cuda.synchronize()
    whole.untyped_storage().resize_(0)
    for x, y in [(whole, out), (out, part), (fake, out)]:
        with pytest.raises(ll.KernelArgumentError, match="has no memory of its own"):
            saxpy(1.0, x, y, out, 0)


def test_small_slices_do_not_keep_many_large_allocations_alive(cuda_context, other, saxpy):
    out, references = cuda_context.zeros(N, "f4"), []
    for _ in range(8):
        small = other.put(np.zeros(16 << 20, "f4"))[:N]
        references.append(weakref.ref(small))
        saxpy(1.0, small, small, out, N)
        other.get(small)
    assert sum(reference() is not None for reference in references) <= 2


def test_cupy_records(cuda_context, module):
    cupy = CuPy(cuda_context).module
    x, out = cupy.asarray(X), cupy.zeros(4, "f4")
    ll.launch(module.kernel("loose"), x, x, x, x.view("f4,f4"), out, grid=1, block=1)
    assert out.get()[3] == 3
    with pytest.raises(ll.KernelArgumentError, match="16-byte records"):
        ll.launch(module.kernel("loose"), x, x, x, x.view("f8,f8"), out, grid=1, block=1)


@pytest.mark.starts_jax
def test_jax_arrays_are_read_only(cuda_context, saxpy):
    jnp = pytest.importorskip("jax.numpy")
    x, out = jnp.asarray(X) * 2, cuda_context.zeros(N, "f4")
    saxpy(2.0, x, x, out, N)
    np.testing.assert_array_equal(out.to_numpy(), 6 * X)
    with pytest.raises(ll.KernelArgumentError, match=r"argument 4 .*read-only"):
        saxpy(2.0, x, x, x, N)
    for take in (jnp.from_dlpack, jnp.array):
        np.testing.assert_array_equal(take(out), 6 * X)


def test_cuda_core_buffers_and_streams(cuda_context, module):
    core = pytest.importorskip("cuda.core")
    device = core.Device(cuda_context.device.index)
    device.set_current()
    theirs = device.create_stream()
    buffer, out = device.allocate(X.nbytes, stream=theirs), cuda_context.zeros(N, "f4")
    module.kernel("slow_fill").launch(ONE_BLOCK, theirs, buffer, 5.0, N, 0)
    module.kernel("slow_copy").launch(ONE_BLOCK, theirs, buffer, out, N, 0)
    np.testing.assert_array_equal(out.to_numpy(), 5)
    ours = cuda_context.stream()
    assert int(device.create_stream(ours).handle) == ours.handle


def test_array_interface_checks(cuda_context, saxpy):
    x, out = cuda_context.to_device(X), cuda_context.zeros(N, "f4")
    read_only = Interface(x, data=(x.ptr, True))
    saxpy(2.0, read_only, Interface(x), Interface(out), N)
    np.testing.assert_array_equal(out.to_numpy(), 3 * X)
    with pytest.raises(ll.KernelArgumentError, match="read-only"):
        saxpy(2.0, x, x, read_only, N)
    with pytest.raises(ll.KernelArgumentError, match="host memory"):
        saxpy(2.0, Interface(x, data=(X.ctypes.data, False)), x, out, N)


@pytest.mark.parametrize("wrap", [lambda array: array, Interface], ids=["own", "interface"])
def test_a_slow_producer_of_our_array_is_waited_for(cuda_context, module, stream, wrap):
    x, out = cuda_context.zeros(N, "f4"), cuda_context.zeros(N, "f4")
    producer = cuda_context.stream(non_blocking=True)
    copy = module.kernel("slow_copy").bind(ONE_BLOCK, stream)
    module.kernel("slow_fill").launch(ONE_BLOCK, producer, x, 5.0, N, SLOW_MS)
    copy(wrap(x), out, N, 0)
    assert not producer.query(), "the launch waited on the host"
    np.testing.assert_array_equal(out.to_numpy(), 5)


def test_a_slow_producer_in_another_library_is_waited_for(cuda_context, other, module):
    x, out = other.put(0 * X), cuda_context.zeros(N, "f4")
    producer, consumer = other.stream(), cuda_context.stream(non_blocking=True)
    fill = module.kernel("slow_fill").bind(ONE_BLOCK, producer)
    copy = module.kernel("slow_copy").bind(ONE_BLOCK, consumer)
    copy(x, out, N, 0)
    cuda_context.synchronize()
    with other.on(producer):
        fill(ll.Pointer(x.__cuda_array_interface__["data"][0]), 5.0, N, SLOW_MS)
        copy(x, out, N, 0)
    assert not consumer.query(), "the launch waited on the host"
    np.testing.assert_array_equal(out.to_numpy(), 5)


def test_another_library_waits_for_our_slow_producer(cuda_context, other, module):
    x, producer = cuda_context.zeros(N, "f4"), cuda_context.stream(non_blocking=True)
    other.get(other.put(X) + 1)
    module.kernel("slow_fill").launch(ONE_BLOCK, producer, x, 5.0, N, SLOW_MS)
    np.testing.assert_array_equal(other.get(other.module.from_dlpack(x) + 1), 6)


def test_a_temporary_outlives_its_kernel_and_no_more(cuda_context, library, module):
    out, stream = cuda_context.zeros(N, "f4"), cuda_context.stream(non_blocking=True)
    temporary = library.put(X)
    alive = weakref.ref(temporary)
    module.kernel("slow_copy").launch(ONE_BLOCK, stream, temporary, out, N, SLOW_MS)
    del temporary
    reusers = [library.put(-X) for _ in range(8)]
    stream.synchronize()
    assert alive() is None
    np.testing.assert_array_equal(out.to_numpy(), X)
    np.testing.assert_array_equal(library.get(reusers[0]), -X)


def test_temporaries_do_not_pile_up_without_a_synchronise(cuda_context, other, saxpy):
    out, references = cuda_context.zeros(N, "f4"), []
    for _ in range(500):
        temporary = other.put(X)
        references.append(weakref.ref(temporary))
        saxpy(1.0, temporary, temporary, out, N)
        if len(references) % 25 == 0:
            other.get(temporary)  # A shared GPU may lag. launchlib does not see this wait.
    assert sum(reference() is not None for reference in references) < 100


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_exported_memory_outlives_its_context(other, protocol):
    with ll.Context() as ctx:
        ours = ctx.to_device(X.reshape(32, 32))
        wrap = other.module.from_dlpack if protocol == "dlpack" else other.module.asarray
        theirs, address = wrap(ours), ours.ptr
    del ours
    gc.collect()
    with ll.Context() as ctx:
        reusers = [ctx.zeros(N, "f4") for _ in range(8)]
        assert address not in [each.ptr for each in reusers]
    assert theirs.__cuda_array_interface__["data"][0] == address
    np.testing.assert_array_equal(other.get(theirs), X.reshape(32, 32))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "f2", "f8", "c8", "c16"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)], ids=str)
def test_dlpack_export_keeps_dtype_and_shape(cuda_context, other, dtype, shape):
    host = np.ones(shape, dtype)
    received = other.get(other.module.from_dlpack(cuda_context.to_device(host)))
    np.testing.assert_array_equal(received, host, strict=True)
