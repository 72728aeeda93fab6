"""`signature=`, and what is checked for each kind of image without one."""

import contextlib
import enum

import images
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels import SAXPY

import launchlib as ll

PARAMS = ll.LaunchParams(1, 32)
PLAIN = "float a, const float* x, const float* y, float* out, int n"
SOURCE = (
    SAXPY
    + """
struct pair { float a, b; };
enum Mode { FAST };
extern "C" __global__ void own(pair p, const pair* many, Mode mode) {}
extern "C" __global__ void wide(long long n) {}
"""
)


@pytest.fixture(scope="module")
def modules(ctx):
    return {
        "source": ctx.compile(SOURCE),
        "ptx": ctx.load(images.old_ptx(SOURCE)),
        "cubin": ctx.load(images.cubin(SOURCE, "sm_90")),
    }


@pytest.fixture(params=["source", "ptx", "cubin"])
def module(request, modules):
    return modules[request.param]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        f"({PLAIN},)",
        f'extern "C" __global__ void __launch_bounds__(128) saxpy({PLAIN}) {{',
        f"void saxpy({PLAIN} = max(1, 2));",
        f"{PLAIN} = (4)",
        "float a, // factor\r\n float const *__restrict__ x, /* in, too */ const float y[],\n"
        "\tfloat * const out, int n",
    ],
)
def test_a_parameter_list_as_people_paste_it(module, text):
    assert str(module.kernel("saxpy", text).signature) == f"saxpy({PLAIN})"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("float a", r"it has 1 parameter, and the kernel is saxpy\("),
        (PLAIN.replace("float a", "double a"), "parameter 1 is .*, not double"),
        (PLAIN.replace("int n", "int* n"), r"parameter 5 is .*, not int\*"),
        (PLAIN.replace("y", "x"), "names 'x' twice"),
        (PLAIN.replace("a, ", "a "), "is not a type followed by a name"),
        (PLAIN.replace("float a", "unsigned float"), "is not a type followed by a name"),
        (PLAIN.replace("int n", "UNSIGNED int n"), "is not a type followed by a name"),
        (PLAIN.replace("float* out", "float (*out)"), "is not a type followed by a name"),
        (["float a"], "give a str"),
    ],
)
def test_a_signature_is_checked_against_the_image(module, text, message):
    with pytest.raises(ll.KernelArgumentError, match=message):
        module.kernel("saxpy", text)


@pytest.mark.parametrize(
    ("kind", "name", "text"),
    [
        ("source", "saxpy", PLAIN.replace("int n", "unsigned n")),
        ("source", "saxpy", PLAIN.replace("const float* x", "float* x")),
        ("source", "saxpy", PLAIN.replace("float* out", "double* out")),
        ("ptx", "saxpy", PLAIN.replace("int n", "float n")),
        ("ptx", "saxpy", PLAIN.replace("float a", "int a")),
        ("ptx", "wide", "int2 n"),
    ],
)
def test_types_of_one_size_are_told_apart_where_the_image_can(modules, kind, name, text):
    with pytest.raises(ll.KernelArgumentError, match="does not fit: parameter"):
        modules[kind].kernel(name, text)


@pytest.mark.parametrize("name", ["flaot", "floot", "Float", "float32", "real"])
def test_an_unknown_name_does_not_become_a_pointer_to_anything(modules, name):
    text = PLAIN.replace("float* out", f"{name}* out")
    with pytest.raises(ll.KernelArgumentError, match=f"'{name}' is not a known type.*struct"):
        modules["cubin"].kernel("saxpy", text)
    assert str(modules["source"].kernel("saxpy", text).signature) == f"saxpy({PLAIN})"


def test_users_own_types(ctx, module):
    text = "struct pair p, const struct pair* many, enum Mode mode"
    run, mode = module.kernel("own", text).bind(PARAMS), enum.Enum("Mode", {"FAST": 0})
    run(np.zeros((), "f4,f4"), ctx.zeros(2, "f4,f4"), mode.FAST)
    with pytest.raises(ll.KernelArgumentError, match="16 bytes and the parameter is 8"):
        run(np.zeros((), "f8,f8"), None, 0)
    with pytest.raises(ll.KernelArgumentError, match=r"\(mode\) is Mode, but got float"):
        run(bytes(8), None, 0.0)


def test_a_declared_pointer_is_checked_like_a_compiled_one(ctx, module):
    with pytest.raises(ll.KernelArgumentError, match=r"argument 2 \(x\) .*float64"):
        module.kernel("saxpy", PLAIN).bind(PARAMS)(2, ctx.zeros(1, "f8"), None, None, 1)


def test_ptx_tells_floats_from_integers(ctx, modules):
    run, x = modules["ptx"].kernel("saxpy").bind(PARAMS), ctx.zeros(1, "f4")
    run(2, x, None, x, 1)
    for n, message in [(1.0, "float 1.0"), (2**32, "to 4,294,967,295"), (x, "DeviceArray")]:
        with pytest.raises(ll.KernelArgumentError, match=f"<32-bit integer>.*{message}"):
            run(2, x, x, x, n)


def test_a_cubin_tells_only_sizes(ctx, modules):
    run, x = modules["cubin"].kernel("saxpy").bind(PARAMS), ctx.zeros(1, "f4")
    run(np.float32(2), x, None, x, np.int32(1))
    for a in (2, 2.0):
        with pytest.raises(ll.KernelArgumentError, match=r"NumPy scalar.*signature="):
            run(a, x, x, x, np.int32(1))
    with pytest.raises(ll.KernelArgumentError, match="8 bytes and the parameter is 4"):
        run(np.float64(2), x, x, x, np.int32(1))


def test_keywords(ctx, modules):
    run = modules["source"].kernel("saxpy", PLAIN).bind(PARAMS)
    run(2.0, None, n=7, out=None, y=None)
    by_keyword = ctx.launches[-1].arguments
    run(2.0, None, None, None, 7)
    assert by_keyword == ctx.launches[-1].arguments
    for keywords, message in [
        ({"outt": None}, "no parameter is named 'outt'. Did you mean 'out'"),
        ({"a": 1.0}, "'a' was given twice"),
        ({"n": 1}, r"argument 4 \(out\) is float\*, but is missing"),
    ]:
        with pytest.raises(ll.KernelArgumentError, match=message):
            run(2.0, None, None, **keywords)
    with pytest.raises(ll.KernelArgumentError, match=r"have no names.*signature="):
        modules["source"].kernel("saxpy").bind(PARAMS)(a=1.0)


_TOKENS = ["int", "long", "const", "struct", "enum", "void", "T", "n", "4", *"*&,()[]<>=;{é"]


@given(tokens=st.lists(st.sampled_from(_TOKENS), max_size=6))
def test_any_text_gives_the_images_sizes_or_a_clear_error(modules, tokens):
    with contextlib.suppress(ll.KernelArgumentError):
        signature = modules["cubin"].kernel("wide", " ".join(tokens)).signature
        assert [each.type.size for each in signature] == [8]


@pytest.mark.parametrize(
    ("parameter", "written"),
    [
        ("B<int>::P a", "int* a"),
        ("typename B<int>::Value a", "int a"),
        ("[[maybe_unused]] int a", "int a"),
        ("void (*a)(int, float)", "void (*)(int, float) a"),
        ("GRID_CONSTANT const B<int> a", "B<int> a"),
        ("const float* RESTRICT a", "const float* a"),
    ],
)
def test_ordinary_cpp_can_be_pasted(ctx, parameter, written):
    source = f"""
    #define GRID_CONSTANT __grid_constant__
    #define RESTRICT __restrict__
    template <class T> struct B {{ using P = T*; using Value = T; }};
    __global__ void k({parameter}, int n) {{}}"""
    signature = ctx.compile(source).kernel("k", f"{parameter}, int n").signature
    assert str(signature) == f"k({written}, int n)"
