"""What the adapters that run other libraries' code as another card have in common."""

import re
import zlib
from collections.abc import Callable
from typing import final

from launchlib.capability.architecture import ComputeCapability, Target
from launchlib.capability.device import DeviceInfo
from launchlib.interop.card import Card

FOLDER_PREFIX = "gpulaunch-as-"


@final
class GpuAsCard:
    def __init__(self, capability_of: Callable[[int], ComputeCapability]) -> None:
        self.card = Card()
        self.limit_memory: list[Callable[[DeviceInfo], None]] = []
        """Each holds a library's allocator to the card's memory, and may start CUDA."""
        self.release_memory: list[Callable[[], None]] = []
        self._capability_of = capability_of

    def assemble_for(self, built_for: int, ordinal: int) -> ComputeCapability | None:
        """The real GPU's architecture, if it cannot run machine code for one such as 89."""
        real = self._capability_of(ordinal)
        return None if real.runs(Target(ComputeCapability(*divmod(built_for, 10)))) else real


def cache_name(card: DeviceInfo) -> str:
    """For a folder or a key. Two profiles may give one name to different limits."""
    shared = card.attributes.get("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    digest = zlib.crc32(ascii((card.name, str(card.compute_capability), shared)).encode())
    words = re.findall("[a-z0-9]+", card.name.lower()[:40])
    return f"{FOLDER_PREFIX}{'-'.join(words)}-{digest:08x}"
