"""Each reason for having no GPU is told apart, with its remedy."""

import os
import sys

import pytest
from standin.build import build_driver
from standin.machine import CRASH, HANG

from launchlib import CudaVersion, probe
from launchlib.backend import problems


def problem(timeout=60):
    system = probe(timeout=timeout)
    assert not system.devices
    assert "\n" not in system.problem
    return system.problem


@pytest.mark.parametrize(
    ("code", "cause", "remedy"),
    [
        (34, "stub libcuda", "LD_LIBRARY_PATH"),
        (802, "fabric manager", "nvidia-fabricmanager"),
        (803, "different versions", "Reboot"),
        (804, "forward-compatibility", "cuda-compat"),
        (999, "nvidia_uvm", "modprobe"),
        (304, "CUDA_ERROR_OPERATING_SYSTEM", "nvidia-smi"),
    ],
)
def test_init_failures(standin, code, cause, remedy):
    before, _, after = standin.call(problem, fail={"cuInit": code}).value.partition(f"{code}). ")
    assert cause in before
    assert remedy in after


def test_no_device(standin):
    assert standin.call(problem, devices=[]).value.startswith("the driver found no CUDA device.")


@pytest.mark.parametrize("visible", ["", "-1", "1", "GPU-ffffffff", "0,0"])
def test_hidden_devices(standin, visible):
    found = standin.call(problem, env={"CUDA_VISIBLE_DEVICES": visible}).value
    assert found.startswith(f"CUDA_VISIBLE_DEVICES={visible!r} leaves no device visible. Unset it")


def test_no_driver(standin, tmp_path):
    # An unloadable file ends the loader's search, even where a real driver is installed.
    for name in ("libcuda.so.1", "libcuda.so"):
        (tmp_path / name).touch()
    found = standin.call(problem, library_folder=tmp_path).value
    assert found.startswith("no NVIDIA driver was found")
    assert "--gpus all" in found


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int cuDriverGetVersion(int *v) { *v = 11040; return 0; }", "too old: it is CUDA 11.4"),
        (
            "int cuDriverGetVersion(int *v) { return 34; }\n"
            "int cuGetProcAddress_v2(void) { return 34; }",
            "stub libcuda",
        ),
        ("int unrelated;", "the NVIDIA driver cannot be used"),
    ],
    ids=["old", "stub", "foreign"],
)
def test_libraries_that_the_bindings_cannot_load(standin, tmp_path, source, words):
    (tmp_path / "driver.c").write_text(source)
    folder = build_driver(tmp_path, [tmp_path / "driver.c"])
    assert words in standin.call(problem, library_folder=folder).value


def test_a_driver_one_major_version_behind_the_bindings(standin):
    from cuda.bindings.driver import CUDA_VERSION

    older = f"{CUDA_VERSION // 1000 - 1}.8"
    result = standin.call(problem, driver=older)
    assert result.value.startswith(f"the driver is too old: it is CUDA {older}, and cuda-bindings")
    assert not result.calls_to("cuInit")


def test_older_bindings_are_offered_only_where_they_would_work():
    bindings = CudaVersion(13, 1)
    assert problems.driver_too_old(CudaVersion(12, 4), bindings).endswith(
        "Upgrade the driver to release 580 or later, or pip install 'pytest-gpulaunch[cu12]'."
    )
    assert "pip" not in problems.driver_too_old(CudaVersion(11, 8), bindings)


def test_a_query_that_fails(standin):
    found = standin.call(problem, fail={"cuDeviceTotalMem": 999}).value
    assert "cuDeviceTotalMem failed with CUDA_ERROR_UNKNOWN" in found


def test_a_crash(standin):
    assert "killed by SIGSEGV" in standin.call(problem, fail={"cuInit": CRASH}).value


def problem_and_no_child_left(timeout):
    found = problem(timeout)
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
    return found


def test_a_hang(standin):
    found = standin.call(problem_and_no_child_left, 1.5, fail={"cuInit": HANG}).value
    assert "did not answer within 1.5 s" in found


def test_a_python_that_cannot_be_started(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert "could not start" in problem()
