"""The fixed kind after stepwise selection, with no prior: posteriors whose intervals cover for any β.

A flat prior will not do here. Each close rival of a step pushes the posterior the same way, and its 95%
intervals covered 71%. Given the rest of the data, an estimate is a normal truncated to an interval, and the
probability-matching prior for that model makes its posterior the confidence distribution.
"""

import numpy as np
from scipy import special

from jaxposi.inference.regression.design import Design
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.model.column_rules import ColumnRule, Cone
from jaxposi.numerics.normal import log_region

_DRAWS = 16_000
_SIGMA_STRATA = 32
# A coefficient's distance from its estimate, in standard errors. A near tie reaches very far.
_SHIFTS = np.sinh(np.linspace(-13, 13, 1301))
_TIE = 1e-4


def _normal_scores(below: float, above: float) -> np.ndarray:
    """The confidence distribution on `_SHIFTS`, for an estimate at 0 that is confined to (below, above)."""
    estimate = np.zeros(())
    log_odds = log_region(_SHIFTS, estimate, above, np.True_) - log_region(_SHIFTS, below, estimate, np.True_)
    return np.maximum.accumulate(np.sign(log_odds) * -special.ndtri_exp(special.log_expit(-np.abs(log_odds))))


def _room(design: Design, cone: Cone, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the response can move down and up each unit direction and stay in the cone."""
    walls = cone.faces @ cone.contrasts @ design.columns.T
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = walls @ directions.T
        room = np.abs((walls @ design.response)[:, None] / rates)
    return -room.min(0, where=rates > 0, initial=np.inf), room.min(0, where=rates < 0, initial=np.inf)


def matching_posterior(
    random: np.random.Generator,
    design: Design,
    rule: ColumnRule,
    signs: np.ndarray,
    sigma: float,
    is_known: bool,
) -> tuple[WeightedDraws, WeightedDraws]:
    """Draws of the chosen coefficients and of σ. The margins are joined by least squares' correlations."""
    chosen, cone = np.flatnonzero(signs), rule.event(design.columns.T @ design.columns, design.lengths, signs)
    assert isinstance(cone, Cone)
    estimator = design.estimator(chosen)
    lengths = np.linalg.norm(estimator, axis=1)
    directions = estimator / lengths[:, None]
    below, above = _room(design, cone, directions)
    if np.minimum(-below, above).min() < _TIE * sigma:
        raise ValueError(
            "two columns tie at a step, so the data say nothing given the selection: "
            "give a proper prior, or use kind='random'"
        )
    # The residual is independent of the selection, so it alone informs σ.
    levels, df = (np.arange(_SIGMA_STRATA) + 0.5) / _SIGMA_STRATA, design.residual_df
    sigmas = np.array([sigma]) if is_known else sigma * np.sqrt(df / special.chdtri(df, levels))
    # Each margin takes evenly spaced quantiles, so that it carries no Monte Carlo noise.
    order = np.argsort(directions @ random.standard_normal((len(design.columns), _DRAWS)))
    scores: np.ndarray = np.empty(order.shape)
    np.put_along_axis(scores, order, special.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), axis=1)
    scores = scores.T.reshape(len(sigmas), -1, len(chosen))
    shifts = np.empty_like(scores)
    for stratum, column in np.ndindex(len(sigmas), len(chosen)):
        own = sigmas[stratum]
        curve = _normal_scores(below[column] / own, above[column] / own)
        shifts[stratum, :, column] = own * np.interp(scores[stratum, :, column], curve, _SHIFTS)
    values = estimator @ design.response + lengths * shifts.reshape(_DRAWS, -1)
    return (
        WeightedDraws(values, np.full(_DRAWS, 1 / _DRAWS)),
        WeightedDraws(sigmas, np.full(len(sigmas), 1 / len(sigmas))),
    )
