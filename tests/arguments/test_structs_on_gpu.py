"""What a kernel sees of a struct, by the compiler's own reading of it."""

import struct

import numpy as np
import pytest
from structs import BODY, DICTS, INSTANCES, SOURCE

import launchlib as ll
from pytest_gpulaunch import requires_gpu

pytestmark = requires_gpu

READERS = """
__global__ void read_members(Body b, Flags f, Derived d, Tagged t, const Body* all, double* out) {
    double seen[] = {b.mass, b.at.x, b.at.y, b.time, 1. * f.low, 1. * f.mid, 1. * f.high, f.gain,
                     1. * d.id, 1. * (int)d.mode, 1. * d.on, t.f, all[1].at.y};
    for (double each : seen) *out++ = each;
}
__global__ void twice(Span s) {
    if (threadIdx.x < s.n) s.out[threadIdx.x] = 2 * s.data[threadIdx.x];
}
"""


@pytest.fixture(scope="module")
def module(cuda_context):
    return cuda_context.compile(SOURCE + READERS, instantiate=INSTANCES)


def test_each_member_has_the_value_given_for_it(cuda_context, module):
    out, bodies = cuda_context.zeros(13, "f8"), np.array([(0, (0, 0), 0), (0, (8, 9), 0)], BODY)
    values = [DICTS[name][0] for name in ("Body", "Flags", "Derived", "Tagged")]
    read = module.kernel("read_members")
    ll.launch(read, *values, cuda_context.to_device(bodies), out, grid=1, block=1)
    assert out.to_numpy().tolist() == [1, 2, 3, 4, 5, -1, 3, 2, 7, 1, 1, 2.5, 9]


def test_every_kind_of_struct_arrives_whole(cuda_context, module):
    outs = {}
    for name, (value, layout, _) in DICTS.items():
        outs[name] = cuda_context.zeros(struct.calcsize(layout), "u1")
        kernel, again = (
            module.kernel(f"by_value<{name}>"),
            cuda_context.zeros(outs[name].size, "u1"),
        )
        for out in (outs[name], again):  # Once the layout is known, C packs what it can.
            ll.launch(kernel, value, out, grid=1, block=1)
        assert again.to_numpy().tolist() == outs[name].to_numpy().tolist(), name
    for name, (_, layout, numbers) in DICTS.items():
        assert struct.unpack(layout, outs[name].to_numpy()) == numbers, name


def test_arrays_in_a_dict_are_read_and_written(cuda_context, module):
    out = cuda_context.zeros(5, "f4")
    span = {"data": cuda_context.to_device(np.float32([1, 2, 3])), "out": out[1:], "n": 3}
    ll.launch(module.kernel("twice"), span, grid=1, block=32)
    assert out.to_numpy().tolist() == [0, 2, 4, 6, 0]
