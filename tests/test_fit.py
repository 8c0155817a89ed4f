"""`fit` and `log_likelihood`, against closed forms, a general optimiser, quadrature and simulation."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fit_shortcuts import no_draws  # noqa: F401
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import jaxposi as jp
from bench.truth.conjugate import Conjugate
from jaxposi.inference.fitting import bins, weights

QUICK = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def draw(rows, seed=0, shares=(0.8, 0.15, 0.05), scales=(0, 1, 4)):
    random = np.random.default_rng(seed)
    se = np.exp(random.normal(0, 0.4, rows))
    beta = random.choice(scales, rows, p=shares) * random.normal(size=rows)
    return beta, beta + se * random.normal(size=rows), se


def spreads(prior, se):
    return np.hypot(1, prior.scales / (se[:, None] if prior.units == "effect" else np.ones((len(se), 1))))


def plain_log_likelihood(weights, spread, b, se, lower=0.0, upper=0.0, inside=False):
    lower, upper = (np.reshape(bound, (-1, 1)) / spread for bound in (lower, upper))
    chance = (
        special.ndtr(upper) - special.ndtr(lower) if inside else special.ndtr(lower) + special.ndtr(-upper)
    )
    density = stats.norm.pdf(b[:, None], scale=spread * se[:, None])
    return np.log(density @ weights / (chance @ weights)).sum()


def shift_in_se(first, second, b, se):
    return abs((Conjugate(first, b, se).mean() - Conjugate(second, b, se).mean()) / se).max()


@pytest.mark.parametrize("units", ["effect", "z"])
@pytest.mark.parametrize(
    "rule", [None, jp.Outside(-2.0, 2.0), jp.Above(1.0), jp.Outside(-3.0, 1.5), jp.Between(1.0, 5.0)]
)
def test_no_optimiser_finds_better_weights(rule, units):
    _, b, se = draw(600)
    if rule is not None:
        b, se = b[rule.contains(b / se)], se[rule.contains(b / se)]
    prior = jp.fit(b, se, rule, units, center=0)
    bounds = () if rule is None else (*rule.bounds(), rule.inside)

    def loss(logits):
        log_weights = special.log_softmax(logits)
        return (
            -plain_log_likelihood(np.exp(log_weights), spreads(prior, se), b, se, *bounds)
            - 2 * log_weights.mean()
        )

    rival = optimize.minimize(loss, np.zeros(len(prior.weights)), method="L-BFGS-B")
    assert prior.units == units and prior.scales[0] == 0 and prior.weights.sum() == pytest.approx(1)
    assert rival.fun - 0.01 < loss(np.log(prior.weights)) < rival.fun + 1e-7


@pytest.mark.parametrize("threshold", [None, 2.0])
def test_a_planted_prior_is_recovered(threshold):
    # The planted scales lie on the grid, which starts at 0.1 and rises by factors of √2.
    random, shares, scales = np.random.default_rng(0), [0.8, 0.15, 0.05], [0, 0.8, 3.2]
    z = random.normal(0, np.hypot(1, random.choice(scales, 1_000_000, p=shares)))
    prior = jp.fit(z[abs(z) >= (threshold or 0)], selection=threshold)
    assert shift_in_se(prior, jp.NormalMixture(shares, scales), np.linspace(2, 10, 50), np.ones(50)) < 0.06


@pytest.mark.parametrize("units", ["effect", "z"])
@pytest.mark.parametrize("cut", ["none", "one", "each"])
def test_binning_matches_the_unbinned_fit(cut, units, monkeypatch):
    _, b, se = draw(20_000 if cut == "none" else 250_000)
    thresholds = {
        "none": 0 * b,
        "one": 0 * b + 2,
        "each": np.random.default_rng(1).uniform(1.5, 5.5, len(b)),
    }[cut]
    kept = abs(b / se) >= thresholds
    b, se, thresholds = b[kept], se[kept], thresholds[kept]
    assert len(b) > 2 * bins._EXACT_ROWS
    binned = jp.fit(b, se, thresholds, units)
    monkeypatch.setattr(bins, "_EXACT_ROWS", 10**6)
    assert shift_in_se(binned, jp.fit(b, se, thresholds, units), b, se) < 0.005


@QUICK
@given(
    st.sampled_from([1, 2, 30, 300, 6000]),
    st.integers(0, 99),
    st.floats(-30, 30),
    st.sampled_from(["as drawn", "shifted", "hits", "positive"]),
)
def test_the_fit_ignores_units_order_signs_and_bad_rows(rows, seed, log_unit, change):
    _, b, se = draw(rows, seed)
    b = {"as drawn": b, "shifted": b + 9, "hits": b + np.copysign(2 * se, b), "positive": abs(b)}[change]
    unit = 10**log_unit
    plain = jp.fit(b, se)
    other = jp.fit([*(-b[::-1] * unit), np.nan, np.inf, 1, 1], [*(se[::-1] * unit), 1, 1, 0, -1])
    for for_errors in False, True:
        ours, theirs = Conjugate(plain, b, se, for_errors), Conjugate(other, -b * unit, se * unit, for_errors)
        np.testing.assert_allclose(-theirs.mean() / unit / se, ours.mean() / se, atol=1e-4)


@QUICK
@given(
    st.lists(st.tuples(st.floats(0, 1e9), st.floats(1e-9, 1e9)), min_size=1, max_size=20),
    st.sampled_from([0.0, 2.0, 5.45, 38.0]),
    st.sampled_from(["auto", "effect", "z"]),
    st.booleans(),
)
@example([(0.0, 1.0), (6428.0, 797846756.0)], 38.0, "auto", False)
def test_any_table_gives_a_prior_that_is_not_a_point_mass(rows, threshold, units, is_given):
    excess, se = np.transpose(rows)
    prior = jp.diagnose((threshold + excess) * se, se, threshold if is_given else "auto", units).prior
    assert prior.weights[prior.scales > 0].sum() > 0 and prior.weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("rows", [pytest.param(10, marks=pytest.mark.slow), 30, 300])
@pytest.mark.parametrize(
    ("shares", "scales"), [((0.95, 0.05), (0, 3)), ((0.9, 0.1), (0.2, 2)), ((1,), (1.5,))]
)
def test_intervals_of_selected_rows_cover_in_small_tables(rows, shares, scales):
    covered, seed = [], 0
    while len(covered) < (1000 if rows == 300 else 250):
        beta, b, se = draw(rows, seed := seed + 1, shares, scales)
        if (chosen := abs(b / se) > 1.96).any():
            covered += list(Conjugate(jp.fit(b, se), b[chosen], se[chosen]).covers(beta[chosen]))
    assert np.mean(covered) >= 0.9


def test_agreement_with_ashr():
    folder = Path(__file__).parent / "reference"
    rows, theirs = (
        np.genfromtxt(folder / f"ashr_{name}.csv", delimiter=",", names=True) for name in ("rows", "prior")
    )
    b, se, prior = rows["b"], rows["se"], jp.NormalMixture(theirs["weight"], theirs["scale"])
    post = jp.posterior(b, 0, prior, se, kind="random")
    for name, ours in {
        "mean": post.mean(),
        "sd": post.std(),
        "lfsr": post.lfsr(),
        "lfdr": post.lfdr(),
    }.items():
        np.testing.assert_allclose(ours, rows[name], atol=1e-7, rtol=0)
    assert jp.log_likelihood(b, prior, se) == pytest.approx(-3107.93475796, abs=1e-6)
    fitted = jp.fit(b, se, None, "effect", 0)
    assert plain_log_likelihood(fitted.weights, spreads(fitted, se), b, se) > -3107.93475796 - 3


def test_rounded_hits_are_not_taken_for_nulls():
    random = np.random.default_rng(0)
    z = random.normal(0, np.hypot(1, 1.5), 300_000)
    z = z[abs(z) > 5.45] * (1 + 0.08 * random.normal(size=(abs(z) > 5.45).sum()))
    assert Conjugate(jp.fit(z, selection=5.45), [5.5], 1.0).mean() == pytest.approx(
        5.5 * 2.25 / 3.25, abs=0.5
    )


def test_jax_arrays_are_binned_on_their_device(monkeypatch):
    monkeypatch.setattr(bins, "_DEVICE_CHUNK", 8000)
    b, se = (values.astype(np.float32) for values in draw(20_000)[1:])
    on_device = jnp.asarray(b), jnp.asarray(se)
    with jax.transfer_guard("disallow"):
        prior = jp.fit(*on_device, units="effect")
    assert shift_in_se(prior, jp.fit(b, se, units="effect"), b, se) < 0.002
    np.testing.assert_array_equal(jp.fit(jnp.asarray(b[:50])).weights, jp.fit(b[:50]).weights)


SHARDED = """
import jax, numpy as np, jaxposi as jp
from jax.sharding import NamedSharding, PartitionSpec as P
from jaxposi.inference.fitting.bins import Bins
b = 3 * np.random.default_rng(0).standard_t(3, 40_000)
mesh = jax.make_mesh((2, 2), ("rows", "copies"))
sharded = jax.device_put(b, NamedSharding(mesh, P("rows")))
for se in (np.linspace(1, 2, len(b), dtype="float32"), jax.numpy.linspace(1, 2, len(b))):
    collected = Bins()
    collected.add(sharded, se)
    assert collected.observed().rows == len(b)
priors = jp.fit(sharded, se), jp.fit(b, np.asarray(se))
ours, theirs = (jp.posterior(b[:9], 0, prior, 1.5, kind="random").mean() for prior in priors)
np.testing.assert_allclose(ours, theirs, atol=5e-3)
"""


@pytest.mark.slow
def test_sharded_rows_are_each_counted_once():
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, check=True)


def test_what_cannot_be_fitted_is_refused(monkeypatch):
    _, b, se = draw(100)
    for complaint, call in {
        "no row": lambda: jp.fit([]),
        "positive se": lambda: jp.fit([1.0], se=0),
        "units": lambda: jp.fit(b, units="t"),
        "family": lambda: jp.fit(b, family="t"),
        "center": lambda: jp.fit(b, center="mean"),
        "selection must be 'auto'": lambda: jp.fit(b, selection="hits"),
        "has shape": lambda: jp.fit(b, covariates=b[:5]),
        "cannot be z": lambda: jp.fit(b, units="z", family="normal"),
        "Steps gives it no chance": lambda: jp.fit(b, se, jp.Steps([0.0], [0, 1])),
        "broadcast": lambda: jp.fit(b, se[:3]),
        "far from passing": lambda: jp.fit(b, se, 2.0),
        "under jit": lambda: jax.jit(jp.fit)(b),
        "proper": lambda: jp.log_likelihood(b, jp.Flat()),
    }.items():
        with pytest.raises(ValueError, match=complaint):
            call()
    monkeypatch.setattr(weights, "_MOST_STEPS", 1)
    with pytest.raises(RuntimeError, match="did not converge"):
        jp.fit(b, se)


def test_log_likelihood_of_a_normal_mixture():
    _, b, se = draw(200)
    prior = jp.NormalMixture([0.7, 0.3], [0, 2])
    assert jp.log_likelihood([*b, np.nan], prior, [*se, 1]) == pytest.approx(
        plain_log_likelihood(prior.weights, spreads(prior, se), b, se), rel=1e-12
    )
    assert jp.log_likelihood(b, prior, se, 2.0) == -np.inf
    b, se = b[abs(b / se) > 1.8], se[abs(b / se) > 1.8]
    bound = np.minimum(2, abs(b / se))
    assert jp.log_likelihood(b, prior, se, 2.0) == pytest.approx(
        plain_log_likelihood(prior.weights, spreads(prior, se), b, se, -bound, bound), rel=1e-12
    )


def test_log_likelihood_of_an_unnormalised_prior_in_z_units():
    def averaged(function):
        return integrate.quad(lambda t: function(t) * stats.logistic.pdf(t), -40, 40)[0]

    prior = jp.CustomPrior(lambda t: 3 - 2 * jnp.logaddexp(t / 2, -t / 2), units="z")
    density, chance = averaged(lambda t: stats.norm.pdf(3 - t)) / 2, averaged(lambda t: special.ndtr(t - 1))
    assert jp.log_likelihood(6.0, prior, 2.0, jp.Above(1.0)) == pytest.approx(
        np.log(density / chance), abs=1e-7
    )


def test_the_gradient_of_log_likelihood_skips_bad_rows():
    b = np.array([2.5, -4.0, np.nan])

    def expected(scale):
        return plain_log_likelihood(np.array([0.5, 0.5]), np.hypot(1, [[0, scale]]), b[:2], np.ones(2), -2, 2)

    slope = jax.grad(lambda scale: jp.log_likelihood(b, jp.NormalMixture([1, 1], [0, scale]), selection=2.0))(
        1.5
    )
    assert slope == pytest.approx((expected(1.5001) - expected(1.4999)) / 2e-4, rel=1e-4)
