import dataclasses

import pytest
from kernels import SAXPY

import launchlib as ll
from launchlib.compiler import nvrtc
from launchlib.compiler.targets import default_target

SIGNATURE = "saxpy(float, const float*, const float*, float*, int)"
COMMENTED = "// größe: 大きさ\n" + SAXPY + "// the end \\"


@pytest.mark.parametrize(
    "data",
    [
        COMMENTED.encode(),
        COMMENTED.encode("utf-8-sig"),
        COMMENTED.replace("\n", "\r\n").encode(),
        COMMENTED.replace("\n", "\r").encode(),
        COMMENTED.replace("\n", "\r", 1).encode(),
        COMMENTED.encode("cp1252", errors="replace"),
    ],
    ids=["utf-8", "bom", "crlf", "cr", "mixed", "cp1252"],
)
def test_source_as_people_save_it(ctx, tmp_path, data):
    path = tmp_path / "mön 'k'.cu"
    path.write_bytes(data)
    for source in (path, data.decode(errors="surrogateescape")):
        assert str(ctx.compile(source).kernel("saxpy").signature) == SIGNATURE


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
def test_an_error_has_the_users_file_and_line(ctx, tmp_path, end):
    path = tmp_path / "broken.cu"
    path.write_bytes(b"\xef\xbb\xbf" + 2 * end + b"__global__ void k() { nope(); }")
    with pytest.raises(ll.CompileError, match="did not compile for sm_90a") as caught:
        ctx.compile(path)
    assert 'broken.cu(3): error: identifier "nope" is undefined' in caught.value.log


def test_warnings_are_kept(ctx):
    assert "never referenced" in ctx.compile("__global__ void k() { int unused; }").log


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        ("#include <vector>", {"compiler": "nvrtc"}, "(?s)-I.*few standard headers.*'nvcc'"),
        (SAXPY, {"compiler": "clang"}, "compiler is 'clang'. Pass 'auto', 'nvrtc' or 'nvcc'"),
        ([], {}, "list of sources is empty"),
        ([SAXPY, None], {}, "must be CUDA C"),
        ("kernels/saxpy.cu", {}, r"Pass Path\('kernels/saxpy.cu'\)"),
        (b"\x7fELF", {}, r"ctx.load\(\)"),
        (SAXPY.encode("utf-16").decode("latin-1"), {}, "UTF-8"),
        (SAXPY, {"options": ["--nope"]}, "--nope"),
        (SAXPY, {"options": ["-arch=sm_90"]}, "Pass arch= instead"),
        (SAXPY, {"options": [4]}, "must be a str"),
        (SAXPY, {"options": "-DA='"}, "No closing quotation"),
        (SAXPY, {"options": None}, "options is None"),
        (SAXPY, {"instantiate": None}, "instantiate is None"),
        (SAXPY, {"instantiate": ["nope<int>"]}, '"nope" is undefined'),
        (SAXPY, {"arch": "hopper"}, "not a compiler target"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and value.isprintable() else "",
)
def test_bad_input(ctx, source, keywords, message):
    with pytest.raises(ll.CompileError, match=message):
        ctx.compile(source, **keywords)


def test_a_missing_file(ctx, tmp_path):
    with pytest.raises(ll.CompileError, match=r"cannot read .*gone\.cu"):
        ctx.compile(tmp_path / "gone.cu")


@pytest.mark.parametrize(
    "options",
    [["-DREAL=short", "-G"], "-DREAL=short -std=c++11", ["-D", "REAL=short", "-rdc=true"]],
)
def test_options_reach_the_signature_too(ctx, options):
    module = ctx.compile("__global__ void k(REAL) {}", options=options)
    assert str(module.kernel("k").signature) == "k(short)"


def test_a_header_is_read_when_it_is_compiled(ctx, tmp_path):
    header, modules = tmp_path / "real.h", []
    for real in ("float", "int"):
        header.write_text(f"typedef {real} real;")
        source = "#include <real.h>\n__global__ void k(real) {}"
        modules.append(ctx.compile(source, options=[f"-I{tmp_path}"]))
    header.unlink()
    assert [str(each.kernel("k").signature) for each in modules] == ["k(float)", "k(int)"]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\r"), ("utf-8-sig", "\r\n")])
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ('#include "lib/k.cuh"\n#include <lib/../lib/k.cuh>', []),
        ("#include <k.cuh>", ["-I", "{}/lib"]),
        ("", ["--pre-include=lib/k.cuh"]),
    ],
)
def test_headers_as_people_save_them(ctx, tmp_path, encoding, end, source, options):
    (tmp_path / "lib").mkdir()
    kernel = '// k\n#pragma once\n#include "clean.h"\n__global__ void k(real) { int unused; }'
    (tmp_path / "lib/k.cuh").write_text(kernel, encoding, newline=end)
    (tmp_path / "lib/clean.h").write_text('#include "real.h"')
    (tmp_path / "lib/real.h").write_text("// größe\ntypedef short real;", encoding, newline=end)
    (tmp_path / "main.cu").write_text(source)
    module = ctx.compile(tmp_path / "main.cu", options=[each.format(tmp_path) for each in options])
    assert str(module.kernel("k").signature) == "k(short)"
    assert f"{tmp_path}/lib/k.cuh(4): warning" in module.log


def test_one_name_for_two_headers_is_never_the_wrong_one(ctx, tmp_path):
    for folder, end in [("a", "\n"), ("b", "\r")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "all.h").write_text('#include "own.h"')
        (tmp_path / folder / "own.h").write_text(f"// {folder}\nstruct {folder};", newline=end)
    with pytest.raises(ll.CompileError, match=r"b/own\.h has .* CR line ends.*Save it"):
        ctx.compile(
            "#include <a/all.h>\n#include <b/all.h>", options=[f"-I{tmp_path}"], compiler="nvrtc"
        )


def test_a_byte_order_mark_behind_a_macro_is_explained(ctx, tmp_path):
    (tmp_path / "saxpy.cuh").write_text(SAXPY, "utf-8-sig")
    with pytest.raises(ll.CompileError, match=r"(?s)saxpy\.cuh\(1\).*byte-order mark. Save it"):
        ctx.compile(
            '#define H "saxpy.cuh"\n#include H', options=[f"-I{tmp_path}"], compiler="nvrtc"
        )


def test_a_file_finds_the_headers_beside_it(ctx, tmp_path):
    (tmp_path / "saxpy.cuh").write_text(SAXPY)
    (tmp_path / "main.cu").write_text('#include "saxpy.cuh"')
    assert str(ctx.compile(tmp_path / "main.cu").kernel("saxpy").signature) == SIGNATURE


@pytest.mark.parametrize(("profile", "arch"), [("t4", "sm_75"), ("h100", "sm_90a")])
def test_the_default_target_is_the_most_specific(profile, arch):
    assert ll.Context.dry_run(profile).compile(SAXPY).arch == arch


def test_a_target_that_the_device_cannot_run(ctx):
    with pytest.raises(ll.FeatureNotSupportedError, match=r"arch is sm_80; .*H100.* is 9\.0"):
        ctx.compile(SAXPY, arch="sm_80")


def test_thor_is_targeted_by_its_old_name_too(ctx):
    thor = dataclasses.replace(ctx.device, compute_capability=ll.ComputeCapability(11, 0))
    module = ll.Context.dry_run(thor).compile(SAXPY, arch="sm_101a")
    assert module.arch == ("sm_110a" if nvrtc.version() >= (13, 0) else "sm_101a")


def test_a_device_newer_than_the_compiler(ctx):
    future = dataclasses.replace(ctx.device, compute_capability=ll.ComputeCapability(20, 0))
    target = default_target(future, nvrtc)
    assert (target.virtual, target.capability) == (True, max(nvrtc.supported_architectures()))
    with pytest.raises(ll.FeatureNotSupportedError, match="Install a newer NVRTC"):
        ll.Context.dry_run(future).compile(SAXPY)


def test_a_kernel_with_a_jump_table_is_not_taken_for_damaged():
    source = """
    __global__ void k(int* x, int n) {
        switch (n) {
        case 1: x[1]++; break;
        case 2: x[5] *= 3; break;
        case 3: x[9] ^= x[2]; break;
        case 4: __syncthreads(); break;
        case 5: atomicAdd(x, 2);
        }
    }"""
    with ll.Context.dry_run("h100") as ctx:
        assert str(ctx.compile(source).kernel("k").signature) == "k(int*, int)"
