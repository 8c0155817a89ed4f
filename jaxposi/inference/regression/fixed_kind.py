"""The event that the fixed kind conditions on, if the design allows that kind a posterior."""

import numpy as np

from jaxposi.inference.regression.constraints import Constraints, standardise
from jaxposi.inference.regression.design import Design
from jaxposi.model.column_rules import ColumnRule

MAX_FIXED_COLUMNS = 100


def check_rule(selection: ColumnRule) -> None:
    if not selection.has_event():
        raise ValueError(
            f"kind='fixed' cannot condition on how {selection!r} chooses its model: use kind='random', "
            "which holds for any choice, or set a threshold, a penalty or a number of steps in advance"
        )


def check_design(design: Design, is_separable: bool) -> None:
    rank, size = design.columns.shape
    if size > design.rows:
        raise ValueError(
            f"kind='fixed' needs more rows than columns, but X has {size} columns: use kind='random'"
        )
    if rank < size:
        raise ValueError(
            f"kind='fixed' needs independent columns, but {design.collinear_names(np.arange(size))} are "
            "collinear: drop one, or use kind='random'"
        )
    if size > MAX_FIXED_COLUMNS and not is_separable:
        raise ValueError(
            f"kind='fixed' takes at most {MAX_FIXED_COLUMNS} columns here, not {size}: use kind='random'"
        )


def selection_event(design: Design, selection: ColumnRule, signs: np.ndarray, sigma: float) -> Constraints:
    gram = design.columns.T @ design.columns
    event = selection.event(gram, design.lengths, signs)
    return standardise(event, gram, design.response @ design.columns, signs != 0, sigma)


def check_flat_posterior(design: Design, event: Constraints, sigma_is_known: bool) -> None:
    if event.gaps().min() < 1e-7:
        raise ValueError(
            "a column lies exactly on the edge of selection, where the flat prior has no posterior: "
            "use a proper prior, or a threshold that was not read off these data"
        )
    # As σ grows, the range of each mean grows like σ² (like σ if its sign is free), against σ^-df.
    needed = 2 * len(event.observed) - event.has_free_sign().sum() + 5
    if not sigma_is_known and design.residual_df < needed:
        raise ValueError(
            f"a flat prior with unknown sigma needs {needed - design.residual_df} more rows here "
            "for the posterior to have a variance: give sigma or a proper prior, or use kind='random'"
        )
