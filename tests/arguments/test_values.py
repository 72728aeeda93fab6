import ctypes
import enum
import functools
import math
import random
import struct

import echo
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import launchlib as ll
from launchlib.arguments.packing import Packer
from launchlib.arguments.pointers import Uses

ALL_TYPES = [*echo.VALUES, "__int128"]
EVERYTHING = echo.instance(ALL_TYPES)


class Colour(enum.Enum):
    GREEN = 7
    NAMED = "named"


class Wrapper:
    def __init__(self, value):
        self.value = value

    def __kernel_arg__(self):
        return self.value


def structure(base, *fields):
    return type("S", (base,), {"_fields_": [(f"f{i}", each) for i, each in enumerate(fields)]})()


@pytest.fixture(scope="module")
def pack(ctx):
    """The bytes of a value as a C type, which the compiler has described."""
    module = ctx.compile(echo.PRELUDE, instantiate=[EVERYTHING], options=["--device-int128"])
    signature = module.kernel(EVERYTHING).signature
    types = dict(zip(ALL_TYPES, (each.type for each in signature.parameters[1:]), strict=True))

    @functools.cache
    def packer(name):
        return Packer(signature.of("k", [types[name]]))

    return lambda name, value: packer(name).pack([value], Uses(None, 0))


@pytest.mark.parametrize("name", echo.VALUES)
@settings(max_examples=25)
@given(data=st.data())
def test_values_pack_bit_for_bit(pack, name, data):
    value, expected = data.draw(echo.VALUES[name])
    layout = [(name, len(expected))]
    assert echo.without_padding(layout, pack(name, value)) == echo.without_padding(layout, expected)


@pytest.mark.parametrize(
    ("name", "lowest", "highest"),
    [
        ("bool", 0, 1),
        ("signed char", -128, 127),
        ("unsigned char", 0, 255),
        ("Small", 0, 255),
        ("short", -(2**15), 2**15 - 1),
        ("unsigned short", 0, 2**16 - 1),
        ("int", -(2**31), 2**31 - 1),
        ("unsigned", 0, 2**32 - 1),
        ("long long", -(2**63), 2**63 - 1),
        ("size_t", 0, 2**64 - 1),
        ("__int128", -(2**127), 2**127 - 1),
    ],
)
def test_integers_end_where_their_type_does(pack, name, lowest, highest):
    for value in (lowest, highest):
        assert int.from_bytes(pack(name, value), "little", signed=lowest < 0) == value
    for value in (lowest - 1, highest + 1):
        with pytest.raises(ll.KernelArgumentError, match=f"from {lowest:,} to {highest:,}"):
            pack(name, value)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("float", 2, struct.pack("<f", 2)),
        ("float", np.int64(2), struct.pack("<f", 2)),
        ("float", np.float64(0.1), struct.pack("<f", 0.1)),
        ("float", np.array(0.5), struct.pack("<f", 0.5)),
        ("float", -math.inf, struct.pack("<f", -math.inf)),
        ("float", ctypes.c_double(1.5), struct.pack("<f", 1.5)),
        ("double", Wrapper(Wrapper(2.5)), struct.pack("<d", 2.5)),
        ("int", np.uint64(5), struct.pack("<i", 5)),
        ("int", ctypes.c_int64(-5), struct.pack("<i", -5)),
        ("Small", Colour.GREEN, b"\x07"),
        ("complex<float>", 2, struct.pack("<2f", 2, 0)),
        ("double2", 1 + 2j, struct.pack("<2d", 1, 2)),
        ("float4", np.arange(4), struct.pack("<4f", 0, 1, 2, 3)),
        ("float4", (ctypes.c_int * 4)(1, 2, 3, 4), struct.pack("<4f", 1, 2, 3, 4)),
        ("int2", np.array([(1, 2)], "i4,i4"), struct.pack("<2i", 1, 2)),
        ("dim3", ll.Grid(4, 2), struct.pack("<3I", 4, 2, 1)),
        ("float*", ll.Pointer(np.uint64(0xABC0)), struct.pack("<Q", 0xABC0)),
        ("int2", structure(ctypes.Structure, ctypes.POINTER(ctypes.c_int)), bytes(8)),
        ("float*", ctypes.c_void_p(16), struct.pack("<Q", 16)),
        # Just above a tie: by way of float32 it would become one, and round down.
        ("__nv_bfloat16", 1 + 2**-8 + 2**-40, b"\x81\x3f"),
        ("__nv_bfloat16", 1 + 2**-8, b"\x80\x3f"),
    ],
)
def test_values_are_converted_to_the_parameters_type(pack, name, value, expected):
    assert pack(name, value) == expected


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("int", 2.0, "is int, but got float 2.0. Pass an int"),
        ("int", np.float32(2), "numpy.float32 2.0"),
        ("int", "2", "str '2'"),
        ("int", None, "got None"),
        ("int", np.timedelta64(1, "s"), "Pass an int"),
        pytest.param("int", 10**5000, "an int of 16,610 bits", id="huge"),
        ("Small", Colour.NAMED, "Colour.NAMED, which is str 'named'"),
        ("float", True, "got bool True"),
        ("float", 1j, "Pass a float"),
        ("float", 1e39, "would overflow"),
        ("__half", 65520, "ends at about 65504"),
        ("__nv_bfloat16", 3.4e38, "would overflow"),
        pytest.param("double", 10**400, "would overflow", id="past-double"),
        ("complex<float>", 1e39j, "would overflow"),
        ("float4", (1, 2, 3), "a tuple of 4 numbers"),
        ("float4", 1.0, "a tuple of 4 numbers"),
        ("int2", (1, 2.5), "float 2.5"),
        ("int2", np.zeros((), "f4,f4"), "Field 'f0' is float32; make it int32"),
        ("int2", structure(ctypes.Structure, *[ctypes.c_float] * 2), "is float32; make it int32"),
        ("Mixed", structure(ctypes.BigEndianStructure, *[ctypes.c_double] * 3), "native-order"),
        ("Mixed", (1, 2.0, 3), "a NumPy record, a ctypes.Structure or bytes, of 24 bytes"),
        ("Mixed", np.zeros((), "i1,f8,i2"), "offset 1.*align=True"),
        ("Mixed", np.zeros((), "f8,f8"), "16 bytes and the parameter is 24"),
        ("Mixed", np.zeros((), ">f8,f8,f8"), "native-order"),
        ("Mixed", np.zeros(2, echo.MIXED), r"shape \(2,\)"),
        ("float*", 4096, r"got int 4096.*Pointer\(address\)"),
        ("float*", [1.0], "Pass a device array"),
        ("float*", ll.Pointer("x"), "a Pointer to str 'x'"),
        ("float", Wrapper("2"), "str '2'"),
    ],
)
def test_values_that_do_not_fit_are_refused(pack, name, value, message):
    with pytest.raises(ll.KernelArgumentError, match=f"^k: argument 1 .*{message}"):
        pack(name, value)


def test_a_kernel_arg_that_returns_itself_is_refused(pack):
    loop = Wrapper(None)
    loop.value = loop
    with pytest.raises(ll.KernelArgumentError, match="keeps returning another KernelArg"):
        pack("int", loop)


@pytest.mark.parametrize("address", [-1, 2**64, True])
def test_a_raw_address_must_be_one(address):
    with pytest.raises(ll.KernelArgumentError, match="an address is an int from 0"):
        ll.Pointer(address)


def test_ctypes_mirrors_of_packed_structs_and_of_lanes_that_ctypes_lacks(ctx):
    source = """
    struct __half2 { short x, y; };
    #pragma pack(1)
    struct Packed { char c; int n; };
    #pragma pack()
    struct Outer { double d; Packed p; };
    __global__ void k(Outer, char4, __half2) {}"""
    fields = {"_fields_": [("c", ctypes.c_char), ("n", ctypes.c_int)]}
    packed = type("Packed", (ctypes.Structure,), {"_pack_": 1, "_layout_": "ms", **fields})
    mirrors = [(ctypes.c_double, packed), [ctypes.c_char] * 4, [ctypes.c_uint16] * 2]
    arguments = [structure(ctypes.Structure, *each) for each in mirrors]
    ll.launch(ctx.compile(source).kernel("k"), *arguments, grid=1, block=1)
    assert len(ctx.launches[-1].arguments) == 3


def test_an_address_from_cuda_bindings(pack):
    address = pytest.importorskip("cuda.bindings.driver").CUdeviceptr(16)
    assert pack("float*", ll.Pointer(address)) == struct.pack("<Q", 16)


def test_a_tensor_map_from_cuda_bindings(pack):
    tensor_map = pytest.importorskip("cuda.bindings.driver").CUtensorMap()
    sent = random.Random(0).randbytes(128)
    ctypes.memmove(tensor_map.getPtr(), sent, 128)
    assert pack("CUtensorMap", tensor_map) == sent


def test_a_tensor_map_from_cuda_core(pack):
    kind = getattr(
        pytest.importorskip("cuda.core", exc_type=ImportError), "TensorMapDescriptor", None
    )
    if kind is None:
        pytest.skip("this cuda.core has no tensor maps")
    # Only a driver can fill one in.
    assert pack("CUtensorMap", kind.__new__(kind)) == bytes(128)


def launch_echo(name, values):
    with ll.Context() as ctx:
        kernel = ctx.compile(echo.PRELUDE, instantiate=[name]).kernel(name)
        ll.launch(kernel, None, *values, grid=1, block=1)


def test_each_value_reaches_the_driver_as_its_own_parameter(standin):
    sent = {
        "signed char": (-2, b"\xfe"),
        "double": (2, struct.pack("<d", 2)),
        "char3": ((1, 2, 3), b"\1\2\3"),
        "CUtensorMap": (bytes(range(128)),) * 2,
        "__half": (1.5, struct.pack("<e", 1.5)),
        "float4": ((1, 2, 3, 4), struct.pack("<4f", 1, 2, 3, 4)),
        "bool": (True, b"\1"),
        "size_t": (2**64 - 1, b"\xff" * 8),
        "float": (2.0, struct.pack("<f", 2)),
    }
    values, expected = zip(*sent.values(), strict=True)
    (launch,) = standin.call(launch_echo, echo.instance(sent), values).launches
    assert launch.parameters == (bytes(8), *expected)


@pytest.mark.slow
def test_cudas_own_classes_are_numbers(ctx):
    source = """
    #include <cuda_fp8.h>
    #include <cuda/std/complex>
    __global__ void k(__nv_fp8_e4m3, cuda::std::complex<float>) {}"""
    packer = Packer(ctx.compile(source).kernel("k").signature)
    assert packer.pack([b"\x38", 1 + 2j], Uses(None, 0)) == b"\x38" + struct.pack("<2f", 1, 2)
    with pytest.raises(ll.KernelArgumentError, match=r"ml_dtypes\.float8_e4m3fn"):
        packer.pack([1.0, 0], Uses(None, 0))


def test_a_numpy_scalar_is_no_array_to_a_pointer(pack):
    with pytest.raises(ll.KernelArgumentError, match=r"(?s)numpy.float32 1.5.*order of the arg"):
        pack("float*", np.float32(1.5))
