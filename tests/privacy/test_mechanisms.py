import decimal
import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dpsynth_jax.errors import InputError
from dpsynth_jax.privacy.gaussian_scale import classical_sd, tight_sd
from dpsynth_jax.privacy.mechanisms import gaussian_mech, laplace_mech, rlaplace
from tests.privacy.laws import ACCEPT, REJECT

each_mechanism = pytest.mark.parametrize("mechanism", [laplace_mech, gaussian_mech])
MANY = 60_000


def assert_law(draws, law, centre, scale):
    assert stats.kstest(draws, law(centre, scale).cdf).pvalue > ACCEPT
    assert stats.kstest(draws, law(centre, scale * 1.1).cdf).pvalue < REJECT


def test_rlaplace():
    assert_law(rlaplace(MANY, 3, 2, key=0), stats.laplace, 3, 2)
    assert rlaplace(0, key=0).shape == (0,)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_laplace_mech_has_the_laplace_law_at_any_magnitude(unit):
    released = laplace_mech(np.full(MANY, 0.3 * unit), 2 * unit, 0.5, key=0)
    assert_law(released / unit, stats.laplace, 0.3, 4)


@pytest.mark.parametrize(
    ("epsilon", "calibration", "sd"),
    [(1, "classical", 5.2988), (1, "tight", 4.2247), (50, "classical", tight_sd(50, 1e-6))],
)
def test_gaussian_mech_has_the_stated_sd(epsilon, calibration, sd):
    released = gaussian_mech(np.full(MANY, 7), 3, epsilon, key=0, calibration=calibration)
    assert_law(released, stats.norm, 7, 3 * sd)


@mpmath.workdps(60)
def exact_delta(sd, epsilon):
    half, shift = 1 / (2 * mpmath.mpf(sd)), mpmath.mpf(epsilon) * sd
    return mpmath.ncdf(half - shift) - mpmath.exp(epsilon) * mpmath.ncdf(-half - shift)


@pytest.mark.parametrize("delta", [1e-300, 1e-12, 1e-6, 0.5])
@pytest.mark.parametrize("epsilon", [1e-6, 0.1, 1, 9, 1000])
def test_the_tight_sd_is_the_least_that_is_private(epsilon, delta):
    sd = tight_sd(epsilon, delta)
    assert exact_delta(sd * (1 + 1e-12), epsilon) <= delta < exact_delta(sd * (1 - 1e-6), epsilon)


def test_the_classical_sd_is_raised_only_where_it_fails():
    numerator = math.sqrt(2 * math.log(1.25e6))
    assert classical_sd(8.7, 1e-6) == pytest.approx(numerator / 8.7, rel=1e-12)
    assert exact_delta(numerator / 8.9, 8.9) > 1e-6 >= exact_delta(classical_sd(8.9, 1e-6), 8.9)


def test_the_continuous_curve_holds_for_discrete_noise_with_100_more_variance():
    sd = tight_sd(1, 1e-6) * 3
    cells = np.arange(-400, 401)
    masses = np.exp(-(cells**2) / (2 * (sd**2 + 100)))
    masses /= masses.sum()
    # The rounded continuous law, by numerical integration, is this discrete Gaussian.
    draws = np.linspace(-300, 300, 6001)
    rounding = np.exp(-((cells - draws[:, None]) ** 2) / 200)
    rounded = stats.norm.pdf(draws, scale=sd) @ (rounding / rounding.sum(1, keepdims=True)) / 10
    np.testing.assert_allclose(rounded[250:550], masses[250:550], rtol=1e-9)
    assert np.maximum(masses[3:] - math.e * masses[:-3], 0).sum() <= 1e-6


@each_mechanism
def test_low_bits_of_the_input_never_show(mechanism):
    nudged = [0.0, -0.0, 1e-300, 1e-15, -1e-15]
    assert len({mechanism(value, 1, 1, key=3).tobytes() for value in nudged}) == 1


@each_mechanism
def test_huge_and_non_finite_values_come_back_finite(mechanism):
    largest = np.finfo(float).max
    values = np.array([1e15, -1e300, largest, np.inf, -np.inf, np.nan])
    expected = np.array([1e15, -1e300, largest, largest, -largest, 0])
    noise = mechanism(np.zeros(6), 1, 1, key=0)
    np.testing.assert_array_equal(mechanism(values, 1, 1, key=0), expected + noise)
    odd = [10**15, decimal.Decimal("-1e300"), 10**400, decimal.Decimal("inf"), -math.inf, pd.NA]
    np.testing.assert_array_equal(mechanism(odd, 1, 1, key=0), expected + noise)


def test_integers_too_wide_for_floats_are_not_rounded_before_the_noise():
    # As floats, these two are 256 apart, and every release would tell them apart.
    shares = [
        (laplace_mech(np.full(MANY // 10, 2**60 + offset), 1, 1, key=0) > 2.0**60).mean()
        for offset in (128, 129)
    ]
    assert shares == pytest.approx([0.5, 1 - 0.5 / math.e], abs=0.02)


@each_mechanism
def test_shapes_are_kept_in_numpy_float64(mechanism):
    assert isinstance(mechanism(1, 1, 1, key=0), float)
    for value in (
        [[1, 2, 3], [4, 5, 6]],
        np.ones(3, np.float32),
        pd.Series([1, None], dtype="Int8"),
    ):
        released = mechanism(value, 1, 1, key=0)
        assert (type(released), released.dtype) == (np.ndarray, np.float64)
        assert released.shape == np.shape(value)


def test_without_a_key_every_release_is_fresh():
    assert laplace_mech(0, 1, 1) != laplace_mech(0, 1, 1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: laplace_mech(1, 0, 1), "sensitivity"),
        (lambda: laplace_mech(1, 1, math.inf), "epsilon"),
        (lambda: laplace_mech("1", 1, 1), "numbers"),
        (lambda: laplace_mech(1, 1e300, 1e-3, key=0), "extreme"),
        (lambda: laplace_mech(1, 1e-300, 1, key=0), "extreme"),
        (lambda: gaussian_mech(1, 1, 1, 0), "delta"),
        (lambda: gaussian_mech(1, 1, 1, calibration="loose"), "calibration"),
        (lambda: rlaplace(-1), "n must"),
        (lambda: rlaplace(3, scale=0), "scale"),
        (lambda: rlaplace(3, location=[1, 2]), "n numbers"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_wide_integer_beside_a_float_column_is_not_rounded_before_the_noise():
    def releases(value):
        frame = pd.DataFrame({"wide": [value] * 200, "real": 0.5})
        return set(laplace_mech(frame, 1, 0.1, key=0)[:, 0])

    assert releases(2**60 + 128) == releases(2**60 + 129) == {2.0**60, 2.0**60 + 256}
