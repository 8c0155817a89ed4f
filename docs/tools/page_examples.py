"""A pytest plugin that runs the examples of the README and the manual.

Each page runs in a fresh folder that holds `examples/`. Its `python` blocks share one namespace, and of its
`sh` blocks the lines that call `jaxposi` run. An `output` block must show what the block before it printed.
`<!-- skip: next -->` skips a block. `--refresh` rewrites the `output` blocks and the files in docs/figures.
"""

import contextlib
import io
import math
import os
import re
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from matplotlib import pyplot
from sybil import Example, Sybil
from sybil.evaluators.python import PythonEvaluator
from sybil.parsers.markdown import CodeBlockParser, SkipParser

ROOT = Path(__file__).parents[2]
CALLS_JAXPOSI = re.compile(r"(^|\|)\s*(python -m )?jaxposi\s")
# The commands run under this interpreter, whatever else is on the PATH.
SHELL_PRELUDE = 'python() { "$PYTHON" "$@"; }; jaxposi() { python -m jaxposi "$@"; }; '
OUTPUT_BLOCK = re.compile(r"(?<=```output\n).*?(?=```)", re.DOTALL)
NUMBER = re.compile(r"(\d+\.\d+(?:e[-+]\d+)?)")
WIDTH = 100


@dataclass
class Page:
    """What one block of a page leaves for the next."""

    refresh: bool
    printed: str = ""
    outputs_seen: int = 0


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--refresh", action="store_true", help="rewrite the manual's outputs and figures")


@pytest.fixture(scope="module")
def _page(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Iterator[Page]:
    folder, page = tmp_path_factory.mktemp("page"), Page(pytestconfig.getoption("refresh"))
    shutil.copytree(ROOT / "examples", folder / "examples")
    with contextlib.chdir(folder):
        yield page
    pyplot.close("all")
    for figure in (ROOT / "docs/figures").iterdir():
        if page.refresh and (folder / figure.name).exists():
            shutil.copy(folder / figure.name, figure)


def run_python(example: Example) -> None:
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        PythonEvaluator()(example)
    example.namespace["_page"].printed = printed.getvalue()


def run_commands(example: Example) -> str | None:
    """Returns what went wrong, if anything did."""
    page = example.namespace["_page"]
    page.printed = ""
    for line in filter(CALLS_JAXPOSI.search, example.parsed.replace("\\\n", " ").splitlines()):
        command = ["bash", "-o", "pipefail", "-c", f"exec 2>&1; {SHELL_PRELUDE}{line}"]
        environment = {**os.environ, "PYTHON": sys.executable, "PYTHONUNBUFFERED": "1"}
        run = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        if run.returncode:
            return f"{line}\nended with status {run.returncode}:\n{run.stdout.decode()}"
        page.printed += run.stdout.decode()
    return None


def agree(shown: str, printed: str) -> bool:
    """Whether the words are the same, and the decimals within 1%, since machines round differently."""
    old, new = (NUMBER.split(" ".join(text.split())) for text in (shown, printed))
    return old[::2] == new[::2] and all(
        math.isclose(float(x), float(y), rel_tol=0.01) for x, y in zip(old[1::2], new[1::2], strict=True)
    )


def wrapped(text: str) -> str:
    """With long sentences broken into lines. The rows of a table, which hold runs of spaces, stay whole."""
    lines = (line.rstrip() for line in text.splitlines())
    return "".join(
        (line if "  " in line else textwrap.fill(line, WIDTH, subsequent_indent="  ")) + "\n"
        for line in lines
    )


def check_output(example: Example) -> str | None:
    page, path = example.namespace["_page"], Path(example.path)
    page.outputs_seen += 1
    if page.refresh:
        text = path.read_text()
        start, end = list(OUTPUT_BLOCK.finditer(text))[page.outputs_seen - 1].span()
        path.write_text(text[:start] + wrapped(page.printed) + text[end:])
    elif not agree(example.parsed, wrapped(page.printed)):
        return f"If this is right, run `.ci/docs refresh` and reread the page. It printed:\n{page.printed}"
    return None


pytest_collect_file = Sybil(
    parsers=[
        SkipParser(),
        CodeBlockParser("python", run_python),
        CodeBlockParser("sh", run_commands),
        CodeBlockParser("output", check_output),
    ],
    path=str(ROOT),
    pattern="*.md",
    fixtures=["_page"],
).pytest()
