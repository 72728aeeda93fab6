"""The fast paths, held against the reference path by what reaches the stand-in driver."""

import collections
import ctypes
import functools
import gc
import inspect
import math
import mmap
import pickle
import sys
import threading
import types
import typing
import weakref
from unittest import mock

import lookalikes
import numpy as np
import pytest
import structs
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import SAXPY

import launchlib as ll
from launchlib.arguments.layouts import dtype_of
from launchlib.attributes import Priority
from launchlib.backend.driver import call, load_driver
from launchlib.runtime import extension, hooks
from launchlib.runtime.plan import Plan
from launchlib.runtime.tracing import RecentLaunches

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
    square = X.reshape(8, 8)
    hosts = [*(X.view(dtype)[:8] for dtype in DTYPES), X[1:], X[4:], X[::2], X[:0], X[:1, None]]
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


class BothWays:
    """Each kernel with its fast path and without. Launches alternate between the two."""

    def __init__(self, module, names, stream):
        self.counts, self.pairs, self.slow_calls = {"fast_paths": 0, "refusals": 0}, {}, []
        for name in names:
            fast, reference = (module.kernel(name).bind(PARAMS, stream) for _ in range(2))
            reference._plan.fast_path, reference._plan._awaited = None, []
            self.pairs[name] = fast, reference
        enqueue = Plan._enqueue
        Plan._enqueue = lambda *args: (self.slow_calls.append(1), enqueue(*args))

    def compare(self, name, arguments):
        """Returns whether the fast path took it, once it had met the like."""
        found, expected = (_outcome(run, arguments) for run in self.pairs[name])
        self.slow_calls.clear()
        # The second time, C goes by what it remembers of an argument.
        with hooks.listening(hooks.launched, recent := RecentLaunches(2)):
            again, _ = (_outcome(run, arguments) for run in self.pairs[name])
        assert found == again == expected, (name, arguments)
        reports = list(recent)
        assert reports == ([] if found else [reports[1]] * 2), reports
        self.counts["refusals"] += bool(found)
        self.counts["fast_paths"] += len(self.slow_calls) == 1
        return len(self.slow_calls) == 1


def launch_both_ways():
    lookalikes.install()
    ctx = ll.Context()
    stream, arrays = ctx.stream(), _arrays(ctx)
    names = [f"k<{each}>" for each in (*NUMBERS, *POINTERS, "float, float*, int, const void*")]
    source = "enum E : int {}; struct Pair { float a, b; };"
    source += "template <class... T> __global__ void k(T...) {}"
    both = BothWays(ctx.compile(source, instantiate=names), names, stream)
    compare = both.compare
    scalars = [np.dtype(dtype).type(value) for dtype in DTYPES for value in (0, 100)]
    for name in names[:-1]:
        for value in (*EDGES, True, *scalars, *arrays):
            compare(name, [value])
    for value in arrays:
        compare(names[-1], [1.5, ctx.empty(8, "f4"), 3, value])
    array, anything = st.sampled_from(arrays), st.sampled_from([*EDGES, *scalars, *arrays])
    floats = st.sampled_from(
        [each for each in arrays if str(getattr(each, "dtype", "")) == "float32"]
    )

    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(st.tuples(st.floats(), floats, st.integers(), array) | st.lists(anything, max_size=5))
    def compare_mixtures(arguments):
        compare(names[-1], arguments)

    compare_mixtures()
    return both.counts


def test_a_fast_path_packs_and_refuses_exactly_as_the_reference_does(on_each_path):
    result = on_each_path(launch_both_ways, devices=["h100", "h100"])
    assert result.launches[0::2] == result.launches[1::2]
    assert result.value["fast_paths"] > (300 if on_each_path.in_c else 100)
    assert result.value["refusals"] > 1000


WHOLES = """
struct alignas(64) Map { unsigned long long opaque[16]; };
struct Loose { unsigned long long opaque[16]; };
struct Counts { unsigned n; short small; signed char tiny; };
struct Many { const float* each[70]; };
struct Huge { float values[1100]; };
template <class T> __global__ void k(T value, T* out) { if (out) *out = value; }
"""
VECTORS = ("float2", "float4", "double2", "int3", "uchar4", "short2", "__half2", "__nv_bfloat162")


def _ctypes_record(*kinds, **attributes):
    fields = [(f"field{n}", kind) for n, kind in enumerate(kinds)]
    return type("Record", (ctypes.Structure,), {"_fields_": fields, **attributes})


def _spoilt(value, leaves):
    """Copies of a dict or a row with one thing changed, at any depth."""
    yield from leaves
    if type(value) is dict:
        yield collections.OrderedDict(value)
        yield {**value, "extra": 1}
        for key, inner in value.items():
            without = {each: value[each] for each in value if each != key}
            yield from (without, {**without, "other": inner}, {**without, key: inner})
            yield from ({**value, key: each} for each in _spoilt(inner, leaves))
    elif type(value) in (tuple, list):
        yield from (list(value), tuple(value), value[1:], [*value, value[0]])
        yield from ([*value[:-1], each] for each in _spoilt(value[-1], leaves))


def _tensor_maps(ctx):
    hosts = [X.reshape(8, 8), X.reshape(8, 8)[::2]]
    arrays = [kind(host) for host in hosts for kind in (lookalikes.Tensor, lookalikes.CuPyArray)]
    arrays = [ctx.empty((8, 8), "f4"), *arrays]
    closed, moved, shrunk = ctx.empty((8, 8), "f4"), *map(lookalikes.Tensor, hosts[:1] * 2)
    # As the driver would, the stand-in refuses to describe host memory.
    ctx._state.backend.encode_tensor_map = lambda tiling: repr(tiling).encode()[:128]
    maps = [ctx.tensor_map(each, (4, 4)) for each in (*arrays, closed, moved, shrunk)]
    closed.close()
    moved.host, shrunk.host = X[4:].reshape(-1, 4), hosts[0][:4]
    other = ll.Context(1)
    return [*maps, other.tensor_map(other.empty((8, 8), "f4"), (4, 4))]


def launch_wholes_both_ways():
    lookalikes.install()
    ctx = ll.Context()
    x, tensor, maps = ctx.empty(8, "f4"), lookalikes.Tensor(X), _tensor_maps(ctx)
    one_range = {"low": 1.0, "high": -math.inf}
    usual = {name: each[0] for name, each in structs.DICTS.items()} | {
        "Range": one_range,
        "Scene": {"count": 1, "ranges": [one_range] * 2, "grid": [(1, 2, 3), (4, 5, 6.5)]},
        "Spelt": {"at": (1, 2, 3), "pad": 0, "mask": 1, "name": (1, 2, 3, 4)},
        "Span": {"data": tensor, "out": x, "n": 3},
        "Counts": {"n": 1, "small": -2, "tiny": -3},
        "Map": maps[0],
        "Loose": {"opaque": [1] * 16},
        "Many": {"each": [x] * 70},
        "Huge": {"values": [0.5] * 1100},
        **{name: tuple(range(1, 1 + int(name[-1]))) for name in VECTORS},
    }
    names = [f"k<{name}>" for name in usual]
    both = BothWays(ctx.compile(structs.SOURCE + WHOLES, instantiate=names), names, ctx.stream())
    leaves = [-1, 200, 2**40, 0.5, 1e39, True, None, "1", np.float32(2), np.float16(2), np.int32(2)]
    leaves += [x, ctx.empty(8, "i4"), tensor, lookalikes.CuPyArray(X[::2]), np.ma.masked, (), {}]
    pair, f32 = _ctypes_record(ctypes.c_float, ctypes.c_float), ctypes.c_float
    standing_in = pair(1, 2)
    standing_in.__kernel_arg__ = lambda: bytes(8)
    whole = [pair(1, 2), standing_in, _ctypes_record(f32, ctypes.c_int)(1, 2), (f32 * 2)(1, 2)]
    whole += [_ctypes_record(f32, f32, __bytes__=lambda _: b"12345678")(1, 2), 1 + 2j, *maps]
    whole += [np.array((sign, 2, 3, 0), "i4,i2,i1,i1")[()] for sign in (1, -1)]
    whole += [np.array([1, 2], kind) for kind in ("f4", ">f4", "i4", "f8", "f2", "O")]
    whole += [np.ones((1, 2), "f4"), np.ones(4, "f4")[::2], np.ones(2, [("a", "f4")])]
    whole += [np.ma.array(np.ones(2, "f4"), mask=[0, 1]), np.ones(1, "f4,f4"), np.ones((), "f4,O")]
    taken = set()
    for name, (kind, value) in zip(names, usual.items(), strict=True):
        ctype = both.pairs[name][0]._kernel.signature.parameters[0].type
        data = bytes(n % 100 for n in range(ctype.size))
        forms = {"usual": value, "bytes": data, "bytearray": bytearray(data), "long": data + b"1"}
        forms["NumPy"] = np.frombuffer(data, dtype_of(ctype))[0]
        taken |= {(kind, form) for form, each in forms.items() if both.compare(name, [each, None])}
        taken |= {(kind, n) for n, each in enumerate(whole) if both.compare(name, [each, None])}
        for each in _spoilt(value, leaves) if kind != "Huge" else ():
            both.compare(name, [each, None])
    return both.counts, taken


def test_so_it_does_with_structs_vectors_and_tensor_maps(standin):
    result = standin.call(launch_wholes_both_ways, devices=["h100", "h100"])
    counts, taken = result.value
    assert result.launches[0::2] == result.launches[1::2]
    assert counts["refusals"] > 1000
    if extension.why_not_in_use() is None:
        usual = {"Body", "Range", "Scene", "Spelt", "Derived", "Span", "Node", "Counts", "Map"}
        assert {kind for kind, form in taken if form == "usual"} == usual | {*VECTORS[:-2], "Loose"}
        assert {("Body", "NumPy"), ("Flags", "bytes"), ("float4", "NumPy"), ("Range", 0)} <= taken
        assert {form for kind, form in taken if kind == "Map"} >= {6, 7, 8}


def use_arrays_inside_arguments():
    lookalikes.install()
    ctx = ll.Context()
    module = ctx.compile(structs.SOURCE + WHOLES, instantiate=["k<Span>", "k<Map>"])
    ctx._state.backend.encode_tensor_map = lambda tiling: bytes(128)
    stream, seen = ctx.stream(), []
    span, mapped = (module.kernel(name).bind(PARAMS, stream) for name in ("k<Span>", "k<Map>"))
    for _ in range(2):  # The first time teaches C the layout, and the class.
        own = [ctx.empty(8, "f4") for _ in range(3)]
        tensors = [lookalikes.Tensor(X) for _ in range(3)]
        for read, written, described in (own, tensors):
            span({"data": read, "out": written, "n": 0}, None)
            mapped(ctx.tensor_map(described, 4), None)
        seen.append([each._view.owner.writer is stream._handle for each in own])
        seen.append([each.version for each in tensors])
        references = [*map(weakref.ref, tensors)]
        del tensors, read, written, described
        seen.append([reference() is not None for reference in references])
        stream.synchronize()
        seen.append([reference() is not None for reference in references])
    return seen


def test_an_array_in_a_dict_or_a_tensor_map_is_ordered_and_held(on_each_path):
    expected = [[False, True, True], [0, 1, 1], [True] * 3, [False] * 3]
    assert (
        on_each_path(use_arrays_inside_arguments, fail={"cuEventQuery": 600}).value == expected * 2
    )


def report_launches():
    ctx, stream, run = _saxpy()
    vector = ctx.compile("__global__ void k(int2) {}").kernel("k").bind(PARAMS, stream)
    recent, heard, lanes, lines = RecentLaunches(5), [], [1, 2], []
    tensor, array, x = lookalikes.Tensor(X), lookalikes.CuPyArray(X), ctx.empty((2, 3), "f4")
    with hooks.listening(hooks.launched, recent), hooks.listening(hooks.launched, heard.append):
        for length in (8, 7, 7, 6):
            tensor.host, tensor.shape, array.shape = X[:length], (length,), (length, 1)
            lines.append(run(length, tensor, array, x, 0) or inspect.currentframe().f_lineno)
        run._kernel.launch(PARAMS, stream, 1.5, ll.Pointer(0), None, x[:1], np.int32(2))
        ll.launch(run._kernel, 2.5, x, x, x, 3, grid=1, block=32, stream=stream)
        ll.launch(run._kernel, 3.5, x, x, x, 4, grid=1, block=32, stream=stream)
        vector(lanes)
    lanes.clear()
    references = [*map(weakref.ref, (tensor, array, x))]
    del tensor, array, x
    stream.synchronize()
    assert [reference() for reference in references] == [None] * 3
    assert list(recent) == [*map(str, heard[-5:])]
    assert [each.location for each in heard] == [
        f"{__file__}:{line}" for line in (*lines, *range(lines[0] + 1, lines[0] + 5))
    ]
    recent.clear()
    assert not recent
    return [", ".join(each.arguments) for each in heard]


def test_a_report_has_the_arguments_as_they_were_and_keeps_none_alive(on_each_path):
    x = "DeviceArray float32[2, 3]"
    foreign = "lookalikes.Tensor unread[{0}], lookalikes.CuPyArray float32[{0}, 1]"
    assert on_each_path(report_launches).value == [
        *(f"int {n}, {foreign.format(n)}, {x}, int 0" for n in (8, 7, 7, 6)),
        "float 1.5, Pointer, None, DeviceArray float32[1, 3], numpy.int32 2",
        f"float 2.5, {x}, {x}, {x}, int 3",
        f"float 3.5, {x}, {x}, {x}, int 4",
        "list [1, 2]",
    ]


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
        "cooperative": [0.0],
    }
    for name, values in wrong.items():
        for value in values:
            with pytest.raises(ll.LaunchConfigError):
                ll.launch(kernel, **{"grid": 1, "block": (1, 1), name: value})


def test_a_remembered_configuration_does_not_excuse_an_equal_value(on_each_path):
    launches = on_each_path(launch_with_equal_values).launches
    assert [each.grid[0] for each in launches] == [1, 1, 1, 2, 2]


def launch_by_every_keyword():
    ctx = ll.Context()
    kernel, stream = ctx.compile("__global__ void k(int) {}").kernel("k"), ctx.stream()
    usual = {"grid": 4, "block": 32}
    changes = [{}, {"grid": (2, 2)}, {"block": 4}, {"shared_mem_bytes": 64}, {"cluster": 2}]
    changes += [{"cooperative": True}, {"stream": stream}, {"attributes": [Priority(-1)]}]
    changes += [{"grid": 16, "cluster": 16, "non_portable_cluster": True}, {"grid": ll.Grid(3)}]
    for change in changes * 2:
        fields = {name: each for name, each in (usual | change).items() if name != "stream"}
        for _ in range(2):
            ll.launch(kernel, 7, **usual | change)
            kernel.launch(ll.LaunchParams(**fields), change.get("stream"), 7)
    for wrong in ({"grid": 16, "cluster": 16}, {"stream": 5}):
        with pytest.raises(ll.LaunchConfigError):
            ll.launch(kernel, 7, **usual | wrong)
    for wrong in (usual | {"blocks": 1}, {"grid": 4}, {}):
        with pytest.raises(TypeError, match="block"):
            ll.launch(kernel, 7, **wrong)
    kernel.close()
    with pytest.raises(ll.ClosedError):
        ll.launch(kernel, 7, **usual)
    assert pickle.loads(pickle.dumps(ll.launch)) is ll.launch
    assert ll.launch.__doc__.startswith("Launch `kernel`")


def test_launch_is_still_a_function(monkeypatch):
    assert inspect.isfunction(ll.launch)
    assert typing.get_type_hints(ll.launch)["kernel"] is ll.Kernel
    assert inspect.signature(ll.launch).parameters["stream"].annotation is object
    assert "def launch(" in inspect.getsource(ll.launch)
    fake = mock.create_autospec(ll.launch)
    fake(1, grid=2, block=3)
    fake.assert_called_once_with(kernel=1, grid=2, block=3)
    with pytest.raises(TypeError, match="gird"):
        fake(1, grid=2, block=3, gird=4)
    monkeypatch.setattr(ll.Kernel, "go", ll.launch, raising=False)
    with ll.Context.dry_run("h100") as ctx, pytest.raises(ll.LaunchConfigError, match=r"^k: "):
        ctx.compile("__global__ void k() {}").kernel("k").go(grid=1, block=2048)


def test_launch_does_what_the_same_params_do(on_each_path):
    launches = on_each_path(launch_by_every_keyword).launches
    assert len(launches) == 80
    assert launches[0::2] == launches[1::2]


def _new_stream():
    with ll.Context().current():
        return int(call(load_driver().cuStreamCreate, 1))


def references_gained():
    ctx, stream, run = _saxpy()
    x, tensor, array = ctx.empty(64, "f4"), lookalikes.Tensor(X), lookalikes.CuPyArray(X)
    scale, handle = np.float32(2), stream._handle
    watched = [x, x._view.owner, tensor, array, array.data, scale, handle, run, run._kernel._handle]

    source = "struct S { const float* x; float2 v; }; __global__ void k(S s) { s.v.x = *s.x; }"
    theirs = types.SimpleNamespace(
        __cuda_stream__=functools.partial(tuple, answer := (0, _new_stream()))
    )
    whole, lanes, grid = ctx.compile(source).kernel("k"), [scale, scale], (1, 1)
    record, recent = np.zeros((), "u8,2f4")[()], RecentLaunches(2)
    watched += [lanes, grid, record, record.dtype, x.shape, recent, stream, answer, theirs]

    def counts_after(rounds):
        for _ in range(rounds):
            with hooks.listening(hooks.launched, recent):
                for value in ({"x": tensor, "v": lanes}, {"x": x, "v": lanes}, record):
                    ll.launch(whole, value, grid=grid, block=1, stream=stream)
                ll.launch(whole, record, grid=1, block=1, stream=theirs)
                run(scale, tensor, array, x, 0)
                assert _outcome(whole.bind(PARAMS, stream), [{"x": tensor, "v": [scale, x]}])
            run(scale, tensor, array, x, 0)
            run._kernel.launch(PARAMS, stream, scale, x, x, x, 0)
            assert _outcome(run, (scale, x, tensor, array, 0.5))
        stream.synchronize()
        gc.collect()
        return np.array([sys.getrefcount(each) for each in watched])

    return (-counts_after(2) + counts_after(50)).tolist()


def test_launches_and_refusals_leave_reference_counts_alone(on_each_path):
    assert on_each_path(references_gained).value == [0] * 18
