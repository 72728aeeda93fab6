from collections.abc import Callable
from typing import Any, Generic, TypeVar

from launchlib.arguments.rules import Rule
from launchlib.arguments.types import CType
from launchlib.backend.protocol import RawLaunch
from launchlib.errors import DriverError
from launchlib.runtime.context_state import ContextState
from launchlib.runtime.stream import Stream
from launchlib.runtime.tracing import LaunchRecord

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., None])

class FastPath:
    def __init__(
        self,
        rules: tuple[Rule, ...],
        device: int,
        describe: Callable[..., LaunchRecord],
        launch: RawLaunch,
        /,
    ) -> None: ...
    def __call__(self, stream: Stream, arguments: tuple[object, ...], /) -> bool: ...

class Bound:
    def __call__(self, /, *args: object, **keywords: object) -> None: ...

class Ring(Generic[_T]):
    def __init__(self, most: int, /) -> None: ...
    def append(self, item: _T, /) -> None: ...
    def clear(self) -> None: ...
    def copy(self) -> list[_T]: ...

def is_surely_default(device: int, /) -> bool: ...
def introduce(kind: type, /) -> None: ...
def wrap_launch(launch: _F, /) -> _F: ...
def configure(
    allocators: list[Any],
    captures: list[Any],
    driver_error: Callable[[str, int], DriverError],
    hold: Callable[[Stream, tuple[Any, ...]], None],
    resolve_stream: Callable[[ContextState, object], Stream],
    numbers: tuple[int, ...],
    /,
) -> None: ...
def configure_notes(
    listeners: list[Any], our_files: tuple[str, ...], describe: Callable[[object], str], /
) -> None: ...
def configure_packing(
    is_plain_data: Callable[[Any, CType], bool], array: type, record: type, /
) -> None: ...
def configure_arrays(
    libraries: dict[type, object],
    followed: tuple[str, ...],
    stream_readers: dict[str, Any],
    by_dlpack_type: dict[int, str],
    by_dtype: dict[Any, str],
    /,
) -> None: ...
