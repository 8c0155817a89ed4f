"""Which account of a table wins, and how good its estimates are where the truth is known."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fit_shortcuts import no_draws  # noqa: F401
from scipy import optimize, stats

import jaxposi as jp
from bench.truth import scenarios
from bench.truth.conjugate import Conjugate, errors_in_lists

CUT = stats.norm.isf(0.025)


def tables(draw, count):
    return [draw(np.random.default_rng(seed)) for seed in range(count)]


def excess_and_coverage(drawn, covariates=None):
    """On the top tenth of each table: the squared error over the oracle's, and the intervals' coverage."""
    totals = np.zeros(4)
    for table in drawn:
        b, se, truth, oracle = (table[name].to_numpy() for name in ("estimate", "se", "truth", "oracle"))
        found = jp.diagnose(b, se, covariates=table[covariates] if covariates else None)
        post = Conjugate(found.prior.given(table) if covariates else found.prior, b, se * found.se_factor)
        terms = [((post.mean() - truth) / se) ** 2, ((oracle - truth) / se) ** 2, post.covers(truth), b == b]
        totals += np.array(terms)[:, b >= np.quantile(b, 0.9)].sum(1)
    return totals[0] / totals[1], totals[2] / totals[3]


def mixture(random, rows, *parameters, spread=0.3, power=0.0):
    se = random.lognormal(0, spread, rows)
    return scenarios._table(random, se, *parameters, unit=se**power)


def where(table, keeps):
    return table[keeps(table.estimate, table.estimate / table.se)]


def positive(table):
    sign = np.sign(table.estimate)
    return table.assign(**{name: table[name] * sign for name in ("estimate", "truth", "oracle")})


@pytest.mark.parametrize(
    ("draw", "count", "most"),
    [
        (scenarios.plain, 20, 1.05),
        (scenarios.rates, 20, 1.15),
        (lambda random: scenarios.rates(random, 20), 40, 2.3),
        (lambda random: scenarios.rates(random, 20_000, centre=50.0), 3, 1.05),
        (scenarios.lifts, 5, 1.07),
        (scenarios.genes, 2, 1.03),
        (scenarios.best_variant, 5, 1.15),
        (scenarios.best_arm, 5, 1.3),
        (scenarios.fold_change_cut, 4, 1.07),
        (scenarios.published, 20, 2.0),
        (lambda random: scenarios.published(random, 20), 40, 4.0),
        (scenarios.conservative_se, 5, 1.2),
        (lambda random: positive(scenarios.plain(random)), 8, 1.07),
        (lambda random: positive(scenarios.best_variant(random, 300, 30)), 8, 1.15),
        (lambda random: mixture(random, 2000, [0.8, 0.2], [0, 3], spread=1, power=0.5), 3, 1.03),
        (lambda random: mixture(random, 500, [0.5, 0.5], 0.5, [-3, 3]), 5, 1.3),
        (lambda random: mixture(random, 1000, [0.6, 0.4], [0, 0.7], [0, 3]), 5, 1.2),
    ],
)
def test_the_default_comes_near_the_oracle(draw, count, most):
    excess, coverage = excess_and_coverage(tables(draw, count))
    assert excess <= most and coverage >= 0.9


@pytest.mark.parametrize(("nulls", "offset"), [(0.6, 0), (0.6, 0.02), (0.9, 0), (0.9, 0.06)])
def test_lists_keep_to_their_error_rate(nulls, offset):
    totals, oracle = np.zeros(4), jp.NormalMixture([nulls, 1 - nulls], [0, 1])
    possible = 0
    for table in tables(lambda random: scenarios.genes(random, nulls=nulls), 25 if nulls > 0.6 else 8):
        b, se, truth, _ = table.to_numpy().T
        totals += errors_in_lists(jp.fit(b + offset, se), b + offset, se, truth)
        possible += errors_in_lists(oracle, b, se, truth)[1]
    assert (totals[::2] / totals[1::2]).max() <= 0.055 and totals[1] >= 0.95 * possible


def test_the_library_takes_error_rates_from_the_cautious_weights():
    b, se = scenarios.genes(np.random.default_rng(0), nulls=0.9).to_numpy().T[:2]
    prior = jp.fit(b + 0.06, se)
    post = jp.posterior(b[:20], 0, prior, se[:20], kind="random")
    lfdr, lfsr, _ = Conjugate(prior, b[:20], se[:20], for_errors=True).error_rates()
    np.testing.assert_allclose([post.lfdr(), post.lfsr()], [lfdr, lfsr], atol=1e-7)
    assert np.median(lfdr) > 0.8


@pytest.mark.parametrize("rows", [1, 3, 15, 300, 5000])
def test_complete_tables_are_left_alone(rows):
    random, count = np.random.default_rng(rows), 20 if rows < 100 else 3
    found = [jp.diagnose(random.normal(0, scale, rows)) for scale in (1, 2, 5, 30) for _ in range(count)]
    assert np.mean([each.selection is not None for each in found]) <= (0.04 if rows < 100 else 0)
    assert all(each.se_factor == 1 for each in found)


@pytest.mark.parametrize("rows", [15, 100, 5000])
@pytest.mark.parametrize("cut", [1.644854, CUT, 2.3, 5.451310])
def test_a_hole_shows_the_cut(cut, rows):
    z = np.random.default_rng(0).normal(0, 2.2, 500_000)
    rule = jp.diagnose(z[abs(z) > cut][:rows]).selection
    assert rule is not None
    if rows >= 100 or cut in (CUT, 5.451310):  # a few rows cannot tell an unusual cut from another filter
        assert rule.threshold == pytest.approx(cut, abs=6 / rows)


def test_a_cluster_of_correlated_rows_is_no_cut():
    random = np.random.default_rng(0)
    assert jp.diagnose(np.append(random.normal(size=20_000), random.normal(5.7, 0.1, 300))).selection is None


def test_each_filter_is_found_with_its_numbers():
    random = np.random.default_rng(0)
    whole, luck = mixture(random, 20_000, [0.8, 0.2], [0.3, 2.5], spread=0.5), random.random(20_000)

    def found(table):
        return jp.diagnose(table.estimate, table.se)

    leaky = found(where(whole, lambda b, z: (abs(z) > CUT) | (luck < 0.1)))
    np.testing.assert_allclose(leaky.selection.cuts, [-CUT, CUT])
    np.testing.assert_allclose(leaky.selection.weights, [1, 0.1, 1], rtol=0.2)
    assert "partly filtered" in str(leaky)
    one_sided = found(where(whole, lambda b, z: (z < -CUT) | (luck < 0.1))).selection
    np.testing.assert_allclose([*one_sided.cuts, *one_sided.weights], [-CUT, 1, 0.1], rtol=0.2)
    assert repr(found(where(whole, lambda b, z: z < -3)).selection) == repr(jp.Below(-3.0))
    both = where(whole, lambda b, z: (abs(z) > CUT) & (abs(b) > 2))
    np.testing.assert_allclose(found(both).selection.threshold, np.maximum(CUT, 2 / both.se), rtol=0.01)
    for table, tries, side in (
        (scenarios.best_variant(random), 200, "both"),
        (scenarios.best_arm(random), 5, "above"),
    ):
        rule = found(table).selection
        assert (rule.tries, rule.side) == (pytest.approx(tries, rel=0.25), side)


def test_a_number_of_tries_for_each_row():
    random = np.random.default_rng(0)
    table = pd.concat([scenarios.best_arm(random, 1500, tries).assign(tries=tries) for tries in (2, 30)])
    prior = jp.fit(table.estimate, table.se, jp.BestOf(table.tries))
    assert scenarios.excess(table, Conjugate(prior, table.estimate, table.se).mean()) < 1.1


@pytest.mark.parametrize("weights", [None, [0.4, 1.0]])
def test_the_normal_family_maximises_the_likelihood_of_a_selection_model(weights):
    random = np.random.default_rng(1)
    table = scenarios._table(random, random.uniform(0.1, 0.4, 120), [1.0], [0.2], [0.3])
    b, se = where(table, lambda b, z: (z > CUT) | (random.random(120) < 0.4)).to_numpy().T[:2]

    def loss(x):
        law, leak = stats.norm(x[0], np.hypot(x[1], se)), weights[0] if weights else x[2]
        return -np.log(
            law.pdf(b) * np.where(b > CUT * se, 1, leak) / (1 - (1 - leak) * law.cdf(CUT * se))
        ).sum()

    best = optimize.minimize(
        loss, [0.3, 0.2, 0.4], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}
    ).x
    found = jp.diagnose(b, se, jp.Steps([CUT], weights), family="normal")
    ours = [*found.prior.locs, *found.prior.scales, found.selection.weights[0]]
    np.testing.assert_allclose(ours, [*best[:2], weights[0] if weights else best[2]], atol=1e-4)
    drop = len(b) / 2 * np.log1p(stats.t.isf(0.025, len(b) - 1) ** 2 / (len(b) - 1))
    for end in found.mean_interval():
        held = optimize.minimize(lambda x, end=end: loss([end, *x]), best[1:], method="Nelder-Mead")
        assert held.fun - loss(best) == pytest.approx(drop, abs=0.01)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_mean_of_equally_precise_studies_has_students_interval(level):
    b = np.random.default_rng(0).normal(0.3, 2, 8)
    found = jp.diagnose(b, 0.1, None, family="normal")
    expected = stats.ttest_1samp(b, 0).confidence_interval(level)
    np.testing.assert_allclose(found.mean_interval(level), expected, atol=2e-3)
    assert "too sure" not in str(found) and "too sure" in str(jp.diagnose(b, 5.0, None, family="normal"))
    with pytest.raises(ValueError, match="family='normal'"):
        jp.diagnose(b, 0.1, None).mean_interval()


def test_a_mean_allows_for_a_filter_that_the_search_has_missed():
    random = np.random.default_rng(0)
    se = random.uniform(0.05, 0.3, 20)
    b = random.normal(0.15, np.hypot(0.1, se))
    found, complete, filtered = (
        jp.diagnose(b, se, rule, family="normal") for rule in ("auto", None, jp.Steps([CUT]))
    )
    assert found.selection is None and filtered.mean_interval()[0] < complete.mean_interval()[0] - 0.01
    expected = filtered.mean_interval()[0], complete.mean_interval()[1]
    np.testing.assert_allclose(found.mean_interval(), expected, atol=2e-3)


def test_errors_that_are_too_large_get_a_factor_or_a_refusal():
    table = scenarios.conservative_se(np.random.default_rng(0))
    assert jp.diagnose(table.estimate, table.se).se_factor == pytest.approx(0.4, abs=0.02)
    with pytest.raises(ValueError, match=r"already shrunk.*Multiply se by 0\.40"):
        jp.fit(table.estimate, table.se)
    assert jp.diagnose(table.estimate, table.se, selection=None).se_factor == 1


@pytest.mark.parametrize(("rows", "spread"), [(1500, 0), (500, 0.3), (1000, 0.3), (2500, 0.3), (1000, 0.5)])
def test_some_narrow_rows_do_not_inflate_the_rest(rows, spread):
    random = np.random.default_rng(0)
    assert (
        jp.diagnose(np.append(random.normal(size=1000), random.normal(0, spread, rows)), 1.0).se_factor == 1
    )


def test_tied_estimates_keep_their_errors():
    assert jp.diagnose(np.ones(30), 1.0).se_factor == 1


def test_the_scale_is_learned_and_decides_whether_se_is_needed():
    on_effects, on_z = (
        jp.fit(
            *mixture(np.random.default_rng(0), 2000, [0.8, 0.2], [0, 3], spread=1, power=power)
            .to_numpy()
            .T[:2]
        )
        for power in (0, 1)
    )
    assert (on_effects.units, on_effects.se_powers, on_z.units) == ("effect", None, "z")
    with pytest.raises(ValueError, match="se must be given"):
        jp.tune(on_effects, kind="random")
    assert not jp.fit([0.3, -2.0, 1.1]).requires_se()


def test_an_ambiguous_table_names_both_accounts_and_allows_for_both():
    for table in tables(lambda random: scenarios.published(random, 20), 50):
        b, se = table.estimate.to_numpy(), table.se.to_numpy()
        found = jp.diagnose(b, se)
        if found.selection and [each.description for each in found.alternatives] == ["the table is complete"]:
            break
    assert "selection=None" in str(found) and "allow for both" in str(found)
    top = abs(b / se).argmax()
    filtered, blended, complete = (
        abs(Conjugate(prior, b, se).mean()[top])
        for prior in (jp.fit(b, se, found.selection, center=0), found.prior, jp.fit(b, se, None, center=0))
    )
    assert filtered < blended < complete


def test_a_small_table_is_said_to_be_small():
    z = np.random.default_rng(0).normal(size=100)
    assert "mostly a default" in str(jp.diagnose(z[:5])) and "default" not in str(jp.diagnose(z))


def groups(random, count, gap, rows=600):
    group, se = random.integers(count, size=rows), random.lognormal(0, 0.3, rows)
    table, centre = scenarios._table(random, se, [1.0], [0.5]), random.normal(0, gap, count)[group]
    return table.assign(
        group=group.astype(str), **{name: table[name] + centre for name in ("estimate", "truth", "oracle")}
    )


def useless(random):
    return scenarios.plain(random).assign(
        number=random.normal(size=1000), label=random.choice(list("abcdefgh"), 1000)
    )


@pytest.mark.parametrize(
    ("draw", "covariates", "most"),
    [
        (scenarios.teams, ["team", "novelty"], 1.06),
        (useless, ["number", "label"], 1.05),
        (lambda random: groups(random, 3, 20.0), ["group"], 1.1),
        # The oracle knows each group's centre, which ten rows cannot teach. Without the groups it is 3.
        (lambda random: groups(random, 60, 1.0), ["group"], 1.6),
    ],
)
def test_covariates_help_or_cost_nothing(draw, covariates, most):
    excess, coverage = excess_and_coverage(tables(draw, 6), covariates)
    assert excess <= most and coverage >= 0.9


def test_covariates_come_in_any_container_and_serve_new_rows():
    table = scenarios.teams(np.random.default_rng(0), 800)
    frame = table[["team", "novelty"]]
    prior = jp.fit(table.estimate, table.se, covariates=frame)
    expected = prior.given(frame).scale
    for form in (
        pl.DataFrame(frame.to_dict("list")),
        frame.to_dict("list"),
        frame.to_numpy(),
        frame.astype({"team": "category"}),
    ):
        np.testing.assert_allclose(
            jp.fit(table.estimate, table.se, covariates=form).given(form).scale, expected
        )
    scales = prior.given({"novelty": [0, 0, 0, np.nan, 1e9], "team": ["A", "C", "new", None, "A"]}).scale
    assert scales[0] < scales[2] < scales[1] and scales[3] == 1 and np.isfinite(scales[4])
    for complaint, call in {
        "given": lambda: jp.posterior(1.0, 0, prior, 1.0, kind="random"),
        "lacks 'novelty'": lambda: prior.given({"team": ["A"]}),
        "holds labels": lambda: prior.given({"team": ["A"], "novelty": ["high"]}),
    }.items():
        with pytest.raises(ValueError, match=complaint):
            call()
