"""Records, ctypes structures and dicts, held against the compiler's layout."""

import ctypes
import re
import struct

import numpy as np
import pytest
from structs import BODY, DICTS, INSTANCES, SOURCE

import launchlib as ll
from launchlib.arguments.pointers import Uses
from launchlib.compiler import nvcc, nvrtc
from launchlib.compiler.program import Program
from launchlib.compiler.unit import NoCompilerError


@pytest.fixture(scope="module")
def ctx():
    with ll.Context.dry_run("h100") as context:
        yield context


@pytest.fixture(scope="module", params=["nvrtc", "nvcc"])
def module(ctx, request):
    if request.param == "nvcc":
        try:
            nvcc.title()
        except NoCompilerError as error:
            pytest.skip(str(error))
    return ctx.compile(SOURCE, instantiate=INSTANCES, compiler=request.param)


def pack(module, name, value, way="by_value"):
    kernel = module.kernel(f"{way}<{name}>")
    return kernel._packer.pack((value, None), Uses(kernel._state, 0))[:-8]


def record(*fields, size=None):
    """From a name, a format and perhaps an offset for each field."""
    if len(fields[0]) == 2:
        return np.dtype(list(fields), align=True)
    names, formats, offsets = map(list, zip(*fields, strict=True))
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def structure(*fields, base=ctypes.Structure):
    return type("Given", (base,), {"_fields_": fields})


RANGE = record(("low", "f4"), ("high", "f4"))
WRONG = [
    ("Body", record(("mass", "f4"), ("at", "2f4"), ("time", "f8")), "'at' is at offset 4, and"),
    ("Body", record(("m", "f4"), ("p", "2f4"), ("t", "f8")), "4, and Body::at is at 8"),
    ("Body", record(("m", "f4"), ("x", "f4"), ("y", "f4"), ("t", "f8")), "Body::at from padding"),
    ("Range", record(("high", "f4"), ("low", "f4")), "Range::high is at 4"),
    ("Range", record(("low", "f4"), ("high", "i4")), "'high' is int32, and Range::high.* float"),
    ("Range", record(("both", "f8")), "'both' is float64"),
    ("Tail", record(("t", "f8"), ("a", "i4")), "offset 12, so the kernel would read Tail::b"),
    ("Tail", record(("t", "f8"), ("a", "i8")), "'a' is int64"),
    (
        "Scene",
        record(("n", "i4"), ("ranges", ([("high", "f4"), ("low", "f4")], 2)), ("g", "6f4")),
        r"'ranges\[0\].high' is at offset 4",
    ),
    ("Scene", record(("n", "i4"), ("r", (RANGE, 2)), ("grid", "6i4")), r"is float\[2\]\[3\]"),
    ("Narrow", record(("b", "f2"), ("h", "f2"), ("rgba", "4u1")), "is __nv_bfloat16"),
    ("Flags", record(("bits", "u4"), ("gain", "i4")), "Flags::gain"),
    ("Derived", record(("id", "f4"), ("mode", "u1"), ("on", "?")), "Derived::id"),
    ("Span", record(("data", "f8"), ("out", "u8"), ("n", "i4")), r"is const float\*"),
    ("Half", record(("value", "i2")), "is __half"),
]
SOUND = [
    ("Body", BODY),
    ("Body", record(("m", "f4"), ("gap", "u4"), ("x", "f4"), ("y", "f4"), ("t", "f8"))),
    ("Body", record(("mass", "f4"), ("", "V4"), ("at", "c8"), ("time", "f8"))),
    ("Body", record(("all", "4f4"), ("time", "f8"))),
    ("Body", record(("raw", "24u1"))),
    ("Body", record(("raw", "S24"))),
    ("Scene", record(("count", "u4"), ("rest", "10f4"))),
    ("Scene", record(("count", "i4"), ("ranges", (RANGE, 2)), ("grid", "(2,3)f4"))),
    ("Spelt", record(("at", "3f4", 0), ("mask", "u4", 16), ("name", "S4", 20), size=24)),
    ("Spelt", record(("at", "3f4"), ("_pad0", "i4"), ("mask", "i4"), ("name", "4i1"))),
    ("Narrow", record(("b", "u2"), ("h", "f2"), ("rgba", "u4"))),
    ("Tagged", record(("tag", "i4", 0), ("f", "f4", 8), size=16)),
    ("Tagged", record(("tag", "i4", 0), ("i", "i4", 8), ("d", "f8", 8), size=16)),
    ("Flags", record(("low", "u4"), ("gain", "f4"))),
    ("Derived", record(("base", [("id", "i4")]), ("mode", "i1"), ("on", "u1"))),
    ("Span", record(("data", "u8"), ("out", "i8"), ("n", "i4"))),
    ("Bits", record(("value", "f2"))),
]


@pytest.mark.parametrize(("name", "dtype", "complaint"), WRONG)
def test_a_wrong_record_is_refused_with_a_dtype_that_fits(ctx, module, name, dtype, complaint):
    for way, value in (("by_value", np.zeros((), dtype)), ("by_pointer", ctx.empty(2, dtype))):
        with pytest.raises(ll.KernelArgumentError, match=complaint) as refused:
            pack(module, name, value, way)
    shown = re.search(r"np\.dtype\(.*\)", str(refused.value))[0]
    right = eval(shown, {"np": np, "bfloat16": "u2"})
    assert pack(module, name, np.zeros((), right)) == bytes(dtype.itemsize)


@pytest.mark.parametrize(("name", "dtype"), SOUND)
def test_a_sound_record_is_taken_whatever_its_names(ctx, module, name, dtype):
    data = bytes(range(dtype.itemsize))
    assert pack(module, name, np.frombuffer(data, dtype)[0]) == data
    pack(module, name, ctx.empty(2, dtype), "by_pointer")


def test_the_other_sign_is_refused_only_where_it_changes_the_value(module):
    dtype = record(("t", "f8"), ("a", "i4"), ("b", "u4"))
    assert pack(module, "Tail", np.array((0, -1, 2**31 - 1), dtype))
    with pytest.raises(ll.KernelArgumentError, match=r"Tail::b.* cannot hold its value"):
        pack(module, "Tail", np.array((0, 0, 2**31), dtype))


def test_ctypes_structures_are_checked_as_records_are(module):
    f4, f8, i4, u4 = ctypes.c_float, ctypes.c_double, ctypes.c_int, ctypes.c_uint
    either = structure(("i", i4), ("d", f8), base=ctypes.Union)
    sound = [
        ("Body", structure(("mass", f4), ("pad", i4), ("at", f4 * 2), ("time", f8))),
        ("Flags", structure(("low", u4, 3), ("mid", i4, 7), ("high", u4, 20), ("gain", f4))),
        ("Tagged", structure(("tag", i4), ("u", either))),
        ("Span", structure(("a", ctypes.POINTER(f4)), ("b", ctypes.c_void_p), ("n", i4))),
        ("Tail", structure(("a", i4), ("b", i4), base=structure(("t", f8)))),
        ("Range", f4 * 2),
        ("Range", ctypes.c_char * 8),
        ("Range", either),
    ]
    for name, kind in sound:
        assert pack(module, name, kind()) == bytes(ctypes.sizeof(kind)), name
    wrong = [
        ("Body", structure(("mass", f4), ("at", f4 * 2), ("time", f8))),
        ("Flags", structure(("low", u4, 3), ("gain", i4))),
        ("Span", structure(("n", i4), ("a", ctypes.POINTER(f4)), ("b", ctypes.c_void_p))),
        ("Range", i4 * 2),
    ]
    for name, kind in wrong:
        with pytest.raises(ll.KernelArgumentError, match=f"{name}::"):
            pack(module, name, kind())


@pytest.mark.parametrize("name", DICTS)
def test_a_dict_or_a_wrapped_number_is_laid_out_as_c_does(module, name):
    value, layout, numbers = DICTS[name]
    assert pack(module, name, value) == struct.pack(layout, *numbers)


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("Body", {"mas": 1}, "the key 'mas'. Body has no such member. .*'mass'"),
        ("Body", {"at": ...}, "without 'at'. Add it, as float2"),
        ("Body", {"mass": 1e39}, "for mass, which is float. It would overflow"),
        ("Body", {"mass": np.ma.masked}, "a masked value for mass"),
        ("Scene", {"count": 1.0}, "for count, which is int. Pass an int"),
        ("Scene", {"grid": [[1, 2, 3], [4]]}, r"for grid\[1\], which is float\[3\]. .* of 3"),
        ("Scene", {"ranges": [{"low": 1, "high": "2"}] * 2}, r"for ranges\[0\].high"),
        ("Spelt", {"name": b"abcde"}, "at most that many bytes"),
        ("Tagged", {"i": 1}, "2 members of a union"),
        ("Tagged", {"f": ...}, "exactly one of 'i', 'f', 'd'"),
        ("Flags", {"low": 8}, "from 0 to 7"),
        ("Flags", {"mid": 64}, "from -64 to 63"),
        ("Node", {"next": 4096}, r"for next, which is Node\*"),
    ],
)
def test_a_wrong_dict_is_refused_by_member(module, name, changes, complaint):
    value = {key: each for key, each in (DICTS[name][0] | changes).items() if each is not ...}
    with pytest.raises(ll.KernelArgumentError, match=complaint):
        pack(module, name, value)


def test_an_array_in_a_dict_is_checked_and_ordered_as_an_argument_is(ctx, module):
    x, y, stream = ctx.empty(4, "f4"), ctx.empty(4, "f4"), ctx.stream()
    span = {"data": x, "out": y[1:], "n": 3}
    assert pack(module, "Span", span) == struct.pack("<QQi4x", x.ptr, y.ptr + 4, 3)
    ll.launch(module.kernel("by_value<Span>"), span, None, grid=1, block=1, stream=stream)
    assert (x._view.owner.writer, y._view.owner.writer) == (None, stream._handle)
    with pytest.raises(ll.KernelArgumentError, match="of float64 for data, which is const float"):
        pack(module, "Span", span | {"data": ctx.empty(4, "f8")})


@pytest.mark.parametrize(
    ("name", "taken", "refused"),
    [
        ("Half", "f2 u1", "f4 i2 u2"),
        ("Bits", "u2 f2 u1", "f4 i2"),
        ("Metres", "f4 u1", "f8 i4"),
        ("Range", "f4 u1 i8", ""),
    ],
)
def test_a_pointer_to_a_wrapper_takes_its_numbers_type(ctx, module, name, taken, refused):
    for dtype in taken.split():
        pack(module, name, ctx.empty(8, dtype), "by_pointer")
    for dtype in refused.split():
        with pytest.raises(ll.KernelArgumentError, match=f"{name} wraps one"):
            pack(module, name, ctx.empty(8, dtype), "by_pointer")


@pytest.mark.parametrize("value", [1, 1.5, np.float32(1)])
def test_a_number_is_never_taken_for_the_bits_of_one(module, value):
    with pytest.raises(ll.KernelArgumentError, match="Bits wraps one unsigned short"):
        pack(module, "Bits", value)


def test_the_debug_build_is_made_only_for_a_struct_and_only_once(ctx, monkeypatch):
    builds, build = [], Program.debug_images
    monkeypatch.setattr(Program, "debug_images", lambda self: builds.append(1) or build(self))
    module = ctx.compile(SOURCE, instantiate=INSTANCES)
    ll.launch(module.kernel("by_value<Body>"), bytes(24), ctx.empty(6, "f4"), grid=1, block=1)
    ll.launch(module.kernel("by_pointer<Half>"), None, ctx.empty(2, "u1"), grid=1, block=1)
    assert builds == []
    pack(module, "Body", np.zeros((), BODY))
    pack(module, "Range", {"low": 0, "high": 1})
    assert builds == [1]


RANGE_KERNEL = "__global__ void k(Range r, float* out) { *out = r.low; }"


def assert_checked_by_size_alone(kernel):
    ll.launch(kernel, np.zeros((), "i4,i4"), None, grid=1, block=1)
    with pytest.raises(ll.KernelArgumentError, match="It is 12 bytes"):
        ll.launch(kernel, np.zeros((), "i4,i4,i4"), None, grid=1, block=1)
    with pytest.raises(ll.KernelArgumentError, match="members are unknown"):
        ll.launch(kernel, {"low": 0, "high": 1}, None, grid=1, block=1)


def test_source_that_has_no_debug_build_is_checked_by_size(ctx):
    source = "#ifdef __CUDACC_DEBUG__\n#error\n#endif\nstruct Range { float low, high; };"
    assert_checked_by_size_alone(ctx.compile(source + RANGE_KERNEL).kernel("k"))


def test_a_header_edited_since_compiling_gives_no_layout(ctx, tmp_path):
    header = tmp_path / "range.h"
    header.write_text("struct Range { float low, high; };")
    module = ctx.compile(f'#include "range.h"\n{RANGE_KERNEL}', options=[f"-I{tmp_path}"])
    header.write_text("struct Range { float high, low; };")
    assert_checked_by_size_alone(module.kernel("k"))


def test_a_header_saved_while_compiling_gives_no_layout(ctx, tmp_path, monkeypatch):
    header, real = tmp_path / "range.h", nvrtc.run
    header.write_text("struct Range { float low, high; };")

    def run_then_save(unit, names=()):
        output = real(unit, names)
        header.write_text("struct Range { float high, low; };")
        return output

    monkeypatch.setattr(nvrtc, "run", run_then_save)
    module = ctx.compile(f'#include "range.h"\n{RANGE_KERNEL}', options=[f"-I{tmp_path}"])
    assert_checked_by_size_alone(module.kernel("k"))
