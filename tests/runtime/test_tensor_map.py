import gc
import weakref

import numpy as np
import pytest
from foreign import Interface, Tensor

import launchlib as ll

TAKES_A_MAP = """
struct alignas(64) CUtensorMap { unsigned long long opaque[16]; };
struct Loose { unsigned long long opaque[16]; };
__global__ void take(const __grid_constant__ CUtensorMap map) {}
__global__ void loose(const __grid_constant__ Loose map) {}
"""


@pytest.fixture
def ctx():
    with ll.Context.dry_run("h100") as context:
        yield context


def launch(ctx, tensor_map, name="take"):
    ll.launch(ctx.compile(TAKES_A_MAP).kernel(name), tensor_map, grid=1, block=1)


@pytest.mark.parametrize(
    ("shape", "dtype", "box", "options", "message"),
    [
        ((), "f4", (), {}, "has 0 axes; TMA takes 1 to 5"),
        ((4,) * 6, "f4", (4,) * 6, {}, "has 6 axes"),
        ((0, 4), "f4", (4, 4), {}, "axis 0 has length 0.*Skip the launch"),
        (2**31 + 1, "u1", 16, {}, "length 2,147,483,649; TMA takes 1 to 2,147,483,648"),
        ((8, 8), "c16", (8, 8), {}, "elements are 16 bytes"),
        ((8, 9), "f2", (8, 8), {}, "axis 0 has a stride of 18 bytes.*multiple of 8 elements"),
        ((8, 8), "f4", 8, {}, r"box is \(8,\), but the array's shape is \(8, 8\)"),
        ((8, 8), "f4", (257, 8), {}, r"box\[0\] is 257; TMA allows 256"),
        ((8, 8), "f4", (8, 0), {}, r"box\[1\] is 0; it must be at least 1"),
        ((8, 8), "f4", (8, 8.0), {}, r"box\[1\] is 8.0, a float"),
        ((8, 8), "f4", "8x8", {}, "box is '8x8', a str"),
        ((8, 8), "f4", (4, 6), {}, "6 elements, or 24 bytes.*multiple of 4 elements"),
        ((8, 8), "f4", (256, 256), {}, "262,144 bytes; NVIDIA H100.* 232,448"),
        ((8, 8), "f4", (8, 36), {"swizzle": 128}, "144 bytes; swizzle=128.*at most 32 elements"),
        ((8, 8), "f4", (8, 4), {"swizzle": 16}, "swizzle is 16; TMA takes 32, 64, 128 bytes"),
        ((8, 8), "f4", (8, 4), {"l2_promotion": 32}, "l2_promotion is 32; TMA takes 64,"),
        ((8, 8), "i4", (8, 4), {"nan_fill": True}, "nan_fill is set for an array of int32"),
    ],
)
def test_what_tma_cannot_do_is_refused(ctx, shape, dtype, box, options, message):
    with pytest.raises(ll.LaunchConfigError, match=f"^tensor_map: .*{message}"):
        ctx.tensor_map(ctx.empty(shape, dtype), box, **options)


@pytest.mark.parametrize("foreign", [Interface, Tensor])
def test_views_that_tma_cannot_address_are_refused(ctx, foreign):
    host = np.zeros((16, 16), "f4")
    for view, message in [
        (host.T, "last axis has a stride of 64 bytes"),
        (host[::-1], "axis 0 has a stride of -64 bytes"),
        (host[:, 1:], "starts 4 bytes past a multiple of 16"),
    ]:
        with pytest.raises(ll.LaunchConfigError, match=message):
            ctx.tensor_map(foreign(view), (4, 4))


def test_the_limits_themselves_are_allowed(ctx):
    assert ctx.tensor_map(ctx.empty(2**31, "u1"), np.int64(256)).box == (256,)
    assert ctx.tensor_map(ctx.empty((4,) * 5, "f4"), np.array([1, 1, 1, 1, 4])).box_bytes == 16
    assert ctx.tensor_map(ctx.empty((1, 3), "f4"), [227, 256]).box_bytes == 232_448
    launch(ctx, ctx.tensor_map(ctx.empty((8, 64), "f2"), (8, 64), swizzle=128, nan_fill=True))


def test_only_a_device_array_on_a_device_with_tma_has_a_map(ctx):
    with pytest.raises(ll.KernelArgumentError, match=r"tensor_map got a NumPy.*to_device"):
        ctx.tensor_map(np.zeros(4, "f4"), 4)
    with pytest.raises(ll.KernelArgumentError, match="tensor_map got int 4096"):
        ctx.tensor_map(4096, 4)
    older = ll.Context.dry_run("a100")
    with pytest.raises(ll.FeatureNotSupportedError, match=r"9\.0"):
        older.tensor_map(older.empty(4, "f4"), 4)


def test_a_launch_refuses_a_map_that_would_fault(ctx):
    array, moving = ctx.empty(4, "f4"), Interface(np.zeros(8, "f4"))
    own, stale = ctx.tensor_map(array, 4), ctx.tensor_map(moving, 4)
    with pytest.raises(ll.KernelArgumentError, match=r"not 8.*struct alignas\(64\) Loose"):
        launch(ctx, own, "loose")
    moving.__cuda_array_interface__["shape"] = (4,)
    with pytest.raises(ll.KernelArgumentError, match="since been resized or moved"):
        launch(ctx, stale)
    array.close()
    with pytest.raises(ll.ClosedError, match=r"take: argument 1 .*DeviceArray is closed"):
        launch(ctx, own)


def encode_several():
    with ll.Context() as ctx:
        cube = ctx.empty((5, 6, 8), "f2")
        for array, box, options in [
            (cube, (2, 3, 8), {"swizzle": 64, "l2_promotion": 256, "nan_fill": True}),
            (ctx.empty(100, "i1"), 32, {}),
            (ctx.empty((1, 3), "i4"), (1, 4), {}),
        ]:
            ctx.tensor_map(array, box, **options)
        window = Interface(np.zeros(1), data=(cube.ptr, False), shape=(3, 2), strides=(96, 8))
        launch(ctx, encoded := ctx.tensor_map(window, (2, 2)))

        from_a_dry_run = ll.Context.dry_run("h100").tensor_map(window, (2, 2))
        with pytest.raises(ll.KernelArgumentError, match="or for a dry run"):
            launch(ctx, from_a_dry_run)
        return cube.ptr, bytes(encoded)


def test_the_driver_gets_the_fastest_axis_first_and_the_kernel_gets_the_map(standin):
    result = standin.call(encode_several)
    keys = ("type", "shape", "strides", "box", "options")
    assert [[call[key] for key in keys] for call in result.calls_to("cuTensorMapEncodeTiled")] == [
        [6, [8, 6, 5], [16, 96], [8, 3, 2], [0, 2, 3, 1]],
        [0, [100], [], [32], [0, 0, 0, 0]],
        [3, [3, 1], [16], [4, 1], [0, 0, 0, 0]],
        [8, [2, 3], [96], [2, 2], [0, 0, 0, 0]],
    ]
    address, encoded = result.value
    assert encoded == address.to_bytes(128, "little")
    assert [each.parameters for each in result.launches] == [(encoded,)]


def launch_and_drop():
    with ll.Context() as ctx:
        memory = ctx.empty(4, "f4")
        array = Interface(np.zeros(4, "f4"), data=(memory.ptr, False))
        watched, tensor_map = weakref.ref(array), ctx.tensor_map(array, 4)
        del array
        kernel = ctx.compile(TAKES_A_MAP).kernel("take")
        ll.launch(kernel, tensor_map, grid=1, block=1)
        del tensor_map
        gc.collect()
        alive_while_running = watched() is not None
        ctx.synchronize()
        return alive_while_running, watched() is not None


def test_the_array_lives_until_the_kernel_has_ended(standin):
    assert standin.call(launch_and_drop).value == (True, False)


def test_a_map_is_a_member_of_a_struct_wherever_that_aligns_it(ctx):
    module = ctx.compile("""
        struct alignas(64) Map { unsigned long long opaque[16]; };
        struct Loose { unsigned long long opaque[16]; };
        struct Maps { Map each[2]; };
        struct Aligned { int n; Maps maps; };
        struct Astray { int n; Loose map; };
        __global__ void aligned(Aligned p, long* out) { *out = p.maps.each[p.n].opaque[0]; }
        __global__ void astray(Astray p, long* out) { *out = p.map.opaque[p.n]; }
    """)
    tiles, out = ctx.tensor_map(ctx.empty((64, 64), "f4"), (8, 8)), ctx.empty(1, "i8")
    params = {"n": 1, "maps": {"each": [tiles, tiles]}}
    ll.launch(module.kernel("aligned"), params, out, grid=1, block=1)
    assert ctx.launches[-1].kernel == "aligned"
    with pytest.raises(ll.KernelArgumentError, match="aligned to 64 bytes, not 8 for map"):
        ll.launch(module.kernel("astray"), {"n": 1, "map": tiles}, out, grid=1, block=1)
