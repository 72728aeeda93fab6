from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kernels import SAXPY, SLOW

import launchlib as ll
from launchlib.backend.driver import call, load_driver
from launchlib.runtime.foreign_streams import handle_of, is_lasting
from pytest_gpulaunch import requires_gpu

pytestmark = [requires_gpu, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

N = 256
PARAMS = ll.LaunchParams(1, N)
SLOW_MS = 150


@pytest.fixture(scope="module")
def module(cuda_context):
    return cuda_context.compile(SAXPY + SLOW)


@pytest.fixture
def fill(module):
    return module.kernel("slow_fill")


@pytest.fixture
def copied(cuda_context, module):
    """What a kernel on `stream` reads from `x`."""
    copy, out = module.kernel("slow_copy"), cuda_context.zeros(N, "f4")

    def read(x, stream):
        copy.launch(PARAMS, stream, x, out, N, 0)
        return set(out.to_numpy().tolist())

    return read


def test_a_cuda_core_stream_may_be_closed_with_our_work_on_it(cuda_context, fill, copied):
    core, cupy = pytest.importorskip("cuda.core"), pytest.importorskip("cupy")
    device = core.Device(cuda_context.device.index)
    device.set_current()
    theirs, consumer = device.create_stream(), cuda_context.stream(non_blocking=True)
    x, held = cuda_context.zeros(N, "f4"), cupy.zeros(N, "f4")
    run = fill.bind(PARAMS, theirs)
    run(held, 1.0, N, 0)
    run(x, 5.0, N, SLOW_MS)
    theirs.close()
    kept = cuda_context.zeros(N, "f4")
    with pytest.raises(ll.ClosedError, match="Stream has been closed"):
        run(kept, 5.0, N, 0)
    assert copied(x, consumer) == {5}


def test_each_launch_on_a_cuda_core_stream_is_waited_for(cuda_context, fill, copied):
    core, torch = pytest.importorskip("cuda.core"), pytest.importorskip("torch")
    device = core.Device(cuda_context.device.index)
    device.set_current()
    theirs, consumer = device.create_stream(), cuda_context.stream(non_blocking=True)
    x, run = cuda_context.zeros(N, "f4"), fill.bind(PARAMS, theirs)
    shared = torch.from_dlpack(x).clone()
    for value in (1, 2):
        run(x, 0.0, N, 0)
        run(x, value, N, SLOW_MS)
        assert copied(x, consumer) == {value}
    run(x, 0.0, N, 0)
    run(x, 3.0, N, SLOW_MS)
    assert set(shared.copy_(torch.from_dlpack(x)).tolist()) == {3}


def test_a_wait_for_a_cuda_core_stream_stays_out_of_its_later_capture(cuda_context, module, fill):
    core, cu = pytest.importorskip("cuda.core"), load_driver()
    device = core.Device(cuda_context.device.index)
    device.set_current()
    theirs, consumer = device.create_stream(), cuda_context.stream(non_blocking=True)
    x, out, captured = (cuda_context.zeros(N, "f4") for _ in range(3))
    run, copy = fill.bind(PARAMS, theirs), module.kernel("slow_copy").bind(PARAMS, consumer)
    copy(x, out, N, 0)
    run(x, 5.0, N, SLOW_MS)
    relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    call(cu.cuStreamBeginCapture, handle_of(theirs), relaxed)
    run(captured, 7.0, N, 0)
    copy(x, out, N, 0)
    call(cu.cuGraphDestroy, call(cu.cuStreamEndCapture, handle_of(theirs)))
    assert (set(out.to_numpy().tolist()), set(captured.to_numpy().tolist())) == ({5}, {0})


def test_our_stream_may_be_closed_after_torch_has_handed_it_back(cuda_context, fill, copied):
    torch = pytest.importorskip("torch")
    x = torch.zeros(N, device="cuda")
    with cuda_context.stream() as ours, torch.cuda.stream(torch.cuda.ExternalStream(ours.handle)):
        fill.launch(PARAMS, torch.cuda.current_stream(), x, 5.0, N, 0)
    cuda_context.zeros(N, "f4")
    assert copied(x, None) == {5}


def test_which_of_torchs_and_cupys_streams_last(stream):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    own = [torch.cuda.Stream(), torch.cuda.current_stream(), torch.Stream("cuda")]
    own += [cupy.cuda.Stream(), cupy.cuda.Stream.null]
    lent = [torch.cuda.ExternalStream(stream.handle), cupy.cuda.ExternalStream(stream.handle)]
    lent += [cupy.cuda.Stream.from_external(stream), cupy.cuda.Stream.ptds]
    assert [each for each in own + lent if is_lasting(each, handle_of(each))] == own


def test_torchs_device_agnostic_stream():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        assert handle_of(torch.accelerator.current_stream()) == side.cuda_stream


def test_a_write_on_another_threads_default_stream_is_waited_for(cuda_context, fill, copied):
    torch, per_thread = pytest.importorskip("torch"), pytest.importorskip("cupy").cuda.Stream.ptds
    x = cuda_context.zeros(N, "f4")
    assert copied(torch.ones(N, device="cuda"), per_thread) == {1}
    with ThreadPoolExecutor(1) as other_thread:
        for value, consumer in enumerate([per_thread, cuda_context.stream(non_blocking=True)], 1):
            other_thread.submit(fill.launch, PARAMS, per_thread, x, value, N, SLOW_MS).result()
            assert copied(x, consumer) == {value}


@pytest.mark.parametrize("ms", [0, SLOW_MS], ids=["written", "being written"])
@pytest.mark.parametrize("on_default", [False, True])
def test_our_array_goes_into_torchs_graph_after_a_warm_up(cuda_context, module, ms, on_default):
    torch = pytest.importorskip("torch")
    x, saxpy, graph = cuda_context.zeros(N, "f4"), module.kernel("saxpy"), torch.cuda.CUDAGraph()
    writer = torch.cuda.default_stream() if on_default else cuda_context.stream(non_blocking=True)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        module.kernel("slow_fill").launch(PARAMS, writer, x, 1.0, N, ms)
        graph.capture_begin()
        saxpy.launch(PARAMS, side, 1.0, x, x, x, N)
        graph.capture_end()
        graph.replay()
        graph.replay()
    np.testing.assert_array_equal(x.to_numpy(), 4)


def test_our_array_goes_into_a_capture_on_cupys_blocking_stream(cuda_context, module, fill):
    theirs = pytest.importorskip("cupy").cuda.Stream()
    x, saxpy = cuda_context.zeros(N, "f4"), module.kernel("saxpy")
    fill.launch(PARAMS, None, x, 1.0, N, 0)
    theirs.begin_capture()
    saxpy.launch(PARAMS, theirs, 1.0, x, x, x, N)
    theirs.end_capture().launch(theirs)
    np.testing.assert_array_equal(x.to_numpy(), 2)
