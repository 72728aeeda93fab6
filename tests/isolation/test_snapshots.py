"""Children after the first are forked from a snapshot, and must be as good as fresh ones."""

import os
import select
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="snapshots need /proc")

STORM = """
    @expects_device_fault
    @pytest.mark.parametrize("n", range(4))
    def test_it(cuda_context, n, request, tmp_path):
        {}
        run(cuda_context, "fault")
"""


def storm(suite, before, body):
    suite.tests(textwrap.dedent(before) + textwrap.dedent(STORM.format(body)))


def importers(suite):
    """For each test, the number of the process that did what it noted, in order of appearance."""
    noted = [text for _, text in suite.notes()]
    return [list(dict.fromkeys(noted)).index(each) for each in noted]


def test_later_children_neither_import_nor_share_what_tests_change(suite, tmp_path):
    before = """
        import random
        IMPORTED_IN, SEEN = os.getpid(), []
        random.seed(1)
    """
    body = """SEEN.append(n); note(IMPORTED_IN)
        assert SEEN == [n] and random.random() == random.Random(1).random()
        (tmp_path / "mine").touch()
        with pytest.raises(ChildProcessError): os.wait()"""
    storm(suite, before, body)
    result = suite.run("-Werror", f"--basetemp={tmp_path / 'base'}")
    result.pytest.assert_outcomes(passed=4)
    assert (result.returncode, result.stderr) == (0, "")
    assert importers(suite) == [0, 1, 1, 1]
    assert len(list(tmp_path.glob("base/child*/test_it_?_0/mine"))) == 3


def test_a_suite_that_starts_cuda_as_it_is_imported_goes_on_from_just_before(suite):
    suite.pytester.makepyfile(
        slow="import os, time; BEFORE = os.getpid(); time.sleep(0.3)",
        eager="import os; from cuda.bindings import driver; driver.cuInit(0); AFTER = os.getpid()",
    )
    suite.pytester.makeconftest("import slow, eager")
    body = """note(slow.BEFORE); assert eager.AFTER == os.getpid()
        os.mkdir(f"unseeded-{random.random()}")"""
    storm(suite, "import random, slow, eager", body)
    suite.run().pytest.assert_outcomes(passed=4)
    assert importers(suite) == [0, 1, 1, 1]


def test_what_a_conftest_makes_and_cleans_up_is_made_for_each_child(suite):
    suite.pytester.makeconftest("""
        import shutil, tempfile
        def pytest_configure(config):
            config.scratch = tempfile.mkdtemp(dir=".", prefix="scratch")
            open(f"{config.scratch}/lock", "w").close()
        def pytest_unconfigure(config):
            shutil.rmtree(config.scratch)
    """)
    storm(suite, "", "assert os.listdir(request.config.scratch) == ['lock']")
    result = suite.run()
    result.pytest.assert_outcomes(passed=4)
    assert (result.stderr, list(suite.path.glob("scratch*"))) == ("", [])


MADE_IF_MISSING = """
import atexit, os, shutil
if not os.path.isdir("work"): os.mkdir("work")
"""
START_UPS = {
    "atexit": MADE_IF_MISSING + "atexit.register(shutil.rmtree, 'work', True)",
    "unconfigure": MADE_IF_MISSING + "def pytest_unconfigure(): os.system('rm -rf work')",
    "plugin object": MADE_IF_MISSING
    + "class Plugin:\n def pytest_sessionfinish(self): os.system('rm -rf work')\n"
    + "def pytest_configure(config): config.pluginmanager.register(Plugin())",
    "clearing": """
import os, pytest, shutil
shutil.rmtree("work", ignore_errors=True)
@pytest.fixture(scope="session", autouse=True)
def work(): os.mkdir("work")
""",
}


@pytest.mark.parametrize("conftest", START_UPS.values(), ids=START_UPS)
def test_a_start_that_goes_with_a_clean_up_is_repeated(suite, conftest):
    suite.pytester.makeconftest(conftest)
    storm(suite, "", "assert os.path.isdir('work')")
    suite.run().pytest.assert_outcomes(passed=4)


def test_a_librarys_object_that_is_tied_to_its_process_is_made_in_each_child(suite):
    (installed := suite.path / "site-packages").mkdir()
    (installed / "locks.py").write_text(
        "import os\nclass Lock:\n def __init__(self): self.pid = os.getpid()"
    )
    before = "import sys; sys.path.append('site-packages'); import locks; LOCK = locks.Lock()"
    storm(suite, before, "assert LOCK.pid == os.getpid() and os.getpid.__module__ == 'posix'")
    suite.run().pytest.assert_outcomes(passed=4)


def test_a_fork_finalises_what_it_inherited(suite):
    suite.pytester.makepyfile(
        results="""
        class Results:
            file = None
        CYCLE = Results(); CYCLE.me = CYCLE
        """
    )
    before = "import gc, weakref, results; IMPORTED_IN = os.getpid()"
    body = """if n == 2: dead = weakref.ref(vars(results).pop("CYCLE")); gc.collect()
        assert n != 2 or dead() is None"""
    last = """
def test_last(stream):
    assert IMPORTED_IN != os.getpid()
    results.Results.file = open("results.txt", "w"); results.Results.file.write("kept")
"""
    suite.tests(before + textwrap.dedent(STORM.format(body)) + last)
    suite.run().pytest.assert_outcomes(passed=5)
    assert (suite.path / "results.txt").read_text() == "kept"


def test_a_fork_that_is_of_no_use_gives_way_to_a_fresh_child(suite):
    suite.pytester.makeconftest("""
        import os, time
        MINE = os.getpid()
        time.sleep(0.3)
        import colorsys
        from cuda.bindings import driver
        driver.cuInit(0)
        collect_ignore = [] if MINE == os.getpid() else ["test_it.py"]
    """)
    storm(suite, "", "pass")
    result = suite.run()
    result.pytest.assert_outcomes(passed=4)
    assert result.returncode == 0


def test_forks_crash_time_out_and_are_covered_as_other_children_are(suite):
    names = ["first", "second", "third"]
    suite.pytester.makepyfile(lib="".join(f"def {name}():\n    pass\n" for name in names))
    suite.tests("""
        import lib
        IMPORTED_IN = os.getpid()
        def test_exit(): os._exit(3)
        def test_fault(cuda_context): lib.first(); run(cuda_context, "fault")
        def test_segfault(): print("last words"); ctypes.string_at(0)
        @requires_gpu(timeout=0.5)
        def test_stuck(): time.sleep(30)
        def test_fault_again(cuda_context): lib.second(); run(cuda_context, "fault")
        def test_sound(stream): lib.third(); assert IMPORTED_IN != os.getpid()
    """)
    result = suite.run("--cov=lib", "--cov-fail-under=100", plugins=["pytest_cov"])
    result.pytest.assert_outcomes(passed=1, failed=5)
    result.pytest.stdout.fnmatch_lines(
        [
            "*killed by signal 11*",
            "*line 6 in test_segfault",
            "last words",
            "Timed out after 0.5 s*",
            "*line 8 in test_stuck",
            "Required test coverage of 100% reached*",
        ]
    )


def test_what_a_library_does_as_the_snapshot_is_taken_is_not_the_projects_doing(suite):
    (installed := suite.path / "site-packages").mkdir()
    (installed / "locks.py").write_text(
        "import os, time\nos.register_at_fork(before=lambda: os.getpid())\ntime.sleep(0.3)"
    )
    suite.pytester.makepyfile(later="")
    suite.pytester.makeconftest("import sys; sys.path.append('site-packages'); import locks, later")
    storm(suite, "IMPORTED_IN = os.getpid()", "note(IMPORTED_IN)")
    suite.run().pytest.assert_outcomes(passed=4)
    assert importers(suite) == [0, 1, 1, 1]


def test_a_fork_goes_on_if_its_snapshot_is_killed(suite):
    suite.tests("""
        IMPORTED_IN = os.getpid()
        @expects_device_fault
        @pytest.mark.parametrize("n", range(2))
        def test_fault(cuda_context, n): run(cuda_context, "fault")
        def test_sound(stream):
            assert IMPORTED_IN != os.getpid()
            os.kill(os.getppid(), 9)  # As the kernel may, when memory runs out.
            time.sleep(0.5)
        def test_bad(): os._exit(3)
        def test_afresh(stream): assert IMPORTED_IN == os.getpid()
    """)
    result = suite.run()
    result.pytest.assert_outcomes(passed=4, failed=1)
    result.pytest.stdout.fnmatch_lines(["FAILED*test_bad*"])


@pytest.mark.parametrize("ending", ["pass", "os.kill(RUN, 9); time.sleep(200)"])
def test_neither_the_snapshot_nor_a_folder_outlives_the_run(suite, tmp_path, ending):
    os.mkfifo(suite.path / "held")
    held = os.open(suite.path / "held", os.O_RDONLY | os.O_NONBLOCK)
    # Every process of the run has it as its standard error.
    suite.pytester.makepyfile(
        sitecustomize="""
        import os
        os.dup2(os.open("held", os.O_WRONLY), 2)
        os.environ.setdefault("RUN", str(os.getpid()))
        """
    )
    before = "RUN, IMPORTED_IN = int(os.environ['RUN']), os.getpid()"
    storm(suite, before, f"if n == 3: note(IMPORTED_IN != os.getpid()); {ending}")
    suite.run(env={"TMPDIR": str(tmp_path), "PYTHONPATH": str(suite.path)})
    try:
        assert select.select([held], [], [], 20)[0]
        assert os.read(held, 1000) == b""
    finally:
        os.close(held)
    assert suite.notes() == [(0, "True")]
    assert not list(tmp_path.glob("gpulaunch-*"))


def test_a_run_with_no_fault_takes_no_snapshot(suite):
    suite.pytester.makeconftest("import os; os.register_at_fork(before=os.abort)")
    suite.tests("def test_it(stream): pass")
    suite.run("--gpu-timeout=60").pytest.assert_outcomes(passed=1)


JUDGE = """
import ctypes, mmap, os, signal, socket, subprocess, sys, threading
from pathlib import Path
from pytest_gpulaunch.isolation import inheritance

def judge(code, filename):
    watched = inheritance.Inheritance(Path("childs-own").absolute())
    sys.addaudithook(lambda event, args: event in inheritance.EVENTS and watched.note(event, args))
    exec(compile(code, filename, "exec"), globals())
    return watched.can_be_shared() and not inheritance.has_other_threads()

for code, filename in zip(sys.argv[1::2], sys.argv[2::2]):
    if not os.fork():
        print(judge(code, filename), flush=True)
        os._exit(0)
    os.wait()
"""
PROJECT, LIBRARY = "/project/conftest.py", "/venv/site-packages/library.py"
SHAREABLE = {
    ("open('old').close()", PROJECT): True,
    ("os.mkdir('gone'); os.rmdir('gone')", LIBRARY): True,
    ("Path('absent').unlink(missing_ok=True)", PROJECT): False,
    ("signal.alarm(500)", LIBRARY): False,
    ("t = threading.Thread(target=os.system, args=['true']); t.start(); t.join()", PROJECT): False,
    ("os.mkdir('__pycache__'); os.mkdir('childs-own')", PROJECT): True,
    ("os.mkdir('new')", LIBRARY): False,
    ("Path('new').mkdir(exist_ok=True)", LIBRARY): True,
    ("Path('new').mkdir(exist_ok=True)", PROJECT): False,
    ("Path('old').write_text('')", PROJECT): False,
    ("kept = open('old')", LIBRARY): False,
    ("kept = socket.socketpair()", LIBRARY): False,
    ("kept = mmap.mmap(-1, 10)", LIBRARY): False,
    ("subprocess.run('true')", LIBRARY): True,
    ("subprocess.run('true')", PROJECT): False,
    ("kept = subprocess.Popen('true')", LIBRARY): False,
    (
        "c = ctypes.CDLL(None); c.pthread_create((ctypes.c_long * 1)(), None, c.pause, None)",
        LIBRARY,
    ): False,
}


def test_what_keeps_a_process_from_being_shared(tmp_path):
    (tmp_path / "old").touch()
    command = [sys.executable, "-c", JUDGE, *(each for case in SHAREABLE for each in case)]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    verdicts = [word == "True" for word in said.stdout.split()]
    assert dict(zip(SHAREABLE, verdicts, strict=True)) == SHAREABLE
