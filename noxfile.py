"""Installing the package as users do, into new environments outside the checkout.

`nox` runs the few sessions that between them cover every axis. `nox -s install` runs each way to
install, with and without a C compiler.
"""

import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import nox
from uv import find_uv_bin

CHECKOUT = Path(__file__).parent
PROJECT = nox.project.load_toml(CHECKOUT / "pyproject.toml")
PYTHONS = nox.project.python_versions(PROJECT)

# What depends on the version of Python, pytest, NumPy or the CUDA packages.
TESTS = [
    "tests/arguments",
    "tests/backend",
    "tests/checks",
    "tests/cli",
    "tests/compiler/test_c_headers.py",
    "tests/compiler/test_linking.py",
    "tests/dry_run",
    "tests/fleet",
    "tests/gating",
    "tests/isolation",
    "tests/plugin",
    "tests/reporting",
    "tests/runtime",
]
# These start many processes to check which test runs where, and after what. That rests on pytest
# and xdist, whose newest releases `make test` has. The files beside them try each Python.
ORDER_OF_TESTS = [
    "tests/fleet/test_assignment.py",
    "tests/fleet/test_mixed_fleet.py",
    "tests/isolation/test_scoped_fixtures.py",
]
NEIGHBOURS = ["tests/plugin/test_neighbours.py", "tests/isolation/test_other_plugins.py"]
PYTEST = ["pytest", "-q", "--ignore-glob=*_on_gpu.py"]
NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "build", "dist", "*.egg-info", "*.so")

nox.options.default_venv_backend = "uv"
nox.options.envdir = f"{tempfile.gettempdir()}/gpulaunch-nox-{zlib.crc32(bytes(CHECKOUT)):08x}"
nox.options.error_on_missing_interpreters = True


@nox.session(python=PYTHONS[0])
def oldest(session: nox.Session) -> None:
    """The oldest Python and the oldest release of each dependency, from an sdist."""
    declared = [*PROJECT["project"]["dependencies"], *_extra("xdist")]
    floors = [re.sub(r">=([\d.]+)[^;]*", r"==\1.*", each) for each in declared]
    _uv_install(session, _package(session, "sdist", "cu12"), *floors)
    _run_examples(session)
    _run_tests(session, *floors)


@nox.session(
    python=PYTHONS[-1],
    venv_backend="uv" if shutil.which(f"python{PYTHONS[-1]}") else "micromamba|mamba|conda|uv",
)
def newest(session: nox.Session) -> None:
    """The newest Python and the newest release of each dependency, from a wheel."""
    _uv_install(session, _package(session, "wheel", "cu13"))
    _run_examples(session)
    _run_tests(session, ignore=ORDER_OF_TESTS)


@nox.session(venv_params=["--seed"])
def interop(session: nox.Session) -> None:
    """The tests that need the real torch, Triton or JAX, from a wheel installed beside them."""
    _pip_install(session, _package(session, "wheel", "cu13"), *_group("interop"))
    _uv_install(session, *_group("test"))
    _copy("tests", "pyproject.toml")
    session.run(*PYTEST, "-rs", "--junitxml=results.xml", "tests/interop")
    if ElementTree.parse("results.xml").find(".//skipped[@type!='pytest.xfail']") is not None:
        session.error("a test was skipped, though this session is the only one to run it")


@nox.session(venv_params=["--seed"])
def no_compiler(session: nox.Session) -> None:
    """The examples, installed by pip from the last commit with no C compiler."""
    install(session, "git", compiler=False)


@nox.session(venv_params=["--seed"], default=False)
@nox.parametrize("source", ["wheel", "sdist", "git"])
@nox.parametrize("compiler", [True, False])
def install(session: nox.Session, source: str, compiler: bool) -> None:
    """The examples, with nothing installed but the package. `git` takes the last commit."""
    if not compiler:
        session.env["CC"] = os.devnull
    _pip_install(session, _package(session, source, "cu13"))
    _run_examples(session, compiler=compiler)


def _extra(name: str) -> list[str]:
    return list(PROJECT["project"]["optional-dependencies"][name])


def _group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


def _uv(session: nox.Session, *args: str) -> None:
    python = shutil.which("python", path=os.pathsep.join(session.bin_paths or ()))
    session.run(find_uv_bin(), *args, f"--python={python}", external=True, silent=True)


def _uv_install(session: nox.Session, *requirements: str) -> None:
    """In a tenth of pip's time. `session.install` would use pip in a conda environment."""
    _uv(session, "pip", "install", *requirements)


def _pip_install(session: nox.Session, *requirements: str) -> None:
    session.run("python", "-m", "pip", "install", "--no-compile", *requirements, silent=True)


def _package(session: nox.Session, source: str, extra: str) -> str:
    """The requirement to install. Moves to a folder from which the checkout cannot be imported."""
    # Nothing is compiled as it is installed, so bytecode must be kept as modules are imported.
    session.env.update(PYTHONPATH=None, PYTHONDONTWRITEBYTECODE=None)
    # The session's TMPDIR itself will not do: pytester's projects would find our pytest settings.
    session.chdir(tempfile.mkdtemp(dir=session.create_tmp()))
    session.env["LAUNCHLIB_CACHE_DIR"] = str(Path.cwd() / ".compile_cache")
    if source == "git":
        # Older releases of pip refuse a URL that has no host.
        url = CHECKOUT.as_uri().replace("file://", "git+file://localhost", 1)
    else:
        # A build writes beside its source, where another session may be building.
        shutil.copytree(CHECKOUT, "source", ignore=NOT_SOURCE)
        # The wheel is built from the sdist, which must therefore be complete.
        only = ["--sdist"] if source == "sdist" else []
        _uv(session, "build", *only, "--out-dir=dist", "source")
        (built,) = Path.cwd().glob("dist/*.tar.gz" if only else "dist/*.whl")
        url = built.as_uri()
    return f"pytest-gpulaunch[{extra}] @ {url}"


def _copy(*names: str) -> None:
    for name in names:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, name, ignore=NOT_SOURCE)
        else:
            shutil.copy(CHECKOUT / name, name)


def _run_examples(session: nox.Session, *, compiler: bool = True) -> None:
    info = session.run("gpulaunch", "info", "h100", silent=True)
    if ("Launch path: the C extension" in str(info)) != compiler:
        session.error(f"the C extension is {'missing' if compiler else 'present'}:\n{info}")
    _copy("examples")
    session.run("pytest", "-q", "--gpu-strict", "--gpu-dry-run=h100", "examples")


def _run_tests(session: nox.Session, *pins: str, ignore: Sequence[str] = ()) -> None:
    _copy("tests", "pyproject.toml")
    _uv_install(session, *_group("test"), *pins)
    pytest = [*PYTEST, "-n", "logical", "--dist", "worksteal", *session.posargs]
    session.run(*pytest, *(f"--ignore={each}" for each in [*NEIGHBOURS, *ignore]), *TESTS)
    # These come last, as pytest-randomly would shuffle the other tests' inner runs.
    _uv_install(session, *_group("neighbours"), *pins)
    session.run(*pytest, *NEIGHBOURS)
