"""`assert_matches`."""

import math
import numbers
from collections.abc import Iterator

import numpy as np

from launchlib.harness.arrays import Reader, reader_of
from pytest_gpulaunch.measuring.blocks import Block, block_indices
from pytest_gpulaunch.measuring.masks import MaskFinder
from pytest_gpulaunch.measuring.mismatch import Compared, Mismatch
from pytest_gpulaunch.measuring.precision import EXACT, Precision, precision_of
from pytest_gpulaunch.measuring.tolerance import Statistics, Tolerance


def assert_matches(
    actual: object,
    reference: object,
    *,
    baseline: object = None,
    factor: float = 2,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raise `AssertionError`, saying where and how, unless `actual` is as close as it should be.

    `reference` is the right answer, best computed in a higher precision. `baseline` is a plain
    implementation's answer in the kernel's own precision: `actual` may be off by `factor` times
    its worst error, plus one rounding. With none, the tolerance comes from the dtype and the
    reference's scale, or from `rtol` and `atol`. One that all zeros would pass is a failure too.

    Each array may be NumPy's, launchlib's, torch's, CuPy's or JAX's, on the host or the device.
    """
    __tracebackhide__ = True
    factor = _amount("factor", factor)
    rtol = None if rtol is None else _amount("rtol", rtol)
    atol = None if atol is None else _amount("atol", atol)
    ours, right = _reader("actual", actual), _reader("reference", reference)
    plain = None if baseline is None else _reader("baseline", baseline)
    for name, reader in ("actual", ours), ("baseline", plain):
        if reader and reader.shape != right.shape:
            raise AssertionError(
                f"{name} has shape {reader.shape}, and the reference {right.shape}. "
                "Shapes never broadcast."
            )
    for reader in filter(None, (ours, right, plain)):
        reader.wait()

    # A reference can be trusted no further than its own type.
    is_exact = _precision(ours) is EXACT
    coarser = ours if is_exact else max(ours, right, key=lambda each: _precision(each).eps)
    with np.errstate(all="ignore"):
        stats = _statistics(right, plain, _precision(ours))
        tolerance = Tolerance(
            coarser.dtype, _precision(coarser), stats, factor if plain else None, rtol, atol
        )
        problem = _compare(ours, right, tolerance)
    if problem and type(actual) is float:
        problem += "\nA Python float is held to float64. Pass the array, and not its item()."
    if problem:
        raise AssertionError(problem)


def _amount(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; it must be a number.")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} is {value!r}; it must be finite, and 0 or more.")
    return float(value)


def _reader(name: str, array: object) -> Reader:
    if isinstance(array, np.ma.MaskedArray) and array.mask.any():
        raise TypeError(f"{name} has masked values. Pass {name}.filled(value).")
    # NumPy would stack them, and give them all one dtype and one scale.
    if isinstance(array, list | tuple) and any(map(_is_array, array)):
        raise TypeError(f"{name} is a sequence of arrays. Compare each by itself.")
    reader = reader_of(array)
    if precision_of(reader.dtype) is None:
        raise TypeError(
            f"{name} is a {type(array).__name__} of dtype {reader.dtype}. Give an array of "
            "booleans, integers, complex numbers or floats of 8 bits or more; compare records "
            "field by field, and packed values as bytes."
        )
    return reader


def _is_array(value: object) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def _precision(reader: Reader) -> Precision:
    precision = precision_of(reader.dtype)
    assert precision
    return precision


def _blocks(reference: Reader, stats: Statistics) -> Iterator[Block]:
    return (Block(reference, index, stats.highest_fill) for index in block_indices(reference.shape))


def _statistics(reference: Reader, baseline: Reader | None, precision: Precision) -> Statistics:
    def gather(stats: Statistics, finder: MaskFinder | None = None) -> Statistics:
        for block in _blocks(reference, stats):
            if finder:
                finder.add(block)
            stats.add_reference(block)
            if baseline:
                stats.add_baseline(block, baseline.read(block.index), precision)
        return stats

    # Only the whole array shows what its fill is, and few have one.
    stats = gather(Statistics(None), finder := MaskFinder())
    fill = finder.highest_fill()
    return stats if fill is None else gather(Statistics(fill))


def _compare(actual: Reader, reference: Reader, tolerance: Tolerance) -> str | None:
    precision, mismatch, zeros_fail, excess = _precision(actual), None, False, 0.0
    for block in _blocks(reference, tolerance.stats):
        part = actual.read(block.index)
        error = block.error_of(part, precision)
        if tolerance.most_bias:
            excess += block.excess_of(part, error)
        if zeros_fail and tolerance.surely_allows(block, error):
            continue
        allowed = tolerance.allowed(block)
        size = block.unmasked_size if tolerance.stats.peak else block.size
        zeros_fail = zeros_fail or bool((size > allowed).any())
        if (wrong := (error > allowed) | np.isinf(error)).any():
            mismatch = mismatch or Mismatch(reference.shape)
            mismatch.add(Compared(block, part, error, allowed, wrong))
    if mismatch:
        return "\n".join([*mismatch.lines(), f"Tolerance: {tolerance}.", *_notes(tolerance)])
    stats, most = tolerance.stats, tolerance.most_bias
    if most and abs(bias := excess / stats.count / stats.mean_size) > most:
        return (
            f"On average the values are {1 + bias:.4g} times the reference. Each is near enough by "
            f"itself, but {tolerance.dtype}'s rounding explains a bias of only {most:.2%}. "
            "Look for a wrong scale, or a sum with terms missing or added."
        )
    # Within two steps of zero, the type itself can hardly tell the reference from zeros.
    peak = stats.peak or stats.peak_with_masks
    if not zeros_fail and peak > 2 * tolerance.precision.smallest:
        return _too_loose(tolerance, peak)
    return None


def _notes(tolerance: Tolerance) -> Iterator[str]:
    stats = tolerance.stats
    if stats.baseline_lost:
        yield f"The baseline has {stats.baseline_lost:,} misplaced NaN or infinite values itself."
    is_wide = tolerance.precision.accumulator is tolerance.precision is not EXACT
    if is_wide and tolerance.factor is not None and not stats.baseline_accumulates:
        yield (
            "The baseline is only the reference rounded. If it sums in a wider type than the "
            "kernel may, as torch's cumsum does on a CPU, leave it out."
        )
    if stats.peak > tolerance.precision.largest:
        yield (
            f"The reference reaches {stats.peak:.3g}; "
            f"{tolerance.dtype} ends at {tolerance.precision.largest:.5g}."
        )
    if tolerance.is_default and stats.samples < 2 and tolerance.precision is not EXACT:
        yield "If this is a sum that cancels, the reference hides its scale: give baseline or atol."


def _too_loose(tolerance: Tolerance, peak: float) -> str:
    remedy = (
        "Lower rtol and atol, or leave them out."
        if tolerance.rtol or tolerance.atol or tolerance.factor is None
        else "Check the baseline, or choose inputs that it gets nearly right."
    )
    return (
        "The tolerance is so loose that all zeros would pass, so this comparison shows nothing.\n"
        f"The reference's largest value is {peak:.3g}. Tolerance: {tolerance}.\n"
        f"{remedy} If the true answer is zero, give zeros as the reference."
    )
