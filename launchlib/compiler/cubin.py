"""Reading a cubin: an ELF file whose `.nv.info` sections describe its kernels."""

import math
import struct
from collections import defaultdict
from dataclasses import dataclass

from launchlib.arguments.types import unknown
from launchlib.capability.architecture import ComputeCapability, Target
from launchlib.compiler.image import Entry, Image, UnusableError
from launchlib.config.dimensions import Block, ClusterDim
from launchlib.config.resources import KernelResources

MAGIC = b"\x7fELF"

_HEADER = struct.Struct("<8xB7xHH4x8xQQI2xHH2xHH")
_SECTION = struct.Struct("<II16xQQI20x")
_SEGMENT = struct.Struct("<8xQ16xQ")
_SYMBOL = struct.Struct("<IxB18x")
_EM_CUDA = 190
_ET_RELOCATABLE = 1
_SHT_NOBITS = 8
_SHT_CUDA_INFO = 0x70000000
_STO_KERNEL = 0x10
_VARIABLE_LENGTH = 4
_RESERVED_SHARED_BYTES = 1024

_MAX_THREADS = 0x05
_REQUIRED_THREADS = 0x10
_FRAME_BYTES = 0x11
_PARAMETER = 0x17
_REGISTERS = 0x2F
_CLUSTER_SHAPE = 0x3D
_EXPLICIT_CLUSTER = 0x3E
_MAX_CLUSTER_SIZE = 0x3F
_LARGE_PARAMETER = 0x45
_BARRIERS = 0x4C
_BLOCKS_ARE_CLUSTERS = 0x5B
_COMPAT_ARCH_SPECIFIC = 0x09

_Records = dict[int, list[bytes]]


@dataclass(frozen=True, slots=True)
class _Section:
    size: int
    data: bytes


_ABSENT = _Section(0, b"")


def read_cubin(data: bytes) -> Image:
    """Raises `ValueError`, `IndexError` or `struct.error` if `data` is damaged."""
    abi, kind, machine, segments_at, sections_at, flags, *tables = _HEADER.unpack_from(data)
    segment_size, segments, count, names_index = tables
    if machine != _EM_CUDA:
        raise UnusableError("it is host code; extract the GPU code with cuobjdump")
    for index in range(segments):
        _require_within(data, segments_at + index * segment_size, segment_size)
        _require_within(data, *_SEGMENT.unpack_from(data, segments_at + index * segment_size))
    sections = _read_sections(data, sections_at, count, names_index)
    target = _read_target(abi, flags, _records(sections, ".nv.compat"))
    by_symbol = _records(sections, ".nv.info")
    registers, frames = (
        dict(struct.unpack("<II", record) for record in by_symbol[attribute])
        for attribute in (_REGISTERS, _FRAME_BYTES)
    )
    strings = sections.get(".strtab", _ABSENT).data
    entries = {}
    symbols = _SYMBOL.iter_unpack(sections.get(".symtab", _ABSENT).data)
    for index, (name_at, other) in enumerate(symbols):
        name = _string(strings, name_at)
        if other & _STO_KERNEL and f".text.{name}" in sections:
            shared = sections.get(f".nv.shared.{name}", _ABSENT).size
            # Linking adds the reserved block to the section.
            if target.capability.major >= 9 and kind != _ET_RELOCATABLE:
                shared = max(shared - _RESERVED_SHARED_BYTES, 0)
            records = _records(sections, f".nv.info.{name}")
            entries[name] = _read_entry(records, registers.get(index), shared, frames.get(index, 0))
    return Image(data, target, entries)


def _require_within(data: bytes, offset: int, size: int) -> None:
    # The driver takes no length, so it would read past the end.
    if offset + size > len(data):
        raise UnusableError(
            f"it is cut short or damaged, with {len(data):,} bytes of at least {offset + size:,}"
        )


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()


def _read_sections(data: bytes, start: int, count: int, names_index: int) -> dict[str, _Section]:
    _require_within(data, start, count * _SECTION.size)
    found = []
    for index in range(count):
        name_at, kind, offset, size, _ = _SECTION.unpack_from(data, start + index * _SECTION.size)
        # Several of NVIDIA's own kinds of section, such as shared memory, take no room in the file.
        if kind != _SHT_NOBITS and kind <= _SHT_CUDA_INFO:
            _require_within(data, offset, size)
        found.append((name_at, _Section(size, data[offset : offset + size])))
    names = found[names_index][1].data
    return {_string(names, name_at): section for name_at, section in found}


def _records(sections: dict[str, _Section], name: str) -> _Records:
    data, offset = sections.get(name, _ABSENT).data, 0
    records: _Records = defaultdict(list)
    while offset < len(data):
        form, attribute, length = struct.unpack_from("<BBH", data, offset)
        start, end = (
            (offset + 4, offset + 4 + length)
            if form == _VARIABLE_LENGTH
            else (offset + 2, offset + 4)
        )
        records[attribute].append(data[start:end])
        offset = end
    return records


def _read_target(abi: int, flags: int, compat: _Records) -> Target:
    if abi < 8:
        number, specific = flags & 0xFF, bool(flags & 0x800)
    else:
        number = flags >> 8 & 0xFF
        specific = bool(flags & 0x8) or any(any(value) for value in compat[_COMPAT_ARCH_SPECIFIC])
    return Target(ComputeCapability(*divmod(number, 10)), "a" if specific else "")


def _read_entry(
    records: _Records, registers: int | None, static_shared_bytes: int, local_bytes: int
) -> Entry:
    def numbers(attribute: int) -> list[int]:
        return [n for record in records[attribute] for (n,) in struct.iter_unpack("<I", record)]

    sizes = {}
    for attribute, shift, mask in ((_PARAMETER, 18, 0x3FFF), (_LARGE_PARAMETER, 0, 0xFFFF)):
        for record in records[attribute]:
            position, packed = struct.unpack("<4xH2xI", record)
            sizes[position] = packed >> shift & mask
    bound, block, cluster = map(numbers, (_MAX_THREADS, _REQUIRED_THREADS, _CLUSTER_SHAPE))
    resources = KernelResources(
        registers=registers,
        static_shared_bytes=static_shared_bytes,
        local_bytes=local_bytes,
        launch_bound=math.prod(bound) if bound else None,
        required_block=Block.of(block) if block else None,
        required_cluster=ClusterDim.of(cluster) if cluster else None,
        needs_cluster=bool(records[_EXPLICIT_CLUSTER]),
        max_cluster_size=next(iter(numbers(_MAX_CLUSTER_SIZE)), None),
        barriers=sum(record[0] for record in records[_BARRIERS]),
        grid_counts_clusters=bool(records[_BLOCKS_ARE_CLUSTERS]),
    )
    return Entry(tuple(unknown(sizes[position]) for position in sorted(sizes)), resources)
