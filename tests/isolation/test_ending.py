"""Ctrl-C, SIGTERM, and children that are slow to end."""

import time

import pytest

CTRL_C = """
    import signal, threading
    def signal_soon(process, number=signal.SIGINT):
        threading.Timer(0.3, os.kill, (process, number)).start()
"""


@pytest.mark.parametrize("flag", ["--gpu", "--gpu-leaks", "--gpu-guard"])
def test_ctrl_c_does_not_wait_for_a_kernel(suite, flag):
    suite.tests(
        CTRL_C
        + """
    @pytest.fixture(scope="session")
    def table(cuda_context):
        yield cuda_context.to_device([1])
        note("torn down")
    def test_long(cuda_context, table, stream): run(cuda_context, "stall"); signal_soon(os.getpid())
    def test_next(): note("ran")
    """
    )
    result = suite.run(flag)
    assert result.returncode == pytest.ExitCode.INTERRUPTED, result
    assert suite.notes() == [(0, "torn down")]
    # The stand-in logs a call as it returns, and these return only once the kernel has ended.
    since = [call["call"] for call in result.calls]
    since = since[max(at for at, name in enumerate(since) if name.startswith("cuLaunchKernel")) :]
    assert not {"cuCtxSynchronize", "cuStreamSynchronize", "cuMemFree"}.intersection(since)


def test_ctrl_c_lets_a_child_finish_a_slow_teardown(suite):
    suite.pytester.makeconftest("""
        from pytest_gpulaunch.isolation import process, relay
        process._QUIET_SECONDS, relay._SHORT_PATIENCE_SECONDS = 0.5, 1.5
    """)
    suite.tests(
        CTRL_C
        + """
    @pytest.fixture(scope="session")
    def server():
        yield
        time.sleep(2.5)
        note("cleaned")
    def test_slow(server): signal_soon(os.getppid()); time.sleep(30)
    """
    )
    result = suite.run("--gpu-isolate=always")
    assert result.returncode == pytest.ExitCode.INTERRUPTED, result
    assert suite.notes() == [(0, "cleaned")]
    assert "gpu: waiting for a child process's fixtures" in result.stdout


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_killed_run_leaves_no_folder(suite, tmp_path, name):
    suite.tests(
        CTRL_C
        + f"""
    def test_slow():
        note(*os.listdir(os.environ["TMPDIR"]))
        signal_soon(os.getppid(), signal.{name})
        time.sleep(30)
    """
    )
    suite.run("--gpu-isolate=always", env={"TMPDIR": str(tmp_path)})
    assert "gpulaunch-" in suite.notes()[0][1]
    assert_no_folder_is_left(tmp_path)


def test_a_run_that_is_killed_as_it_reads_a_dead_childs_folder_leaves_none(suite, tmp_path):
    suite.pytester.makeconftest("""
        import os
        from pytest_gpulaunch.isolation import coverage_data
        coverage_data.collect = lambda *_: os.kill(os.getpid(), 9)
    """)
    suite.tests("def test_it(): pass")
    assert suite.run("--gpu-isolate=always", env={"TMPDIR": str(tmp_path)}).returncode == -9
    assert_no_folder_is_left(tmp_path)


def assert_no_folder_is_left(tmp_path):
    deadline = time.monotonic() + 10
    while list(tmp_path.glob("gpulaunch-*")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(tmp_path.glob("gpulaunch-*"))


def test_a_thread_does_not_hold_up_a_recovery(suite):
    suite.tests("""
        import atexit, threading
        def test_faults(cuda_context):
            atexit.register(note, "atexit")
            threading.Thread(target=time.sleep, args=(500,)).start()
            run(cuda_context, "fault")
        def test_next(cuda_context): note("next")
    """)
    result = suite.run("--gpu-isolate=always")
    assert result.outcomes == {"faults": "FAILED", "next": "PASSED"}
    assert suite.notes() == [(0, "atexit"), (1, "next")]
    assert "was killed" not in result.stdout
