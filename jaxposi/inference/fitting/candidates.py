"""The filters that a table's rows leave possible, each with a cost: minus the log of its prior odds."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from scipy.special import log_ndtr

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.filters import Best, Cut, Filter, Leaky, OneSided, Rounded
from jaxposi.inference.fitting.observed import Observed
from jaxposi.model.rules import threshold_from_p

COMMONEST_CUTS = threshold_from_p([0.05, 5e-8])
_MARGINAL = float(threshold_from_p(0.1))
# Rounding can leave a hit short of its cut, but not by a third.
_ROUNDING = 2 / 3

# A real cut soon repays this. A few large rows that happen to leave a gap around zero do not.
_HARD_CUT_COST = 2.0

Costed = tuple[Filter, float]


def number_cost(observed: Observed) -> float:
    """What a fitted number must gain in log likelihood: Schwarz's penalty, and one more."""
    return 1 + math.log(observed.rows) / 2


def common_sign(observed: Observed) -> int:
    """1 or -1 if every row has that sign, and otherwise 0."""
    z = observed.exact.z if len(observed.exact.z) else observed.typical.z
    return int(z.min() >= 0) - int(z.max() <= 0)


def _cut_cost(cut: float, stated: float | None) -> float:
    return 0.0 if cut == stated else 1.0 if cut in COMMONEST_CUTS else 3.5


def _edge(least: float, sizes: Floats) -> float:
    """Where a cut lies. If rows tie for the least size they were rounded, and it is half a step lower."""
    is_tied = sizes <= least * (1 + 1e-9)
    step = sizes[~is_tied].min(initial=2 * least) - least
    return least - step / 2 if is_tied.sum() > 1 else least


def hard_cuts(observed: Observed, stated: float | None, least_effect: float | None) -> Iterator[Costed]:
    """Cuts on z, on the estimate or on both, at usual places or just under the lowest row."""
    sign = common_sign(observed)
    side, side_cost = ("both", "above", "below")[sign], _HARD_CUT_COST + 0.5 * abs(sign)
    # The likelihood rises n times as fast towards an edge as the density does, so a free edge costs log n.
    edge_cost = 3 + math.log(observed.rows)
    passed = observed.cuts[observed.cuts <= observed.least_z * (1 + 1e-9)]
    favoured = [cut for cut in passed if _cut_cost(cut, stated) <= 1]
    on_z = {float(cut): _cut_cost(cut, stated) for cut in [*passed[-1:], *favoured[-1:]]}
    if observed.least_z > max([0.25, *on_z]) + 1 / observed.rows:
        on_z[_edge(observed.least_z, abs(observed.typical.z))] = edge_cost
    if least_effect and observed.least_b < _ROUNDING * least_effect:
        raise ValueError(
            f"the table is said to be cut at |estimate| >= {least_effect:g}, "
            f"but has one as small as {observed.least_b:.3g}"
        )
    on_effect = {min(least_effect or 0.0, observed.least_b): 0.0}
    if (
        least_effect is None
        and not observed.is_mostly_rough
        and observed.least_b > 0.25 * math.exp(observed.typical.log_se.min())
    ):
        on_effect[_edge(observed.least_b, abs(observed.typical.b))] = edge_cost
    for effect, effect_cost in on_effect.items():
        for z, z_cost in ({0.0: 0.0} | on_z).items():
            if z or effect or sign:
                yield Cut(side, z, effect), effect_cost + z_cost + side_cost
    if least_effect is None:
        is_near = (observed.cuts > observed.least_z) & (observed.cuts * _ROUNDING <= observed.least_z)
        for cut in _likeliest_steps(observed, observed.cuts[is_near], stated):
            floor, free = observed.least_z * (1 - 1e-9), (_log_leak(observed, cut),)
            cost = _cut_cost(cut, stated) + side_cost + 2 * number_cost(observed)
            yield Rounded(cut, sign, floor, free=free), cost


def leaky_cuts(observed: Observed, stated: float | None, is_known: bool) -> Iterator[Costed]:
    """Cuts on z that some rows get through."""
    sign, z, each_number = common_sign(observed), observed.typical.z, number_cost(observed)
    cuts = _likeliest_steps(observed, observed.cuts[observed.cuts > observed.least_z], stated)
    if is_known:
        cuts = [stated] if stated else cuts or [COMMONEST_CUTS[0]]
    for cut in cuts:
        cost, leak = _cut_cost(cut, stated) + each_number, _log_leak(observed, cut)
        forms = [(Leaky(cut, sign, free=(leak,)), 0.5 * abs(sign))]
        above, below = (observed.rows * observed.share(side * z >= cut) + 0.5 for side in (1, -1))
        if not sign and abs(above - below) > 2 * math.sqrt(above + below):
            # Either one side's findings get published, or most signs were made to agree.
            side = 1 if above > below else -1
            yield OneSided(cut, side, free=(leak,)), cost + 1
            forms.append(
                (Leaky(cut, side, is_signed=True, free=(leak, -abs(math.log(above / below)))), each_number)
            )
        for form, form_cost in forms:
            yield form, cost + form_cost
            if cut == COMMONEST_CUTS[0] and observed.least_z < _MARGINAL:
                # Findings that are "marginally significant" get through more often than the rest.
                marginal = dataclasses.replace(form, marginal=_MARGINAL, free=(*form.free, leak / 2))
                yield marginal, cost + form_cost + each_number


def _log_leak(observed: Observed, cut: float) -> float:
    """A first guess at the weight below the cut."""
    low, high, _ = _rows_beside(observed, np.array([cut]))
    return min(math.log((low[0] + 0.5) / (high[0] + 0.5)) - 0.5, 0.0)


def _rows_beside(observed: Observed, cuts: Floats) -> tuple[Floats, Floats, Floats]:
    """The exact rows in a window below each cut, in one as wide above it, and anywhere above it."""
    gaps, width = abs(observed.exact.z) - cuts[:, None], 0.4 + cuts[:, None] / 20
    chosen = ((gaps < 0) & (gaps >= -width), (gaps >= 0) & (gaps < width), gaps >= 0)
    low, high, beyond = (flags @ observed.exact.rows for flags in chosen)
    return low, high, beyond


def _likeliest_steps(observed: Observed, cuts: Floats, stated: float | None) -> list[float]:
    """The cuts worth fitting: where the rows' density most clearly steps up, and the commonest if it may."""
    low, high, beyond = _rows_beside(observed, cuts)
    # Correlated rows can make a cluster far out, but a filter that mattered leaves many rows past its cut.
    z_scores = np.where(beyond >= 0.1 * observed.rows, (high - low) / np.sqrt(low + high + 1), -np.inf)
    chosen = {
        float(cut) for cut, z in zip(cuts, z_scores, strict=True) if _cut_cost(cut, stated) <= 1 and z > -0.5
    }
    if len(cuts) and z_scores.max() > 2:
        chosen.add(float(cuts[z_scores.argmax()]))
    return sorted(chosen)


def best_of_several(observed: Observed, is_known: bool) -> Iterator[Costed]:
    """Each row is the best of its group, by its sign or by its size."""
    sign, cells = common_sign(observed), observed.typical
    cost = 2 + number_cost(observed)

    def start(log_level: float) -> tuple[float]:
        """The tries at which a null winner has its lower quartile where the table does."""
        return (
            float(np.clip(math.log(max(math.log(0.25) / min(log_level, -1e-9) - 1, 1)), *Best.free_range)),
        )

    # The best of two is positive three times in four, and within ±0.5 one time in seven.
    slack = 1.5 / math.sqrt(observed.rows)
    lean = observed.share(cells.z > 0) - observed.share(cells.z < 0)
    if abs(lean) > 0.45 - slack or is_known:
        quartile = cells.quantile(math.copysign(1, lean) * cells.z, 0.25)
        yield Best("above" if lean >= 0 else "below", free=start(log_ndtr(quartile))), cost
    low, next_up = (
        observed.share(abs(cells.z) < 0.5),
        observed.share((abs(cells.z) >= 0.5) & (abs(cells.z) < 1)),
    )
    if (low < 0.16 + slack and low <= 0.7 * next_up + slack / 3) or is_known:
        level = max(math.erf(cells.quantile(abs(cells.z), 0.25) / math.sqrt(2)), 1e-9)
        # A small table of hits looks much the same, and is the commoner.
        yield Best("both", sign, free=start(math.log(level))), cost + _HARD_CUT_COST + 0.5 * abs(sign)
