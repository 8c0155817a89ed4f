"""The prior behind error rates.

No table can tell a tiny effect from none. Error rates must take it for none, or a list would hold more
false discoveries than it claims. Intervals must not, or they would miss the tiny effects.
"""

import math

import numpy as np

from jaxposi.inference.fitting.account_fit import FINAL, SEARCHING, Fitted, fit_account, fit_weights
from jaxposi.inference.fitting.accounts import Components, Shifts
from jaxposi.inference.fitting.observed import Observed
from jaxposi.inference.fitting.search import null_radius


def cautious_fit(fitted: Fitted, observed: Observed, coarse: Observed, null: float, shifts: Shifts) -> Fitted:
    """The same components, with a favoured point mass in place of those that look like it."""
    account, unit, radius = fitted.account, observed.unit, null_radius(observed)
    centres = account.centre + unit * np.asarray(shifts.loc)
    # Nulls may share the centre if a fair part of the rows have theirs near the null.
    is_shared = np.mean(abs(centres - null) <= radius) >= 0.1
    if not shifts.are_absent:
        if not is_shared:
            return fitted
        components = _distinct(fitted.components, 0.0, observed, shifts)
        return fit_weights(account, components, observed, FINAL, shifts=shifts, is_cautious=True)

    # From here the account's centre is the place of the nulls alone.
    centre_factor, loc = fitted.components.centre_factor, fitted.components.loc
    held = fitted.components._replace(
        centre_factor=0 * centre_factor, loc=centre_factor * (account.centre / unit) + loc
    )
    account = account.changed(centre=account.centre if is_shared else null, free=())
    components = _distinct(held, account.centre / unit, observed, shifts)
    best = fit_weights(account, components, coarse, SEARCHING, is_cautious=True)
    if account.filter is None and fitted.account.shape == "skewed":
        # Skew can absorb an offset that the nulls share, and would turn them into discoveries.
        moved = fit_account(account.changed(free=("centre",)), coarse, components, is_cautious=True)
        if abs(moved.account.centre - null) <= radius:
            best = moved
    return fit_weights(best.account, components, observed, FINAL, start=best, is_cautious=True)


def _distinct(components: Components, place: float, observed: Observed, shifts: Shifts) -> Components:
    """A point mass at the centre, and those that reach a precise row's standard error from `place`."""
    cells = observed.cells
    log_se = cells.log_se - observed.log_unit - shifts.log_scale
    precise = math.exp(cells.quantile(log_se, 0.1))
    sizes = np.hypot(components.loc - place, components.scale * precise**components.power)
    return components.take(sizes >= min(precise, sizes.max())).after_centre()
