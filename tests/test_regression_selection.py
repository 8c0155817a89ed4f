"""Selection events, their simulated probability, and the chains' diagnostics."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.special import log_ndtr, logsumexp
from sklearn.linear_model import LassoLars

import jaxposi as jp
from jaxposi.inference.regression.mcmc.constraints import standardise
from jaxposi.inference.regression.mcmc.diagnostics import chain_diagnostics
from jaxposi.inference.regression.mcmc.expectation_propagation import approximate_log_probability
from jaxposi.inference.regression.mcmc.ghk import simulate_ratio
from jaxposi.numerics.precision import eager_float64


def random_problem(seed, rows, columns):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) * rng.uniform(0.3, 3, columns)
    lengths = np.linalg.norm(X, axis=0)
    return rng, X / lengths, lengths, X[:, 0] + rng.normal(size=rows)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(5, 30), st.integers(1, 40), st.floats(0.5, 30))
def test_lasso_agrees_with_scikit_learn(seed, rows, columns, penalty):
    _, X, lengths, y = random_problem(seed, rows, columns)
    expected = LassoLars(penalty / rows, fit_intercept=False).fit(X * lengths, y).coef_
    np.testing.assert_array_equal(jp.Lasso(penalty).signs(X, lengths, y), np.sign(expected.round(12)))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([jp.Screen(1.5), jp.Lasso(5), jp.Lasso(1, standardize=True)]))
def test_an_event_holds_exactly_when_the_report_is_the_same(seed, rule):
    rng, X, lengths, y = random_problem(seed, 12, 5)
    signs = rule.signs(X, lengths, y)
    contrasts, lower, upper = rule.event(X.T @ X, lengths, signs)
    report = np.abs if isinstance(rule, jp.Screen) else np.asarray
    for other in y + rng.normal(size=(30, 12)) * np.linspace(0, 3, 30)[:, None]:
        u = contrasts @ X.T @ other
        holds = (((u <= lower) | (u >= upper)) == (signs != 0)).all()
        assert holds == (report(rule.signs(X, lengths, other)) == report(signs)).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 5))
def test_stepwise_is_greedy_and_its_cone_holds_the_same_paths(seed, steps):
    rng, X, lengths, y = random_problem(seed, 12, 5)
    rule, path = jp.Stepwise(steps), []
    signs = rule.signs(X, lengths, y)
    for _ in range(steps):
        path.append(min(set(range(5)) - set(path), key=lambda j: np.linalg.lstsq(X[:, [*path, j]], y)[1][0]))
    assert np.abs(signs[path]).tolist() == list(range(1, steps + 1))
    contrasts, faces = rule.event(X.T @ X, lengths, signs)
    for other in y + rng.normal(size=(30, 12)) * np.linspace(0, 2, 30)[:, None]:
        assert (faces @ contrasts @ X.T @ other >= 0).all() == (rule.signs(X, lengths, other) == signs).all()


def test_simulated_probability_of_a_cone_matches_a_count():
    rng, X, lengths, y = random_problem(1, 12, 6)
    y = y + X[:, :3] @ [9, -7, 4]
    rule, gram = jp.Stepwise(4), X.T @ X
    signs = rule.signs(X, lengths, y)
    cone, beta = rule.event(gram, lengths, signs), 0.7 * np.linalg.lstsq(X, y)[0]
    scores = (X @ beta + rng.normal(size=(400_000, 12))) @ X
    count = (scores @ (cone.faces @ cone.contrasts).T >= 0).all(1).sum()
    event = standardise(cone, gram, y @ X, signs != 0, 1.0)
    assert len(event.lower) < len(cone.faces)
    centre = event.loadings @ beta - event.observed
    with eager_float64():
        approximation = np.exp(approximate_log_probability(event, centre, 1.0)[0])
        ratios, _ = simulate_ratio(rng, event, np.tile(centre, (400, 1)), np.ones(400))
    assert count > 1000
    assert 400_000 * approximation * ratios.mean() == pytest.approx(count, abs=4 * count**0.5)


@pytest.mark.parametrize(
    "means",
    [[0, 0, 0, 0, 0, 0], [3, 2, -1, 0, 1, 1], [0.3, -0.2, 0, 2, -2, 1], [9, 4, 5, 25, 12, -8]],
    ids=["every sign", "typical", "mixed", "far outside"],
)
def test_simulated_probability_matches_a_one_factor_integral(means):
    """With equal correlations the statistics are independent given one common factor."""
    rho, cut, means = 0.6, 2.0, np.array(means, float)
    gram, scores = rho + (1 - rho) * np.eye(6), np.array([3, 2.5, 2.2, 1.9, 1, 0])
    selected = scores > cut
    factor = np.linspace(-40, 40, 16001)[:, None]
    distance, bound = np.abs(means + rho**0.5 * factor) / (1 - rho) ** 0.5, cut / (1 - rho) ** 0.5
    far, near = log_ndtr(-bound - distance), log_ndtr(bound - distance)
    each = np.where(
        selected, np.logaddexp(far, log_ndtr(distance - bound)), near + np.log1p(-np.exp(far - near))
    )
    expected = logsumexp(each.sum(1) - factor[:, 0] ** 2 / 2) + np.log(0.005 / np.sqrt(2 * np.pi))

    event = standardise(jp.Screen(cut).event(gram, np.ones(6), selected), gram, scores, selected, 1.0)
    centre = event.loadings @ np.linalg.solve(gram, means) - event.observed
    with eager_float64():
        approximation = float(approximate_log_probability(event, centre, 1.0)[0])
        key, centres = np.random.default_rng(0), np.tile(centre, (400, 1))
        ratios, variances = np.asarray(simulate_ratio(key, event, centres, np.ones(400)))
    error = np.sqrt(variances.mean() / 400) / ratios.mean()
    assert error < 0.02
    assert approximation + np.log(ratios.mean()) == pytest.approx(expected, abs=4 * error + 1e-6)
    assert np.sqrt(variances.mean()) >= 0.8 * ratios.std()


@eager_float64()
def test_diagnostics_on_chains_of_known_quality():
    rng = np.random.default_rng(0)
    chains, equal = lfilter([1], [1, -0.6], rng.normal(size=(2000, 16, 1)), axis=0), np.ones((2000, 16))
    report = chain_diagnostics(chains, equal, 0.0)
    assert report.ess == pytest.approx(32_000 * 0.4 / 1.6, rel=0.1)
    assert report.mcse == pytest.approx(1 / 0.4 / np.sqrt(32_000), rel=0.1)
    assert report.r_hat < 1.003
    for spoiled in chains + (np.arange(16) < 2)[:, None], chains * np.where(np.arange(16) < 4, 3, 1)[:, None]:
        assert chain_diagnostics(spoiled, equal, 0.0).r_hat > 1.02
    assert chain_diagnostics(chains, np.exp(5 * chains[..., 0]), 0.0).ess < 100
