"""Telling a reset of a primary context from its last release, and giving up what it destroyed."""

import gc
import sys
import weakref
from typing import Any, final

from launchlib.backend.faults import LiveContexts
from launchlib.backend.handle import Handle
from launchlib.interop.library import instances
from launchlib.interop.registry import LIBRARIES

_abandoned: list[object] = []


@final
class ResetWatch:
    def __init__(self, contexts: LiveContexts) -> None:
        self._contexts = contexts
        self._opened: list[tuple[weakref.ref[Any], int, int]] = []
        """The state of each launchlib `Context`, its device, and the id of its primary context."""
        self._dead: list[Any] = []
        self._has_opened = False
        """Whether a `Context` has been made that no wait has yet seen alive."""

    def note_created(self, made: Any) -> None:
        # By its name, since importing the class would load NumPy and the compiler.
        if type(made).__name__ == "Context" and not (state := made._state).dry_run:
            number = self._contexts.id_of_primary(state.ordinal)
            if number is not None:
                self._opened.append((weakref.ref(state), state.ordinal, number))
                self._has_opened = True

    def found_one(self) -> bool:
        """Ask after each wait. A context that nobody holds any more ends too, and harms nothing."""
        ids, lost = self._contexts.ids, self._contexts.lost
        if not (lost or self._has_opened):
            return False
        # An open capture may have kept the wait from reading a new one's id.
        self._has_opened = any(ids.get(ordinal) != number for _, ordinal, number in self._opened)
        released, dead, alive = set(), [], []
        for entry in self._opened:
            reference, ordinal, number = entry
            if ids.get(ordinal, number) == number:
                alive.append(entry)
            elif (state := reference()) is None or state.closed:
                released.add(ordinal)
            else:
                dead.append(state)
        # One closed entry is enough to explain the end of its context.
        self._opened = [*{_key(entry): entry for entry in alive}.values()]
        self._dead += dead
        return bool(dead) or any(
            (ordinal not in released and (is_back or _a_library_keeps_handles()))
            or (not is_back and self._contexts.is_retained(ordinal))
            for ordinal, is_back in lost.items()
        )

    def close_dead_resources(self) -> None:
        while self._dead:
            state = self._dead.pop()
            for resource in state.resources():
                resource._handle = None
            state.close()


def _key(entry: tuple[weakref.ref[Any], int, int]) -> tuple[int, int]:
    reference, _, number = entry
    state = reference()
    return (0 if state is None or state.closed else id(state)), number


def _a_library_keeps_handles() -> bool:
    """Such a library lets go of the context only in `cudaDeviceReset`, and keeps its caches."""
    return any(
        (each.memory_packages and each.module) or each.has_device_threads() for each in LIBRARIES
    )


def abandon_resources() -> None:
    """Never release, or wait for, a driver resource that exists now."""
    objects = gc.get_objects()
    for handle in instances(objects, Handle):
        handle._release = None
    if stream := sys.modules.get("launchlib.runtime.stream"):
        for each in instances(objects, stream.Stream):
            _abandoned.append(each._take_held())  # Or closing it would wait for them.
