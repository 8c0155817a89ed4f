"""Totals, lists, ranks, winners and replication, against closed forms, quadrature and simulation."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import jaxposi as jp
from bench.truth import scenarios
from bench.truth.conjugate import Conjugate
from jaxposi import frequentist as fq
from jaxposi.inference.posteriors import totals
from jaxposi.inference.posteriors.lists import running_mean

QUICK = settings(max_examples=40, deadline=None, derandomize=True, database=None)
NORMAL, SPIKED = jp.NormalMixture([1.0], [2.0]), jp.NormalMixture([0.8, 0.2], [0.0, 2.0])
RANDOM = np.random.default_rng(0)
SE = RANDOM.uniform(0.5, 2, 200)
B = RANDOM.normal(0, np.hypot(SE, RANDOM.choice([0, 2], 200, p=[0.8, 0.2])))
KEPT = 4 / (4 + SE**2)
MEAN, VAR = KEPT * B, KEPT * SE**2


def random_kind(prior, b=B, se=SE, selection=1.96):
    return jp.posterior(b, selection, prior, se, kind="random")


def test_a_total_under_a_normal_prior():
    post = random_kind(NORMAL, np.append(B, np.nan), np.append(SE, 1))
    for where, rows in (None, B == B), ("selected", abs(B / SE) >= 1.96), (np.append(B > 1, True), B > 1):
        total, law = post.total(where), stats.norm(MEAN[rows].sum(), VAR[rows].sum() ** 0.5)
        assert (total.mean(), total.std(), *total.interval(0.9)) == pytest.approx(
            (law.mean(), law.std(), *law.interval(0.9))
        )
    nothing = post.total(np.False_)
    assert (nothing.mean(), nothing.std()) == (0, 0)
    assert random_kind(NORMAL, 2.5, 1.0).total().mean() == pytest.approx(2.0)
    assert random_kind(NORMAL, B[:0], 1.0).total().mean() == 0


@pytest.mark.parametrize("kind", ["random", "fixed"])
def test_a_sweep_is_summed_in_slabs(kind, monkeypatch):
    monkeypatch.setattr(totals, "_SLAB", 900)
    cuts = np.linspace(0, 3, 31)
    post = jp.posterior(B[:, None], cuts, SPIKED, SE[:, None], kind=kind)
    mean, var = (np.where(post.selected, each, 0) for each in post.moments())
    for axis in 0, -1, None:
        total = post.total("selected", axis)
        np.testing.assert_allclose([total.mean(), total.var()], [mean.sum(axis), var.sum(axis)], atol=1e-5)


def test_a_total_is_traced_and_differentiated(monkeypatch):
    monkeypatch.setattr(totals, "_SLAB", 900)
    cuts = np.linspace(0, 3, 31)

    def summed(scale):
        return (
            random_kind(jp.NormalMixture([1.0], [scale]), B[:, None], SE[:, None], cuts)
            .total("selected", 0)
            .mean()
        )

    value, slope = jax.jit(lambda scale: (summed(scale), jax.grad(lambda x: summed(x).sum())(scale)))(2.0)
    chosen = abs(B / SE)[:, None] >= cuts
    np.testing.assert_allclose(value, MEAN @ chosen, atol=1e-3)
    assert slope == pytest.approx((B * KEPT * (1 - KEPT) @ chosen).sum(), rel=1e-3)


def test_the_draws_of_a_fitted_prior_widen_a_total_however_it_is_summed(tmp_path):
    b, se = scenarios.lifts(np.random.default_rng(0), 6000).to_numpy().T[:2]
    jp.save_prior(jp.fit(b, se), tmp_path / "prior.json")
    prior, cuts = jp.load_prior(tmp_path / "prior.json"), np.array([-1.0, 4.0])
    drawn = [jp.NormalMixture(*lines) for lines in zip(*prior.draws[:3], strict=True)]
    changes = np.array([Conjugate(each, b, se).mean() for each in drawn]) - Conjugate(prior, b, se).mean()
    expected = np.mean((changes @ (b[:, None] / se[:, None] >= cuts)) ** 2, 0) ** 0.5

    def shared(b):
        total = random_kind(prior, b[:, None], se[:, None], jp.Above(cuts)).total("selected", axis=0)
        return (total.var() - total.own_var) ** 0.5

    np.testing.assert_allclose([shared(b), jax.jit(shared)(b)], [expected] * 2, rtol=0.1)


@pytest.mark.parametrize(
    "draw", [scenarios.rates, lambda random: scenarios.lifts(random, 500), scenarios.published]
)
@pytest.mark.slow
def test_totals_cover_under_the_default_fit(draw):
    covered = []
    for seed in range(50):
        b, se, truth, _ = draw(np.random.default_rng(seed)).to_numpy().T
        prior = jp.fit(b, se)
        drawn = [
            prior._replace(**dict(zip(prior.draws._fields, lines, strict=False)))
            for lines in zip(*filter(np.ndim, prior.draws), strict=True)
        ]
        post = Conjugate(prior, b, se)
        var = (post.shares * (post.sds**2 + (post.means - post.mean()) ** 2)).sum(0)
        changes = np.array([Conjugate(each, b, se).mean() for each in drawn]) - post.mean()
        for rows in b > 1.96 * se, b >= np.quantile(b, 0.9):
            lower, upper = jp.Total(post.mean() @ rows, var @ rows, changes @ rows).interval()
            covered.append(lower <= truth @ rows <= upper)
    assert np.mean(covered) >= 0.92


@QUICK
@given(
    st.lists(st.sampled_from([0.0, 0.01, 0.2, 0.5, 1.0, np.nan]) | st.floats(0, 1), min_size=1, max_size=12)
)
def test_a_list_has_the_mean_rate_of_the_rows_that_are_as_sure(rates):
    rates = np.array(rates)
    expected = [np.nan if np.isnan(rate) else rates[rates <= rate].mean() for rate in rates]
    np.testing.assert_allclose(running_mean(rates, None), expected, atol=1e-15)
    np.testing.assert_allclose(
        running_mean(np.stack([rates, rates[::-1]]), 1), [expected, expected[::-1]], atol=1e-15
    )


def test_q_and_s_values():
    null = 0.8 * stats.norm.pdf(B, 0, SE)
    lfdr = null / (null + 0.2 * stats.norm.pdf(B, 0, np.hypot(2, SE)))
    lfsr = lfdr + (1 - lfdr) * stats.norm.cdf(-abs(MEAN) / VAR**0.5)
    expected = [[rates[rates <= rate].mean() for rate in rates] for rates in (lfdr, lfsr)]

    def values(b):
        return random_kind(SPIKED, b).qvalue(), random_kind(SPIKED, b).svalue()

    np.testing.assert_allclose(values(B), expected, atol=1e-7)
    np.testing.assert_allclose(jax.jit(values)(B), expected, atol=1e-4)


def test_the_better_of_two():
    def first_wins(b):
        return random_kind(NORMAL, b, SE[:2]).rank_probability()[0]

    law = stats.norm(0, VAR[:2].sum() ** 0.5)
    assert first_wins(B[:2]) == pytest.approx(law.cdf(MEAN[0] - MEAN[1]), abs=1e-3)
    slope = jax.jit(jax.grad(first_wins))(B[:2])
    np.testing.assert_allclose(slope, law.pdf(MEAN[0] - MEAN[1]) * KEPT[:2] * [1, -1], atol=5e-3)


@pytest.mark.parametrize("top", [1, 5, 60, 199])
@pytest.mark.parametrize(("prior", "precision"), [(SPIKED, 1.0), (NORMAL, 1.0), (NORMAL, 300.0)])
def test_ranks_match_a_simulation(prior, precision, top):
    random, post, draws = np.random.default_rng(top), Conjugate(prior, B, SE / precision), 30_000
    is_slab = random.random((draws, 200)) < post.shares[-1]
    # The tiny term breaks the ties at zero.
    effects = (
        random.normal(size=is_slab.shape) * np.where(is_slab, post.sds[-1], 1e-12) + is_slab * post.means[-1]
    )
    expected = (effects >= np.partition(effects, -top, axis=1)[:, [-top]]).mean(0)
    chances = random_kind(prior, np.append(B, np.nan), np.append(SE / precision, 1)).rank_probability(top)
    assert np.isnan(chances[-1]) and chances[:-1].sum() == pytest.approx(top, rel=3e-3)
    assert (abs(chances[:-1] - expected) <= 0.002 + 4 * np.sqrt(expected * (1 - expected) / draws)).all()


def test_winners_and_what_they_had_to_beat():
    b, groups = np.array([3.0, 1.0, 2.0, np.nan, 5.0, 4.0, 9.0]), ["a", "a", "a", "a", "b", "c", None]
    np.testing.assert_array_equal(
        jp.winners(b, 2.0, groups).threshold, [1, 1.5, 1.5, np.nan, -np.inf, -np.inf, np.nan]
    )
    rule = jax.jit(lambda b: jp.winners(b, top=2))(b)
    np.testing.assert_array_equal(rule.threshold, [5, 5, 5, np.nan, 4, 5, 4])
    chosen = random_kind(
        NORMAL, b, 2.0, jp.winners(b, 2.0, pd.Series(groups, dtype="category"), top=2)
    ).selected
    assert chosen.tolist() == [True, False, True, False, True, True, False]


def test_a_winners_conditional_interval_covers():
    random = np.random.default_rng(0)
    beta, se = random.normal(0, 0.3, (4000, 5)), random.uniform(0.5, 1.5, (4000, 5))
    b = beta + se * random.normal(size=se.shape)
    rule = jp.winners(b, se, np.arange(4000)[:, None])
    won = rule.contains(b / se)
    lower, upper = fq.conditional_interval(b[won], jp.Above(rule.threshold[won]), se[won])
    assert won.sum() == 4000 and np.mean((lower <= beta[won]) & (beta[won] <= upper)) == pytest.approx(
        0.95, abs=0.01
    )


def test_replication_under_a_normal_prior():
    post, outward = random_kind(NORMAL), abs(MEAN)
    for new in SE / 2, 0.7, SE[::-1]:
        expected = stats.norm.sf(1.96 * new, outward, np.sqrt(VAR + new**2))
        np.testing.assert_allclose(post.replication(new, 1.96), expected, atol=1e-7)
    np.testing.assert_allclose(post.replication(SE[::-1], jp.Above(1.96)), expected * (B > 0), atol=1e-7)
    needed = post.required_se(0.8, 1.96)
    is_possible = stats.norm.cdf(outward / VAR**0.5) > 0.8
    np.testing.assert_array_equal(~np.isnan(needed), is_possible)
    np.testing.assert_allclose(
        stats.norm.sf(1.96 * needed, outward, np.sqrt(VAR + needed**2))[is_possible], 0.8
    )
    assert (post.required_se(0.01, 1.96) == np.inf).all()


def test_the_required_error_is_differentiated():
    def needed(b, power):
        return random_kind(NORMAL, b, 1.0).required_se(power, 1.96)

    slopes = jax.jit(jax.grad(needed, (0, 1)))(3.0, 0.8)
    expected = [(needed(3 + x, 0.8 + y) - needed(3 - x, 0.8 - y)) / 2e-5 for x, y in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(slopes, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("prior", "density", "null", "kind"),
    [
        (jp.StudentT(2, 0.3), stats.t(2, 0, 0.3).pdf, 0, "random"),
        (SPIKED, lambda x: 0.2 * stats.norm.pdf(x, 0, 2), 0.8, "fixed"),
        (jp.Flat(), np.ones_like, 0, "fixed"),
    ],
)
def test_replication_matches_quadrature(prior, density, null, kind):
    b, new = np.array([-2.2, 4.0, 3.0]), np.array([1.0, 0.02, 5.0])

    def expected(b, new):
        def likelihood(x):
            return stats.norm.pdf(b - x) / (
                (stats.norm.sf(2 - x) + stats.norm.cdf(-2 - x)) if kind == "fixed" else 1
            )

        x = np.linspace(-12, 14, 26_001)
        chance = stats.norm.sf(3 - np.sign(b) * x / new)
        masses = [integrate.simpson(density(x) * likelihood(x) * each, x=x) for each in (chance, 1)]
        return (masses[0] + null * likelihood(0) * stats.norm.sf(3)) / (masses[1] + null * likelihood(0))

    ours = jp.posterior(b, 2.0, prior, kind=kind).replication(new, 3.0)
    np.testing.assert_allclose(ours, list(map(expected, b, new)), atol=1e-6)


def test_a_frame_keeps_the_index_of_its_estimates():
    b = pd.Series(B[:3], ["x", "y", "x"])
    assert random_kind(NORMAL, b, 1.0).to_frame().index.equals(b.index)
    assert random_kind(NORMAL, b, 1.0, [[1.0], [2.0]]).to_frame().index.nlevels == 2


def test_bad_requests_are_named():
    post = random_kind(NORMAL)
    for complaint, call in {
        "where must be a mask": lambda: post.total("all"),
        "True and False": lambda: post.total(np.arange(200)),
        "do not broadcast": lambda: post.total(B[:3] > 0),
        "out of bounds": lambda: post.total(axis=1),
        "top must be": lambda: post.rank_probability(0),
        "se must be positive": lambda: post.replication(0.0, 1.96),
        "not BestOf": lambda: post.replication(1.0, jp.BestOf(3)),
        "power must lie": lambda: post.required_se(80, 1.96),
        "groups": lambda: jp.winners(B, groups=[1, 2]),
    }.items():
        with pytest.raises(ValueError, match=complaint):
            call()
    assert np.isnan(post.replication(np.append(-1, np.ones(199)), 1.96)).tolist() == [True] + [False] * 199
