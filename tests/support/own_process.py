"""The `starts_jax` marker, which gives a test a process of its own.

Once JAX has a GPU, a thread of its own queries its streams every five seconds. That would spoil
any strict capture that a later test had open.
"""

import os
import subprocess
import sys

import pytest

INSIDE = "IN_OWN_PROCESS"


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if INSIDE in os.environ or not pyfuncitem.get_closest_marker("starts_jax"):
        return None
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-rs", "--gpu", f"{pyfuncitem.path}::{pyfuncitem.name}"],
        env={**os.environ, INSIDE: "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if "1 passed" not in done.stdout:
        pytest.skip(done.stdout.partition("SKIPPED [1] ")[2].splitlines()[0])
    return True
