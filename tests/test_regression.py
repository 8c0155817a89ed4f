"""Regression posteriors, against quadrature and closed forms.

Nearly all designs have two columns and a prior of two components, so that few samplers are compiled.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_ndtr, ndtr

import jaxposi as jp
from bench.regression_pairs import pair_posterior
from bench.truth.regression_models import (
    REFERENCE,
    SPARSE,
    UNIT,
    autoregressive,
    coverage_hits,
    fit_pair,
    with_gram,
)

SPIKE = jp.NormalMixture([0.8, 0.2], [0.0, 3.0])


def assert_within_error(fit, means, stds):
    assert (np.abs(fit.mean() - means) < 4 * fit.diagnostics.mcse).all()
    np.testing.assert_allclose(fit.std(), stds, rtol=0.06)


@pytest.mark.parametrize(("prior", "kind", "rule", "rho", "scores", "means", "stds"), REFERENCE)
def test_matches_the_reference(prior, kind, rule, rho, scores, means, stds):
    """The fixed kind runs short chains here; the bench regression_pairs runs all at the defaults."""
    fit = fit_pair(rho, scores, rule(2), prior, kind, ess=4000 if kind == "fixed" else None)
    assert fit.model.tolist() == list(range(len(means)))
    assert_within_error(fit, means, stds)
    if kind == "random":
        np.testing.assert_allclose([fit.mean(), fit.std()], [means, stds], atol=0.03)
    assert (fit.diagnostics.simulator_error > 0) == (kind == "fixed")


def test_stepwise_matches_quadrature():
    """One step keeps the first column when the sum and the difference of the scores are positive.

    Those two are independent, so the probability is a product.
    """
    rho, scores = 0.6, np.array([2.9, 2.2])
    fit = fit_pair(rho, scores, jp.Stepwise(1), SPARSE, "fixed", ess=2000)
    grid = np.linspace(-10, 10, 401)
    mass = 0.9 * stats.norm.pdf(grid, 0, 0.2) + 0.1 * stats.norm.pdf(grid, 0, 2)
    a, b = np.meshgrid(grid, grid)
    selection = log_ndtr((a + b) * np.sqrt((1 + rho) / 2)) + log_ndtr((a - b) * np.sqrt((1 - rho) / 2))
    density = np.outer(mass, mass) * np.exp(
        a * scores[0] + b * scores[1] - (a**2 + b**2) / 2 - rho * a * b - selection
    )
    mean = np.average(a + rho * b, weights=density)
    assert_within_error(fit, mean, np.sqrt(np.average((a + rho * b - mean) ** 2, weights=density)))


@pytest.mark.parametrize("kind", ["random", pytest.param("fixed", marks=pytest.mark.slow)])
def test_a_student_prior_matches_quadrature(kind):
    problem = 0.6, (4, 2.6), jp.Screen(2)
    fit = fit_pair(*problem, jp.StudentT(3, 0.7), kind, ess=2000)
    assert_within_error(fit, *pair_posterior(*problem, stats.t(3, scale=0.7).pdf, kind))


def test_unknown_sigma_a_point_mass_and_z_units_match_quadrature():
    rng, rho, cut, rows = np.random.default_rng(0), 0.7, 2.0, 9
    X = np.linalg.qr(rng.normal(size=(rows, 2)))[0] @ with_gram([[1, rho], [rho, 1]])
    noise = rng.normal(size=rows)
    y = noise - X @ np.linalg.lstsq(X, noise)[0] + X @ np.linalg.solve(X.T @ X, [3.4, 1.6])
    prior = jp.NormalMixture([0.6, 0.4], [0.0, 1.5], units="z")
    fit = jp.regression(X * [10, 0.1], y, jp.Screen(cut), prior, kind="fixed", fit_intercept=False, ess=5000)

    grid = np.linspace(-8, 8, 65)
    mass = 0.4 * stats.norm.pdf(grid, 0, 1.5) * 0.25 + 0.6 * (grid == 0)
    z0, z1, sigma = np.meshgrid(grid, grid, np.geomspace(0.3, 6, 50), indexing="ij")
    nodes, weights = np.polynomial.legendre.leggauss(40)
    second = cut / sigma[..., None] * nodes - (z1 + rho * z0)[..., None]
    first, bound = (z0 + rho * z1)[..., None] + rho * second, cut / sigma[..., None]
    passes = ndtr((first - bound) / np.sqrt(1 - rho**2)) + ndtr((-first - bound) / np.sqrt(1 - rho**2))
    selection = stats.norm.pdf(second) * passes @ weights * cut / sigma
    squares = y @ y / sigma**2 - 2 * (3.4 * z0 + 1.6 * z1) / sigma + z0**2 + z1**2 + 2 * rho * z0 * z1
    density = np.outer(mass, mass)[..., None] * sigma**-rows * np.exp(-squares / 2) / selection
    target = sigma * (z0 + rho * z1) / 10
    mean = np.average(target, weights=density)
    assert_within_error(fit, mean, np.sqrt(np.average((target - mean) ** 2, weights=density)))
    assert fit.sigma == pytest.approx(np.average(sigma, weights=density), rel=0.02)
    at_zero = fit.posterior.weights @ (fit.posterior.values[:, 0] == 0)
    assert at_zero == pytest.approx(density[32, 32].sum() / density.sum(), abs=0.02)


def test_flat_prior_with_a_near_miss_matches_the_one_dimensional_posterior():
    """The lasso's conditions on the kept and the dropped column are independent."""
    fit = fit_pair(0.6, (2.3, 0.6 * 0.3 + 1.99), jp.Lasso(2), jp.Flat(), "fixed", ess=1000)
    assert fit.model.tolist() == [0]
    exact = jp.posterior(2.3, jp.Above(2.0), jp.Flat(), kind="fixed")
    assert abs(fit.mean() - exact.mean()) < 4 * fit.diagnostics.mcse
    np.testing.assert_allclose(exact.cdf(np.ravel(fit.interval(0.8))), [0.1, 0.9], atol=0.03)


def test_point_masses_on_nearly_collinear_columns():
    """Either column explains the data, so the posterior has two separate modes."""
    gram, scores = np.array([[1, 0.995], [0.995, 1]]), np.array([10.0, 9.95])
    fit = fit_pair(0.995, scores, jp.Screen(2), SPIKE, "random")
    odds, means, squares = [], [], []
    for scales in 3.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]]):
        marginal = gram + gram * scales**2 @ gram
        odds.append(np.prod(np.where(scales, 0.2, 0.8)) * stats.multivariate_normal.pdf(scores, cov=marginal))
        gain = np.linalg.solve(marginal, gram * scales**2).T
        means.append(gain @ scores)
        squares.append(means[-1] ** 2 + scales**2 * (1 - np.diag(gain @ gram)))
    mean = np.average(means, 0, odds)
    assert_within_error(fit, mean, np.sqrt(np.average(squares, 0, odds) - mean**2))


def test_more_columns_than_rows_with_fitted_means():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(8, 20)) + 5
    y = X[:, :2] @ [2, -2] + rng.normal(size=8)
    fit = jp.regression(X, y, jp.Lasso(6), jp.NormalMixture([1], [1]), kind="random", sigma=0.5)
    centred = X - X.mean(0)
    covariance = np.linalg.inv(centred.T @ centred / 0.25 + np.eye(20))
    to_target = np.linalg.pinv(centred[:, fit.model]) @ centred
    mean, covariance = to_target @ covariance @ centred.T @ y / 0.25, to_target @ covariance @ to_target.T
    assert_within_error(fit, mean, np.sqrt(np.diag(covariance)))
    rows = centred[:, fit.model]
    fitted, spread = y.mean() + rows @ mean, np.sqrt(np.diag(rows @ covariance @ rows.T) + 0.25 / 8)
    np.testing.assert_allclose([fit.fitted_mean(X), fit.fitted_std()], [fitted, spread], atol=0.04)
    np.testing.assert_allclose(
        fit.fitted_interval(), [fitted - 1.96 * spread, fitted + 1.96 * spread], atol=0.08
    )
    np.testing.assert_allclose(fit.intercept() + X[:, fit.model] @ fit.mean(), fit.fitted_mean())
    with pytest.raises(ValueError, match="kind='random'"):
        jp.regression(X, y, jp.Lasso(6), UNIT, kind="fixed", sigma=0.5)
    with pytest.raises(ValueError, match="sigma must be given"):
        jp.regression(X, y, jp.Lasso(6), UNIT, kind="random")


@pytest.mark.parametrize("rule", [jp.Screen(2), jp.Lasso(2)])
def test_orthogonal_designs_are_exact_and_the_sampler_agrees(rule):
    exact = fit_pair(0.0, (-2.6, 3.5), rule, SPARSE, "fixed")
    assert exact.diagnostics is None
    bounds = 2.0 if isinstance(rule, jp.Screen) else jp.Outside([-2, -np.inf], [np.inf, 2])
    np.testing.assert_allclose(exact.mean(), jp.posterior([-2.6, 3.5], bounds, SPARSE, kind="fixed").mean())
    sampled = fit_pair(1e-4, (-2.6, 3.5), rule, SPARSE, "fixed", ess=4000)
    assert (np.abs(sampled.mean() - exact.mean()) < 4 * sampled.diagnostics.mcse).all()


def test_fitted_means_of_an_exact_posterior():
    fit = fit_pair(0.0, (-2.6, 3.5), jp.Screen(2), SPARSE, "fixed")
    np.testing.assert_allclose([fit.fitted_mean(), fit.fitted_std()], [fit.mean(), fit.std()])
    np.testing.assert_allclose(
        fit.posterior.cdf(np.array(fit.fitted_interval())).T, [[0.025, 0.975]] * 2, atol=0.007
    )
    assert "Exact" in repr(fit)


@pytest.mark.parametrize("kind", ["fixed", "random"])
def test_intervals_cover_under_their_own_kind(kind):
    rng, gram = np.random.default_rng(2), autoregressive(2, 0.6)
    hits = coverage_hits(rng, gram, jp.Screen(2.0), np.array([1, 1]), SPARSE, kind, 40, ess=100)
    adjusted, naive = np.concatenate(hits, axis=1).mean(1)
    assert adjusted > max(0.87, naive)


def test_an_unconverged_run_is_an_error():
    with pytest.raises(jp.ConvergenceError, match=r"R-hat .* max_draws"):
        fit_pair(0.6, (4, 2.3), jp.Screen(2), SPARSE, "fixed", max_draws=100)


@pytest.fixture
def frame():
    rng = np.random.default_rng(3)
    X = pd.DataFrame({"<b>dose</b>": rng.normal(size=30), "site": 0.1, "age": rng.normal(size=30)})
    return X, X.iloc[:, 0] + rng.normal(size=30)


def test_data_frames_keep_their_names_in_every_report(frame):
    X, y = frame
    fit = jp.regression(X, y, jp.Screen(0), SPARSE, kind="random", ess=500, key=jax.random.key(1))
    assert (fit.model.tolist(), fit.names) == ([0, 2], ("<b>dose</b>", "age"))
    summary = fit.summary()
    table = summary.to_frame()
    line = stats.linregress(X["age"] - np.polyval(np.polyfit(X.iloc[:, 0], X["age"], 1), X.iloc[:, 0]), y)
    assert table.loc["age", "estimate"] == pytest.approx(line.slope)
    np.testing.assert_allclose((table.naive_upper - table.estimate) / table.se, stats.t.ppf(0.975, 27))
    assert (table.posi_lower < table.naive_lower).all()
    np.testing.assert_array_equal(fit.to_frame().post_mean, fit.mean())
    assert all(word in repr(summary) for word in ("naive", "adjusted", "PoSI", "R-hat", "<b>dose</b>"))
    assert "<b>" not in summary._repr_html_() + fit._repr_html_()
    np.testing.assert_allclose(fit.fitted_mean(X[["age", "<b>dose</b>"]]), fit.fitted_mean())


def test_jax_input_gives_jax_output_and_a_tracer_is_refused(frame):
    X, y = (jnp.asarray(part.to_numpy()) for part in frame)

    def mean(y):
        return jp.regression(X, y, jp.Screen(0), SPARSE, kind="random", ess=500).mean()

    assert mean(y).dtype == jnp.float32
    with pytest.raises(ValueError, match="eager"):
        jax.jit(mean)(y)


def test_an_empty_model(frame):
    fit = jp.regression(frame[0], frame[1].to_frame(), jp.Screen(100), SPARSE, kind="fixed")
    assert fit.model.shape == fit.mean().shape == fit.interval()[0].shape == (0,)
    assert "No column was selected" in repr(fit.summary())
    assert fit.summary().to_frame().empty
    np.testing.assert_allclose(fit.fitted_mean(), frame[1].mean())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": X.assign(age=X.age.where(X.index != 4))}, "NaN.*'age' .1, the first in row 4"),
        (lambda X, y: {"X": X.assign(site=["north", 1.5] * 15)}, "'site' must hold either"),
        (lambda X, y: {"X": X.assign(months=12 * X.age)}, "selected columns 'age', 'months' are collinear"),
        (
            lambda X, y: {"X": X.assign(months=X.age), "selection": jp.Screen(3)},
            "'age', 'months' are collinear",
        ),
        (lambda X, y: {"X": X[["site"]]}, "not constant"),
        (lambda X, y: {"y": y[:5]}, "30 rows"),
        (lambda X, y: {"y": X.age}, "fits y exactly"),
        (lambda X, y: {"sigma": -1}, "sigma"),
        (lambda X, y: {"selection": 2.0}, "Screen"),
        (lambda X, y: {"selection": jp.Lasso(0)}, "penalty"),
        (lambda X, y: {"selection": jp.Screen(-1)}, "threshold"),
        (lambda X, y: {"selection": jp.Lasso("best")}, "'cv'"),
        (lambda X, y: {"selection": jp.Stepwise(0)}, "steps"),
        (lambda X, y: {"selection": jp.Stepwise(3)}, "only 2 independent"),
        (lambda X, y: {"selection": jp.Stepwise()}, "cannot condition.*kind='random'"),
        (lambda X, y: {"selection": jp.Lasso("cv")}, "cannot condition.*kind='random'"),
        (lambda X, y: {"selection": jp.Columns([0])}, "cannot condition.*kind='random'"),
        (lambda X, y: {"selection": jp.Columns([0.5])}, "indices or names"),
        (lambda X, y: {"selection": jp.Columns(["sex", 3]), "kind": "random"}, "no column 'sex', 3"),
        (lambda X, y: {"selection": jp.Columns("site"), "kind": "random"}, "'site' are constant"),
        (lambda X, y: {"prior": None, "kind": "both"}, "kind must be"),
        (lambda X, y: {"X": X * np.nan, "sigma": 0, "ess": 1}, "(?s)3 things.*dose.*site.*age.*sigma.*ess"),
        (
            lambda X, y: {"X": np.eye(30), "selection": jp.Stepwise()},
            "(?s)3 things.*cannot condition.*more rows than columns.*sigma must be given",
        ),
        (lambda X, y: {"prior": jp.Flat(), "kind": "random"}, "flat"),
        (lambda X, y: {"X": X[:7], "y": y[:7], "prior": jp.Flat()}, "more rows"),
    ],
)
def test_bad_input_is_named(frame, change, message):
    arguments = {"X": frame[0], "y": frame[1], "selection": jp.Screen(0), "prior": SPARSE, "kind": "fixed"}
    with pytest.raises(ValueError, match=message):
        jp.regression(**arguments | change(*frame))
