"""The inside of a context: its backend, and everything made from it."""

import threading
import weakref
from collections import deque
from typing import TYPE_CHECKING, final

from launchlib.backend.dry_run import DryRunBackend
from launchlib.backend.protocol import Backend
from launchlib.errors import ClosedError
from launchlib.runtime.capture import refuse_while_capturing
from launchlib.runtime.tracing import LaunchRecord, hooks

if TYPE_CHECKING:
    from launchlib.runtime.resource import Resource
    from launchlib.runtime.stream import Stream


@final
class Scope:
    def __init__(self, backend: Backend) -> None:
        self._backend: Backend | None = backend
        self.device = backend.device
        self.ordinal = backend.ordinal
        self.dry_run = backend if isinstance(backend, DryRunBackend) else None
        self.launches: list[LaunchRecord] = []
        """Kept in a dry run only."""
        self.checks = 0
        """How many compilations, loads and launch configurations were asked for."""
        self._resources: weakref.WeakSet[Resource] = weakref.WeakSet()
        self._lock = threading.RLock()
        self.streams: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
        """By handle, with those that are borrowed. Another library may hand one of ours back."""
        self.recent_streams: deque[Stream] = deque(maxlen=8)
        """The last to be borrowed, kept because a loop will use them again."""
        self.busy_streams: set[Stream] = set()
        """Those that hold other libraries' arrays for kernels that may still be running."""

    @property
    def closed(self) -> bool:
        return self._backend is None

    @property
    def backend(self) -> Backend:
        backend = self._backend
        if backend is None:
            raise ClosedError("this Context is closed. Open a new one.")
        return backend

    def device_of(self, address: int) -> int:
        return self.backend.device_of(address)

    def adopt(self, resource: "Resource") -> None:
        with self._lock:
            self._resources.add(resource)
        if hooks.created:
            hooks.created(resource)

    def resources(self) -> list["Resource"]:
        with self._lock:
            return [resource for resource in self._resources if not resource.closed]

    def synchronize(self, action: str = "wait for the device") -> None:
        refuse_while_capturing(self, action)
        held = [stream._take_held() for stream in tuple(self.busy_streams)]
        self.backend.synchronize()
        del held

    def release_finished(self) -> None:
        for stream in tuple(self.busy_streams):
            stream._release_finished()

    def close(self) -> None:
        for resource in self.resources():
            resource.close()
        self.recent_streams.clear()
        self._backend = None
