"""The sections and symbols of a 64-bit ELF file, checked so that nothing in it points astray.

The driver takes an image without its length, and trusts every offset and index in it.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, final

from launchlib.compiler.image import UnusableError

MAGIC = b"\x7fELF"
RELOCATABLE = 1
FUNCTION = 2
LOCAL, GLOBAL = 0, 1

_HEADER = struct.Struct("<4x3sxB7xHH4x8xQQIHHHHHH")
_SECTION = struct.Struct("<IIQ8xQQIIQQ")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SYMBOL = struct.Struct("<IBBHQQ")
_NOTE_HEADER = struct.Struct("<III")
_TOOL_NOTE, _TOOL_STRINGS = 2000, struct.Struct("<4x5I")
_LITTLE_ENDIAN_64_BIT = b"\2\1\1"
_EM_CUDA = 190
_NULL, _PROGBITS, _SYMTAB, _STRTAB, _RELA, _NOTE, _NOBITS, _REL = 0, 1, 2, 3, 4, 7, 8, 9
_SYMTAB_SHNDX, _CUDA_INFO = 18, 0x70000000
_RELOCATION = {_REL: struct.Struct("<Q4xI"), _RELA: struct.Struct("<Q4xI8x")}
# A relocatable file has kinds of its own for global, local and shared memory.
_TAKES_NO_ROOM = {_NULL, _NOBITS, 0x70000007, 0x70000009, 0x7000000A, 0x70000015}
_KIND_BY_NAME = {
    ".text.": _PROGBITS,
    ".symtab.": _SYMTAB,
    ".strtab.": _STRTAB,
    ".shstrtab.": _STRTAB,
    ".rel.": _REL,
    ".rela.": _RELA,
    ".note.": _NOTE,
    ".nv.info.": _CUDA_INFO,
}
_ABSOLUTE, _COMMON, _INDEX_IS_ELSEWHERE = 0xFFF1, 0xFFF2, 0xFFFF
_SECTION_SYMBOL = 3
# Names and tables can overlap, so a small file could otherwise cost gigabytes to read.
_MOST_READS_OF_A_BYTE = 8


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    kind: int
    other: int
    section: Section | None
    binding: int
    size: int


def require(holds: object, part: str) -> None:
    if not holds:
        raise UnusableError(f"it is damaged in {part[:100]}")


@final
class Elf:
    """Raises `ValueError`, `IndexError` or `struct.error` if the file is damaged."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._bytes_left = _MOST_READS_OF_A_BYTE * len(data)
        encoding, self.abi, self.kind, machine, *rest = _HEADER.unpack_from(data)
        segments_at, sections_at, self.flags, header_size, *rest = rest
        segment_size, segments, section_size, count, names_index = rest
        if machine != _EM_CUDA:
            raise UnusableError("it is host code; extract the GPU code with cuobjdump")
        require(encoding == _LITTLE_ENDIAN_64_BIT and header_size == _HEADER.size, "its header")
        require(section_size == _SECTION.size, "its header")
        require(segment_size == _SEGMENT.size or not segments, "its header")
        for offset, size in self._table(_SEGMENT, segments_at, segments):
            self._require_within(offset, size)
        self.sections = self._read_sections(sections_at, count, names_index)
        self.named = {section.name: section for section in self.sections}
        for section in self.sections:
            self._check_section(section)
        self._check_apart(
            (0, header_size),
            (segments_at, segments * segment_size),
            (sections_at, len(self.sections) * section_size),
        )
        self.symbols = list(self._read_symbols(self.named[".symtab"]))
        for section in self.sections:
            if section.kind in _RELOCATION:
                self._check_relocations(section)
            elif section.kind == _NOTE:
                self._check_notes(section)

    def contents(self, section: Section) -> bytes:
        return self._read(section.offset, section.size)

    def _require_within(self, offset: int, size: int) -> None:
        if offset + size > len(self._data):
            raise UnusableError(
                f"it is cut short or damaged, with {len(self._data):,} bytes "
                f"of at least {offset + size:,}"
            )

    def _read(self, offset: int, size: int) -> bytes:
        self._require_within(offset, size)
        self._bytes_left -= size
        require(self._bytes_left >= 0, "its sections, which overlap")
        return self._data[offset : offset + size]

    def _table(self, row: struct.Struct, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        return row.iter_unpack(self._read(offset, count * row.size))

    def _rows(self, row: struct.Struct, section: Section) -> Iterator[tuple[Any, ...]]:
        require(section.entry_size == row.size, section.name)
        return row.iter_unpack(self.contents(section))

    def _string(self, table: Section, at: int) -> str:
        start = table.offset + at
        return self._read(
            start, self._data.index(0, start, table.offset + table.size) - start
        ).decode()

    def _read_sections(self, start: int, count: int, names_index: int) -> list[Section]:
        # The first section is empty, but for the numbers that are too large for the header.
        first = Section(*next(self._table(_SECTION, start, 1)))
        require(
            not (first.kind or first.offset or first.alignment or (count and first.size)),
            "its first section",
        )
        rows = list(self._table(_SECTION, start, count or first.size))
        names = Section(*rows[first.link if names_index == _INDEX_IS_ELSEWHERE else names_index])
        self._require_within(names.offset, names.size)
        return [Section(self._string(names, name_at), *rest) for name_at, *rest in rows]

    def _check_section(self, section: Section) -> None:
        name, kind = section.name, section.kind
        require(kind != _NULL or section is self.sections[0], name)
        if kind not in _TAKES_NO_ROOM:
            self._require_within(section.offset, section.size)
        named_as = [each for start, each in _KIND_BY_NAME.items() if f"{name}.".startswith(start)]
        if named_as or (kind != _PROGBITS and kind in _KIND_BY_NAME.values()):
            require(named_as == [kind], name)
        require(section.alignment.bit_count() <= 1 and section.alignment < 2**32, name)
        require(section.link < len(self.sections), name)
        if not (name.endswith(".symtab") or ".text." in name):
            require(section.info < len(self.sections), name)
        if kind in (*_RELOCATION, _CUDA_INFO) or name.startswith(".text."):
            require(self.sections[section.link].kind == _SYMTAB, name)

    def _check_apart(self, *tables: tuple[int, int]) -> None:
        # A set, since two sections may be the very same bytes.
        parts = {
            (each.offset, each.size) for each in self.sections if each.kind not in _TAKES_NO_ROOM
        }
        in_order = sorted(part for part in (*parts, *tables) if part[1])
        for (offset, size), (next_offset, _) in itertools.pairwise(in_order):
            require(offset + size <= next_offset, "its sections, which overlap")

    def _read_symbols(self, table: Section) -> Iterator[Symbol]:
        names = self.sections[table.link]
        require(names.kind == _STRTAB and table.info * _SYMBOL.size <= table.size, table.name)
        large = [each for each in self.sections if each.kind == _SYMTAB_SHNDX]
        large_indexes = self.contents(large[0]) if large else b""
        for row, (name_at, info, other, index, value, size) in enumerate(
            self._rows(_SYMBOL, table)
        ):
            name = self._string(names, name_at)
            if index == _INDEX_IS_ELSEWHERE:
                section = self.sections[struct.unpack_from("<I", large_indexes, 4 * row)[0]]
            # ptxas writes these two as plain indexes if there are that many sections.
            elif not index or (index in (_ABSOLUTE, _COMMON) and index >= len(self.sections)):
                section = None
            else:
                section = self.sections[index]
            # Until it is linked, a shared variable's value is its alignment.
            if section and (section.kind not in _TAKES_NO_ROOM or section.name == ".nv.global"):
                require(value + size <= section.size, f"symbol {name}")
            # ptxas names the symbol of `.nv.constant2.k` by its use: `.nv.constant.optimizer.k`.
            if section and info & 0xF == _SECTION_SYMBOL and not name.startswith(".nv.constant."):
                require(name in ("", section.name), f"symbol {name}")
            yield Symbol(name, info & 0xF, other, section, info >> 4, size)

    def _check_relocations(self, table: Section) -> None:
        target = self.sections[table.info]
        require(table.name.endswith(target.name) and table.info, table.name)
        for offset, symbol in self._rows(_RELOCATION[table.kind], table):
            require(offset < target.size and symbol < len(self.symbols), table.name)

    def _check_notes(self, section: Section) -> None:
        data, offset = self.contents(section), 0
        while offset < len(data):
            owner_size, size, kind = _NOTE_HEADER.unpack_from(data, offset)
            start = offset + _NOTE_HEADER.size + owner_size + -owner_size % 4
            offset = start + size + -size % 4
            require(owner_size and start + size <= len(data), section.name)
            if kind == _TOOL_NOTE:
                last = max(_TOOL_STRINGS.unpack_from(data, start))
                require(0 in data[start + _TOOL_STRINGS.size + last : start + size], section.name)
