"""What a test gets in place of a measurement that this run cannot take."""

from typing import NoReturn, final

from launchlib import Context
from pytest_gpulaunch import compat

DRY_RUN = "nothing runs in a dry run"


@final
class Unmeasured:
    """The test goes on until it asks for a value, since any that it got would be false."""

    def __init__(self, context: Context, fixture: str, why: str) -> None:
        self._context, self._fixture, self._why = context, fixture, why

    def __str__(self) -> str:
        return f"{self._fixture} measured nothing: {self._why}"

    def end_test(self) -> NoReturn:
        __tracebackhide__ = True
        if self._why == DRY_RUN:  # A read, which ends the test as checked.
            event = self._context.event().record()
            event.elapsed_ms(event)
        raise compat.skip_at_test(str(self))
