"""The model that a rule selects, with its penalty or its number of steps tuned if it has none."""

import warnings

import numpy as np

from jaxposi.inference.regression.coding import Candidates, column_names
from jaxposi.inference.regression.design import Design
from jaxposi.inference.text_table import listed
from jaxposi.model.column_rules import ColumnRule, Columns, Lasso, Screen, Stepwise, forward_path
from jaxposi.numerics.threads import SERIAL_BLAS

_FOLDS, _PENALTIES = 10, 100


def choose(
    selection: ColumnRule, candidates: Candidates, y: np.ndarray, design: Design, fit_intercept: bool
) -> tuple[np.ndarray, str]:
    """The signs of the design's columns, which are 0 outside the model, and a name for the choice."""
    match selection:
        case Columns():
            return _named_columns(selection, candidates, design), "Columns"
        case Stepwise(steps=None):
            return _stepwise_by_bic(design), "Stepwise by BIC"
        case Stepwise():
            name = f"Stepwise({selection.steps})"
        case Lasso(penalty=str()):
            penalty = _cross_validated_penalty(selection, candidates.matrix, y, design, fit_intercept)
            selection = Lasso(penalty, standardize=selection.standardize)
            name = f"Lasso({penalty:.4g}), by cross-validation,"
        case Lasso(penalty=setting) | Screen(threshold=setting):
            name = f"{type(selection).__name__}({float(setting):.4g})"
    return selection.signs(design.columns, design.lengths, design.response), name


def _named_columns(selection: Columns, candidates: Candidates, design: Design) -> np.ndarray:
    names, wanted = np.array(column_names(candidates.codings), object), list(selection.indices_or_names)
    if wanted and all(isinstance(entry, bool) for entry in wanted):
        if len(wanted) != len(names):
            raise ValueError(f"Columns has a mask of {len(wanted)}, but X has {len(names)} coded columns")
        wanted = np.flatnonzero(wanted).tolist()
    owners = np.array([coding.name for coding in candidates.codings for _ in coding.column_names()], object)
    found = [
        np.flatnonzero((names == entry) | (owners == entry) | (np.arange(len(names), dtype=object) == entry))
        for entry in wanted
    ]
    if unknown := [entry for entry, places in zip(wanted, found, strict=True) if not len(places)]:
        known = f"its {len(names)} coded columns are {listed(names.tolist())}."
        raise ValueError(" ".join([f"X has no column {listed(unknown)}; {known}", *candidates.notes]))
    model = [place for places in found for place in places]
    if constant := names[np.setdiff1d(model, design.positions).astype(int)].tolist():
        raise ValueError(f"the chosen columns {listed(constant)} are constant, so they have no coefficients")
    return np.isin(design.positions, model) * 1.0


def _stepwise_by_bic(design: Design) -> np.ndarray:
    size, rows = len(design.lengths), design.rows
    # With as many columns as rows the plain BIC goes on until y is fitted exactly, so it is extended.
    cost = np.log(rows) + (np.log(size) if size >= rows else 0)
    signs, total = np.zeros(size), design.response @ design.response + design.residual_norm**2
    squares = total
    for step, (column, score) in enumerate(forward_path(design.columns, design.response), 1):
        if step >= rows or squares <= 1e-14 * total or score**2 <= -np.expm1(-cost / rows) * squares:
            break
        signs[column], squares = np.sign(score), squares - score**2
    return signs


def _cross_validated_penalty(
    selection: Lasso, X: np.ndarray, y: np.ndarray, design: Design, fit_intercept: bool
) -> float:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import KFold

    if len(y) < 3:
        raise ValueError(f"cross-validation needs at least 3 rows, not {len(y)}")
    units = design.lengths if selection.standardize else np.ones_like(design.lengths)
    largest = np.abs(design.response @ design.columns * design.lengths / units).max()
    if not largest:
        return 1.0  # any penalty selects nothing
    # The range is glmnet's. Measuring y in the largest penalty keeps the solver's numbers moderate.
    shares = np.geomspace(1, 1e-2 if len(units) >= design.rows else 1e-4, _PENALTIES)
    folds = KFold(min(_FOLDS, len(y)), shuffle=True, random_state=0)
    search = LassoCV(alphas=shares / len(y), cv=folds, fit_intercept=bool(fit_intercept))
    with warnings.catch_warnings(), SERIAL_BLAS:
        # A rough fit at a tiny penalty is enough to rank it, and the chosen one is solved exactly.
        warnings.simplefilter("ignore", ConvergenceWarning)
        search.fit(X[:, design.positions] / units, y / largest)
    # At the largest penalty a column is on the point of entering, and rounding must not let it in.
    return float(search.alpha_ * len(y) * largest * (1 + 1e-9))
