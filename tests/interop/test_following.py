"""A dry run of torch and Triton code. One process runs every case, as importing torch is slow."""

import subprocess
import sys
import textwrap

import pytest
from triton_matmul import MATMUL

from launchlib.capability.report import read_report

KERNELS = """
import functools

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TABLE = torch.ones(64, device=DEVICE)

def tile(m, n):
    return triton.Config({"BM": m, "BN": n, "BK": 64}, num_stages=4, num_warps=8)

LARGE, SMALL, INVALID = tile(128, 256), tile(16, 16), tile(17, 16)
tuned = triton.autotune([LARGE, SMALL, INVALID], key=["N"], cache_results=True)(matmul_kernel)
mistuned = triton.autotune([LARGE, tile(128, 256)], key=["N"])(matmul_kernel)

def matmul(kernel=matmul_kernel, config=None):
    a = torch.randn(512, 512, device=DEVICE, dtype=torch.float16)
    kernel[4, 2](a, a, torch.empty_like(a), 512, **(config.all_kwargs() if config else {}))

@triton.jit
def copy_kernel(x, y, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at).to(tl.float32))

def copy(x=TABLE, grid=(1,), block=64, **options):
    y = torch.empty(x.shape, device=x.device)
    copy_kernel[grid](x, y, block, **options)
    return y

class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, block):
        ctx.block = block
        return copy(x)

    @staticmethod
    def backward(ctx, grad):
        return copy(grad.contiguous(), block=ctx.block), None

@torch.library.custom_op("suite::copy", mutates_args=())
def copy_op(x: torch.Tensor, block: int) -> torch.Tensor:
    return copy(x, block=block)

@functools.cache
def config_for_this_card():
    return LARGE if torch.cuda.get_device_capability() == (8, 0) else SMALL

class Platform:
    @classmethod
    @functools.cache
    def is_a100(cls): return torch.cuda.get_device_capability() == (8, 0)

@functools.cache
def config_for_this_platform():
    return LARGE if Platform.is_a100() else SMALL

LIBRARY = torch.library.Library("native", "DEF")
LIBRARY.define("copy(Tensor x) -> Tensor")
LIBRARY.impl("copy", copy, "CUDA")
torch.library.register_fake("native::copy", lambda x: torch.empty_like(x), lib=LIBRARY)

@triton.jit
def descriptor_kernel(x):
    rows = tl.make_tensor_descriptor(x, [8, 8], [8, 1], [8, 8])
    rows.store([0, 0], rows.load([0, 0]) + 1)
"""
CONFTEST = """
import pytest, torch, kernels

HAS_GPU = torch.cuda.is_available()
torch.cuda.memory_allocated()

@pytest.fixture(scope="session")
def device(): return "cuda" if torch.cuda.is_available() else "cpu"

@pytest.fixture(scope="session", autouse=True)
def server(): print("the server starts")

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if torch.cuda.is_available(): torch.cuda.max_memory_allocated()
    return report

def pytest_terminal_summary(terminalreporter):
    if HAS_GPU: terminalreporter.line(f"total: {torch.cuda.mem_get_info()[1]}")
"""
PRELUDE = """
import contextlib, copy as copying, pytest, torch, triton, launchlib as ll
from hypothesis import given, settings, strategies
from kernels import *

def ones(**more):
    return torch.ones(64, device="cuda", **more)

def scale(context, x):
    kernel = context.compile("__global__ void scale(float4* x) {}").kernel("scale")
    ll.launch(kernel, x, grid=1, block=16)

def lengths():
    return torch.tensor([3, 1, 2], device="cuda")

def for_examples(test):
    examples = given(strategies.integers(0, 100))(lambda n: test(n))
    settings(deadline=None, database=None, derandomize=True)(examples)()
"""
# The outcomes for an A100 and for an L4.
BY_CARD = {
    "matmul(config=LARGE)": ("checked", "failed"),
    "copy(ones().to(torch.float8_e4m3fn))": ("failed", "checked"),
    "matmul(mistuned)": ("checked", "failed"),
    "matmul(tuned)": ("checked", "checked"),
    "matmul(config=config_for_this_card())": ("checked", "checked"),
    "Platform.is_a100(); matmul(config=config_for_this_platform())": ("checked", "checked"),
    "copy(block=63 if torch.cuda.mem_get_info()[1] < 30 << 30 else 64)": ("checked", "failed"),
    "try: matmul(config=LARGE)\nexcept Exception as error: pytest.fail(str(error))": (
        "checked",
        "failed",
    ),
    "with contextlib.suppress(triton.OutOfResources): matmul(config=LARGE)": ("checked", "checked"),
    "try: matmul(config=LARGE)\nexcept Exception: assert torch.cuda.memory_allocated()": (
        "checked",
        "checked",
    ),
    "copy(block=63 if 'L4' in torch.cuda.get_device_name() else 64)": ("checked", "failed"),
    "copy(grid=(1, 1130 * torch.cuda.get_device_properties(0).multi_processor_count - 5))": (
        "failed",
        "checked",
    ),
}
FAILED = [
    "copy(block=63)",
    "copy(grid=(1, 65536))",
    "copy(num_warps=64)",
    "copy(num_ctas=2)",
    "copy(grid=(100_000,), launch_cooperative_grid=True)",
    "try: copy(block=63)\nexcept Exception: raise AssertionError('no')",
    "try: copy(block=63)\nexcept Exception: assert False",
    "for_examples(lambda n: copy(block=63 if n < 5 else 64).sum().item())",
    "for_examples(lambda n: copy(block=63) if n < 5 else copy(grid=(1, 65536)))",
    "copy_op(ones(), 63)",
    "Copy.apply(ones(requires_grad=True), 63).sum().backward()",
    "try: copy(block=63)\nfinally: ones().sum().item()",
    "scale(cuda_context, ones().half())",
    "scale(cuda_context, ones()[1:])",
    "scale(cuda_context, ones()[::2])",
]
# Each is followed to its end, where a launch that cannot compile shows that it got there.
FOLLOWED = [
    "x = torch.ones(64).cuda(); assert x.is_cuda and x.device == torch.device('cuda:0')",
    "assert torch.ones(64).to('cuda', torch.half)[3:].contiguous().shape == (61,)",
    "assert torch.tensor([1, 2], device=0).is_cuda and ones().new_tensor([1]).is_cuda",
    "assert torch.ones(1).to(ones()).is_cuda and not torch.empty(1, device='meta').is_cuda",
    "assert torch.ones(3).sum().item() == 3",
    "x = ones(); x[2:4] = 0; x[torch.tensor([1])] += 1; x.resize_(128); print(x)",
    "layer = copying.deepcopy(torch.nn.Linear(64, 64).to('cuda'))\n"
    "Copy.apply(layer(ones()), 64).sum().backward(); assert layer.weight.grad.is_cuda",
    "with torch.device('cuda'): assert torch.nn.Linear(2, 2).weight.is_cuda",
    "torch.set_default_device('cuda')\n"
    "try: assert torch.ones(1).is_cuda\nfinally: torch.set_default_device(None)",
    "with torch.cuda.device(ones().device): torch.cuda.set_device(0); torch.cuda.synchronize()",
    "torch.manual_seed(0); copy(grid=(0,)); copy(grid=lambda meta: (meta['BLOCK'],))",
    "with pytest.raises(RuntimeError): copy(grid=(1, 65536))",
    "assert copy_kernel[1,](ones(), ones(), 64).n_regs > 0",
    "scale(cuda_context, ones()[4:])",
    "x = torch.arange(8, device='cuda'); x[2:4] = -1; x[torch.tensor([7])] = -1; copy(x + 1)\n"
    "assert (x != -1).sum().item() == 5 and x[1:3].tolist() == [1, -1]",
    "assert int(torch.tensor([3, 4]).to('cuda').cumsum(0)[-1]) == 7 == torch.tensor(7).cuda()",
    "x = lengths(); assert x.sort().indices.tolist() == [1, 2, 0] and x.max(0).values == 3",
    "x = lengths(); assert torch.equal(x, x) and x.to('cpu').tolist() == [3, 1, 2]",
    "x = lengths(); assert x[x > 1].is_cuda and x[x > 1].tolist() == [3, 2]",
    "x = lengths(); assert len(x.repeat_interleave(x)) == 6 and x.nonzero().shape == (3, 1)",
    "assert torch.zeros(lengths().max(), device='cuda').shape == (3,)",
    "assert torch.ones(2, 8, 4, 4).cuda(memory_format=torch.channels_last).stride(1) == 1",
    "x = torch.ones(2, 8, 4, 4, device='cuda'); conv = torch.nn.Conv2d(8, 8, 3).cuda()\n"
    "assert conv(x).is_contiguous() and conv(x[0, :, :, :]).is_contiguous()\n"
    "assert conv(x.to(memory_format=torch.channels_last)).stride(1) == 1\n"
    "y = conv.to(memory_format=torch.channels_last)(x.requires_grad_())\n"
    "assert y.stride(1) == torch.autograd.grad(y.sum(), x)[0].stride(1) == 1",
    "torch.cuda.reset_max_memory_allocated(); assert torch.cuda.max_memory_allocated() == 0",
    "copy(grid=(32,), launch_cooperative_grid=True)",
    "torch.ops.native.copy(ones())",
]
# Each is `checked`, but says what it went past.
LEFT_OUT = {
    "copy(torch.ops.native.copy(ones())).tolist()": "the launches inside native::copy",
    "copy(torch.ones(64))": "a CPU tensor that copy_kernel takes",
}
# Each ends its test, with these words in the reason.
ENDINGS = {
    "assert torch.allclose(ones(), ones())": "",
    "torch.testing.assert_close(ones(), ones())": "",
    "with contextlib.suppress(Exception): ones().tolist()": "",
    "torch.empty(64).copy_(ones())": "",
    "triton.testing.do_bench(ones)": "",
    "ones().nonzero()": "aten::nonzero",
    "with torch.autocast('cuda', torch.half): ones() + 1": "torch.autocast",
    "torch.cuda.Stream()": "what led to",
    "import a_native_extension": "a_native_extension",
    "x = torch.arange(64, device='cuda'); view = x[1:]; copy(x); view.tolist()": "",
    "x = torch.arange(64, device='cuda'); x[:] = ones(); x.tolist()": "",
    "torch.empty(1, dtype=torch.long, device='cuda').item()": "",
    "torch.multiprocessing.spawn(print)": "torch.multiprocessing.spawn",
}
NOT_GPU_TESTS = """
import pytest, torch
from kernels import DEVICE, TABLE

def test_real():
    assert not torch.cuda.is_available()
    assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert torch.ones(3).sum().item() == 3

def test_wrong(): assert torch.ones(3).sum().item() == 4
def test_device(): torch.ones(1, device=DEVICE)
def test_tensor(): TABLE + 1
def test_pinned(): torch.ones(1, pin_memory=DEVICE == "cuda")
def test_fixture(device): assert device == "cpu"

def test_other_words():
    with pytest.raises(Exception, match="shape"): torch.ones(1, device=DEVICE).view(2)

@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_skipif(): import a_native_extension
"""


def as_tests(bodies):
    return PRELUDE + "\n".join(
        f"def test_{n}({'cuda_context' * ('cuda_context' in body)}):\n"
        + textwrap.indent(body, "    ")
        for n, body in enumerate(bodies)
    )


@pytest.fixture(scope="module")
def dry_run(torch, triton, tmp_path_factory):
    cache = tmp_path_factory.mktemp("triton")

    def run(files, *args):
        folder = tmp_path_factory.mktemp("suite")
        (folder / "pytest.ini").write_text("[pytest]\ngpu_paths = test_gpu*.py\npythonpath = .")
        for name, text in {"kernels": MATMUL + KERNELS, **files}.items():
            (folder / f"{name}.py").write_text(text)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("COLUMNS", "200")
            patch.setenv("TRITON_CACHE_DIR", str(cache))
            command = [sys.executable, "-m", "pytest", "-rA", "--gpu-report=out.json", *args]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert (folder / "out.json").exists(), done.stdout + done.stderr
        tests = read_report(folder / "out.json").tests
        return {(test.nodeid, test.profile): test for test in tests}, done.stdout

    run.cache = cache
    return run


@pytest.fixture(scope="module")
def suite(dry_run):
    return dry_run(
        {
            "conftest": CONFTEST,
            "test_early": "def test_it(device): assert device == 'cpu'",
            "test_gpu_fixture": PRELUDE + "def test_0(device): assert device == 'cuda'; copy()",
            "test_gpu_left_out": as_tests(LEFT_OUT),
            "test_gpu_cards": as_tests(BY_CARD),
            "test_gpu_failed": as_tests(FAILED),
            "test_gpu_followed": as_tests(f"{body}\ncopy(block=63)" for body in FOLLOWED),
            "test_gpu_late": as_tests(f"copy()\n{body}\ncopy(block=63)" for body in ENDINGS),
            "test_gpu_early": as_tests(f"{body}\ncopy(block=63)" for body in list(ENDINGS)[5:]),
            "test_gpu_import": "from kernels import TABLE\nTOTAL = TABLE.sum().item()",
            "test_host": NOT_GPU_TESTS,
        },
        "--gpu-dry-run=a100,l4",
        "--tb=line",
    )


def results(suite, file, n):
    return [suite[0][f"test_gpu_{file}.py::test_{n}", card] for card in ("a100", "l4")]


@pytest.mark.parametrize(("n", "body"), list(enumerate(BY_CARD)))
def test_each_card_has_its_own_answer(suite, n, body):
    assert tuple(each.outcome for each in results(suite, "cards", n)) == BY_CARD[body]


def test_the_errors_are_tritons_own(suite):
    assert "shared memory, Required: 147456, Hardware limit: 101376" in suite[1]
    assert "type fp8e4nv not supported in this architecture" in suite[1]
    assert "copy_kernel: grid.y is 65,536; NVIDIA L4 allows 65,535" in suite[1]


@pytest.mark.parametrize(("n", "body"), list(enumerate(FAILED)))
def test_a_bad_launch_fails(suite, n, body):
    assert [each.outcome for each in results(suite, "failed", n)] == ["failed"] * 2


@pytest.mark.parametrize(("n", "body"), list(enumerate(FOLLOWED)))
def test_code_is_followed(suite, n, body):
    found = results(suite, "followed", n)
    assert [(each.outcome, each.reason) for each in found] == [("failed", None)] * 2
    assert f"followed.py::test_{n}[l4] - triton.compiler.errors.CompilationError" in suite[1]


@pytest.mark.parametrize(("n", "body"), list(enumerate(ENDINGS)))
def test_a_read_or_what_cannot_be_followed_ends_the_test(suite, n, body):
    for each in results(suite, "late", n):
        assert each.outcome == "checked"
        assert ENDINGS[body] in each.reason
        assert ("cannot follow" in each.reason) == bool(ENDINGS[body])


def test_with_no_launch_before_that_it_is_skipped(suite):
    found = [results(suite, "early", n)[0] for n in range(4)]
    assert [each.outcome for each in found] == ["skipped"] * 4
    assert "cannot follow torch's aten::nonzero" in found[0].reason
    assert "cannot follow its import: DryRunError" in suite[1]


def test_other_tests_have_no_fake_gpu(suite):
    assert "PASSED test_host.py::test_real" in suite[1]
    assert "FAILED test_host.py::test_wrong" in suite[1]
    assert suite[1].count("but is not a GPU test") == 5


def test_a_fixture_that_asked_is_set_up_again_and_no_other(suite):
    assert "PASSED test_early.py::test_it" in suite[1]
    assert [each.outcome for each in results(suite, "fixture", 0)] == ["checked"] * 2
    assert "PASSED test_host.py::test_fixture" in suite[1]
    assert suite[1].count("the server starts") == 2  # Once for each profile.


@pytest.mark.parametrize(("n", "body"), list(enumerate(LEFT_OUT)))
def test_what_is_left_out_is_named(suite, n, body):
    for each in results(suite, "left_out", n):
        assert each.outcome == "checked"
        assert each.reason == f"dry run for {each.profile}; cannot follow {LEFT_OUT[body]}"


def test_an_import_is_skipped_only_if_the_fake_may_be_why_it_failed(dry_run):
    asks = "import pytest, torch\nHAS_GPU = torch.cuda.is_available()\n"
    files = {
        "test_gpu_launch": "from kernels import *\ncopy(block=63)",
        "test_gpu_name": asks + "from kernels import no_such_name",
        "test_gpu_guarded": asks + "if HAS_GPU: import an_extension",
        "test_gpu_after": asks
        + "if not HAS_GPU: pytest.skip(allow_module_level=True)\nimport an_extension",
        "test_host": "def test_it(): pass",
    }
    _, output = dry_run(files, "--gpu-dry-run=l4", "--continue-on-collection-errors")
    assert "ERROR test_gpu_launch.py" in output
    assert "ERROR test_gpu_name.py" in output
    assert "1 passed, 2 skipped, 2 errors" in output


def test_tritons_launcher_refuses_a_large_cluster_and_a_missing_allocator(dry_run):
    bodies = {
        "copy(num_ctas=2)": "checked",
        "copy(num_ctas=16)": "checked",
        "copy(num_ctas=32)": "failed",
        "descriptor_kernel[1,](ones())": "failed",
        "triton.set_allocator(lambda *_: ones()); descriptor_kernel[1,](ones())": "checked",
    }
    tests, output = dry_run({"test_gpu_it": as_tests(bodies)}, "--gpu-dry-run=h100")
    assert [each.outcome for each in tests.values()] == list(bodies.values())
    assert "has 32 blocks" in output
    assert "triton.set_allocator" in output


def test_an_autotuners_choice_is_not_left_for_a_real_run(suite, dry_run):
    assert list(dry_run.cache.rglob("*.cubin"))
    assert not list(dry_run.cache.rglob("*.autotune.json"))


def test_a_choice_made_on_import_fails_no_other_card_even_in_an_xdist_worker(dry_run):
    source = as_tests(["matmul(config=CONFIG)", "copy(block=63)"])
    files = {"test_gpu_it": f"{source}\nCONFIG = config_for_this_card()"}
    suite = dry_run({"conftest": "import kernels", **files}, "--gpu-dry-run", "a100,l4", "-n1")
    first, second = results(suite, "it", 0)
    assert (first.outcome, second.outcome) == ("checked", "skipped")
    assert "dry-run l4 alone to confirm OutOfResources" in second.reason
    assert results(suite, "it", 1)[0].outcome == "failed"


def test_neither_library_is_imported_for_a_suite_that_has_no_use_for_it(dry_run):
    source = (
        "import sys\n"
        "def test_it(cuda_context):\n"
        "    cuda_context.compile('')\n"
        "    assert not {'torch', 'triton'} & set(sys.modules)"
    )
    tests, _ = dry_run({"test_gpu_it": source}, "--gpu-dry-run=l4")
    assert [each.outcome for each in tests.values()] == ["checked"]


def test_a_process_in_which_torch_had_started_cuda_is_no_different(dry_run):
    files = {
        "conftest": "import torch; torch.cuda._initialized = True",
        "test_gpu_it": "def test_it(cuda_context): cuda_context.compile('')",
    }
    tests, _ = dry_run(files, "--gpu-dry-run=l4")
    assert [each.outcome for each in tests.values()] == ["checked"]
