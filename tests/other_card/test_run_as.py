"""`--gpu-as`, on a stored device or over the stand-in driver."""

import json
import sys

import pytest

import launchlib as ll
from launchlib.capability.profile_format import system_to_data
from launchlib.capability.report import read_report
from launchlib.cli import main

GATED = """
    @requires_feature("fp8")
    def test_fp8(gpu_info): assert gpu_info.name == "NVIDIA L4"
    @requires_feature("thread_block_clusters")
    def test_clusters(): pass
    @requires_gpu(memory="40 GiB")
    def test_memory(): pass
    @requires_gpu(shared_memory="128 KiB")
    def test_shared_memory(): pass
"""


@pytest.fixture
def project(project, compiler_loaded, monkeypatch):
    # The inner runs must not change the libraries that this process's own GPU tests use.
    for name in [*sys.modules]:
        if name.partition(".")[0] in ("torch", "triton", "cupy"):
            monkeypatch.delitem(sys.modules, name)
    project.on("h100")
    project.tests(GATED)
    return project


def test_gates_are_the_cards_and_every_account_names_both(project, capsys):
    results = project.results("--gpu-as=l4", "--junit-xml=junit.xml")
    assert [each.outcome for each in results.values()] == ["passed", *["skipped"] * 3]
    ran, gpu = results["test_fp8"], project.report().system.devices[0].name
    assert "H100" in gpu
    assert (ran.device.name, ran.profile, ran.run_as) == (gpu, "l4", "NVIDIA L4")
    project.last_run.stdout.fnmatch_lines(
        [
            f"gpu: on {gpu} as L4, compute capability 8.9, 22.0 GiB*",
            f"* 1  ran * on {gpu} as L4: 1 passed",
            "* 1  skipped * as L4: needs thread_block_clusters*; NVIDIA L4 is 8.9",
        ]
    )
    assert 'name="gpu_as" value="NVIDIA L4"' in (project.pytester.path / "junit.xml").read_text()

    project.run("--gpu-report=itself.json", "-k", "not fp8")
    capsys.readouterr()
    assert main(["coverage", "out.json", "itself.json"]) == 0
    pytest.LineMatcher(capsys.readouterr().out.splitlines()).fnmatch_lines(
        [
            f"out.json * on {gpu} as L4 *",
            "1 of 4 GPU tests ran only on a GPU that stood in for a card:",
            f"1 * on {gpu} as L4",
        ]
    )


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--gpu-as=l4,b200", "cannot stand in for b200: NVIDIA B200 is newer*It can for t4, a100*"),
        ("--gpu-as=l5", "--gpu-as: 'l5' is neither a built-in profile nor a file"),
        ("--gpu-as=", "--gpu-as: no profile is named"),
        ("--gpu-as=l4 --gpu-dry-run=l4", "cannot combine with --gpu-as: a dry run uses no GPU"),
        ("--gpu-as=l4 --gpu-matrix=l4", "cannot combine with --gpu-as: a matrix runs no test"),
        ("--gpu-as=l4 --gpu-each-kind", "--gpu-as cannot combine with --gpu-each-kind: one rep"),
        ("--gpu-as=l4,t4 --gpu-isolate=off", "child process, but --gpu-isolate=off keeps tests"),
        ("--gpu-as=l4,t4 --pdb", "child process, but --pdb keeps tests"),
        ("--gpu-as=l4,t4 --gpu-require=bf16", "--gpu-require: needs bf16*; NVIDIA T4 is 7.5"),
    ],
)
def test_a_usage_error_says_why(project, args, words):
    result = project.run(*args.split())
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"ERROR: *{words}*"])


def test_with_no_gpu_each_card_is_skipped(project):
    project.without_gpu()
    result = project.run("--gpu-as=l4,t4", "--gpu-strict")
    result.assert_outcomes(skipped=8)
    result.stdout.no_fnmatch_line("*no test ran as*")
    assert result.ret == pytest.ExitCode.TESTS_FAILED


def test_a_library_that_does_not_fit_skips_the_tests(project):
    project.pytester.makepyfile(triton="__version__ = '9.0'")
    project.tests("def test_imports(gpu_info): import triton\ndef test_later(gpu_info): pass")
    results = project.results("--gpu-as=l4").values()
    assert [each.outcome for each in results] == ["skipped"] * 2
    assert all("cannot show another card to triton 9.0" in each.reason for each in results)


LAUNCHLIB = """
    from launchlib.compiler.cubin import read_cubin

    SOURCE = "static_assert(__CUDA_ARCH__ == 890); __global__ void k() {}"

    def cubin_for(card):
        return ll.Context.dry_run(card).compile("__global__ void k() {}")._image.data

    @pytest.mark.parametrize("source", [SOURCE, [SOURCE, "__device__ int x;"]], ids=["one", "two"])
    def test_compile(cuda_context, source):
        module = cuda_context.compile(source)
        assert (module.arch, module.log) == ("sm_89", "")
        assert str(read_cubin(module._image.data).target) == "sm_90"
        ll.launch(module.kernel("k"), grid=1, block=1, shared_mem_bytes=101_376)
        with pytest.raises(ll.LaunchConfigError, match="NVIDIA L4 allows 101,376"):
            ll.launch(module.kernel("k"), grid=1, block=1, shared_mem_bytes=101_377)

    def test_later_instruction(cuda_context):
        with pytest.raises(ll.CompileError, match="requires .target sm_90"):
            cuda_context.compile('__global__ void k() { asm("barrier.cluster.arrive;"); }')

    def test_own_context(gpu_info):
        with ll.Context() as context:
            assert context.device == gpu_info

    def test_memory(cuda_context):
        held = cuda_context.empty(40 << 20, "u1")
        with pytest.raises(ll.OutOfMemoryError, match="L4 has 25,165,824 free of 67,108,864"):
            cuda_context.empty(40 << 20, "u1")
        held.close()
        cuda_context.empty(40 << 20, "u1")

    def test_prebuilt_for_the_gpu(cuda_context): cuda_context.load(cubin_for("h100"))
    def test_prebuilt_for_neither(cuda_context): cuda_context.load(cubin_for("t4"))
    def test_prebuilt_for_the_card(cuda_context): cuda_context.load(cubin_for("l4"))
    def test_other_librarys(gpu_info): raise RuntimeError("no kernel image is available")
"""


@pytest.mark.parametrize("flags", [(), ("--gpu-guard", "--gpu-leaks")], ids=["plain", "checked"])
def test_launchlib_compiles_and_checks_for_the_card(suite, flags):
    data = system_to_data(ll.profile("l4"))
    data["devices"][0]["total_memory"] = 64 << 20
    (suite.path / "small.json").write_text(json.dumps(data))
    suite.tests(LAUNCHLIB)
    result = suite.run("--gpu-as=small.json", *flags)
    result.pytest.assert_outcomes(passed=6, failed=1, skipped=2)
    assert result.outcomes["prebuilt_for_neither"] == "FAILED"
    assert "is built for sm_75; NVIDIA L4 is 8.9" in result.stdout
    assert "as L4: needs a real NVIDIA L4: it loads code that NVIDIA H100" in result.stdout


SEVERAL = """
    IMPORTED_FOR = ll.Context().device.name

    @pytest.fixture(scope="session")
    def held(gpu_info):
        yield
        note("released", gpu_info.name)

    def test_first(gpu_info, held):
        note("ran", gpu_info.name)
        assert gpu_info.name == IMPORTED_FOR

    def test_fault(cuda_context):
        if IMPORTED_FOR != "NVIDIA L4": run(cuda_context, "fault")

    def test_after(cuda_context, held): assert cuda_context.device.name == IMPORTED_FOR
    def test_host(): note("host")

    @pytest.mark.parametrize("only", [IMPORTED_FOR.split()[1]])
    def test_own(gpu_info, only): pass
"""


@pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["alone", "xdist"])
def test_each_card_imports_the_suite_for_itself_and_recovers_as_itself(suite, workers):
    suite.tests(SEVERAL)
    plugins = ["xdist"] if workers else []
    result = suite.run("--gpu-as=t4,l4,a100", "--gpu-report=out.json", *workers, plugins=plugins)
    outcomes = {}
    for each in read_report(suite.path / "out.json").tests:
        outcomes.setdefault(each.nodeid.partition("::test_")[2], {})[each.profile] = each.outcome
        assert each.run_as == f"NVIDIA {each.profile.upper()}"
        assert not each.ran or "H100" in each.device.name
    assert outcomes == {
        "first": {"t4": "passed", "l4": "passed", "a100": "passed"},
        "fault": {"t4": "failed", "l4": "passed", "a100": "failed"},
        "after": {"t4": "passed", "l4": "passed", "a100": "passed"},
        "own[T4]": {"t4": "passed", "l4": "skipped", "a100": "skipped"},
    }
    assert "1 test did not run, such as test_it.py::test_own[L4-l4], as the" in result.stdout
    assert "no test ran" not in result.stdout
    notes = [text for _, text in suite.notes()]
    assert notes.count("host") == 1
    if not workers:
        assert notes[notes.index("ran NVIDIA L4") - 1] == "released NVIDIA T4"


def test_an_import_that_fails_for_a_later_card_is_told_as_that(suite):
    suite.tests("TILE = {'NVIDIA T4': 64}[ll.Context().device.name]\ndef test_it(gpu_info): pass")
    result = suite.run("--gpu-as=t4,l4")
    result.pytest.assert_outcomes(passed=1, errors=1)
    assert "KeyError: 'NVIDIA L4'" in result.stdout
    assert "the same in every process" not in result.stdout


@pytest.mark.parametrize("workers", [(), ("-n", "1")], ids=["alone", "xdist"])
def test_a_card_that_the_suite_was_never_imported_for_is_named(suite, workers):
    suite.tests("""
        def test_host(): pass
        if "L4" in ll.Context().device.name:
            def test_fp8(gpu_info): pass
    """)
    plugins = ["xdist"] if workers else []
    assert "no test ran as l4" in suite.run("--gpu-as=t4,l4", *workers, plugins=plugins).stdout
    assert "no test ran" not in suite.run("--gpu-as=l4,t4", "--collect-only").stdout


def test_another_plugin_wraps_each_test_once(suite):
    suite.pytester.makepyfile(
        timing="""
        import kit, pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_protocol(item):
            kit.note(item.nodeid.partition("::")[2])
            return (yield)
        """
    )
    suite.tests("def test_it(gpu_info): pass")
    suite.run("--gpu-as=t4,l4", plugins=["timing"])
    assert suite.notes() == [(0, "test_it[t4]"), (1, "test_it[l4]")]


def test_every_visible_gpu_must_be_able_to_stand_in(suite):
    suite.tests("def test_it(gpu_info): pass")
    result = suite.run("--gpu-as=l4", "-n2", plugins=["xdist"], devices=["h100", "t4"])
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "NVIDIA T4 cannot stand in for l4" in result.stderr
    assert "hide this one with CUDA_VISIBLE_DEVICES" in result.stderr
