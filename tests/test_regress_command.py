"""`jaxposi regress`, from a file to the table of coefficients."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxposi as jp
from jaxposi.interfaces.cli import main
from jaxposi.interfaces.observations import read_observations
from jaxposi.interfaces.tables.reading import open_table


def regress(path, *options):
    try:
        return main(["regress", str(path), "--ess", "500", *map(str, options)])
    except SystemExit as refusal:
        return refusal.code


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    dose, age = rng.normal(size=(2, 40))
    outcome = np.where(np.arange(40) == 3, np.nan, dose + 0.1 * age + rng.normal(size=40))
    return pd.DataFrame(
        {"id": [f"p{row}" for row in range(40)], "dose": dose, "age": age, "outcome": outcome}
    )


@pytest.mark.parametrize("options", [(), ("--lasso", 2, "--weights", "0.9,0.1", "--scales", "0.2,4")])
def test_results_follow_the_columns_units(table, tmp_path, capsys, options):
    results = []
    for units in [1, 1, 1], [1e3, 1e-4, 1e5]:
        table.assign(**(table[["dose", "age", "outcome"]] * units)).to_csv(tmp_path / "in.csv")
        assert (
            regress(tmp_path / "in.csv", "--response", "outcome", "-o", tmp_path / "out.csv", *options) == 0
        )
        results.append(pd.read_csv(tmp_path / "out.csv", index_col="term"))
    assert results[0].index.tolist() == results[1].index.tolist() == ["dose"]
    assert results[0].post_lower.item() < 1 < results[0].post_upper.item()
    assert abs(results[1].post_mean.item() / 100 - results[0].post_mean.item()) < 5 * results[0].mcse.item()
    printed = capsys.readouterr()
    assert all(word in printed.out for word in ("naive", "adjusted", "PoSI", "dose"))
    assert "'id'" in printed.err
    assert "1 of 40 rows" in printed.err


@pytest.mark.parametrize("rule", [(), ("--stepwise",), ("--stepwise", 2), ("--model", "site", "dose")])
def test_a_text_column_is_a_predictor(table, tmp_path, capsys, rule):
    site = np.tile(["east", " north", "east", "north", ""], 8)
    table = table.assign(site=site, outcome=table.outcome + 4 * (site != "east"), remark=["late"] + [""] * 39)
    table.to_csv(tmp_path / "in.csv")
    written = "-o", tmp_path / "out.csv", "--save-prior", tmp_path / "prior.json"
    assert regress(tmp_path / "in.csv", "--response", "outcome", *rule, *written) == 0
    north = pd.read_csv(tmp_path / "out.csv", index_col="term").loc["site[north]"]
    assert 2 < north.post_lower < 4 < north.post_upper < 6
    assert re.search("(?s)identifiers: 'id'.*empty: 'remark'.*9 of 40 rows", capsys.readouterr().err)
    assert jp.load_prior(tmp_path / "prior.json").units == "z"


@pytest.mark.parametrize("rule", [(), ("--lasso", 3)])
def test_more_columns_than_rows_need_no_option(tmp_path, capsys, rule):
    X = np.random.default_rng(0).normal(size=(30, 61))
    pd.DataFrame(X[:, :60]).add_prefix("x").assign(y=3 * X[:, 7] + X[:, 60]).to_csv(tmp_path / "in.csv")
    written = "-o", tmp_path / "out.csv", "--plot", tmp_path / "out.svg"
    assert regress(tmp_path / "in.csv", "--response", "y", *rule, *written) == 0
    strongest = pd.read_csv(tmp_path / "out.csv", index_col="term").loc["x7"]
    assert 2 < strongest.post_lower < 3 < strongest.post_upper < 4
    assert "PoSI" not in capsys.readouterr().out


@pytest.mark.parametrize("rule", [(), ("--lasso", 2), ("--stepwise", 1)])
def test_the_fixed_kind_takes_the_default_of_the_library(table, tmp_path, capsys, rule):
    table.to_csv(tmp_path / "in.csv", index=False)
    assert regress(tmp_path / "in.csv", "--response", "outcome", "--kind", "fixed", *rule) == 0
    assert "fixed kind, probability-matching prior" in capsys.readouterr().out


def test_a_row_of_totals_is_no_observation(table, tmp_path):
    table.loc[len(table)] = ["Total", *table[["dose", "age", "outcome"]].sum()]
    table.to_csv(tmp_path / "in.csv", index=False)
    with open_table(str(tmp_path / "in.csv")) as file:
        _, y, notes = read_observations(file, "outcome", (), ())
    np.testing.assert_array_equal(y, table.outcome[:-1].dropna())
    assert "totals" in notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--response", "weight"], "no column is called 'weight'.*'dose'"),
        (["--response", "id"], "'id' must hold numbers"),
        (["--response", "outcome", "--predictors", "outcome"], "is the response"),
        (["--response", "outcome", "--exclude", "dose", "age"], "no column to predict"),
        (["--response", "weight", "--exclude", "height"], "2 things.*'weight'.*'height'"),
        (["--response", "outcome", "--predictors", "id", "dose"], "cannot be used.*'id'"),
        (["--response", "outcome", "--lasso", "cv", "--kind", "fixed"], "cannot condition.*random"),
        (["--response", "outcome", "--kind", "fixed", "--save-prior", "p.json"], "no prior to save"),
        (["--response", "outcome", "--stepwise", "1.5"], "--stepwise"),
        (["--response", "outcome", "--sigma", "0"], "--sigma"),
        (["--response", "outcome", "--screen", "-1"], "--screen"),
        (["--response", "outcome", "--seed", "-1"], "--seed"),
        (["--response", "outcome", "--level", "95"], "--level"),
    ],
)
def test_bad_options_are_named(table, tmp_path, capsys, options, message):
    table.to_csv(tmp_path / "in.csv", index=False)
    assert regress(tmp_path / "in.csv", *options) in (1, 2)
    assert re.search(f"(?s)error: .*{message}", capsys.readouterr().err)
