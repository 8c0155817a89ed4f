"""The risk against the threshold."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxposi.arrays import Floats
from jaxposi.inference.eager_arguments import eager_array
from jaxposi.inference.risks.risk import Risk
from jaxposi.inference.risks.tuning import Tuning, pooled_risk, tune
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.model.priors import Prior, as_se
from jaxposi.model.rules import threshold_from_p

_SELECTS = {"both": "|z| ≥ threshold", "above": "z ≥ threshold", "below": "z ≤ threshold"}


def risk_curve(
    prior: Prior,
    se: ArrayLike | None = None,
    *,
    kind: str,
    estimator: str = "bayes",
    cost: float = 0.0,
    side: str = "both",
    max_false_sign_rate: float | None = None,
    thresholds: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The total risk against the threshold, with the parts that add up to it and the optimum.

    Args:
        prior: Any proper prior.
        se: One standard error, or many, whose mean risk is then drawn.
        kind: `"fixed"` or `"random"`.
        estimator: `"bayes"` or `"mle"`.
        cost: The price of each selected coefficient.
        side: `"both"`, `"above"` or `"below"`, as in `tune`.
        max_false_sign_rate: Thresholds that exceed it are greyed out, and the optimum keeps to it.
        thresholds: The thresholds to draw at. The default reaches well past the optimum.
        ax: Where to draw.
    """
    options = {"kind": kind, "estimator": estimator, "cost": cost}
    best, thresholds, curve = _sweep(prior, se, side, max_false_sign_rate, thresholds, options)
    ax = canvas.axes_or_new(ax)
    ax.plot(thresholds, curve.total, color="black", linewidth=2, label="total")
    ax.plot(thresholds, curve.selection_error, color=canvas.BLUE, label="selection error")
    ax.plot(
        thresholds,
        curve.probability * curve.estimation_error,
        color=canvas.RED,
        label="Pr(S) × estimation error",
    )
    if cost:
        ax.plot(thresholds, curve.probability * float(cost), color=canvas.GREEN, label="Pr(S) × cost")
    _mark(ax, thresholds, curve, float(best.threshold), float(best.risk.total), side, max_false_sign_rate)
    ax.set_ylim(0, 1.1 * ax.dataLim.y1 or 1)
    unit = " (squared standard errors)" if prior.units == "z" else ""
    return canvas.finish(ax, f"threshold (selects {_SELECTS[side]})", f"risk{unit}")


def gain_curve(
    prior: Prior,
    se: ArrayLike | None = None,
    *,
    kind: str,
    cost: float = 0.0,
    side: str = "both",
    max_false_sign_rate: float | None = None,
    thresholds: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What a threshold earns for each estimate, with the best one and p < 0.05.

    The arguments are those of `risk_curve`. The gain and `cost` are in the units of the effect.
    """
    options = {"kind": kind, "cost": cost, "loss": "gain"}
    best, thresholds, curve = _sweep(prior, se, side, max_false_sign_rate, thresholds, options)
    ax = canvas.axes_or_new(ax)
    ax.axhline(0, color=canvas.PALE, linewidth=0.8)
    ax.plot(thresholds, -curve.total, color="black", linewidth=2, label="gain")
    usual = float(threshold_from_p(0.05 if side == "both" else 0.1)) * (-1 if side == "below" else 1)
    ax.axvline(
        usual, color=canvas.RED, linestyle=":", label=f"{'' if side == 'both' else 'one-sided '}p = 0.05"
    )
    _mark(ax, thresholds, curve, float(best.threshold), -float(best.risk.total), side, max_false_sign_rate)
    if (peak := -curve.total.min()) > 0:  # the losses of a lax threshold must not flatten the peak
        ax.set_ylim(max(min(-curve.total.max(), 0), -peak) - 0.05 * peak, 1.15 * peak)
    return canvas.finish(ax, f"threshold (selects {_SELECTS[side]})", "expected gain for each estimate")


def _sweep(
    prior: Prior, se: Any, side: str, limit: float | None, thresholds: Any, options: dict[str, Any]
) -> tuple[Tuning, Floats, Risk]:
    prior, options = inputs.host_prior(prior), options | {"cost": eager_array(options["cost"], "cost")}
    se = eager_array(as_se(se, prior), "se", finite=False)
    best = tune(prior, se, side=side, max_false_sign_rate=limit, **options)
    optimum, sign = float(best.threshold), -1 if side == "below" else 1
    if thresholds is None:
        marks = [0.0, sign * optimum if np.isfinite(optimum) else 0.0]
        start = 0 if side == "both" else min(marks) - 3
        thresholds = sign * np.linspace(start, max(5, max(marks) + 2.5), 100)
    thresholds = inputs.grid(thresholds, "thresholds")
    return best, thresholds, pooled_risk(thresholds, prior, se, side, **options)


def _mark(
    ax: Axes,
    thresholds: Floats,
    curve: Risk,
    optimum: float,
    height: float,
    side: str,
    limit: float | None,
) -> None:
    """The optimum, and the thresholds that break the limit on the false sign rate."""
    if limit is not None:
        barred, full_height = curve.false_sign_rate > limit, ax.get_xaxis_transform()
        label = f"false sign rate above {limit:g}"
        ax.fill_between(thresholds, 0, 1, barred, color="0.93", zorder=0, transform=full_height, label=label)
    if thresholds[0] <= optimum <= thresholds[-1]:
        ax.plot(optimum, height, "ko", clip_on=False, label=f"optimum at {optimum:.3g}")
    else:
        ax.plot([], [], " ", label=f"optimum: {_off_the_plot(optimum, side)}")
    ax.set_xlim(thresholds[0], thresholds[-1])


def _off_the_plot(optimum: float, side: str) -> str:
    if np.isnan(optimum):
        return "none, since the risk is infinite"
    if np.isinf(optimum):
        return "select nothing" if (optimum > 0) != (side == "below") else "select everything"
    return f"{optimum:.3g}"
