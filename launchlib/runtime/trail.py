"""Following another library's stream, which may be destroyed at any time, with one of ours."""

from typing import NamedTuple

from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Backend


class Trail(NamedTuple):
    """What a follower's handle keeps. It waits for `mark` only once it is itself needed."""

    stream: Handle
    mark: Handle
    """An event, recorded again behind each launch on the stream that is followed."""


def new_follower(backend: Backend) -> Handle:
    stream = backend.create_stream(non_blocking=True, priority=0)
    # A handle that owns nothing is no leak of the user's.
    return Handle(stream.value, keeps=Trail(stream, backend.create_event(timing=False)))


def caught_up(backend: Backend, stream: Handle) -> int:
    """The `CUstream`, with all the work that it stands for ahead of whatever is put on it next."""
    if isinstance(stream.keeps, Trail):
        backend.wait_for_event(stream.value, stream.keeps.mark.value)
    return stream.value
