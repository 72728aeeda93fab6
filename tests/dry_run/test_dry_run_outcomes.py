"""What one test comes to in a dry run."""

import importlib.util
import json
import sys
import textwrap

import pytest

import launchlib as ll
from launchlib.capability.profile_format import system_to_data

CONFTEST = """
import pytest, launchlib as ll

@pytest.fixture
def go(cuda_context):
    def launch(block=32, **more):
        kernel = cuda_context.compile("__global__ void k() {}").kernel("k")
        ll.launch(kernel, grid=16, block=block, **more)
    return launch

@pytest.fixture(scope="session")
def read(cuda_context):
    return lambda: cuda_context.zeros(1, "f4").to_numpy()
"""


@pytest.fixture
def dry(project, compiler_loaded):
    """Runs the tests in `source`, and gives their results."""
    project.pytester.makeconftest(CONFTEST)

    def run(source, *args, profile="h100"):
        project.tests("import contextlib, launchlib as ll\n" + textwrap.dedent(source))
        return project.results(f"--gpu-dry-run={profile}", *args)

    return run


def outcomes(results):
    return {name.rpartition("::")[2]: result.outcome for name, result in results.items()}


BODIES = {
    "go()": "checked",
    "go(); read(); assert False": "checked",
    "go(); read(); go(2000)": "checked",
    "cuda_context.compile('')": "checked",
    "with pytest.raises(ll.LaunchConfigError): go(2000)": "checked",
    "go()\nwith pytest.raises(ll.DriverError): cuda_context.synchronize()": "checked",
    "go()\nwith contextlib.suppress(ll.DryRunError): read()\nassert False": "checked",
    "go()\ntry: read()\nexcept Exception: pytest.skip('no')": "checked",
    "try: go(2000)\nexcept ValueError:\n    go()\n    read()": "checked",
    "try: go(2000)\nexcept ValueError:\n    if go:\n        return read()\n    raise": "checked",
    "try: go(2000)\nexcept ValueError:\n    if read(): pytest.skip()\n    raise": "checked",
    "go(2000); read()": "failed",
    "try: go(2000)\nexcept ValueError: pytest.fail(str(read()))": "failed",
    "go(); assert False": "failed",
    "go()\nwith pytest.raises(KeyError): pass": "failed",
    "try: go(2000)\nfinally: read()": "failed",
    "try: go(2000)\nexcept ValueError:\n    read()\n    raise": "failed",
    "with contextlib.ExitStack() as timer: timer.callback(read); go(2000)": "failed",
    "go(); ll.Context.dry_run('t4').zeros(1, 'f4').to_numpy()": "failed",
    "go(); raise RuntimeError('Found no NVIDIA driver')": "failed",
    "pass": "skipped",
    "read(); go()": "skipped",
    "with contextlib.suppress(ll.DryRunError): read()\ngo()": "skipped",
    "go(); pytest.skip('later')": "skipped",
}


@pytest.mark.parametrize(("body", "expected"), BODIES.items())
def test_only_what_comes_before_the_first_read_counts(dry, project, body, expected):
    source = f"def test_it(cuda_context, go, read):\n{textwrap.indent(body, '    ')}"
    assert outcomes(dry(source)) == {"test_it": expected}
    assert project.last_run.parseoutcomes() == {expected: 1}
    assert project.last_run.ret == (expected == "failed")


def test_an_error_that_a_read_would_hide_is_the_one_shown(dry, project):
    dry("def test_it(go, read):\n    try: go(2000)\n    finally: read()")
    project.last_run.stdout.fnmatch_lines(["FAILED*LaunchConfigError*2,000*"])


def test_an_example_that_reads_does_not_hide_anothers_bad_launch(dry):
    results = dry("""
        def attempts(*steps):
            errors = []
            for step in steps:
                try: step()
                except Exception as error: errors.append(error)
            raise ExceptionGroup("as Hypothesis does", errors)

        def test_unsound(go, read): attempts(lambda: go(2000), read)
        def test_sound(go, read): attempts(go, read, read)
    """)
    assert list(outcomes(results).values()) == ["failed", "checked"]


def test_a_scoped_fixture_counts_for_each_test_that_reaches_it(dry):
    results = dry("""
        @pytest.fixture(scope="module")
        def compiled(cuda_context): return cuda_context.compile("")
        @pytest.fixture(scope="module")
        def answer(compiled, read): return read()
        @pytest.fixture(scope="module")
        def guess(compiled, read):
            with contextlib.suppress(ll.DryRunError): return read()
        @pytest.fixture(scope="module")
        def broken(cuda_context): cuda_context.compile("no")

        @pytest.mark.parametrize("n", [1, 2])
        class TestTwice:
            def test_compiled(self, compiled, n): pass
            def test_answer(self, answer, n): assert False
            def test_guess(self, guess, n): assert False
            def test_broken(self, broken, answer, n): pass
        @requires_arch("sm_100a")
        def test_gated(answer, guess): pass
        def test_unrelated(stream): pass
    """)
    assert outcomes(results) == {
        **{
            f"test_{name}[{n}]": "checked" for name in ("compiled", "answer", "guess") for n in "12"
        },
        "test_broken[1]": "error",
        "test_broken[2]": "error",
        "test_gated": "skipped",
        "test_unrelated": "skipped",
    }
    assert results["test_gated"].reason.startswith("needs sm_100a")


def test_teardown_is_held_to_the_same_rule(dry):
    results = dry("""
        @pytest.fixture
        def reads_after(read):
            yield
            read()
        @pytest.fixture
        def fails_after():
            yield
            assert False

        def test_read_in_teardown(go, reads_after): go()
        def test_after_a_read(go, read, fails_after): go(); read()
        def test_with_no_read(go, fails_after): go()
    """)
    assert list(outcomes(results).values()) == ["checked", "checked", "error"]


def test_unittest_cases(dry):
    results = dry("""
        class TestIt(unittest.TestCase):
            @pytest.fixture(autouse=True)
            def tools(self, go, read): self.go, self.read = go, read
            def tearDown(self): self.read()
            def test_a_sound(self): self.go(); self.read()
            def test_b_unsound(self): self.go(2000)
    """)
    assert list(outcomes(results).values()) == ["checked", "failed"]


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs the subtests fixture")
def test_subtests_are_never_passed(dry, project):
    results = dry(
        """
        def test_sound(go, read, subtests):
            with subtests.test(): go()
            with subtests.test(): read()
        def test_unsound(go, read, subtests):
            with subtests.test(): go(2000)
            read()
        """,
        "-v",
    )
    assert list(outcomes(results).values()) == ["checked", "failed"]
    project.last_run.stdout.no_fnmatch_line("*PASS*")
    assert project.last_run.ret == 1


def test_an_expected_failure_counts_only_if_it_is_seen(dry):
    results = dry("""
        pytestmark = pytest.mark.xfail(strict=True)
        def test_seen(go): go(2000)
        def test_in_the_results(go, read): go(); assert read() == 1
        def test_not_seen(go): go()
    """)
    assert list(outcomes(results).values()) == ["xfailed", "checked", "checked"]


def test_a_finished_tests_arrays_do_not_count_against_the_next(dry):
    results = dry("""
        @pytest.mark.parametrize("n", range(3))
        def test_it(cuda_context, go, n):
            large = cuda_context.empty(60 * 2**30, "u1")
            go()
            assert len(cuda_context.launches) == 1
            large.to_numpy()
    """)
    assert list(outcomes(results).values()) == ["checked"] * 3


@pytest.mark.parametrize(
    ("module", "error", "library"),
    [
        ("torch", "AssertionError('Torch not compiled with CUDA enabled')", "torch"),
        ("torch", "RuntimeError('No CUDA GPUs are available')", "torch"),
        ("cupy", "RuntimeError('cudaErrorInsufficientDriver: too old')", "CuPy"),
        ("torch", "RuntimeError('shapes cannot be multiplied')", None),
    ],
)
def test_another_librarys_missing_gpu_is_a_skip(dry, project, module, error, library):
    project.pytester.makepyfile(**{module: f"def ones(): raise {error}"})
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(sys.modules, module, raising=False)
        result = dry(f"def test_it(go): import {module}; go(); {module}.ones()")["test_it"]
    reason = f"needs {library}'s GPU, which a dry run does not have"
    assert (result.outcome, result.reason) == (("skipped", reason) if library else ("failed", None))


@pytest.mark.skipif(bool(importlib.util.find_spec("triton")), reason="with Triton, it is followed")
def test_a_test_with_none_of_our_fixtures_does_not_start(dry):
    result = dry("@requires_gpu\ndef test_it(): assert False")["test_it"]
    assert result.outcome == "skipped"
    assert "torch's or CuPy's" in result.reason


def test_an_architecture_beyond_nvrtc_is_a_skip(dry, project):
    data = system_to_data(ll.profile("b200"))
    data["devices"][0]["compute_capability"] = "19.0"
    project.pytester.makefile(".json", future=json.dumps(data))
    result = dry("def test_it(go): go()", profile="future.json")["test_it"]
    assert result.outcome == "skipped"
    assert "cannot target sm_190a. Install a newer NVRTC" in result.reason


def test_a_limit_that_the_profile_lacks_is_named(dry):
    source = "def test_it(go): go(cluster=16, non_portable_cluster=True)"
    assert dry(source, profile="h100")["test_it"].reason == "dry run for h100"
    assert dry(source, profile="b300")["test_it"].reason.startswith("dry run for b300; unchecked: ")


def test_a_gpu_that_is_present_stays_out_of_it(project, standin):
    project.tests("""
        import launchlib as ll
        def test_shared(cuda_context): cuda_context.compile("")
        def test_own(gpu_info): ll.Context()
    """)
    result = standin.pytest("-p", "gpulaunch", "--gpu-dry-run=t4")
    assert result.pytest.parseoutcomes() == {"checked": 1, "skipped": 1}
    assert "opens a launchlib.Context of its own" in result.stdout
    assert not result.calls_to("cuDevicePrimaryCtxRetain")
