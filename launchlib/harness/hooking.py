"""Setting one of launchlib's hooks for a while."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def hooked(owner: object, name: str, hook: object) -> Iterator[None]:
    """As `unittest.mock.patch.object`, which would import asyncio at every start."""
    previous = getattr(owner, name)
    setattr(owner, name, hook)
    try:
        yield
    finally:
        setattr(owner, name, previous)
