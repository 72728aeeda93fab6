"""How much device memory is in use. Every GPU run reads this, so it loads little and is quick."""

import contextlib
import sys
import weakref
from typing import Any, final

from launchlib.harness import libraries
from launchlib.runtime import hooks


@final
class Usage:
    def __init__(self) -> None:
        self._arrays: dict[weakref.ref[object], int] = {}
        self._total = 0

    def installed(self) -> contextlib.AbstractContextManager[None]:
        return hooks.listening(hooks.created, self._note)

    def nbytes(self) -> int:
        """Of launchlib's arrays, real or in a dry run, and by the other libraries' counts."""
        total = self._total
        if sys.modules.keys().isdisjoint(libraries.PACKAGES):
            return total
        # A suite that tests its own use of those libraries may have mocked any part of them.
        with contextlib.suppress(Exception):
            total += int(libraries.bytes_in_use().total())
        return total

    def _note(self, resource: Any) -> None:
        if (nbytes := getattr(resource, "nbytes", 0)) and (memory := resource._open())._release:
            reference = weakref.ref(memory, self._forget)
            if reference not in self._arrays:  # A view shares its array's memory.
                self._arrays[reference] = nbytes
                self._total += nbytes

    def _forget(self, reference: weakref.ref[object]) -> None:
        nbytes = self._arrays.pop(reference, 0)
        self._total -= nbytes
