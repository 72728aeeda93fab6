"""C++ names from symbols, by the C++ library's own demangler."""

import ctypes
import functools
import subprocess
from typing import Any

_LONGEST_FOR_THE_LIBRARY = 1024


@functools.cache
def _cxx_library() -> Any:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def _demangle_long(symbol: str) -> str:
    """CUTLASS's symbols are too long for the library. binutils, which g++ needs, has no limit."""
    command = ["c++filt", "--no-recurse-limit", "--no-verbose", symbol]
    try:
        return subprocess.check_output(command, text=True, timeout=10).strip()
    except (OSError, ValueError, subprocess.SubprocessError):
        return symbol


def demangle(symbol: str) -> str:
    """`k(float*)` for `_Z1kPf`. Any other text comes back as it is."""
    if not symbol.startswith("_Z") or (library := _cxx_library()) is None:
        return symbol
    if len(symbol) > _LONGEST_FOR_THE_LIBRARY:
        return _demangle_long(symbol)
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    if not (address := function(symbol.encode(errors="replace"), None, None, None)):
        return symbol
    name = ctypes.string_at(address).decode(errors="replace")
    # The process's own `free`, since jemalloc or tcmalloc may be preloaded.
    ctypes.pythonapi.free(ctypes.c_void_p(address))
    return name
