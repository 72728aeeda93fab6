"""Arrays side by side in small blocks, so that none is ever widened whole."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import final

import numpy as np

from launchlib.harness.arrays import Index, Part, Reader
from pytest_gpulaunch.measuring.precision import Array, Precision

BLOCK_SIZE = 1 << 16
_BITS_PAST_FLOAT64 = (1 << 11) - 1


def block_indices(shape: tuple[int, ...]) -> Iterator[Index]:
    """Blocks that cover the shape and keep every axis. An empty shape has one too."""
    steps = [max(length, 1) for length in shape]
    if 0 in shape:
        yield tuple(slice(0, length) for length in shape)
        return
    while math.prod(steps) > BLOCK_SIZE:
        # Leading axes go first. The last two stay squarish: rows and columns both give a scale.
        leading = [axis for axis, step in enumerate(steps[:-2]) if step > 1]
        axis = leading[0] if leading else steps.index(max(steps))
        steps[axis] = -(-steps[axis] // 2)
    spans = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, steps, strict=True)
    )
    yield from itertools.product(*spans)


def widened(values: Array) -> Array:
    return np.atleast_1d(np.asarray(values, "c16" if values.dtype.kind == "c" else "f8"))


@final
class Block:
    """One block of the reference."""

    def __init__(self, reference: Reader, index: Index, highest_fill: float | None) -> None:
        self.index, self._highest_fill = index, highest_fill
        self.given = reference.read(index).values
        self.values = widened(self.given)
        self.finite: Array = np.isfinite(self.values)
        self.size: Array = np.abs(self.values)
        """Zero where the reference is not finite."""
        self.size[~self.finite] = 0

    @cached_property
    def is_mask(self) -> Array:
        if self._highest_fill is None:
            return np.zeros(self.size.shape, bool)
        return np.asarray(self.finite & (self.values <= self._highest_fill))

    @cached_property
    def unmasked_size(self) -> Array:
        return np.where(self.is_mask, 0, self.size) if self.is_mask.any() else self.size

    @cached_property
    def scale(self) -> Array:
        """For each element, the largest mean size of the nonzero ones in a line through it.

        A sum that cancels keeps the error of its terms, and only its neighbours show their size.
        """
        # Dividing first keeps the sums finite.
        unit = max(float(self.unmasked_size.max(initial=0)), 1.0)
        shares = self.unmasked_size / unit
        nonzero = shares > 0
        scale = np.full(shares.shape, shares.sum() / max(np.count_nonzero(nonzero), 1))
        for axis in (axis for axis, length in enumerate(shares.shape) if length > 1):
            counts = np.maximum(nonzero.sum(axis, keepdims=True), 1)
            np.maximum(scale, shares.sum(axis, keepdims=True) / counts, out=scale)
        return np.asarray(scale * unit)

    def error_of(self, part: Part, precision: Precision) -> Array:
        """Each element's distance from the reference; infinite for a misplaced NaN or infinity."""
        values = widened(part.values)
        if _has_long_integers(part.values) or _has_long_integers(self.given):
            (high, low), (its_high, its_low) = _split(part.values), _split(self.given)
            error: Array = np.abs((high - its_high) + (low - its_low))
        else:
            error = np.abs(values - self.values)
        if not (defined := np.isfinite(error)).all():
            same = _same(values.real, self.values.real) & _same(values.imag, self.values.imag)
            error = np.where(defined, error, np.where(same, 0, np.inf))
        if self.size.max(initial=0) > precision.largest:
            # What the type cannot hold is rightly its infinity, or in fp8 its largest value.
            limit = precision.largest if precision.saturates else np.inf
            overflows = (np.abs(values) >= limit) & (np.sign(values) == np.sign(self.values))
            error[overflows & (self.size > precision.largest)] = 0
        return error

    def excess_of(self, part: Part, error: Array) -> float:
        """The sum of the errors away from zero, less those towards it."""
        signed = np.copysign(error, np.abs(widened(part.values)) - self.size)
        return float(signed.sum(where=self.unmasked_size > 0))


def _same(one: Array, other: Array) -> Array:
    return np.asarray((one == other) | (np.isnan(one) & np.isnan(other)))


def _has_long_integers(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.dtype.itemsize == 8


def _split(values: Array) -> tuple[Array, Array | float]:
    """Two terms that float64 holds exactly."""
    if not _has_long_integers(values):
        return widened(values), 0.0
    low = values & values.dtype.type(_BITS_PAST_FLOAT64)
    return widened(values - low), widened(low)
