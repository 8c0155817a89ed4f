"""Builds the manual into site/, and fails on the faults that Zensical's strict mode lets pass."""

import importlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
PUBLIC_MODULES = ("jaxposi", "jaxposi.frequentist", "jaxposi.plot")


def faults(log: str) -> Iterator[str]:
    if "griffe:" in log:
        yield "A docstring is malformed: see the warning above."
    api = (ROOT / "site/api.html").read_text()
    for module in PUBLIC_MODULES:
        for name in importlib.import_module(module).__all__:
            if f'id="{module}.{name}"' not in api:
                yield f"docs/api.md does not document {module}.{name}."
    settings = (ROOT / "zensical.toml").read_text()
    for page in (ROOT / "docs").glob("*.md"):
        if f'"{page.name}"' not in settings:
            yield f"docs/{page.name} is not in the nav of zensical.toml."


if __name__ == "__main__":
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean"]
    build = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(build.stdout, end="")
    sys.exit(build.returncode or "\n".join(faults(build.stdout)) or 0)
