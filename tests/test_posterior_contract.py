"""One suite for every prior and rule: the summaries must describe the same, correct distribution."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxposi as jp
from bench.truth import oracle
from jaxposi.model.priors import Pieces


class Logistic(jp.Prior):
    """A prior that the library has never seen, as the architecture guide writes it."""

    scale: float

    def _pieces(self):
        return Pieces(weight=1.0, loc=0.0, scale=self.scale)

    def log_shape(self, x):
        return jax.scipy.stats.logistic.logpdf(x)


class Within(jp.Rule):
    radius: float
    inside = True

    def bounds(self):
        return -self.radius, self.radius


STUDENT = jp.StudentT(3, 0.4, loc=0.2)
# Each prior, beside one with the same distribution that the oracle knows.
PRIORS = {
    "normal": (jp.NormalMixture([0.7, 0.3], [0.15, 3], [-0.1, 1]),) * 2,
    "point mass": (jp.NormalMixture([0.6, 0.4], [0, 2]),) * 2,
    "laplace": (jp.LaplaceMixture([0.9, 0.1], [0.1, 1.5], [0, 0.4]),) * 2,
    "student": (STUDENT,) * 2,
    "flat": (jp.Flat(),) * 2,
    "custom": (
        jp.CustomPrior(lambda beta, df: -(df + 1) / 2 * jnp.log1p(((beta - 0.2) / 0.4) ** 2 / df), 3.0),
        STUDENT,
    ),
}
SE = 0.5
B = SE * np.array([-2.7, 0.9, 4.4, 6.0])
LOWER, UPPER = np.array([-2.0, -2.0, -4.0, -np.inf]), np.array([1.0, 2.0, 4.0, 3.0])


def grids(prior, kind="fixed", cuts=((),) * 4):
    rows = zip(B, LOWER, UPPER, cuts, strict=True)
    return [oracle.posterior_on_grid(b, lower, upper, prior, SE, kind, cut) for b, lower, upper, cut in rows]


@pytest.mark.parametrize(
    ("name", "kind"), [*((name, "fixed") for name in PRIORS), ("normal", "random"), ("point mass", "random")]
)
def test_summaries_agree_with_the_oracle(name, kind):
    prior, twin = PRIORS[name]
    post = jp.posterior(B, jp.Outside(LOWER, UPPER), prior, SE, kind=kind)
    levels = np.array([1e-9, 0.2, 0.5, 0.9])[:, None]
    quantiles, mean, mode = post.ppf(levels), post.mean(), post.mode()
    cdf, step = post.cdf(quantiles), 1e-5

    for row, (beta, mass) in enumerate(grids(twin, kind, quantiles.T)):
        assert mean[row] == pytest.approx(mass @ beta, abs=1e-8)
        for level, x, reported in zip(levels[:, 0], quantiles[:, row], cdf[:, row], strict=True):
            assert mass[beta < x].sum() * (1 - 1e-6) <= level <= mass[beta <= x].sum() * (1 + 1e-6)
            assert reported == pytest.approx(mass[beta <= x].sum(), rel=1e-7)
        null = mass[beta == 0].sum()
        if name == "point mass":
            assert post.lfdr()[row] == pytest.approx(null, rel=1e-7)
        assert null <= 0.5 or mode[row] == 0

    x = mean + 0.3
    np.testing.assert_allclose(
        np.exp(post.logpdf(x)), (post.cdf(x + step) - post.cdf(x - step)) / (2 * step), rtol=1e-4
    )
    np.testing.assert_allclose(post.median(), quantiles[2], atol=1e-9)
    rivals = post.logpdf(
        np.concatenate([np.linspace(-3, 4, 29)[:, None] + 0 * mode, mode + np.array([[-1e-4], [1e-4]])])
    )
    assert ((post.logpdf(mode) >= rivals.max(0)) | (name == "point mass") & (mode == 0)).all()


@pytest.mark.parametrize(
    ("rule", "lower", "upper", "selected"),
    [
        (2.0, -2, 2, [True, False, True, True]),
        (jp.Above(1.0), -np.inf, 1, [False, False, True, True]),
        (jp.Below(-1.0), -1, np.inf, [True, False, False, False]),
        (jp.Outside(-3, 0.5), -3, 0.5, [False, True, True, True]),
        (jp.Between(0.5, 5), 0.5, 5, [False, True, True, False]),
        (Within(3), -3, 3, [True, True, False, False]),
    ],
)
def test_every_rule(rule, lower, upper, selected):
    prior = PRIORS["normal"][0]
    post = jp.posterior(B, rule, prior, SE, kind="fixed")
    assert post.selected.tolist() == selected
    expected = [oracle.mean_and_std(b, lower, upper, prior, SE) for b in B]
    np.testing.assert_allclose(np.transpose([post.mean(), post.std()]), expected, atol=1e-8)
    inside = stats.norm.cdf(upper - B / SE) - stats.norm.cdf(lower - B / SE)
    chance = inside if getattr(rule, "inside", False) else 1 - inside
    np.testing.assert_allclose(jp.selection_probability(B, rule, SE), chance, atol=1e-13)


@pytest.mark.parametrize("name", ["normal", "student"])
def test_a_prior_in_z_units_scales_with_se(name):
    prior, se, rule = PRIORS[name][0], np.array([1e-3, 0.5, 2, 40]), jp.Outside(LOWER, UPPER)
    on_z = jp.posterior(B / SE * se, rule, dataclasses.replace(prior, units="z"), se, kind="fixed")
    np.testing.assert_allclose(
        on_z.mean() / se, jp.posterior(B / SE, rule, prior, kind="fixed").mean(), atol=1e-9
    )


def test_a_new_prior_is_one_class():
    t = np.linspace(-20, 20, 4001)
    mass = (
        stats.logistic.pdf(t, scale=0.7)
        * stats.norm.pdf(2.5 - t)
        / stats.norm.sf(2 - np.array([t, -t])).sum(0)
    )
    assert jp.posterior(2.5, 2.0, Logistic(0.7), kind="fixed").mean() == pytest.approx(
        mass @ t / mass.sum(), abs=1e-9
    )


def test_mode_of_a_bimodal_posterior_jumps_to_the_higher_peak():
    post = jp.posterior([3.0, 6.0], 0.0, jp.NormalMixture([0.9, 0.1], [0.1, 3]), kind="random")
    np.testing.assert_allclose(post.mode(), [0.03, 5.4], atol=1e-3)


def test_point_masses_alone():
    post = jp.posterior(
        0.5, jp.Outside(0, 0), jp.NormalMixture([1, 1], [0, 0], [0.3, 0.7]), 0.3, kind="fixed"
    )
    assert post.moments() == pytest.approx((0.5, 0.04))
    np.testing.assert_allclose(post.cdf([0.29, 0.3, 0.69, 0.7, np.inf, -np.inf]), [0, 0.5, 0.5, 1, 1, 0])
    np.testing.assert_allclose(post.ppf([0, 0.1, 0.49, 0.51, 1]), [0.3, 0.3, 0.3, 0.7, 0.7], rtol=1e-15)
    assert post.logpdf(0.5) == -np.inf


def test_samples_follow_the_posterior():
    post = jp.posterior(B[1:3], 2.0, PRIORS["point mass"][0], SE, kind="random")
    draws = post.sample(jax.random.key(0), 2000)
    assert draws.shape == (2000, 2)
    np.testing.assert_allclose((draws == 0).mean(0), post.lfdr(), atol=0.03)
    np.testing.assert_array_less(abs(draws.mean(0) - post.mean()), 4 * post.std() / 2000**0.5)
