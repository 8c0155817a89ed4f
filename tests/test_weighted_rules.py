"""Steps, BestOf and rules of a user's own, against SciPy's quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxposi as jp
from jaxposi import frequentist
from jaxposi.inference.fitting.likelihood import log_marginals

_X, _W = np.polynomial.legendre.leggauss(10)


def line(reach, step):
    """Gauss-Legendre panels with an edge on every multiple of `step`, and ever shorter ones at zero."""
    edges = np.unique([*np.arange(0, reach, step), *step * 0.25 ** np.arange(12)])
    edges = np.concatenate([-edges[:0:-1], edges])
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + _X)).ravel(), (half * _W).ravel()


class Noisy(jp.Above):
    """The threshold is blurred by standard normal noise."""

    def log_weight(self, z):
        return (
            jax.scipy.special.log_ndtr(z - self.threshold)
            if isinstance(z, jax.Array)
            else (special.log_ndtr(z - self.threshold))
        )

    def log_probability(self, mean):
        return jax.scipy.stats.norm.logcdf((mean - self.threshold) / 2**0.5)


# Each rule, beside its weight.
RULES = {
    "leaky": (jp.Steps([-2, 1.5], [1, 0.2, 4]), lambda z: np.select([z < -2, z < 1.5], [0.25, 0.05], 1)),
    "one-sided": (jp.Steps([0, 2], [0, 0.1, 1]), lambda z: np.select([z < 0, z < 2], [0, 0.1], 1)),
    "best": (jp.BestOf(200), lambda z: special.ndtr(z) ** 199),
    "worst": (jp.BestOf(2.5, "below"), lambda z: special.ndtr(-z) ** 1.5),
    "largest": (jp.BestOf(1.4, "both"), lambda z: special.erf(abs(z) / 2**0.5) ** 0.4),
    "noisy": (Noisy(2.0), lambda z: special.ndtr(z - 2)),
}
PRIOR = jp.NormalMixture([0.6, 0.3, 0.1], [0.3, 2, 0], [0, 0.5, -0.2])
Z, DZ = line(42, 0.5)
B, SE = np.array([1.9, 0.9, -0.1, 4.0]), 0.7


def chance(weight, t):
    return stats.norm.pdf(Z - np.asarray(t)[..., None]) @ (weight(Z) * DZ)


def marginal(z, se=SE):
    return stats.norm.pdf(z[..., None], PRIOR.locs / se, np.hypot(1, PRIOR.scales / se)) @ PRIOR.weights


def prior_on_grid(se=SE):
    t, step = line(34, 0.5)
    density = stats.norm.pdf(t[:, None], PRIOR.locs[:2] / se, PRIOR.scales[:2] / se) @ PRIOR.weights[:2]
    return np.append(t, PRIOR.locs[2] / se), np.append(density * step, PRIOR.weights[2])


@pytest.mark.parametrize("name", RULES)
def test_probabilities_and_likelihoods(name):
    rule, weight = RULES[name]
    beta, z = np.array([-8, -1, 0.0, 2, 5]) * SE, B / SE
    np.testing.assert_allclose(np.exp(rule.log_weight(z)), weight(z), rtol=1e-12)
    np.testing.assert_allclose(jp.selection_probability(beta, rule, SE), chance(weight, beta / SE), rtol=1e-9)
    of_jax_array = np.exp(rule.log_probability(jnp.asarray(beta / SE)))
    np.testing.assert_allclose(of_jax_array, chance(weight, beta / SE), rtol=1e-4, atol=1e-30)
    density = stats.norm.pdf(B[:, None], beta, SE) * weight(z)[:, None] / chance(weight, beta / SE)
    np.testing.assert_allclose(np.exp(jp.truncated_logpdf(B[:, None], beta, rule, SE)), density, rtol=1e-9)
    terms = marginal(z) / SE * weight(z) / (marginal(Z) * weight(Z) @ DZ)
    found = log_marginals(np.append(B, np.nan), PRIOR, SE, rule)
    np.testing.assert_allclose(np.exp(found), np.append(terms, 1), rtol=1e-8)


@pytest.mark.parametrize("name", ["leaky", "one-sided", "best", "noisy"])
def test_the_fixed_kind(name):
    (rule, weight), (t, mass) = RULES[name], prior_on_grid()
    post, passes = jp.posterior(B, rule, PRIOR, SE, kind="fixed"), chance(weight, t)
    np.testing.assert_array_equal(post.selected, weight(B / SE) > 0)
    fails = chance(lambda z: 1 - weight(z), t)
    mass = (
        mass * stats.norm.pdf(B[:, None] / SE - t) / np.where(post.selected[:, None], passes, fails + 1e-300)
    )
    mass /= mass.sum(1, keepdims=True)
    np.testing.assert_allclose(post.mean(), mass @ t * SE, atol=1e-8)
    np.testing.assert_allclose(post.var(), (mass @ t**2 - (mass @ t) ** 2) * SE**2, atol=1e-8)
    if name == "leaky":
        np.testing.assert_allclose(post.lfsr(), np.minimum(mass @ (t < 0), mass @ (t > 0)), rtol=1e-6)


@pytest.mark.parametrize("prior", [jp.NormalMixture([1, 1], [1e-3, 1e3]), jp.Flat(), jp.StudentT(3, 0.5)])
def test_steps_of_zeros_and_ones_are_an_interval_rule_over_the_promised_range(prior):
    z = np.array([-40, -8.001, -7.99, 0.3, 1.999, 2.001, 3, 40])
    for steps, rule in ([1, 0, 1], jp.Outside(-8, 2)), ([0, 0, 3], jp.Outside(-np.inf, 2)):
        found, exact = (
            jp.posterior(z, each, prior, kind="fixed") for each in (jp.Steps([-8, 2], steps), rule)
        )
        size = np.maximum(1, exact.std())
        np.testing.assert_array_less(abs(found.mean() - exact.mean()) / size, 1e-7)
        np.testing.assert_array_less(abs(found.std() - exact.std()) / size, 1e-7)


def joint_on_grid(weight, kind):
    """The nodes in t, the prior's masses there, their chances of selection, and the joint masses with z."""
    t, mass = prior_on_grid()
    passes = chance(weight, t)
    joint = stats.norm.pdf(Z[:, None] - t) * (weight(Z) * DZ)[:, None] * mass
    return t, mass, passes, joint / (passes if kind == "fixed" else mass @ passes)


@pytest.mark.parametrize(
    ("name", "kind"), [("one-sided", "fixed"), pytest.param("worst", "random", marks=pytest.mark.slow)]
)
def test_risk(name, kind):
    rule, weight = RULES[name]
    t, mass, passes, joint = joint_on_grid(weight, kind)
    density = joint.sum(1)
    error = (joint @ t**2 - (joint @ t) ** 2 / (density + 1e-300)).sum() * SE**2
    expected = [mass @ passes, mass @ (t**2 * (1 - passes)) * SE**2, error, joint[Z[:, None] * t < 0].sum()]
    risk = jp.risk(rule, PRIOR, SE, kind=kind)
    found = [risk.probability, risk.selection_error, risk.estimation_error, risk.false_sign_rate]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize(("name", "kind"), [("one-sided", "random"), ("worst", "fixed")])
def test_draws(name, kind):
    rule, weight = RULES[name]
    t, _, _, joint = joint_on_grid(weight, kind)
    density = joint.sum(1)
    beta, b = jp.simulate(jax.random.key(0), 250, rule, PRIOR, SE, kind=kind)
    assert rule.contains(b / SE).all()
    assert stats.kstest(b / SE, lambda z: np.interp(z, Z, density.cumsum() - density / 2)).pvalue > 0.01
    assert (
        abs(np.mean((b - beta) ** 2) / SE**2 - (joint * (Z[:, None] - t) ** 2).sum())
        < 4 * np.std((b - beta) ** 2 / SE**2) / 250**0.5
    )


def test_a_null_wins_once_in_as_many_tries():
    tries = np.array([1, 1.01, 2, 37.5, 1e6])
    for side in ("above", "both"):
        np.testing.assert_allclose(
            jp.selection_probability(0.0, jp.BestOf(tries, side)), 1 / tries, rtol=1e-9
        )
    t = np.array([-40, -3, 9])
    exact = special.log_ndtr(t / 2**0.5) - stats.norm.logpdf(1 - t) - special.log_ndtr(1)
    np.testing.assert_allclose(jp.truncated_logpdf(1.0, t, jp.BestOf(2)), -exact, rtol=1e-10)


@pytest.mark.slow
def test_likelihood_under_other_priors_and_its_gradient_in_the_rule():
    normal, custom = jp.NormalMixture([1], [2]), jp.CustomPrior(lambda beta: 3 - beta**2 / 8)
    for rule in (RULES["leaky"][0], jp.BestOf(5)):
        found, exact = (jp.log_likelihood(B, prior, SE, rule) for prior in (custom, normal))
        assert found == pytest.approx(exact, abs=1e-7)

    def total(x):
        return sum(
            jp.log_likelihood(B, normal, SE, rule) for rule in (jp.BestOf(x), jp.Steps([x], [1 / x, 1]))
        )

    assert jax.grad(total)(jnp.float32(3)) == pytest.approx((total(3.001) - total(2.999)) / 2e-3, rel=1e-3)


def test_the_random_kind_ignores_the_weights():
    rule = RULES["one-sided"][0]
    post = jp.posterior(B, rule, PRIOR, SE, kind="random")
    np.testing.assert_array_equal(post.mean(), jp.posterior(B, 0.0, PRIOR, SE, kind="random").mean())
    assert post.to_frame()["selected"].tolist() == [True, True, False, True]
    assert "tries" in str(jp.posterior(B, jp.BestOf(3), PRIOR, SE, kind="random"))
    assert repr(rule) == "Steps(cuts=[0, 2], weights=[0, 0.1, 1])"


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: jp.Steps([2, 1]), "increasing"),
        (lambda: jp.Steps([1], [1]), "one more"),
        (lambda: jp.Steps([1], [0, 0]), "not all zero"),
        (lambda: jp.BestOf(0.5), "tries"),
        (lambda: jp.BestOf(2, "left"), "side"),
        (lambda: jp.posterior(1, jp.Steps([1]), PRIOR, kind="random"), "no weights"),
        (lambda: frequentist.conditional_mle(3, Noisy(2)), "Noisy"),
    ],
)
def test_bad_rules_are_named(call, named):
    with pytest.raises(ValueError, match=named):
        call()
