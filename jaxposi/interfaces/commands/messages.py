"""What every command tells the user, on standard error."""

import shutil
import sys
import textwrap

import numpy as np
from scipy.special import erf

from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior

_MOST_LISTED = 4


def report(*lines: str) -> None:
    """Wraps only on a terminal, so that logs keep a line per fact."""
    for line in lines:
        if sys.stderr.isatty():
            line = textwrap.fill(line, shutil.get_terminal_size().columns - 1, subsequent_indent="  ")
        print(line, file=sys.stderr)


def describe_prior(prior: Prior, kind: str, *, fitted: bool) -> str:
    if not prior.is_proper:
        return f"Prior: flat, with the {kind} kind."
    scale = "the z scale (effect / standard error)" if prior.units == "z" else "the effect scale"
    start = f"Prior: {'fitted' if fitted else 'as given'}, on {scale}, with the {kind} kind"
    if not isinstance(prior, NormalMixture) or prior.locs.any():
        return f"{start}: {type(prior).__name__}."
    weights, scales = prior.weights / prior.weights.sum(), prior.scales
    if len(weights) <= _MOST_LISTED or not scales.any():
        shape = ", ".join(
            f"{weight:.1%} {f'with sd {sd:.3g}' if sd else 'exactly zero'}"
            for weight, sd in zip(weights, scales, strict=True)
        )
    else:
        sizes = _size_quantiles(weights, scales, [0.5, 0.95])
        half, most = (f"within ±{size:.3g}" if size else "zero" for size in sizes)
        shape = f"half of the effects are {half}, and 95% are {most}"
    spread = np.sqrt(weights @ scales**2)
    return f"{start}. It mixes zero-mean normals, with an overall sd of {spread:.3g}: {shape}."


def _size_quantiles(weights: np.ndarray, scales: np.ndarray, shares: list[float]) -> np.ndarray:
    """Quantiles of |β| under a mixture of zero-mean normals, to three digits."""
    spread = scales > 0
    sizes = np.geomspace(scales[spread].min() / 100, 3 * scales.max(), 1000)
    below = weights[~spread].sum() + erf(sizes[:, None] / scales[spread] / np.sqrt(2)) @ weights[spread]
    return np.interp(shares, below, sizes, left=0)
