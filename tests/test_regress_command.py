"""`jaxposi regress`, from a file to the table of coefficients."""

import re

import numpy as np
import pandas as pd
import pytest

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
        (["--response", "outcome", "--exclude", "dose", "age"], "no numeric column"),
        (["--response", "outcome", "--sigma", "0"], "--sigma"),
        (["--response", "outcome", "--screen", "-1"], "--screen"),
        (["--response", "outcome", "--seed", "-1"], "--seed"),
        (["--response", "outcome", "--level", "95"], "--level"),
    ],
)
def test_bad_options_are_named(table, tmp_path, capsys, options, message):
    table.to_csv(tmp_path / "in.csv", index=False)
    assert regress(tmp_path / "in.csv", *options) in (1, 2)
    assert re.search(f"error: .*{message}", capsys.readouterr().err)
