"""Large inputs are interpolated. A row's answer must not depend on that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import prior_named
from scipy.special import ndtr, softmax

import jaxposi as jp
from jaxposi.inference.posteriors.bulk import moments
from jaxposi.numerics.rows import host, tiles
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.mapping import map_rows

N = 2**18 + 77
RNG = np.random.default_rng(0)
CUTS, SE = RNG.uniform(0, 8, N), np.exp(RNG.normal(0, 0.7, N))
Z = np.where(
    RNG.random(N) < 0.02, RNG.uniform(-40, 40, N), (CUTS + RNG.exponential(1.5, N)) * RNG.choice([-1, 1], N)
)
Z[::1000], Z[1::1000] = np.nan, CUTS[1::1000]
SOME = np.concatenate([np.arange(200), N - 1 - np.arange(200), RNG.integers(N, size=2600)])


@pytest.fixture
def coverage(monkeypatch):
    """The share of rows that interpolants answered, so that no test passes by falling back."""
    shares, original = [], host._from_interpolant

    def counting(*arguments):
        results, missing = original(*arguments)
        shares.append(1 - np.mean(np.asarray(missing)))
        return results, missing

    def counting_on_shared_nodes(*arguments, original=moments._look_up_in_tiles):
        mean, var = original(*arguments)
        shares.extend([1 - np.isnan(mean).mean()] * (len(mean) // 2**15))
        return mean, var

    monkeypatch.setattr(host, "_is_worth_compiling", lambda job, rows, shared, size: size > 10_000)
    monkeypatch.setattr(host, "_from_interpolant", counting)
    monkeypatch.setattr(moments, "_look_up_in_tiles", counting_on_shared_nodes)
    return lambda: np.median(shares)


def assert_same_moments(whole, alone, se=1.0, tolerance=1e-7):
    scale = np.fmax(se, np.sqrt(alone[1]))
    np.testing.assert_allclose(whole[0] / scale, alone[0] / scale, atol=tolerance, rtol=0)
    np.testing.assert_allclose(np.sqrt(whole[1]) / scale, np.sqrt(alone[1]) / scale, atol=tolerance, rtol=0)


def compare(b, cuts, prior, se, kind="fixed"):
    whole = jp.posterior(b, cuts, prior, se, kind=kind).moments()
    b, cuts, se = (column.ravel()[SOME] for column in np.broadcast_arrays(b, cuts, se))
    assert_same_moments(
        [part.ravel()[SOME] for part in whole], jp.posterior(b, cuts, prior, se, kind=kind).moments(), se
    )


@pytest.mark.parametrize("name", ["sparse", "spike", "shifted", "narrow"])
def test_a_threshold_per_row(name, coverage):
    compare(0.5 * Z, CUTS, prior_named(name), 0.5)
    assert coverage() > 0.9


@pytest.mark.slow
def test_a_sweep_with_unselected_pairs_under_a_very_wide_prior(coverage):
    compare(
        np.linspace(-8, 8, 701)[:, None],
        np.linspace(0, 6, 401),
        jp.NormalMixture([0.9, 0.1], [1e-3, 1e3]),
        1.0,
    )
    assert coverage() > 0.5


def test_a_standard_error_per_row(coverage):
    compare(Z * SE, 2.0, prior_named("sparse"), SE)
    assert coverage() > 0.9


@pytest.mark.slow
def test_everything_per_row(coverage):
    se, cuts = SE**0.1, 2 + CUTS / 8
    compare((cuts + abs(Z) / 8) * se, cuts, prior_named("sparse"), se)
    assert coverage() > 0.8


@pytest.mark.slow
def test_intervals_and_sign_rates_beside_a_point_mass(coverage):
    prior = jp.NormalMixture([8, *[1] * 7], [0, *np.geomspace(0.2, 5, 7)])
    b, se = np.resize(Z * SE, 2**19), np.resize(SE, 2**19)
    whole, alone = (
        jp.posterior(b[rows], 2.0, prior, se[rows], kind="random") for rows in (slice(None), SOME)
    )
    np.testing.assert_allclose(
        np.array(whole.interval())[:, SOME] / SE[SOME], alone.interval() / SE[SOME], atol=1e-6, rtol=0
    )
    np.testing.assert_allclose(whole.lfsr()[SOME], alone.lfsr(), rtol=1e-6, atol=np.finfo(float).tiny)
    assert coverage() > 0.7


@pytest.mark.slow
def test_many_quantiles_of_one_posterior(coverage):
    post, levels = jp.posterior(-2.7, 2.0, prior_named("sparse"), kind="fixed"), RNG.random(N)
    np.testing.assert_allclose(post.ppf(levels)[SOME[:200]], post.ppf(levels[SOME[:200]]), atol=1e-6, rtol=0)
    assert coverage() > 0.99


@pytest.mark.slow
def test_risk_over_many_thresholds(coverage):
    cuts = np.linspace(0, 8, 12001)
    whole, alone = (
        jp.risk(jp.Between(-1, some), prior_named("sparse"), kind="random") for some in (cuts, cuts[::800])
    )
    for interpolated, direct in zip(jax.tree.leaves(whole), jax.tree.leaves(alone), strict=True):
        np.testing.assert_allclose(interpolated[::800], direct, rtol=1e-7)
    assert coverage() > 0.9


@pytest.mark.slow
def test_jit_and_grad_interpolate_too_in_float32(monkeypatch):
    built, original = [], tiles.build_interpolant
    monkeypatch.setattr(
        tiles, "build_interpolant", lambda *arguments: built.append(1) or original(*arguments)
    )
    z, cuts, prior = np.float32(Z), np.float32(CUTS), prior_named("sparse")

    def total(z):
        mean, var = jp.posterior(z, cuts, prior, kind="fixed").moments()
        return jnp.nansum(mean), (mean, var)

    slope, found = jax.jit(jax.grad(total, has_aux=True))(z)
    exact = jp.posterior(z[SOME], cuts[SOME], prior, kind="fixed").moments()
    assert built
    assert_same_moments([np.asarray(part)[SOME] for part in found], exact, tolerance=1e-4)
    np.testing.assert_allclose(np.asarray(slope)[SOME], np.nan_to_num(exact[1]), atol=1e-3)


@pytest.mark.slow
def test_a_large_gradient_in_the_prior_stores_no_partials():
    some, copies = Z[:4099], 256
    b, scales = np.tile(some, copies), np.geomspace(0.5, 12, 16)
    direction = RNG.normal(size=16) * scales

    def total(scales):
        return jp.log_likelihood(b, jp.NormalMixture(np.ones(16), scales))

    def exact_slope(scales):
        variances, square = 1 + scales**2, some[np.isfinite(some), None] ** 2
        shares = softmax(-(square / variances + np.log(variances)) / 2, 1)
        return copies * (shares * (square / variances - 1)).sum(0) * scales / variances

    with jax.enable_x64(True):
        program = jax.jit(jax.grad(total)).lower(scales).compile()
        slope = program(scales)
        bend = jax.jit(lambda scales: jax.jvp(jax.grad(total), (scales,), (direction,))[1])(scales)
    assert program.memory_analysis().temp_size_in_bytes < b.nbytes * len(scales) / 2
    np.testing.assert_allclose(slope, exact_slope(scales), rtol=1e-5)
    ahead, behind = (exact_slope(scales + step * direction) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(bend, (ahead - behind) / 2e-5, rtol=1e-4)


@pytest.mark.parametrize("as_array", [np.asarray, jnp.asarray])
def test_tiles_cover_any_broadcast(as_array):
    beta, se, cuts = (
        RNG.normal(size=(7, 1, 131)),
        RNG.uniform(1, 2, (53, 1)),
        RNG.uniform(0, 3, (131, 53, 7)).T,
    )
    chance = jp.selection_probability(as_array(beta), cuts, se)
    np.testing.assert_allclose(chance, ndtr(beta / se - cuts) + ndtr(-beta / se - cuts), rtol=1e-5)


class Product(RowJob):
    """In bulk it gives minus the product, so a result's sign shows which way it came."""

    def core(self, rows, shared):
        return rows[0] * rows[1]

    def in_bulk(self, rows, shared):
        return -rows[0] * rows[1], rows[0] * rows[1] > shared

    def fanout(self, shared):
        return 512


def test_the_core_works_out_just_the_rows_that_bulk_leaves():
    x, y, limits = np.arange(1.0, 38)[:, None], np.arange(1.0, 6), np.array([0.0, 60, 184, 200])
    expected = np.where(x * y > limits[:, None, None], x * y, -x * y)
    np.testing.assert_array_equal([map_rows(Product(), (x, y), limit) for limit in limits], expected)
    np.testing.assert_array_equal(
        jax.vmap(lambda limit: map_rows(Product(), (x, y), limit))(limits), expected
    )
