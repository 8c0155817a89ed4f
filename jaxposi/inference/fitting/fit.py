"""The prior that a table of estimates supports, fitted together with the selection that made the table."""

import dataclasses
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxposi.inference.eager_arguments import eager_array
from jaxposi.inference.fitting import descriptions
from jaxposi.inference.fitting.bins import Bins
from jaxposi.inference.fitting.diagnosis import Diagnosis, diagnose_rows
from jaxposi.inference.fitting.filters import Best, Filter, GivenSteps, Interval
from jaxposi.inference.fitting.search import Known
from jaxposi.model.covariates import Categories, as_columns
from jaxposi.model.rules import Rule, as_interval_rule
from jaxposi.model.weighted_rules import BestOf, Steps
from jaxposi.numerics.arguments import as_array, broadcast_shape
from jaxposi.numerics.precision import Array

POWERS = {"auto": None, "effect": 0.0, "z": 1.0}


def fit(
    b: ArrayLike,
    se: ArrayLike | None = None,
    selection: Any = "auto",
    units: str = "auto",
    center: float | str = "auto",
    covariates: Any = None,
    family: str = "mixture",
) -> Any:
    """Fits a prior to the estimates, allowing for how the table was filtered.

    Several accounts of the table are compared by one penalised likelihood: complete or filtered, around
    zero or elsewhere, and with effects that do or do not grow with se. `diagnose` says which won.
    Rows with a missing or infinite b, or without a positive se, are left out. Large inputs are binned
    where they lie, so sharded arrays are not gathered. Use the result with `kind="random"`: it already
    accounts for selection, and the fixed kind would shrink twice.

    Args:
        b: The estimates.
        se: Their standard errors. Leave them out if b holds z scores, and the prior is on the z scale.
        selection: `"auto"` to learn it from the rows, or None for a complete table. Or else the rule that
            every row passed: a threshold, an interval rule, `BestOf`, or `Steps`, whose weights are
            fitted if it has none. A row that falls a little short of a threshold is admitted.
        units: `"effect"` for effects that are unrelated to their standard errors, `"z"` for a prior on
            β / se, or `"auto"` to choose between those and their blends. `"z"` fits no centre.
        center: `"auto"` to fit a centre and skew where the rows call for them. A number fixes the centre.
        covariates: A data frame, a dict of columns, a matrix or one column, with a row for each estimate.
            Numbers and labels both serve, and each may move the centre and the scale.
        family: `"mixture"` for a point mass and normals on a grid of scales. `"normal"` for the mean and sd
            of one normal by maximum likelihood, as in a meta-analysis.

    Returns:
        A `NormalMixture` with NumPy parameters; or with covariates a `CovariatePrior`. Unless it is on the
            z scale, calls that use it need `se`.

    Raises:
        ValueError: If no row is usable, many are far from passing `selection`, or an input is traced; or
            if the standard errors are far too large for the spread of b.
        RuntimeError: If the weights do not converge.

    >>> prior = fit([0.1, -0.4, 3.2, 0.7, -2.9], se=1.0)
    >>> prior.units, float(prior.scales[0])
    ('effect', 0.0)
    """
    found = diagnose(b, se, selection, units, center, covariates, family)
    if found.se_factor != 1:
        raise ValueError(
            f"the spread of {descriptions.describe_narrow_z(found.se_factor)}. "
            f"Multiply se by {found.se_factor:.3g}, or give selection=None to take it as it is"
        )
    return found.prior


def diagnose(
    b: ArrayLike,
    se: ArrayLike | None = None,
    selection: Any = "auto",
    units: str = "auto",
    center: float | str = "auto",
    covariates: Any = None,
    family: str = "mixture",
) -> Diagnosis:
    """What `fit` finds with the same arguments: the prior, the selection, and any factor that se needs.

    >>> import numpy as np
    >>> z = np.random.default_rng(0).normal(0, 1.5, 2000)
    >>> round(float(diagnose(z[abs(z) > 1.96]).selection.threshold), 2)
    1.96
    """
    has_se, is_auto = se is not None, isinstance(selection, str)
    if is_auto and selection != "auto":
        raise ValueError(f"selection must be 'auto', None, a threshold or a rule, not {selection!r}")
    estimates, errors = as_array(b, "b"), as_array(se if has_se else 1.0, "se")
    rule = None if is_auto or selection is None else selection
    rule = rule if rule is None or isinstance(rule, Steps | BestOf) else as_interval_rule(rule)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((estimates, errors, rule, center))):
        raise ValueError(
            "fit takes its grid of scales from the data, so it cannot run under jit, vmap or grad; "
            "fit outside, or differentiate log_likelihood"
        )
    columns = {} if covariates is None else as_columns(covariates)
    shape = broadcast_shape(b=estimates, se=errors, selection=rule)
    for name, column in columns.items():
        if (own := np.shape(column.codes if isinstance(column, Categories) else column)) != shape:
            raise ValueError(f"the covariate {name!r} has shape {own}, but the estimates have {shape}")

    given, limits = _as_filter(rule)
    contents = "auto" if is_auto or given else "complete"
    known = dataclasses.replace(known_prior(units, center, family), contents=contents, filter=given)
    bins = Bins(given.cuts if isinstance(given, GivenSteps) else (), inside=bool(rule and rule.inside))
    bins.add(estimates, errors, limits, columns)
    observed = bins.observed()
    if isinstance(given, GivenSteps) and (barred := given.log_weight(observed.exact) < -600).any():
        z = observed.exact.z[barred][0]
        raise ValueError(
            f"selection must be a rule that every row passed, but one has z = {z:.3g}, "
            "and Steps gives it no chance"
        )
    found = diagnose_rows(observed, known, bins.levels, has_se)
    fitted = found.account.filter
    if fitted and (given is None or given.free):
        with np.errstate(divide="ignore", invalid="ignore"):
            rule = fitted.rule(abs(errors))
    return dataclasses.replace(found, selection=rule)


def known_prior(units: str, center: float | str = "auto", family: str = "mixture") -> Known:
    """What these arguments of `fit` settle."""
    if not isinstance(units, str) or units not in POWERS:
        raise ValueError(f"units must be 'auto', 'effect' or 'z', not {units!r}")
    if family not in ("mixture", "normal"):
        raise ValueError(f"family must be 'mixture' or 'normal', not {family!r}")
    if family == "normal" and units == "z":
        raise ValueError("the normal family is on the effect scale, so its units cannot be z")
    if isinstance(center, str) and center != "auto":
        raise ValueError(f"center must be 'auto' or a number, not {center!r}")
    centre = None if isinstance(center, str) else float(eager_array(center, "center", ndim=0))
    if centre is None and units == "z":
        centre = 0.0  # a centre that grew with se could not be told from selection
    return Known(power=POWERS[units], centre=centre, is_normal=family == "normal")


def _as_filter(rule: Rule | None) -> tuple[Filter | None, tuple[Array, ...]]:
    """The rule as a fit sees it, and the numbers that each row has of it."""
    if rule is None:
        return None, ()
    if isinstance(rule, BestOf):
        return Best(rule.side), (rule.tries,)
    if isinstance(rule, Steps):
        cuts = tuple(np.asarray(rule.cuts, float).tolist())
        if rule.weights is None:
            return GivenSteps(cuts, None, free=(0.0,) * len(cuts)), ()
        return GivenSteps(cuts, tuple(np.asarray(rule.weights, float).tolist())), ()
    lower, upper = rule.bounds()
    if not rule.inside and np.ndim(lower) == np.ndim(upper) == 0 and lower == upper:
        return None, ()
    return Interval(rule.inside), (lower, upper)
