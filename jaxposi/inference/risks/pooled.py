"""The risk of given thresholds over many standard errors."""

from typing import Any

import numpy as np

from jaxposi.inference.risks.risk import Risk, risk
from jaxposi.inference.risks.risk_curve import RULES, representative_errors
from jaxposi.model.priors import Prior


def pooled_risk(thresholds: np.ndarray, prior: Prior, se: np.ndarray, side: str, **options: Any) -> Risk:
    """As in the result of `tune`: means over se, with the rates pooled by selection probability."""
    se, weights = representative_errors(np.asarray(se, float))
    each = risk(RULES[side]((-1 if side == "below" else 1) * thresholds[:, None]), prior, se, **options)
    probability = each.probability @ weights
    shares = each.probability * weights / np.maximum(probability, 1e-300)[:, None]
    estimation_error, false_sign_rate = (
        (shares * x).sum(1) for x in (each.estimation_error, each.false_sign_rate)
    )
    return Risk(
        probability, each.selection_error @ weights, estimation_error, each.total @ weights, false_sign_rate
    )
