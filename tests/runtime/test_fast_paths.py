"""The fast paths, held against the reference path by what reaches the stand-in driver."""

import gc
import math
import mmap
import sys
import threading
import types
import weakref

import lookalikes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import SAXPY

import launchlib as ll

PARAMS = ll.LaunchParams(1, 32)
# As high in memory as a device array. The heap may be low, and C declines such addresses.
X = np.frombuffer(mmap.mmap(-1, 256), "f4")
NUMBERS = ("bool", "signed char", "unsigned char", "short", "unsigned", "int", "long long")
NUMBERS += ("unsigned long long", "float", "double", "E")
POINTERS = ("const float*", "float*", "void*", "const float4*", "unsigned char*", "E*", "Pair*")
DTYPES = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8")
EDGES = [sign * 2**bits + step for bits in (0, 7, 8, 15, 31, 32, 63, 64, 128, 1024)
         for sign in (1, -1) for step in (-1, 0)]  # fmt: skip
EDGES += [3.4028235e38, 3.4028235677973366e38, 1e-46, -0.0, math.nan, math.inf, "1", None, 1j]


def _arrays(ctx):
    own = [ctx.empty(8, dtype) for dtype in (*DTYPES, "f4,f4", "f8,f8")]
    own += [ctx.empty(0, "f4"), ll.Context(1).empty(8, "f4"), ctx.empty(8, "f4")]
    own[-1].close()
    square = np.zeros((8, 8), "f4")
    hosts = [*(np.zeros(8, dtype) for dtype in DTYPES), X[1:], X[4:], X[::2], X[:0], X[:1, None]]
    hosts += [square, square.T, square[:, :1], square[:1]]
    kinds = (lookalikes.Tensor, lookalikes.CuPyArray)
    negated = lookalikes.Tensor(X)
    negated.negated = True
    elsewhere = [kind(X, device=1) for kind in kinds]
    return [*own, *(kind(host) for kind in kinds for host in hosts), negated, *elsewhere, X]


def _outcome(run, arguments):
    try:
        run(*arguments)
    except ll.LaunchlibError as error:
        return repr(error)
    return None


def launch_both_ways():
    lookalikes.install()
    ctx = ll.Context()
    stream, arrays = ctx.stream(), _arrays(ctx)
    names = [f"k<{each}>" for each in (*NUMBERS, *POINTERS, "float, float*, int, const void*")]
    source = "enum E : int {}; struct Pair { float a, b; };"
    source += "template <class... T> __global__ void k(T...) {}"
    module = ctx.compile(source, instantiate=names)
    pairs, counts = {}, {"fast_paths": 0, "refusals": 0}
    for name in names:
        fast, reference = (module.kernel(name).bind(PARAMS, stream) for _ in range(2))
        reference._plan.fast_path = None
        pairs[name] = fast, reference
    enqueue = type(fast._plan)._enqueue
    slow_calls = []
    type(fast._plan)._enqueue = lambda *args: (slow_calls.append(1), enqueue(*args))

    def compare(name, arguments):
        slow_calls.clear()
        # The second time, C goes by what it remembers of an array.
        found, expected, again, _ = (_outcome(run, arguments) for run in pairs[name] * 2)
        assert found == again == expected, (name, arguments)
        counts["refusals"] += bool(found)
        counts["fast_paths"] += len(slow_calls) == 2

    scalars = [np.dtype(dtype).type(value) for dtype in DTYPES for value in (0, 100)]
    for name in names[:-1]:
        for value in (*EDGES, True, *scalars, *arrays):
            compare(name, [value])
    array, anything = st.sampled_from(arrays), st.sampled_from([*EDGES, *scalars, *arrays])
    floats = st.sampled_from(
        [each for each in arrays if str(getattr(each, "dtype", "")) == "float32"]
    )

    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(st.tuples(st.floats(), floats, st.integers(), array) | st.lists(anything, max_size=5))
    def compare_mixtures(arguments):
        compare(names[-1], arguments)

    compare_mixtures()
    return counts


def test_a_fast_path_packs_and_refuses_exactly_as_the_reference_does(on_each_path):
    result = on_each_path(launch_both_ways, devices=["h100", "h100"])
    assert result.launches[0::2] == result.launches[1::2]
    assert result.value["fast_paths"] > (300 if on_each_path.in_c else 100)
    assert result.value["refusals"] > 1000


def _saxpy(**stream_options):
    lookalikes.install()
    ctx = ll.Context()
    stream = ctx.stream(**stream_options)
    return ctx, stream, ctx.compile(SAXPY).kernel("saxpy").bind(PARAMS, stream)


def exports_by_producer_stream(non_blocking):
    _ctx, stream, run = _saxpy(non_blocking=non_blocking)
    counts = {}
    for name, producer in [("same", stream.handle), ("default", 0), ("other", 0xABC0)]:
        lookalikes.current.ptr = producer
        x, y = lookalikes.Tensor(X), lookalikes.CuPyArray(X)
        run(1.0, x, y, x, 0)
        lookalikes.exports.clear()
        run(1.0, x, y, x, 0)
        counts[name] = lookalikes.exports.count(stream.handle)
    return counts


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_producer_is_asked_to_order_its_work_unless_it_already_is(on_each_path, non_blocking):
    expected = {"same": 3, "default": 3, "other": 3}
    if on_each_path.in_c:
        expected.update(same=0, default=3 if non_blocking else 0)
    assert on_each_path(exports_by_producer_stream, non_blocking).value == expected


def change_arrays_between_launches():
    _ctx, stream, run = _saxpy()
    tensor, addresses = lookalikes.Tensor(X), []
    for host in (X, X, X, X[4:]):
        tensor.host = host
        run(1.0, tensor, None, None, 0)
        addresses.append(host.ctypes.data)
    for host, message in [(X[::2], "strided"), (X.view("i4"), "int32")]:
        tensor.host = host
        with pytest.raises(ll.KernelArgumentError, match=message):
            run(1.0, tensor, None, None, 0)
    # Each is freed before the next is made, so they tend to share one id.
    for start in range(8):
        array = lookalikes.CuPyArray(X[start:])
        for _ in range(3):
            run(1.0, array, None, None, 0)
            addresses.append(X[start:].ctypes.data)
        stream.synchronize()
        del array
    return addresses


def test_nothing_stale_is_remembered_of_an_array(on_each_path):
    result = on_each_path(change_arrays_between_launches)
    assert [
        int.from_bytes(each.parameters[1], "little") for each in result.launches
    ] == result.value


def call_by_keyword():
    kernel = ll.Context().compile("__global__ void k(int, int) {}").kernel("k", "int a, int b")
    run = kernel.bind(PARAMS)
    run(1, 2)
    run(1, b=2)
    run(b=2, a=1)
    with pytest.raises(ll.KernelArgumentError, match="but got 100"):
        run(*range(100))


def test_keywords(on_each_path):
    launches = on_each_path(call_by_keyword).launches
    assert [each.parameters for each in launches] == [(b"\1\0\0\0", b"\2\0\0\0")] * 3


def temporaries_alive():
    ctx, stream, run = _saxpy()
    out, references, counts = ctx.empty(64, "f4"), [], []
    for kind in [lookalikes.Tensor, lookalikes.CuPyArray] * 50:
        temporary = kind(X)
        references.append(weakref.ref(temporary))
        run(1.0, temporary, temporary, out, 0)
    del temporary
    for step in (lambda: None, lambda: [run(1.0, out, out, out, 0) for _ in range(2100)]):
        step()
        counts.append(sum(reference() is not None for reference in references))
    stream.synchronize()
    return [*counts, sum(reference() is not None for reference in references)]


def test_temporaries_are_held_while_the_device_is_busy(on_each_path):
    assert on_each_path(temporaries_alive, fail={"cuEventQuery": 600}).value == [100, 100, 0]


def test_temporaries_are_let_go_without_a_wait_once_it_is_not(on_each_path):
    assert on_each_path(temporaries_alive).value == [4, 0, 0]


def slices_alive(of_one_allocation):
    _ctx, _stream, run = _saxpy()
    references = []
    for number in range(20):
        small = lookalikes.Tensor(X)
        start = 1 if of_one_allocation else 1 + number
        whole = types.SimpleNamespace(data_ptr=lambda n=start: n << 40, nbytes=lambda: 1 << 30)
        small.untyped_storage = lambda whole=whole: whole
        references.append(weakref.ref(small))
        run(1.0, small, None, None, 0)
    del small
    return sum(reference() is not None for reference in references)


def test_a_slice_weighs_as_much_as_the_allocation_that_it_keeps_alive(on_each_path):
    assert on_each_path(slices_alive, False).value == 0


def test_slices_of_one_allocation_share_a_batch(on_each_path):
    result = on_each_path(slices_alive, True, fail={"cuEventQuery": 600})
    assert len(result.calls_to("cuEventRecord")) == 1


def write_then_read_elsewhere():
    ctx, stream, run = _saxpy()
    x, out, other = ctx.empty(64, "f4"), ctx.empty(64, "f4"), ctx.stream()
    run(1.0, x, x, out, 0)
    read = run._kernel.bind(PARAMS, other)
    read(1.0, x, x, ctx.empty(0, "f4"), 0)
    for _ in range(2):
        read(1.0, out, out, x, 0)
    return stream.handle, other.handle


def test_only_a_written_array_makes_another_stream_wait_and_only_once(on_each_path):
    result = on_each_path(write_then_read_elsewhere, fail={"cuStreamQuery": 600})
    first, second = result.value
    calls = result.calls_to("cuLaunchKernelEx", "cuEventRecord", "cuStreamWaitEvent")
    assert [(call["call"][2:], call["stream"]) for call in calls] == [
        ("LaunchKernelEx", first),
        ("LaunchKernelEx", second),
        ("EventRecord", first),
        ("StreamWaitEvent", second),
        ("LaunchKernelEx", second),
        ("LaunchKernelEx", second),
    ]


def launch_from_threads():
    ctx, _stream, run = _saxpy()
    x = ctx.empty(64, "f4")

    def work(number):
        for _ in range(100):
            run(float(number), x, lookalikes.CuPyArray(X), x, number)
            run(float(number), x, x, x, number)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)


def test_threads_do_not_mix_their_arguments_or_keep_the_context(on_each_path):
    result = on_each_path(launch_from_threads)
    pairs = [
        (each.parameters[0], each.parameters[4]) for each in result.launches if not each.result
    ]
    expected = [(np.float32(n).tobytes(), np.int32(n).tobytes()) for n in range(4)] * 200
    assert sorted(pairs) == sorted(expected)
    assert len(result.calls_to("cuCtxPushCurrent")) == len(result.calls_to("cuCtxPopCurrent"))


def call_after_closing():
    messages = []
    for index in range(5):
        ctx, stream, run = _saxpy()
        x = ctx.empty(64, "f4")
        run(1.0, x, x, x, 0)
        (ctx, stream, x, run._kernel, run._kernel._module)[index].close()
        with pytest.raises(ll.ClosedError) as error:
            run(1.0, x, x, x, 0)
        messages.append(str(error.value))
    return messages


def test_use_after_close_is_an_error(on_each_path):
    result = on_each_path(call_after_closing)
    causes = [
        "context was closed",
        "Stream",
        "DeviceArray is closed",
        "Kernel",
        "Module was closed",
    ]
    assert all(cause in message for cause, message in zip(causes, result.value, strict=True))
    assert len(result.launches) == 5


def refused_by_the_driver():
    ctx, _stream, run = _saxpy()
    x = ctx.empty(64, "f4")
    with pytest.raises(ll.DriverError, match=r"cuLaunchKernelEx.*OUT_OF_RESOURCES"):
        run(1.0, x, x, x, 0)


def test_a_driver_error_is_raised_and_the_launch_is_not_repeated(on_each_path):
    result = on_each_path(refused_by_the_driver, fail={"cuLaunchKernelEx": 701})
    assert len(result.calls_to("cuLaunchKernelEx")) == 1


def launch_with_equal_values():
    kernel = ll.Context().compile("__global__ void k() {}").kernel("k")
    for grid in (1, ll.Grid(1), 1, (2, 1), 2):
        ll.launch(kernel, grid=grid, block=(1, 1))
    wrong = {
        "grid": [1.0, True, ll.Block(1)],
        "block": [(1.0, 1), (1, True)],
        "shared_mem_bytes": [False, 0.0],
    }
    for name, values in wrong.items():
        for value in values:
            with pytest.raises(ll.LaunchConfigError):
                ll.launch(kernel, **{"grid": 1, "block": (1, 1), name: value})


def test_a_remembered_configuration_does_not_excuse_an_equal_value(on_each_path):
    launches = on_each_path(launch_with_equal_values).launches
    assert [each.grid[0] for each in launches] == [1, 1, 1, 2, 2]


def references_gained():
    ctx, stream, run = _saxpy()
    x, tensor, array = ctx.empty(64, "f4"), lookalikes.Tensor(X), lookalikes.CuPyArray(X)
    scale, handle = np.float32(2), stream._handle
    watched = [x, x._view.owner, tensor, array, array.data, scale, handle, run, run._kernel._handle]

    def counts_after(rounds):
        for _ in range(rounds):
            run(scale, tensor, array, x, 0)
            run._kernel.launch(PARAMS, stream, scale, x, x, x, 0)
            assert _outcome(run, (scale, x, tensor, array, 0.5))
        stream.synchronize()
        gc.collect()
        return np.array([sys.getrefcount(each) for each in watched])

    return (-counts_after(2) + counts_after(50)).tolist()


def test_launches_and_refusals_leave_reference_counts_alone(on_each_path):
    assert on_each_path(references_gained).value == [0] * 9
