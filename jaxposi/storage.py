"""Priors as JSON files."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np

from jaxposi.atomic import written_whole
from jaxposi.model.families import Flat, LaplaceMixture, NormalMixture, StudentT
from jaxposi.model.priors import Prior

FORMAT_VERSION = 1
_FAMILIES: dict[str, type[Prior]] = {
    "normal_mixture": NormalMixture,
    "laplace_mixture": LaplaceMixture,
    "student_t": StudentT,
    "flat": Flat,
}
_LARGEST_FILE = 2**24


def save_prior(prior: Prior, path: str | os.PathLike[str]) -> None:
    """Writes the prior, with its units, as JSON. `load_prior` gives back the same numbers exactly.

    Raises:
        ValueError: If the prior holds code, as a `CustomPrior` does.
    """
    family = next((name for name, known in _FAMILIES.items() if type(prior) is known), None)
    if family is None:
        savable = ", ".join(known.__name__ for known in _FAMILIES.values())
        raise ValueError(f"prior must be one of {savable} to be saved, not {type(prior).__name__}")
    record = {"format_version": FORMAT_VERSION, "family": family, "units": prior.units}
    for field in dataclasses.fields(prior):  # type: ignore[arg-type]
        value = getattr(prior, field.name)
        if field.name != "units" and value is not None and value is not False:
            record[field.name] = value is True or np.asarray(value, float).tolist()
    with written_whole(Path(path)) as file:
        file.write(json.dumps(record, indent=2, allow_nan=False).encode() + b"\n")


def load_prior(path: str | os.PathLike[str]) -> Prior:
    """Reads a prior that `save_prior` or `jaxposi adjust --save-prior` wrote.

    Raises:
        ValueError: If the file is not such a prior, or is in a newer format.
    """
    with open(path, "rb") as file:
        content = file.read(_LARGEST_FILE)
    try:
        record = json.loads(content)
    except ValueError as error:
        raise ValueError(f"{path} is not a saved prior: it is not JSON ({error})") from None
    for key in ("format_version", "family", "units"):
        if not isinstance(record, dict) or key not in record:
            raise ValueError(f"{path} is not a saved prior: it has no {key!r}")
    if (version := record.pop("format_version")) != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version!r}, but this jaxposi reads {FORMAT_VERSION}")
    if (family := str(record.pop("family"))) not in _FAMILIES:
        raise ValueError(f"{path} has the family {family!r}, which is not one of {', '.join(_FAMILIES)}")
    try:
        return _FAMILIES[family](**record)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a valid prior: {error}") from None
