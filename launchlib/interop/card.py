"""Showing other libraries a card that the machine does not have."""

import functools
import gc
import inspect
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple, final

from launchlib.capability.device import DeviceInfo

_NOT_IMPORTED = ("__main__", "__channelexec__")  # The second is an xdist worker.
_CACHE = type(functools.cache(id))


class KeptAnswer(NamedTuple):
    place: str
    device: DeviceInfo


@final
class Card:
    """What `torch_card` and `triton_card` answer for. With no `device` they change nothing."""

    def __init__(self) -> None:
        self.device: DeviceInfo | None = None
        self.kept: KeptAnswer | None = None
        """The first module to ask which card this is while it was imported. It cannot ask again."""
        self.questions = 0
        self._askers: dict[int, CodeType] = {}
        self._caches: set[Any] = set()

    def show(self, device: DeviceInfo | None) -> None:
        if device is not self.device:
            self.device = device
            if self._askers:
                self._find_caches()
            for cache in self._caches:
                cache.cache_clear()

    def _find_caches(self) -> None:
        """Those that asked, and those that name one: it may have answered them from its cache."""
        askers, self._askers = self._askers, {}
        codes = {
            cache: code
            for cache in (*self._caches, *gc.get_referrers(_CACHE))
            if type(cache) is _CACHE and (code := getattr(inspect.unwrap(cache), "__code__", None))
        }
        found = self._caches | {cache for cache, code in codes.items() if id(code) in askers}
        while found:
            self._caches |= found
            names = {codes[cache].co_name for cache in found if cache in codes}
            found = {cache for cache, code in codes.items() if names & {*code.co_names}}
            found -= self._caches

    def ask(self, *, which: bool = True) -> DeviceInfo | None:
        """`device`, for a caller that wants to know which card there is, or only whether."""
        self.questions += 1
        for frame in callers():
            name, module = frame.f_code.co_name, frame.f_globals
            self._askers[id(frame.f_code)] = frame.f_code
            if type(module.get(name)) is _CACHE:  # After `gc.freeze`, only this finds it.
                self._caches.add(module[name])
            is_import = name == "<module>" and module.get("__name__") not in _NOT_IMPORTED
            if which and is_import and self.device and not self.kept and "__file__" in module:
                self.kept = KeptAnswer(f"{frame.f_code.co_filename}:{frame.f_lineno}", self.device)
        return self.device


def callers() -> Iterator[FrameType]:
    """From the innermost outwards, less this package's frames."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__package__") != __package__:
            yield frame


def known_attributes(device: DeviceInfo, names: dict[str, str]) -> dict[str, Any]:
    """Under a library's own `names`. What the profile does not know is left out, never guessed."""
    return {
        key: device.attributes[name] for key, name in names.items() if name in device.attributes
    }
