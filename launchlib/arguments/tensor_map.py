"""A tensor map as an argument, which is a use of the array that it describes."""

from typing import Any, cast, final

from launchlib.arguments.pointers import Uses, use_array
from launchlib.arguments.refusal import Refusal
from launchlib.arguments.types import CType, Kind
from launchlib.arguments.views import OwnArray
from launchlib.config.tensor_map import Tiling

_ALIGNMENT = 64


def is_aligned_as_tensor_map(ctype: CType) -> bool:
    return ctype.kind is not Kind.STRUCT or ctype.alignment >= _ALIGNMENT


@final
class TensorMap:
    """A `CUtensorMap`, which keeps its array alive. Made by `Context.tensor_map()`.

    A launch treats it as an array that the kernel may write. `bytes()` gives the bare descriptor.
    """

    __slots__ = ("_array", "_data", "_ordinal", "_tiling")

    def __init__(self, array: object, tiling: Tiling, ordinal: int, data: bytes) -> None:
        self._array = array
        self._tiling = tiling
        self._ordinal = ordinal
        self._data = data

    @property
    def box(self) -> tuple[int, ...]:
        return self._tiling.box

    @property
    def box_bytes(self) -> int:
        """What one copy moves, also at the array's edge: the count for a barrier to expect."""
        return self._tiling.box_bytes

    def _pack(self, ctype: CType, uses: Uses) -> bytes:
        if not is_aligned_as_tensor_map(ctype):
            raise Refusal(
                f"a TensorMap, which must be aligned to {_ALIGNMENT} bytes, not {ctype.alignment}",
                f"Declare it as struct alignas({_ALIGNMENT}) {ctype.name}.",
            )
        if uses.site.ordinal != self._ordinal:
            raise Refusal(
                "a TensorMap made for another device, or for a dry run",
                "Make it with the kernel's context.",
            )
        view, tiling = use_array(self._array, uses, writes=True), self._tiling
        if view is None or (view.address, view.shape) != (tiling.address, tiling.shape):
            raise Refusal(
                "a TensorMap whose array has since been resized or moved", "Make the map again."
            )
        return self._data

    def __bytes__(self) -> bytes:
        if isinstance(self._array, OwnArray) and (view := self._array._view):
            cast(Any, view.owner).handle.escaped = True
        return self._data

    def __repr__(self) -> str:
        tiling = self._tiling
        return f"<TensorMap {tiling.dtype} {tiling.shape} in boxes of {tiling.box}>"
