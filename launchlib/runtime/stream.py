"""Streams: ours, the default one, and those borrowed from other libraries."""

import contextlib
from collections.abc import Iterable
from typing import cast

from launchlib.arguments.dlpack import PER_THREAD_STREAM
from launchlib.arguments.pointers import Uses
from launchlib.arguments.refusal import describe, type_name
from launchlib.backend.handle import Handle
from launchlib.backend.waiting import was_interrupted
from launchlib.errors import CaptureError, ClosedError, DriverError, LaunchConfigError
from launchlib.handles import EventLike
from launchlib.runtime import hooks
from launchlib.runtime.capture import Capture, captures, refuse_while_capturing
from launchlib.runtime.context_state import ContextState
from launchlib.runtime.current_stream import followed_stream, is_surely_default
from launchlib.runtime.foreign_streams import handle_of, is_lasting, is_stream
from launchlib.runtime.graph import Graph, capture_graph
from launchlib.runtime.holding import Held, Item
from launchlib.runtime.resource import Resource
from launchlib.runtime.trail import Trail, caught_up, new_follower


class Stream(Resource):
    """A queue of work on the device. Made by `Context.stream()`."""

    __slots__ = ("_blocking", "_capture", "_held")

    def __init__(self, state: ContextState, handle: Handle, blocking: bool = False) -> None:
        self._blocking = blocking
        """Whether it is known to follow the default stream."""
        self._capture: Capture | None = None
        self._held = Held()
        super().__init__(state, handle)

    @property
    def handle(self) -> int:
        """The `CUstream`."""
        return self._open().value

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def synchronize(self) -> None:
        """Wait for everything enqueued so far."""
        handle, backend = self._open_outside_capture("wait for"), self._state.backend
        holders = (self,) if self._held else ()
        self._state.wait_and_let_go(
            lambda: backend.synchronize_stream(caught_up(backend, handle)), holders
        )

    def query(self) -> bool:
        """Whether everything enqueued so far has finished."""
        handle = self._open_outside_capture("query")
        return self._state.backend.stream_is_idle(handle.value)

    def wait(self, other: object) -> None:
        """Make later work here wait for an event, or for what another stream has so far."""
        handle = self._open()
        earlier: Stream | EventLike
        if other is None:
            # What was given no stream may be on either.
            earlier = default_stream(self._state)
            if (current := resolve_stream(self._state, None)) is not earlier:
                self.wait(current)
        elif is_stream(other):
            earlier = resolve_stream(self._state, other)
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
            self._state.order_streams(awaited.value, handle.value)
        else:
            self._state.backend.wait_for_event(handle.value, awaited.value)
        if capture:
            capture.join(self)

    def capture(self) -> contextlib.AbstractContextManager[Graph]:
        """Record the launches of a `with` block as a `Graph`, in place of running them.

        Another stream takes part once it has waited for this one, and rejoins it at the end.
        """
        return capture_graph(self._state, self, resolve_stream)

    def close(self) -> None:
        """Release the stream. Work already enqueued still runs."""
        if self._held and not (self.closed or self._capture or was_interrupted()):
            # A fault shows again at the next call; closing must not fail.
            with contextlib.suppress(DriverError):
                # Waiting for it would spoil another library's capture. The context holds on.
                if not self._state.backend.is_capturing(self.handle):
                    self.synchronize()
        super().close()

    def _open_outside_capture(self, verb: str) -> Handle:
        if self._capture:
            refuse_while_capturing(self._state, f"{verb} this stream")
        return self._open()

    def _await_producers(self, uses: Uses) -> None:
        """Before a launch: order this stream after whatever is still writing its arrays."""
        state, queue = self._state, self._open()
        is_recorded = bool(uses.own) and self._hides_uses()
        for memory, _ in uses.own:
            memory.handle.used = True
            memory.handle.escaped |= is_recorded
            if memory.ready_on is not queue and memory.ready_on is not None:
                memory.make_ready_on(state, queue)
        for view in uses.foreign:
            if view.producer_stream is not None:
                state.order_streams(view.producer_stream, queue.value)

    def _hides_uses(self) -> bool:
        """Whether an allocator that reads `Handle.used` will miss another library's replays."""
        return bool(hooks.allocating) and self._state.backend.is_capturing(self.handle)

    def _note_uses(self, uses: Uses, marks_writes: bool = True) -> None:
        """After a launch: remember what it writes, and keep what it uses alive."""
        for memory, writes in uses.own:
            if writes and marks_writes:
                memory.writer = memory.ready_on = self._handle
        if uses.foreign or uses.keep or self._held:
            arrays = [(view.owner, view) for view in uses.foreign]
            self._hold([*arrays, *((each, each) for each in uses.keep)])

    def _hold(self, items: Iterable[Item]) -> None:
        is_due = self._held.add(items)
        self._state.busy_streams.add(self)
        if is_due:
            self._release_finished()

    def _release_finished(self) -> None:
        backend, handle = self._state.backend, self._handle
        # In a capture, ours or another library's, an event would be recorded and never reached.
        if handle and not backend.is_capturing(handle.value):
            self._held.release_finished(backend, handle)
            self._note_whether_busy()

    def _take_held(self) -> object:
        self._state.busy_streams.discard(self)
        return self._held.take_all()

    def _note_whether_busy(self) -> None:
        self._state.busy_streams.discard(self)
        if self._held:
            self._state.busy_streams.add(self)

    def __repr__(self) -> str:
        return "<Stream closed>" if self.closed else f"<Stream {self.handle:#x}>"


class Transient(Stream):
    """Another library's stream that may be destroyed once a call returns, or be another thread's.

    Its handle is used only in a call that was given it. A stream of ours follows each launch, and
    takes its place in whatever comes later.
    """

    __slots__ = ("ask", "follower", "mark", "source")

    def __init__(
        self, state: ContextState, value: int, source: object, follower: Stream | None
    ) -> None:
        if follower is None:
            follower = Stream(state, new_follower(state.backend))
        self.follower, self.source = follower, source
        self.mark = cast(Trail, follower._open().keeps).mark
        self.ask = getattr(source, "__cuda_stream__", lambda: (0, handle_of(source)))
        """How C sees that it is still open."""
        super().__init__(state, Handle(value))

    def _open(self) -> Handle:
        handle, now = super()._open(), None
        with contextlib.suppress(RuntimeError):
            now = handle_of(self.source)
        if now != handle.value:
            raise ClosedError(f"this {type_name(self.source)} has been closed. Make a new one.")
        # An array that is ready on one thread's default stream is not so on another's.
        return Handle(now) if now == PER_THREAD_STREAM else handle

    def _note_uses(self, uses: Uses, marks_writes: bool = True) -> None:
        queue = self._open()
        written = [memory for memory, writes in uses.own if writes and marks_writes]
        leaves_anything = written or uses.foreign or uses.keep
        # Following it into another library's capture would spoil that.
        if leaves_anything and not self._state.backend.is_capturing(queue.value):
            if queue.value == PER_THREAD_STREAM:  # Another thread's mark would replace this one.
                self._state.order_streams(queue.value, self.follower.handle)
            else:
                self._state.backend.record_event(self.mark.value, queue.value)
            self.follower._note_uses(uses, marks_writes)
            for memory in written:
                memory.ready_on = queue


def resolve_stream(state: ContextState, stream: object) -> Stream:
    """Our `Stream` for one of ours, for another library's, or for `None`: the current one."""
    if type(stream) is Stream:
        handle = stream._handle or stream._open()
        if stream._state is not state:
            if stream._state.dry_run and not state.dry_run:
                raise LaunchConfigError(
                    "the stream belongs to a dry run, and this would really run on "
                    f"{state.device.name}. Make the stream in the same context, with ctx.stream()."
                )
            _check_context(state, handle.value)
        return stream
    if stream is not None:
        return _borrow(state, handle_of(stream), stream)
    device = state.ordinal
    if state.dry_run or is_surely_default(device) or not (current := followed_stream(device)):
        default: Stream | None = state.default_stream
        return default if default and default._handle else default_stream(state)
    value, library = current
    known = state.streams.get(value)
    if type(known) is Stream and known._handle:
        return known
    return _borrow(state, value, library.current_stream(device))


def default_stream(state: ContextState) -> Stream:
    state.default_stream = stream = _borrow(state, 0, None)
    return stream


def _borrow(state: ContextState, value: int, stream: object) -> Stream:
    known: Stream | None = state.streams.get(value)
    if known is None or known._handle is None:
        known = None
    elif not isinstance(known, Transient) or known.source is stream:
        return known
    _check_context(state, value)
    if is_lasting(stream, value):
        borrowed = Stream(state, Handle(value, keeps=stream))
    else:
        borrowed = Transient(state, value, stream, known.follower if known else None)
        if known and known._capture:
            known._capture.join(borrowed)
        elif known:  # Its mark may be on an earlier stream that had this address.
            caught_up(state.backend, known.follower._open())
    state.streams[value] = borrowed
    state.recent_streams.append(borrowed)
    return borrowed


def _check_context(state: ContextState, stream: int) -> None:
    if stream and not state.backend.owns_stream(stream):
        raise LaunchConfigError(
            f"the stream belongs to another device or context than {state.device.name} "
            f"(device {state.device.index}). Make one with ctx.stream()."
        )
