"""What `gpu_timer` and `gpu_kernels` make of each kind of run."""

import json

import pytest

from launchlib import Block, FormatError, Grid
from launchlib.capability.report import Timing, read_report
from launchlib.harness.trace import KernelRun
from pytest_gpulaunch.measuring.kernels import KernelsThatRan

# The stand-in driver runs nothing, so a function's time is the number that it returns.
SCRIPTED_CLOCK = """
from launchlib.backend.stopwatch import Lap
from launchlib.harness import stopwatch, trace
from pytest_gpulaunch.measuring import sampling

class Stopwatch:
    def __init__(self, backend): pass
    def lap(self, function, patience):
        time = function() or 0
        return Lap(time >= 0, 0, 1 + time)

stopwatch.Stopwatch = Stopwatch
trace._start = lambda: "there is no CUPTI here"
REAL_LOOKS, sampling._LOOKS = sampling._LOOKS, ((0.001, 1), (0.002, 1))
"""
TIMED = """
    def test_time(gpu_timer):
        assert gpu_timer(lambda: 100).median_us == 100
    def test_within(gpu_timer):
        assert gpu_timer.compare(lambda: 1020, lambda: 1000).ratio == 1.02
    def test_slow(gpu_timer):
        gpu_timer.compare(lambda: 1100, lambda: 1000)
    def test_undecided(gpu_timer):
        gpu_timer.compare(lambda: 1051, lambda: 1000)
"""
SUMMARY = [
    "test_it.py:7 test_slow * too slow * 1,100.00 us, 1.100 x the baseline's 1,000.00 us (*",
    "test_it.py:9 test_undecided * undecided *(surely 1.048 to 1.053); at_most is 1.05",
    "test_it.py:3 test_time * timed * 100.00 us",
    "test_it.py:5 test_within * within *",
    "gpu_timer left 1 comparison undecided, which is no failure*",
    "gpu_timer used events for 4 calls: *2.5 us, and there is no CUPTI here",
]


@pytest.fixture
def suite(suite):
    suite.pytester.makeconftest(SCRIPTED_CLOCK)
    return suite


@pytest.mark.parametrize("flags", [[], ["--gpu-timeout=60"], ["-pxdist.plugin", "-n1"]], ids=str)
def test_times_reach_the_summary_and_the_report(suite, flags):
    suite.tests(TIMED)
    result = suite.run("--gpu-report=out.json", *flags)
    result.pytest.assert_outcomes(passed=3, failed=1)
    result.pytest.stdout.fnmatch_lines(
        ["E*AssertionError: The candidate takes 1,100.00*", *SUMMARY]
    )
    (time,), _, (slow,), _ = (each.timings for each in read_report(suite.path / "out.json").tests)
    assert time == Timing("test_it.py:3", "timed", time.reason, time.rounds, median_us=100)
    assert (slow.verdict, slow.baseline_us, slow.ratio, slow.at_most) == (
        "too slow",
        1000,
        1.1,
        1.05,
    )


def test_misuse_and_noise(suite):
    suite.tests("""
        import itertools, random
        @pytest.mark.parametrize("error, words, call", [
            (TypeError, "fn is a int; .* not `f.x.`", lambda timer: timer(5)),
            (TypeError, "at_most is '1'", lambda timer: timer.compare(int, int, at_most="1")),
            (ValueError, "at_most is 0;", lambda timer: timer.compare(int, int, at_most=0)),
            (ValueError, "fn gave .* no work", lambda timer: timer(lambda: 0)),
            (ValueError, "baseline waits", lambda timer: timer.compare(lambda: 9, lambda: -1)),
        ])
        def test_refused(gpu_timer, error, words, call):
            with pytest.raises(error, match=words): call(gpu_timer)
        def test_a_late_host_is_tried_again(gpu_timer):
            times = itertools.cycle([-1, -1, 50])
            assert gpu_timer(lambda: next(times)).median_us == 50
        def test_turns_are_shuffled_by_another_generator(gpu_timer):
            turns, before = [], random.getstate()
            gpu_timer.compare(lambda: turns.append("a") or 50, lambda: turns.append("b") or 500)
            rounds = set(zip(turns[::2], turns[1::2]))
            assert (rounds, random.getstate()) == ({("a", "b"), ("b", "a")}, before)
        def test_many(gpu_timer):
            for _ in range(20): gpu_timer(lambda: 7)
        def test_no_cupti(gpu_kernels):
            with gpu_kernels() as ran: pass
            note("went on")
            assert "fallback" not in ran.names
    """)
    result = suite.run()
    result.pytest.assert_outcomes(passed=8, skipped=1)
    result.pytest.stdout.fnmatch_lines(
        ["*gpu_kernels measured nothing: there is no CUPTI here", "and 2 more, which -v shows"]
    )
    assert suite.notes() == [(0, "went on")]


@pytest.mark.parametrize(
    ("flags", "options", "why"),
    [
        (["--gpu-guard"], {}, "--gpu-guard changes how long kernels take"),
        (["--gpu-as=h100"], {}, "--gpu-as changes how long kernels take"),
        ([], {"env": {"CUDA_LAUNCH_BLOCKING": "1"}}, "CUDA_LAUNCH_BLOCKING=1 *"),
    ],
)
def test_where_times_mean_nothing_it_does_not_judge(suite, flags, options, why):
    suite.tests("""
        def test_gate(gpu_timer):
            gpu_timer.compare(lambda: note("slow") or 900, lambda: note("fast") or 9)
        def test_figure(gpu_timer):
            assert gpu_timer(lambda: 900).median_us < 10
    """)
    result = suite.run(*flags, **options)
    result.pytest.assert_outcomes(passed=1, skipped=1)
    result.pytest.stdout.fnmatch_lines([f"gpu_timer did not judge 2 calls: {why}"])
    assert [text for _, text in suite.notes()] == ["slow", "fast"]


def test_a_timed_test_has_the_gpu_to_itself(suite):
    suite.tests("""
        def work(name):
            note("in", name); time.sleep(0.2); note("out", name)
        @pytest.mark.parametrize("copy", range(2))
        class TestIt:
            def test_other(self, gpu_info, copy): work("other")
            def test_timed(self, gpu_timer, copy): work("timed")
    """)
    suite.run("-n2", plugins=["xdist.plugin"]).pytest.assert_outcomes(passed=4)
    inside = []
    for _, text in suite.notes():
        way, name = text.split()
        (inside.append if way == "in" else inside.remove)(name)
        assert "timed" not in inside or inside == ["timed"]


def test_a_timer_asked_for_too_late_to_have_the_gpu_does_not_judge(suite):
    suite.tests("""
        def test_late(request, cuda_context):
            request.getfixturevalue("gpu_timer").compare(lambda: 900, lambda: 9)
    """)
    suite.run().pytest.assert_outcomes(failed=1)
    result = suite.run("-n1", plugins=["xdist.plugin"]).pytest
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["gpu_timer did not judge 1 call: other workers may use the GPU*"])


def test_one_stray_reading_does_not_excuse_a_slow_function(suite):
    suite.tests("""
        import itertools, types, conftest
        def test_twice_as_slow(gpu_timer, monkeypatch):
            clock = types.SimpleNamespace(perf_counter=itertools.count(step=0.005).__next__)
            monkeypatch.setattr(conftest.sampling, "_LOOKS", conftest.REAL_LOOKS)
            monkeypatch.setattr(conftest.sampling, "time", clock)
            baseline = itertools.chain([50e3] * 8, [120e3], itertools.repeat(50e3))
            def candidate():
                for _ in range(40): clock.perf_counter()
                return 100e3
            gpu_timer.compare(candidate, lambda: next(baseline))
    """)
    suite.run().pytest.stdout.fnmatch_lines(["*test_twice_as_slow * too slow * 2.000 x*"])


def test_what_ran_can_be_asked_by_name_in_any_way():
    kernels = [KernelRun(name, Grid(1), Block(1), 0) for name in ("a", "b", "a")]
    ran = KernelsThatRan([kernels])
    assert ("b" in ran, "c" in ran, kernels[1] in ran) == (True, False, True)
    assert (ran.count("a"), ran.index("a", 1), ran.index(kernels[1])) == (2, 2, 1)
    assert (ran == ["a", "b", "a"], ran == kernels, ran != ["a"]) == (True, True, True)
    assert KernelsThatRan([[]]) == []


BOTH = """
    import launchlib as ll
    @pytest.fixture
    def launch(cuda_context):
        kernel = cuda_context.compile("__global__ void k() {}").kernel("k")
        return lambda block=1: ll.launch(kernel, grid=1, block=block)
    def test_timer(gpu_timer, launch):
        assert gpu_timer(launch).median_us < 0
    def test_kernels(gpu_kernels, launch):
        with gpu_kernels() as ran: launch()
        assert ran.names == ["another"]
    def test_bad_baseline(gpu_timer, launch):
        gpu_timer.compare(launch, lambda: launch(2048))
"""


@pytest.mark.usefixtures("compiler_loaded")
def test_a_dry_run_checks_the_launches(project):
    project.tests(BOTH)
    outcomes = [each.outcome for each in project.results("--gpu-dry-run=h100").values()]
    assert outcomes == ["checked", "checked", "failed"]


def test_with_no_gpu_they_skip(project):
    project.without_gpu()
    project.tests("""
        def test_timer(gpu_timer): raise SystemError
        def test_kernels(gpu_kernels): raise SystemError
    """)
    assert [each.outcome for each in project.results().values()] == ["skipped"] * 2


@pytest.mark.parametrize("figure", ["fast", True, 10**400], ids=type)
def test_a_stored_time_must_be_a_number(tmp_path, request, figure):
    report = json.loads((request.path.parents[1] / "data/formats/report-1.json").read_text())
    timing = {"place": "a.py:1", "verdict": "timed", "rounds": 11, "median_us": figure}
    report["tests"][0]["timings"] = [timing]
    (tmp_path / "report.json").write_text(json.dumps(report))
    with pytest.raises(FormatError, match=r"timings\[0\]\.median_us.*a finite number"):
        read_report(tmp_path / "report.json")
