"""Runs a benchmark: `python -m bench NAME [options]`. With no name, lists them.

A benchmark is a module of this folder whose docstring shows its own command.
"""

import ast
import runpy
import sys
from pathlib import Path


def summaries():
    """Each benchmark's first line. The modules are not imported, since some set JAX up as they load."""
    docstrings = {
        path.stem: ast.get_docstring(ast.parse(path.read_bytes())) or ""
        for path in sorted(Path(__file__).parent.glob("*.py"))
    }
    return {name: text.splitlines()[0] for name, text in docstrings.items() if f"-m bench {name}" in text}


def main():
    known, name = summaries(), sys.argv[1] if sys.argv[1:] else "--help"
    listing = "\n".join(f"  {name:22} {summary}" for name, summary in known.items())
    if name in ("-h", "--help"):
        print(f"usage: python -m bench NAME [options]\n\n{listing}")
    elif name not in known:
        sys.exit(f"No benchmark is called {name}. Choose from:\n{listing}")
    else:
        del sys.argv[1]
        runpy.run_module(f"bench.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
