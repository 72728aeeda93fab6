"""Whether a fork of this process could still use CUDA, and what such a fork need not look at."""

import gc
from typing import final

from launchlib.backend.started import cuda_has_started

__all__ = ["cuda_has_started", "inherited_objects"]


@final
class _InheritedObjects:
    """To visit one is to copy its page, and none has a handle, so a fault can pass them over."""

    def __init__(self) -> None:
        self._are_frozen_for_now = False

    def freeze_for_now(self) -> None:
        """Until a full collection, which a test or Python's exit relies on to finalise them."""
        self._are_frozen_for_now = True
        gc.freeze()
        gc.callbacks.append(self._on_collection)

    def keep_frozen(self) -> None:
        self._are_frozen_for_now = False

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if self._are_frozen_for_now and phase == "start" and info["generation"] == 2:
            self._are_frozen_for_now = False
            gc.unfreeze()


inherited_objects = _InheritedObjects()
