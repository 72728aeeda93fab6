"""The globals, attributes and closures' variables that keep objects alive, by dotted path."""

import contextlib
import fnmatch
import gc
import itertools
import re
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from pytest_gpulaunch.checks.reach import PYTEST_PACKAGES, members_of, package_of

_Namespace = Mapping[Any, object]


class Holder(NamedTuple):
    module: str
    inside: str
    """Such as `TABLES`, `Model.cache` or, for a closure, `memoize.entries`."""
    namespace: Callable[[], _Namespace]
    """Looked up anew, so that a holder keeps nothing alive."""
    key: object
    in_closure: bool = False

    @property
    def value(self) -> object:
        return self.namespace().get(self.key)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def paths(self) -> list[str]:
        """Also through the packages above that export it. Those with no private part are first."""
        name = self.inside.partition(".")[0]
        value = _globals(sys.modules.get(self.module)).get(name)
        modules, package = [self.module], self.module
        while value is not None and (package := package.rpartition(".")[0]):
            if _globals(sys.modules.get(package)).get(name) is value:
                modules.append(package)
        modules.sort(key=lambda module: "._" in module)
        return [f"{module}.{self.inside}" for module in modules]


def path_to_show(holders: list[Holder]) -> str | None:
    """The nearest holder's. But a decorator from another package says less than what it wraps."""
    packages = {each.package for each in holders if not each.in_closure}
    return next((each.paths()[0] for each in holders if each.package in packages), None)


class Patterns:
    """Each matches a path and all that is under it, with or without a closing `.*`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.given = tuple(patterns)
        globs = [each.removesuffix(".*").removesuffix(".") + ".*" for each in self.given]
        self._regexes = [re.compile(fnmatch.translate(glob)) for glob in globs]

    def match(self, holder: Holder) -> bool:
        return any(regex.match(f"{path}.") for regex in self._regexes for path in holder.paths())


class ReferenceGraph:
    """One walk from the modules and classes outside Python, pytest and the packages `but_for`."""

    def __init__(self, but_for: Collection[str]) -> None:
        self._left_out = {*sys.stdlib_module_names, *PYTEST_PACKAGES, *but_for}
        self._named: defaultdict[int, list[Holder]] = defaultdict(list)
        self._referrers: defaultdict[int, list[int]] = defaultdict(list)
        self._found: dict[int, object] = {}
        self._waiting: list[object] = []
        collecting = gc.isenabled()
        gc.disable()  # The tables grow enough to start several full collections.
        try:
            self._add_modules()
            self._walk()
        finally:
            if collecting:
                gc.enable()

    def holders_of(self, held: Iterable[object]) -> list[Holder]:
        """All that keep any of `held` alive, the nearest first."""
        waiting = deque(map(id, held))
        seen = set(waiting)
        holders: list[Holder] = []
        while waiting:
            each = waiting.popleft()
            holders += self._named.get(each, ())
            # The walk came last to the modules that were imported first, which are the libraries.
            further = [other for other in self._referrers.get(each, [])[::-1] if other not in seen]
            seen.update(further)
            waiting += further
        return holders

    def namesakes(self, holder: Holder) -> list[Holder]:
        """Each function that a decorator wraps has a closure of its own under the one path."""
        everyone = itertools.chain.from_iterable(self._named.values())
        return [e for e in everyone if e.inside == holder.inside and e.module == holder.module]

    def _add_modules(self) -> None:
        namespaces = {str(name): _globals(module) for name, module in sys.modules.copy().items()}
        self._found.update((id(each), each) for each in namespaces.values())
        # A module moves to the end of `sys.modules` once it has run. So the one that defines an
        # object comes before those that import it, which are not its holders.
        for module, namespace in namespaces.items():
            if module.partition(".")[0] not in self._left_out:
                self._add_globals(module, namespace)

    def _add_globals(self, module: str, namespace: _Namespace) -> None:
        def look_up() -> _Namespace:
            return namespace

        for name, value in dict(namespace).items():
            # torch.compile keeps its work among its caller's globals, under names like these.
            if gc.is_tracked(value) and id(value) not in self._found and str(name)[:2] != "__":
                holder = Holder(module, str(name), look_up, name)
                self._add(holder, value)
                if not issubclass(type(value), type | types.ModuleType) and _attributes(value):
                    self._add_attributes(holder)

    def _add_attributes(self, owner: Holder) -> None:
        for name, value in dict(_attributes(owner.value)).items():
            if gc.is_tracked(value) and str(name)[:2] != "__":
                inside = f"{owner.inside}.{name}"
                holder = Holder(owner.module, inside, lambda: _attributes(owner.value), name)
                self._named[id(value)].append(holder)

    def _add_class(self, kind: type) -> None:
        reference = weakref.ref(kind)
        module, inside = str(getattr(kind, "__module__", "")), _dotted(kind.__qualname__)
        for name, value in dict(vars(kind)).items():
            if gc.is_tracked(value):
                holder = Holder(module, f"{inside}.{name}", lambda: _attributes(reference()), name)
                self._add(holder, value)

    def _add_closure(self, function: types.FunctionType) -> None:
        """Named after the code that made it, as `functools.wraps` has changed the function's names.

        So one pattern covers all the functions that a caching decorator has wrapped.
        """
        module = str(function.__globals__.get("__name__"))
        maker = _dotted(function.__code__.co_qualname.rpartition(".<locals>.")[0])
        if maker and module.partition(".")[0] not in self._left_out:
            reference = weakref.ref(function)
            for name, value in _cells(function).items():
                if gc.is_tracked(value) and type(value) is not types.FunctionType:
                    holder = Holder(
                        module, f"{maker}.{name}", lambda: _cells(reference()), name, True
                    )
                    self._named[id(value)].append(holder)

    def _add(self, holder: Holder, value: object) -> None:
        self._named[id(value)].append(holder)
        if id(value) not in self._found:
            self._found[id(value)] = value
            self._waiting.append(value)

    def _walk(self) -> None:
        waiting, found, referrers = self._waiting, self._found, self._referrers
        while waiting:
            each = waiting.pop()
            if type(each) is types.FunctionType and each.__closure__:
                self._add_closure(each)
            elif issubclass(type(each), type):
                kind: Any = each
                if package_of(kind) not in self._left_out:
                    self._add_class(kind)
            for member in members_of(each):
                referrers[id(member)].append(id(each))
                if id(member) not in found:
                    found[id(member)] = member
                    waiting.append(member)


def _dotted(qualified_name: str) -> str:
    return qualified_name.replace(".<locals>", "")


def _globals(module: object) -> _Namespace:
    # `vars` would load a lazy module.
    return next((each for each in gc.get_referents(module) if type(each) is dict), {})


def _attributes(owner: object) -> _Namespace:
    """Empty for a proxy, whose `__dict__` and `__class__` are those of what it stands for."""
    kinds = type(owner).__mro__[:-1]
    if any("__class__" in vars(kind) for kind in kinds):
        return {}
    descriptor = next((vars(kind)["__dict__"] for kind in kinds if "__dict__" in vars(kind)), None)
    if isinstance(descriptor, types.GetSetDescriptorType | types.MemberDescriptorType):
        with contextlib.suppress(AttributeError, TypeError):
            return types.MappingProxyType(descriptor.__get__(owner))
    return {}


def _cells(function: types.FunctionType | None) -> _Namespace:
    if function is None:
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: value for name, cell in cells for value in gc.get_referents(cell)}
