"""Each way to launch saxpy, as a batch of launches, and the C loop that it is held against."""

import ctypes
import functools
import importlib.util
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import launchlib as ll

BATCH = 400
N, GRID, BLOCK = 1024, 4, 256
SOURCE = Path(__file__).with_name("saxpy.cu").read_text()
PLAIN, CLUSTER = ll.LaunchParams(GRID, BLOCK), ll.LaunchParams(GRID, BLOCK, cluster=2)
BASELINE = "C loop"


class Scale(ctypes.Structure):
    _fields_ = (("a", ctypes.c_float), ("n", ctypes.c_int))


@dataclass
class Bench:
    """Every library sees the same three allocations."""

    ctx: ll.Context
    module: ll.Module
    stream: object
    arrays: tuple[ll.DeviceArray, ...]

    def bound(self, first=2.0, kernel="saxpy", params=PLAIN, arrays=None):
        run, (x, y, out) = (
            self.module.kernel(kernel).bind(params, self.stream),
            arrays or self.arrays,
        )

        def batch():
            for _ in range(BATCH):
                run(first, x, y, out, N)

        return batch

    def c_loop(self, first=None, kernel="saxpy", params=PLAIN, event=None):
        """`first` has the bytes of the first argument."""
        raw = self.module.kernel(kernel)._function.prepare_raw(params)
        raw.owner[0].hStream = stream = self.stream.__cuda_stream__()[1]
        values = [ctypes.create_string_buffer(bytes(first or ctypes.c_float(2)))]
        values += [*(ctypes.c_void_p(array.ptr) for array in self.arrays), ctypes.c_int(N)]
        pointers = (ctypes.c_void_p * 5)(*map(ctypes.addressof, values))
        pointers.owners = values, raw, event
        launch = raw.launch_kernel, raw.config, raw.function, pointers
        record = raw.record_event, event and event.handle, stream
        return functools.partial(_compiled_loop(), *launch, *record, BATCH)


class Row(NamedTuple):
    batch: Callable[[], object]
    baseline: str = BASELINE
    out: ll.DeviceArray | None = None
    """Where the result is, if it is not in the bench's array."""


Rows = dict[str, Row]


@functools.cache
def _compiled_loop():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loop.so")
        source = Path(__file__).with_name("loop.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        loop = ctypes.CDLL(str(library)).loop
    loop.argtypes = [*[ctypes.c_void_p] * 7, ctypes.c_int]
    return loop


def _against(baseline: str, loop, batches, out=None) -> Rows:
    return {name: Row(each, baseline, out) for name, each in {baseline: loop, **batches}.items()}


def plain(bench: Bench) -> Rows:
    kernel, stream, (x, y, out) = bench.module.kernel("saxpy"), bench.stream, bench.arrays

    def unbound():
        for _ in range(BATCH):
            ll.launch(kernel, 2.0, x, y, out, N, grid=GRID, block=BLOCK, stream=stream)

    return _against(BASELINE, bench.c_loop(), {"bound": bench.bound(), "ll.launch": unbound})


def in_a_graph(bench: Bench) -> Rows:
    with bench.stream.capture() as graph:
        bench.bound()()

    def replay():
        graph.launch(bench.stream)
        bench.stream.synchronize()

    return {"graph, to completion": Row(replay)}


def in_clusters(bench: Bench) -> Rows:
    if not bench.ctx.device.supports(ll.Feature.THREAD_BLOCK_CLUSTERS):
        return {}
    batches = {"bound, cluster": bench.bound(params=CLUSTER)}
    return _against("C loop, cluster", bench.c_loop(params=CLUSTER), batches)


def with_structs(bench: Bench) -> Rows:
    forms = {
        "dict": {"a": 2.0, "n": N},
        "NumPy": np.array((2, N), [("a", "f4"), ("n", "i4")])[()],
        "ctypes": Scale(2, N),
    }
    batches = {f"bound, struct ({n})": bench.bound(v, "with_struct") for n, v in forms.items()}
    return _against("C loop, struct", bench.c_loop(Scale(2, N), "with_struct"), batches)


def with_a_vector(bench: Bench) -> Rows:
    lanes = (0.5, 0.5, 0.5, 0.5)
    loop = bench.c_loop(np.float32(lanes).tobytes(), "with_vector")
    return _against("C loop, vector", loop, {"bound, vector": bench.bound(lanes, "with_vector")})


def with_a_tensor_map(bench: Bench) -> Rows:
    if not bench.ctx.device.supports(ll.Feature.TENSOR_MAP_OBJECTS):
        return {}
    tensor_map = bench.ctx.tensor_map(bench.ctx.zeros(N, "f4"), BLOCK)
    batches = {"bound, tensor map": bench.bound(tensor_map, "with_map")}
    return _against("C loop, tensor map", bench.c_loop(tensor_map, "with_map"), batches)


def with_cupy(bench: Bench) -> Rows:
    import cupy

    cupy.cuda.Stream.from_external(bench.stream).use()
    x, y, out = map(cupy.from_dlpack, bench.arrays)
    raw = cupy.RawKernel(SOURCE, "saxpy")
    a, n, grid, block = np.float32(2), np.int32(N), (GRID,), (BLOCK,)

    def raw_kernel():
        for _ in range(BATCH):
            raw(grid, block, (a, x, y, out, n))

    bound = bench.bound(arrays=(x, y, out))
    return {"CuPy RawKernel": Row(raw_kernel), "bound, CuPy arrays": Row(bound)}


def with_cuda_core(bench: Bench) -> Rows:
    from cuda import core

    device = core.Device()
    device.set_current()
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    kernel = core.Program(SOURCE, "c++", options).compile("cubin").get_kernel("saxpy")
    stream, config = device.create_stream(bench.stream), core.LaunchConfig(grid=GRID, block=BLOCK)
    launch, a, n = core.launch, np.float32(2), np.int32(N)
    x, y, out = (array.ptr for array in bench.arrays)

    def batch():
        for _ in range(BATCH):
            launch(stream, config, kernel, a, x, y, out, n)

    # With an output of its own, since a change of stream would add a wait to each batch.
    theirs = replace(
        bench, stream=device.create_stream(), arrays=(*bench.arrays[:2], bench.ctx.empty(N, "f4"))
    )
    batches = {
        "C loop, with an event": theirs.c_loop(event=bench.ctx.event(timing=False)),
        "bound, cuda.core's stream": theirs.bound(),
    }
    on_theirs = _against("C loop, cuda.core's stream", theirs.c_loop(), batches, theirs.arrays[2])
    return {"cuda.core": Row(batch), **on_theirs}


def with_torch(bench: Bench) -> Rows:
    import torch

    torch.cuda.set_stream(torch.cuda.ExternalStream(bench.stream.handle))
    x, y, out = map(torch.from_dlpack, bench.arrays)
    rows = {"bound, torch tensors": Row(bench.bound(arrays=(x, y, out)))}
    if importlib.util.find_spec("triton"):
        from triton_saxpy import saxpy

        def triton_batch():
            for _ in range(BATCH):
                saxpy[(GRID,)](2.0, x, y, out, N, BLOCK)

        rows["Triton"] = Row(triton_batch)
    return rows


def every_way(bench: Bench) -> Rows:
    ways = [plain, in_a_graph, in_clusters, with_structs, with_a_vector, with_a_tensor_map]
    peers = {"cupy": with_cupy, "cuda.core": with_cuda_core, "torch": with_torch}
    ways += [way for peer, way in peers.items() if importlib.util.find_spec(peer)]
    return {name: row for way in ways for name, row in way(bench).items()}


def without_the_extension(bench: Bench) -> Rows:
    return plain(bench) | (with_cupy(bench) if importlib.util.find_spec("cupy") else {})
