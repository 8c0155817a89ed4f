"""A slow posterior on a very fine grid, in NumPy and SciPy. It shares no code with jaxposi."""

import numpy as np
from scipy import special, stats

import jaxposi as jp

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


def log_region(t, lower, upper, inside):
    if not inside:
        return np.logaddexp(special.log_ndtr(lower - t), special.log_ndtr(t - upper))
    near, far = (
        special.log_ndtr(np.minimum(upper - t, t - lower)),
        special.log_ndtr(np.minimum(lower - t, t - upper)),
    )
    return near + np.log(-np.expm1(far - near))


def components(prior, se):
    """`(weight, loc, scale, standard log density)` of each component, on the z scale."""
    unit = se if prior.units == "effect" else 1.0
    if isinstance(prior, jp.Flat):
        return [(1.0, 0.0, 1.0, np.zeros_like)]
    if isinstance(prior, jp.StudentT):
        return [(1.0, prior.loc / unit, prior.scale / unit, lambda x: stats.t.logpdf(x, prior.df))]
    shape = stats.norm.logpdf if isinstance(prior, jp.NormalMixture) else lambda x: -abs(x) - np.log(2)
    parts = zip(prior.weights, prior.locs / unit, prior.scales / unit, strict=True)
    return [(weight, loc, scale, shape) for weight, loc, scale in parts]


def posterior_on_grid(b, lower, upper, prior, se=1.0, kind="fixed", cuts=()):
    """Nodes and their probabilities, for the region of z that b fell in. No panel straddles a cut."""
    z, parts = b / se, components(prior, se)
    spread = np.sinh(np.linspace(-26, 26, 1301))
    edges = [centre + 1e-3 * spread for centre in (0, *np.divide(cuts, se))] + [
        np.arange(-80, 80, 0.1),
        z + np.arange(-15, 15, 0.2),
    ]
    for _, loc, scale, _ in parts:
        edges += [loc + 1e-2 * scale * spread, loc + scale * np.arange(-60, 60, 0.3)]
    if np.isfinite(lower + upper):
        edges.append((lower + upper) / 2 + 1e-3 * spread)
    edges = np.unique(np.concatenate(edges))
    half = np.diff(edges)[:, None] / 2
    t = (edges[:-1, None] + half * (1 + _NODES)).ravel()

    with np.errstate(all="ignore"):
        smooth = [np.log(w / scale) + shape((t - loc) / scale) for w, loc, scale, shape in parts if scale > 0]
        log_mass = special.logsumexp([*smooth, np.full_like(t, -np.inf)], 0) + np.log(half * _WEIGHTS).ravel()
        for weight, loc, scale, _ in parts:
            if scale == 0:
                t, log_mass = np.append(t, loc), np.append(log_mass, np.log(weight))
        log_mass += _log_likelihood(t, z, lower, upper) if kind == "fixed" else -((z - t) ** 2) / 2
    return t * se, np.exp(log_mass - special.logsumexp(log_mass))


def _log_likelihood(t, z, lower, upper):
    inside = lower < z < upper
    plain = -((z - t) ** 2) / 2 - log_region(t, lower, upper, inside)
    # Far beyond the region the two squares cancel, so there they are subtracted by hand.
    above = t > (upper if inside else lower) + 50 if inside or upper == np.inf else np.zeros(t.shape, bool)
    below = t < (lower if inside else upper) - 50 if inside or lower == -np.inf else np.zeros(t.shape, bool)
    bound = np.where(above == inside, upper, lower)
    distance, width = abs(t - bound), upper - lower if inside else np.inf
    tail = special.erfcx(distance / 2**0.5) - np.exp(-width * (distance + width / 2)) * special.erfcx(
        (distance + width) / 2**0.5
    )
    return np.where(above | below, (z - bound) * (t - (z + bound) / 2) - np.log(tail / 2), plain)


def mean_and_std(*arguments, **options):
    beta, probability = posterior_on_grid(*arguments, **options)
    mean = probability @ beta
    return mean, np.sqrt(probability @ (beta - mean) ** 2)
