"""The wrong elements of a comparison, and what they say of the bug."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import numpy as np

from launchlib.harness.arrays import Part
from pytest_gpulaunch.measuring.blocks import Block, widened
from pytest_gpulaunch.measuring.places import Places
from pytest_gpulaunch.measuring.precision import Array

_POISON_BYTE = 0xFF
_POISON = "the guard's poison (every byte 0xFF): never written, or copied from memory that was not"
_POISON_OR_A_NUMBER = "the guard's poison (every byte 0xFF), unless the kernel wrote that integer"
_FEWEST_FOR_A_PATTERN = 8
_SHARE_FOR_A_PATTERN = 0.95
_SHIFTS = (1, -1, 2, -2)


@final
@dataclass(frozen=True, slots=True)
class Compared:
    """One block, with the verdict on each element."""

    reference: Block
    actual: Part
    error: Array
    allowed: Array
    wrong: Array


@final
class Mismatch:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._count = 0
        self._kinds: Counter[str] = Counter()
        self._places = Places(shape)
        self._worst: tuple[float, int, Compared] | None = None

    def add(self, block: Compared) -> None:
        self._count += int(np.count_nonzero(block.wrong))
        self._kinds.update(_kinds(block))
        self._places.add(block.reference.index, block.wrong)
        position = int(np.where(block.wrong, block.error, -1).argmax())
        if self._worst is None or block.error.flat[position] > self._worst[0]:
            self._worst = block.error.flat[position], position, block

    def lines(self) -> Iterator[str]:
        assert self._worst
        error, position, block = self._worst
        total = math.prod(self._shape)
        yield f"{self._count:,} of {total:,} elements are wrong ({100 * self._count / total:.3g}%)."
        if ranges := self._places.ranges():
            yield f"Where: {ranges}."
        kinds = [
            f"all are {kind}" if count == self._count else f"{count:,} {kind}"
            for kind, count in self._kinds.most_common()
            if count
        ]
        yield f"Wrong values: {'; '.join(kinds) or 'none is zero, NaN or poison'}."
        if pattern := next(_patterns(block), None):
            whole = np.count_nonzero(block.wrong) == self._count
            yield f"Pattern: {'they' if whole else 'near the worst, they'} {pattern}."
        within = np.unravel_index(position, block.wrong.shape)
        at = [span.start + int(n) for span, n in zip(block.reference.index, within, strict=False)]
        actual, expected = block.actual.values.flat[position], block.reference.given.flat[position]
        off = f", off by {error:.3g} where {block.allowed.flat[position]:.3g} is allowed"
        place = f" at {at}" if at else ""
        yield f"Worst{place}: {actual!s} for {expected!s}{off * math.isfinite(error)}."
        yield from self._places.map()


def _kinds(block: Compared) -> dict[str, int]:
    stored = np.atleast_1d(block.actual.stored)[block.wrong]
    poison = (stored.view(np.uint8).reshape(len(stored), -1) == _POISON_BYTE).all(axis=1)
    values = widened(block.actual.values)[block.wrong][~poison]
    lacking = np.isfinite(values) & ~block.reference.finite[block.wrong][~poison]
    is_integer = block.actual.values.dtype.kind in "iu"
    kinds = {
        _POISON_OR_A_NUMBER if is_integer else _POISON: poison,
        "zeros": (values == 0) & ~lacking,
        "NaN": np.isnan(values),
        "infinite": np.isinf(values),
        "finite where the reference is NaN or infinite": lacking,
    }
    return {kind: int(np.count_nonzero(found)) for kind, found in kinds.items()}


def _patterns(block: Compared) -> Iterator[str]:
    """Simple changes to the reference that would account for the wrong values."""
    actual, reference = widened(block.actual.values), block.reference.values
    chosen = block.wrong & np.isfinite(block.error) & (actual != 0)
    values, expected, allowed = actual[chosen], reference[chosen], block.allowed[chosen]
    if len(values) < _FEWEST_FOR_A_PATTERN:
        return

    def explains(guess: Array, slack: Array = allowed) -> bool:
        return bool(np.mean(np.abs(values - guess) <= slack) >= _SHARE_FOR_A_PATTERN)

    if np.ptp(values) == 0 and np.ptp(expected) != 0:
        yield f"all hold {values[0]:.6g}"
    # An error that is barely too large would fit any guess near the reference.
    tight = np.minimum(allowed, block.error[chosen] / 3)
    ratio, offset = np.median(values / expected), np.median(values - expected)
    for rounded in (type(ratio)(f"{ratio:.{digits}g}") for digits in range(1, 6)):
        if explains(expected * rounded, tight * max(abs(ratio), 1)):
            yield f"are {rounded:g} times the reference"
            break
    if explains(expected + offset, tight):
        yield f"are the reference plus {offset:.4g}"
    if np.iscomplexobj(reference) and explains(expected.conj(), tight):
        yield "are the reference's conjugates"
    index = block.reference.index
    if (
        len(index) >= 2
        and index[-1] == index[-2]
        and explains(reference.swapaxes(-1, -2)[chosen], tight)
    ):
        yield "are the reference transposed"
    for axis in range(reference.ndim):
        for shift in _SHIFTS:
            if explains(np.roll(reference, shift, axis)[chosen], tight):
                side = "earlier" if shift > 0 else "later"
                yield f"are the reference's values from {abs(shift)} {side} on axis {axis}"
