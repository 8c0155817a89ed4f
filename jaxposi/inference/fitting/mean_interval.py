"""The profile likelihood interval for the mean of a meta-analysis (Hardy and Thompson 1996)."""

import math

from scipy.optimize import brentq
from scipy.special import stdtrit

from jaxposi.inference.fitting.account_fit import fit_account
from jaxposi.inference.fitting.accounts import Account
from jaxposi.inference.fitting.candidates import COMMONEST_CUTS
from jaxposi.inference.fitting.filters import OneSided
from jaxposi.inference.fitting.observed import Observed

# An end is taken to be infinite if it lies beyond this many doublings of the mean's usual standard error.
_MOST_DOUBLINGS = 10


def with_publication_bias(account: Account, observed: Observed) -> Account:
    """The account with the commonest filter: one side's findings at p < 0.05 are likelier to be listed."""
    side = 1 if observed.share(observed.typical.z > 0) >= 0.5 else -1
    return account.changed(filter=OneSided(float(COMMONEST_CUTS[0]), side, free=(-1.0,)))


def profile_interval(account: Account, observed: Observed, level: float) -> tuple[float, float]:
    """The means that the rows do not reject, with the sd and the filter refitted at each."""
    rows = max(observed.rows, 2)
    # The log likelihood may fall as far as it does at the ends of Student's interval, which suits few rows.
    drop = rows / 2 * math.log1p(stdtrit(rows - 1, (1 + level) / 2) ** 2 / (rows - 1))
    best = fit_account(account, observed)
    account, floor = best.account, best.score - drop
    held = account.changed(free=tuple(name for name in account.free if name != "centre"))

    def end(step: float) -> float:
        def margin(steps: float) -> float:
            return fit_account(held.changed(centre=account.centre + steps * step), observed).score - floor

        near = 0.0
        for far in (2.0**doublings for doublings in range(1, _MOST_DOUBLINGS + 1)):
            if margin(far) < 0:
                return account.centre + step * brentq(margin, near, far, xtol=1e-3)
            near = far
        return step * math.inf

    usual_error = observed.unit * math.sqrt((1 + account.variance) / rows)
    return end(-usual_error), end(usual_error)
