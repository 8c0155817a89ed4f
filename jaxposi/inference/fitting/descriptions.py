"""Accounts and priors in plain words."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.accounts import Account
from jaxposi.inference.fitting.filters import Bands, Best, Cut, Filter, Leaky, OneSided, Rounded
from jaxposi.inference.fitting.search import Known
from jaxposi.model.covariates import CovariatePrior, Term
from jaxposi.model.families import NormalMixture

_MOST_LISTED = 4
_SIGNS = {1: "positive", -1: "negative"}


class Options(NamedTuple):
    """How an interface spells the settings that overrule a fit."""

    contents: dict[str, str]
    centre: str
    units: str
    prior: str
    factor: str
    family: str


IN_PYTHON = Options(
    contents={
        "complete": "selection=None",
        "hits": "the threshold as selection",
        "partial": "selection=jaxposi.Steps(cuts)",
        "winners": "selection=jaxposi.BestOf(tries)",
    },
    centre="center={}",
    units='units="{}"',
    prior="write down a prior of your own",
    factor="The prior goes with se × {:.3g}",
    family='family="normal"',
)


def describe_threshold(cut: float, side: str) -> str:
    if side == "both":
        return f"|z| >= {cut:.4g} (p < {2 * ndtr(-cut):.3g})"
    return f"{f'z >= {cut:.4g}' if side == 'above' else f'z <= {-cut:.4g}'} (one-sided p < {ndtr(-cut):.3g})"


def _describe_cut(cut: Cut) -> str:
    sign = {"both": "", "above": "positive", "below": "negative"}[cut.side]
    if not cut.z and not cut.effect:
        return f"holds only {sign} estimates, as if the others were dropped or had their signs turned"
    # Rows of one sign passed a one-sided test, or passed a two-sided one and had their signs turned.
    one_sided = f", or one-sided p < {ndtr(-cut.z):.3g}" if sign else ""
    cuts = [f"|z| >= {cut.z:.4g} (p < {2 * ndtr(-cut.z):.3g}{one_sided})"] if cut.z else []
    cuts += [f"|estimate| >= {cut.effect:.4g}"] if cut.effect else []
    return f"holds only hits{f', all {sign}' if sign else ''}: it was cut at {' and '.join(cuts)}"


def _describe_bands(bands: Bands) -> str:
    if not isinstance(bands, Leaky):
        cuts, weights = (", ".join(f"{x:.3g}" for x in numbers) for numbers in bands.steps())
        return f"is filtered in steps: with cuts at z = {cuts}, rows had relative chances of {weights}"
    is_one_sided, chances = isinstance(bands, OneSided), [f"{chance:.2g}" for chance in np.exp(bands.free)]
    cut = describe_threshold(bands.cut, ("both", "above", "below")[bands.sign * is_one_sided])
    sign = f", all {_SIGNS[bands.sign]}" if bands.sign and not (is_one_sided or bands.is_signed) else ""
    if isinstance(bands, Rounded):
        return f"holds only hits{sign}: it was cut at about {cut}, which some rows just miss"
    text = f"is partly filtered{sign}: rows that miss {cut} had {chances[0]} times the chance of being listed"
    text += f", or {chances[-1]} times if p < 0.1" if bands.marginal else ""
    return text + (f", and {_SIGNS[-bands.sign]} ones {chances[1]} times that" if bands.is_signed else "")


def describe_filter(filter: Filter | None) -> str:
    """What follows "The table"."""
    if filter is None:
        return "is complete"
    if isinstance(filter, Cut):
        return _describe_cut(filter)
    if isinstance(filter, Bands):
        return _describe_bands(filter)
    if isinstance(filter, Best) and filter.free:
        order = {"above": "largest", "below": "lowest", "both": "strongest"}[filter.side]
        return f"holds only winners: each row is the {order} of about {1 + filter.rivals():,.0f} tries"
    return f"holds only {filter.contents} of the given rule"


def _contents(account: Account) -> str:
    return account.filter.contents if account.filter else "complete"


def describe_table(account: Account, known: Known, options: Options) -> str:
    text = f"The table {describe_filter(account.filter)}"
    if account.filter is None:
        return f"{text}{', as far as its rows show' if known.is_filter_open else ''}."
    return (
        f"{text}. If it is complete, give {options.contents['complete']}."
        if known.is_filter_open
        else f"{text}."
    )


def describe_narrow_z(factor: float) -> str:
    return (
        f"z is far narrower than any prior allows: the standard errors are about {1 / factor:.3g} times too "
        "large, or else the estimates are already shrunk and the raw ones are needed"
    )


def describe_factor(factor: float, options: Options) -> str:
    return f"The spread of {describe_narrow_z(factor)}. {options.factor.format(factor)}."


def _describe_scale(account: Account) -> str:
    texts: dict[tuple[float, ...], str] = {
        (0.0,): "have sizes unrelated to their standard errors (the effect scale)",
        (1.0,): "have sizes in proportion to their standard errors (the z scale)",
        (0.5,): "have sizes that grow as the square root of their standard errors",
    }
    return texts.get(account.powers, "have sizes that grow with their standard errors in part")


def _describe_place(account: Account) -> str:
    centre = f"{account.centre:.4g}" if account.centre else "zero"
    if account.shape == "mirrored":
        return f"lie around ±{abs(account.centre):.4g}"
    if account.shape == "normal":
        return f"are normal around {centre}"
    return f"lie {'unevenly' if account.shape == 'skewed' else 'evenly'} around {centre}"


def describe_prior(prior: NormalMixture | CovariatePrior, account: Account, typical_se: float) -> list[str]:
    mixture, shift = (prior.mixture, float(prior.center)) if isinstance(prior, CovariatePrior) else (prior, 0)
    se = typical_se if any(account.powers) else None
    at_zero = mixture.weights[(mixture.scales == 0) & (mixture.locs + shift == 0)].sum() * bool(
        account.centre
    )
    subject = f"about {at_zero:.0%} of the effects are zero; the rest" if at_zero > 0.1 else "the effects"
    text = f"Fitted prior: {subject} {_describe_place(account)}, and {_describe_scale(account)}."
    shape = describe_mixture(mixture, se, shift)
    text += (
        f" At the median standard error of {se:.3g}, {shape}." if se else f" {shape[0].upper()}{shape[1:]}."
    )
    return [text, *map(_describe_term, prior.terms if isinstance(prior, CovariatePrior) else ())]


def describe_normal(
    account: Account, unit: float, interval: tuple[float, float], level: float, options: Options
) -> list[str]:
    """A meta-analysis, with the `interval` for its mean."""
    (lower, upper), sd = interval, unit * account.variance**0.5
    lines = [
        f"Fitted prior: the effects {_describe_place(account)} ({100 * level:g}% interval {lower:.4g} to "
        f"{upper:.4g}), with an sd of {sd:.3g}."
    ]
    if sd < (upper - lower) / (2 * ndtri((1 + level) / 2)):
        lines.append(
            "That sd is less than the mean's standard error, which the rows' own intervals and lfsr leave "
            f"out, so those are too sure. For them, fit without {options.family}."
        )
    return lines


def describe_cautious_interval(options: Options) -> str:
    return (
        "The mean's interval also allows for a filter at one-sided p < 0.025. If no study went unreported, "
        f"give {options.contents['complete']}."
    )


def _describe_term(term: Term) -> str:
    def ends(values: Floats, shown: list[str]) -> str:
        places = term.levels or [f"{knot:.3g}" for knot in term.knots]
        return " to ".join(
            f"{shown[i]} at {places[i] or 'a missing value'}" for i in (values.argmin(), values.argmax())
        )

    effects = []
    if term.locs.any():
        effects.append(f"moves the centre, from {ends(term.locs, [f'{loc:+.3g}' for loc in term.locs])}")
    if term.log_scales.any():
        factors = [f"×{factor:.3g}" for factor in np.exp(term.log_scales)]
        effects.append(f"scales the effects, from {ends(term.log_scales, factors)}")
    return f"The covariate {term.name} {', and '.join(effects) or 'makes no clear difference'}."


def describe_mixture(prior: NormalMixture, se: float | None = None, shift: float = 0.0) -> str:
    """Its components if they are few, and else its quantiles. With `se`, it is in the effect's units."""
    weights, scales, locs = prior.weights / prior.weights.sum(), prior.scales, prior.locs
    if se and prior.units == "z":
        scales, locs = scales * se, locs * se
    elif prior.se_powers is not None:
        scales = scales * (se or 1.0) ** prior.se_powers
    locs = locs + shift
    if len(weights) == 1:
        return f"the effects have a mean of {locs[0]:.4g} and an sd of {scales[0]:.3g}"
    if not locs.any() and (len(weights) <= _MOST_LISTED or not scales.any()):
        parts = (
            f"{weight:.1%} {f'have an sd of {sd:.3g}' if sd else 'are exactly zero'}"
            for weight, sd in zip(weights, scales, strict=True)
        )
        return ", ".join(parts)

    def quantile(share: float) -> float:
        def excess(x: float) -> float:
            with np.errstate(divide="ignore", invalid="ignore"):
                return weights @ np.nan_to_num(ndtr((x - locs) / scales), nan=0.5) - share

        reach = 3 * scales.max() + np.ptp(locs) + 1e-9 * abs(locs).max()
        found = brentq(
            excess, locs.min() - reach, locs.max() + reach, xtol=1e-30 * reach, rtol=1e-6, disp=False
        )
        return 0.0 if abs(found) < 1e-12 * reach else found

    if not locs.any():
        half, most = (
            f"within ±{size:.3g}" if (size := quantile(share)) else "zero" for share in (0.75, 0.975)
        )
        return f"half of the effects are {half}, and 95% are {most}"
    low, lower, upper, high = map(quantile, (0.025, 0.25, 0.75, 0.975))
    return f"half of the effects lie from {lower:.3g} to {upper:.3g}, and 95% from {low:.3g} to {high:.3g}"


def contrast(other: Account, best: Account) -> str:
    """Another account, by where it differs from the best."""
    parts = []
    if describe_filter(other.filter) != describe_filter(best.filter) and (
        type(other.filter) is not type(best.filter)
        or (other.powers, other.shape, other.free) == (best.powers, best.shape, best.free)
    ):
        parts.append(f"the table {describe_filter(other.filter)}")
    has_other_mean = other.shape == "normal" and other.centre != best.centre
    if has_other_mean or (other.shape, bool(other.centre)) != (best.shape, bool(best.centre)):
        parts.append(f"the effects {_describe_place(other)}")
    if other.powers != best.powers:
        parts.append(f"the effects {_describe_scale(other)}")
    return "; and ".join(parts) or f"the table {describe_filter(other.filter)}"


def describe_alternative(other: Account, chance: float, best: Account, options: Options) -> str:
    if _contents(other) != _contents(best):
        settings = [options.contents[_contents(account)] for account in (best, other)]
    elif bool(other.centre) != bool(best.centre):
        settings = [options.centre.format(f"{account.centre:.4g}") for account in (best, other)]
    elif other.powers != best.powers:
        settings = [options.units.format(units) for units in ("effect", "z")]
    elif other.shape != best.shape:
        settings = [options.centre.format(f"{best.centre:.4g}")]
    else:
        settings = ["the cut"]
    return (
        f"Another account fits about as well, with a probability of {chance:.0%}: {contrast(other, best)}. "
        f"The results allow for both. If you know which is right, give {' or '.join(settings)}."
    )


def describe_small_table(rows: float, options: Options) -> str:
    return (
        f"A table of {rows:.0f} {'row' if rows == 1 else 'rows'} is too small to teach a prior, so this one "
        f"is mostly a default. If you know how large such effects tend to be, {options.prior}."
    )
