"""How far each element may be from the reference. docs/measuring.md gives the rules in words."""

import math
from dataclasses import dataclass
from typing import final

import numpy as np

from launchlib.harness.arrays import Part
from pytest_gpulaunch.measuring.blocks import Block
from pytest_gpulaunch.measuring.precision import EXACT, Array, Precision

# With fewer large elements than this, the baseline's worst error is partly luck.
_ENOUGH_SAMPLES = 64
_LUCK = 16
_MOST_BIAS = 1.5  # In units of eps: three constants, each rounded the same way.


@final
@dataclass(slots=True)
class Statistics:
    """What a first pass learns of the reference and the baseline."""

    highest_fill: float | None
    """Values up to this are a mask's."""
    peak: float = 0.0
    """The largest size in the reference, masks aside."""
    peak_with_masks: float = 0.0
    samples: float = 0.0
    """The number of elements, each weighted by its share of `peak`."""
    count: int = 0
    baseline_error: float = 0.0
    baseline_error_in_masks: float = 0.0
    baseline_accumulates: bool = False
    """Whether it is in an accumulator's type, and further off than the reference rounded."""
    baseline_lost: int = 0
    """Its misplaced NaNs and infinities, which earn the kernel nothing."""

    @property
    def is_few(self) -> bool:
        return self.samples < _ENOUGH_SAMPLES

    @property
    def mean_size(self) -> float:
        return self.peak * (self.samples / self.count)

    def add_reference(self, block: Block) -> None:
        self.count += block.size.size
        self.peak_with_masks = max(self.peak_with_masks, float(block.size.max(initial=0)))
        if peak := max(self.peak, float(block.unmasked_size.max(initial=0))):
            self.samples = self.samples * (self.peak / peak) + (block.unmasked_size / peak).sum()
            self.peak = peak

    def add_baseline(self, block: Block, baseline: Part, precision: Precision) -> None:
        error = block.error_of(baseline, precision)
        lost = np.isinf(error)
        error[lost] = 0
        self.baseline_lost += int(np.count_nonzero(lost))
        in_masks = error.max(initial=0, where=block.is_mask)
        self.baseline_error_in_masks = max(self.baseline_error_in_masks, in_masks)
        self.baseline_error = max(self.baseline_error, error.max(initial=0, where=~block.is_mask))
        if not self.baseline_accumulates and precision.accumulator is precision:
            # Of a complex number, both parts are rounded.
            self.baseline_accumulates = bool((error > 0.75 * precision.ulp(block.size)).any())


@final
@dataclass(frozen=True, slots=True)
class Tolerance:
    dtype: str
    precision: Precision
    stats: Statistics
    factor: float | None
    """`None` with no baseline."""
    rtol: float | None
    atol: float | None

    @property
    def is_default(self) -> bool:
        return self.factor is None and self.rtol is None and self.atol is None

    @property
    def most_bias(self) -> float | None:
        """How far the sizes may be off on average. 16 bits leave room for a wrong scale to hide."""
        if self.is_default and self.dtype.endswith("float16") and not self.stats.is_few:
            precision, stats = self.precision, self.stats
            return _MOST_BIAS * precision.eps + precision.smallest / stats.mean_size
        return None

    def surely_allows(self, block: Block, error: Array) -> bool:
        """A quick test that spares most blocks the work of `allowed`."""
        if self.is_default:
            return bool((error <= self.precision.noise * block.size).all())
        return bool(error.max(initial=0) <= (self.factor or 0) * self.stats.baseline_error)

    def allowed(self, block: Block) -> Array:
        given = (self.atol or 0) + (self.rtol or 0) * block.size
        if self.factor is not None:
            return given + self._from_baseline(block, self.factor)
        if self.precision is EXACT or (self.rtol is not None and self.atol is not None):
            return given
        if self.rtol is not None:
            # What stands in for atol is never looser than the rtol that was asked for.
            noise = self._noise(block, min(self.rtol, self.precision.noise))
            return np.maximum(given, noise) + self.precision.smallest
        rounding = self.precision.ulp(block.size)
        if self.atol is not None:
            return given + rounding
        return rounding + self._noise(block, self.precision.noise)

    def _noise(self, block: Block, share: float) -> Array:
        # A lone peak, as in a spectrum or an identity matrix, leaves its mark on every zero.
        floor = min(share, 2 * self.precision.accumulator.eps) * self.stats.peak
        return np.asarray(np.maximum(share * np.maximum(block.size, block.scale), floor))

    def _from_baseline(self, block: Block, factor: float) -> Array:
        stats, precision = self.stats, self.precision
        in_masks = max(stats.baseline_error_in_masks, stats.baseline_error)
        earned = factor * np.where(block.is_mask, in_masks, stats.baseline_error)
        if precision is EXACT:
            return earned
        scale = np.maximum(block.size, block.scale)
        allowed = earned + precision.ulp(scale)
        if stats.is_few:
            luck = _LUCK / max(stats.samples, 1)
            most = max(precision.noise, math.sqrt(precision.accumulator.eps)) * scale
            allowed = np.maximum(allowed, np.minimum(allowed + earned * luck, most))
        if stats.is_few or stats.baseline_accumulates:
            # Sums in another order are as sound, though their errors differ many times over.
            allowed = np.maximum(allowed, self._noise(block, precision.accumulator.noise))
        return np.asarray(allowed)

    def __str__(self) -> str:
        given = [
            f"{name}={value:g}"
            for name, value in (("rtol", self.rtol), ("atol", self.atol))
            if value is not None
        ]
        if self.factor is not None:
            worst = (
                f"{self.factor:g} x the baseline's worst error of {self.stats.baseline_error:.3g}"
            )
            rounding = [] if self.precision is EXACT else [f"one {self.dtype} rounding"]
            return ", plus ".join([worst, *rounding, *given])
        if given:
            return ", ".join(given)
        if self.precision is EXACT:
            return f"none, as {self.dtype} is exact"
        return (
            f"one {self.dtype} rounding, plus {self.precision.noise:.2g} of the reference's scale"
        )
