"""Priors that differ by row, against the plain mixture that each row sees; and error rates."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxposi as jp
from jaxposi import plot

WEIGHTS, SCALES, LOCS = np.array([0.5, 0.3, 0.2]), np.array([0, 0.5, 2]), np.array([0.01, 0.4, -0.3])
POWERS = np.array([0, 0.5, 1])
PLAIN = jp.NormalMixture(WEIGHTS, SCALES, LOCS)
POWERED = jp.NormalMixture(WEIGHTS, SCALES, LOCS, se_powers=POWERS)
B, SE = np.array([0.9, -2.0, 11.0]), np.array([0.3, 1.5, 4.0])
LOC, SCALE = np.array([0.5, -1, 2]), np.array([2, 0.3, 1.5])
# Each prior, beside the scales and locations of its rows.
CASES = {
    "powers": (POWERED, SCALES * SE[:, None] ** POWERS, np.tile(LOCS, (3, 1))),
    "affine": (
        jp.Affine(jp.Affine(POWERED, 0.0, SCALE), LOC),
        SCALE[:, None] * SCALES * SE[:, None] ** POWERS,
        LOC[:, None] + SCALE[:, None] * LOCS,
    ),
    "affine z": (
        jp.Affine(jp.NormalMixture(WEIGHTS, SCALES, LOCS, units="z"), 0.5, 2),
        2 * SE[:, None] * SCALES,
        0.5 + 2 * SE[:, None] * LOCS,
    ),
}


def summaries(b, prior, se, kind):
    post = jp.posterior(b, 2.0, prior, se, kind=kind)
    if kind == "fixed":
        return [*post.moments(), post.lfsr()]
    joint = jp.joint_logpdf(0.2, b + 9, 2.0, prior, se, kind=kind)
    return [*post.moments(), post.lfsr(), post.ppf(0.9), post.logpdf(0.3), post.mode(), joint]


@pytest.mark.parametrize(("name", "kind"), [*((name, "random") for name in CASES), ("affine", "fixed")])
def test_each_row_sees_its_own_mixture(name, kind):
    prior, scales, locs = CASES[name]
    plain = [jp.NormalMixture(WEIGHTS, *pair) for pair in zip(scales, locs, strict=True)]
    rows = list(zip(B, plain, SE, strict=True))
    expected = np.transpose([summaries(*row, kind) for row in rows])
    np.testing.assert_allclose(summaries(B, prior, SE, kind), expected, rtol=1e-8)
    expected = sum(jp.log_likelihood(*row, 1.0) for row in rows)
    assert jp.log_likelihood(B, prior, SE, 1.0) == pytest.approx(expected, rel=1e-10)


def test_risk_tuning_and_draws_with_se_powers():
    plain = jp.NormalMixture(WEIGHTS, SCALES * 0.3**POWERS, LOCS)
    for call in (
        lambda prior: jp.risk(2.0, prior, 0.3, kind="fixed"),
        lambda prior: jp.tune(prior, 0.3, kind="random", cost=0.1),
        lambda prior: jp.simulate(jax.random.key(0), 5, 2.0, prior, 0.3, kind="random"),
    ):
        np.testing.assert_allclose(jax.tree.leaves(call(POWERED)), jax.tree.leaves(call(plain)), rtol=1e-7)


def test_risk_and_draws_under_an_affine_prior_for_each_row():
    prior, scales, locs = CASES["affine"]
    plain = [jp.NormalMixture(WEIGHTS, *pair) for pair in zip(scales, locs, strict=True)]
    for rule in (2.0, jp.Between(-1, 2)):
        expected = [jp.risk(rule, each, se, kind="random").total for each, se in zip(plain, SE, strict=True)]
        np.testing.assert_allclose(jp.risk(rule, prior, SE, kind="random").total, expected, rtol=1e-8)
    beta, _ = jp.simulate(jax.random.key(0), 500, 2.0, prior, SE, kind="fixed")
    np.testing.assert_allclose(np.isclose(beta, locs[:, 0], rtol=1e-12).mean(0), WEIGHTS[0], atol=0.08)


def test_affine_broadcasts_and_a_missing_value_spoils_its_row_alone():
    prior = jp.Affine(jp.StudentT(3, 1), [0.5, np.nan], 2.0)
    post = jp.posterior(3.0, 2.0, prior, kind="random")
    assert post.selected.tolist() == [True, False]
    exact = jp.posterior(3.0, 2.0, jp.StudentT(3, 2, 0.5), kind="random").mean()
    np.testing.assert_allclose(post.mean(), [exact, np.nan], rtol=1e-8)
    assert f"{exact:.4g}" in str(post)
    assert np.isfinite(jp.log_likelihood(3.0, prior))


def test_error_rates_use_their_own_weights_and_radius():
    cautious = np.array([0.8, 0.2, 0])
    prior = jp.NormalMixture(WEIGHTS, SCALES, LOCS, error_weights=cautious, null_radius=0.02)
    variance = SCALES**2 + SE[:, None] ** 2
    share = cautious * stats.norm.pdf(B[:, None], LOCS, variance**0.5)
    share /= share.sum(1, keepdims=True)
    mean, var = 0.4 + 0.25 / variance[:, 1] * (B - 0.4), 0.25 * SE**2 / variance[:, 1]
    post = jp.posterior(B, 0.0, prior, SE, kind="random")
    np.testing.assert_allclose(post.lfdr(), share[:, 0], rtol=1e-12)
    np.testing.assert_allclose(post.lfsr(), share[:, 0] + share[:, 1] * stats.norm.sf(abs(mean) / var**0.5))
    np.testing.assert_allclose(post.mean(), jp.posterior(B, 0.0, PLAIN, SE, kind="random").mean())
    fixed = jp.posterior(B, 0.0, prior, SE, kind="fixed")
    np.testing.assert_allclose([fixed.lfdr(), fixed.lfsr()], [post.lfdr(), post.lfsr()], rtol=1e-8)
    moved = jp.posterior(B, 0.0, jp.Affine(prior, [0.0, 0.0, -0.05], [1, 3, 5]), SE, kind="random")
    assert (moved.lfdr() > 0).tolist() == [True, False, True]


def test_the_false_sign_rate_uses_them_too():
    prior = jp.NormalMixture([1, 1], [0, 2], [1e-9, 0], error_weights=[9, 1], null_radius=0.1)
    main, cautious = jp.NormalMixture([1, 1], [0, 2]), jp.NormalMixture([9, 1], [0, 2])
    found, of_main, of_cautious = (jp.risk(2.0, each, kind="random") for each in (prior, main, cautious))
    assert (found.total, found.false_sign_rate) == pytest.approx((of_main.total, of_cautious.false_sign_rate))
    found, exact = (
        jp.tune(each, [1, 3], kind="random", max_false_sign_rate=0.1) for each in (prior, cautious)
    )
    assert found.threshold == pytest.approx(exact.threshold)


@pytest.mark.parametrize("prior", [POWERED, jp.Affine(jp.NormalMixture([1], [1], needs_se=True))])
def test_se_cannot_be_left_out(prior):
    for call in (
        lambda: jp.posterior(1, 2, prior, kind="random"),
        lambda: jp.risk(2, prior, kind="random"),
        lambda: jp.tune(prior, kind="random"),
        lambda: jp.simulate(jax.random.key(0), 1, 2, prior, kind="random"),
        lambda: jp.log_likelihood(1, prior),
        lambda: jp.joint_logpdf(1, 3, 2, prior, kind="random"),
        lambda: plot.posterior_mean(2, prior),
        lambda: plot.risk_curve(prior, kind="random"),
    ):
        with pytest.raises(ValueError, match="se must be given"):
            call()


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: jp.NormalMixture([1], [1], se_powers=1, units="z"), "se_powers"),
        (lambda: jp.NormalMixture([1, 1], [1, 2], error_weights=[1]), "error_weights"),
        (lambda: jp.NormalMixture([1], [1], null_radius=-1), "null_radius"),
        (lambda: jp.Affine(PLAIN, scale=[1, 0]), "scale"),
        (lambda: jp.Affine([1]), "prior"),
        (lambda: jp.posterior(B, 2, jp.Affine(PLAIN, [1, 2]), kind="random"), r"prior \(2,\)"),
    ],
)
def test_bad_parameters_are_named(call, named):
    with pytest.raises(ValueError, match=named):
        call()
