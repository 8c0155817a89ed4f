"""The risk against the threshold."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxposi.inference.eager_arguments import eager_array
from jaxposi.inference.risks.risk import risk
from jaxposi.inference.risks.risk_curve import RULES, representative_errors
from jaxposi.inference.risks.tuning import tune
from jaxposi.interfaces.plots import canvas, inputs
from jaxposi.model.priors import Prior, as_se

_SELECTS = {"both": "|z| ≥ threshold", "above": "z ≥ threshold", "below": "z ≤ threshold"}


def risk_curve(
    prior: Prior,
    se: Any = None,
    *,
    kind: str,
    estimator: str = "bayes",
    cost: float = 0.0,
    side: str = "both",
    max_false_sign_rate: float | None = None,
    thresholds: Any = None,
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
    prior = inputs.host_prior(prior)
    se = eager_array(as_se(se, prior), "se", finite=False)
    options: dict[str, Any] = {"kind": kind, "estimator": estimator, "cost": eager_array(cost, "cost")}
    best = tune(prior, se, side=side, max_false_sign_rate=max_false_sign_rate, **options)
    optimum, sign = float(best.threshold), -1 if side == "below" else 1
    if thresholds is None:
        marks = [0.0, sign * optimum if np.isfinite(optimum) else 0.0]
        start = 0 if side == "both" else min(marks) - 3
        thresholds = sign * np.linspace(start, max(5, max(marks) + 2.5), 100)
    thresholds = inputs.grid(thresholds, "thresholds")

    se, weights = representative_errors(se)
    each = risk(RULES[side](sign * thresholds[:, None]), prior, se, **options)
    probability = each.probability @ weights
    estimation = each.probability * each.estimation_error @ weights

    ax = canvas.axes_or_new(ax)
    ax.plot(thresholds, each.total @ weights, color="black", linewidth=2, label="total")
    ax.plot(thresholds, each.selection_error @ weights, color=canvas.BLUE, label="selection error")
    ax.plot(thresholds, estimation, color=canvas.RED, label="Pr(S) × estimation error")
    if cost:
        ax.plot(thresholds, probability * float(cost), color=canvas.GREEN, label="Pr(S) × cost")
    if max_false_sign_rate is not None:
        barred = each.probability * each.false_sign_rate @ weights > max_false_sign_rate * probability
        label, full_height = f"false sign rate above {max_false_sign_rate:g}", ax.get_xaxis_transform()
        ax.fill_between(thresholds, 0, 1, barred, color="0.93", zorder=0, transform=full_height, label=label)
    if thresholds[0] <= optimum <= thresholds[-1]:
        ax.plot(optimum, best.risk.total, "ko", clip_on=False, label=f"optimum at {optimum:.3g}")
    else:
        ax.plot([], [], " ", label=f"optimum: {_off_the_plot(optimum, sign)}")
    ax.set_xlim(thresholds[0], thresholds[-1])
    ax.set_ylim(0, 1.1 * ax.dataLim.y1 or 1)
    unit = " (squared standard errors)" if prior.units == "z" else ""
    return canvas.finish(ax, f"threshold (selects {_SELECTS[side]})", f"risk{unit}")


def _off_the_plot(optimum: float, sign: int) -> str:
    if np.isnan(optimum):
        return "none, since the risk is infinite"
    if np.isinf(optimum):
        return "select nothing" if sign * optimum > 0 else "select everything"
    return f"{optimum:.3g}"
