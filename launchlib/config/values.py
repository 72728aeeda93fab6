"""Checks on single configuration values."""

import operator
import reprlib
from collections.abc import Iterable, Mapping, Set
from typing import cast

from launchlib.errors import LaunchConfigError


def _is_bool(value: object) -> bool:
    return type(value).__name__ in ("bool", "bool_")


def axes_of(value: object) -> Iterable[object]:
    """The lengths in a shape, which may be one bare number. They have yet to be checked."""
    return (value,) if is_single(value) else cast(Iterable[object], value)


def is_single(value: object) -> bool:
    """Text is no shape, a set has no order, and an array with no axes only claims to iterate."""
    is_unfit = isinstance(value, Set | Mapping | str | bytes) or getattr(value, "ndim", None) == 0
    return is_unfit or not isinstance(value, Iterable)


def whole_number(
    value: object, what: str, minimum: int | None = None, maximum: int | None = None
) -> int:
    """`value` as a plain int. NumPy ints pass; floats and bools do not."""
    try:
        # NumPy 1 lets its bool through `index`.
        if _is_bool(value):
            raise TypeError
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        remedy = " Divide with //, or convert it with int()." if isinstance(value, float) else ""
        raise LaunchConfigError(
            f"{what} is {reprlib.repr(value)}, a {type(value).__name__}; it must be an int.{remedy}"
        ) from None
    if minimum is not None and number < minimum:
        raise LaunchConfigError(f"{what} is {number:,}; it must be at least {minimum:,}.")
    if maximum is not None and number > maximum:
        raise LaunchConfigError(f"{what} is {number:,}; it must be at most {maximum:,}.")
    return number


def flag(value: object, what: str) -> bool:
    if not (_is_bool(value) or (isinstance(value, int) and value in (0, 1))):
        raise LaunchConfigError(f"{what} is {reprlib.repr(value)}; it must be True or False.")
    return bool(value)
