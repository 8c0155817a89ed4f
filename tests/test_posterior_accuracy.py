"""Posterior summaries against reference values, a fine grid, mpmath and closed forms."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import PRIOR_NAMES, prior_named, read
from scipy import stats

import jaxposi as jp
from bench.truth import oracle

SPARSE = prior_named("sparse")


def assert_moments(post, mean, std, se=1.0, tolerance=1e-7):
    scale = np.maximum(se, std)
    np.testing.assert_array_less(abs(post.mean() - mean) / scale, tolerance)
    np.testing.assert_array_less(abs(post.std() - std) / scale, tolerance)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(n, k) for n in PRIOR_NAMES for k in ("fixed", "random") if (n, k) != ("flat", "random")],
)
def test_reference_rows(name, kind):
    rows = read("posterior", prior=name, kind=kind)
    post = jp.posterior(
        rows["b"], jp.Outside(rows["lower"], rows["upper"]), prior_named(name), rows["se"], kind=kind
    )
    assert_moments(post, rows["mean"], rows["std"], rows["se"])
    errors = np.subtract(post.interval(0.95), [rows["q025"], rows["q975"]])
    np.testing.assert_array_less(abs(errors) / np.maximum(rows["se"], rows["std"]), 1e-6)
    np.testing.assert_allclose(post.lfsr(), rows["lfsr"], rtol=1e-5, atol=1e-300)


def log_uniform(low, high):
    return st.floats(np.log(low), np.log(high)).map(np.exp)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    threshold=st.floats(0, 8),
    gap=log_uniform(1e-4, 32),
    selected=st.booleans(),
    scales=st.tuples(log_uniform(1e-3, 1e3) | st.just(0.0), log_uniform(1e-3, 1e3)),
    loc=st.just(0.0) | st.floats(-5, 5),
    weight=log_uniform(1e-4, 1),
)
def test_whole_promised_range(threshold, gap, selected, scales, loc, weight):
    z = threshold + gap if selected else threshold * (1 - gap / 32)
    prior, se = jp.NormalMixture([1, weight], np.multiply(scales, 0.25), [0, loc]), 0.25
    if threshold > 1e-3 or selected:
        expected = oracle.mean_and_std(z * se, -threshold, threshold, prior, se)
        assert_moments(
            jp.posterior(z * se, jp.Outside(-threshold, threshold), prior, se, kind="fixed"), *expected, se
        )


@pytest.mark.parametrize(
    ("prior", "density", "b", "lower", "upper"),
    [
        (
            jp.NormalMixture([3, 1], [0.05, 4], [0, 1]),
            lambda t: 3 * mpmath.npdf(t, 0, 0.05) + mpmath.npdf(t, 1, 4),
            6.1,
            -5.5,
            5.5,
        ),
        (
            jp.LaplaceMixture([1, 1], [0.3, 2]),
            lambda t: mpmath.exp(-abs(t) / 0.3) / 0.3 + mpmath.exp(-abs(t) / 2) / 2,
            1.2,
            -3,
            1.5,
        ),
        (jp.StudentT(1, 0.2), lambda t: 1 / (0.04 + t * t), 11.5, -np.inf, 4),
        # A millionth past a one-sided bound, where the variance gathers out to a million standard errors.
        (jp.StudentT(3, 1.4), lambda t: (5.88 + t * t) ** -2, 0.438001, -np.inf, 0.438),
        (jp.Flat(), lambda t: 1, -3.4, -3, 2),
    ],
)
@mpmath.workdps(30)
def test_against_mpmath(prior, density, b, lower, upper):
    def weight(t):
        inside = (
            mpmath.ncdf(upper - t) - mpmath.ncdf(lower - t)
            if t > 0
            else mpmath.ncdf(t - lower) - mpmath.ncdf(t - upper)
        )
        outside = mpmath.ncdf(lower - t) + mpmath.ncdf(t - upper)
        return density(t) * mpmath.npdf(b - t) / (inside if lower < b < upper else outside)

    def integral(power=0, to=4**14):
        edges = [sign * 4.0**k for sign in (-1, 1) for k in range(-2, 15)]
        panels = sorted([edge for edge in [-8, 0, 8, 12, 20, *edges] if edge < to] + [to])
        return mpmath.quad(lambda t: weight(t) * t**power, panels, method="gauss-legendre", maxdegree=4)

    post = jp.posterior(b, jp.Outside(lower, upper), prior, kind="fixed")
    mass = integral()
    mean = float(integral(1) / mass)
    assert_moments(post, mean, float(mpmath.sqrt(integral(2) / mass - mean**2)))
    negative = integral(to=0) / mass
    assert post.lfsr() == pytest.approx(float(min(negative, 1 - negative)), rel=1e-5)
    for end, level in zip(post.interval(0.95), (0.025, 0.975), strict=True):
        assert abs(integral(to=float(end)) - level * mass) / weight(end) < 1e-6


def test_two_students():
    prior = jp.NormalMixture([1], [1])
    college, high_school = (
        jp.posterior(1.0, jp.Outside(-np.inf, 0), prior, kind=kind) for kind in ("random", "fixed")
    )
    assert college.moments() == pytest.approx((0.5, 0.5), abs=1e-14)
    assert (high_school.mean(), high_school.std()) == pytest.approx((0.0903286, 0.8440089), abs=5e-8)


def test_published_flat_prior_values():
    assert jp.posterior(1.959, jp.Outside(-1.96, 1.96), jp.Flat(), kind="fixed").mean() == pytest.approx(
        2002, abs=0.5
    )
    cut = jp.threshold_from_p(5e-8)
    hit = jp.posterior(0.04771727, jp.Outside(-cut, cut), jp.Flat(), 0.006568299, kind="fixed")
    # From the R package winnerscurse, which prints its inputs and its result to seven digits.
    assert hit.mean() == pytest.approx(0.04575084, rel=1e-6)
    assert_moments(hit, *oracle.mean_and_std(hit.b, -cut, cut, jp.Flat(), hit.se), hit.se)


@pytest.mark.parametrize(("integrator", "tolerance"), [(jp.GaussHermite(), 1e-6), (jp.Grid(), 1e-7)])
def test_named_integrators(integrator, tolerance):
    z, threshold = np.linspace(-12, 12, 25)[:, None] + 0.01, np.linspace(0, 4, 17)
    default = jp.posterior(z, threshold, SPARSE, kind="fixed")
    named = jp.posterior(z, threshold, SPARSE, kind="fixed", integrator=integrator)
    assert_moments(named, default.mean(), default.std(), tolerance=tolerance)
    closed_form = jp.posterior(z, 2.0, SPARSE, kind="random")
    named = jp.posterior(z, 2.0, SPARSE, kind="random", integrator=integrator)
    assert_moments(named, closed_form.mean(), closed_form.std(), tolerance=tolerance)


@pytest.mark.parametrize("name", ["sparse", "shifted", "laplace", "flat"])
def test_the_trapezoid_rule_matches_panels(name):
    rng = np.random.default_rng(0)
    upper = rng.uniform(0, 8, n := 2048)
    lower = np.choose(rng.integers(3, size=n), [-upper, upper - rng.exponential(3, n), -np.inf])
    se = 10 ** rng.uniform(-1.5, 1.5, n)
    inputs = (upper + rng.normal(1, 3, n)) * se, jp.Outside(lower, upper), prior_named(name), se
    default, panels = (jp.posterior(*inputs, kind="fixed", integrator=rule) for rule in (None, jp.Grid()))
    assert_moments(default, panels.mean(), panels.std(), se, tolerance=1e-8)


def test_fewer_nodes_are_used_when_asked_for():
    coarse = jp.posterior(4.5, 4.0, SPARSE, kind="fixed", integrator=jp.GaussHermite(16)).mean()
    assert 1e-6 < abs(coarse - jp.posterior(4.5, 4.0, SPARSE, kind="fixed").mean()) < 0.1


def test_far_beyond_the_promised_range():
    z = np.array([1e3, -1e6, 1e12, 1e18, 1e30])
    mean, var = jp.posterior(z, 5.0, SPARSE, kind="fixed").moments()
    np.testing.assert_allclose(mean, 0.8 * z, rtol=1e-12)
    np.testing.assert_allclose(var, 0.8, rtol=1e-3)
    for scale, expected in ((1e-200, 0), (1e-9, 0), (1e12, 30)):
        post = jp.posterior(30.0, 20.0, jp.NormalMixture([1, 1], [scale, scale]), kind="fixed")
        assert post.mean() == pytest.approx(expected, abs=1e-7)
    heavy = jp.posterior(z, jp.Outside(-5, 5), jp.StudentT(3, 1), kind="fixed")
    np.testing.assert_allclose(heavy.mean(), z - 4 / z, rtol=1e-7)
    np.testing.assert_allclose(heavy.var(), 1, rtol=1e-3)


def test_nothing_or_everything_selected_is_no_adjustment():
    unadjusted = jp.posterior(1.3, 0.0, SPARSE, kind="random")
    assert_moments(
        jp.posterior(1.3, [0.0, np.inf], SPARSE, kind="fixed"), unadjusted.mean(), unadjusted.std()
    )


def test_improper_posteriors_and_infinite_moments_are_nan():
    at_the_bound = jp.Outside(-np.inf, 2.0)
    flat = jp.posterior(2.0, at_the_bound, jp.Flat(), kind="fixed")
    assert np.isnan([*flat.moments(), flat.lfsr(), *flat.interval()]).all()
    # The density falls as |t|^-df here, so a moment exists below order df - 1.
    for df, finite in ((0.5, [False, False]), (2.8, [True, False]), (6, [True, True])):
        moments = jp.posterior(2.0, at_the_bound, jp.StudentT(df, 1), kind="fixed").moments()
        assert np.isfinite(moments).tolist() == finite


def test_custom_prior_matches_named_priors():
    def laplace(beta, centre, scale):
        return 7.0 - abs(beta - centre) / scale

    b, rule = np.array([-6, 0.3, 2.1, 9, 35]), jp.Outside(-2, 2)
    for centre, told in ((1.5, 1.5), (0.7, 0.0)):
        named = jp.posterior(b, rule, jp.LaplaceMixture([1, 1], [0.6, 0.6], centre), kind="fixed")
        custom = jp.CustomPrior(laplace, (centre, 0.6), breakpoints=[told])
        assert_moments(jp.posterior(b, rule, custom, kind="fixed"), named.mean(), named.std())


def test_custom_prior_with_a_bounded_support():
    post = jp.posterior(
        np.array([-3, 0.5, 12]), 0.0, jp.CustomPrior(lambda beta: 0.0, support=(0, 2)), kind="random"
    )
    truth = stats.truncnorm(0 - post.b, 2 - post.b, loc=post.b)
    assert_moments(post, truth.mean(), truth.std())
    np.testing.assert_allclose(post.ppf([[0], [0.3], [1]]), truth.ppf([[0], [0.3], [1]]), atol=1e-7)
    np.testing.assert_allclose(post.mode(), [0, 0.5, 2], atol=1e-7)


def test_custom_prior_that_cannot_be_resolved_is_nan():
    import jax.numpy as jnp

    rough = jp.CustomPrior(lambda beta: 3 * jnp.sin(1e5 * beta) - beta**2)
    assert np.isnan(jp.posterior(1.0, 0.0, rough, kind="random").mean())
