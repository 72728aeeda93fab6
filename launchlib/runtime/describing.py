"""Putting a launch into words: as it is made, or afterwards from what C kept of it."""

from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

from launchlib.arguments.refusal import describe_argument
from launchlib.config.params import LaunchParams
from launchlib.errors import DriverError
from launchlib.runtime import hooks
from launchlib.runtime.tracing import LaunchRecord, calling_line


class Describer(NamedTuple):
    """What all the launches of a plan have in common."""

    kernel: str
    params: LaunchParams
    unchecked: tuple[str, ...]

    def now(self, arguments: Iterable[object]) -> LaunchRecord:
        return self._record(map(describe_argument, arguments), calling_line())

    def afterwards(self, code: CodeType, instruction: int, *kept: object) -> LaunchRecord:
        """Each of `kept` is an argument, or its description. No kernel takes a str."""
        lines = (line for start, end, line in code.co_lines() if start <= instruction < end)
        arguments = (each if type(each) is str else describe_argument(each) for each in kept)
        return self._record(arguments, f"{code.co_filename}:{next(lines, None)}")

    def tell(self, arguments: Iterable[object]) -> None:
        hooks.notify(hooks.launched, self.now(arguments))

    def tell_if_fault(self, error: DriverError, arguments: Iterable[object]) -> None:
        """With CUDA_LAUNCH_BLOCKING=1, the launch that faults is the call that says so."""
        if error.sticky and hooks.launched:
            self.tell(arguments)

    def _record(self, arguments: Iterable[str], location: str) -> LaunchRecord:
        return LaunchRecord(self.kernel, self.params, tuple(arguments), location, self.unchecked)
