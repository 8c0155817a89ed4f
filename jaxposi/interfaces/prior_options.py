"""The prior and kind that the options ask for."""

from argparse import Namespace

import numpy as np

from jaxposi.inference.fitting.fit import DEFAULT_UNITS
from jaxposi.model.priors import Flat, NormalMixture, Prior
from jaxposi.storage import load_prior


def stated_prior(arguments: Namespace) -> tuple[Prior | None, str, str]:
    """The prior, or None if it is to be fitted; its units; and the kind."""
    prior: Prior | None = None
    if (arguments.weights is None) != (arguments.scales is None):
        raise ValueError("--weights and --scales go together")
    if arguments.weights and arguments.prior:
        raise ValueError("give either --prior, or --weights and --scales")
    if arguments.weights:
        prior = NormalMixture(arguments.weights, arguments.scales, units=arguments.prior_units or "effect")
    elif arguments.prior and arguments.prior != "flat":
        prior = load_prior(arguments.prior)
        if arguments.prior_units not in (None, prior.units):
            raise ValueError(
                f"--prior-units is {arguments.prior_units}, but {arguments.prior} is in {prior.units} units"
            )
    elif arguments.prior or arguments.kind == "fixed":
        prior = Flat(units="z")  # flat in either units, and quicker in these
    if prior is None:
        return None, arguments.prior_units or DEFAULT_UNITS, "random"
    if not prior.is_proper and arguments.kind == "random":
        raise ValueError("effects cannot be drawn from a flat prior, so it needs --kind fixed")
    return prior, prior.units, arguments.kind or ("random" if prior.is_proper else "fixed")


def describe_prior(prior: Prior, kind: str, *, fitted: bool) -> str:
    if not prior.is_proper:
        return f"Prior: flat, with the {kind} kind."
    scale = "the z scale (effect / standard error)" if prior.units == "z" else "the effect scale"
    start = f"Prior: {'fitted' if fitted else 'as given'}, on {scale}, with the {kind} kind"
    if not isinstance(prior, NormalMixture) or prior.locs.any():
        return f"{start}: {type(prior).__name__}."
    weights = prior.weights / prior.weights.sum()
    shown = sorted(np.argsort(-weights)[:4], key=lambda index: prior.scales[index])
    parts = [
        f"{weights[index]:.1%} "
        + (f"with sd {prior.scales[index]:.3g}" if prior.scales[index] else "exactly zero")
        for index in shown
    ]
    if len(weights) > len(shown):
        parts.append(f"{1 - weights[shown].sum():.1%} at {len(weights) - len(shown)} other scales")
    spread = np.sqrt(weights @ prior.scales**2)
    return f"{start}. It mixes zero-mean normals, with an overall sd of {spread:.3g}: {', '.join(parts)}."
