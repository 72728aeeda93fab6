"""The common ways to pass each parameter, as data that a fast path can follow.

Whatever a rule admits, `Packer` admits too and packs to the same bytes. The reverse need not hold.
"""

import enum
import sys
from typing import NamedTuple

import numpy as np

from launchlib.arguments.pointers import RAW_BYTES, accepted_dtypes, wrapped_dtypes
from launchlib.arguments.records import TENSOR_MAP_SIZE
from launchlib.arguments.scalars import integer_range
from launchlib.arguments.signature import Signature
from launchlib.arguments.tensor_map import is_aligned_as_tensor_map
from launchlib.arguments.types import (
    DTYPE_SIZES,
    POINTER_SIZE,
    CType,
    Kind,
    Layout,
    LazyLayout,
    number,
)

# Interned, like an array's own label, so that C compares them by address.
NUMBER_DTYPES = tuple(map(sys.intern, DTYPE_SIZES))

_LARGEST_IN_C = 2**63 - 1


class Passing(enum.IntEnum):
    INTEGER = 0
    FLOAT = 1
    POINTER = 2
    NUMPY_ONLY = 3
    ROW = 4
    STRUCT = 5


class Rule(NamedTuple):
    passing: Passing
    size: int
    lowest: int = 0
    highest: int = 0
    numpy_type: type | None = None
    """The NumPy scalar whose bytes are the value."""
    dtypes: tuple[str, ...] = ()
    alignment: int = 1
    writes: bool = False
    parts: tuple["Rule", ...] = ()
    """For a row, the rule of its elements. For a struct, those of a dict's values."""
    name: str = ""
    offset: int = 0
    ctype: CType | None = None
    """What to ask `is_plain_data` about, if a value may be passed as the bytes that it has."""
    takes_tensor_map: bool = False


def rules_for(signature: Signature, awaited: list[LazyLayout]) -> tuple[Rule, ...] | None:
    """`None` if a parameter has no common case.

    The rules will admit more once `Packer` has had to ask for a layout that is put in `awaited`.
    """
    rules = tuple(filter(None, (_rule(parameter.type, awaited) for parameter in signature)))
    return rules if len(rules) == len(signature) else None


def _awaits(layout: LazyLayout | None, awaited: list[LazyLayout]) -> bool:
    if layout is None or layout.was_asked:
        return False
    awaited.append(layout)
    return True


def _rule(ctype: CType, awaited: list[LazyLayout]) -> Rule | None:
    if ctype.pointee:
        accepted = accepted_dtypes(ctype.pointee)
        if accepted is None:
            is_unsure = ctype.pointee.may_wrap_a_number and _awaits(ctype.pointee.layout, awaited)
            accepted = (RAW_BYTES,) if is_unsure else wrapped_dtypes(ctype.pointee)
        return Rule(
            Passing.POINTER,
            POINTER_SIZE,
            dtypes=NUMBER_DTYPES if accepted is None else tuple(map(sys.intern, accepted)),
            alignment=ctype.pointee.alignment,
            writes=ctype.writable is not False,
        )
    if ctype.kind in (Kind.WORD, Kind.UNKNOWN) and ctype.size == POINTER_SIZE:
        return Rule(Passing.POINTER, POINTER_SIZE, dtypes=NUMBER_DTYPES, writes=True)
    if ctype.kind is Kind.WORD and ctype.size < POINTER_SIZE:
        values = 2 ** (ctype.size * 8)
        return Rule(Passing.INTEGER, ctype.size, -values // 2, values - 1)
    if ctype.kind is Kind.VECTOR:
        lane = _number_rule(number(ctype.dtype, ctype.dtype))
        return Rule(Passing.ROW, ctype.size, parts=(lane,) if lane else (), ctype=ctype)
    if ctype.kind in (Kind.STRUCT, Kind.UNKNOWN):
        layout = None if _awaits(ctype.layout, awaited) else ctype.members
        return Rule(
            Passing.STRUCT,
            ctype.size,
            writes=True,  # A tensor map's array.
            parts=_member_rules(layout, ctype.size, awaited) if layout else (),
            ctype=ctype,
            takes_tensor_map=ctype.size == TENSOR_MAP_SIZE and is_aligned_as_tensor_map(ctype),
        )
    return _number_rule(ctype) if ctype.kind in (Kind.NUMBER, Kind.ENUM) else None


def _member_rules(layout: Layout, size: int, awaited: list[LazyLayout]) -> tuple[Rule, ...]:
    """Empty unless a dict has exactly one key for each member, and each has bytes of its own."""
    if not _is_all_named(layout):
        return ()
    rules: dict[str, Rule] = {}
    end = 0
    for member in layout.named():
        rule = _rule(member.type, awaited)
        if (
            not rule
            or member.bits
            or not member.size
            or member.offset < end
            or member.name in rules
        ):
            return ()
        for length in reversed(member.shape):
            rule = Rule(Passing.ROW, rule.size * length, parts=(rule,))
        rules[member.name] = rule._replace(name=sys.intern(member.name), offset=member.offset)
        end = member.offset + rule.size
    return tuple(rules.values()) if end <= size else ()


def _is_all_named(layout: Layout) -> bool:
    """Whether it has no union, and nothing nameless but base classes and the like."""
    inner = (member.type.members for member in layout.members if not member.name)
    return not layout.is_union and all(each and _is_all_named(each) for each in inner)


def _number_rule(ctype: CType) -> Rule | None:
    if ctype.size > POINTER_SIZE:
        return None
    if ctype.dtype in ("float32", "float64"):
        return Rule(Passing.FLOAT, ctype.size, numpy_type=np.dtype(ctype.dtype).type)
    if ctype.dtype == "float16":
        return Rule(Passing.NUMPY_ONLY, ctype.size, numpy_type=np.float16)
    if ctype.dtype.startswith(("bool", "int", "uint")):
        lowest, highest = integer_range(ctype.dtype)
        numpy_type = np.dtype(ctype.dtype).type
        return Rule(Passing.INTEGER, ctype.size, lowest, min(highest, _LARGEST_IN_C), numpy_type)
    return None
