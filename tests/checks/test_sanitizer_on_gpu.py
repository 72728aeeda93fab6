"""compute-sanitizer under torch and CuPy, with nothing set by hand."""

import subprocess
from importlib.util import find_spec

import pytest

from launchlib.compiler import nvcc
from launchlib.compiler.unit import NoCompilerError
from launchlib.harness.sanitizer import find_sanitizer
from pytest_gpulaunch import requires_gpu

pytestmark = [
    requires_gpu,
    pytest.mark.skipif(not find_sanitizer(), reason="needs compute-sanitizer"),
]

TORCH = """
import torch, triton, triton.language as tl
@triton.jit
def read_at(x, i, out): tl.store(out, tl.load(x + i))
def ones(n): return torch.ones(n, device="cuda")

def test_graphs_and_statistics():
    x, graph = ones(1000), torch.cuda.CUDAGraph()
    assert torch.cuda.memory_allocated() == 4096
    with torch.cuda.graph(graph): y = x + 1
    graph.replay()
    assert y.sum() == 2000
    with pytest.raises(torch.OutOfMemoryError): ones(2**40)
def test_bad_read(): x, out = ones(1001), ones(1); read_at[1,](x, 1001, out); out.cpu()
"""
CUPY = """
import cupy
WRITE = cupy.RawKernel('extern "C" __global__ void put(float* x, int i) { x[i] = 1; }', "put")
def test_sound():
    dropped, x = cupy.empty(3), cupy.ones(2**24, "f4")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        for _ in range(3): (x + 1) * 2  # Each is freed while its kernel is running.
        WRITE((1,), (1,), (cupy.empty(1001, "f4"), np.int32(1000)))
        stream.begin_capture()
        WRITE((1,), (1,), (x, np.int32(0)))
        del dropped
        stream.end_capture().launch()
        stream.synchronize()
def test_bad_write(): WRITE((1,), (1,), (cupy.empty(1001, "f4"), np.int32(1001)))
"""


@pytest.mark.parametrize(
    ("package", "source", "finding"),
    [("triton", TORCH, "Invalid __global__ read"), ("cupy", CUPY, "Invalid __global__ write")],
    ids=["torch", "CuPy"],
)
def test_memcheck_sees_inside_pools(pytester, run_with, package, source, finding):
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    run = run_with(pytester.runpytest_subprocess, source, "--gpu-sanitize=memcheck")
    run.assert_only_bad_tests_fail()
    (text,) = map(run.text, run.failures)
    assert finding in text
    assert "of size 4,004 bytes" in text.replace("4004", "4,004")
    assert "Host Frame" not in text
    assert ".so" not in text
    run.result.stdout.fnmatch_lines(["--gpu-sanitize watched 2 tests, with these allocations*"])


LOCAL_ARRAY = """
import weakref
made = []
def test_first(cuda_context):
    array = cuda_context.zeros(4, "f4")
    made.append(weakref.ref(array))
    assert not array.to_numpy().any()
def test_second(): assert made[0]() is None
"""


@pytest.mark.parametrize("flags", [(), ("--gpu-leaks",)], ids=["alone", "leaks"])
def test_the_tool_keeps_no_finished_tests_arrays(pytester, run_with, flags):
    run = run_with(pytester.runpytest_subprocess, LOCAL_ARRAY, "--gpu-sanitize=memcheck", *flags)
    run.result.assert_outcomes(passed=2)


EXTENSION = """
__global__ void nothing() {}
extern "C" int start(int threads, int checks) {
    nothing<<<1, threads>>>();
    return checks ? cudaGetLastError() : 0;
}
"""
CALLS = """
import ctypes
start = ctypes.CDLL("./extension.so").start
def test_sound(cuda_context): assert start(32, 1) == 0
def test_refused_and_checked(cuda_context): assert start(2048, 1) != 0
def test_bad_refused(cuda_context): start(2048, 0)
"""


def test_a_refused_launch_is_a_finding_if_nothing_checked(pytester, run_with):
    try:
        build = [nvcc.executable(), "-shared", "-Xcompiler=-fPIC", "-arch=native"]
    except NoCompilerError:
        pytest.skip("needs nvcc")
    source = pytester.makefile(".cu", extension=EXTENSION)
    subprocess.run([*build, "-o", source.with_suffix(".so"), source], check=True)
    run = run_with(pytester.runpytest_subprocess, CALLS, "--gpu-sanitize=memcheck")
    run.assert_only_bad_tests_fail()
    (text,) = map(run.text, run.failures)
    assert "in extension.so was refused, and nothing checked" in text
