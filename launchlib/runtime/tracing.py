"""Records of launches, and where in the user's code something was asked for."""

import contextlib
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, final

from launchlib.config.params import LaunchParams
from launchlib.runtime import extension

if TYPE_CHECKING or extension.why_not_in_use() is None:
    from launchlib.runtime._native import Ring
else:

    def Ring(most: int) -> deque[object]:  # noqa: N802
        return deque(maxlen=most)


GENERATED_FILE = "<launchlib fast path>"
OUR_FILES = (str(Path(__file__).parents[1] / "_")[:-1], contextlib.__file__, GENERATED_FILE)
"""How the names begin of the files that are never the user's."""

Note = tuple[Any, ...]
"""What C keeps of a launch: a function that makes its record, and that function's arguments."""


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
class RecentLaunches:
    """A listener that keeps the last few launches. C gives it notes, which cost far less."""

    __slots__ = ("_kept",)

    def __init__(self, most: int) -> None:
        self._kept: Ring[LaunchRecord | Note | str] = Ring(most)

    def __call__(self, launch: LaunchRecord) -> None:
        # An attribute may name an array or an event, which must not be kept alive.
        self._kept.append(str(launch) if launch.params.attributes else launch)

    def __len__(self) -> int:
        return len(self._kept.copy())

    def __iter__(self) -> Iterator[str]:
        """Oldest first."""
        for each in self._kept.copy():
            yield str(each[0](*each[1:]) if isinstance(each, tuple) else each)

    def clear(self) -> None:
        self._kept.clear()


def calling_line() -> str:
    """The innermost file and line outside launchlib."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(OUR_FILES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"
