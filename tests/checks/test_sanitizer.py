"""`--gpu-sanitize` with a script in the tool's place, and logs laid out as the tool's are."""

import os

import pytest

from launchlib.harness.sanitizer import find_sanitizer
from pytest_gpulaunch.checks import sanitizer_log

# It takes options in pairs, starts the log, and runs the rest as a process of its own.
TOOL = """#!/bin/sh
export ARGUMENTS="$*"
while [ "${1#--}" != "$1" ]; do
    case $1 in --log-file) export LOG=$2;; --tool) export TOOL=$2;; esac
    shift 2
done
echo "========= COMPUTE-SANITIZER" > "$LOG"
"$@"
echo "$AT_EXIT" >> "$LOG"
echo "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)" >> "$LOG"
"""
RACE = """\
========= Error: Race reported between Write access at swap(int *)+0x90 in /a b/source.cu:3
=========     and Read access at swap(int *)+0xc0 in /a b/source.cu:4 [256 hazards]
=========
"""
SWAP = """__global__ void swap(int* x) {
    __shared__ int s[64];
    s[threadIdx.x] = 1;
    *x = s[63 - threadIdx.x];
}"""
OVERRUN = """\
========= Invalid __global__ write of size 4 bytes
=========     at fill+{offset:#x} in {file}:1
=========     by thread ({thread},0,0) in block (0,0,0)
=========     Address {address:#x} is out of bounds
=========     and is {address:,} bytes after the nearest allocation at 0x7f00 of size 4 bytes
=========
"""


@pytest.fixture
def sanitized(suite):
    tool = suite.pytester.mkdir("bin") / "compute-sanitizer"
    tool.write_text(TOOL)
    tool.chmod(0o755)
    path = f"{tool.parent}{os.pathsep}{os.environ['PATH']}"
    return lambda *args, **env: suite.run(
        "--gpu-sanitize=racecheck", *args, env={"PATH": path, **env}
    )


def test_a_finding_fails_its_test_with_the_source_line(suite, sanitized):
    suite.tests(f"""
        def log(text):
            with open(os.environ["LOG"], "a") as file:
                file.write(text)
        def test_other_source(cuda_context):
            assert os.environ["TOOL"] == "racecheck"
            cuda_context.compile("__global__ void other() {{\\n\\n;\\n}}", options=["-lineinfo"])
        def test_caution(stream): log("========= Warning: Detected overflow of barriers.\\n")
        def test_guilty(cuda_context):
            from launchlib.compiler.building import compile_source
            program = compile_source({SWAP!r}, cuda_context.device, None, (), ())
            assert b".debug_line" in program.image.data
            log({RACE!r})
        def test_after(stream): pass
    """)
    result = sanitized()
    result.pytest.assert_outcomes(passed=3, failed=1)
    result.pytest.stdout.fnmatch_lines(
        [
            "*_ test_guilty _*",
            "compute-sanitizer found errors in this test:",
            "Error: Race reported between Write access at * in /a b/source.cu:3",
            "        > s?threadIdx.x? = 1;",
            "    and Read access at *",
            "        > ?x = s?63 - threadIdx.x?;",
        ],
        consecutive=True,
    )
    assert "Detected overflow" in result.stdout
    assert "--gpu-sanitize watched 4 tests\n  The tool gave 1 warning about" in result.stdout


@pytest.mark.parametrize(("late", "exit_code"), [("", 0), (RACE, 1)], ids=["clean", "late"])
def test_a_finding_after_the_last_test_fails_the_run(suite, sanitized, late, exit_code):
    suite.tests("def test_it(stream): pass")
    result = sanitized(AT_EXIT=late)
    assert (result.outcomes, result.returncode) == ({"it": "PASSED"}, exit_code)
    assert ("Race reported" in result.stdout) == bool(late)


def test_a_debugger_cannot_combine_with_it(suite, sanitized):
    result = sanitized("--pdb")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "--gpu-sanitize runs tests in a child process, but --pdb" in result.stderr


def test_a_missing_tool_says_how_to_get_it(suite):
    if find_sanitizer():
        pytest.skip("compute-sanitizer is installed")
    result = suite.run("--gpu-sanitize=memcheck")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "pip install nvidia-cuda-sanitizer-api" in result.stderr


def test_many_threads_at_one_place_are_one_finding(tmp_path):
    file = tmp_path / "fill.cu"
    file.write_text("  x[i] = 0;\n")
    log = "".join(
        OVERRUN.format(offset=offset, file=file, thread=thread, address=999 + thread)
        for offset in range(7)
        for thread in range(3)
    )
    lines = sanitizer_log.summarise(log, {}).splitlines()
    assert lines.count("        > x[i] = 0;") == lines.count("    and 2 more like it") == 5
    assert lines[-1] == "and errors at 2 more places"


def test_no_line_is_quoted_if_two_sources_could_be_meant():
    sources = dict.fromkeys([SWAP, SWAP.replace("= 1", "= 2")], "source.cu")
    quoted = [line for line in sanitizer_log.summarise(RACE, sources).splitlines() if " > " in line]
    assert quoted == ["        > *x = s[63 - threadIdx.x];"]


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("Warning: Race reported between Write access at k+0x10", True),
        ("Warning: (Warp Level Programming) Potential RAW hazard detected at __shared__ 0x8", True),
        ("Internal Sanitizer Error: didn't track the launch.", True),
        ("Error: process didn't terminate successfully\n=========     It may have", False),
        ("Target application terminated before first instrumented API call", False),
        ("ERROR SUMMARY: 0 errors", False),
    ],
)
def test_what_counts_as_a_finding(line, counts):
    assert bool(sanitizer_log.summarise(f"========= {line}\n", {})) == counts


def test_a_test_that_dies_keeps_its_findings(suite, sanitized):
    suite.tests(f"""
        def test_it(stream):
            os.write(os.open(os.environ["LOG"], os.O_WRONLY | os.O_APPEND), {RACE.encode()!r})
            os.abort()
    """)
    result = sanitized()
    result.pytest.assert_outcomes(failed=1)
    result.pytest.stdout.fnmatch_lines(["compute-sanitizer had found:", "Error: Race reported *"])


def test_options_are_passed_on_and_take_the_place_of_ours(suite, sanitized):
    suite.tests('def test_it(stream): note(os.environ["ARGUMENTS"].partition(" -P -c")[0])')
    theirs = [f"--gpu-sanitize-option={each}" for each in ("--print-limit", "7")]
    assert sanitized("--gpu-sanitize=memcheck", *theirs).returncode == pytest.ExitCode.OK
    [(_, arguments)] = suite.notes()
    assert " --padding 4096 --print-limit 7 " in arguments
    assert arguments.count("--print-limit") == 1
    refused = sanitized("--gpu-sanitize-option=--log-file=x")
    assert refused.returncode == pytest.ExitCode.USAGE_ERROR
    assert "--log-file would keep the sanitizer's findings from" in refused.stderr


def test_beside_the_leak_check_memcheck_takes_no_host_backtraces(suite, sanitized):
    suite.tests('def test_it(stream): note(os.environ["ARGUMENTS"].partition(" -P -c")[0])')
    result = sanitized("--gpu-sanitize=memcheck", "--gpu-leaks")
    [(_, arguments)] = suite.notes()
    assert " --report-api-errors no --show-backtrace device " in arguments
    assert "memcheck does not look for refused launches" in result.stdout


def test_frames_that_the_tool_keeps_lose_their_variables(suite, sanitized):
    suite.tests("""
        import ctypes, sys, weakref
        made = []
        def keep(frame): ctypes.pythonapi.Py_IncRef(ctypes.py_object(frame))
        @pytest.fixture(scope="module")
        def shared(cuda_context):
            array = cuda_context.zeros(4, "f4")
            keep(sys._getframe())
            yield
            note(array.nbytes)
        def test_first(cuda_context, shared):
            array = cuda_context.zeros(4, "f4")
            made.append(weakref.ref(array))
            keep(sys._getframe())
        def test_second(shared): assert made[0]() is None
    """)
    sanitized("--gpu-sanitize=memcheck").pytest.assert_outcomes(passed=2)
    assert len(suite.notes()) == 1


def failed_call(call, file):
    return (
        '========= Program hit cudaErrorInvalidValue (error 1) due to "invalid argument" on '
        f"CUDA API call to {call}.\n"
        "=========     Saved host backtrace up to driver entry point at error\n"
        f"=========         Host Frame: {call} [0x1] in libcudart.so.13\n"
        f"=========         Host Frame: fill(float*, long) [0x947b]\n"
        f"=========                in /a b/{file}\n"
    )


@pytest.mark.parametrize(
    ("calls", "counts"),
    [
        ([("cudaLaunchKernel", "ext.so")], True),
        ([("cudaLaunchKernel", "ext.so"), ("cudaGetLastError", "libtorch_cuda.so")], True),
        ([("cudaGetLastError", "ext.so"), ("cudaLaunchKernelExC", "ext.so")], True),
        ([("cudaLaunchKernel", "ext.so"), ("cudaGetLastError", "ext.so")], False),
        ([("cudaLaunchKernel", "libtorch_cuda.so"), ("cudaGetLastError", "libc10_cuda.so")], False),
        ([("cudaLaunchKernel", "libcudnn_ops.so.9")], False),
        ([("cuLaunchKernel", "ext.so"), ("cudaMalloc", "ext.so")], False),
    ],
)
def test_a_refused_launch_counts_unless_its_caller_checked(calls, counts):
    found = sanitizer_log.summarise("".join(failed_call(*each) for each in calls), {})
    expected = "A launch of fill(float*, long) in ext.so was refused, and nothing checked: cudaE"
    assert found.startswith(expected) if counts else found is None
