"""Device memory, which arrays and their views share."""

import weakref
from typing import final

from launchlib.backend.handle import Handle
from launchlib.errors import CaptureError
from launchlib.runtime.capture import capture_on_this_thread, captures
from launchlib.runtime.context_state import ContextState
from launchlib.runtime.resource import Resource
from launchlib.runtime.trail import caught_up


@final
class Memory:
    """An allocation, and the stream that last wrote to it."""

    __slots__ = ("handle", "ready_on", "views", "writer")

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.writer: Handle | None = None
        self.ready_on: Handle | None = None
        """A stream that is already ordered after `writer`; `None` if every stream is."""
        self.views: weakref.WeakSet[Resource] = weakref.WeakSet()
        """The arrays over it that do not own it."""

    def close_views(self) -> None:
        for view in list(self.views):
            view.close()

    def make_ready_on(self, state: ContextState, stream: Handle) -> None:
        backend, writer = state.backend, self.writer
        if writer and backend.is_capturing(writer.value):
            if not writer.value and stream.value and backend.is_capturing(stream.value):
                return  # A capture on a blocking stream puts the default one out of reach.
            raise CaptureError(
                "an array was last written on a stream that is now being captured, so no other "
                "can wait for it. Use the array after the capture, or on that stream."
            )
        if writer and not backend.stream_is_idle(caught_up(backend, writer)):
            if not backend.is_capturing(stream.value):
                state.order_streams(writer.value, stream.value)
                self.ready_on = stream
                return
            # Another library's graph cannot wait for work outside it, so the host does.
            backend.synchronize_stream(writer.value)
        self.writer = self.ready_on = None

    def writer_to_wait_for(self, state: ContextState, consumer: int | None = None) -> Handle | None:
        """In a capture no wait is possible, and the consumer is to use the capturing stream."""
        writer = self.writer
        if writer is None:
            return None
        backend = state.backend
        if captures and (
            capture_on_this_thread(state) or (consumer and backend.is_capturing(consumer))
        ):
            return None
        if backend.is_capturing(writer.value):
            return None if captures else writer
        return None if backend.stream_is_idle(caught_up(backend, writer)) else writer
