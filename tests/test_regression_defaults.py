"""Regression with no prior, on models chosen in any way and on data frames as they come."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import gammaln, softmax
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import jaxposi as jp
from bench.truth.regression_models import coverage, covered, fit_pair, simulate_regression, submodel_target
from jaxposi.frequentist import conditional_interval
from jaxposi.inference.regression.mcmc import learned_prior, random_kind


def learn(X, y, selection, **options):
    return jp.regression(X, y, selection, kind="random", **{"ess": 300} | options)


def enumerated_posterior(X, y, sigma):
    """The mean and sd of the first column's coefficient alone, by a sum over all labels and values of τ."""
    rows, size = X.shape
    gram, scales = X @ X.T, learned_prior._SCALES
    counts = np.append(1 + learned_prior._ZERO_COUNT * size, learned_prior._SLAB_COUNTS)
    terms = []
    for variance in np.geomspace(1e-4 * min(rows / size, 1), 1e5, 40):
        share = variance / (variance + rows / size)
        se_squared = size / np.trace(np.linalg.solve(np.eye(rows) + variance * gram, gram))
        labels = np.array(list(itertools.product(range(len(scales)), repeat=size)))
        labels = labels[np.count_nonzero(labels, axis=1) <= max(rows // 3, 1)]
        tallies = (labels[..., None] == np.arange(len(scales))).sum(1)
        precision = np.linalg.inv(
            np.eye(rows) + X * (variance + se_squared * scales[labels][:, None] ** 2) @ X.T
        )
        squares = precision @ y @ y
        log_mass = gammaln(counts + tallies).sum(1) + np.linalg.slogdet(precision)[1] / 2
        log_mass += np.log1p(-share)
        log_mass -= rows / 2 * np.log(squares) if sigma is None else squares / sigma**2 / 2
        noise = squares / (rows - 2) if sigma is None else sigma**2
        terms.append([log_mass, (y - precision @ y) @ X[:, 0], noise * (1 - precision @ X[:, 0] @ X[:, 0])])
    log_mass, means, variances = np.concatenate(terms, axis=1)
    mean = softmax(log_mass) @ means
    return mean, np.sqrt(softmax(log_mass) @ (variances + (means - mean) ** 2))


@pytest.mark.parametrize(("rows", "sigma"), [(12, None), (12, 0.7), (2, 0.7)])
def test_the_learned_posterior_matches_enumeration(rows, sigma):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1))
    X /= np.linalg.norm(X, axis=0)
    y = X @ [2, -3, 0] + rng.normal(size=rows)
    fit = learn(X, y, jp.Columns([0]), sigma=sigma, fit_intercept=False, ess=5000)
    mean, std = enumerated_posterior(X, y, sigma)
    assert abs(fit.mean() - mean) < 4 * fit.diagnostics.mcse
    assert fit.std() == pytest.approx(std, rel=0.03)


def test_intervals_cover_with_more_columns_than_rows():
    rng, hits = np.random.default_rng(0), []
    for truth in ["sparse", "dense"] * 2:
        X, mean, y = simulate_regression(rng, 31, 60, truth)
        fit = learn(X, y, jp.Stepwise(12), ess=100)
        hits.append(covered(fit, submodel_target(X, mean, fit.model)))
    adjusted, naive = (coverage([hit[row] for hit in hits])[0] for row in (0, 1))
    assert adjusted > max(0.87, naive)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(31, 60))
    return X, 3 * X[:, 4] - 2 * X[:, 9] + 0.5 * rng.normal(size=31)


def test_sparsity_and_sigma_are_learned_and_bic_stops(wide):
    fit = learn(*wide, jp.Stepwise())
    assert {4, 9} <= set(fit.model) and len(fit.model) < 5
    assert fit.sigma == pytest.approx(0.5, rel=0.35)
    assert 1 < 60 * fit.prior.weights[fit.prior.scales > 8].sum() < 4


def test_bic_stops_where_the_criterion_first_rises():
    X, _, y = simulate_regression(np.random.default_rng(2), 100, 30, "sparse")
    centred, models = (X - X.mean(0)) / X.std(0) / 10, []
    for steps in range(1, 12):
        models.append(np.flatnonzero(jp.Stepwise(steps).signs(centred, np.ones(30), y)))
    bic = [
        99 * np.log(np.linalg.lstsq(centred[:, m], y - y.mean())[1][0]) + len(m) * np.log(99) for m in models
    ]
    assert learn(X, y, jp.Stepwise()).model.tolist() == models[np.argmax(np.diff(bic) > 0)].tolist()


def test_cross_validation_agrees_with_scikit_learn_and_ignores_units(wide):
    X, y = wide
    expected = LassoCV(eps=0.01, cv=KFold(10, shuffle=True, random_state=0)).fit(X / X.std(0), y).coef_
    fit = learn(X * np.geomspace(1e-3, 1e3, 60), 1e4 * y, jp.Lasso("cv"))
    assert fit.model.tolist() == np.flatnonzero(expected).tolist()


def test_a_second_model_reuses_the_draws_and_gets_the_same_answer(wide, monkeypatch):
    starts = []

    def counted(*arguments):
        starts.append(arguments)
        return learned_prior.learned_rounds(*arguments)

    monkeypatch.setattr(random_kind, "learned_rounds", counted)
    X, y = wide
    alone = learn(X, y, jp.Columns([4, 5]), key=1)
    assert learn(X, y + X[:, 5], jp.Columns([4, 5]), key=1).mean()[1] > alone.mean()[1] + 0.8
    learn(X, y, jp.Stepwise(6), key=1, ess=1500)
    np.testing.assert_array_equal(learn(X, y, jp.Columns([5, 4]), key=1).mean(), alone.mean())
    assert len(starts) == 3


def test_the_summary_leads_with_the_adjustment_and_scheffe_must_be_asked_for(wide):
    fit = learn(*wide, jp.Stepwise(2), sigma=0.5)
    assert repr(fit.summary()).splitlines()[2].split()[:3] == ["term", "adjusted", "mean"]
    assert "posi_lower" not in fit.summary().columns
    assert "Scheffé" in repr(fit.summary(posi=True))
    assert (fit.summary(max_size=2)["posi_upper"] < fit.summary(posi=True)["posi_upper"]).all()
    with pytest.raises(ValueError, match="PoSI needs sigma"):
        learn(*wide, jp.Stepwise(2)).summary(posi=True)


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(3)
    columns = {
        "name": [f"p{row}" for row in range(60)],
        "patient_id": rng.permutation(60) + 1000,
        "site": rng.choice(["west", "east", "north"], 60).tolist(),
        "smoker": rng.random(60) < 0.5,
        "year": np.arange(1960, 2020),
        "seen": np.arange(60).astype("datetime64[D]"),
    }
    return columns, 3.0 * (np.array(columns["site"]) == "north") + columns["smoker"] + rng.normal(size=60)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_are_coded_and_identifiers_left_out(patients, frame):
    columns, y = patients
    fit = learn(frame(columns), y, jp.Columns(["site", 2]))
    assert fit.names == ("site[north]", "site[west]", "smoker")
    assert "3 of 4 columns" in repr(fit)
    assert "identifiers: 'name', 'patient_id'" in repr(fit) and "'seen'" in repr(fit)
    by_hand = np.column_stack([np.array(columns["site"])[:, None] == ["north", "west"], columns["smoker"]])
    np.testing.assert_allclose(fit.least_squares.estimate, submodel_target(by_hand, y, [0, 1, 2]))
    new = frame({"smoker": [True], "site": ["west"]})
    np.testing.assert_allclose(fit.fitted_mean(new), fit.intercept() + fit.mean()[1:].sum())
    with pytest.raises(ValueError, match="'site' holds 'south'"):
        fit.fitted_mean(frame({"smoker": [True], "site": ["south"]}))
    with pytest.raises(ValueError, match="lacks the fit's columns 'smoker'"):
        fit.fitted_mean(frame({"site": ["west"]}))


def test_a_categorical_keeps_its_order_and_without_an_intercept_all_its_levels(patients):
    grades = np.resize([3, 1, 2], 60)
    X, y = pd.DataFrame({"grade": pd.Categorical(grades, [3, 2, 1, 0])}), patients[1]
    assert learn(X, y, jp.Columns([False, True])).names == ("grade[1]",)
    fit = learn(X, y, jp.Screen(0), fit_intercept=False)
    assert fit.names == ("grade[3]", "grade[2]", "grade[1]")
    np.testing.assert_allclose(fit.fitted_mean(pd.DataFrame({"grade": [1, 3]})), fit.mean()[[2, 0]])
    with pytest.raises(ValueError, match=r"missing.*'grade' .20,"):
        learn(X.where(X != 2), y, jp.Screen(0))


@pytest.mark.parametrize(
    ("cells", "names"),
    [(["1", "2.5", "4"], ("v",)), (["2020_01", "2020_02", "2020_01"], ("v[2020_02]",))],
    ids=["numbers", "labels"],
)
def test_text_is_numbers_only_if_it_is_written_as_numbers(patients, cells, names):
    X = pd.DataFrame({"v": cells * 20, "blob": [b"a", b"b"] * 30, "list": [[1], [2, 3]] * 30})
    assert jp.regression(X, patients[1], jp.Screen(0), kind="fixed").names == names


def test_labels_that_look_alike_are_pointed_out(patients):
    X = pd.DataFrame({"site": ["north", "North.", "é", "e\u0301", "A+", "A-"] * 10})
    note = jp.regression(X, patients[1], jp.Screen(100), kind="fixed").notes[-1]
    assert "look alike" in note and note.count("site[") == 4 and "A+" not in note


FIXED_RULES = [jp.Screen(2), jp.Lasso(1.5, standardize=True), jp.Stepwise(5)]


@pytest.mark.parametrize("rule", FIXED_RULES)
def test_the_fixed_kind_covers_a_sparse_truth_with_no_prior(rule):
    rng, hits = np.random.default_rng(5), []
    for sigma in [1] * 45 + [None] * 3:
        X, mean, y = simulate_regression(rng, 100, 10, "sparse")
        fit = jp.regression(X, y, rule, kind="fixed", sigma=sigma)
        assert np.isfinite([fit.mean(), fit.std(), *fit.interval()]).all()
        hits.append(covered(fit, submodel_target(X, mean, fit.model))[0])
    share, error = coverage(hits)
    assert abs(share - 0.95) < 3 * error < 0.06


@pytest.mark.parametrize("rule", FIXED_RULES)
def test_with_no_prior_the_fixed_kind_inverts_a_scan_of_the_same_model(rule):
    X, _, y = simulate_regression(np.random.default_rng(1), 100, 8, "sparse")
    X = (X - X.mean(0)) / X.std(0) / 10
    fit, steps = jp.regression(X, y, rule, kind="fixed", sigma=1), np.arange(-1200, 1200) / 80 + 1 / 160
    weakest = np.argmin(np.abs(fit.least_squares.estimate) / fit.least_squares.se)
    estimate, se = fit.least_squares.estimate[weakest], fit.least_squares.se[weakest]
    direction = np.linalg.pinv(X[:, fit.model])[weakest] / se
    models = (np.flatnonzero(rule.signs(X, np.ones(8), y + step * direction)) for step in steps)
    steps = steps[[np.array_equal(model, fit.model) for model in models]]
    shifts = (np.array(fit.interval(0.8))[:, weakest, None] - estimate) / se
    np.testing.assert_allclose(softmax(-((steps - shifts) ** 2) / 2, 1) @ (steps > 0), [0.1, 0.9], atol=0.004)


@pytest.mark.parametrize("rule", [jp.Screen(2), jp.Lasso(2)])
@pytest.mark.parametrize("rho", [0, 1e-5])
def test_independent_columns_get_their_conditional_intervals(rule, rho):
    fit = fit_pair(rho, (-2.001, 3.5), rule, None, "fixed")
    np.testing.assert_allclose(fit.interval(), conditional_interval([-2.001, 3.5], 2.0), atol=0.003)


def test_a_near_tie_is_pointed_out_and_a_tie_is_refused():
    """The second column would enter if the first score rose by `gap`, and the first leave if it fell."""

    def fit(gap):
        return fit_pair(0.6, (2 + gap, 2 - 0.6 * gap), jp.Screen(2), None, "fixed")

    assert "say little about 'x0'" in repr(fit(0.01))
    assert "say little" not in repr(fit(2.0))
    with pytest.raises(ValueError, match=r"tied.*'x0'"):
        fit(1e-9)


def test_one_residual_degree_of_freedom_is_not_taken_for_a_tie():
    rng = np.random.default_rng(0)
    for _ in range(12):
        X = rng.normal(size=(8, 6)) + 0.7 * rng.normal(size=(8, 1))
        fit = jp.regression(X, X[:, 0] + rng.normal(size=8), jp.Lasso(1.2, standardize=True), kind="fixed")
        assert np.isfinite(fit.interval()).all()


def test_steps_that_were_never_in_doubt_leave_least_squares_as_it_is():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4)) + 0.5 * rng.normal(size=(30, 1))
    y = X @ [40, 10, 0, 0] + rng.normal(size=30)
    fit = jp.regression(X, y, jp.Stepwise(2), kind="fixed")
    table = fit.summary(posi=False)
    for end in "lower", "upper":
        np.testing.assert_allclose(table[f"post_{end}"], table[f"naive_{end}"], atol=0.04 * table["se"].min())
    inverse = np.linalg.inv(np.cov(X[:, :2].T))
    expected = inverse[0, 1] / np.sqrt(inverse[0, 0] * inverse[1, 1])
    assert np.corrcoef(fit.posterior.values.T)[0, 1] == pytest.approx(expected, abs=0.02)
