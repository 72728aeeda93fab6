"""Fast paths for the common launch: plain numbers, and dense arrays that need no wait.

A fast path either launches and tells the listeners, exactly as `Plan` would have, or declines and
changes nothing. The one in C also takes NumPy scalars, torch tensors, CuPy arrays, structs,
vectors, tensor maps, and streams that may be destroyed.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar, cast, final

import numpy as np

from launchlib.arguments import dlpack
from launchlib.arguments.records import is_plain_data
from launchlib.arguments.refusal import describe_argument
from launchlib.arguments.rules import NUMBER_DTYPES, Rule
from launchlib.arguments.tensor_map import TensorMap
from launchlib.arguments.types import DTYPE_SIZES
from launchlib.arguments.views import ArrayView
from launchlib.backend.driver import driver_error
from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Launcher, RawLaunch
from launchlib.config.tensor_map import Tiling
from launchlib.interop import current
from launchlib.interop.registry import LIBRARIES
from launchlib.runtime import extension, hooks
from launchlib.runtime.array import DeviceArray
from launchlib.runtime.capture import captures
from launchlib.runtime.describing import Describer
from launchlib.runtime.holding import MOST_LAUNCHES, Held
from launchlib.runtime.memory import Memory
from launchlib.runtime.python_fast_path import python_fast_path
from launchlib.runtime.stream import Stream, Transient, resolve_stream
from launchlib.runtime.tracing import OUR_FILES, RecentLaunches

FastPath = Callable[[Stream, tuple[Any, ...]], bool]
_F = TypeVar("_F", bound=Callable[..., None])

IN_C = extension.why_not_in_use() is None

_libraries: dict[type, object] = {}
"""For each class of foreign array met so far: how C reads it, if it can."""


def make_fast_path(
    rules: tuple[Rule, ...],
    device: int,
    describer: Describer,
    launcher: Launcher,
    raw: Callable[[], RawLaunch],
) -> FastPath | None:
    if IN_C:
        with contextlib.suppress(OverflowError):
            return _native.FastPath(rules, device, describer.afterwards, raw())
    return python_fast_path(rules, device, describer, launcher)


@final
class _InFrontOf(functools.partial[None]):
    """Calls C with no Python frame, and is otherwise the function: to `inspect`, to `mock`, and as
    an attribute of a class."""

    __wrapped__: FunctionType

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__qualname__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def with_fast_path(launch: _F) -> _F:
    """`launch()` with C in front of it, which takes the configurations that it has remembered."""
    if not IN_C:
        return launch
    return cast(_F, functools.update_wrapper(_InFrontOf(_native.wrap_launch(launch)), launch))


def note_libraries(views: Iterable[ArrayView]) -> None:
    """Tell C how to read these arrays' classes from now on. Subclasses may differ, so are out."""
    for kind in {type(view.owner) for view in views}.difference(_libraries):
        for library in LIBRARIES:
            if reader := library.native_reader(kind):
                _libraries[kind] = reader


def _hold(stream: Stream, arrays: tuple[Any, ...]) -> None:
    stream._hold([(each, each) for each in arrays])


def introduce(*classes: type) -> None:
    """Let C read the slots of these classes."""
    if IN_C:
        for each in classes:
            _native.introduce(each)


if TYPE_CHECKING or IN_C:
    from launchlib.runtime import _native
    from launchlib.runtime._native import Bound as Bound

    _native.configure(
        hooks.allocating, captures, driver_error, _hold, resolve_stream, tuple(range(MOST_LAUNCHES))
    )
    _native.configure_notes(hooks.launched, OUR_FILES, describe_argument)
    _native.configure_packing(is_plain_data, np.ndarray, np.void)
    _native.configure_arrays(
        _libraries,
        tuple(map(sys.intern, current.FOLLOWED)),
        current.readers,
        # torch may conjugate a complex tensor lazily, which only its Python export refuses.
        {
            code << 8 | DTYPE_SIZES[name] * 8: name
            for name in NUMBER_DTYPES
            if (code := dlpack.dtype_code(name, DTYPE_SIZES[name])) is not None
            and not name.startswith("complex")
        },
        {np.dtype(code): sys.intern(np.dtype(code).name) for code in "?bhilqBHILQefdFD"},
    )
    introduce(ArrayView, DeviceArray, Handle, Held, Memory, RecentLaunches)
    introduce(Stream, TensorMap, Tiling, Transient)
else:
    Bound = object
