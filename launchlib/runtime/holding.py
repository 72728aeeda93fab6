"""Keeping other libraries' arrays alive while kernels use them."""

import collections
import threading
from collections.abc import Iterable
from typing import NamedTuple, final

from launchlib.arguments.views import allocation_of
from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Backend
from launchlib.runtime.trail import caught_up

# An event's life costs as much as ten launches, so one covers a batch.
# These bound what a batch holds.
MOST_LAUNCHES = 1000
MOST_OBJECTS = 32
MOST_BYTES = 64 << 20

Item = tuple[object, object]
"""An argument, and what to hold for it."""


class _Sealed(NamedTuple):
    event: Handle
    batch: dict[int, object]
    allocations: set[int]


@final
class Held:
    """What one stream's launches use. A batch is let go once the event behind it has passed.

    The C fast path reads `batch` and `token`, and counts `countdown` down, without the lock. So a
    batch is replaced first, then its token, and only then comes the event or the wait that ends it.
    """

    __slots__ = ("_allocations", "_bytes", "_lock", "_sealed", "batch", "countdown", "token")

    def __init__(self) -> None:
        self.batch: dict[int, object] = {}
        self.token = object()
        """Stands for the open batch, without keeping what is in it alive."""
        self.countdown: int | None = None
        """Launches until the next look at what has finished. `None` while nothing is held."""
        self._bytes = 0
        self._allocations: set[int] = set()
        self._sealed: collections.deque[_Sealed] = collections.deque()
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return self.countdown is not None

    def add(self, items: Iterable[Item]) -> bool:
        """Call after each launch on a stream that holds anything, or is to.

        Returns whether `release_finished` is due.
        """
        with self._lock:
            # Memory that was in the batch before is in steady use, and no temporary.
            steady = self._sealed[-1].allocations if self._sealed else ()
            for argument, held in items:
                if id(argument) not in self.batch:
                    self.batch[id(argument)] = held
                    address, nbytes = allocation_of(argument, held)
                    if address not in self._allocations and address not in steady:
                        self._bytes += nbytes
                    self._allocations.add(address)
            self.countdown = left = (self.countdown or MOST_LAUNCHES) - 1
            return not left or len(self.batch) >= MOST_OBJECTS or self._bytes >= MOST_BYTES

    def release_finished(self, backend: Backend, stream: Handle) -> None:
        """Seal the open batch, and let go of those whose kernels have ended. Never waits."""
        with self._lock:
            if self.batch:
                sealed = _Sealed(backend.create_event(timing=False), *self._take_batch())
                backend.record_event(sealed.event.value, caught_up(backend, stream))
                self._sealed.append(sealed)
            while self._sealed and backend.event_is_done(self._sealed[0].event.value):
                self._sealed.popleft()
            self.countdown = MOST_LAUNCHES if self._sealed else None

    def take_all(self) -> object:
        """Everything held, for a caller who is about to wait for the stream and then drop it."""
        with self._lock:
            everything = (self._take_batch(), self._sealed)
            self._sealed, self.countdown = collections.deque(), None
        return everything

    def _take_batch(self) -> tuple[dict[int, object], set[int]]:
        taken = self.batch, self._allocations
        self.batch, self._allocations, self._bytes = {}, set(), 0
        self.token = object()
        return taken
