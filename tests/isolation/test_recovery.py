"""Going on in a child process, as if nothing had changed."""

import json
from xml.etree import ElementTree

import pytest

GUILTY = 'def test_guilty(cuda_context): run(cuda_context, "fault")\n'
ORDINARY = """
import logging
class Odd(UserWarning): pass
@pytest.mark.parametrize("value", [1, "é", range(2)])
def test_passes(stream, value, record_property): record_property("thing", range(3))
def test_fails(stream, tmp_path):
    print("to stdout")
    os.write(2, b"to stderr")
    logging.error("to the log")
    assert [1, 2] == [1, 3]
def test_warns(): warnings.warn("take care", Odd)
def test_skips(stream): pytest.skip("not today")
@requires_gpu(memory="9TiB")
def test_gated(): pass
@pytest.mark.xfail(reason="known")
def test_xfails(stream): assert False
@pytest.fixture
def broken(): raise OSError("broken")
def test_errors(broken): pass
"""


@pytest.mark.parametrize("args", [(), ("--log-cli-level=INFO", "--setup-show")], ids=str)
def test_a_run_in_a_child_reads_like_one_in_process(suite, args):
    suite.tests(ORDINARY)

    def seen(mode):
        files = ("--junitxml=out.xml", "-ojunit_family=xunit1", "--gpu-report=out.json")
        result = suite.run(f"--gpu-isolate={mode}", *files, "--tb=short", *args)
        cases = list(ElementTree.parse(suite.path / "out.xml").iter("testcase"))
        for case in cases:
            del case.attrib["time"]
        tests = json.loads((suite.path / "out.json").read_text())["tests"]
        words = result.stdout.rpartition(" in ")[0].split()
        return result.returncode, words, list(map(ElementTree.tostring, cases)), tests

    assert seen("always") == seen("off")


def test_one_child_serves_until_the_next_fault_and_fixtures_are_torn_down(suite):
    suite.tests("""
        @pytest.fixture(scope="session", autouse=True)
        def shared():
            note("up")
            yield
            note("down")
        @pytest.mark.parametrize("name", "fine fault fine fine fault fine".split())
        def test_it(cuda_context, name):
            note(name)
            run(cuda_context, name)
    """)
    result = suite.run()
    result.pytest.assert_outcomes(passed=4, failed=2)
    lives = ["up fine fault down", "up fine fine fault down", "up fine down"]
    assert suite.notes() == [(n, word) for n, life in enumerate(lives) for word in life.split()]
    (reset,) = result.calls_to("cuDevicePrimaryCtxReset")
    before = result.calls[: result.calls.index(reset)]
    assert len({call["pid"] for call in before}) == 2  # The probe and the run: no child yet.


def test_with_xdist_workers_recover_and_keep_their_identity(suite):
    suite.tests("""
        @pytest.mark.parametrize("n", range(12))
        def test_it(cuda_context, n, worker_id, tmp_path_factory):
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"]
            assert "H100" in cuda_context.device.name
            note(tmp_path_factory.getbasetemp().parent)
            run(cuda_context, "fault" if n in (1, 7) else "fine")
    """)
    result = suite.run(
        "-n2", plugins=["xdist"], devices=["a100", "h100"], env={"CUDA_VISIBLE_DEVICES": "1"}
    )
    result.pytest.assert_outcomes(passed=10, failed=2)
    assert result.outcomes["it[1]"] == result.outcomes["it[7]"] == "FAILED"
    assert len({folder for _, folder in suite.notes()}) == 1


def test_maxfail_counts_across_processes_and_last_failed_remembers(suite):
    suite.tests(GUILTY + "def test_a(): pass\ndef test_b(): assert 0\ndef test_c(): assert 0")
    failed = {"guilty": "FAILED", "b": "FAILED"}
    assert suite.run("--maxfail=2").outcomes == {**failed, "a": "PASSED"}
    assert suite.run("--lf").outcomes == failed
    result = suite.run("-x")
    assert result.outcomes == {"guilty": "FAILED"}
    assert len({call["pid"] for call in result.calls}) == 2


def test_stepwise_resumes_and_starts_again_in_a_child(suite):
    suite.tests("def test_a(): pass\n" + GUILTY + "def test_b(): pass")
    args, from_the_start = ("--gpu-isolate=always", "--sw"), {"a": "PASSED", "guilty": "FAILED"}
    assert suite.run(*args).outcomes == from_the_start
    assert suite.run(*args).outcomes == {"guilty": "FAILED"}
    if pytest.version_tuple >= (8, 4):
        assert suite.run(*args, "--sw-reset").outcomes == from_the_start


@pytest.mark.parametrize(
    ("args", "why"),
    [
        (["--gpu-isolate=off"], "--gpu-isolate=off"),
        (["--gpu-isolate=off", "-pxdist", "-n1"], "--gpu-isolate=off"),
        (["--gpu-isolate=always", "--pdb"], "--pdb"),
    ],
    ids=str,
)
def test_without_a_child_the_run_stops_and_counts_what_is_left(suite, args, why):
    suite.tests("@expects_device_fault\n" + GUILTY + "def test_a(): pass\ndef test_b(): pass")
    result = suite.run(*args)
    assert result.outcomes == {"guilty": "PASSED"}
    assert result.returncode
    result.pytest.stdout.fnmatch_lines(
        [f"2 tests did not run: the GPU faulted in *::test_guilty. *but {why} keeps tests *"]
    )


def test_the_run_stops_if_a_fresh_child_cannot_use_the_gpu(suite):
    suite.tests("""
        def test_guilty(cuda_context):
            with open(os.environ["GPULAUNCH_STANDIN"], "a") as machine:
                machine.write("fail cuInit 999 0\\n")
            run(cuda_context, "fault")
        def test_sound(stream): pass
    """)
    result = suite.run()
    assert result.outcomes == {"guilty": "FAILED"}, result
    result.pytest.stdout.fnmatch_lines(["1 test did not run: *cannot use the GPU either.*999*"])


def test_a_test_whose_id_changes_is_not_taken_for_another(suite):
    suite.tests("""
        @pytest.mark.parametrize("n", [os.getpid()])
        def test_unstable(n): pass
        @pytest.mark.parametrize("n", [os.getpid()])
        @pytest.mark.parametrize("why", [
            pytest.param("gate", marks=requires_gpu(memory="9TiB")),
            pytest.param("mark", marks=pytest.mark.skip),
        ])
        def test_skipped(n, why): pass
        def test_stable(): pass
    """)
    result = suite.run("--gpu-isolate=always")
    result.pytest.assert_outcomes(errors=1, skipped=2, passed=1)
    assert "an id that is the same in every process" in result.stdout


def test_a_skip_after_a_fault_is_judged_in_the_child_with_the_projects_hooks(suite):
    suite.pytester.makeconftest("""
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport():
            report = yield
            if report.skipped:
                report.outcome, report.longrepr = "failed", "no skips in CI"
            return report
    """)
    suite.tests(GUILTY + '@requires_gpu(memory="9TiB")\ndef test_gated(): pass')
    suite.run().pytest.assert_outcomes(failed=1, errors=1)


def test_pytest_exit_in_a_child_ends_the_run(suite):
    suite.tests("def test_a(): pytest.exit('enough', returncode=9)\ndef test_b(): pass")
    result = suite.run("--gpu-isolate=always")
    assert (result.returncode, result.outcomes) == (9, {})
    assert "enough" in result.stdout


@pytest.mark.parametrize("mode", ["on-fault", "always"])
def test_one_item_can_run_with_other_variables(suite, mode):
    suite.pytester.makeconftest("""
        from pytest_gpulaunch.isolation.relay import run_in_child
        def pytest_itemcollected(item):
            if "elsewhere" in item.name:
                run_in_child(item, {"CUDA_VISIBLE_DEVICES": "1,0"})
    """)
    body = "def test_{}(gpu_info): note(gpu_info.compute_capability)\n"
    suite.tests(body.format("first") + body.format("elsewhere"), "test_a")
    suite.tests(body.format("last"), "test_b")
    result = suite.run(
        f"--gpu-isolate={mode}", devices=["a100", "h100"], env={"CUDA_VISIBLE_DEVICES": "0"}
    )
    result.pytest.assert_outcomes(passed=3)
    assert suite.notes() == [(0, "8.0"), (1, "9.0"), (0, "8.0")]


def test_a_group_of_xdist_and_a_repeated_test_reach_the_child(suite):
    suite.tests("""
        @pytest.fixture
        def fresh(): note("up")
        @pytest.mark.xdist_group("one")
        def test_it(fresh): pass
    """)
    result = suite.run("--gpu-isolate=always", "-n1", "--dist=loadgroup", plugins=["xdist"])
    result.pytest.assert_outcomes(passed=1)
    result = suite.run("--gpu-isolate=always", "--keep-duplicates", "test_it.py", "test_it.py")
    result.pytest.assert_outcomes(passed=2)
    assert suite.notes() == [(0, "up"), (1, "up"), (1, "up")]


@pytest.mark.parametrize("capture", ["fd", "no"])
def test_a_child_shows_its_tests_output_but_not_its_start(suite, capture):
    suite.pytester.makeconftest("""
        import sys
        def pytest_configure(): print("<configure>", file=sys.stderr)
        def pytest_collection_finish(): print("<collected>")
        def pytest_unconfigure(): print("<unconfigure>")
    """)
    suite.tests("""
        @pytest.mark.parametrize("n", range(2))
        def test_guilty(cuda_context, capsys, n):
            with capsys.disabled():
                print(f"<{n}>", end="")
            run(cuda_context, "fault")
        def test_replaces_the_streams(monkeypatch):
            mute = type("NoFlush", (), {"write": len})()
            monkeypatch.setattr("sys.stdout", mute)
            monkeypatch.setattr("sys.stderr", mute)
    """)
    result = suite.run(f"--capture={capture}")
    assert "<0>F<1>F." in result.stdout
    result.pytest.assert_outcomes(failed=2, passed=1)
    assert result.stderr == "<configure>\n"
    assert result.stdout.count("<collected>") == result.stdout.count("<unconfigure>") == 1


def test_a_child_that_cannot_start_is_quoted(suite):
    suite.pytester.makeconftest("open('only-once', 'x').close()")
    suite.tests("def test_it(): pass")
    result = suite.run("--gpu-isolate=always")
    assert (result.returncode, result.outcomes) == (1, {})
    result.pytest.stdout.fnmatch_lines(["1 test did not run: *as it started.", "*FileExistsError*"])


def test_no_handle_is_freed_after_a_fault_but_files_are_written(suite):
    suite.tests("""
        import atexit, gc, weakref, numpy as np
        class Handle:
            def __del__(self, abort=os.abort): abort()
        # As CuPy's modules are: unknown to the collector, in a cache that is emptied at exit.
        CACHE = {}
        atexit.register(CACHE.clear)
        LOG = open("log.txt", "a")
        def test_guilty(cuda_context):
            global HANDLE, WATCH
            HANDLE, CACHE["key"] = Handle(), np.zeros(1)
            assert not gc.is_tracked(CACHE["key"])
            WATCH = weakref.ref(CACHE["key"], lambda _, abort=os.abort: abort())
            LOG.write("unflushed")
            run(cuda_context, "fault")
        def test_sound(stream): pass
    """)
    result = suite.run()
    assert result.outcomes == {"guilty": "FAILED", "sound": "PASSED"}
    assert (result.returncode, result.stderr) == (1, "")
    assert (suite.path / "log.txt").read_text() == "unflushed"
    assert not result.calls_to("cuModuleUnload")


@pytest.mark.parametrize(
    ("module", "busy", "resets"),
    [("jaxlib", False, 0), ("torch.distributed", True, 0), ("torch.distributed", False, 1)],
)
def test_a_context_that_other_threads_may_use_is_not_reset(suite, module, busy, resets):
    suite.tests(f"""
        import sys, types
        sys.modules[{module!r}] = types.SimpleNamespace(is_initialized=lambda: {busy})
        def test_guilty(cuda_context): run(cuda_context, "fault")
        def test_sound(stream): pass
    """)
    result = suite.run()
    assert result.outcomes == {"guilty": "FAILED", "sound": "PASSED"}
    assert len(result.calls_to("cuDevicePrimaryCtxReset")) == resets


def test_watching_for_faults_loads_neither_numpy_nor_the_compiler(suite):
    suite.pytester.makepyfile("""
        import sys
        def test_it(gpu_info): assert not {"numpy", "launchlib.compiler.building"} & {*sys.modules}
    """)
    suite.run().pytest.assert_outcomes(passed=1)
