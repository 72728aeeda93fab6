"""A failure of `assert_matches` names the bug."""

import numpy as np
import pytest

from pytest_gpulaunch import assert_matches
from pytest_gpulaunch.measuring import blocks, places

POISON = np.frombuffer(b"\xff" * 4, "f4")[0]


def text_of(actual, reference):
    with pytest.raises(AssertionError) as caught:
        assert_matches(actual, reference)
    return str(caught.value)


def after_writing(value, index, shape=(100, 96)):
    reference = np.random.default_rng(0).uniform(1, 2, shape)
    actual = reference.astype("f4")
    actual[index] = value(reference)[index] if callable(value) else value
    return text_of(actual, reference)


@pytest.mark.parametrize("block_size", [blocks.BLOCK_SIZE, 50])
def test_the_whole_text(monkeypatch, block_size):
    monkeypatch.setattr(blocks, "BLOCK_SIZE", block_size)
    reference = np.ones((2, 5, 70))
    reference[1, 4, 69] = 3
    actual = reference.astype("f4")
    actual[:, 3:, 63:] = 0
    actual[1, 3:, 60:63] = 0
    assert text_of(actual, reference).splitlines() == [
        "34 of 700 elements are wrong (4.86%).",
        "Where: in every axis 0 index; all in rows 3 to 4 (of 5); all in columns 60 to 69 (of 70).",
        "Wrong values: all are zeros.",
        "Worst at [1, 4, 69]: 0.0 for 3.0, off by 3 where 9.18e-05 is allowed.",
        "Map of the last two axes, 1 x 2 to a character (# all wrong, + some, . none):",
        "  0 ...................................",
        "  1 ...................................",
        "  2 ...................................",
        "  3 ..............................++###",
        "  4 ..............................++###",
        "Tolerance: one float32 rounding, plus 3.1e-05 of the reference's scale.",
    ]


@pytest.mark.parametrize(
    ("index", "where"),
    [
        (np.s_[64:], "all in rows 64 to 99 (of 100); in every column."),
        (np.s_[7, 9], "all in row 7 (of 100); all in column 9 (of 96)."),
        (np.s_[[0, 1, 2, 50]], "all in rows 0 to 2, 50 (of 100)"),
        (np.s_[:, 15::16], "all in columns 15, 31 and so on, every 16, up to 95 (of 96)"),
        (np.s_[[1, 4, 9, 16, 25]], "all in rows 1 to 25, in 5 of those (of 100)"),
    ],
)
def test_the_ranges_on_each_axis(index, where):
    assert where in after_writing(0, index)


def test_an_axis_too_long_to_list_gives_its_ends(monkeypatch):
    monkeypatch.setattr(places, "_LONGEST_LISTED_AXIS", 10)
    assert "within elements 3 to 90 (of 99)" in after_writing(0, [3, 90], shape=99)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.nan, "all are NaN"),
        (np.inf, "all are infinite"),
        (POISON, "all are the guard's poison"),
        (np.resize(np.array([0, 0, np.nan], "f4"), 96), "64 zeros; 32 NaN."),
        (7, "they all hold 7"),
        (lambda right: right * 0.125, "they are 0.125 times the reference"),
        (lambda right: -right, "they are -1 times the reference"),
        (lambda right: right + 0.5, "they are the reference plus 0.5"),
        (lambda right: np.roll(right, 1, 0), "values from 1 earlier on axis 0"),
        (lambda right: np.roll(right, -1, 1), "values from 1 later on axis 1"),
    ],
)
def test_what_the_wrong_values_are(value, words):
    assert words in after_writing(value, 40)


def test_a_ratio_has_no_digits_that_are_only_rounding():
    reference = np.full(50, 1.0004) * 2.0 ** np.arange(-5, 5).repeat(5)
    assert "are -1 times the reference" in text_of(-reference.astype("f2"), reference)


def test_a_transpose_and_a_conjugate():
    assert "the reference transposed" in after_writing(np.transpose, np.s_[:], shape=(20, 20))
    waves = np.exp(1j * np.arange(50))
    assert "conjugates" in text_of(waves.conj(), waves)


@pytest.mark.parametrize("noise", [1e-4, 1e-2, 10])
def test_noise_is_given_no_pattern(noise):
    draws = np.random.default_rng(1).normal(0, noise, (100, 96))
    assert "Pattern" not in after_writing(lambda right: right + draws, np.s_[:])


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f2", "f8", "c8"])
def test_poison_is_known_in_any_type_and_layout(dtype):
    poisoned = np.full(6 * 8 * np.dtype(dtype).itemsize, 0xFF, "u1").view(dtype).reshape(6, 8)
    for actual in poisoned, poisoned.T[::2], poisoned[0, 0, ...]:
        assert "all are the guard's poison" in text_of(actual, np.zeros(actual.shape))


def test_a_nan_that_should_be_there():
    assert "all are finite where the reference is NaN" in text_of([1, 0.0], [1, np.nan])


def test_minus_one_is_not_said_to_be_unwritten():
    assert "unless the kernel wrote that integer" in text_of(np.array([1, -1]), np.array([1, 2]))
