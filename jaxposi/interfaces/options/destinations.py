"""Checks on where a command will write, made before it does any work."""

import os
import stat
import sys
from argparse import Namespace
from pathlib import Path

from jaxposi.interfaces.tables.reading import STANDARD_INPUT
from jaxposi.interfaces.tables.writing import output_format


def check_destinations(arguments: Namespace) -> None:
    """Refuses an output that has no folder or no known format, or would replace another of the files."""
    table = getattr(arguments, "output", None)
    outputs = {"--output": table, "--save-prior": arguments.save_prior, "--plot": arguments.plot}
    inputs = (arguments.file, arguments.prior)
    read = [status for source in inputs if isinstance(source, str) and (status := _file_status(source))]
    seen: dict[Path, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        if not path.resolve().parent.is_dir():
            raise ValueError(f"{option}: there is no folder {path.parent}")
        if path.is_dir():
            raise ValueError(f"{option}: {path} is a folder")
        if path.exists() and any(os.path.samestat(path.stat(), status) for status in read):
            raise ValueError(f"{option}: {path} is an input, and would be overwritten; choose another name")
        if (other := seen.setdefault(path.resolve(), option)) != option:
            raise ValueError(f"{other} and {option} name the same file")
    if table:
        output_format(table)


def _file_status(source: str) -> os.stat_result | None:
    try:
        status = os.stat(sys.stdin.fileno() if source == STANDARD_INPUT else source)
    except OSError:  # reading it will say what is wrong
        return None
    return status if stat.S_ISREG(status.st_mode) else None
