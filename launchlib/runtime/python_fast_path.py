"""The fast path for an install without the C extension: Python numbers and launchlib's arrays.

Its source is written for each signature, as a loop over the arguments takes twice as long.
"""

import functools
import struct
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import numpy as np

from launchlib.arguments.rules import Passing, Rule
from launchlib.backend.protocol import Launcher
from launchlib.errors import DriverError
from launchlib.runtime import hooks
from launchlib.runtime.array import DeviceArray
from launchlib.runtime.capture import captures
from launchlib.runtime.describing import Describer
from launchlib.runtime.stream import Stream
from launchlib.runtime.tracing import GENERATED_FILE

_FUNCTION = """\
def fast_path(stream, arguments):
    queue = stream._handle
    if queue is None or type(stream) is not Stream: return False
    if captures or len(arguments) != {count}: return False
    [{names}] = arguments
    {checks}
    try: packed = pack({names})
    except out_of_range: return False
    {uses}
    try: launcher(packed, queue.value)
    except DriverError as error:
        describer.tell_if_fault(error, arguments)
        raise
    {marks}
    if stream._held.countdown is not None: stream._hold(())
    if listeners: describer.tell(arguments)
    return True
"""
_ARRAY_CHECKS = """\
if type(a{i}) is not DeviceArray: return False
view = a{i}._view
if view is None or view.dtype not in {dtypes!r} or view.device != device: return False
m{i}, a{i} = view.owner, view.address
if a{i} % {alignment} or (m{i}.ready_on is not queue and m{i}.ready_on is not None): return False
"""


def python_fast_path(
    rules: tuple[Rule, ...], device: int, describer: Describer, launcher: Launcher
) -> Callable[[Any, tuple[Any, ...]], bool] | None:
    if any(rule.passing in (Passing.ROW, Passing.STRUCT) for rule in rules):
        return None
    namespace: dict[str, Any] = {
        "DeviceArray": DeviceArray,
        "DriverError": DriverError,
        "Stream": Stream,
        "captures": captures,
        "describer": describer,
        "device": device,
        "launcher": launcher,
        "listeners": hooks.launched,
        "out_of_range": (OverflowError, struct.error),
        "pack": struct.Struct("<" + "".join(map(_struct_code, rules))).pack,
    }
    exec(_compiled(rules), namespace)
    # Taken out, so that no cycle delays the release of what the launcher holds.
    return namespace.pop("fast_path")  # type: ignore[no-any-return]


@functools.lru_cache(256)
def _compiled(rules: tuple[Rule, ...]) -> CodeType:
    arrays = [i for i, rule in enumerate(rules) if rule.passing is Passing.POINTER]
    writes = [i for i, rule in enumerate(rules) if rule.writes]
    source = _FUNCTION.format(
        count=len(rules),
        names=", ".join(f"a{i}" for i in range(len(rules))),
        checks="\n    ".join(line for each in enumerate(rules) for line in _checks(*each)),
        uses="; ".join(f"m{i}.handle.used = True" for i in arrays),
        marks="; ".join(f"m{i}.writer = m{i}.ready_on = queue" for i in writes),
    )
    return compile(source, GENERATED_FILE, "exec")


def _checks(i: int, rule: Rule) -> Iterator[str]:
    if rule.passing is Passing.POINTER:
        yield from _ARRAY_CHECKS.format(i=i, **rule._asdict()).splitlines()
    elif rule.passing is Passing.INTEGER:
        # `struct` checks ranges, but would take any byte for a bool.
        kind = "bool" if rule.numpy_type is np.bool_ else "int"
        yield f"if type(a{i}) is not {kind}: return False"
    else:
        yield f"if type(a{i}) is not float and type(a{i}) is not int: return False"


def _struct_code(rule: Rule) -> str:
    if rule.passing in (Passing.FLOAT, Passing.NUMPY_ONLY):
        return {2: "e", 4: "f", 8: "d"}[rule.size]
    signed = {1: "b", 2: "h", 4: "i", 8: "q"}[rule.size]
    return signed if rule.lowest < 0 else signed.upper()
