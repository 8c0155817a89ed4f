"""A pytest plugin that runs the examples of the README and the manual.

A page's `python` blocks share one namespace. Of its `sh` blocks, the lines that call `jaxposi` run.
Each page gets a fresh folder with the files of `write_samples`. `<!-- skip: next -->` skips a block.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import ndtr
from sybil import Example, Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser, SkipParser

import jaxposi as jp

CALLS_JAXPOSI = re.compile(r"(^|\|)\s*(python -m )?jaxposi\s")
# The commands run under this interpreter, whatever else is on the PATH.
SHELL_PRELUDE = 'python() { "$PYTHON" "$@"; }; jaxposi() { python -m jaxposi "$@"; }; '


def write_samples() -> None:
    random = np.random.default_rng(0)
    se = random.uniform(0.5, 1.5, 1000)
    b = random.normal(0, random.choice([0.2, 3], se.size, p=[0.8, 0.2])) + random.normal(0, se)
    results = pd.DataFrame({"id": range(se.size), "beta": b, "se": se, "p": 2 * ndtr(-abs(b / se))})
    results.to_csv("results.csv", index=False)
    results.to_csv("results.tsv.gz", sep="\t", index=False)
    results.to_parquet("results.parquet")
    results.to_excel("results.xlsx", index=False)
    results[results.p < 0.05].to_csv("hits.csv", index=False)

    data = pd.DataFrame(random.normal(size=(200, 6)), columns=[f"x{index}" for index in range(1, 7)])
    data.assign(y=0.5 * data.x1 + 0.2 * data.x2 + random.normal(size=200)).to_csv("data.csv", index=False)
    jp.save_prior(jp.NormalMixture([0.8, 0.2], [0.2, 3]), "prior.json")


@pytest.fixture(scope="module")
def sample_folder(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("page"))
        write_samples()
        yield
    pyplot.close("all")


def run_commands(example: Example) -> str | None:
    """Returns what went wrong, if anything did."""
    for line in filter(CALLS_JAXPOSI.search, example.parsed.replace("\\\n", " ").splitlines()):
        command = ["bash", "-o", "pipefail", "-c", SHELL_PRELUDE + line]
        environment = {**os.environ, "PYTHON": sys.executable}
        run = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        if run.returncode:
            return f"{line}\nended with status {run.returncode}:\n{run.stderr.decode()}"
    return None


pytest_collect_file = Sybil(
    parsers=[SkipParser(), PythonCodeBlockParser(), CodeBlockParser("sh", run_commands)],
    path=str(Path(__file__).parents[2]),
    pattern="*.md",
    fixtures=["sample_folder"],
).pytest()
