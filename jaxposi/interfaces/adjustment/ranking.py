"""Winners and ranks. They compare each row with all the others, so they hold a few numbers for every row."""

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.inference.winners import winners
from jaxposi.interfaces.adjustment.model import Model
from jaxposi.interfaces.adjustment.rows import Calibration, Rows, joined_rows
from jaxposi.interfaces.adjustment.survey import Survey

_MOST_RANKED_ROWS = 10**6


def thresholds_to_win(survey: Survey, calibration: Calibration, is_lowest: bool) -> Floats:
    """For every row of the table, the strength at which it is the best of its group."""
    b, se, codes = np.full((3, survey.spool.rows), np.nan)
    is_rough, positions = np.zeros(len(b), bool), {"": np.nan}
    for batch in survey.spool.batches():
        assert batch.groups
        own = np.array([positions.setdefault(level, len(positions)) for level in batch.groups.levels])
        codes[batch.start :][: len(batch.groups.codes)] = own[batch.groups.codes]
        for rows in calibration.rows_of(batch):
            b[rows.positions], se[rows.positions] = rows.b.mean(1) * (-1 if is_lowest else 1), rows.se[:, 0]
            is_rough[rows.positions] = rows.log_share is not None
    thresholds = winners(b, se, codes).threshold
    # A rough row wins or loses by its estimate, whatever its standard error.
    return np.where(is_rough, np.where(b / se >= thresholds, -np.inf, np.inf), thresholds)


def top_chances(survey: Survey, calibration: Calibration, model: Model, top: int, is_lowest: bool) -> Floats:
    """For every row of the table, the chance that its effect is among the `top` largest, or lowest."""
    if survey.rows > _MOST_RANKED_ROWS:
        raise ValueError(f"--top ranks at most {_MOST_RANKED_ROWS:,} rows, but the table has {survey.rows:,}")

    def as_exact(rows: Rows) -> Rows:
        """A rough row is ranked as if it had the standard error that it is given."""
        post = None if rows.log_share is None else model.posterior(rows)
        return (
            rows._replace(b=rows.b.mean(1, keepdims=True), se=post.se()[:, None], log_share=None)
            if post
            else rows
        )

    post = model.posterior(joined_rows([as_exact(rows) for rows in survey.all_rows(calibration)]))
    assert post
    chances, size = np.full(survey.spool.rows, np.nan), len(post.rows.positions)
    # To be among the lowest few is not to be among all the rest.
    of_largest = post.in_effects.rank_probability(size - top if is_lowest and top < size else top)[:, 0]
    chances[post.rows.positions] = 1 - of_largest if is_lowest and top < size else of_largest
    return chances
