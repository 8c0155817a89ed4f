"""Priors as JSON files."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxposi.atomic import written_whole
from jaxposi.model.affine import Affine
from jaxposi.model.covariates import CovariatePrior, Term
from jaxposi.model.families import Draws, Flat, LaplaceMixture, NormalMixture, StudentT
from jaxposi.model.priors import Prior

FORMAT_VERSION = 2
# Format 2 only adds fields and families to format 1, so one reader serves both.
_READABLE = (1, 2)
_FAMILIES: dict[str, type[Prior]] = {
    "normal_mixture": NormalMixture,
    "laplace_mixture": LaplaceMixture,
    "student_t": StudentT,
    "flat": Flat,
    "affine": Affine,
    "covariates": CovariatePrior,
}
_LARGEST_FILE = 2**26


def save_prior(prior: Prior, path: str | os.PathLike[str]) -> None:
    """Writes the prior, with its units, as JSON. `load_prior` gives back the same numbers exactly.

    Raises:
        ValueError: If the prior holds code, as a `CustomPrior` does, or parameters for very many rows.
    """
    content = json.dumps({"format_version": FORMAT_VERSION, **_record(prior)}, indent=2, allow_nan=False)
    if len(content) >= _LARGEST_FILE:
        raise ValueError(
            f"prior would take over {_LARGEST_FILE >> 20} MiB: save the one that its rows' priors come from"
        )
    with written_whole(Path(path)) as file:
        file.write(content.encode() + b"\n")


def _record(prior: Prior) -> dict[str, Any]:
    family = next((name for name, known in _FAMILIES.items() if type(prior) is known), None)
    if family is None:
        savable = ", ".join(known.__name__ for known in _FAMILIES.values())
        raise ValueError(f"prior must be one of {savable} to be saved, not {type(prior).__name__}")
    return {"family": family, **_fields(prior)}


def _fields(tree: Any) -> dict[str, Any]:
    values = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {name: _plain(value) for name, value in values.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, Prior | Term):
        return _record(value) if isinstance(value, Prior) else _fields(value)
    if isinstance(value, Draws):
        return {name: _plain(lines) for name, lines in value._asdict().items() if lines is not None}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | bool) else np.asarray(value, float).tolist()


def load_prior(path: str | os.PathLike[str]) -> Any:
    """Reads a prior that `save_prior` or `jaxposi adjust --save-prior` wrote, in this release or an earlier.

    Raises:
        ValueError: If the file is not such a prior, or is in a newer format.
    """
    with open(path, "rb") as file:
        content = file.read(_LARGEST_FILE)
    try:
        record = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a saved prior: it is not JSON ({error})") from None
    for key in ("format_version", "family", "units"):
        if not isinstance(record, dict) or key not in record:
            raise ValueError(f"{path} is not a saved prior: it has no {key!r}")
    if (version := record.pop("format_version")) not in _READABLE:
        raise ValueError(
            f"{path} has format version {version!r}, but this jaxposi reads up to {FORMAT_VERSION}"
        )
    try:
        return _prior(record)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid prior: {error}") from None


def _prior(record: dict[str, Any]) -> Prior:
    if (family := str(record.pop("family", None))) not in _FAMILIES:
        raise ValueError(f"the family {family!r} is not one of {', '.join(_FAMILIES)}")
    return _FAMILIES[family](**{name: _field(name, value) for name, value in record.items()})


def _field(name: str, value: Any) -> Any:
    if name == "draws":
        return Draws(**value)
    if name == "terms":
        return [Term(**{"levels": None, "knots": None} | term) for term in value]
    return _prior(value) if isinstance(value, dict) else value
