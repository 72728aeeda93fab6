"""Struct layouts and variables' types, from a debug build that is made only once one is needed."""

import functools
import math
import threading
from dataclasses import replace
from typing import TypeVar, final

from launchlib.arguments.signature import Signature
from launchlib.arguments.types import CType, Kind, Layout, LazyLayout, Member
from launchlib.compiler import elf
from launchlib.compiler.dwarf import Declarations, read_declarations
from launchlib.compiler.image import Image
from launchlib.compiler.program import Program
from launchlib.compiler.symbols import prototype

_T = TypeVar("_T")

_read = functools.lru_cache(maxsize=32)(read_declarations)


@final
class DebugInfo:
    """Loaded code tells its variables' types only if it is a cubin that was built with `-G`."""

    def __init__(self, image: Image, program: Program | None) -> None:
        self._image, self._program = image, program
        self._lock = threading.Lock()
        self._declarations: list[Declarations] | None = None

    def with_layouts(self, symbol: str, signature: Signature) -> Signature:
        """`signature`, in which each struct, passed or pointed to, can find its layout."""

        def attach(ctype: CType, position: int) -> CType:
            if ctype.pointee:
                return replace(ctype, pointee=attach(ctype.pointee, position))
            if ctype.kind is not Kind.STRUCT:
                return ctype
            find = functools.partial(self._layout, symbol, len(signature), position, ctype)
            return replace(ctype, layout=LazyLayout(find))

        parameters = (replace(each, type=attach(each.type, n)) for n, each in enumerate(signature))
        return replace(signature, parameters=tuple(parameters))

    def variable(self, symbol: str) -> Member | None:
        return _look_up(symbol, [each.variables for each in self._declared()])

    def _layout(self, symbol: str, count: int, position: int, ctype: CType) -> Layout | None:
        types = _look_up(symbol, [each.parameters for each in self._declared()])
        if types is None or len(types) != count:
            return None
        struct = types[position].pointee or types[position]
        return _placed(struct, ctype.alignment) if struct.size == ctype.size else None

    def _declared(self) -> list[Declarations]:
        with self._lock:
            if self._declarations is None:
                try:
                    self._declarations = list(map(_read, self._debug_images()))
                except Exception:  # The build can fail, and pyelftools has no one kind of error.
                    self._declarations = []
            return self._declarations

    def _debug_images(self) -> list[bytes]:
        if self._program is None:
            return [self._image.data] if self._image.data.startswith(elf.MAGIC) else []
        return self._program.debug_images()


def _placed(struct: CType, alignment: int) -> Layout | None:
    """Its layout. DWARF tells no alignments, so a nested struct gets what its place gives it."""

    def place(member: Member) -> Member:
        inner = member.type
        if inner.kind is not Kind.STRUCT:
            return member
        own = math.gcd(alignment, member.offset, inner.size)
        layout = LazyLayout(functools.partial(_placed, inner, own))
        return replace(member, type=replace(inner, alignment=own, layout=layout))

    layout = struct.members
    return layout and replace(layout, members=tuple(map(place, layout.members)))


def _look_up(symbol: str, tables: list[dict[str, _T]]) -> _T | None:
    found = [table[symbol] for table in tables if symbol in table]
    if found:
        return found[0]
    # The symbols of a file's own kernels and variables can differ from one build to the next.
    wanted = prototype(symbol)
    found = [table[each] for table in tables for each in table if prototype(each) == wanted]
    return found[0] if len(found) == 1 else None
