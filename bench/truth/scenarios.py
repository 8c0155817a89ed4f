"""Simulated tables of the kinds that users bring, each with its truth.

Every function takes a NumPy generator and returns a data frame with `estimate`, `se`, `truth` and
`oracle`, the posterior mean under the true prior. A method may see only the columns that `shown` keeps.
"""

import numpy as np
import pandas as pd
from scipy import stats


def _table(rng, se, weights, scales, locs=0.0, unit=1.0):
    """Effects from a normal mixture times `unit`, each measured once."""
    weights, scales, locs = np.broadcast_arrays(weights, scales, locs)
    pick = rng.choice(len(weights), len(se), p=weights)
    truth = unit * (locs[pick] + scales[pick] * rng.normal(size=len(se)))
    b = truth + se * rng.normal(size=len(se))
    loc, var = locs[:, None] * unit, (scales[:, None] * unit) ** 2
    log = np.log(weights[:, None]) + stats.norm.logpdf(b, loc, np.sqrt(var + se**2))
    share = np.exp(log - log.max(0))
    oracle = (share * (loc + var / (var + se**2) * (b - loc))).sum(0) / share.sum(0)
    return pd.DataFrame({"estimate": b, "se": se, "truth": truth, "oracle": oracle})


def plain(rng, n=1000):
    """A complete table around zero."""
    return _table(rng, rng.lognormal(0, 0.3, n), [0.9, 0.1], [0.2, 2.0])


def rates(rng, n=300, centre=0.8, spread=0.02):
    """Hospitals' or schools' rates around a common mean."""
    return _table(rng, 0.035 * rng.lognormal(0, 0.4, n), [1.0], [spread], [centre])


def lifts(rng, n=2000):
    """A/B tests: slightly harmful as a rule, with a few large gains."""
    return _table(rng, 0.5 * rng.lognormal(0, 0.4, n), [0.9, 0.07, 0.03], [0.3, 0.5, 1.2], [-0.2, 0.8, 3.0])


def genes(rng, n=8000, nulls=0.7):
    """Log fold changes that are unrelated to their widely spread errors."""
    count = np.exp(rng.normal(4, 2.5, n)).clip(0.5)
    return _table(rng, np.sqrt(2.8 / count + 0.04), [nulls, 1 - nulls], [0.0, 1.0])


def teams(rng, n=2400):
    """The size of the effects depends on a group, and on a number."""
    team, novelty = rng.integers(3, size=n), rng.normal(size=n)
    unit = np.array([0.25, 1.0, 2.5])[team] * np.exp(0.6 * novelty)
    table = _table(rng, rng.lognormal(0, 0.3, n), [0.7, 0.3], [0.5, 2.0], unit=unit)
    return table.assign(team=np.array(list("ABC"))[team], novelty=novelty)


def best_variant(rng, n=400, tries=200):
    """Only each gene's strongest variant is listed."""
    se = np.repeat(rng.uniform(0.05, 0.15, n), tries)
    table = _table(rng, se, [1 - 0.3 / tries, 0.3 / tries], [0.0, 5.0], unit=se)
    return table.loc[(table.estimate / se).abs().groupby(table.index // tries).idxmax()]


def best_arm(rng, n=1000, tries=5):
    """Only each experiment's winning arm is listed."""
    se = np.repeat(0.5 * rng.lognormal(0, 0.4, n), tries)
    table = _table(rng, se, [0.9, 0.1], [0.15, 0.8])
    return table.loc[table.estimate.groupby(table.index // tries).idxmax()]


def fold_change_cut(rng, n=6000, cut=0.585):
    """The table was cut on the estimate, not on z."""
    table = _table(rng, 0.3 * rng.lognormal(0, 0.6, n), [0.8, 0.2], [0.0, 0.8])
    return table[table.estimate.abs() > cut]


def published(rng, n=100, leak=0.1):
    """Significant results are always published, and the others sometimes."""
    table = _table(rng, rng.uniform(0.1, 0.3, 60 * n), [1.0], [0.15])
    return table[((table.estimate / table.se).abs() > 1.96) | (rng.random(len(table)) < leak)][:n]


def conservative_se(rng, n=2000, factor=2.5):
    """The printed errors are far too large, so z is narrower than any prior allows."""
    table = _table(rng, 0.04 * rng.lognormal(0, 0.3, n), [0.95, 0.05], [0.0, 0.15])
    return table.assign(se=table.se * factor)


def rounded_p(rng, n=150):
    """Published hits with no se, and p to three decimals or as <.001."""
    se = rng.uniform(0.1, 0.3, 40 * n)
    table = _table(rng, se, [1.0], [1.2], unit=se)
    table = table[(table.estimate / table.se).abs() > 1.96][:n]
    p = 2 * stats.norm.sf((table.estimate / table.se).abs())
    return table.assign(p=["<.001" if x < 0.001 else f"{x:.3f}"[1:] for x in p])


def rounded_ratio(rng, n=2000):
    """Odds ratios to two decimals beside p, so that many read 1.00."""
    table = _table(rng, rng.uniform(0.008, 0.03, n), [0.9, 0.1], [0.0, 0.04])
    p = 2 * stats.norm.sf((table.estimate / table.se).abs())
    return table.assign(OR=[f"{x:.2f}" for x in np.exp(table.estimate)], p=[f"{x:.2g}" for x in p])


def shown(table):
    """The columns that the user's file would hold."""
    hidden = ["truth", "oracle", *["se"] * ("p" in table), *["estimate"] * ("OR" in table)]
    return table.drop(columns=hidden)


def excess(table, corrected):
    """Squared error in standard errors over the oracle's, on the tenth with the largest estimates."""
    top = (table.estimate >= table.estimate.quantile(0.9)).to_numpy()
    errors = [(((guess - table.truth) / table.se) ** 2)[top].mean() for guess in (corrected, table.oracle)]
    return errors[0] / errors[1]
