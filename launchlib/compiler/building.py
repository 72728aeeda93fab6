"""From what a user passes to `Context.compile()` to a program, by whichever compiler can."""

import contextlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from launchlib.capability.architecture import Target
from launchlib.capability.as_card import assembler_option
from launchlib.capability.device import DeviceInfo
from launchlib.compiler import diagnosis, nvcc, nvrtc, reflection
from launchlib.compiler.compilers import Compiler
from launchlib.compiler.loading import read_file
from launchlib.compiler.program import Part, Program, is_expression
from launchlib.compiler.symbols import source_name
from launchlib.compiler.targets import UntargetableError, choose_target
from launchlib.compiler.text import as_text
from launchlib.compiler.unit import INCLUDE_FOLDER, PRE_INCLUDE, NoCompilerError, Unit
from launchlib.errors import CompileError

Source = str | os.PathLike[str]

_COMPILERS: dict[str, Compiler] = {"nvrtc": nvrtc, "nvcc": nvcc}
_OWN_HEADER = re.compile(r"#\s*include\s*(?:[^<\s]|<(?:[/.]|\w:))")
_SETS_TARGET = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")

more_options: list[Callable[[str, str, tuple[str, ...]], tuple[str, ...]]] = []
"""A list like those in `runtime/hooks.py`. Each is given a source, its file name and options."""


class _SourceError(CompileError):
    """A compiler has refused `unit`."""

    def __init__(self, message: str, log: str, unit: Unit) -> None:
        super().__init__(message, log)
        self.message, self.unit = message, unit

    def public(self, hint: str) -> CompileError:
        return CompileError(self.message, self.log + hint)


def compile_source(
    source: Source | Sequence[Source],
    device: DeviceInfo,
    arch: str | None,
    options: Iterable[str],
    instantiate: Iterable[str],
    compiler: str = "auto",
    gpu: DeviceInfo | None = None,
) -> Program:
    """If a `gpu` stands in for `device`, the code is compiled for that and assembled for `gpu`."""
    flags = _listed(options, "options", shlex.split)
    instances = _listed(instantiate, "instantiate", lambda one: [one])
    _check_input(flags, instances, compiler)
    if link := isinstance(source, list | tuple):
        if not source:
            raise CompileError("the list of sources is empty. Give at least one.")
        flags += ("--relocatable-device-code=true",)
        units = [_unit(each, f"source{n}.cu", flags) for n, each in enumerate(source, 1)]
    else:
        units = [_unit(source, "source.cu", flags)]

    def build(chosen: Compiler) -> Program:
        return _build(chosen, units, device, gpu or device, arch, instances, link)

    if compiler == "auto" and any(map(diagnosis.is_surely_for_nvcc, units)):
        with contextlib.suppress(NoCompilerError, UntargetableError, _SourceError):
            return build(nvcc)
    try:
        return _with_either(build) if compiler == "auto" else build(_COMPILERS[compiler])
    except _SourceError as error:
        raise error.public(diagnosis.hint(error.log)) from None


def _with_either(build: Callable[[Compiler], Program]) -> Program:
    """If both fail, the error is that of the compiler which the source was written for."""
    try:
        return build(nvrtc)
    except (NoCompilerError, UntargetableError, _SourceError) as error:
        first = error
    if isinstance(first, _SourceError) and diagnosis.is_plain_mistake(first.unit, first.log):
        raise first
    try:
        return build(nvcc)
    except (NoCompilerError, UntargetableError) as error:
        if isinstance(first, _SourceError) and diagnosis.needs_nvcc(first.log):
            raise first.public(
                f"{diagnosis.hint(first.log, suggest_nvcc=False)}\n"
                f"nvcc may build what NVRTC cannot, but: {error}"
            ) from None
    except _SourceError:
        if not isinstance(first, _SourceError) or diagnosis.needs_nvcc(first.log):
            raise
    raise first


def _build(
    compiler: Compiler,
    units: Sequence[Unit],
    device: DeviceInfo,
    gpu: DeviceInfo,
    arch: str | None,
    instances: tuple[str, ...],
    link: bool,
) -> Program:
    target = machine = choose_target(device, arch, compiler)
    if not gpu.compute_capability.runs(target):
        if gpu.compute_capability in compiler.supported_architectures():
            machine, option = (
                Target(gpu.compute_capability),
                assembler_option(gpu.compute_capability),
            )
            units = [replace(unit, options=(option, *unit.options)) for unit in units]
        else:
            target = replace(target, virtual=True)
    if link and target.virtual:
        raise CompileError(
            f"the target is {target}, and PTX cannot be linked. Choose an arch such as "
            f"'sm_{target.capability.major}{target.capability.minor}', or a newer compiler."
        )
    wanted = [instances] * len(units)
    if instances and len(units) > 1:
        known = [reflection.reflect(compiler, unit.for_target(target), instances) for unit in units]
        # Each goes to the first file that knows it. If none does, the first says why.
        home = {
            name: next((n for n, answers in enumerate(known) if name in answers), 0)
            for name in instances
        }
        wanted = [tuple(name for name in home if home[name] == n) for n in range(len(units))]

    def build_part(unit: Unit, names: tuple[str, ...]) -> Part:
        try:
            part = Part(compiler, unit, target, names)
        except NoCompilerError:
            raise
        except CompileError as error:
            if not error.log:
                raise
            if compiler is nvrtc and (mended := diagnosis.with_implicit_headers(unit, error.log)):
                return build_part(mended, names)
            by = " with nvcc" if compiler is nvcc else ""
            message = f"{unit.file_name} did not compile for {target}{by}:"
            raise _SourceError(message, error.log, unit) from None
        # The user's own headers may change or go at any time, so ask about them now.
        if _OWN_HEADER.search(unit.text) or any(
            each.startswith((*INCLUDE_FOLDER, *PRE_INCLUDE)) for each in unit.options
        ):
            part.parameter_types()
        return part

    parts = list(map(build_part, units, wanted))
    static = Counter(symbol for part in parts for symbol in part.static_kernels) if link else {}
    if twice := [source_name(symbol) for symbol, count in static.items() if count > 1]:
        log = f"{diagnosis.SAME_STATIC_KERNEL}: {', '.join(twice)}. Rename one, or use nvcc."
        raise _SourceError(f"the sources did not link for {target}:", log, units[0])
    return Program(compiler.NAME, parts, target, machine if link else None)


def _unit(source: object, file_name: str, options: tuple[str, ...]) -> Unit:
    text = None
    if isinstance(source, os.PathLike):
        file_name = os.fspath(source)
        options += (f"--include-path={Path(source).resolve().parent}",)
        text = as_text(read_file(source))
    elif isinstance(source, str):
        text = as_text(source.encode(errors="replace"))
    if text is None or "\0" in text:
        raise CompileError(
            "the source must be CUDA C++, as a str or the Path of a UTF-8 file, or a list of "
            "those. Compiled code goes to ctx.load()."
        )
    if text.endswith((".cu", ".cuh")) and "\n" not in text:
        raise CompileError(f"{text!r} looks like a file name. Pass Path({text!r}).")
    for more in tuple(more_options):
        options += more(text, file_name, options)
    return Unit(text, file_name, options)


def _listed(values: Iterable[str], what: str, split: Callable[[str], list[str]]) -> tuple[str, ...]:
    try:
        return tuple(split(values) if isinstance(values, str) else values)
    except (TypeError, ValueError) as error:
        raise CompileError(f"{what} is {values!r}: {error}. Pass a list of str.") from error


def _check_input(options: tuple[str, ...], instances: tuple[str, ...], compiler: object) -> None:
    if compiler not in ("auto", *_COMPILERS):
        raise CompileError(f"compiler is {compiler!r}. Pass 'auto', 'nvrtc' or 'nvcc'.")
    for option in options:
        if not isinstance(option, str) or "\0" in option:
            raise CompileError(f"option {option!r} must be a str, such as '-DN=4'.")
        if option.startswith(_SETS_TARGET):
            raise CompileError(f"option {option!r} sets the target. Pass arch= instead.")
    for instance in instances:
        if not isinstance(instance, str) or not is_expression(instance):
            raise CompileError(f"{instance!r} is not a template instance, such as 'scale<float>'.")
