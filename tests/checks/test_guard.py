"""`--gpu-guard` over the stand-in, whose device memory the host can write as a kernel would."""

import dataclasses

import pytest

import launchlib as ll

PAGE = 2 << 20

OVERRUNS = """
def poke(array, offset, nbytes=4):
    ctypes.memset(array.ptr + offset, 0, nbytes)

def test_bad_past_the_end(cuda_context):
    poke(cuda_context.empty(1001, "f4"), 4004)

def test_inside(cuda_context):
    poke(cuda_context.empty(1001, "f4"), 0, 4004)

def test_bad_before_the_start(cuda_context):
    KEPT.append(cuda_context.zeros(4, "f4"))
    poke(KEPT[0], -1, 1)

def test_the_next_test_is_not_blamed(cuda_context): pass

@pytest.fixture(scope="module")
def shared(cuda_context): return cuda_context.empty(3, "u1")

def test_shared_first(shared): pass
def test_bad_shared(shared): poke(shared, 3, 1)
def test_shared_last(shared): pass

@pytest.fixture
def overruns_on_the_way_in(shared): poke(shared, 3)
@pytest.fixture
def overruns_on_the_way_out(shared): yield; poke(shared, 3)

def test_bad_setup(overruns_on_the_way_in): pass
def test_bad_teardown(overruns_on_the_way_out): pass
def test_bad_then_skips(shared): poke(shared, 3); pytest.skip("later")
def test_bad_then_fails(shared): poke(shared, 3); assert 1 == 2

def test_bad_own_context():
    with ll.Context() as context:
        array = context.to_device(np.ones(3, "i2"))
        poke(array, 6, 2)

def test_bad_copy_of_one_canary_over_another(cuda_context):
    x, out = cuda_context.zeros(3, "f4"), cuda_context.empty(3, "f4")
    ctypes.memmove(out.ptr, x.ptr, 16)

def test_bad_many(cuda_context):
    for n in range(1, 14): poke(cuda_context.empty(n, "u1"), n, 1)

def test_contents(cuda_context):
    assert np.isnan(cuda_context.empty(5, "f4").to_numpy()).all()
    assert (cuda_context.empty(5, "i8").to_numpy() == -1).all()
    assert not cuda_context.zeros(5, "f4").to_numpy().any()
    assert cuda_context.to_device([1, 2, 3]).to_numpy().tolist() == [1, 2, 3]
    assert cuda_context.empty((0, 3), "f4").to_numpy().shape == (0, 3)

def test_too_large(cuda_context):
    for nbytes in (cuda_context.device.total_memory, 2**70):
        with pytest.raises(MemoryError, match="cannot allocate .* free of"):
            cuda_context.empty(nbytes, "u1")
"""


def test_each_overrun_fails_the_test_that_made_it(standin, run_with):
    run = run_with(standin.pytest, OVERRUNS, "--gpu-guard")
    run.assert_only_bad_tests_fail()

    text = run.text("test_bad_past_the_end")
    assert "a write past the end of the array of 4,004 bytes allocated at " in text
    assert " at test_it.py:6, in its bytes 4,004 to 4,007" in text
    assert "before the start" in run.text("test_bad_before_the_start")
    assert "test_it.py:12, in its byte -1" in run.text("test_bad_before_the_start")
    phases = [run.failures[f"test_bad_{name}"].when for name in ("setup", "shared", "teardown")]
    assert phases == ["setup", "call", "teardown"]
    assert "assert 1 == 2" in run.text("test_bad_then_fails")
    assert "past the end" in run.text("test_bad_then_fails")
    assert "and 3 more" in run.text("test_bad_many")


def test_without_the_flag_nothing_is_guarded(standin, run_with):
    run = run_with(standin.pytest, OVERRUNS, "--gpu", "-k", "past_the_end")
    run.result.pytest.assert_outcomes(passed=1)
    assert not run.result.calls_to("cuMemMap")


def test_an_array_ends_within_16_bytes_of_an_unmapped_page_and_is_given_back(standin, run_with):
    source = f"""
        from cuda.bindings import driver

        def is_mapped(address):
            kind = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
            return not driver.cuPointerGetAttribute(kind, address)[0]

        @pytest.mark.parametrize("n", [1, 15, 16, 17, 4000, {PAGE - 1}, {PAGE}, {PAGE + 1}])
        def test_place(cuda_context, n):
            array = cuda_context.empty(n, "u1")
            end = array.ptr + n + -n % 16
            assert array.ptr % 16 == 0 and end % {PAGE} == 0
            assert is_mapped(array.ptr) and is_mapped(end - 1) and not is_mapped(end)
            assert is_mapped(array.ptr - 1) == (array.ptr % {PAGE} != 0)
    """
    result = run_with(standin.pytest, source, "--gpu-guard").result
    result.pytest.assert_outcomes(passed=8)
    for name in ("cuMemCreate", "cuMemUnmap", "cuMemAddressFree", "cuMemRelease"):
        assert [call["result"] for call in result.calls_to(name)] == [0] * 8, name


@pytest.mark.parametrize("step", ["cuMemAddressReserve", "cuMemSetAccess"])
def test_an_allocation_that_fails_part_way_gives_back_what_it_took(standin, run_with, step):
    source = """
        def test_it(cuda_context):
            with pytest.raises(MemoryError, match="whole pages"): cuda_context.empty(1, "u1")
    """
    result = run_with(standin.pytest, source, "--gpu-guard", fail={step: 2}).result
    result.pytest.assert_outcomes(passed=1)
    # It is tried again after collecting garbage.
    assert len(result.calls_to("cuMemRelease")) == len(result.calls_to("cuMemCreate")) == 2
    assert len(result.calls_to("cuMemUnmap")) == len(result.calls_to("cuMemMap"))


def test_without_virtual_memory_writes_are_found_and_the_run_says_what_is_not(standin, run_with):
    device = ll.profile("h100").devices[0]
    attributes = {**device.attributes, "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED": 0}
    devices = [dataclasses.replace(device, attributes=attributes)]
    run = run_with(standin.pytest, OVERRUNS, "--gpu-guard", devices=devices)
    run.assert_only_bad_tests_fail()
    assert "--gpu-guard checked writes near arrays, but no reads" in run.result.stdout


def test_an_illegal_address_lists_the_suspects_and_both_checks_go_on(standin, run_with):
    source = """
        def test_bad_fault(cuda_context):
            kernel = cuda_context.compile("__global__ void fault(float* x) {}").kernel("fault")
            ll.launch(kernel, cuda_context.empty(1000, "f4"), grid=1, block=1)
        def test_clean(cuda_context): cuda_context.empty(1, "u1")
        def test_bad_leak(cuda_context): KEPT.append(cuda_context.event())
        def test_bad_overrun(cuda_context):
            array = cuda_context.empty(1, "u1")
            ctypes.memset(array.ptr, 0, 2)
    """
    run = run_with(standin.pytest, source, "--gpu-leaks", "--gpu-guard", "-Werror")
    run.assert_only_bad_tests_fail()
    run.result.pytest.assert_outcomes(failed=2, passed=2, errors=1)
    assert "the array of 4,000 bytes allocated at test_it.py:4" in run.text("test_bad_fault")


def test_a_unittest_outcome_does_not_hide_an_overrun(standin, run_with):
    source = """
        class TestCase(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def array(self, cuda_context): self.array = cuda_context.empty(3, "u1")
            def overrun(self): ctypes.memset(self.array.ptr + 3, 0, 1)

            def test_bad_then_skips(self): self.overrun(); self.skipTest("later")
            def test_bad_then_fails(self): self.overrun(); self.fail("its own failure")
            def test_only_skips(self): self.skipTest("later")
    """
    run = run_with(standin.pytest, source, "--gpu-guard")
    run.assert_only_bad_tests_fail()
    assert "a write past the end" in run.text("TestCase.test_bad_then_skips")
    both = run.text("TestCase.test_bad_then_fails")
    assert "its own failure" in both
    assert "a write past the end" in both


@pytest.mark.parametrize("where", [(), ("--gpu-isolate=always",), ("-p", "xdist", "-n", "2")])
def test_the_run_says_what_was_guarded(standin, run_with, where):
    source = """
        @pytest.mark.parametrize("n", range(3))
        def test_it(cuda_context, n): KEPT.extend(cuda_context.empty(1, "u1") for _ in range(400))
    """
    result = run_with(standin.pytest, source, "--gpu-guard", "--gpu-strict", *where).result
    assert result.returncode == pytest.ExitCode.OK
    assert "--gpu-guard guarded 1,200 allocations: launchlib 1,200\n" in result.stdout


def test_a_guard_that_covered_nothing_says_so_and_fails_a_strict_run(standin, run_with):
    source = """
        def test_it(stream): assert not {"torch", "cupy"} & set(sys.modules)
    """
    for flag, code in (("--gpu", 0), ("--gpu-strict", 1)):
        result = run_with(standin.pytest, source, "--gpu-guard", flag).result
        result.pytest.assert_outcomes(passed=1)
        assert result.returncode == code
        assert "--gpu-guard covered NOTHING\n  No test allocated" in result.stdout


def test_many_small_arrays_fall_back_to_canaries_and_the_run_says_so(standin, run_with):
    source = """
        def test_bad(cuda_context):
            arrays = [cuda_context.empty(16, "u1") for _ in range(300)]
            ctypes.memset(arrays[-1].ptr + 16, 0, 1)
    """
    run = run_with(standin.pytest, source, "--gpu-guard", devices=["t4"])
    assert "in its byte 16" in run.text("test_bad")
    pages = len(run.result.calls_to("cuMemCreate"))
    assert 200 < pages < 300
    assert f"  {300 - pages} of them had canaries but no unmapped page" in run.result.stdout


def test_only_the_arrays_that_a_test_used_are_read(standin, run_with):
    source = """
        @pytest.fixture(scope="module")
        def kernel(cuda_context):
            return cuda_context.compile("__global__ void k(float* x) {}").kernel("k")
        @pytest.mark.parametrize("n", range(40))
        def test_it(cuda_context, kernel, n):
            KEPT.append(cuda_context.zeros(4, "f4"))
            ll.launch(kernel, KEPT[-1], grid=1, block=1)
    """
    result = run_with(standin.pytest, source, "--gpu-guard").result
    result.pytest.assert_outcomes(passed=40)
    assert 40 <= len(result.calls_to("cuMemcpyDtoHAsync")) <= 2 * 40


def test_a_finding_names_the_kernels_that_ran(standin, run_with):
    source = """
        def test_bad(cuda_context):
            module = cuda_context.compile("__global__ void a() {} __global__ void b() {}")
            for name in "aba": ll.launch(module.kernel(name), grid=1, block=1)
            array = cuda_context.empty(1, "u1")
            ctypes.memset(array.ptr, 0, 2)
    """
    text = run_with(standin.pytest, source, "--gpu-guard").text("test_bad")
    assert "Kernels that ran, newest first:\n  a\n  b\n" in text


def test_a_stub_under_a_librarys_name_is_left_alone(standin, run_with):
    source = """
        def test_it(tmp_path, monkeypatch):
            monkeypatch.syspath_prepend(tmp_path)
            for name in ("torch", "cupy"):
                (tmp_path / f"{name}.py").write_text("IS_STUB = True")
            import cupy, torch
            assert cupy.IS_STUB and torch.IS_STUB
    """
    run_with(standin.pytest, source, "--gpu-guard").result.pytest.assert_outcomes(passed=1)


def test_cupy_is_asked_nothing_that_would_start_cuda(standin, run_with):
    source = """
        import types
        from cuda.bindings import driver
        cuda = types.SimpleNamespace(get_current_stream=lambda *device: driver.cuInit(0))
        sys.modules["cupy"] = types.SimpleNamespace(cuda=cuda)
        def test_it():
            assert driver.cuCtxGetCurrent()[0] == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED
    """
    run = run_with(standin.pytest, source, "--gpu-guard", "--gpu-leaks")
    run.result.pytest.assert_outcomes(passed=1)
