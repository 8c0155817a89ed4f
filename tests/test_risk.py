"""Risk and tuning against reference values, the worked example and direct integration."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from references import prior_named, read
from scipy import integrate, stats

import jaxposi as jp
from jaxposi.inference.risks import evaluation, risk_curve
from jaxposi.inference.risks.by_row import RiskJob, Setting
from jaxposi.inference.risks.tuning import pooled_risk
from jaxposi.model.losses import SquaredError
from jaxposi.model.rules import as_rule
from jaxposi.numerics.rows.mapping import map_rows

SPARSE = prior_named("sparse")
FIELDS = ["probability", "selection_error", "estimation_error", "total", "false_sign_rate"]
KINDS, ESTIMATORS = ["fixed", "random"], ["bayes", "mle"]
SLOW = pytest.mark.slow


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["sparse", "spike", "shifted", "laplace"])
def test_reference_risks(name, kind):
    for estimator in ESTIMATORS:
        rows = read("risk", prior=name, kind=kind, estimator=estimator)
        cuts = rows["threshold"] + np.array([[0], [1e-4], [-1e-4]])
        risk = jp.risk(cuts, prior_named(name), kind=kind, estimator=estimator)
        for field in FIELDS:
            np.testing.assert_allclose(getattr(risk, field)[0], rows[field], rtol=1e-8)
        np.testing.assert_allclose((risk.total[1] - risk.total[2]) / 2e-4, rows["slope"], atol=1e-8)


@pytest.mark.parametrize(
    ("name", "kind", "dtype"),
    [
        pytest.param("shifted", "fixed", "f8", marks=SLOW),
        ("sparse", "random", "f4"),
        ("sparse", "fixed", "f8"),
    ],
)
def test_reference_slopes(name, kind, dtype):
    rows = read("risk", prior=name, kind=kind, estimator="bayes")
    slope = jax.jit(jax.grad(lambda cuts: jp.risk(cuts, prior_named(name), kind=kind).total.sum()))
    with jax.enable_x64(dtype == "f8"):
        at_zero, beside, at_infinity, *found = slope(
            np.append([0, 1e-7, np.inf], rows["threshold"]).astype(dtype)
        )
    np.testing.assert_allclose(found, rows["slope"], atol=1e-8 if dtype == "f8" else 1e-5)
    assert (float(at_zero), float(at_infinity)) == (pytest.approx(float(beside), abs=1e-6), 0)


def test_worked_example():
    random = jp.risk([0, 2, np.inf], SPARSE, kind="random")
    np.testing.assert_allclose(random.total[[0, 2]], [0.2095409, 0.436], atol=5e-8)
    assert random.total[0] / random.total[2] == pytest.approx(0.482, abs=2e-3)
    figures = random.selection_error[1], random.probability[1], random.estimation_error[1]
    assert figures == pytest.approx((0.1323714, 0.0819835, 1.0693559), abs=5e-8)
    assert 20 * (0.436 - figures[0]) == pytest.approx(6.08, abs=0.01)
    assert 20 * figures[1] * figures[2] == pytest.approx(1.747, abs=0.01)
    fixed = jp.risk(2, SPARSE, kind="fixed")
    assert fixed.estimation_error == pytest.approx(0.2611856, abs=5e-8)
    assert 20 * fixed.probability * fixed.estimation_error == pytest.approx(0.42, abs=0.01)
    assert jp.risk(2, SPARSE, kind="random", estimator="mle").total == pytest.approx(0.421838, abs=5e-7)
    assert (random.selection_error[0], random.probability[2], random.estimation_error[2]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("prior", "density", "rule", "kind"),
    [
        (jp.StudentT(4, 0.7), stats.t(4, scale=0.7).pdf, jp.Above(-0.5), "random"),
        (jp.NormalMixture([1], [1.5], 0.5), stats.norm(0.5, 1.5).pdf, jp.Between(-1, 2.5), "fixed"),
        (jp.CustomPrior(lambda beta: 3 - abs(beta)), stats.laplace.pdf, jp.Below(-2), "random"),
    ],
)
def test_other_priors_and_rules_by_direct_integration(prior, density, rule, kind):
    se = 0.8
    lower, upper = rule.bounds()
    if not rule.inside:
        lower, upper = (upper, np.inf) if lower == -np.inf else (-np.inf, lower)

    def terms(beta):
        z = stats.truncnorm(lower - beta / se, upper - beta / se)
        chance = stats.norm.sf(lower - beta / se) - stats.norm.sf(upper - beta / se)
        weight = chance if kind == "random" else 1.0
        if abs(beta) > 15:
            return density(beta) * np.array([chance, beta**2 * (1 - chance), weight * se**2, 0])
        wrong = z.cdf(-beta / se) if beta > 0 else z.sf(-beta / se)
        return density(beta) * np.array(
            [chance, beta**2 * (1 - chance), weight * se**2 * z.moment(2), weight * wrong]
        )

    halves = ((-np.inf, 0), (0, np.inf))
    chance, missed, error, wrong = sum(integrate.quad_vec(terms, *half, epsrel=1e-8)[0] for half in halves)
    mass = chance if kind == "random" else 1.0
    risk = jp.risk(rule, prior, se, kind=kind, estimator="mle", cost=0.3)
    expected = [chance, missed, error / mass, missed + chance * (error / mass + 0.3), wrong / mass]
    np.testing.assert_allclose([getattr(risk, field) for field in FIELDS], expected, rtol=1e-7)


def test_risk_of_one_normal_component_has_a_closed_form_at_any_scale():
    cuts = np.array([0.01, 1, 8, 30])
    for scale in (1e-3, 1, 1e3):
        risk = jp.risk(cuts, jp.NormalMixture([1, 1], [scale, scale]), kind="random")
        np.testing.assert_allclose(risk.probability, 2 * stats.norm.sf(cuts / np.hypot(1, scale)), rtol=1e-8)
        np.testing.assert_allclose(risk.estimation_error, scale**2 / (1 + scale**2), rtol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_one_infinite_threshold_selects_nothing(kind):
    for rule in (np.inf, jp.Above(np.inf), jp.Below(-np.inf)):
        risk = jp.risk(rule, SPARSE, kind=kind)
        assert (risk.probability, risk.total) == (0, pytest.approx(0.436, rel=1e-9))


@pytest.mark.parametrize("kind", KINDS)
def test_a_huge_threshold_selects_nothing(kind):
    np.testing.assert_allclose(jp.risk([2, 1e4, 1e12], SPARSE, kind=kind).total[1:], 0.436, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_stray_thresholds_in_a_long_sweep_get_the_risk_that_they_have_alone(kind):
    cuts, places = np.linspace(0, 6, 5000), [4999, 7, 4100, 2500, 300, 4500]
    cuts[places[:4]] = 12, 35, 300, np.nan
    swept, alone = (
        jp.risk(cuts, SPARSE, kind=kind),
        [jp.risk(c, SPARSE, kind=kind) for c in cuts[places, None]],
    )
    for field in FIELDS:
        expected = [getattr(each, field)[0] for each in alone]
        np.testing.assert_allclose(getattr(swept, field)[places], expected, rtol=1e-7)


def test_an_infinite_risk_is_nan():
    risk = jp.risk(jp.Above(1.0), jp.StudentT(1.5, 1), kind="random")
    assert np.isnan(risk.total)
    assert 0 < risk.probability < 0.5


def test_false_sign_rates_of_the_laplace_prior():
    laplace = prior_named("laplace")
    np.testing.assert_allclose(
        jp.risk([3.111, 2.9168270], laplace, kind="random").false_sign_rate, [0.0699990, 0.1], atol=1e-7
    )
    tuned = jp.tune(laplace, kind="random", max_false_sign_rate=0.1)
    assert tuned.threshold == pytest.approx(2.9168270, abs=1e-7)
    assert tuned.feasible
    assert tuned.converged


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["sparse", "spike", "shifted"])
def test_reference_optima(name, kind):
    rows = read("optimum", prior=name, kind=kind)
    for estimator, cost, threshold, total in zip(
        *(rows[key] for key in ("estimator", "cost", "threshold", "total")), strict=True
    ):
        tuned = jp.tune(prior_named(name), kind=kind, estimator=str(estimator), cost=cost)
        assert tuned.threshold == pytest.approx(threshold, rel=1e-6, abs=0)
        assert tuned.risk.total == pytest.approx(total, rel=1e-8)
        assert tuned.converged


def test_tuning_matches_the_closed_form_for_one_normal_component():
    # The best threshold is where the squared posterior mean meets the cost.
    for scale, cost in ((0.7, 0.5), (30, 400), (1000, 1e6), (1e-3, 1e-12)):
        tuned = jp.tune(jp.NormalMixture([1, 1], [scale, scale]), kind="random", cost=cost)
        assert tuned.threshold == pytest.approx(cost**0.5 * (1 + scale**-2), rel=1e-4)


def test_tuning_finds_the_global_minimum():
    rng, cuts = np.random.default_rng(0), np.linspace(0, 12, 25)
    for _ in range(12):
        prior = jp.NormalMixture(
            [1, 10 ** rng.uniform(-2, 0)], 10 ** rng.uniform(-1.5, 1, 2), rng.normal(0, 2, 2)
        )
        options = {"kind": "fixed", "estimator": str(rng.choice(ESTIMATORS)), "cost": rng.exponential(2)}
        tuned = jp.tune(prior, **options)
        assert tuned.risk.total <= min(jp.risk(cut, prior, **options).total for cut in cuts) * (1 + 1e-8)
        there = jp.risk(tuned.threshold, prior, **options)
        np.testing.assert_allclose(jax.tree.leaves(tuned.risk), jax.tree.leaves(there), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("offset", [-1e-2, -3e-5, 0, 3e-5, 1e-2])
def test_tuning_finds_a_minimum_where_two_stretches_of_its_scan_meet(offset, monkeypatch):
    scans, scan = [], risk_curve._scan_grid
    monkeypatch.setattr(risk_curve, "_scan_grid", lambda *each: scans.append(scan(*each)) or scans[-1])
    jp.tune(jp.NormalMixture([1], [1]), kind="random", cost=1.0)
    best = scans[0][1, 0] + offset
    tuned = jp.tune(jp.NormalMixture([1], [(best - 1) ** -0.5]), kind="random", cost=1.0)
    assert tuned.threshold == pytest.approx(best, abs=1e-7)


def test_tuning_matches_dense_scans_with_far_modes():
    tuned = jp.tune(jp.NormalMixture([0.9, 0.05, 0.05], [0.1] * 3, [0, 5, 21]), kind="random", cost=1.0)
    assert (tuned.threshold, tuned.risk.total) == pytest.approx((2.873, 0.160), abs=5e-4)
    rng, cuts = np.random.default_rng(1), np.linspace(-30, 30, 1201)
    for _ in range(20):
        locs = rng.uniform([-0.5, 2, 8], [0.5, 8, 25]) * rng.choice([-1, 1], 3)
        prior = jp.NormalMixture(rng.dirichlet([6, 1, 1]), 10 ** rng.uniform(-1, 0.3, 3), locs)
        options = {
            "kind": "random",
            "estimator": str(rng.choice(ESTIMATORS)),
            "cost": 10 ** rng.uniform(-1, 2),
        }
        side, rule = [("both", cuts[600:]), ("above", jp.Above(cuts))][rng.integers(2)]
        tuned = jp.tune(prior, side=side, **options)
        assert tuned.converged
        assert tuned.risk.total <= jp.risk(rule, prior, **options).total.min() * (1 + 1e-8)


def test_a_light_and_distant_mode_does_not_stretch_the_fixed_kinds_search(monkeypatch):
    prior, cuts = jp.NormalMixture([0.9, 0.1, 1e-6], [0.2, 2, 1], [0, 0, 150]), np.linspace(0, 320, 33)
    scan = jp.risk(np.append(cuts, np.linspace(0, 6, 121)), prior, kind="fixed").total
    highest, original = [], evaluation.fixed_terms
    monkeypatch.setattr(
        evaluation, "fixed_terms", lambda *each: highest.append(each[1].max()) or original(*each)
    )
    assert jp.tune(prior, kind="fixed").risk.total <= scan.min()
    assert max(highest) < 15


def random_mixtures(seed, is_shifted):
    rng = np.random.default_rng(seed)
    for _ in range(6):
        scales = 10 ** rng.uniform(*[(-3, 3), (-1.5, 1)][rng.integers(2)], 2) * [rng.random() < 0.8, 1]
        yield [1, 10 ** rng.uniform(-3, 0)], scales, rng.normal(0, 3, 2) * is_shifted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", [jp.NormalMixture, jp.LaplaceMixture])
def test_shared_nodes_match_each_rows_own(family, kind, monkeypatch):
    monkeypatch.setattr(evaluation, "map_with_prior", None)  # so that nothing passes by falling back
    upper = np.array([0.3, 3.5, 8])
    for seed, rule in enumerate([as_rule(upper), jp.Above(upper - 2), jp.Outside(-1.5, upper)]):
        for parameters in list(random_mixtures(seed, seed > 0))[:3]:
            inputs = Setting(rule, 1.0, SquaredError(np.zeros(()))), family(*parameters)
            own = map_rows(RiskJob(kind == "fixed"), *inputs)
            shared = evaluation.risk_terms(kind == "fixed", *inputs)
            own, shared = (np.array([np.exp(x[0]), *x[1:3], np.exp(x[3])]) for x in (own, shared))
            np.testing.assert_allclose(shared, own, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rule", "is_shifted", "dtype"), [(abs, False, "f4"), pytest.param(jp.Below, True, "f8", marks=SLOW)]
)
def test_a_compiled_sweep_holds_any_scale_and_threshold(rule, is_shifted, dtype, kind):
    cuts = np.append(np.linspace(-8, 8, 200), [-25, 40, np.inf, -np.inf, np.nan, 1e30]).astype(dtype)

    def fields(weights, scales, locs):
        prior = jp.NormalMixture(weights, scales, locs if is_shifted else 0.0)
        return jax.tree.leaves(jp.risk(rule(cuts), prior, kind=kind))

    priors = [np.array(each, dtype) for each in zip(*random_mixtures(0, is_shifted), strict=True)]
    with jax.enable_x64(dtype == "f8"):
        found = np.stack(jax.jit(jax.vmap(fields))(*priors), 1)
    tolerance = {"rtol": 1e-7, "atol": 1e-11} if dtype == "f8" else {"rtol": 2e-4, "atol": 1e-5}
    cuts[-1] = np.inf
    np.testing.assert_allclose(found, [fields(*each) for each in zip(*priors, strict=True)], **tolerance)


@pytest.mark.parametrize("rule", [abs, jp.Below])
def test_many_thresholds_are_interpolated_accurately(rule):
    cuts, se = np.append(np.linspace(-4, 8, 2000), [np.inf, np.nan]), np.array([[0.5], [2]])
    some = np.r_[0:2000:37, 2000:2002]
    for prior in (prior_named("shifted"), prior_named("laplace")):
        many, few = (jp.risk(rule(each), prior, se, kind="fixed") for each in (cuts, cuts[some]))
        for field in FIELDS:
            np.testing.assert_allclose(getattr(many, field)[:, some], getattr(few, field), rtol=1e-7)


def test_so_are_those_of_other_priors_and_rules():
    cuts, some = np.append(np.linspace(-1, 4, 300), [np.inf, np.nan]), np.r_[0:300:37, 299:302]
    for rule, prior in (abs, prior_named("student")), (lambda cuts: jp.Between(-1, cuts), SPARSE):
        many, few = (jp.risk(rule(each[:, None]), prior, kind="random") for each in (cuts, cuts[some]))
        for field in FIELDS:
            np.testing.assert_allclose(getattr(many, field)[some], getattr(few, field), rtol=1e-7)


@SLOW
@pytest.mark.parametrize("kind", KINDS)
def test_a_gradient_spans_distant_thresholds_and_ignores_a_missing_one(kind):
    cuts = np.array([0, 2, 9.9, np.nan])

    def totals(scale):
        return jp.risk(cuts, jp.NormalMixture([0.9, 0.1], [0.2, scale]), kind=kind).total

    slope = jax.jit(jax.grad(lambda scale: jnp.nansum(totals(scale))))
    for scale in (2.0, 30.0):
        assert slope(scale) == pytest.approx(
            np.nansum(totals(scale + 0.01) - totals(scale - 0.01)) / 0.02, rel=2e-3
        )


def test_one_sided_optimum_may_be_negative():
    # The posterior mean is (z + 3) / 2, and meets the root of the cost at z = -1.
    for side, sign in (("above", 1), ("below", -1)):
        tuned = jp.tune(jp.NormalMixture([1], [1], 3 * sign), kind="random", cost=1.0, side=side)
        assert tuned.threshold == pytest.approx(-sign, abs=1e-6)


def test_a_limit_that_no_threshold_meets_selects_nothing():
    tuned = jp.tune(prior_named("spike"), kind="fixed", max_false_sign_rate=0.5)
    assert (tuned.threshold, tuned.feasible, tuned.risk.probability) == (np.inf, False, 0)


def test_many_standard_errors_are_pooled():
    se = np.repeat([0.3, 1, 4, np.nan], [50, 30, 20, 5])
    shares = np.array([0.5, 0.3, 0.2])
    for limit in (None, 1e-4):
        tuned = jp.tune(SPARSE, se, kind="random", cost=1.0, max_false_sign_rate=limit)
        near = jp.risk(
            tuned.threshold + np.array([[0], [1e-3], [-1e-3]]), SPARSE, [0.3, 1, 4], kind="random", cost=1.0
        )
        totals, selected = near.total @ shares, near.probability[0] * shares
        pooled = selected @ near.false_sign_rate[0] / selected.sum()
        assert (tuned.risk.total, tuned.risk.false_sign_rate) == pytest.approx((totals[0], pooled), rel=1e-7)
        assert totals[0] < totals[1]
        assert totals[0] < totals[2] if limit is None else pooled == pytest.approx(limit, rel=1e-7)


def test_the_curve_that_is_drawn_is_the_one_that_is_tuned():
    prior, se = jp.NormalMixture([0.5, 0.5], [0, 2], error_weights=[0.9, 0.1]), np.array([0.3, 1, 4])
    tuned = jp.tune(prior, se, kind="random", max_false_sign_rate=0.05)
    drawn = pooled_risk(np.array([tuned.threshold]), prior, se, "both", kind="random")
    assert (drawn.false_sign_rate[0], drawn.total[0]) == pytest.approx((0.05, tuned.risk.total), rel=1e-7)


@pytest.mark.parametrize(
    ("optimizer", "converges"), [(optax.adam(0.05), True), (optax.lbfgs(), True), (optax.sgd(0.0), False)]
)
def test_any_optax_optimiser(optimizer, converges):
    tuned = jp.tune(SPARSE, kind="random", cost=1.0, optimizer=optimizer)
    assert tuned.converged == converges
    assert (abs(tuned.threshold - 2.68150187433) < 1e-7) == converges


@SLOW
def test_tuning_is_differentiable_and_vmaps():
    def tuned(scale, cost):
        result = jp.tune(jp.NormalMixture([1.0], [scale]), kind="random", cost=cost)
        return result.threshold, result.risk.total

    with jax.enable_x64(True):
        scales = jnp.array([1.0, 2.0])
        (by_scale, by_cost), (_, total_by_cost) = jax.vmap(jax.jacrev(tuned, (0, 1)), (0, None))(scales, 4.0)
    scales = np.array([1.0, 2.0])
    np.testing.assert_allclose(by_scale, -4 / scales**3, rtol=1e-5)
    np.testing.assert_allclose(by_cost, (1 + scales**-2) / 4, rtol=1e-5)
    np.testing.assert_allclose(
        total_by_cost, 2 * stats.norm.sf(2 * (1 + scales**-2) / np.hypot(1, scales)), rtol=1e-6
    )
