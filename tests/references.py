"""Values computed without jaxposi, by slow high-order quadrature, to about ten digits."""

import csv
from pathlib import Path

import numpy as np

import jaxposi as jp


def read(name, **wanted):
    """The columns of the rows that match `wanted`, as arrays."""
    with (Path(__file__).parent / "reference" / f"{name}.csv").open() as file:
        rows = [
            row for row in csv.DictReader(file) if all(row[key] == value for key, value in wanted.items())
        ]
    assert rows
    text = {"prior", "family", "kind", "estimator"}
    return {
        key: np.array([row[key] if key in text else float(row[key] or "nan") for row in rows])
        for key in rows[0]
    }


def prior_named(name):
    columns = read("priors", prior=name)
    family, weights, scales, locs = columns["family"][0], columns["weight"], columns["scale"], columns["loc"]
    if family == "flat":
        return jp.Flat()
    if family == "student":
        return jp.StudentT(columns["df"][0], scales[0], locs[0])
    return {"normal": jp.NormalMixture, "laplace": jp.LaplaceMixture}[family](weights, scales, locs)


PRIOR_NAMES = list(dict.fromkeys(read("priors")["prior"].tolist()))
