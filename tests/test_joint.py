"""The truncated joint: its densities, its draws, and the calibration of intervals on them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import prior_named
from scipy import stats

import jaxposi as jp
from jaxposi.numerics.tail_quantile import truncated_quantile

SPARSE = prior_named("sparse")


def test_truncated_likelihood_matches_scipy_into_the_tails():
    beta = np.array([-60, -3, 0.5, 9])
    expected = stats.truncnorm.logpdf(4.5, 2 - beta / 2, np.inf, loc=beta, scale=2)
    np.testing.assert_allclose(jp.truncated_logpdf(4.5, beta, jp.Above(2), 2.0), expected, rtol=1e-11)
    assert jp.truncated_logpdf(3.9, 0.0, jp.Above(2), 2.0) == -np.inf
    np.testing.assert_allclose(
        jp.selection_probability(beta, jp.Above(2), 2.0), stats.norm.sf(2 - beta / 2), rtol=1e-11
    )


@pytest.mark.parametrize("kind", ["fixed", "random"])
@pytest.mark.parametrize("prior", [SPARSE, jp.CustomPrior(lambda beta: 5 - beta**2 / 8, units="z")])
def test_joint_density_integrates_to_one_and_factors(prior, kind):
    nodes, weights = np.polynomial.legendre.leggauss(120)
    beta, b, se = np.linspace(-14, 14, 561)[:, None], 9 + 8 * nodes, 0.5
    joint = jp.joint_logpdf(beta, b, 2.0, prior, se, kind=kind)
    assert 2 * 0.05 * 8 * (np.exp(joint) @ weights).sum() == pytest.approx(1, abs=1e-4)
    parts = jp.adjusted_prior_logpdf(beta, 2.0, prior, se, kind=kind) + jp.truncated_logpdf(b, beta, 2.0, se)
    np.testing.assert_allclose(joint, parts, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("kind", "other"), [("fixed", "random"), ("random", "fixed")])
def test_intervals_cover_under_their_own_kind_only(kind, other):
    n = 4000
    beta, b = jp.simulate(jax.random.key(1), n, 3.0, SPARSE, kind=kind)
    assert (abs(b) >= 3).all()
    risk = jp.risk(3.0, SPARSE, kind=kind, estimator="mle")
    assert abs(np.mean((b - beta) ** 2) - risk.estimation_error) < 4 * np.std((b - beta) ** 2) / n**0.5

    def coverage(kind):
        lower, upper = jp.posterior(b, 3.0, SPARSE, kind=kind).interval(0.95)
        return np.mean((lower <= beta) & (beta <= upper))

    assert coverage(kind) == pytest.approx(0.95, abs=0.012)
    assert coverage(other) < 0.9


def test_draws_follow_their_laws_at_a_threshold_that_is_almost_never_passed():
    prior, cut = jp.NormalMixture([1, 1], [1, 1]), 30.0
    beta, b = jp.simulate(jax.random.key(2), 4000, cut, prior, kind="random")
    assert stats.kstest(abs(b), stats.truncnorm(cut / 2**0.5, np.inf, scale=2**0.5).cdf).pvalue > 0.01
    assert stats.kstest(beta - b / 2, stats.norm(scale=0.5**0.5).cdf).pvalue > 0.01
    assert np.mean(b > 0) == pytest.approx(0.5, abs=0.03)
    beta, b = jp.simulate(jax.random.key(3), 4000, cut, prior, kind="fixed")
    assert stats.kstest(beta, stats.norm.cdf).pvalue > 0.01
    assert (
        stats.kstest(
            stats.truncnorm.cdf(abs(b) - beta * np.sign(b), cut - beta * np.sign(b), np.inf), "uniform"
        ).pvalue
        > 0.01
    )


def test_draws_between_two_bounds_with_a_point_mass():
    beta, b = jp.simulate(
        jax.random.key(4), 1000, jp.Between(1, 1.5), prior_named("spike"), [1.0, 3.0], kind="fixed"
    )
    assert beta.shape == b.shape == (1000, 2)
    assert ((b / [1, 3] >= 1) & (b / [1, 3] <= 1.5)).all()
    assert np.mean(beta == 0) == pytest.approx(0.8, abs=0.03)


def test_truncated_likelihood_in_a_blackjax_model():
    import blackjax

    def log_density(beta):
        return jp.truncated_logpdf(1.0, beta, jp.Above(0.0)) + jax.scipy.stats.norm.logpdf(beta)

    sampler = blackjax.mala(log_density, 0.6)

    def step(state, key):
        state = sampler.step(key, state)[0]
        return state, state.position

    draws = jax.lax.scan(step, sampler.init(jnp.zeros(())), jax.random.split(jax.random.key(0), 20000))[1]
    assert (draws.mean(), draws.std()) == pytest.approx((0.0903286, 0.8440089), abs=0.025)


@pytest.mark.parametrize(("lower", "upper"), [(-1e18, -30), (-1e18, 0.5), (-0.2, 0.1), (-9, 1e18), (8, 8.5)])
def test_truncated_quantiles_keep_their_digits_in_both_tails(lower, upper):
    scores = np.linspace(-6, 6, 13)
    below, above = stats.norm.cdf(scores), stats.norm.sf(scores)
    law = stats.truncnorm(max(lower, -50), min(upper, 50))
    arguments = (np.full(13, x, np.float32) for x in (below, above, lower, upper))
    found = truncated_quantile(*map(jax.numpy.asarray, arguments), True)
    np.testing.assert_allclose(found, np.where(scores < 0, law.ppf(below), law.isf(above)), atol=1e-5)
