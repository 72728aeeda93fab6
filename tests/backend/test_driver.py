import re
import sys

import pytest

from launchlib import DriverError, DriverUnavailableError, OutOfMemoryError
from launchlib.backend.driver import call, driver_error, import_bindings, load_driver
from launchlib.harness.faults import describe_fault

STICKY_CODES = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911]


@pytest.mark.parametrize(
    ("returned", "expected"), [((0,), None), ((0, 0), 0), ((0, 1, 2), (1, 2)), ((0, [5]), [5])]
)
def test_call_drops_the_status(returned, expected):
    assert call(lambda values: values, returned) == expected


def allocate_twice():
    driver = load_driver()
    assert load_driver() is driver
    call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, 0))
    call(driver.cuMemAlloc, 16)
    with pytest.raises(MemoryError) as caught:
        call(driver.cuMemAlloc, 16)
    return caught.value


def test_a_failed_call_names_function_status_and_text(standin):
    result = standin.call(allocate_twice, fail={"cuMemAlloc": (2, 1)})
    error = result.value
    assert str(error) == "cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY (2): out of memory."
    assert (type(error), error.code, error.sticky) == (OutOfMemoryError, 2, False)
    assert len(result.calls_to("cuInit")) == 1


def errors_for(codes):
    load_driver()
    return {code: driver_error("cuCtxSynchronize", code) for code in codes}


def test_each_fault_is_explained_in_its_own_words(standin):
    errors = standin.call(errors_for, [*STICKY_CODES, 1, 3, 98765]).value
    assert {type(error) for error in errors.values()} == {DriverError}
    assert [code for code, error in errors.items() if error.sticky] == STICKY_CODES
    assert [code for code, error in errors.items() if "new process" in str(error)] == STICKY_CODES
    assert len({str(errors[code]).split(". ", 1)[1] for code in STICKY_CODES}) == len(STICKY_CODES)
    assert "forked" in str(errors[3])
    assert str(errors[98765]) == "cuCtxSynchronize failed with an unknown status (98765)."


def describe_a_trap():
    error = errors_for([719])[719]
    return str(error), describe_fault(DriverError("in other words", 719))


def test_a_fault_is_described_from_its_code_alone(standin):
    message, described = standin.call(describe_a_trap).value
    assert described.startswith("CUDA_ERROR_LAUNCH_FAILED (719): ")
    assert described.endswith("an access outside its shared memory.")
    assert message.startswith(f"cuCtxSynchronize failed with {described} The cause may lie ")


@pytest.mark.parametrize(
    ("platform", "words"), [("darwin", "macOS"), ("linux", "pip install 'pytest-gpulaunch[cu13]'")]
)
def test_without_cuda_python(monkeypatch, platform, words):
    import_bindings.cache_clear()
    # Under --gpu, the wait that ends this test needs the bindings back.
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings", None)
        patch.setattr(sys, "platform", platform)
        with pytest.raises(DriverUnavailableError, match=re.escape(words)):
            load_driver.__wrapped__()


def test_a_package_that_hides_cuda_python_is_named(standin, tmp_path):
    (tmp_path / "cuda.py").touch()
    code = (
        # The 12.9 line imports `cuda` as Python starts, so nothing can hide it.
        "import sys; sys.modules.pop('cuda', None)\n"
        "from launchlib.backend.driver import load_driver; load_driver()"
    )
    result = standin.python("-c", code, cwd=tmp_path)
    assert f"DriverUnavailableError: cuda-bindings is hidden by {tmp_path}/cuda.py" in result.stderr
