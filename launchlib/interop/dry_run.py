"""What the adapters that follow torch and Triton with no GPU have in common."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn, final

from launchlib.errors import DryRunError
from launchlib.interop.card import Card


class FakeGpuError(DryRunError):
    """Code used the fake GPU while none was shown."""


class Listeners(NamedTuple):
    on_use: Callable[[], None]
    """Code has taken the fake GPU for a real one."""
    on_check: Callable[[], None]
    """A kernel was compiled for it."""
    on_stop: Callable[[str | None], None]
    """A result was read, or else this is what cannot be followed. The error may be caught."""
    on_gap: Callable[[str], None]
    """This cannot be followed, but what comes after it can."""


@final
class FakeGpu:
    def __init__(self, listeners: Listeners) -> None:
        self.card = Card()
        self.listeners = listeners

    def use(self) -> None:
        if self.card.device is None:
            raise FakeGpuError("this tensor is on a dry run's fake GPU, which only GPU tests have.")
        self.listeners.on_use()

    def read(self) -> NoReturn:
        self.use()
        self.listeners.on_stop(None)
        raise DryRunError("a dry run has no results, as nothing ran. Use a real GPU for that.")

    def cannot_follow(self, what: str) -> NoReturn:
        self.use()
        self.listeners.on_stop(what)
        raise DryRunError(f"a dry run cannot follow {what}. Use a real GPU for that.")
