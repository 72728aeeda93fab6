"""The device memory that other libraries hold, and their errors for want of a GPU.

This only looks: it imports none of them, frees nothing, and never starts CUDA. A library's
workspaces and plans must stay where they are, since a captured graph may use them.
"""

import contextlib
from collections import Counter
from types import ModuleType

from launchlib.interop.errors import causes, library_lacking_gpu
from launchlib.interop.library import Block, Library
from launchlib.interop.memory import is_counting, memory_types
from launchlib.interop.registry import LIBRARIES

__all__ = [
    "PACKAGES",
    "Block",
    "bytes_in_use",
    "causes",
    "counted",
    "in_use",
    "library_lacking_gpu",
]

PACKAGES = tuple(package for library in LIBRARIES for package in library.memory_packages)


def counted() -> dict[Library, tuple[type, ...]]:
    """The imported libraries whose memory can be counted, with the classes that hold it."""
    found: dict[Library, tuple[type, ...]] = {}
    for library in LIBRARIES:
        # A test may have put a mock or a stub in a module's place.
        if library.memory_packages and isinstance(library.module, ModuleType):
            with contextlib.suppress(AttributeError):
                kinds = memory_types(library)
                if all(isinstance(kind, type) for kind in kinds):
                    found[library] = kinds
    return found


def in_use() -> list[str]:
    """The names of those that have started on the GPU."""
    return [library.name for library in counted() if is_counting(library)]


def bytes_in_use() -> Counter[str]:
    """Quick to read, but it includes what the libraries keep for themselves."""
    return Counter({library.name: library.bytes_in_use() for library in counted()})
