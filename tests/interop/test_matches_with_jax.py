"""`assert_matches` on JAX's arrays, on the CPU."""

import numpy as np
import pytest

from pytest_gpulaunch import assert_matches

REFERENCE = np.random.default_rng(0).standard_normal((30, 40))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_jaxs_arrays(dtype, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # Or it would start on any GPU as well.
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        sound = jax.numpy.asarray(REFERENCE, dtype)
        assert_matches(sound, REFERENCE)
        assert_matches(np.asarray(sound).T, REFERENCE.T, baseline=sound.T)
        with pytest.raises(AssertionError, match=r"all in row 3 .*\n.*all are zeros"):
            assert_matches(sound.at[3].set(0), REFERENCE)
