"""Plugins that act at session end on what the tests did, when those ran in other processes."""

import pytest

GOLDEN_FILES = """
    import pathlib, tempfile, shutil, pytest
    USED = []
    @pytest.fixture
    def golden(request): USED.append(request.node.name)
    def pytest_configure(config):
        config.scratch = tempfile.mkdtemp(prefix="scratch", dir=".")
        pathlib.Path(config.scratch, "lock").touch()
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(session):
        shutil.rmtree(session.config.scratch)
        for path in pathlib.Path("golden").iterdir():
            if path.name not in USED:
                path.unlink()
        pathlib.Path("used.txt").write_text(f"used {USED}")
        if not USED:
            session.exitstatus = 1
        return (yield)
    def pytest_terminal_summary(terminalreporter):
        terminalreporter.line(f"from {USED[0]} to {USED[-1]}")
"""
TESTS = """
    def test_a(golden): pass
    {}
    def test_c(golden): pass
"""


@pytest.fixture
def golden(suite):
    suite.pytester.makeconftest(GOLDEN_FILES)
    folder = suite.pytester.mkdir("golden")
    for name in ("test_a", "test_c", "stale"):
        (folder / name).write_text(name)
    (suite.path / "used.txt").write_text("earlier")
    return lambda: sorted(path.read_text() for path in folder.iterdir())


def test_a_child_that_ran_every_test_ends_the_session_as_one_process_would(suite, golden):
    suite.tests(TESTS.format(""))
    result = suite.run("--gpu-timeout=60")
    assert (result.returncode, result.stderr) == (0, ""), result
    assert golden() == ["test_a", "test_c"]
    assert (suite.path / "used.txt").read_text() == "used ['test_a', 'test_c']"
    assert result.stdout.count("from test_a to test_c") == 1
    assert not [*suite.path.glob("scratch*"), *suite.path.rglob("gpulaunch-kept-*")]


def test_a_process_that_ran_some_of_the_tests_destroys_no_file(suite, golden):
    suite.tests(TESTS.format("@expects_device_fault\n    def test_b(): fault_without_launchlib()"))
    result = suite.run()
    assert result.returncode == 0, result
    assert golden() == ["stale", "test_a", "test_c"]
    kept = [
        line.rpartition(" is in ")[2] for line in result.stderr.splitlines() if "rewrote" in line
    ]
    assert [(suite.path / path).read_text() for path in kept] == ["earlier", "used ['test_c']"]
    assert "from test_a to test_a" in result.stdout
    assert "from test_c to test_c" in result.stdout
    assert not list(suite.path.glob("scratch*"))


def test_what_a_killed_child_had_gathered_is_said_to_be_missing(suite, golden):
    suite.tests(TESTS.format("def test_b(): os.abort()"))
    suite.pytester.makeconftest(GOLDEN_FILES.partition("    def pytest_terminal")[0])
    result = suite.run("--gpu-isolate=always")
    assert golden() == ["stale", "test_a", "test_c"]
    assert "::test_b did not end its session, so what conftest gathered" in result.stderr


TIDY_CONFTEST = """
    import os, pathlib, shutil, pytest
    USED, HERE = [], pathlib.Path()
    @pytest.fixture
    def golden(request):
        USED.append(request.node.name)
        (HERE / f"output-{request.node.name}").touch()
    def pytest_configure():
        shutil.copytree("golden", f"copy-{os.getpid()}")
    def pytest_collection_finish():
        (HERE / f"lock-{os.getpid()}").touch()
    def pytest_deselected(items):
        items[0].session
    def pytest_sessionfinish():
        shutil.rmtree(f"copy-{os.getpid()}")
        for name in [f"lock-{os.getpid()}", *(f"output-{name}" for name in USED)]:
            os.remove(name)
        print("\\nused", USED, flush=True)
    def pytest_unconfigure():
        if "test_c" not in USED:
            os.remove("golden/test_c")
        print("leaving at once", flush=True)
        os._exit(0)
"""


@pytest.mark.parametrize("split", [False, True])
def test_a_conftest_removes_what_its_own_process_made_and_may_leave_at_once(suite, golden, split):
    suite.pytester.makeconftest(TIDY_CONFTEST)
    fault = "@expects_device_fault\n    def test_b(): fault_without_launchlib()"
    suite.tests(TESTS.format(fault * split))
    result = suite.run(*["--gpu-timeout=60"] * (not split))
    assert result.returncode == 0, result
    assert golden() == ["stale", "test_a", "test_c"]
    assert result.stderr.count("golden/test_c as its") == len(result.stderr.splitlines()) == split
    assert not [
        each for kind in ("copy", "lock", "output") for each in suite.path.glob(f"{kind}-*")
    ]
    used = [line for line in result.stdout.splitlines() if line.startswith("used")]
    assert used == (
        ["used ['test_c']", "used ['test_a']"] if split else ["used ['test_a', 'test_c']"]
    )
    assert result.stdout.count("leaving at once") == 1


@pytest.mark.parametrize("failure", ["session.exitstatus = 1", "raise SystemExit(1)"])
def test_a_conftest_that_judges_the_parents_report_can_fail_the_run(suite, failure):
    suite.pytester.makeconftest(f"""
        def pytest_sessionfinish(session):
            if session.config.option.xmlpath:
                {failure}
    """)
    suite.tests("def test_it(stream): pass")
    assert suite.run("--gpu-isolate=always", "--junitxml=out.xml").returncode == 1


def test_a_file_dated_just_before_the_start_by_a_coarse_clock_is_the_runs_own(suite):
    suite.pytester.makeconftest("""
        import os
        from pytest_gpulaunch.session import STARTED
        def pytest_configure(config):
            open(name := f"lock{os.getpid()}", "w").close()
            config.stash[STARTED] = os.stat(name).st_ctime + 0.003
        def pytest_unconfigure(): os.remove(f"lock{os.getpid()}")
    """)
    suite.tests("def test_a(cuda_context): run(cuda_context, 'fault')\ndef test_b(stream): pass")
    assert (suite.run().stderr, list(suite.path.glob("lock*"))) == ("", [])
