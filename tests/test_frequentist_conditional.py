"""Conditional estimates and intervals, against published values, mpmath and brute-force inversion."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

import jaxposi as jp
from jaxposi import frequentist as fq

METHODS = ("equal", "shortest", "pratt")

# z, threshold, the MLE, then the ends of the 95% interval by each method; from high-order quadrature.
REFERENCE = np.array(
    [
        [2.5, 1.96, 1.13783, -0.41867, 4.32909, -0.41867, 4.40410, -0.27471, 3.99163],
        [4, 1.96, 3.94277, 1.65467, 5.95943, 2.07846, 5.95971, 1.48059, 5.65515],
        [2.0, 1.96, 0.50385, -0.75494, 2.25331, -0.75494, 3.70237, -0.62096, 1.91552],
        [3.4, 3.111, 0.73783, -0.36779, 5.02424, -0.36779, 5.23974, -0.27106, 4.67067],
        [5.5, 5.4513, 0.39154, -0.29922, 5.95497, -0.29922, 7.20921, -0.24526, 5.60855],
        [6, 5.4513, 4.56571, 0.04318, 7.83300, 0.04318, 7.90557, 0.0, 7.49617],
    ]
)


def interval(b, *arguments, **options):
    """The rows are repeated, since a handful would be given a compiled program of its own."""
    ends = fq.conditional_interval(
        np.broadcast_to(b, (1 + 300 // np.size(b), np.size(b))), *arguments, **options
    )
    return np.array(ends)[:, 0]


def test_mle_matches_the_reference():
    z, threshold, expected = REFERENCE.T[:3]
    np.testing.assert_allclose(fq.conditional_mle(3 * z, threshold, 3.0), 3 * expected, atol=3e-5)


@pytest.mark.parametrize("method", METHODS)
def test_intervals_match_the_reference_for_both_signs(method):
    z, threshold = REFERENCE.T[:2]
    expected = REFERENCE.T[3 + 2 * METHODS.index(method) :][:2]
    np.testing.assert_allclose(interval(z, threshold, method=method), expected, atol=1e-5)
    np.testing.assert_allclose(interval(-z, threshold, method=method), -expected[::-1], atol=1e-5)


def test_matches_the_r_package_winnerscurse():
    b, se, threshold = 0.04771727, 0.006568299, jp.threshold_from_p(5e-8)
    assert fq.conditional_mle(b, threshold, se) == pytest.approx(0.04709173, abs=1e-4 * se)
    flat = jp.posterior(b, threshold, jp.Flat(), se, kind="fixed")
    assert flat.mean() == pytest.approx(0.04575084, abs=1e-4 * se)


def test_far_tail_in_both_precisions():
    lower, upper = fq.conditional_interval(2.001, jp.Above(2.0))
    assert (lower, upper) == (pytest.approx(-3686.9, abs=0.05), pytest.approx(-23.28, abs=0.005))
    z = np.float32(2.001)
    single = fq.conditional_interval(jnp.asarray(z), jp.Above(2.0))
    assert single[0].dtype == jnp.float32
    np.testing.assert_allclose(single, fq.conditional_interval(z, jp.Above(2.0)), rtol=1e-4)


def test_a_narrow_rule_in_both_precisions():
    """The estimates are the means, by quadrature, of a normal at 0.3 cut to each interval."""
    half, (nodes, weights) = np.array([2.0**-3, 2.0**-5, 2.0**-9]), np.polynomial.legendre.leggauss(10)
    points = half[:, None] * nodes
    z = np.average(points, 1, weights * np.exp(0.3 * points - points**2 / 2))
    np.testing.assert_allclose(fq.conditional_mle(z, half), 0.3, atol=1e-9)
    np.testing.assert_allclose(fq.conditional_mle(jnp.asarray(z), half), 0.3, atol=1e-4)


def test_a_one_sided_bound_itself_gives_infinite_ends():
    assert fq.conditional_interval(2.0, jp.Above(2.0)) == (-np.inf, -np.inf)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-30, 30), st.floats(-8, 8), st.floats(0.05, 16), st.floats(0.5, 0.999))
def test_defining_equations_hold_in_mpmath(z, lower, width, level):
    """Selected and unselected rows of an asymmetric rule, which covers intervals and their complements."""
    upper = lower + width
    z += 0.01 * (min(abs(z - lower), abs(z - upper)) < 1e-3)
    pieces = [(lower, upper)] if lower < z < upper else [(-mpmath.inf, lower), (upper, mpmath.inf)]

    def mass(mean, stop=mpmath.inf):
        ends = [(a - mpmath.mpf(mean), min(b, stop) - mpmath.mpf(mean)) for a, b in pieces if a < stop]
        return sum(
            mpmath.ncdf(-a) - mpmath.ncdf(-b) if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a) for a, b in ends
        )

    rule = jp.Outside(lower, upper)
    mle, (low, high) = fq.conditional_mle(z, rule), fq.conditional_interval(z, rule, level=level)
    with mpmath.workdps(40):
        assert float(mpmath.diff(lambda mean: mpmath.log(mass(mean)), mle) + mle) == pytest.approx(
            z, abs=1e-8
        )
        assert float(mass(low, z) / mass(low)) == pytest.approx((1 + level) / 2, abs=1e-8)
        assert float(mass(high, z) / mass(high)) == pytest.approx((1 - level) / 2, abs=1e-8)


def acceptance_regions(means, threshold, level, inflation):
    """Each region's ends for means ≥ 0, by bisection, with the gap closed up."""

    def bisect(is_past, low):
        high = low + 40
        for _ in range(50):
            middle = (low + high) / 2
            low, high = np.where(is_past(middle), [low, middle], [middle, high])
        return low

    def closed(z):
        return z - np.clip(z, -threshold, threshold)

    def held(start, stop):
        selected = ndtr(means - threshold) + ndtr(-threshold - means)
        left = np.where(
            start < 0, ndtr(start - threshold - means), selected - ndtr(means - start - threshold)
        )
        return 1 - (left + ndtr(means - np.maximum(stop, 0) - threshold)) / selected

    radius = bisect(lambda r: held(closed(means - r), closed(means + r)) > level, 0 * means)
    start, length = closed(means - radius), inflation * (closed(means + radius) - closed(means - radius))
    if inflation > 1:
        start = bisect(lambda s: held(s, s + length) < level, start)
    return start, start + length


@pytest.mark.parametrize(("method", "inflation"), [("shortest", 1.0), ("pratt", 1.2)])
@pytest.mark.parametrize(
    ("threshold", "level"), [(0.3, 0.95), (1.0, 0.8), (1.96, 0.95), (3.0, 0.999), (8.0, 0.9)]
)
def test_intervals_are_the_hull_of_the_accepting_means(method, inflation, threshold, level):
    means = np.arange(0, threshold + 12, 0.002)
    start, stop = acceptance_regions(means, threshold, level, inflation)
    position = np.random.default_rng(0).uniform(0, 6 / max(1, threshold / 3), (100, 1))
    accepts = np.hstack(
        [(start <= -position) & (-position <= stop), (start <= position) & (position <= stop)]
    )
    accepted = np.where(accepts, np.concatenate([-means, means]), np.nan)
    ends = interval(threshold + position[:, 0], threshold, level=level, method=method)
    np.testing.assert_allclose(ends, [np.nanmin(accepted, 1), np.nanmax(accepted, 1)], atol=0.00201)


def test_shortest_interval_of_a_bounded_rule():
    means, z = np.arange(-25, 25, 0.002), np.linspace(-0.8, 1.8, 14)[:, None]

    def mass(a, b):
        return np.where(a > means, ndtr(means - a) - ndtr(means - b), ndtr(b - means) - ndtr(a - means))

    nearer = mass(np.maximum(means - abs(z - means), -1), np.minimum(means + abs(z - means), 2))
    accepted = np.where(nearer <= 0.95 * mass(-1, 2), means, np.nan)
    ends = fq.conditional_interval(z[:, 0], jp.Outside(-1.0, 2.0), method="shortest")
    np.testing.assert_allclose(ends, [np.nanmin(accepted, 1), np.nanmax(accepted, 1)], atol=0.00201)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("beta", [0.1, -1.0, 3.0])
def test_intervals_cover_each_true_value(method, beta):
    z = np.random.default_rng(1).normal(beta, 1, 60_000)
    lower, upper = fq.conditional_interval(z[abs(z) >= 2][:2000], 2.0, method=method)
    assert 0.935 < np.mean((lower <= beta) & (beta <= upper)) < (0.965 if method == "equal" else 0.99)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["shortest", "pratt"])
def test_many_rows_agree_with_a_few_across_the_jumps(method):
    z = np.linspace(-7, 7, 2**17)
    ends = np.array(fq.conditional_interval(z, 3.0, method=method))
    roughest = np.argsort(np.nan_to_num(abs(np.diff(ends, 2))).max(0))[-50:]
    chosen = np.concatenate([roughest + 1, roughest - 30, np.arange(0, len(z), 400)])
    few = fq.conditional_interval(z[chosen], 3.0, method=method)
    np.testing.assert_allclose(ends[:, chosen], few, atol=1e-6, rtol=0)


@pytest.mark.slow
def test_slopes_of_many_rows_in_single_precision():
    def ends(z):
        return fq.conditional_interval(z, 3.0, method="shortest")

    z = np.linspace(-7, 7, 2**17, dtype=np.float32)
    slopes = np.array(jax.jvp(ends, (jnp.asarray(z),), (jnp.ones(len(z)),))[1])[:, 7::32]
    z = z[7::32].astype(float)
    np.testing.assert_allclose(slopes, np.subtract(ends(z + 1e-7), ends(z - 1e-7)) / 2e-7, rtol=1e-3)


@pytest.mark.parametrize(
    "method",
    ["mle", "equal", *(pytest.param(name, marks=pytest.mark.slow) for name in ("shortest", "pratt"))],
)
def test_single_precision_gradients_agree_with_differences_and_skip_bad_rows(method):
    def total(b, threshold, se):
        if method == "mle":
            return fq.conditional_mle(b, threshold, se)
        ends = interval if isinstance(b, np.ndarray) else fq.conditional_interval
        lower, upper = ends(b, threshold, se, method=method)
        return lower + 2 * upper

    point = np.array([[2.5, 9.0, -1.0], [2.0, 4.0, 2.0], [1.0, 2.0, 1.0]])
    with_bad_row = jnp.asarray(np.column_stack([point, [np.nan, 2, 1]]))
    slopes = jax.grad(lambda x: jnp.nansum(total(*x)))(with_bad_row)
    steps = 1e-6 * np.eye(3)[:, :, None]
    differences = [(total(*(point + step)) - total(*(point - step))) / 2e-6 for step in steps]
    np.testing.assert_allclose(slopes[:, :3], np.nan_to_num(differences), rtol=1e-3, atol=1e-4)
    assert not slopes[:, 3].any()


def test_bad_rows_are_nan_alone():
    b, se = [3.0, np.nan, np.inf, 3.0, 3.0], [1.0, 1.0, 1.0, 0.0, -1.0]
    results = [fq.conditional_mle(b, 2.0, se)]
    results += [end for method in METHODS for end in interval(b, 2.0, se, method=method)]
    assert (np.isnan(results) == [False, True, True, True, True]).all()
    assert np.isnan(interval(1.0, 2.0, method="pratt")).all()
    assert fq.conditional_mle([], 2.0).shape == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "widest"}, "method"),
        ({"level": 95}, "level"),
        ({"se": [1, 2, 3]}, "broadcast"),
        ({"method": "pratt", "selection": jp.Above(2)}, "two-sided"),
        ({"method": "pratt", "level": 0.2}, "at least 0.5"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fq.conditional_interval(**{"b": [3.0, 4.0], "selection": 2.0, **options})
