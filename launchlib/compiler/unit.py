"""What goes into a compiler, and what comes out."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from launchlib.capability.architecture import Target
from launchlib.errors import CompileError

CompilerName = Literal["nvrtc", "nvcc"]


class NoCompilerError(CompileError):
    """A compiler or the linker is not installed."""


class RejectedError(CompileError):
    """The compiler's verdict on the source, which it would give again."""

    files_read: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Unit:
    """One translation unit."""

    text: str
    file_name: str
    options: tuple[str, ...]

    def for_target(self, target: Target) -> Self:
        return replace(self, options=(f"--gpu-architecture={target}", *self.options))

    def with_options(self, *options: str) -> Self:
        return replace(self, options=(*self.options, *options))


@dataclass(frozen=True, slots=True)
class Output:
    code: bytes
    """A cubin, or PTX for a virtual target."""
    lowered_names: tuple[str, ...]
    log: str
    files_read: tuple[str, ...] = ()
    """If the compiler tells."""
    headers: tuple[tuple[str, str], ...] = ()
    """The path and digest of each file that the source may include, from before the build."""


INCLUDE_FOLDER = ("-I", "--include-path")
SYSTEM_FOLDER = ("-isystem", "--system-include")
PRE_INCLUDE = ("-include", "--pre-include")
_FOR_ANOTHER_TOOL = re.compile(r"-X\w+|--\w+-options")


def split_options(options: Sequence[str], *flags: str) -> Iterator[tuple[str | None, str]]:
    """Each of `flags` with its value, however the two are joined, and `None` with other options."""
    remaining = iter(options)
    for option in remaining:
        if flag := next((each for each in flags if option.startswith(each)), None):
            yield flag, option.removeprefix(flag).lstrip("= ") or next(remaining, "")
        else:
            yield None, option
            if _FOR_ANOTHER_TOOL.fullmatch(option):
                yield from ((None, value) for value in itertools.islice(remaining, 1))


def option_values(options: Sequence[str], *flags: str) -> list[str]:
    return [value for flag, value in split_options(options, *flags) if flag]


def tidy_log(log: str) -> str:
    """Less what ptxas says of `assembler_option`, which is no fault of the user's."""
    return re.sub(r"(?m)^ptxas warning.*redefinition for option 'gpu-name'.*", "", log).strip()
