"""A prior over the data that it should explain."""

import itertools
import math
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxposi.arrays import Floats
from jaxposi.inference.eager_arguments import eager_array
from jaxposi.inference.fitting.likelihood import log_marginals
from jaxposi.inference.joint import adjusted_prior_logpdf
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.interfaces.plots.thinning import evenly_ranked
from jaxposi.model.priors import Prior, as_se, check_prior
from jaxposi.model.rules import Rule, as_rule, is_usable
from jaxposi.numerics.arguments import broadcast_shape

_POINTS, _TYPICAL_ROWS = 400, 128
# Fewer rows can share a sign by chance.
_FEWEST_OF_ONE_SIGN = 8
# An axis of z reaches at least this far.
_LEAST_Z = 4.0


def fitted_prior(
    b: ArrayLike, prior: Prior, se: ArrayLike | None = None, selection: Any = None, *, ax: Axes | None = None
) -> Axes:
    """A histogram of the rows, the density that the prior and the selection predict, and the prior itself.

    A prior fits if its prediction follows the histogram. The scale is logarithmic, since the tails
    decide how much the selected rows shrink. The axis is `z = b / se`, or b where the table was cut on
    b or lies far from zero. Bad rows are left out.

    Args:
        b: The estimates.
        prior: Any proper prior.
        se: The standard errors.
        selection: The rule that every row passed, such as that of `diagnose`. If the rows all have one
            sign, the prediction is of that sign too.
        ax: Where to draw.
    """
    check_prior(prior, "random", needs_proper="the density of the data")
    prior, rule = inputs.host_prior(prior), as_rule(0.0 if selection is None else selection)
    b, se = eager_array(b, "b", finite=False), eager_array(as_se(se, prior), "se", finite=False)
    rule = inputs.on_host(rule, "selection")
    shape = broadcast_shape(b=b, se=se, selection=rule, prior=prior.row_parameters())
    with np.errstate(all="ignore"):
        rows = np.flatnonzero(np.broadcast_to(is_usable(se, rule, b / se), shape))
    if not len(rows):
        raise ValueError("there is no row with a finite b and a positive se to draw")
    b, setting = (
        np.broadcast_to(b, shape).flat[rows],
        inputs.take_rows((se, rule, prior.row_parameters()), shape, rows),
    )
    is_of_z, cuts = _axis(b, *setting[:2])
    values = b / setting[0] if is_of_z else b
    edges = _edges(values, cuts, is_of_z)

    if varying := [leaf for leaf in jax.tree.leaves(setting) if leaf.ndim]:
        setting = inputs.take_rows(setting, b.shape, evenly_ranked(_TYPICAL_ROWS, *varying))
    se, rule, parameters = setting
    first = prior.with_row_parameters(*(np.ravel(parameter)[0] for parameter in parameters))
    prior, unit = prior.with_row_parameters(*parameters), np.atleast_1d(se if is_of_z else 1.0)
    x = np.linspace(edges[0], edges[-1], _POINTS)[:, None]
    # A two-sided rule beside rows of one sign means that the other sign was turned or dropped.
    sides = (1, -1) if _common_sign(b) and selection is not None else (1,)
    predicted = sum(
        np.exp(log_marginals(side * x * unit, prior, se, rule)) * unit * rule.contains(side * x * unit / se)
        for side in sides
    ).mean(1)  # type: ignore[union-attr]
    effects = (np.exp(adjusted_prior_logpdf(x * unit, 0.0, prior, se, kind="fixed")) * unit).mean(1)

    ax = canvas.axes_or_new(ax)
    counts = np.histogram(values, edges)[0]
    heights, beyond = counts / (len(b) * np.diff(edges)), len(b) - counts.sum()
    label = f"data ({100 * beyond / len(b):.2g}% beyond the axis)" if beyond else "data"
    ax.stairs(heights, edges, fill=True, color=canvas.PALE, label=label)
    ax.plot(x, predicted, color=canvas.BLUE, label="predicted by the prior")
    ax.plot(x, effects, "--", color=canvas.RED, label=_prior_label(first, "β / se" if is_of_z else "β"))
    peak = max(heights.max(), np.nanmax(predicted, initial=0), 1 / np.ptp(edges))
    bottom = min(np.min(heights, where=counts > 0, initial=peak) / 4, peak / 100)
    # The top quarter is left for the legend.
    ax.set(xlim=(edges[0], edges[-1]), ylim=(bottom, peak * (peak / bottom) ** 0.35), yscale="log")
    return canvas.finish(ax, "z = b / se" if is_of_z else "estimate b", "density", loc="upper left")


def _axis(b: Floats, se: Floats, rule: Rule) -> tuple[bool, list[float]]:
    """Whether to draw z and not b, and the cuts on that axis that many rows share."""

    def shared(unit: Floats | float) -> dict[float, float]:
        """The outermost bounds that a quarter of the rows have in common, with their shares."""
        bounds = [np.ravel(bound * unit) for bound in rule.bends()] if rule.intervals() else []
        ends = [(each, end) for each in bounds for end in (each.min(), each.max()) if 0 < abs(end) < np.inf]
        shares = {float(end): np.isclose(each, end, atol=0).mean() for each, end in ends}
        return {end: share for end, share in shares.items() if share > max(0.25, 1.5 / len(b))}

    on_z, on_b = shared(1.0), shared(se)
    lower, middle, upper = np.quantile(b, [0.1, 0.5, 0.9])
    is_far = len(b) >= _FEWEST_OF_ONE_SIGN and upper - lower < abs(middle) / 2
    is_of_b = max(on_b.values(), default=0) > max(on_z.values(), default=0) or (is_far and not on_z)
    return not is_of_b, list(on_b if is_of_b else on_z)


def _edges(values: Floats, cuts: list[float], is_of_z: bool) -> Floats:
    """Bins with an edge at each cut, which widen outward as the rows thin. Extreme rows lie beyond them."""
    middle = 0.0 if is_of_z or cuts else float(np.median(values))
    size = np.abs(values - middle)
    usual = 2 * np.quantile(size, 0.99, method="lower")
    reach = max(12, usual) if is_of_z else usual or abs(middle) / 10 or 1
    least = _LEAST_Z if is_of_z else min(size.max(), reach) / 10 or reach
    shown = values[size <= reach] - middle
    low, high = min(1.05 * shown.min(initial=0), -least), max(1.05 * shown.max(initial=0), least)
    sign = _common_sign(values) * (not middle)
    low, high = low * (sign <= 0), high * (sign >= 0)
    # Bins are even within about `core` of the middle, and beyond it grow in proportion to the distance.
    core = 2 * np.quantile(size, 0.5) or high - low
    low, high, *places = np.arcsinh(np.array([low, high, *sorted(cuts)]) / core)
    width = (high - low) / np.clip(3 * len(values) ** (1 / 3), 8, 100)
    marks = [low]
    for place in places:
        if marks[-1] + width / 4 < place < high - width / 4:
            marks.append(place)
    stretches = itertools.pairwise([*marks, high])
    pieces = [np.linspace(start, end, math.ceil((end - start) / width) + 1) for start, end in stretches]
    return middle + core * np.sinh(np.unique(np.concatenate(pieces)))


def _common_sign(values: Floats) -> int:
    return (int(values.min() >= 0) - int(values.max() <= 0)) * (len(values) >= _FEWEST_OF_ONE_SIGN)


def _prior_label(prior: Prior, subject: str) -> str:
    pieces = inputs.host_pieces(prior)
    if (mass := pieces.weight[pieces.scale == 0].sum()) < 1e-3:
        return f"prior on {subject}"
    place = "in point masses" if pieces.loc[pieces.scale == 0].any() else "at zero"
    return f"prior on {subject},\nplus {100 * mass:.3g}% {place}"
