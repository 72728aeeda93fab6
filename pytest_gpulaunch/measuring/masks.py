"""Telling a mask's fill, such as -1e9, from data. It stands for -inf, and gives no scale."""

import math
from collections import Counter
from typing import final

import numpy as np

from pytest_gpulaunch.measuring.blocks import Block

_MILDEST_FILL = -9e3
# Both are powers of two: about 100 times, and about 1e9.
_LEAST_GAP = 7
_FILL_EVEN_IF_ALONE = 30


@final
class MaskFinder:
    """Masks may be added to scores and to each other, so a fill is all that lies past a gap."""

    def __init__(self) -> None:
        self._far_below_zero: Counter[int] = Counter()
        """How many elements have each exponent."""
        self._largest_other = -math.inf

    def add(self, block: Block) -> None:
        if block.values.dtype.kind == "c":
            return
        others = block.finite & (block.values > _MILDEST_FILL)
        self._largest_other = block.size.max(initial=self._largest_other, where=others)
        if not others.all():
            _, exponents = np.frexp(block.size[block.finite & ~others])
            counts = np.bincount(exponents).tolist()
            self._far_below_zero.update({n: count for n, count in enumerate(counts) if count})

    def highest_fill(self) -> float | None:
        if self._largest_other < 0:
            return None
        _, below = math.frexp(self._largest_other)
        remaining = self._far_below_zero.total()
        for exponent, count in sorted(self._far_below_zero.items()):
            # A real spectrum has two peaks.
            is_fill = remaining > 2 or exponent >= _FILL_EVEN_IF_ALONE
            if is_fill and exponent - below >= _LEAST_GAP:
                return -(2.0 ** (exponent - 1))
            below, remaining = max(below, exponent), remaining - count
        return None
