"""Records of launches, and the points at which the test plugin watches the runtime."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, final

from launchlib.config.params import LaunchParams

if TYPE_CHECKING:
    from launchlib.backend.handle import Handle
    from launchlib.backend.protocol import Backend
    from launchlib.runtime.context import Context
    from launchlib.runtime.resource import Resource
    from launchlib.runtime.scope import Scope

_OUR_FOLDER = str(Path(__file__).parents[1] / "_")[:-1]


@final
@dataclass(frozen=True, slots=True)
class LaunchRecord:
    """One launch that passed its checks. It holds no reference to the arguments."""

    kernel: str
    params: LaunchParams
    arguments: tuple[str, ...]
    location: str
    """The calling file and line."""
    unchecked: tuple[str, ...] = ()
    """In a dry run, the limits that the profile or the image does not tell."""

    def __str__(self) -> str:
        unchecked = f" (unchecked: {', '.join(self.unchecked)})" if self.unchecked else ""
        call = f"{self.kernel}({', '.join(self.arguments)})"
        return f"{call} with {self.params} at {self.location}{unchecked}"


@final
class Hooks:
    """Process-wide, and all off unless the plugin sets them."""

    __slots__ = ("allocate", "created", "launched")

    def __init__(self) -> None:
        self.launched: Callable[[LaunchRecord], None] | None = None
        self.created: Callable[[Context | Resource], None] | None = None
        self.allocate: Callable[[Backend, int], Handle] | None = None
        """Takes the place of `Backend.allocate` for arrays."""


hooks = Hooks()


def publish(record: LaunchRecord, scope: "Scope") -> None:
    if scope.dry_run:
        scope.launches.append(record)
    if hooks.launched:
        hooks.launched(record)


def calling_line() -> str:
    """The innermost file and line outside launchlib."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith((_OUR_FOLDER, contextlib.__file__)):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
