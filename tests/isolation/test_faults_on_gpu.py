"""Whole runs on a real GPU, with kernels that really fault. Each ends by itself."""

import importlib.util
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from launchlib.harness.sanitizer import find_sanitizer
from pytest_gpulaunch import requires_gpu

pytestmark = requires_gpu

KERNELS = r'''
import ctypes
import numpy as np
import pytest
import launchlib as ll
from pytest_gpulaunch import expects_device_fault, requires_gpu

SOURCE = """extern "C" {
__global__ void add_one(float* x) { x[threadIdx.x] += 1; }
__global__ void illegal_address(float* x) { x[(1ull << 38) + threadIdx.x] = 1; }
__global__ void device_assert(float* x) { assert(x[0] == 42); }
__global__ void trap(float* x) { __trap(); }
__global__ void misaligned(float* x) { *(volatile float*)((char*)x + 1 + (int)x[8]) = 1; }
__global__ void long_kernel(float* x) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < 8000000000ull);
}
__global__ void race(float* x) {
    __shared__ volatile float shared[64];
    shared[threadIdx.x] = x[threadIdx.x];
    x[threadIdx.x] = shared[63 - threadIdx.x];
}
__global__ void wrong_mask(float* x) {
    unsigned mask = __ballot_sync(~0u, threadIdx.x % 32 < 16);
    if (threadIdx.x % 32 <= 16) {
        x[threadIdx.x] = 1;
        __syncwarp(mask);
    }
}
__global__ void overrun(float* x) { x[threadIdx.x + 1] = 1; }
}"""

@pytest.fixture(scope="session")
def module(cuda_context):
    return cuda_context.compile(SOURCE)

KEPT = []

@pytest.fixture
def run(cuda_context, module, stream):
    def launch(name, x=None):
        KEPT.append(cuda_context.zeros(64, "f4") if x is None else x)  # Freeing it would wait.
        ll.launch(module.kernel(name), KEPT[-1], grid=1, block=64, stream=stream)
        return KEPT[-1]
    return launch

def sound(run):
    assert (run("add_one").to_numpy() == 1).all()

def sound_torch():
    import torch
    assert torch.arange(10, device="cuda").sum().item() == 45

def sound_cupy():
    import cupy
    assert (cupy.asarray(np.arange(10)).get() == np.arange(10)).all()
'''
FAULTS = {
    "illegal_address": "CUDA_ERROR_ILLEGAL_ADDRESS",
    "device_assert": "CUDA_ERROR_ASSERT",
    "trap": "The GPU faulted in this test",
    "misaligned": "CUDA_ERROR_MISALIGNED_ADDRESS",
}


@pytest.fixture
def run_suite(pytester, monkeypatch):
    """Returns each test's failure text, or `None` if it passed."""
    for name in ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)

    def run(source, *args):
        pytester.makepyfile(test_it=KERNELS + source)
        options = ["--gpu-strict", "--junitxml=out.xml", "--tb=short", "--durations=4", *args]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", f"--basetemp={pytester.path / 'tmp'}", *options],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=100,
        )
        print(done.stdout[-12000:])
        assert done.returncode == pytest.ExitCode.TESTS_FAILED
        assert "Exception ignored" not in done.stdout
        assert re.search(r" failed, .* in \d.*\n\Z", done.stdout)  # Nothing is printed at exit.
        cases = list(ElementTree.parse(pytester.path / "out.xml").iter("testcase"))
        assert not any(each.findall("skipped") or each.findall("error") for each in cases)
        run.seconds = {each.get("name"): float(each.get("time")) for each in cases}
        return {each.get("name"): each.findtext("failure") for each in cases}

    return run


def failed(results):
    return {name.removeprefix("test_"): text for name, text in results.items() if text}


def needs(*libraries):
    missing = [name for name in libraries if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}")


@needs("torch", "cupy", "xdist")
@pytest.mark.parametrize("args", [[], ["-n2"]], ids=["alone", "xdist"])
def test_six_guilty_tests_among_a_hundred(run_suite, args):
    guilty = [f"def test_{name}(run): run({name!r})" for name in FAULTS]
    guilty.insert(1, "def test_segfault(run): run('add_one'); ctypes.string_at(0)")
    guilty.insert(3, "@requires_gpu(timeout=3)\ndef test_long_kernel(run): run('long_kernel')")
    tests = []
    for n in range(100):
        # Each process that imports torch takes seconds, so only two of the seven do.
        library = "torch" if n % 3 == 0 and not 14 < n <= 84 else "cupy" if n % 3 == 1 else None
        if library:
            tests.append(f"@requires_gpu\ndef test_sound_{n}(): sound_{library}()")
        else:
            tests.append(f"def test_sound_{n}(run): sound(run)")
        if n and n % 14 == 0 and guilty:
            tests.append(guilty.pop(0))
    results = run_suite("\n".join(tests), *args)
    failures = failed(results)
    assert (len(results), set(failures)) == (106, {*FAULTS, "segfault", "long_kernel"})
    for name, words in FAULTS.items():
        assert words in failures[name]
        assert f"  {name}(" in failures[name]
    assert "in test_segfault" in failures["segfault"]
    assert "Timed out after 3 s" in failures["long_kernel"]
    assert run_suite.seconds["test_long_kernel"] < 3 + 2


def test_recovery_from_a_fault_in_this_process(run_suite):
    results = run_suite("""
def test_guilty(run): run("illegal_address")
def test_sound(run): sound(run)
@expects_device_fault
def test_expected(run): run("trap")
def test_closed():
    with ll.Context() as context:
        kernel = context.compile(SOURCE).kernel("trap")
        ll.launch(kernel, context.zeros(64, "f4"), grid=1, block=1)
def test_sound_again(run): sound(run)
""")
    assert (len(results), set(failed(results))) == (5, {"guilty", "closed"})


@pytest.fixture
def capturing(cuda_context, stream):
    """Begun behind launchlib's back, so only the driver knows of it."""
    from cuda.bindings import driver

    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    assert driver.cuStreamBeginCapture(stream.handle, mode) == (0,)
    yield
    status, graph = driver.cuStreamEndCapture(stream.handle)
    assert status == 0
    driver.cuGraphDestroy(graph)


def test_a_capture_that_spans_phases_is_left_alone(capturing, stream):
    from cuda.bindings import driver

    active = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
    assert driver.cuStreamIsCapturing(stream.handle) == (0, active)


@needs("jax")
def test_a_run_that_has_used_jax_ends_cleanly(run_suite, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    results = run_suite("""
def test_guilty(run):
    import jax
    KEPT.append(jax.jit(lambda x: x * 2)(jax.numpy.ones(8)).block_until_ready())
    run("trap")
def test_sound(run): sound(run)
""")
    assert (len(results), set(failed(results))) == (2, {"guilty"})


@needs("torch")
def test_a_suite_with_torch_alone(run_suite):
    results = run_suite(
        """
import torch
@pytest.fixture
def capturing():
    graph, x = torch.cuda.CUDAGraph(), torch.zeros(4, device="cuda")
    with torch.cuda.graph(graph):
        yield x
    graph.replay()
    assert x.tolist() == [1] * 4
@requires_gpu
def test_capture_stays_open_between_phases(capturing): capturing.add_(1)
def test_guilty():
    KEPT.extend(torch.ones(64, 64, device="cuda") for _ in range(40))
    KEPT.extend([KEPT[-1] @ KEPT[-2], torch.ones(64, pin_memory=True)])
    KEPT[-3].record_stream(torch.cuda.Stream())
    KEPT.extend([torch.cuda.Stream(), torch.cuda.Event(), torch.zeros(4, device="cuda")])
    KEPT[-2].record()
    KEPT[-1][torch.tensor([9], device="cuda")]
@requires_gpu
def test_sound(): sound_torch()
""",
        "-Werror::pytest.PytestWarning",
    )
    assert (len(results), set(failed(results))) == (3, {"guilty"})
    assert "CUDA_ERROR_ASSERT" in results["test_guilty"]


@needs("cupy")
def test_a_suite_with_cupy_alone(run_suite):
    results = run_suite(
        """
import cupy
pytestmark = requires_gpu
def test_many_handles():
    for n in range(40):
        KEPT.append(cupy.RawKernel(f'extern "C" __global__ void k{n}() {{}}', f"k{n}"))
        KEPT[-1]((1,), (1,), ())
        KEPT.extend([cupy.cuda.Stream(), cupy.cuda.Event(), cupy.empty(2**20)])
    del KEPT[::8]  # These modules are now in CuPy's cache alone.
    assert (cupy.arange(3) * 2).sum() == 6
def test_guilty():
    KEPT.extend([cupy.cuda.Stream(), cupy.cuda.Event(), cupy.asarray(np.zeros(64, "f4"))])
    KEPT.append(cupy.RawKernel(SOURCE, "illegal_address"))
    KEPT[-1]((1,), (1,), (KEPT[-2],))
def test_sound(): sound_cupy()
""",
        "-Werror::pytest.PytestWarning",
    )
    assert (len(results), set(failed(results))) == (3, {"guilty"})
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in results["test_guilty"]


@pytest.mark.parametrize(
    ("tool", "body", "headline", "source_line"),
    [
        ("racecheck", "run('race')", "Race reported", "shared[threadIdx.x] = x[threadIdx.x];"),
        ("memcheck", "run('overrun')", "Invalid __global__ write", "x[threadIdx.x + 1] = 1;"),
        ("initcheck", "run('add_one', cuda_context.empty(64, 'f4'))", "Uninitialized", "+= 1;"),
        ("synccheck", "run('wrong_mask')", "Barrier error", "__syncwarp(mask);"),
    ],
    ids=["racecheck", "memcheck", "initcheck", "synccheck"],
)
def test_a_sanitizer_pins_its_finding_on_the_test(run_suite, tool, body, headline, source_line):
    if not find_sanitizer():
        pytest.skip("needs compute-sanitizer")
    results = run_suite(
        f"""
def test_before(run): sound(run)
def test_guilty(run, cuda_context): {body}
@pytest.mark.parametrize("n", range(3))
def test_after(run, n): sound(run)
""",
        f"--gpu-sanitize={tool}",
    )
    assert (len(results), set(failed(results))) == (5, {"guilty"})
    text = results["test_guilty"]
    assert "compute-sanitizer found errors in this test:" in text
    assert headline in text
    assert re.search(rf"source\.cu:\d+.*\n +> .*{re.escape(source_line)}", text)


def test_a_reset_is_recovered_from(run_suite):
    results = run_suite("""
from cuda.bindings import driver
def test_resets(run): sound(run); driver.cuDevicePrimaryCtxReset(0)
def test_resets_and_fails(run): sound(run); driver.cuDevicePrimaryCtxReset(0); assert False
def test_after(run): sound(run)
""")
    assert (len(results), set(failed(results))) == (3, {"resets_and_fails"})


@needs("torch")
@pytest.mark.parametrize("start", ["pass", "torch.cuda.is_available()"])
def test_forked_children_use_the_gpu_and_name_their_kernels(run_suite, start):
    results = run_suite(f"""
import os, time, torch
IMPORTED_IN = os.getpid()
time.sleep(0.3)
import wave
{start}
@pytest.mark.parametrize("n", range(3))
def test_guilty(run, n): sound_torch(); run("illegal_address")
def test_sound(run):
    sound(run), sound_torch()
    assert (np.ones((512, 512)) @ np.ones((512, 512))).sum() == torch.ones(512**2).sum() * 512
    assert IMPORTED_IN != os.getpid()
""")
    assert (len(results), len(failed(results)), results["test_sound"]) == (4, 3, None)
    assert all("Faulting kernel: illegal_address" in text for text in failed(results).values())
