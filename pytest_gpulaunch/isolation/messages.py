"""What a run and its child tell each other. A test's report travels as a bare dict."""

import functools
import io
import pickle
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

import pytest

TestKey = tuple[str, int]
"""An item's full name, and how many earlier items have it too."""
Fingerprint = dict[str, dict[str, str]]
"""A test's parameters by name, each as the text of its parts by their places."""
Fingerprints = dict[tuple[str, str], dict[TestKey, Fingerprint]]
"""For each parametrized function."""
PackedFingerprints = dict[tuple[str, str], bytes]


@dataclass(frozen=True)
class ChildInput:
    """The first message to a child. Its bell, and any link for its snapshot, come before."""

    folder: Path
    """The child's own, for what must be readable after it has died."""
    system: bytes | None
    """The pickled `System`, or `None` to probe. Unpickling it imports launchlib, so that waits."""
    options: dict[str, object]
    workerinput: dict[str, object] | None
    prove_device: bool
    checks_leaks: bool
    sanitizer_log: Path | None
    faulted_fixtures: dict[str, str]
    """The error to raise in place of setting up each fixture that faulted an earlier child."""


@dataclass(frozen=True)
class Run:
    test: TestKey | None
    following: TestKey | None
    failures_so_far: int


@dataclass(frozen=True)
class TearDown:
    """In place of a `Run`, for a test that another child runs."""

    following: TestKey | None


@dataclass(frozen=True)
class Finish:
    """The last message to a child."""

    whole: bool
    """Whether it has run every test that ran."""


@dataclass(frozen=True)
class TornDown:
    error: str | None


@dataclass(frozen=True)
class Ready:
    process_id: int
    tests: set[TestKey] | None
    """`None` from a fork that has the very tests of the child whose snapshot it comes from."""
    fingerprints: PackedFingerprints


@dataclass(frozen=True)
class Unable:
    """The child can run no test."""

    why: str


@dataclass(frozen=True)
class Entered:
    phase: Literal["setup", "call", "teardown"]
    verdict: str | None
    """A fault that the test has already been blamed for."""


@dataclass(frozen=True)
class GpuFixture:
    """Sent before and after the teardown of a higher-scoped fixture that a GPU test set up."""

    tearing_down: bool


@dataclass(frozen=True)
class Started:
    nodeid: str
    location: tuple[str, int | None, str]


@dataclass(frozen=True)
class Finished:
    pass


@dataclass(frozen=True)
class Printed:
    text: str


@dataclass(frozen=True)
class Warned:
    text: str
    category: tuple[str, str]
    filename: str
    lineno: int

    @classmethod
    def of(cls, warning: warnings.WarningMessage) -> "Warned":
        category = (warning.category.__module__, warning.category.__name__)
        return cls(str(warning.message), category, warning.filename, warning.lineno)

    def rebuilt(self) -> warnings.WarningMessage:
        module, name = self.category
        category, text = getattr(sys.modules.get(module), name, None), self.text
        if not (isinstance(category, type) and issubclass(category, Warning)):
            category, text = Warning, f"{name}: {text}"
        return warnings.WarningMessage(text, category, self.filename, self.lineno)


@dataclass(frozen=True)
class Done:
    spent: bool
    """Whether the child must be replaced."""
    shouldfail: bool | str
    shouldstop: bool | str


@dataclass(frozen=True)
class NotCollected:
    errors: str


@dataclass(frozen=True)
class Exited:
    """The test called `pytest.exit`, or with no `reason` raised `KeyboardInterrupt`."""

    reason: str | None
    returncode: int | None = None


def keys_of(items: Sequence[pytest.Item]) -> dict[pytest.Item, TestKey]:
    seen: dict[str, int] = {}
    keys = {}
    for item in items:
        # Not the node id, to which xdist may add the test's group in workers alone.
        name = f"{item.parent.nodeid}::{item.name}" if item.parent else item.name
        seen[name] = earlier = seen.get(name, -1) + 1
        keys[item] = (name, earlier)
    return keys


@functools.lru_cache(16)
def pickled(kind: type, *fields: object) -> bytes:
    """For those that every test sends."""
    return pickle.dumps(kind(*fields))


class _BuiltInsOnly(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        raise TypeError


def pickled_plain(value: object) -> bytes:
    """Most reports are plain as they are, and the pickler is far quicker to find that out."""
    try:
        _BuiltInsOnly(data := io.BytesIO()).dump(value)
    except TypeError:
        return pickle.dumps(plain(value))
    return data.getvalue()


def plain(value: Any) -> Any:
    """`value` in built-in types, anything else as its text, so that it is sure to arrive."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if isinstance(value, Mapping):
        return {plain(key): plain(each) for key, each in value.items()}
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(map(plain, value))
    return "".join(str(value))
