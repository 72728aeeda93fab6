import math

import numpy as np
import pytest

from pytest_gpulaunch.measuring.intervals import FEWEST_READINGS, RISK, median_of, ratio_of


@pytest.mark.parametrize("count", [FEWEST_READINGS, 12, 30, 101, 2000])
def test_an_interval_is_the_narrowest_that_keeps_the_risk(count):
    def chance_of_at_most(under):
        return sum(math.comb(count, each) for each in range(under + 1)) / 2**count

    low, median, high = median_of(range(count))
    assert chance_of_at_most(low) <= RISK < chance_of_at_most(low + 1)
    assert (median, high) == ((count - 1) / 2, count - 1 - low)


def test_drift_and_stalls_do_not_move_a_ratio():
    random = np.random.default_rng(0)
    drift = np.linspace(20, 30, 400)
    stalls = 2000 * (random.random((2, 400)) < 0.1)
    candidate, baseline = drift * [[1.05], [1]] * random.normal(1, 0.01, (2, 400)) + stalls
    low, _, high = ratio_of(candidate, baseline, error=0)
    assert 1.04 < low < 1.05 < high < 1.06


def test_the_clocks_own_error_widens_a_ratio():
    assert ratio_of([22] * 20, [20] * 20, error=2.5) == pytest.approx((0.975, 1.1, 1.225))
