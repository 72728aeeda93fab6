"""Finding the test that has the same parameters in another process.

A set of tuples is in another order in each process, under the same ids: `cfg0`, `cfg1`, and so on.
Other parameters, such as random numbers and temporary paths, rightly differ under the same id.
"""

import contextlib
import functools
import io
import marshal
import re
import types
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import pytest

from pytest_gpulaunch.isolation.messages import (
    Fingerprint,
    Fingerprints,
    PackedFingerprints,
    TestKey,
    plain,
)

_MOST_PARTS = 100
_LONGEST_TEXT = 200
_MOST_RECENT = 200
_MARSHAL_BY_VALUE = 2  # Later versions write equal values differently, by their reference counts.
_NUMBER_TYPE_IDS = {id(int), id(float), id(bool)}  # Hashing a type may call its metaclass.
_SCALARS = (str, int, float, bytes, complex)
_SAFE_TO_PRINT = re.compile(r"<class '(numpy\.(u?int|float)\d+|torch\.(dtype|device))'>")


def fingerprints(keys: Mapping[pytest.Item, TestKey]) -> PackedFingerprints:
    """Take them before any test has run, as it may change its parameters.

    Few runs come to read them, so they are quick to take and small to keep.
    """
    functions: dict[tuple[str, str], list[pytest.Function]] = defaultdict(list)
    for item in keys:
        if isinstance(item, pytest.Function) and item.parent and hasattr(item, "callspec"):
            functions[item.parent.nodeid, item.originalname].append(item)
    # Only ids that pytest numbered can change places. Any other names its case.
    return {
        function: _pack(cases, keys)
        for function, cases in functions.items()
        if any(_numbered(*case.callspec.params).search(case.callspec.id) for case in cases)
    }


def unpack(ours: PackedFingerprints, theirs: PackedFingerprints) -> Fingerprints:
    """Those of `ours` that are not the same in `theirs`."""
    return {
        function: dict(_unpack(packed))
        for function, packed in ours.items()
        if theirs.get(function, packed) != packed
    }


@functools.lru_cache
def _numbered(*arguments: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(map(re.escape, arguments))})\d+\b")


def _pack(cases: Iterable[pytest.Function], keys: Mapping[pytest.Item, TestKey]) -> bytes:
    packer, packed = zlib.compressobj(level=1), bytearray()
    recent: dict[int, object] = {}
    for case in cases:
        arguments = case.callspec.params
        if len(recent) > _MOST_RECENT:
            recent.clear()
        for value in arguments.values():
            if id(value) not in recent:
                recent[id(value)] = _sketch(value)
        sketches = {name: recent[id(value)] for name, value in arguments.items()}
        sketches["its id"] = {"": _numbered(*arguments).sub(r"\1", case.callspec.id)}
        record = (plain(keys[case]), plain(list(sketches)), list(sketches.values()))
        packed += packer.compress(marshal.dumps(record, _MARSHAL_BY_VALUE))
    return bytes(packed + packer.flush())


def _sketch(value: object) -> object:
    """Its outline or, for a row of numbers, what gives the same one and is far quicker to store."""
    if type(value) is list or type(value) is tuple:
        row = value[:_MOST_PARTS]
        if _NUMBER_TYPE_IDS.issuperset(map(id, map(type, row))):
            return row
    return outline(value)


def _unpack(packed: bytes) -> Iterator[tuple[TestKey, Fingerprint]]:
    records = io.BytesIO(data := zlib.decompress(packed))
    while records.tell() < len(data):
        key, names, sketches = marshal.load(records)
        outlines = (each if isinstance(each, dict) else outline(each) for each in sketches)
        yield key, dict(zip(names, outlines, strict=True))


def moved(ours: Fingerprints, theirs: Fingerprints) -> dict[TestKey, TestKey]:
    """Their key for each test of a function that has the same parameters, dealt out otherwise."""
    result: dict[TestKey, TestKey] = {}
    for function, here in ours.items():
        there = theirs.get(function, {})
        if here == there or here.keys() != there.keys():
            continue
        mine, other = (Counter(_parts(each.values())) for each in (here, there))
        unstable = {place for place, _ in (mine - other) + (other - mine)}
        pairs = list(zip(_in_order(here, unstable), _in_order(there, unstable), strict=True))
        if all(left == right for (left, _), (right, _) in pairs):
            result.update((key, their_key) for (_, key), (_, their_key) in pairs)
    return result


def _parts(tests: Iterable[Fingerprint]) -> Iterator[tuple[str, str]]:
    for test in tests:
        for name, texts in test.items():
            yield from ((name + place, text) for place, text in texts.items())


def _in_order(
    tests: Mapping[TestKey, Fingerprint], unstable: set[str]
) -> list[tuple[list[tuple[str, str]], TestKey]]:
    return sorted(
        (sorted(part for part in _parts([test]) if part[0] not in unstable), key)
        for key, test in tests.items()
    )


def outline(value: object) -> dict[str, str]:
    """The text of its outermost parts, by their places. No method of the user's is called."""
    texts: dict[str, str] = {}
    queue = deque([("", value)])
    while queue and len(texts) < _MOST_PARTS:
        place, part = queue.popleft()
        with contextlib.suppress(Exception):  # An int too long to print, a class with no hash.
            text = _text(part)
            texts[place] = text if len(text) < _LONGEST_TEXT else str(zlib.crc32(text.encode()))
            if len(queue) < _MOST_PARTS:
                inside = islice(_open(part), _MOST_PARTS)
                queue += [(f"{place}/{step}", each) for step, each in inside]
    return texts


def _text(value: Any) -> str:
    kind = type(value)  # `isinstance` would ask a proxy for its `__class__`.
    name = type.__repr__(kind)
    for scalar in _SCALARS:
        if issubclass(kind, scalar):
            return name + scalar.__repr__(value)
    if issubclass(kind, type):
        return type.__repr__(value)
    if kind is types.FunctionType:
        return f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}"
    if kind is types.BuiltinFunctionType:
        return str(value.__name__)
    return repr(value) if _SAFE_TO_PRINT.fullmatch(name) else name


def _open(value: Any) -> Iterator[tuple[object, object]]:
    kind: Any = type(value)
    if issubclass(kind, tuple | list):
        yield from enumerate((tuple if issubclass(kind, tuple) else list).__iter__(value))
    elif issubclass(kind, dict):
        yield from [(_text(key), each) for key, each in islice(dict.items(value), _MOST_PARTS)]
    elif kind is frozenset or kind is set:
        yield from enumerate(sorted(value, key=_text))
    elif not issubclass(kind, type | types.FunctionType | types.ModuleType):
        for field in _fields(kind):
            try:
                yield field.__name__, field.__get__(value)
            except Exception:  # An empty slot, as a rule.
                continue


@functools.cache
def _fields(kind: type) -> list[Any]:
    """The slots and `__dict__` of its instances, but no property."""
    return [
        field
        for owner in kind.__mro__
        for name, field in vars(owner).items()
        if type(field) is types.MemberDescriptorType
        or (name == "__dict__" and type(field) is types.GetSetDescriptorType)
    ]
