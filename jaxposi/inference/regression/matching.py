"""The fixed kind with no prior: posteriors whose intervals cover for any β.

Given the selected model and the rest of the data, a least-squares estimate b is a normal truncated to a
union of intervals (Lee, Sun, Sun and Taylor 2016). Under the probability-matching prior for that model the
posterior is the confidence distribution,

    Pr(β ≤ θ | b) = Pr(a new estimate exceeds b | θ, the same model is selected).

Only the model is conditioned on. Adding its signs or order would leave one interval, and much longer
confidence intervals. A flat prior will not do: it undercovers at a sparse β.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from jaxposi.inference.regression.design import Design
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.model.column_rules import ColumnRule, Lasso, Screen
from jaxposi.numerics.normal import log_region

_DRAWS, _SIGMA_NODES = 16_000, 32
# A coefficient's distance from its estimate, in standard errors. A near tie reaches very far, and
# beyond this range float64 cannot compare two normal tails.
_SHIFTS = np.sinh(np.linspace(-16, 16, 1601))
# Past an interval this many standard errors long, the rest of the set changes no quantile that is drawn.
_LONG = 10.0
# A step across a boundary of the selection, relative to the size of the response.
_NUDGE = 1e-10


def _selecting_intervals(
    design: Design, rule: ColumnRule, signs: np.ndarray, direction: np.ndarray, long: float
) -> Iterator[tuple[float, float]]:
    """The intervals of t ≥ 0 for which `response + t × direction` selects the same columns, in order.

    It stops after one that is `long`. The line crosses one polyhedron for each set of signs that the rule
    gives along it, and they are visited in turn.
    """
    is_selected, change, t = signs != 0, direction @ design.columns, 0.0
    gram, y, nudge = design.columns.T @ design.columns, design.response, _NUDGE
    start, was_same = 0.0, True
    while True:
        is_same = np.array_equal(signs != 0, is_selected)
        if was_same and not is_same:
            yield start, t
        start, was_same = start if was_same else t, is_same
        # A stepwise path has left the model at the first other column, whatever steps follow.
        steps = np.abs(signs)
        signs = signs * (steps <= steps.min(where=~is_selected & (steps > 0), initial=np.inf))
        event = rule.event(gram, design.lengths, signs)
        distance = event.distance_to_edge(signs, y @ design.columns, change)
        # Rounding can leave y on the wrong side of a boundary, and then the next step is longer.
        nudge = _NUDGE if distance > 0 else 2 * nudge
        t = (y - design.response) @ direction + max(distance, 0)
        if t > long * _SHIFTS[-1] or (is_same and t - start > long):
            break
        y = design.response + (t + nudge * (long + np.linalg.norm(y))) * direction
        signs = rule.signs(design.columns, design.lengths, y)
    if is_same:
        yield start, t


def _truncation_sets(
    design: Design, rule: ColumnRule, signs: np.ndarray, directions: np.ndarray, long: float
) -> Iterator[list[np.ndarray]]:
    """For each unit direction, the selecting intervals below the estimate and above it, as distances."""
    if isinstance(rule, Screen | Lasso) and design.is_orthogonal():
        scores = (design.response @ design.columns)[signs != 0]
        for score, threshold in zip(scores, rule.thresholds(design.lengths)[signs != 0], strict=True):
            inward = np.array([[0, max(abs(score) - threshold, 0)], [abs(score) + threshold, np.inf]])
            outward = np.array([[0, np.inf]])
            yield [inward, outward] if score > 0 else [outward, inward]
        return
    for direction in directions:
        walks = (_selecting_intervals(design, rule, signs, side * direction, long) for side in (-1, 1))
        yield [np.array(list(walk)) for walk in walks]


def _confidence_distribution(
    below: np.ndarray, above: np.ndarray, sigmas: WeightedDraws, unit: float
) -> np.ndarray:
    """Its value at `unit × _SHIFTS`, averaged over σ."""
    sigma = sigmas.values[:, None]

    def log_mass(intervals: np.ndarray, means: np.ndarray) -> np.ndarray:
        start, stop = intervals.T[..., None, None] / sigma
        with np.errstate(all="ignore"):  # an interval may be empty
            return special.logsumexp(log_region(means / sigma, start, stop, np.True_), axis=0)

    log_odds = log_mass(above, unit * _SHIFTS) - log_mass(below, -unit * _SHIFTS)
    return np.maximum.accumulate(sigmas.weights @ special.expit(log_odds))


def _sigma_posterior(sigma: float, df: int) -> WeightedDraws:
    """On Gauss-Hermite nodes. The residual is independent of the selection, so it alone informs σ."""
    scores, weights = special.roots_hermitenorm(_SIGMA_NODES)
    held = np.abs(scores) < 5
    squares = special.chdtri(df, special.ndtr(scores[held]))
    return WeightedDraws(sigma * np.sqrt(df / squares), weights[held] / weights[held].sum())


def matching_posterior(
    rng: np.random.Generator,
    design: Design,
    rule: ColumnRule,
    signs: np.ndarray,
    sigma: float,
    knows_sigma: bool,
) -> tuple[WeightedDraws, WeightedDraws]:
    """Draws of the selected coefficients and of σ. The margins are joined by least squares' correlations."""
    chosen = np.flatnonzero(signs)
    estimator = design.estimator(chosen)
    lengths = np.linalg.norm(estimator, axis=1)
    directions = estimator / lengths[:, None]
    sigmas = WeightedDraws.of([sigma]) if knows_sigma else _sigma_posterior(sigma, design.residual_df)
    sets = _truncation_sets(design, rule, signs, directions, _LONG * sigmas.interval(0.99)[1])

    # Each margin takes evenly spaced quantiles, so that it carries no Monte Carlo noise.
    levels = (np.arange(_DRAWS) + 0.5) / _DRAWS
    values = np.linalg.qr(directions.T).R.T @ rng.standard_normal((len(chosen), _DRAWS))
    for margin, (below, above), name in zip(values, sets, design.names[chosen], strict=True):
        cdf = _confidence_distribution(below, above, sigmas, sigma)
        if not (cdf[0] < 0.01 and cdf[-1] > 0.99):
            raise ValueError(
                f"the selection was tied, so given it the data say nothing about {name!r}: "
                "give a proper prior, or use kind='random'"
            )
        scores = special.ndtri(np.clip(cdf, 1e-15, 1 - 1e-15))
        margin[np.argsort(margin)] = sigma * np.interp(special.ndtri(levels), scores, _SHIFTS)
    return WeightedDraws.of(estimator @ design.response + lengths * values.T), sigmas
