"""A checked launch configuration, and launching with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import final

from launchlib.arguments.dlpack import NO_ORDERING
from launchlib.arguments.packing import Packer
from launchlib.arguments.pointers import Uses, use_array
from launchlib.arguments.refusal import Refusal, describe
from launchlib.arguments.rules import rules_for
from launchlib.arguments.types import Kind, LazyLayout
from launchlib.arguments.views import note_written
from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Function
from launchlib.config.attributes import (
    AccessPolicyWindow,
    DeviceUpdatableKernelNode,
    EventAttribute,
)
from launchlib.config.checks import check_launch, check_parameter_bytes
from launchlib.config.params import LaunchParams, find_attribute
from launchlib.errors import CaptureError, DriverError, FeatureNotSupportedError, LaunchConfigError
from launchlib.runtime import hooks
from launchlib.runtime.capture import Capture, capture_of, captures
from launchlib.runtime.context_state import ContextState
from launchlib.runtime.describing import Describer
from launchlib.runtime.event import Event
from launchlib.runtime.fast_path import FastPath, make_fast_path, note_libraries
from launchlib.runtime.stream import Stream


@final
class Plan:
    """One kernel and one `LaunchParams`, checked against each other and against the device."""

    __slots__ = (
        "_awaited",
        "_describer",
        "_events",
        "_launcher",
        "_marks_writes",
        "_needs_capture",
        "_packer",
        "_raw",
        "_state",
        "_window",
        "_window_address",
        "fast_path",
        "holds_resources",
        "params",
        "unchecked",
    )

    def __init__(
        self, state: ContextState, function: Function, packer: Packer, params: LaunchParams
    ) -> None:
        self._state = state
        self._packer = packer
        self.params = resolved = params
        self._window = window = find_attribute(params, AccessPolicyWindow)
        try:
            if window:
                placed = _placed(window, Uses(state, NO_ORDERING))
                self._window_address = placed.array
                attributes = [placed if each is window else each for each in params.attributes]
                resolved = replace(params, attributes=tuple(attributes))
            check_parameter_bytes(sum(packer.sizes), state.device)
            self.unchecked = check_launch(
                resolved, state.device, function.resources, function, state.backend.highest_priority
            )
        except (LaunchConfigError, FeatureNotSupportedError) as error:
            raise type(error)(f"{packer.signature.kernel}: {error}") from None
        if any(each.type.kind in (Kind.UNKNOWN, Kind.WORD) for each in packer.signature):
            self.unchecked += (f"argument types of {packer.signature.kernel}",)
        self._launcher = function.prepare(resolved, packer.sizes)
        events = [each.event for each in params.attributes if isinstance(each, EventAttribute)]
        self._events = [each for each in events if isinstance(each, Event)]
        self._needs_capture = bool(find_attribute(params, DeviceUpdatableKernelNode))
        # Those events exist to start a dependent kernel early, which an added wait would undo.
        self._marks_writes = not events
        self.holds_resources = bool(events or window)
        self.fast_path: FastPath | None = None
        self._describer = Describer(packer.signature.kernel, params, self.unchecked)
        self._awaited: list[LazyLayout] = []
        self._raw = lambda: function.prepare_raw(resolved)
        if not (state.dry_run or self.holds_resources or self._needs_capture):
            self._choose_fast_path()

    def _choose_fast_path(self) -> None:
        awaited: list[LazyLayout] = []
        if (rules := rules_for(self._packer.signature, awaited)) is not None:
            self.fast_path = make_fast_path(
                rules, self._state.ordinal, self._describer, self._launcher, self._raw
            )
            self._awaited = awaited if self.fast_path else []

    def run(self, loaded: Handle, stream: Stream, arguments: tuple[object, ...]) -> None:
        """`loaded` is the module, which stays so for as long as this call holds it."""
        fast_path = self.fast_path
        if hooks.allocating and stream._hides_uses():
            fast_path = None
        if fast_path and fast_path(stream, arguments):
            return
        if captures and (capture := capture_of(stream, self._packer.signature.kernel)):
            self._record_in(capture, loaded, stream, arguments)
            return
        self._enqueue(stream, arguments)
        if hooks.launched or self._state.dry_run:
            self._state.publish(self._describer.now(arguments))

    def _enqueue(self, stream: Stream, arguments: Sequence[object]) -> None:
        if self._needs_capture:
            raise CaptureError(
                f"{self._packer.signature.kernel}: DeviceUpdatableKernelNode applies to a graph's "
                "launches. Launch inside `with stream.capture() as graph:`, or leave it out."
            )
        queue, _events = stream._open(), self._open_events()
        uses = Uses(self._state, queue.value)
        packed = self._pack(arguments, uses)
        stream._await_producers(uses)
        try:
            self._launcher(packed, queue.value)
        except DriverError as error:
            self._describer.tell_if_fault(error, arguments)
            raise
        note_written(uses.written)
        stream._note_uses(uses, self._marks_writes)
        for event in self._events:
            event._capture = None
        if uses.foreign:
            note_libraries(uses.foreign)
        if any(layout.was_asked for layout in self._awaited):
            self._choose_fast_path()

    def _record_in(
        self, capture: Capture, loaded: Handle, stream: Stream, arguments: Sequence[object]
    ) -> None:
        queue, _events = stream._open(), self._open_events()
        # Producers are waited for at each replay.
        uses = Uses(self._state, NO_ORDERING)
        packed = self._pack(arguments, uses)
        capture.await_writers(uses, queue)
        node = self._launcher(packed, queue.value)
        capture.add(uses, queue, self._marks_writes)
        capture.recording.modules.add(loaded)
        for event in self._events:
            event._capture = capture
        if node is not None:
            capture.recording.device_nodes.append(node)
        if hooks.launched or self._state.dry_run:
            capture.recording.records.append(self._describer.now(arguments))

    def _open_events(self) -> list[Handle]:
        return [event._open() for event in self._events]

    def _pack(self, arguments: Sequence[object], uses: Uses) -> bytes:
        if self._window:
            try:
                if _placed(self._window, uses).array != self._window_address:
                    raise LaunchConfigError(
                        "AccessPolicyWindow's array has moved since bind(). Bind the kernel again."
                    )
            except LaunchConfigError as error:
                raise LaunchConfigError(f"{self._packer.signature.kernel}: {error}") from None
        return self._packer.pack(arguments, uses)


def _placed(window: AccessPolicyWindow, uses: Uses) -> AccessPolicyWindow:
    """`window` with an address and a size, as the backend takes it."""
    try:
        view = use_array(window.array, uses, writes=False)
        if view is None or not view.contiguous or not view.nbytes:
            raise Refusal(describe(window.array), "Pass a contiguous device array with data in it.")
    except Refusal as refusal:
        raise LaunchConfigError(
            f"AccessPolicyWindow got {refusal.given}. {refusal.remedy}"
        ) from None
    if window.num_bytes and window.num_bytes > view.nbytes:
        raise LaunchConfigError(
            f"AccessPolicyWindow.num_bytes is {window.num_bytes:,}; the array has "
            f"{view.nbytes:,}. Leave it out to cover the whole array."
        )
    return replace(window, array=view.address, num_bytes=window.num_bytes or view.nbytes)
