"""Checks on where a command will write, made before it does any work."""

import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from jaxposi.interfaces.tables.reading import STANDARD_INPUT


def check_destinations(inputs: list[str | None], outputs: Mapping[str, Path | None]) -> None:
    """Refuses an output (keyed by its option) that has no folder, or would replace another of the files."""
    read = [status for source in inputs if source and (status := _file_status(source))]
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


def _file_status(source: str) -> os.stat_result | None:
    try:
        status = os.stat(sys.stdin.fileno() if source == STANDARD_INPUT else source)
    except OSError:  # reading it will say what is wrong
        return None
    return status if stat.S_ISREG(status.st_mode) else None
