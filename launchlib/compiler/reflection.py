"""Asking the compiler for kernels' C++ parameter types."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources

from launchlib.arguments.types import CType, Kind, library_type, number, pointer_to
from launchlib.compiler import nvrtc
from launchlib.errors import CompileError

_NAME_WORDS = 10
_SIGNED, _UNSIGNED, _FLOATING, _BOOL = 1, 2, 3, 4
_KIND_BITS, _ENUM, _CONST, _POINTER = 7, 8, 16, 32
_INT128 = re.compile(r" ?\*\*128-BIT (UN)?SIGNED INTEGER\*\*")
_INTEGER = re.compile(r"Ly(n?\d+)E")


def reflect(
    source: str, file_name: str, options: Sequence[str], kernels: Sequence[str]
) -> list[tuple[str, tuple[CType, ...]]]:
    """The symbol and the parameter types of each C++ expression in `kernels`."""
    reporter = resources.files(__package__).joinpath("reflection.cuh").read_text("utf-8")
    reports = [f"__ll_report<decltype(__ll_describe({kernel}))>" for kernel in kernels]
    pointers = [f"static_cast<decltype(__ll_pointer({kernel}))>({kernel})" for kernel in kernels]
    output = _check_syntax(
        f"{reporter}\n#line 1\n{source}", file_name, options, [*pointers, *reports]
    )
    symbols, answers = output.lowered_names[: len(kernels)], output.lowered_names[len(kernels) :]
    return list(zip(symbols, map(_decode, answers), strict=True))


def qualified_name(source: str, file_name: str, options: Sequence[str], symbol: str) -> str | None:
    """The C++ name of an `extern "C"` kernel in a namespace, which its symbol does not show.

    The compiler names it when it objects to a second declaration.
    """
    try:
        _check_syntax(
            f'{source}\n\nextern "C" int {symbol}(struct __ll_other*);', file_name, options
        )
    except CompileError as error:
        if found := re.search(rf'([\w:<>]+::{re.escape(symbol)})["(]', error.log):
            return found[1].replace("<unnamed>::", "")
    return None


def _check_syntax(
    source: str, file_name: str, options: Sequence[str], names: Sequence[str] = ()
) -> nvrtc.Output:
    # The reporter needs C++14, and the last -std wins.
    newer = ["--std=c++14"] if any(each.endswith(("c++03", "c++11")) for each in options) else []
    quicker = ["--fdevice-syntax-only"] if nvrtc.version() >= (12, 8) else []
    return nvrtc.run(source, file_name, [*options, *newer, *quicker, "-w"], names)


def _decode(symbol: str) -> tuple[CType, ...]:
    words = [int(each.replace("n", "-")) % 2**64 for each in _INTEGER.findall(symbol)]
    count = len(words) // (1 + _NAME_WORDS)
    types = []
    for position in range(count):
        facts, *name_words = words[position::count]
        text = b"".join(word.to_bytes(8, "little") for word in name_words)
        name = text.rstrip(b"\0").decode(errors="replace") + ("..." if text[-1] else "")
        name = _INT128.sub(lambda wide: f" {'unsigned ' * bool(wide[1])}__int128", name).strip()
        name = name.replace(" *", "*").replace(" &", "&").replace("__nv_bool", "bool")
        types.append(_parameter(facts, name))
    return tuple(types)


def _parameter(facts: int, name: str) -> CType:
    if not facts & _POINTER:
        return _value(facts, name)
    element = name.removesuffix("*").removesuffix("&").partition(" (*)")[0]
    element = element.removeprefix("const ").removeprefix("volatile ")
    pointee = _value(facts, element)
    if name.count("*") > 1 and "<" not in name:
        pointee = CType(element, Kind.WORD, pointee.size, pointee.alignment)
    return pointer_to(pointee, name, writable=not facts & _CONST)


def _value(facts: int, name: str) -> CType:
    size, alignment, kind = facts >> 32, max(facts >> 8 & 0xFFFFFF, 1), facts & _KIND_BITS
    if kind:
        family = {_SIGNED: "int", _UNSIGNED: "uint", _FLOATING: "float"}.get(kind)
        value = number(name, f"{family}{size * 8}" if family else "bool")
        return replace(value, kind=Kind.ENUM) if facts & _ENUM else value
    known = library_type(name)
    if known and known.size == size:
        return replace(known, alignment=alignment)
    return CType(name, Kind.STRUCT, size, alignment)
