"""Running either compiler, unless the cache has its answer."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from launchlib.capability.architecture import ComputeCapability
from launchlib.compiler import cache, includes, progress
from launchlib.compiler.unit import CompilerName, Output, RejectedError, Unit

LINE_OPTIONS = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}
_READS_OTHER_FILES = ("@", "-optf", "--options-file", "-use-pch", "--use-pch")


class Compiler(Protocol):
    """The `nvrtc` and `nvcc` modules."""

    @property
    def NAME(self) -> CompilerName: ...  # noqa: N802
    def title(self) -> str: ...
    def identity(self) -> str: ...
    def header_folders(self) -> tuple[str, ...]: ...
    def supported_architectures(self) -> tuple[ComputeCapability, ...]: ...
    def run(self, unit: Unit, names: Sequence[str] = ()) -> Output: ...
    def lower(self, unit: Unit, names: Sequence[str]) -> Output: ...


_Step = Callable[[Unit, Sequence[str]], Output]


def build(compiler: Compiler, unit: Unit, instances: Sequence[str] = ()) -> Output:
    return _cached(compiler, compiler.run, unit, instances)


def lowered_names(compiler: Compiler, unit: Unit, names: Sequence[str]) -> tuple[str, ...]:
    return _cached(compiler, compiler.lower, unit, names).lowered_names


def _cached(compiler: Compiler, step: _Step, unit: Unit, names: Sequence[str]) -> Output:
    request = (step.__name__, *names)
    included = includes.scan(unit, compiler.header_folders())
    headers = tuple(included.digests.items())
    key = _key(compiler, unit, request, included)
    if key and (entry := cache.get(key)) and (output := _unpack(entry)):
        return replace(output, headers=headers)
    rejection = None
    try:
        with progress.shown(f"compiling {unit.file_name} with {compiler.title()}"):
            output = step(unit, names)
    except RejectedError as error:
        rejection, output = error, Output(b"", (), error.log, error.files_read)
    # A header may have been saved while the compiler ran.
    if key and key == _key(compiler, unit, request, includes.scan(unit, compiler.header_folders())):
        cache.put(key, _pack(output, unit.file_name if rejection else None))
    if rejection:
        raise rejection
    return replace(output, headers=headers)


def _key(
    compiler: Compiler, unit: Unit, request: tuple[str, ...], included: includes.Includes
) -> str | None:
    """`None` if there is no telling which files the build reads."""
    if not included.complete and compiler.NAME == "nvrtc":
        return None
    if any(each.startswith(_READS_OTHER_FILES) for each in unit.options):
        return None
    # Line tables hold whole paths.
    folder = Path.cwd() if LINE_OPTIONS.intersection(unit.options) else None
    # A change to how we drive a compiler must not find the old answers.
    ours = [includes.digest(str(each)) for each in _OUR_FILES]
    facts = (ours, compiler.identity(), compiler.header_folders(), unit, request, included, folder)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


_OUR_FILES = [
    Path(__file__).with_name(f"{name}.py") for name in ("compilers", "nvcc", "nvrtc", "text")
]


def _pack(output: Output, rejected: str | None) -> bytes:
    digests = {path: includes.digest(path) for path in output.files_read}
    facts = (digests, rejected, output.lowered_names, output.log)
    return json.dumps(facts).encode() + b"\n" + output.code


def _unpack(entry: bytes) -> Output | None:
    """`None` if a file that the compiler read has changed."""
    facts, _, code = entry.partition(b"\n")
    digests, rejected, names, log = json.loads(facts)
    if not all(digest and includes.digest(path) == digest for path, digest in digests.items()):
        return None
    if rejected is not None:
        raise RejectedError(f"{rejected} did not compile:", log)
    return Output(code, tuple(names), log, tuple(digests))
