"""Tests with the real torch, Triton and JAX, and no GPU. `nox -s interop` installs them."""

import pytest


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def triton():
    return pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def _triton_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns unless it is set.
    # Or a kernel that an earlier run left in the user's cache would not be compiled.
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
