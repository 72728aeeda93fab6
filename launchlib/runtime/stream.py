"""Streams: ours, the default one, and those borrowed from other libraries."""

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, final

from launchlib.arguments.dlpack import LEGACY_STREAM
from launchlib.arguments.pointers import Uses
from launchlib.arguments.refusal import describe
from launchlib.backend.handle import Handle
from launchlib.errors import CaptureError, DriverError, LaunchConfigError
from launchlib.handles import EventLike
from launchlib.runtime.capture import Capture, captures, refuse_while_capturing
from launchlib.runtime.holding import Held, Item
from launchlib.runtime.resource import Resource
from launchlib.runtime.scope import Scope

if TYPE_CHECKING:
    from launchlib.runtime.graph import Graph


@final
class Stream(Resource):
    """A queue of work on the device. Made by `Context.stream()`."""

    __slots__ = ("_blocking", "_capture", "_held")

    def __init__(self, scope: Scope, handle: Handle, blocking: bool = False) -> None:
        self._blocking = blocking
        """Whether it is known to follow the default stream."""
        self._capture: Capture | None = None
        self._held = Held()
        super().__init__(scope, handle)

    @property
    def handle(self) -> int:
        """The `CUstream`."""
        return self._open().value

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self) -> None:
        """Wait for everything enqueued so far."""
        handle, held = self._open_outside_capture("wait for"), self._take_held()
        self._scope.backend.synchronize_stream(handle.value)
        del held

    def query(self) -> bool:
        """Whether everything enqueued so far has finished."""
        handle = self._open_outside_capture("query")
        return self._scope.backend.stream_is_idle(handle.value)

    def wait(self, other: object) -> None:
        """Make later work here wait for an event, or for what another stream has so far."""
        handle = self._open()
        earlier: Stream | EventLike
        if other is None or _is_stream(other):
            earlier = resolve_stream(self._scope, other)
        elif isinstance(other, EventLike):
            earlier = other
        else:
            raise LaunchConfigError(
                f"cannot wait for {describe(other)}. A stream can wait for a stream, or for an "
                "event from ctx.event()."
            )
        capture: Capture | None = getattr(earlier, "_capture", None)
        if capture is not self._capture and (self._capture or capture not in captures):
            raise CaptureError(
                "a wait cannot cross the edge of a capture. Record and wait inside one `with` "
                "block, or order the stream on which you call graph.launch()."
            )
        awaited = earlier._open() if isinstance(earlier, Resource) else Handle(earlier.handle)
        if isinstance(earlier, Stream):
            order_streams(self._scope, awaited.value, handle.value)
        else:
            self._scope.backend.wait_for_event(handle.value, awaited.value)
        if capture:
            capture.join(self)

    def capture(self) -> "contextlib.AbstractContextManager[Graph]":
        """Record the launches of a `with` block as a `Graph`, in place of running them.

        Another stream takes part once it has waited for this one, and rejoins it at the end.
        """
        from launchlib.runtime.graph import capture_graph

        return capture_graph(self)

    def close(self) -> None:
        """Release the stream. Work already enqueued still runs."""
        if self._held and not self.closed and not self._capture:
            # A fault shows again at the next call; closing must not fail.
            with contextlib.suppress(DriverError):
                self.synchronize()
        super().close()

    def _open_outside_capture(self, verb: str) -> Handle:
        if self._capture:
            refuse_while_capturing(self._scope, f"{verb} this stream")
        return self._open()

    def _await_producers(self, uses: Uses) -> None:
        """Before a launch: order this stream after whatever is still writing its arrays."""
        scope, queue = self._scope, self._open()
        for memory, _ in uses.own:
            if memory.ready_on is not queue and memory.ready_on is not None:
                memory.make_ready_on(scope, queue)
        for view in uses.foreign:
            if view.producer_stream is not None:
                order_streams(scope, view.producer_stream, queue.value)

    def _note_uses(self, uses: Uses, marks_writes: bool = True) -> None:
        """After a launch: remember what it writes, and keep what it uses alive."""
        for memory, writes in uses.own:
            if writes and marks_writes:
                memory.writer = memory.ready_on = self._handle
        if uses.foreign or uses.keep or self._held:
            arrays = [(id(view.owner), view, view.nbytes) for view in uses.foreign]
            self._hold([*arrays, *((id(each), each, 0) for each in uses.keep)])

    def _hold(self, items: Iterable[Item]) -> None:
        is_due = self._held.add(items)
        self._scope.busy_streams.add(self)
        if is_due:
            self._release_finished()

    def _release_finished(self) -> None:
        backend, handle = self._scope.backend, self._handle
        # In a capture, ours or another library's, an event would be recorded and never reached.
        if handle and not backend.is_capturing(handle.value):
            self._held.release_finished(backend, handle.value)
            self._note_whether_busy()

    def _take_held(self) -> object:
        self._scope.busy_streams.discard(self)
        return self._held.take_all()

    def _note_whether_busy(self) -> None:
        self._scope.busy_streams.discard(self)
        if self._held:
            self._scope.busy_streams.add(self)

    def __repr__(self) -> str:
        return "<Stream closed>" if self.closed else f"<Stream {self.handle:#x}>"


def order_streams(scope: Scope, earlier: int, later: int) -> None:
    """Make `later` wait, on the device, for what `earlier` has so far."""
    if (earlier or LEGACY_STREAM) != (later or LEGACY_STREAM):
        backend = scope.backend
        event = backend.create_event(timing=False)
        backend.record_event(event.value, earlier)
        backend.wait_for_event(later, event.value)


def resolve_stream(scope: Scope, stream: object) -> Stream:
    """Our `Stream` for `None`, for one of ours, or for another library's."""
    if type(stream) is Stream and stream._scope is scope:
        if stream._handle is None:
            stream._open()
        return stream
    if type(stream) is Stream and stream._scope.dry_run and not scope.dry_run:
        raise LaunchConfigError(
            f"the stream belongs to a dry run, and this would really run on {scope.device.name}. "
            "Make the stream in the same context, with ctx.stream()."
        )
    _of_another_context = stream._open() if type(stream) is Stream else None
    value = 0 if stream is None else _handle_of(stream)
    value = 0 if value == LEGACY_STREAM else value
    recent = scope.recent_streams.get(not value)
    handle = recent._handle if recent else None
    if recent and handle and handle.value == value and (not value or handle.keeps is stream):
        return recent
    if value and not scope.backend.owns_stream(value):
        raise LaunchConfigError(
            f"the stream belongs to another device or context than {scope.device.name} "
            f"(device {scope.device.index}). Make one with ctx.stream()."
        )
    if isinstance(stream, Stream):
        return stream
    borrowed = scope.borrowed_streams.get(value)
    if borrowed is None or borrowed.closed:
        borrowed = scope.borrowed_streams[value] = Stream(scope, Handle(value))
    borrowed._open().keeps = stream
    scope.recent_streams[not value] = borrowed
    return borrowed


def _is_stream(value: object) -> bool:
    return hasattr(value, "__cuda_stream__") or hasattr(value, "wait_event")


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    if hasattr(stream, "wait_event"):
        # torch and CuPy, in releases from before that protocol.
        return int(stream.cuda_stream if hasattr(stream, "cuda_stream") else stream.ptr)
    raise LaunchConfigError(
        f"stream is {describe(stream)}; it must be a stream, or None for the default one. "
        "Kernel.launch takes (params, stream, *args)."
    )
