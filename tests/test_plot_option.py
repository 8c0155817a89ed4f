"""`--plot` on the commands."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from jaxposi.interfaces.cli import main
from jaxposi.interfaces.commands import figures
from jaxposi.interfaces.tables import table

PRIOR = "--weights 0.5,0.5 --scales 1,1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"beta": np.random.default_rng(0).normal(0, 2, 300), "se": 1.0}).to_csv(
        "in.csv", index=False
    )


def texts(path):
    return {"".join(node.itertext()) for node in ElementTree.parse(path).findall(".//{*}text")}


def test_adjust_draws_the_rows_of_every_batch(monkeypatch, capsys):
    drawn, draw = [], figures.draw_marks
    monkeypatch.setattr(figures, "draw_marks", lambda *given: drawn.append(given[0]) or draw(*given))
    monkeypatch.setattr(table, "BATCH_ROWS", 100)
    assert main(f"adjust in.csv {PRIOR} -o out.csv --level 0.9 --plot out.svg".split()) == 0
    written = pd.read_csv("out.csv")
    np.testing.assert_allclose(np.sort(drawn[0].mean), np.sort(written.post_mean))
    assert drawn[0].selected.sum() == written.selected.sum()
    assert {"predicted by the prior", "90% interval (some rows)"} <= texts("out.svg")
    assert capsys.readouterr().err.endswith("Wrote out.csv.\nWrote out.svg.\n")


def test_tune_marks_each_optimum():
    assert main(f"tune {PRIOR} --cost 1 --plot risk.svg".split()) == 0
    # z / 2 repays a cost of 1 beyond z = 2, and z itself never does better than zero.
    assert {"optimum at 2", "optimum: select nothing"} <= texts("risk.svg")


def test_regress_shows_names_as_text(capsys):
    data = {"$a$ <b>": [1, 0, 0], "年齢": [0, 1, 0], "y": [4, 5, 0]}
    pd.DataFrame(data).to_csv("data.csv", index=False)
    command = f"regress data.csv --response y --sigma 1 --no-intercept {PRIOR} --plot"
    assert main(f"{command} out.svg".split()) == 0
    assert {"$a$ <b>", "年齢"} <= texts("out.svg")
    assert main(f"{command} out.PNG".split()) == 0
    assert Path("out.PNG").read_bytes().startswith(b"\x89PNG")
    assert capsys.readouterr().err.count("The font lacks") == 1


def test_a_bad_destination_is_refused_before_any_work(capsys):
    assert main(["adjust", "in.csv", "--plot", "missing/out.png"]) == 1
    with pytest.raises(SystemExit):
        main(["adjust", "in.csv", "--plot", "out.csv"])
    output, errors = capsys.readouterr()
    assert not output
    assert "--plot: there is no folder missing" in errors
    assert "out.csv must end in .png, .pdf or .svg" in errors
