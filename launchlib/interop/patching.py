"""Changing another library once the user has imported it."""

import contextlib
import ctypes
import functools
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, final


@contextlib.contextmanager
def when_imported(name: str, callback: Callable[[ModuleType], None]) -> Iterator[None]:
    """Call back now if the package has been imported, or else as its import ends."""
    if isinstance(module := sys.modules.get(name), ModuleType):
        callback(module)
        yield
        return
    watcher = _ImportWatcher(name, callback)
    sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # A test may have replaced the list.
            sys.meta_path.remove(watcher)


@final
class _ImportWatcher:
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback = name, callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            wrap(spec.loader, "exec_module", self._execute)
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        if module.__name__ == self._name:  # Some loaders serve many modules.
            self._callback(module)


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Have `wrapper` called in place of a function, with that as its first argument."""
    if (own := getattr(owner, name, None)) is not None:
        wrapped = functools.wraps(own)(lambda *args, **kwargs: wrapper(own, *args, **kwargs))
        setattr(owner, name, wrapped)


def wrap_property(
    kind: type,
    name: str,
    read: Callable[..., object] = lambda own, instance: own(),
    write: Callable[..., None] = lambda own, instance, value: own(value),
) -> None:
    """As `wrap`, for an extension type's property. The first argument is bound to the instance."""
    own = vars(kind)[name]
    # Cython's types refuse `setattr`.
    (members,) = gc.get_referents(vars(kind))
    members[name] = property(
        lambda self: read(functools.partial(own.__get__, self), self),
        lambda self, value: write(functools.partial(own.__set__, self), self, value),
    )
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def require(owner: object, name: str) -> None:
    """Raise `AttributeError` for what an adapter cannot do without. `wrap` passes over it."""
    getattr(owner, name)


def describe_misfit(module: ModuleType, error: Exception) -> str:
    """The version of a library whose insides are not as expected, and what differs."""
    package = module.__name__.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", "of an unknown version")
    return f"{package} {version} ({error})"
