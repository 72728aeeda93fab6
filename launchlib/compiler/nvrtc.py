"""One NVRTC compilation."""

import functools
import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

from launchlib.capability.architecture import ComputeCapability
from launchlib.compiler.text import readable_headers
from launchlib.compiler.unit import NoCompilerError, Output, RejectedError, Unit, tidy_log
from launchlib.errors import CompileError

NAME: Final = "nvrtc"
INSTALL_HINT = (
    'Install the "cu13" extra of pytest-gpulaunch, or "cu12" if the driver is older than 580.'
)
C_HEADERS = Path(__file__).with_name("include")


@functools.cache
def load_bindings(name: str, version_function: str, title: str) -> Any:
    """A module of `cuda.bindings`. Only a call shows whether its library is there."""
    try:
        module = importlib.import_module(f"cuda.bindings.{name}")
        getattr(module, version_function)()
    except (ImportError, RuntimeError) as error:
        raise NoCompilerError(f"{title} is not available. {INSTALL_HINT}") from error
    return module


def _load() -> Any:
    return load_bindings("nvrtc", "nvrtcVersion", "NVRTC, the CUDA compiler,")


def version() -> tuple[int, int]:
    _, major, minor = _load().nvrtcVersion()
    return major, minor


@functools.cache
def supported_architectures() -> tuple[ComputeCapability, ...]:
    _, numbers = _load().nvrtcGetSupportedArchs()
    return tuple(ComputeCapability(*divmod(number, 10)) for number in numbers)


def title() -> str:
    return "NVRTC {}.{}".format(*version())


@functools.cache
def identity() -> str:
    """Differs between any two builds of NVRTC, which its version does not."""
    _load()
    path = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path
    status = Path(path).stat()
    return repr((version(), status.st_size, status.st_mtime_ns, _standing_options()))


@functools.cache
def header_folders() -> tuple[str, ...]:
    """CUDA's headers, and our stand-ins for the C library's."""
    find = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory
    runtime = find("cudart")
    # `crt/` may be with nvcc, but a search that fails costs a subprocess.
    has_crt = runtime and Path(runtime, "crt").is_dir()
    folders = (runtime, find("cccl"), None if has_crt else find("nvcc"), str(C_HEADERS))
    return tuple(filter(None, dict.fromkeys(folders)))


def _standing_options() -> tuple[str, ...]:
    options = [f"--include-path={folder}" for folder in header_folders()]
    if version() >= (12, 9):
        # NVRTC's cache initialises CUDA, which a dry run must not do and a fork does not survive.
        # With no seed, symbols in an unnamed namespace change from one pass to the next.
        options += ["--no-cache", "--frandom-seed=1"]
    return tuple(options)


def _read(program: Any, what: str) -> bytes:
    nvrtc = _load()
    status, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    if status or not size:
        return b""
    data = bytes(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, data)
    return data


def run(unit: Unit, names: Sequence[str] = ()) -> Output:
    """Compile `unit`, and learn the symbol behind each of the C++ expressions in `names`."""
    nvrtc = _load()
    source, file_name, options = unit.text, unit.file_name, unit.options
    text = source.encode(errors="replace")
    headers = readable_headers(source, file_name, options)
    texts = [each.encode(errors="surrogateescape") for each in headers.values()]
    paths = [os.fsencode(each) for each in headers]
    _, program = nvrtc.nvrtcCreateProgram(text, os.fsencode(file_name), len(paths), texts, paths)
    try:
        for name in names:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        encoded = [os.fsencode(option) for option in (*options, *_standing_options())]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        log = tidy_log(_read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace"))
        if status:
            error = RejectedError if status.name == "NVRTC_ERROR_COMPILATION" else CompileError
            raise error(f"{file_name} did not compile ({status.name}):", log)
        lowered = (nvrtc.nvrtcGetLoweredName(program, name.encode())[1] for name in names)
        return Output(
            _read(program, "CUBIN") or _read(program, "PTX"),
            tuple(name.decode() for name in lowered),
            log,
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def lower(unit: Unit, names: Sequence[str]) -> Output:
    """As `run`, but only for the symbols."""
    quicker = ["--fdevice-syntax-only"] if version() >= (12, 8) else []
    return run(unit.with_options(*quicker, "-w"), names)
