"""The commands, from the command line to the output."""

import csv
import dataclasses
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import jaxposi as jp
from bench.truth import scenarios
from bench.truth.conjugate import Conjugate
from jaxposi import frequentist as fq
from jaxposi.interfaces.adjustment import svalues, tally
from jaxposi.interfaces.cli import main
from jaxposi.interfaces.commands import adjust, cache
from jaxposi.interfaces.commands.messages import describe_prior
from jaxposi.interfaces.tables import limits, table

ADDED = [
    "selected",
    "estimate_used",
    "se_used",
    "post_mean",
    "post_sd",
    "post_lower",
    "post_upper",
    "lfsr",
    "svalue",
    "note",
]
NORMAL = "--weights 1 --scales 2 --prior-units z"
RANDOM = np.random.default_rng(0)
SE = RANDOM.uniform(0.5, 2, 300)
Z = RANDOM.normal(size=300) * RANDOM.choice([1, 3], 300)
B = Z * SE


class Output:
    def __init__(self, captured):
        self.text, self.summary = captured
        self.rows = list(csv.DictReader(io.StringIO(self.text)))

    def __getitem__(self, name):
        if name == "selected":
            return np.array([row[name] == "true" for row in self.rows])
        return np.array([float(row[name] or "nan") for row in self.rows])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, after writing any columns to `in.csv`."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0, **columns):
        if columns:
            rows = [columns, *zip(*columns.values(), strict=True)]
            (tmp_path / "in.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        assert main(command.split()) == status
        return Output(capsys.readouterr())

    return run


def test_a_normal_prior_gives_the_conjugate_posterior(run):
    out = run(
        f"adjust in.csv {NORMAL} --level 0.9",
        id=["007", "x", "=A1"],
        b=["5.0", "NA", -1],
        se=[2, 1, 1],
        note="abc",
    )
    assert list(out.rows[0]) == ["id", "b", "se", "note_input", *ADDED]
    assert [(row["id"], row["b"]) for row in out.rows] == [("007", "5.0"), ("x", "NA"), ("=A1", "-1")]
    truth = stats.norm([4, np.nan, -0.8], np.sqrt(0.8) * np.array([2, 1, 1]))
    expected = [truth.mean(), truth.std(), *truth.interval(0.9), np.minimum(truth.cdf(0), truth.sf(0))]
    np.testing.assert_allclose([out[name] for name in ADDED[3:8]], expected, rtol=1e-6)
    assert list(out["selected"]) == [True, False, False] and "missing" in out.rows[1]["note"]
    for fact in (
        "Estimate: b. Standard error: se.",
        "1 could not be used",
        "Selected: 1 row",
        "median of 20.0%",
    ):
        assert fact in out.summary


def test_its_own_output_can_be_adjusted_again(run):
    run(f"adjust in.csv {NORMAL} -o once.csv", log2FoldChange=B, lfcSE=SE)
    again = run(f"adjust once.csv {NORMAL}")
    np.testing.assert_allclose([again["post_mean"], again["post_mean_input"]], [0.8 * B] * 2, rtol=1e-6)


def test_the_default_fits_a_prior_whatever_the_batches(run, monkeypatch):
    out = run("adjust in.csv --save-prior prior.json", beta=B, se=SE)
    prior = jp.fit(B, SE)
    np.testing.assert_allclose(jp.load_prior("prior.json").weights, prior.weights, rtol=1e-6)
    np.testing.assert_allclose(
        out["post_mean"], jp.posterior(B, 0, prior, SE, kind="random").mean(), atol=1e-6
    )
    np.testing.assert_array_equal(out["selected"], abs(Z) > stats.norm.isf(0.025))
    assert run("adjust in.csv --prior prior.json").text == out.text
    monkeypatch.setattr(table, "BATCH_ROWS", 150)
    np.testing.assert_allclose(run("adjust in.csv")["post_lower"], out["post_lower"], atol=1e-6)


def test_the_fixed_kind_alone_is_flat_and_compares_with_winnerscurse(run):
    out = run(
        "adjust in.csv --kind fixed --p-threshold 5e-8 --compare --tests 1000",
        b=[0.04771727, 0.01],
        se=[0.006568299] * 2,
    )
    assert (out["post_mean"][0], out["cond_mle"][0]) == pytest.approx((0.04575084, 0.04709173), abs=1e-6)
    assert out["fcr_upper"][0] == pytest.approx(0.04771727 + 0.006568299 * stats.norm.isf(0.025 / 1000))
    assert out["cond_lower"][0] < out["cond_mle"][0] < out["cond_upper"][0]
    assert out.rows[1]["note"] == "not selected" and np.isnan([out["post_mean"][1], out["cond_mle"][1]]).all()


@pytest.mark.parametrize(
    ("options", "selected"),
    [
        ("--threshold 3", abs(Z) >= 3),
        ("--side above", Z >= 1.644854),
        ("--side above --p-threshold 0.7", stats.norm.sf(Z) <= 0.7),
        ("--side below --threshold -2", Z <= -2),
        ("--side below --threshold 2", Z <= -2),
        ("--threshold cut", abs(Z) >= SE),
        ("--fdr 0.1", stats.false_discovery_control(2 * stats.norm.sf(abs(Z))) <= 0.1),
        ("--fdr 0.1 --side below", stats.false_discovery_control(stats.norm.cdf(Z)) <= 0.1),
        ("--fdr 0.1 --tests 3000", fq.bh([*Z, *np.zeros(2700)], q=0.1).selected[:300]),
        ("--fdr 1e-40", np.zeros(300, bool)),
    ],
)
def test_selection_options(options, selected, run):
    np.testing.assert_array_equal(
        run(f"adjust in.csv {NORMAL} {options}", b=B, se=SE, cut=SE)["selected"], selected
    )


def assert_saved_is(prior, b, se=1.0, atol=1e-6):
    saved = jp.load_prior("prior.json")
    np.testing.assert_allclose(
        Conjugate(saved, b, se).mean() / se, Conjugate(prior, b, se).mean() / se, atol=atol
    )


def test_hits_are_noticed_and_fitted_as_truncated(run):
    hits = Z[abs(Z) > 1.96]
    out = run("adjust in.csv --save-prior prior.json", z=hits)
    assert "only hits" in out.summary and "|z| >= 1.96 (p < 0.05)" in out.summary and out["selected"].all()
    assert_saved_is(jp.fit(hits, selection=stats.norm.isf(0.025)), hits)
    assert "--tests" in run("adjust in.csv --fdr 0.05", 1).summary
    np.testing.assert_array_equal(
        run("adjust in.csv --fdr 0.05 --tests 300")["selected"], fq.bh(Z).selected[abs(Z) > 1.96]
    )
    np.testing.assert_array_equal(run("adjust in.csv --threshold 4")["selected"], abs(hits) >= 4)
    assert "far from passing" in run("adjust in.csv --table hits --p-threshold 5e-8", 1).summary
    assert "only hits" not in run("adjust in.csv --table complete").summary


def test_rounded_hits_are_fitted_by_their_p_values(run):
    z = 5.46 + np.random.default_rng(0).exponential(0.5, 80)
    columns = {"b": (z * 0.0027).round(3), "se": [0.003] * 80, "p": 2 * stats.norm.sf(z)}
    out = run("adjust in.csv --prior-units z --save-prior prior.json", **columns)
    assert "p < 5e-08" in out.summary and out["selected"].all()
    assert_saved_is(jp.fit(z, selection=5.45131, units="z"), z, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "arguments", "words"),
    [
        ("published", "", {}, "partly filtered"),
        ("published", "--table partial", {}, "partly filtered"),
        ("best_arm", "", {}, "only winners"),
        ("best_arm", "--table winners", {}, "only winners"),
        ("fold_change_cut", "", {}, "|estimate| >= 0.585"),
        ("rates", "", {}, "give --null center"),
        ("rates", "--center 0.8", {"center": 0.8}, "around 0.8,"),
        ("rates", "--family normal --level 0.9", {"family": "normal"}, "(90% interval 0.79"),
        ("published", "--table partial --side above --threshold 2", {"selection": jp.Steps([2])}, "z = 2,"),
        (
            "published",
            "--table partial --side below --threshold 2",
            {"selection": jp.Steps([-2])},
            "z = -2,",
        ),
        ("lifts", "--table complete --prior-units z", {"selection": None, "units": "z"}, "the z scale"),
    ],
)
def test_the_command_fits_as_python_does(name, options, arguments, words, run):
    b, se = getattr(scenarios, name)(np.random.default_rng(0)).to_numpy().T[:2]
    assert words in run(f"adjust in.csv --save-prior prior.json {options}", b=b, se=se).summary
    assert_saved_is(jp.fit(b, se, **arguments), b, se)


def test_a_known_cut_on_the_estimate_and_a_column_of_p_thresholds(run):
    b, se = scenarios.fold_change_cut(np.random.default_rng(0), 100).to_numpy().T[:2]
    assert run("adjust in.csv --min-effect 0.585 --save-prior prior.json", b=b, se=se)["selected"].all()
    assert_saved_is(jp.fit(b, se, 0.585 / se), b, se)
    assert "as small as" in run("adjust in.csv --min-effect 2", 1).summary
    p = np.resize([0.05, 0.001], 300)
    hits = abs(Z) > jp.threshold_from_p(p)
    np.testing.assert_array_equal(run("adjust in.csv", b=B, se=SE, p_threshold=p)["selected"], hits)
    out = run("adjust in.csv --save-prior prior.json", b=B[hits], se=SE[hits], P_thresh=p[hits])
    assert "column P_thresh" in out.summary
    assert_saved_is(jp.fit(B[hits], SE[hits], jp.threshold_from_p(p[hits])), B, SE)


def test_standard_errors_are_rescaled_openly(run):
    b, se = scenarios.conservative_se(np.random.default_rng(0)).to_numpy().T[:2]
    out, found = run("adjust in.csv --side above --save-prior prior.json", b=b, se=se), jp.diagnose(b, se)
    np.testing.assert_allclose(out["se_used"], se * found.se_factor)
    total = jp.posterior(b, 0, cache.padded(found.prior), out["se_used"], kind="random").total(
        out["selected"]
    )
    variance = total.var() + found.factor_variance(b @ out["selected"] - total.mean())
    assert variance > 1.1 * total.var()
    assert f"to {total.mean() + 1.959964 * variance**0.5:.4g})" in out.summary
    assert "already shrunk" in out.summary and "in se_used" in out.summary
    np.testing.assert_array_equal(run("adjust in.csv --prior prior.json")["se_used"], se)
    out = run("adjust in.csv --inflation 1.44 --save-prior prior.json", b=B, se=SE)
    np.testing.assert_allclose(out["se_used"], 1.2 * SE)
    assert_saved_is(jp.fit(B, 1.2 * SE), B, 1.2 * SE)


def test_the_null_moves_selection_and_lfsr_alone(run):
    b, se, truth, _ = scenarios.rates(np.random.default_rng(0), spread=0.06).to_numpy().T
    plain, moved = run("adjust in.csv", b=b, se=se), run("adjust in.csv --null 0.75")
    assert plain["selected"].all() and plain["lfsr"].max() < 1e-3
    assert "shrank" not in plain.summary and "shrank" in moved.summary
    np.testing.assert_array_equal(moved["selected"], abs(b - 0.75) / se > 1.959964)
    for name in "estimate_used", "post_mean", "post_lower":
        np.testing.assert_allclose(moved[name], plain[name], atol=1e-6)
    for out, null in (moved, 0.75), (run("adjust in.csv --null center"), 0.8):
        sure = out["lfsr"] < 0.05
        assert sure.sum() > 40 and np.mean(np.sign(truth - null)[sure] != np.sign(b - null)[sure]) < 0.05


def test_covariates_are_fitted_saved_and_found_again(run, monkeypatch):
    rows = scenarios.teams(np.random.default_rng(0), 600)
    monkeypatch.setattr(table, "BATCH_ROWS", 200)
    out = run(
        "adjust in.csv --covariate team --covariate novelty --save-prior prior.json", **scenarios.shown(rows)
    )
    prior = jp.fit(rows.estimate, rows.se, covariates=rows[["team", "novelty"]]).given(rows)
    np.testing.assert_allclose(out["post_mean"], Conjugate(prior, rows.estimate, rows.se).mean(), atol=1e-5)
    assert "covariate team scales" in out.summary and run("adjust in.csv --prior prior.json").text == out.text


@pytest.mark.parametrize(("name", "count", "most"), [("rounded_p", 8, 1.6), ("rounded_ratio", 2, 1.1)])
def test_rough_rows_stay_in_the_fit_and_get_a_posterior(name, count, most, run):
    totals = np.zeros(4)
    for seed in range(count):
        rows = getattr(scenarios, name)(np.random.default_rng(seed))
        out = run("adjust in.csv", **scenarios.shown(rows))
        assert "known only roughly" in out.summary and (out["post_lower"] <= out["post_upper"]).all()
        errors = [((guess - rows.truth) / rows.se) ** 2 for guess in (out["post_mean"], rows.oracle)]
        terms = [*errors, rows.truth.between(out["post_lower"], out["post_upper"]), rows.se > 0]
        totals += np.array(terms)[:, rows.estimate >= rows.estimate.quantile(0.9)].sum(1)
    assert totals[0] / totals[1] <= most and totals[2] / totals[3] >= 0.9


def test_a_table_of_bounds_alone_is_not_taken_for_noise(run):
    b = scenarios.rounded_p(np.random.default_rng(1)).estimate
    out = run("adjust in.csv", b=b, p=["<.001"] * len(b))
    assert (out["post_mean"] / b > 0.6).all()


def test_a_bounded_p_gives_the_average_over_its_standard_errors(run):
    out = run(f"adjust in.csv {NORMAL}", b=[1.0], p=["<.05"])
    # With no other row to go by, z follows N(0, 5) past its bound, and β given z is N(0.8, 0.8 / z²).
    z = stats.truncnorm.ppf((np.arange(4000) + 0.5) / 4000, 1.959964 / 5**0.5, np.inf, scale=5**0.5)
    sd = 0.8**0.5 / z
    assert (out["post_mean"][0], out["post_sd"][0]) == pytest.approx((0.8, np.mean(sd**2) ** 0.5), rel=1e-3)
    below = [stats.norm.cdf(x, 0.8, sd).mean() for x in (out["post_lower"][0], 0, out["post_upper"][0])]
    assert below == pytest.approx([0.025, out["lfsr"][0], 0.975], abs=1e-4) and out["selected"].all()


def test_the_chances_and_the_total_in_any_batches(run, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 100)
    b = np.append(np.nan, B[1:])
    out = run(f"adjust in.csv {NORMAL} --side above --beyond 1.5 --top 3 --replicate 4", b=b, se=SE)
    law, post = (
        stats.norm(0.8 * b, 0.8**0.5 * SE),
        jp.posterior(b, 0, jp.NormalMixture([1], [2], units="z"), SE, kind="random"),
    )
    replicates = stats.norm.sf(1.644854 * SE / 2, 0.8 * b, np.sqrt(1.05) * SE) * (b > 0)
    expected = [post.svalue(), law.sf(1.5) + law.cdf(-1.5), post.rank_probability(3), replicates]
    np.testing.assert_allclose(
        [out[name] for name in ("svalue", "prob_beyond", "prob_top", "prob_replicate")], expected, atol=1e-6
    )
    rows = out["selected"]
    lower, upper = stats.norm.interval(0.95, law.mean()[rows].sum(), law.var()[rows].sum() ** 0.5)
    assert (
        f"interval {lower:.4g} to {upper:.4g}" in out.summary
        and f"{replicates[rows].sum():.1f} of the" in out.summary
    )
    held = [np.nansum(out["prob_top"][np.argsort(-key)[:3]]) for key in (out["prob_top"], b)]
    assert (
        "hold {:.1f} of the 3 largest effects, and one by the raw estimates {:.1f}".format(*held)
        in out.summary
    )
    lowest = run(f"adjust in.csv {NORMAL} --side below --top 3")["prob_top"]
    np.testing.assert_allclose(lowest, dataclasses.replace(post, b=-b).rank_probability(3), atol=3e-3)
    monkeypatch.setattr(svalues, "_MOST_EXACT_ROWS", 150)
    listed = run(f"adjust in.csv {NORMAL} --svalue 0.02")
    # Binned, a row's list may also hold rows that are less sure by up to 0.02%.
    lfsr = post.lfsr()[1:]
    least, most = (np.array([lfsr[lfsr <= rate * slack].mean() for rate in lfsr]) for slack in (1, 1.0002))
    assert (listed["svalue"][1:] >= least - 1e-9).all() and (listed["svalue"][1:] <= most + 1e-9).all()
    np.testing.assert_array_equal(listed["selected"], post.svalue() <= 0.02)
    assert "add up" not in listed.summary


def test_a_long_total_allows_for_the_priors_uncertainty(run, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 500)
    monkeypatch.setattr(tally, "_SAMPLED_ROWS", 200)
    b, se = scenarios.plain(np.random.default_rng(0)).to_numpy().T[:2]
    out = run("adjust in.csv --side above --threshold 0 --save-prior prior.json", b=b, se=se)
    total = jp.posterior(b, 0, jp.load_prior("prior.json"), se, kind="random").total(b >= 0)
    assert out["selected"].sum() > 400 and total.var() > 1.5 * total.own_var
    mean, lower, upper = map(
        float, re.search(r"up to (\S+) .* interval (\S+) to (\S+)\)", out.summary).groups()
    )
    assert mean == pytest.approx(total.mean(), rel=1e-3)
    assert upper - lower == pytest.approx(np.ptp(total.interval()), rel=0.05)


def test_each_row_keeps_its_lfsr_where_the_passes_cut_other_batches(run, monkeypatch):
    columns = {"b": np.append(np.nan, B[1:]), "se": SE, "remark": ["x" * 200] * 300}
    whole = run(f"adjust in.csv {NORMAL}", **columns)
    monkeypatch.setattr(limits, "CELL", 2000)
    monkeypatch.setattr(table, "_BATCH_BYTES", 5000)
    cut = run(f"adjust in.csv {NORMAL}")
    np.testing.assert_allclose([cut["lfsr"], cut["svalue"]], [whole["lfsr"], whole["svalue"]], rtol=1e-12)


@pytest.mark.parametrize(("side", "sign"), [("both", 1), ("below", -1)])
def test_each_groups_best_row_is_selected_and_conditioned_on(side, sign, run, monkeypatch):
    monkeypatch.setattr(table, "BATCH_ROWS", 100)
    groups = np.arange(300) % 70
    out = run(
        f"adjust in.csv --best-of test --side {side} --compare --save-prior prior.json",
        b=B,
        se=SE,
        test=groups,
    )
    best = np.sort(pd.Series(sign * B).groupby(groups).idxmax())
    np.testing.assert_array_equal(np.flatnonzero(out["selected"]), best)
    rule = jp.Above(jp.winners(sign * B, SE, groups).threshold[best])
    np.testing.assert_allclose(
        out["cond_mle"][best], sign * fq.conditional_mle(sign * B[best], rule, SE[best]), rtol=1e-6
    )
    assert_saved_is(jp.fit(B, SE), B, SE)


@pytest.mark.parametrize("option", ["covariate", "best_of"])
def test_labels_that_look_alike_are_named(option):
    def summary(last):
        frame = pd.DataFrame({"b": B, "se": SE, "site": [*["north", "south"] * 149, "east", last]})
        return jp.adjust(frame, **{option: "site"}).attrs["summary"]

    assert "different categories: 'site[north]', 'site[North.]'." in summary("North.")
    assert "look alike" not in summary("west")


def test_adjust_takes_frames_and_paths(run, capsys):
    expected = run(
        "adjust in.csv --threshold 2.5 --covariate note", id=["007"] * 300, b=B, se=SE, note=["x", "y"] * 150
    )
    frame = pd.read_csv("in.csv", dtype={"id": str}).set_index(np.arange(300) // 2)
    before, options = frame.copy(), {"threshold": 2.5, "covariate": ["note"], "compare": False, "quiet": True}
    results = [
        jp.adjust(given, **options) for given in (frame, pl.DataFrame(frame.to_dict("list")), Path("in.csv"))
    ]
    for result in results:
        assert list(result.columns) == list(expected.rows[0]) and list(result["id"]) == ["007"] * 300
        np.testing.assert_allclose([result["b"], result["post_mean"]], [B, expected["post_mean"]], atol=1e-9)
    assert (
        isinstance(results[1], pl.DataFrame) and results[0].index.equals(frame.index) and frame.equals(before)
    )
    assert results[0].attrs["summary"] == expected.summary.strip() and not capsys.readouterr().err
    mixed = pd.DataFrame({"lift": [5.0, 1.0], "p": [0.01, "<.001"], 3: [None, None]})
    np.testing.assert_allclose(
        jp.adjust(mixed, prior=jp.NormalMixture([1], [2], units="z")).post_mean, [4, 0.8]
    )
    for complaint, options in {"--colour": {"colour": 1}, "between 0 and 1": {"level": 95}}.items():
        with pytest.raises(ValueError, match=complaint):
            jp.adjust(frame, **options)


def test_a_hit_that_falls_short_has_its_own_z_as_threshold(run):
    p = [0.05, 5e-8, "NA"]
    out = run("adjust in.csv --kind fixed --table hits --p-threshold cut", z=[-3, 5, 4], cut=p)
    expected = jp.posterior([-3, 5], [1.959964, 5], jp.Flat(units="z"), kind="fixed").mean()
    np.testing.assert_allclose(out["post_mean"][:2], expected, atol=1e-6)
    assert (
        list(out["selected"]) == [True, True, False]
        and out.rows[2]["note"] == "threshold is missing or not a number"
    )


def test_tune_finds_the_threshold_at_which_selection_pays(run):
    # Under N(0, 2²) the posterior mean 0.8 z saves its own square, and z itself saves 0.6 z².
    found = json.loads(run("tune --weights 1 --scales 2 --cost 1 --json").text)
    assert (found["bayes"]["threshold"], found["mle"]["threshold"]) == pytest.approx(
        (1.25, 0.6**-0.5), abs=1e-5
    )
    free = run("tune --weights 1 --scales 2")
    assert free.text.splitlines()[1].split()[:2] == ["bayes", "0"] and "--cost" in free.summary
    scaled = json.loads(run("tune in.csv --weights 1 --scales 6 --cost 9 --json", b=[1], se=[3]).text)
    assert scaled["bayes"]["threshold"] == pytest.approx(1.25, abs=1e-5)


def test_tune_says_which_question_it_answered_and_finds_the_gain(run):
    options = "tune in.csv --weights 1 --scales 2 --side above --cost 0.3"
    squared = run(options, b=B, se=SE).summary
    assert "least squared error" in squared and "--loss gain" in squared and "with --cost" not in squared
    found = json.loads(run(f"{options} --loss gain --json").text)

    def gain(cut):
        spread = np.hypot(2, SE)
        return np.mean(
            4 / spread * stats.norm.pdf(cut * SE / spread) - 0.3 * stats.norm.sf(cut * SE / spread)
        )

    best = found["bayes"]["threshold"]
    assert (found["bayes"]["gain"], found["usual"]["gain"]) == pytest.approx(
        (gain(best), gain(1.644854)), rel=1e-5
    )
    assert gain(best) > max(gain(best - 0.01), gain(best + 0.01))
    for name in "small_se", "middling_se", "large_se":
        se = found[name]["se"]
        assert found[name]["threshold"] == pytest.approx(0.3 * (4 + se**2) / 4 / se, abs=1e-5)
    assert f"earns most is z >= {best:.4g} " in run(f"{options} --loss gain").summary


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("adjust missing.csv", "missing.csv: No such file"),
        ("adjust .", "Is a directory"),
        ("adjust in.csv -o ./in.csv", "would be overwritten"),
        ("adjust in.csv --save-prior in.csv", "would be overwritten"),
        ("adjust in.csv -o out.csv --save-prior out.csv", "same file"),
        ("adjust in.csv -o nowhere/out.csv", "no folder"),
        ("adjust in.csv -o out.json", ".parquet"),
        ("adjust in.csv --prior normal", "--weights and --scales"),
        ("adjust in.csv --weights 1", "go together"),
        ("adjust in.csv --weights 1,-1 --scales 1,1", "weights must be"),
        ("adjust in.csv --prior flat --kind random", "--kind fixed"),
        ("adjust in.csv --p-threshold 5", "at most 1"),
        ("adjust in.csv --threshold -2", "negative"),
        ("adjust in.csv --table hits --threshold 3", "far from passing"),
        ("adjust in.csv --fdr 0.1 --tests 5", "300 usable rows"),
        ("adjust in.csv --covariate team", "no column is called 'team'"),
        ("adjust in.csv --kind fixed --center 1", "shapes a fitted prior"),
        ("adjust in.csv --table hits", "as low as"),
        ("adjust in.csv --table complete --min-effect 1", "cannot go with"),
        ("adjust in.csv --kind fixed --svalue 0.05", "every row's posterior"),
        ("adjust in.csv --best-of team", "no column is called 'team'"),
        ("tune", "give a FILE"),
        ("tune in.csv --kind fixed", "flat prior"),
    ],
)
def test_a_mistake_gets_a_message_and_no_output(command, complaint, run):
    out = run(command, 1, b=B, se=SE)
    assert complaint in out.summary and not out.text and os.listdir() == ["in.csv"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_output(number, run, monkeypatch):
    def rows_then_signal(batches):
        yield next(batches)
        signal.raise_signal(number)

    monkeypatch.setattr(adjust, "ahead", rows_then_signal)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(SystemExit) as stop:
        sys.exit(run("adjust in.csv -o out.parquet", 128 + number, b=B, se=SE) and 128 + number)
    signal.signal(signal.SIGINT, previous)
    assert stop.value.code == 128 + number and os.listdir() == ["in.csv"]


def test_the_cache_is_kept_only_where_it_can_be_written(tmp_path, monkeypatch):
    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "file" / "cache"))
    cache.keep_compilations()
    assert settings == {"jax_enable_compilation_cache": False}
    settings.clear()
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    cache.keep_compilations()
    assert settings == {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }


def test_the_oldest_entries_leave_its_own_cache_only(tmp_path, monkeypatch):
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(cache.platformdirs, "user_cache_dir", lambda _: tmp_path)
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    for time, name in enumerate(["notes", "b-cache", "c-cache", "a-cache"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (time, time))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    cache.keep_compilations()
    assert len(os.listdir(tmp_path)) == 4
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    cache.keep_compilations()
    assert sorted(os.listdir(tmp_path)) == ["a-cache", "c-cache", "notes"]


def test_mixtures_of_nearby_sizes_share_compiled_code():
    for size in 17, 24:
        prior = cache.padded(jp.NormalMixture(np.ones(size), np.arange(size), units="z"))
        assert (len(prior.weights), prior.units) == (24, "z")
        assert prior.weights @ prior.scales == sum(range(size)) and prior.weights.sum() == size


@pytest.mark.parametrize(
    ("null", "words"),
    [
        (0, "half of the effects are within ±1.35, and 95% are within ±3.92"),
        (12, "are zero, and 95% are within ±2.56"),
    ],
)
def test_a_large_mixture_is_described_by_its_quantiles(null, words):
    assert words in describe_prior(
        jp.NormalMixture([null, 1, 1, 1, 1], [0, 2, 2, 2, 2]), "random", fitted=True
    )


def test_as_a_process_it_reads_a_pipe_and_keeps_a_cache(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "jaxposi", "adjust", "-", *NORMAL.split()]
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        command, input="z\n5\n", env=environment, capture_output=True, text=True, check=True
    )
    assert Output((done.stdout, done.stderr))["post_mean"] == pytest.approx([4])
    assert (tmp_path / "cache").is_dir() and "pandas." not in done.stderr and "matplotlib" not in done.stderr


def test_the_version_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "jaxposi", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("jaxposi 0.") and "numpy" not in done.stderr


def test_the_package_lists_its_names_and_has_no_others():
    assert {"posterior", "__version__"} <= set(dir(jp)) and all(hasattr(jp, name) for name in jp.__all__)
    with pytest.raises(AttributeError, match="no attribute 'posteriour'"):
        _ = jp.posteriour
