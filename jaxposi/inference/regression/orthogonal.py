"""Orthogonal columns with a known σ, where each coefficient is its own problem."""

import numpy as np

from jaxposi.inference.posteriors.posterior import Posterior, posterior
from jaxposi.inference.regression.design import Design
from jaxposi.model.column_rules import Box, ColumnRule
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Outside


def exact_posterior(
    design: Design, selection: ColumnRule, signs: np.ndarray, prior: Prior, kind: str, sigma: float
) -> Posterior:
    chosen = signs != 0
    estimate, se = design.least_squares(chosen, sigma)
    if kind == "random":
        return posterior(estimate, 0.0, prior, se, kind=kind)
    event = selection.event(np.eye(len(signs)), design.lengths, signs)
    assert isinstance(event, Box)
    z, lower, upper = estimate / se, event.lower[chosen] / sigma, event.upper[chosen] / sigma
    # A column at the very threshold stays selected, whatever the rounding.
    rule = Outside(np.where(z < 0, np.maximum(lower, z), lower), np.where(z > 0, np.minimum(upper, z), upper))
    return posterior(estimate, rule, prior, se, kind=kind)
