"""`--gpu-as` on a real GPU: each library sees the card, and its code for that card really runs."""

import shutil
import textwrap
from importlib.util import find_spec

import pytest
from triton_matmul import MATMUL

from launchlib.capability.report import read_report
from pytest_gpulaunch import requires_compute_capability, requires_gpu

pytestmark = [requires_compute_capability("9.0"), requires_gpu(shared_memory="163 KiB")]

PRELUDE = """
import pytest

@pytest.fixture
def arch(gpu_info):
    return int(str(gpu_info.compute_capability).replace(".", "")) * 10

SOURCE = '''
extern "C" __global__ void tell(int* x) {
#ifdef __CUDA_ARCH__
    *x = __CUDA_ARCH__;
#endif
}
'''
"""
KERNELS = """
CAPABILITY = torch.cuda.get_device_capability()

LARGE = triton.Config({"BM": 128, "BN": 256, "BK": 64}, num_stages=4, num_warps=8)
SMALL = triton.Config({"BM": 32, "BN": 32, "BK": 32})

def matmul(kernel, dtype=torch.float16, **options):
    a = torch.randint(-2, 3, (512, 512), device="cuda").float()
    c = torch.empty_like(a)
    grid = lambda meta: (512 // meta["BM"], 512 // meta["BN"])
    built = kernel[grid](a.to(dtype), a.to(dtype), c, 512, **options)
    assert torch.equal(c, a @ a)  # Small whole numbers are exact in every type.
    return built
"""


@pytest.fixture
def run(pytester, monkeypatch):
    """Returns each test's outcomes, in the order of the cards."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("COLUMNS", "200")
    for name in ("TRITON_CACHE", "CUPY_CACHE", "TORCHINDUCTOR_CACHE", "TORCH_EXTENSIONS"):
        monkeypatch.setenv(f"{name}_DIR", str(pytester.path / name.lower()))

    def run(library, source, *args):
        if library and not find_spec(library):
            pytest.skip(f"needs {library}")
        pytester.makepyfile(kernels=MATMUL + KERNELS, test_it=PRELUDE + textwrap.dedent(source))
        common = ("-pgpulaunch", "-ogpu_paths=test_it.py", "--gpu-report=out.json", "test_it.py")
        run.output = pytester.runpytest_subprocess(*common, *args).stdout.str()
        outcomes = {}
        for each in read_report(pytester.path / "out.json").tests:
            outcomes.setdefault(each.nodeid.partition("::test_")[2], []).append(each.outcome)
        return outcomes

    return run


def all_passed(outcomes, tests, cards):
    return list(outcomes.values()) == [["passed"] * cards] * tests


def test_launchlib_with_the_guard_and_recovery(run):
    source = """
        import launchlib as ll

        def test_overrun(cuda_context):
            x = cuda_context.zeros(4, "i4")
            kernel = cuda_context.compile("__global__ void k(int* x) { x[4] = 1; }").kernel("k")
            ll.launch(kernel, x, grid=1, block=1)
            cuda_context.synchronize()

        def test_arch(cuda_context, arch):
            linked = [
                "__device__ int f(); __global__ void tell(int* x) { *x = f(); }",
                "__device__ int f() { return __CUDA_ARCH__; }",
            ]
            for source in (SOURCE, linked):
                x = cuda_context.zeros(1, "i4")
                ll.launch(cuda_context.compile(source).kernel("tell"), x, grid=1, block=1)
                assert x.to_numpy()[0] == arch

        def test_shared_memory(cuda_context):
            kernel, x = cuda_context.compile(SOURCE).kernel("tell"), cuda_context.zeros(1, "i4")
            ll.launch(kernel, x, grid=1, block=1, shared_mem_bytes=101_376)
    """
    assert run(None, source, "--gpu-as=t4,l4", "--gpu-guard") == {
        "overrun": ["failed", "failed"],
        "arch": ["passed", "passed"],
        "shared_memory": ["failed", "passed"],
    }


def test_triton(run, pytester):
    source = """
        from kernels import *

        def test_large(): matmul(matmul_kernel, **LARGE.all_kwargs())
        def test_fp8(): matmul(matmul_kernel, torch.float8_e4m3fn, **SMALL.all_kwargs())

        def test_target(gpu_info, arch):
            assert CAPABILITY == divmod(arch // 10, 10)
            built = matmul(matmul_kernel, **SMALL.all_kwargs())
            assert f".target sm_{arch // 10}" in built.asm["ptx"]

        def test_tuned(gpu_info):
            tuned = triton.autotune([LARGE, SMALL], key=["N"], cache_results=True)(matmul_kernel)
            matmul(tuned)
            dropped = tuned.configs_timings[LARGE][0] == float("inf")
            assert dropped == (gpu_info.name == "NVIDIA L4")

        def test_fault_at_the_end():
            a = torch.ones(1, device="cuda", dtype=torch.half)
            matmul_kernel[1, 1](a, a, a, 4096, **SMALL.all_kwargs())
    """
    pytester.makeconftest("import kernels")
    assert run("triton", source, "--gpu-as=a100,l4", "--gpu-guard") == {
        "large": ["passed", "failed"],
        "fp8": ["failed", "passed"],
        "target": ["passed", "passed"],
        "tuned": ["passed", "passed"],
        "fault_at_the_end": ["failed", "failed"],
    }
    assert "shared memory, Required: 147456, Hardware limit: 101376" in run.output
    assert "type fp8e4nv not supported in this architecture" in run.output


def test_an_autotuners_choice_stays_with_its_card(run, pytester):
    source = """
        from kernels import *

        def test_tuned():
            configs = [SMALL, triton.Config(SMALL.kwargs, num_warps=2)]
            matmul(triton.autotune(configs, key=["N"], cache_results=True)(matmul_kernel))
    """
    assert all_passed(run("triton", source, "--gpu-as=l4,rtx4090"), tests=1, cards=2)
    assert len([*pytester.path.rglob("*.autotune.json")]) == 2


@pytest.mark.parametrize("flag", ["--gpu", "--gpu-guard"])
def test_torch(run, flag):
    source = """
        import torch

        def test_description(gpu_info):
            properties = torch.cuda.get_device_properties(0)
            assert torch.cuda.get_device_name() == "NVIDIA T4"
            assert torch.cuda.get_device_capability() == (7, 5)
            assert properties.multi_processor_count == 40
            assert properties.shared_memory_per_block_optin == 65_536
            assert properties.total_memory == torch.cuda.mem_get_info()[1] == gpu_info.total_memory
            assert properties.L2_cache_size > 0
            assert not torch.cuda.is_bf16_supported(including_emulation=False)

        def test_memory():
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty(15 << 30, dtype=torch.uint8, device="cuda")
            assert torch.cuda.get_per_process_memory_fraction() == 1
            torch.cuda.set_per_process_memory_fraction(0.1)
            with pytest.raises(torch.OutOfMemoryError):
                torch.empty(2 << 30, dtype=torch.uint8, device="cuda")
            torch.cuda.set_per_process_memory_fraction(1.0)

        def test_prebuilt():
            x = torch.ones(1, 1, 64, 64, device="cuda", dtype=torch.half)
            assert (x @ x).sum(dtype=torch.float) == 64**3
            torch.testing.assert_close(torch.nn.functional.scaled_dot_product_attention(x, x, x), x)

        def test_compiled_on_the_fly():
            x = torch.zeros(1, dtype=torch.int, device="cuda")
            assert torch.special.i0e(x.double()) == 1
            torch.cuda._compile_kernel(SOURCE, "tell")((1, 1, 1), (1, 1, 1), [x])
            assert x.item() > 0
    """
    assert all_passed(run("torch", source, "--gpu-as=t4", flag), tests=4, cards=1)


def test_torch_compile(run, pytester, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "2")
    source = """
        import torch
        from torch._inductor.async_compile import AsyncCompile

        def test_compiled(gpu_info):
            AsyncCompile.wait_pool_ready()  # Its processes know nothing of the card.

            @torch.compile(fullgraph=True)
            def scaled(x):
                return x.softmax(-1) * torch.cuda.get_device_properties(0).multi_processor_count

            x = torch.randn(8, 64, device="cuda")
            torch.testing.assert_close(scaled(x), x.softmax(-1) * 58)
    """
    assert all_passed(run("triton", source, "--gpu-as=l4"), tests=1, cards=1)
    (folder,) = (each for each in (pytester.path / "torchinductor_cache").iterdir())
    assert "nvidia-l4" in folder.name
    built = [each.read_text() for each in pytester.path.rglob("*.ptx")]
    assert built
    assert all(".target sm_89" in each for each in built)


@pytest.mark.skipif(not (shutil.which("ninja") and shutil.which("nvcc")), reason="needs nvcc")
def test_a_torch_extension_is_built_for_each_card(run, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    source = """
        import ctypes, torch, torch.utils.cpp_extension as extensions

        def test_arch(arch):
            code = SOURCE + 'extern "C" void run(int* x) { tell<<<1, 1>>>(x); }'
            path = extensions.load_inline(
                "tell", "", code, is_python_module=False, no_implicit_headers=True
            )
            x = torch.zeros(1, dtype=torch.int, device="cuda")
            ctypes.CDLL(path).run(ctypes.c_void_p(x.data_ptr()))
            assert x.item() == arch
    """
    assert all_passed(run("torch", source, "--gpu-as=t4,l4"), tests=1, cards=2)


def test_cupy(run):
    source = """
        import cupy

        def test_description(gpu_info, arch):
            device, runtime = cupy.cuda.Device(), cupy.cuda.runtime
            count = gpu_info.attributes["MULTIPROCESSOR_COUNT"]
            assert device.compute_capability == str(arch // 10)
            assert cupy.cuda.device.get_compute_capability() == str(arch // 10)
            assert device.attributes["MultiProcessorCount"] == count
            assert runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, 0) == count
            assert runtime.getDeviceProperties(0)["name"].decode() == gpu_info.name
            assert device.mem_info[1] == runtime.memGetInfo()[1] == gpu_info.total_memory

        def test_arch(arch):
            x = cupy.zeros(1, "i4")
            cupy.RawKernel(SOURCE, "tell")((1,), (1,), (x,))
            assert x.item() == arch

        def test_limits(gpu_info):
            kernel = cupy.RawKernel(SOURCE, "tell")
            most = gpu_info.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
            kernel.max_dynamic_shared_size_bytes = most
            assert kernel.max_dynamic_shared_size_bytes == most
            with pytest.raises(cupy.cuda.driver.CUDADriverError):
                kernel.max_dynamic_shared_size_bytes = most + 1
            with pytest.raises(MemoryError):
                cupy.empty(gpu_info.total_memory + 1, "u1")

        def test_its_own_kernels():
            x = cupy.arange(64, dtype="f4")
            assert cupy.sort(-x)[0] == -63 and (x * 2).sum() == 4032 and x @ x == 85344
    """
    assert all_passed(run("cupy", source, "--gpu-as=t4,l4", "--gpu-guard"), tests=4, cards=2)
