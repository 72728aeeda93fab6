"""What an object holds, directly or not. None of its code is run, so proxies and mocks are safe."""

import gc
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any

# Everything in the process can be reached through either of these.
_DEAD_ENDS = (types.ModuleType, types.FrameType)
_PYTEST_PACKAGES = ("_pytest", "pluggy")


def reachable(roots: Iterable[object]) -> dict[int, object]:
    """By identity. What an object's class holds is not the object's."""
    return _walk(list(roots), {}, lambda _: False)


def reachable_from_globals(but_for: Collection[str]) -> dict[int, object]:
    """From the modules and classes outside Python, pytest and the packages `but_for`."""
    left_out = {*sys.stdlib_module_names, *_PYTEST_PACKAGES, *but_for}
    namespaces: dict[int, object] = {}
    roots = []
    for module_name, module in sys.modules.copy().items():
        # `vars` would load a lazy module.
        for namespace in (each for each in gc.get_referents(module) if type(each) is dict):
            namespaces[id(namespace)] = namespace
            if str(module_name).partition(".")[0] not in left_out:
                # torch.compile keeps its work among its caller's globals, under names like these.
                names = namespace.copy()
                roots += [names[name] for name in names if not str(name).startswith("__")]
    return _walk(roots, namespaces, lambda kind: _package_of(kind) not in left_out)


def _walk(
    waiting: list[object], found: dict[int, object], enters_class: Callable[[Any], bool]
) -> dict[int, object]:
    while waiting:
        each = waiting.pop()
        kind = type(each)
        if id(each) in found or issubclass(kind, _DEAD_ENDS):
            continue
        found[id(each)] = each
        if type(each) is types.FunctionType:  # Its globals are its module's.
            waiting += (each.__closure__, each.__defaults__, each.__kwdefaults__, each.__dict__)
        elif issubclass(kind, type):
            waiting += gc.get_referents(each) if enters_class(each) else ()
        elif _package_of(kind) not in _PYTEST_PACKAGES:
            waiting += gc.get_referents(each)
    return found


def _package_of(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]
