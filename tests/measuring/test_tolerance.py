"""What `assert_matches` passes and fails, on NumPy's arrays."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pytest_gpulaunch import assert_matches
from pytest_gpulaunch.measuring import blocks


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def fails(*arrays, saying="elements are wrong", **options):
    with pytest.raises(AssertionError, match=saying):
        assert_matches(*arrays, **options)


@settings(max_examples=200)
@given(
    arrays.arrays("f8", arrays.array_shapes(min_dims=0, min_side=0, max_side=5)),
    st.sampled_from(["f2", "f4", "f8", "c8", ">f4"]),
    st.booleans(),
)
def test_any_reference_correctly_rounded_matches(reference, dtype, with_baseline):
    with np.errstate(all="ignore"):
        rounded = reference.astype(dtype)
    assert_matches(rounded, reference, baseline=rounded if with_baseline else None)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f2", 1e-5), ("f2", 1e3), ("f4", 1e-30), ("f4", 1e30), ("f8", 1e-300), ("f8", 1e305)],
)
def test_the_default_follows_the_references_scale(dtype, scale):
    reference = normal(40, 50) * scale
    assert_matches(reference.astype(dtype), reference)
    fails((reference * 1.02).astype(dtype), reference)
    fails(np.zeros_like(reference, dtype), reference)


def test_a_scale_too_slightly_wrong_to_show_in_one_element_shows_in_the_mean():
    reference = normal(300, 300)
    fails((reference * 1.003).astype("f2"), reference, saying="On average the values are 1.003 t")
    assert_matches((reference * (1 + 0.003 * np.sign(normal(300, seed=1)))).astype("f2"), reference)
    subnormal = np.full(999, 1.5e-7)
    assert_matches(subnormal.astype("f2"), subnormal)


@pytest.mark.parametrize("outputs", [1, 3, 40, 500])
@pytest.mark.parametrize("mean", [0, 1])
def test_a_sum_in_another_order_is_sound(outputs, mean):
    for seed in range(40 // outputs + 1):
        terms = (normal(outputs, 4096, seed=seed) + mean).astype("f4")
        one_by_one, reference = terms.cumsum(1)[:, -1], terms.sum(1, dtype="f8")
        assert_matches(one_by_one, reference, baseline=terms.sum(1))
        fails(terms[:, :-32].sum(1), reference, baseline=terms.sum(1))
        if mean or outputs > 1:
            assert_matches(one_by_one, reference)


@pytest.mark.parametrize("axis", [0, 1])
def test_what_cancels_in_a_large_row_or_column_is_judged_by_that_one(axis):
    sizes = np.expand_dims(np.where(np.arange(600) == 7, 1e3, 1e-1), axis)
    a, b = normal(2, 600, 600) * sizes
    assert_matches(a.astype("f2") + b.astype("f2"), a + b)


def test_the_zeros_beside_a_lone_peak_may_hold_its_noise():
    q = np.linalg.qr(normal(600, 600))[0].astype("f4")
    assert_matches(q @ q.T, np.eye(600))
    fails(q @ q.T + np.float32(1e-3), np.eye(600))


@pytest.mark.parametrize("fill", [-1e4, -1e30, -np.inf])
@pytest.mark.parametrize("with_baseline", [False, True])
def test_a_mask_does_not_loosen_the_rest(fill, with_baseline):
    reference = normal(32, 32) + np.triu(np.full((32, 32), fill), 1)
    sound = reference.astype("f4")
    options = {"baseline": sound} if with_baseline else {}
    assert_matches(sound, reference, **options)
    fails(sound + np.eye(32, dtype="f4") / 1e4, reference, saying="^32 of", **options)


ROW, COLUMN = np.ogrid[:600, :600]
MASKS = {
    "one banned token": -1e9 * ((ROW == 0) & (COLUMN == 2)),
    "causal plus padding": -1e4 * (COLUMN > ROW) - 1e4 * (COLUMN > 500),
    "two far apart": -1e4 * (COLUMN > ROW) - 1e30 * (COLUMN > 500),
    "a window that leaves a block one corner": -1e9 * ((COLUMN > ROW) | (COLUMN < ROW - 298)),
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("with_baseline", [False, True])
def test_a_mask_of_any_shape_leaves_the_scores_checked(mask, with_baseline):
    reference = normal(600, 600) + mask
    sound = reference.astype("f4")
    options = {"baseline": sound} if with_baseline else {}
    assert_matches(sound, reference, **options)
    scores = np.count_nonzero(mask == 0)
    fails(sound + (mask == 0) / np.float32(1e3), reference, saying=f"^{scores:,} of", **options)


def test_data_far_below_zero_is_no_mask():
    reference = -2e4 + 10 * normal(4096)
    fails((reference * 1.003).astype("f2"), reference, saying="On average")


def test_the_two_peaks_of_a_spectrum_are_no_mask():
    wave = -np.cos(2 * np.pi * 5 * np.arange(1 << 15) / (1 << 15))
    assert_matches(np.fft.fft(wave.astype("f4")).real.astype("f4"), np.fft.fft(wave).real)


def test_a_python_float_is_told_that_it_has_lost_its_type():
    fails(float(np.float32(0.1)), 0.1, saying="Pass the array, and not its item")


@pytest.mark.parametrize("size", [4, 1000])
def test_the_kernel_gets_factor_times_the_baselines_error(size):
    reference = normal(size)
    baseline = (reference + 0.01).astype("f4")
    assert_matches((reference - 0.0199).astype("f4"), reference, baseline=baseline)
    worse = (reference - 0.0201).astype("f4")
    fails(worse, reference, baseline=baseline, saying="2 x the baseline's worst error of 0.01")
    assert_matches(worse, reference, baseline=baseline, factor=3)
    assert_matches(worse, reference, baseline=baseline, atol=0.001)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_an_exact_baseline_leaves_one_rounding(dtype):
    exact = np.full(100, 3, dtype)
    assert_matches(exact + np.spacing(exact), exact.astype("f8"), baseline=exact)
    fails(exact + 2 * np.spacing(exact), exact.astype("f8"), baseline=exact)


@pytest.mark.parametrize("lost", [np.nan, np.inf])
def test_a_baseline_that_overflows_excuses_nothing(lost):
    reference = normal(100)
    baseline = np.where(np.arange(100) == 5, lost, reference)
    assert_matches(reference, reference, baseline=baseline)
    fails(reference + 0.1, reference, baseline=baseline, saying="baseline has 1 misplaced")


def test_given_tolerances_are_kept_to():
    ones = np.ones(9, "f4")
    assert_matches(ones + 0.25, ones, rtol=0.125, atol=0.125)
    assert_matches(ones, ones, rtol=0, atol=0)
    fails(ones + 0.26, ones, rtol=0.125, atol=0.125)
    fails(ones + np.spacing(ones), ones, rtol=0, atol=0)
    for name in ("rtol", "atol"):
        assert_matches(ones + 0.09, ones, **{name: 0.1})
        fails(ones + 1e-5, ones, **{name: 1e-6})


def test_a_coarse_reference_is_trusted_no_further_than_its_type():
    assert_matches(normal(99), normal(99).astype("f2"))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_integers_are_exact_to_the_last_bit(dtype):
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    assert_matches(ends, ends.copy())
    fails(ends ^ 1, ends, saying="^2 of 2")
    fails(ends[::-1], ends, atol=100)
    assert_matches(ends ^ 1, ends, atol=1)


def test_other_exact_kinds():
    assert_matches([True, False], np.array([1, 0]))
    assert_matches(3, 3.0)
    fails([True, True], [True, False])
    fails(3, 3.0000001)
    fails(np.int64(-1), np.uint64(2**64 - 1))
    fails(np.int64(2**53 + 1), 2.0**53)


@pytest.mark.parametrize("options", [{}, {"atol": 0.5}, {"baseline": [99, 2.0], "factor": 0}])
def test_nan_and_infinity_must_be_in_the_same_places(options):
    values = [2.0, np.nan, np.inf, -np.inf, complex(np.inf, 1), complex(1, np.nan), 2j]
    for one in values:
        for other in values:
            check = assert_matches if one is other else fails
            check([99, one], [99, other], **options)


def test_only_what_the_type_cannot_hold_may_overflow():
    assert_matches(np.array([np.inf, -np.inf], "f2"), [7e4, -7e4])
    fails(np.array([np.inf], "f2"), [6e4])
    fails(np.array([-np.inf], "f2"), [7e4], saying="float16 ends at 65504")


@pytest.mark.parametrize(
    "options", [{"atol": 1e-2}, {"rtol": 1}, {"baseline": np.zeros((64, 4096))}]
)
def test_a_tolerance_that_zeros_would_pass_fails_even_a_right_answer(options):
    softmax = np.full((64, 4096), 1 / 4096)
    fails(softmax.astype("f2"), softmax, saying="so loose that all zeros would pass", **options)


def test_so_it_does_for_a_reference_that_looks_like_a_mask():
    for reference in np.full(9, -1e5), np.triu(np.full((9, 9), -1e5)):
        fails(reference, reference, atol=1e6, saying="all zeros would pass")


def test_a_reference_of_zeros_is_no_such_failure():
    assert_matches(np.full(9, 1e-9), np.zeros(9), atol=1e-6)
    assert_matches(np.zeros(9, "f2"), np.full(9, 1e-12))
    fails(np.full(9, 1e-9), np.zeros(9), saying="give baseline or atol")


@pytest.mark.parametrize("shape", [(), (1,), (4, 1), (0,)])
def test_shapes_never_broadcast(shape):
    fails(np.ones(shape), np.ones(4), saying=r"actual has shape .*reference \(4,\)")
    fails(np.ones(4), np.ones(4), baseline=np.ones(shape), saying="baseline has shape")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"factor": -1}, ValueError, "factor is -1"),
        ({"rtol": np.nan}, ValueError, "rtol is nan"),
        ({"atol": np.inf}, ValueError, "atol is inf"),
        ({"atol": "1e-3"}, TypeError, "atol is '1e-3'"),
        ({"actual": None}, TypeError, "actual is a NoneType"),
        ({"reference": ["1"]}, TypeError, "reference is a list of dtype str"),
        ({"baseline": np.zeros(1, "f4,f4")}, TypeError, "field by field"),
        ({"actual": (np.ones(2), np.ones(3))}, TypeError, "actual is a sequence of arrays"),
        ({"actual": np.ma.array([1], mask=[True])}, TypeError, "masked values"),
    ],
)
def test_a_mistake_is_named(options, error, message):
    with pytest.raises(error, match=message):
        assert_matches(**{"actual": [1], "reference": [1]} | options)


@given(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9))
def test_blocks_cover_each_element_once(shape):
    seen = np.zeros(shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIZE", 20)
        for index in blocks.block_indices(shape):
            assert seen[index].size <= 20
            seen[index] += 1
    assert (seen == 1).all()


def test_a_large_array_is_never_widened_whole():
    reference = np.broadcast_to(normal(4096).astype("f2"), (4096, 4096))
    actual = reference.copy()
    actual[-1] = 0
    tracemalloc.start()
    try:
        fails(actual, reference, saying="all in row 4095 ")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < actual.size * 8 / 3
