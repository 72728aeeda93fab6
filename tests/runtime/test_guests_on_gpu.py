"""Beside torch, CuPy and JAX: their current streams, their captures, and autograd."""

import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kernels import CLOCK

import launchlib as ll
from launchlib.backend import handle
from pytest_gpulaunch import requires_feature, requires_gpu

pytestmark = [requires_gpu, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

PARAMS = ll.LaunchParams(1, 4)
SOURCE = (
    CLOCK
    + """
__global__ void add(float* x, int ms) { pause_ms(ms); x[threadIdx.x] += 1; }
__global__ void look(const float* x) {}
__global__ void bytes(unsigned char* x) {}
struct alignas(64) Map { char opaque[128]; };
__global__ void mapped(const __grid_constant__ Map map) {}
"""
)


@pytest.fixture(scope="module")
def module(cuda_context):
    return cuda_context.compile(SOURCE)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["launch", "bound"])
def add(request, module):
    kernel = module.kernel("add")
    if request.param == "bound":
        return kernel.bind(PARAMS)
    return lambda *args: ll.launch(kernel, *args, grid=1, block=4)


class Torch:
    def __init__(self, **options):
        self.torch, self.options = pytest.importorskip("torch"), options

    def zeros(self):
        return self.torch.zeros(4, device="cuda")

    def side_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    @contextlib.contextmanager
    def capture(self):
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph, **self.options):
            yield
        self.replay = graph.replay


class CuPy:
    def __init__(self, non_blocking=True):
        self.cupy, self.non_blocking = pytest.importorskip("cupy"), non_blocking

    def zeros(self):
        return self.cupy.zeros(4, "f4")

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=self.non_blocking)

    @contextlib.contextmanager
    def capture(self):
        with self.side_stream() as stream:
            stream.begin_capture(self.cupy.cuda.runtime.streamCaptureModeGlobal)
            yield
            self.replay = stream.end_capture().launch


@pytest.fixture(params=["torch", "torch, own stream", "cupy", "cupy, blocking"])
def library(request):
    if request.param.startswith("cupy"):
        return CuPy(non_blocking=request.param == "cupy")
    return Torch() if request.param == "torch" else Torch(stream=Torch().torch.cuda.Stream())


def test_a_launch_follows_the_current_stream(add, library):
    with library.side_stream():
        x = library.zeros()
        for count in (1, 2, 3):
            add(x, 30)
            assert x.tolist() == [count] * 4


def test_a_graph_and_an_event_follow_it(cuda_context, module, library, stream):
    x = library.zeros()
    with stream.capture() as graph:
        module.kernel("add").launch(PARAMS, stream, x, 100)
    cuda_context.synchronize()
    with library.side_stream():
        graph.launch()
        assert not cuda_context.event().record().query()
        assert x.tolist() == [1] * 4


def test_a_launch_goes_into_their_capture(cuda_context, add, library):
    ours, theirs = cuda_context.zeros(4, "f4"), library.zeros()
    add(theirs, 0)
    cuda_context.synchronize()
    with library.capture():
        add(ours, 0)
        add(theirs, 0)
    for _ in range(3):
        library.replay()
    assert (ours.to_numpy().tolist(), theirs.tolist()) == ([3] * 4, [4] * 4)


def test_what_cannot_be_captured_is_refused_and_spoils_nothing(cuda_context, add, library):
    x = cuda_context.zeros(4, "f4")
    with library.capture():
        for action in (
            x.to_numpy,
            cuda_context.synchronize,
            lambda: x.copy_from(np.ones(4, "f4")),
            lambda: cuda_context.zeros(4, "f4"),
            lambda: cuda_context.to_device([1.0]),
        ):
            with pytest.raises(ll.CaptureError, match="is capturing a graph"):
                action()
        add(x, 0)
    library.replay()
    assert x.to_numpy().tolist() == [1] * 4


@pytest.mark.parametrize("thread", ["same", "other"])
def test_garbage_spoils_no_capture(cuda_context, module, add, library, thread):
    x, stream = cuda_context.zeros(4, "f4"), cuda_context.stream()
    with stream.capture() as graph:
        module.kernel("add").launch(PARAMS, stream, x, 0)
    garbage = [graph, stream, cuda_context.event(), cuda_context.compile("__global__ void k() {}")]
    garbage += [cuda_context.zeros(4, "f4"), cuda_context.empty(1 << 28, "u1"), garbage]
    del graph, stream
    with ThreadPoolExecutor(1) as pool, library.capture():
        add(x, 0)
        del garbage
        gc.collect() if thread == "same" else pool.submit(gc.collect).result()
        add(x, 0)
    library.replay()
    assert x.to_numpy().tolist() == [2] * 4
    assert not handle._postponed


def test_garbage_on_the_main_thread_spoils_no_other_threads_capture(cuda_context, add, library):
    x, begun, freed = cuda_context.zeros(4, "f4"), threading.Event(), threading.Event()
    garbage = [cuda_context.empty(1 << 28, "u1"), cuda_context.compile("__global__ void k() {}")]

    def capture():
        with cuda_context.current(), library.capture():
            add(x, 0)
            begun.set()
            freed.wait(20)

    with ThreadPoolExecutor(1) as pool:
        captured = pool.submit(capture)
        begun.wait(20)
        garbage.clear()
        freed.set()
        captured.result()
    library.replay()
    assert x.to_numpy().tolist() == [1] * 4


@pytest.mark.parametrize("freed", ["array", "module"])
def test_freeing_still_waits_for_kernels_beside_torch(cuda_context, torch, freed):
    stream, x = cuda_context.stream(non_blocking=True), cuda_context.zeros(4, "f4")
    module = cuda_context.compile(SOURCE)
    module.kernel("add").launch(PARAMS, stream, x, 200)
    (x if freed == "array" else module).close()
    assert stream.query()


def test_two_current_streams_are_refused(add):
    torch, cupy = Torch(), CuPy()
    refused = pytest.raises(ll.LaunchConfigError, match=r"torch's current one .* CuPy's is")
    with torch.side_stream(), cupy.side_stream(), refused:
        add(None, 0)


@pytest.mark.parametrize("given", [lambda y: y, lambda y: y[:], ll.Pointer])
@pytest.mark.parametrize("grad", [True, False])
def test_autograd_hears_of_a_write(torch, add, given, grad):
    for _ in range(2):  # The second time, C knows the class.
        y = torch.zeros(4, device="cuda", requires_grad=True).exp()
        loss = y.sum()
        with torch.set_grad_enabled(grad):
            add(given(y), 0)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_only_writes_count(cuda_context, module, torch, add, stream):
    x = torch.zeros(4, device="cuda")
    for _ in range(2):
        module.kernel("look").launch(PARAMS, None, x)
        add(x.data, 0)
    with stream.capture() as graph:
        module.kernel("add").launch(PARAMS, stream, x, 0)
    assert x._version == 0
    graph.launch()
    graph.launch()
    assert x._version == 2
    with torch.inference_mode():
        inferred = torch.zeros(4, device="cuda")
        add(inferred, 0)
    add(ll.Pointer(inferred), 0)
    assert inferred.tolist() == [2] * 4


@requires_feature(ll.Feature.TENSOR_MAP_OBJECTS)
def test_a_tensor_map_counts_as_a_write(cuda_context, module, torch):
    x = torch.zeros(16, 16, device="cuda")
    tiles = cuda_context.tensor_map(x, (8, 8))
    assert x._version == 0
    module.kernel("mapped").launch(PARAMS, None, tiles)
    assert x._version == 1


def test_torchs_narrow_integers_are_not_bytes(module, torch):
    run = module.kernel("bytes").bind(PARAMS)
    run(torch.empty(4, dtype=torch.uint8, device="cuda"))
    with pytest.raises(ll.KernelArgumentError, match="of uint4"):
        run(torch.empty(4, dtype=torch.uint4, device="cuda"))


@pytest.mark.parametrize("convert", ["asarray", "array"])
@pytest.mark.starts_jax
def test_jax_keeps_an_array_that_it_was_given(cuda_context, convert):
    jnp = pytest.importorskip("jax.numpy")
    with cuda_context.to_device(np.full(1024, 3, "f4")) as x:
        theirs = getattr(jnp, convert)(x)
    del x
    gc.collect()
    others = [cuda_context.zeros(1024, "f4") for _ in range(8)]
    assert set(theirs.tolist()) == {3}
    del others
