"""One nvcc compilation, of a file's device code."""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Final

from launchlib.capability.architecture import ComputeCapability
from launchlib.compiler import nvrtc
from launchlib.compiler.unit import (
    INCLUDE_FOLDER,
    PRE_INCLUDE,
    SYSTEM_FOLDER,
    NoCompilerError,
    Output,
    RejectedError,
    Unit,
    option_values,
    split_options,
    tidy_log,
)
from launchlib.errors import CompileError

NAME: Final = "nvcc"
INSTALL_HINT = (
    'Install the "nvcc" extra of pytest-gpulaunch, or put a CUDA toolkit\'s nvcc on PATH. '
    "It needs g++."
)
DEFAULT_TOOLKIT = "/usr/local/cuda"

_PREPROCESSOR_FLAGS = {
    **dict.fromkeys(INCLUDE_FOLDER, "-I"),
    **dict.fromkeys(SYSTEM_FOLDER, "-isystem"),
    **dict.fromkeys(("-D", "--define-macro"), "-D"),
    **dict.fromkeys(("-U", "--undefine-macro"), "-U"),
}
_ALWAYS_ON = {"--device-int128", "-device-int128", "--device-float128", "-device-float128"}
_ENVIRONMENT = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")
_HEADER_ENVIRONMENT = ("CPATH", "CPLUS_INCLUDE_PATH")
_VERDICT = re.compile(r"errors? detected in the compilation")
_NAMED = re.compile(rb"__ll_named_(\d+) = ([\w$]+);")


@functools.cache
def _ask(path: str, question: str) -> str:
    try:
        return subprocess.run([path, question], capture_output=True, text=True).stdout
    except OSError:
        return ""


def _version_of(path: str) -> tuple[int, int] | None:
    found = re.search(r"release (\d+)\.(\d+)", _ask(path, "--version"))
    return (int(found[1]), int(found[2])) if found else None


@functools.cache
def executable() -> str:
    """The extra's nvcc, the one on `PATH`, or the toolkit's."""
    folders: list[object] = [os.environ.get("PATH", "")]
    with contextlib.suppress(metadata.PackageNotFoundError):
        folders.insert(0, metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin"))
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), DEFAULT_TOOLKIT)
    folders += [Path(each, "bin") for each in toolkits if each]
    places = (shutil.which("nvcc", path=str(each)) for each in folders)
    working = {path: found[0] for path in places if path and (found := _version_of(path))}
    if not working:
        raise NoCompilerError(f"nvcc is not available. {INSTALL_HINT}")
    # NVRTC was chosen to suit the driver, which cannot load a later major version's code.
    with contextlib.suppress(NoCompilerError):
        return min(working, key=lambda path: working[path] != nvrtc.version()[0])
    return next(iter(working))


def title() -> str:
    return "nvcc {}.{}".format(*_version_of(executable()) or ())


def supported_architectures() -> tuple[ComputeCapability, ...]:
    numbers = re.findall(r"compute_(\d+)", _ask(executable(), "--list-gpu-arch"))
    return tuple(ComputeCapability(*divmod(int(number), 10)) for number in numbers)


def identity() -> str:
    """With all else that decides what it builds."""
    host = shutil.which(os.environ.get("NVCC_CCBIN", "gcc"))
    settings = [os.environ.get(name) for name in _ENVIRONMENT]
    return repr(
        (executable(), _ask(executable(), "--version"), host and _ask(host, "--version"), settings)
    )


def header_folders() -> tuple[str, ...]:
    """Those of the user's environment. nvcc tells which of its own headers it read."""
    listed = (os.environ.get(name, "").split(os.pathsep) for name in _HEADER_ENVIRONMENT)
    return tuple(folder for folders in listed for folder in folders if folder)


def run(unit: Unit, names: Sequence[str] = ()) -> Output:
    """Compile `unit`, with the template instances in `names`."""
    is_virtual = any(each.startswith("--gpu-architecture=compute") for each in unit.options)
    return _compile(_naming(unit, names), "-ptx" if is_virtual else "-cubin")


def lower(unit: Unit, names: Sequence[str]) -> Output:
    """The symbol behind each of the C++ expressions in `names`."""
    # PTX shows whose address a device variable holds.
    output = _compile(_naming(unit, names, "__device__").with_options("-w", "-Xcicc=-O0"), "-ptx")
    symbols = {int(index): symbol.decode() for index, symbol in _NAMED.findall(output.code)}
    lowered = tuple(symbols.get(index, "") for index in range(len(names)))
    return replace(output, code=b"", lowered_names=lowered)


def _naming(unit: Unit, names: Sequence[str], space: str = "") -> Unit:
    """With a variable for each kernel's address. Taking that instantiates a template."""
    variables = (f"{space} void* __ll_named_{n} = (void*)({name});" for n, name in enumerate(names))
    # An error in a name is then said to be where NVRTC would say.
    return replace(unit, text="\n".join([unit.text, "", '#line 2 "__nv_name_map"', *variables]))


def _compile(unit: Unit, phase: str) -> Output:
    # nvcc splits values at commas and has a shell expand them, so the user's paths and macros
    # reach the preprocessor in a file.
    arguments, for_preprocessor = [], ["-iquote", str(Path(unit.file_name).parent)]
    for flag, value in split_options(unit.options, *_PREPROCESSOR_FLAGS, *PRE_INCLUDE):
        if flag in _PREPROCESSOR_FLAGS:
            for_preprocessor += [_PREPROCESSOR_FLAGS[flag], value]
        elif flag is None and value not in _ALWAYS_ON:
            arguments.append(value)
    with tempfile.TemporaryDirectory(prefix="launchlib-") as folder:
        source, flags, code, rule = (
            Path(folder, f"__launchlib.{suffix}") for suffix in ("cu", "flags", "out", "d")
        )
        source.write_bytes(_whole_text(unit).encode(errors="surrogateescape"))
        # nvcc's own -MD would preprocess a second time.
        for_preprocessor += ["-MD", "-MT", "read", "-MF", str(rule)]
        flags.write_bytes(os.fsencode(shlex.join(for_preprocessor).replace("\\", "\\\\")))
        command = [executable(), phase, *arguments, f"-Xcompiler=@{flags}"]
        done = subprocess.run(
            [*command, "-o", str(code), str(source)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "TMPDIR": folder},
        )
        log = tidy_log(done.stdout.decode(errors="replace").replace(str(source), unit.file_name))
        files_read = tuple(each for each in _prerequisites(rule) if each != str(source))
        if not done.returncode:
            return Output(code.read_bytes() if code.exists() else b"", (), log, files_read)
    if "Failed to preprocess host compiler properties" in log:
        raise NoCompilerError("nvcc cannot run a host compiler. Install g++, or pass -ccbin.", log)
    error = RejectedError if _VERDICT.search(log) and files_read else CompileError
    failure = error(f"{unit.file_name} did not compile (nvcc exited with {done.returncode}):", log)
    if isinstance(failure, RejectedError):
        failure.files_read = files_read
    raise failure


def _whole_text(unit: Unit) -> str:
    first = "".join(f'#include "{each}"\n' for each in option_values(unit.options, *PRE_INCLUDE))
    file_name = re.sub(r'["\\\n\r]', lambda mark: f"\\{ord(mark[0]):03o}", unit.file_name)
    return f'{first}#line 1 "{file_name}"\n{unit.text}\n'


def _prerequisites(rule: Path) -> list[str]:
    text = os.fsdecode(rule.read_bytes()) if rule.exists() else ""
    _, *words = re.findall(r"(?:\\ |\S)+", text.replace("\\\n", " ")) or [""]
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]
