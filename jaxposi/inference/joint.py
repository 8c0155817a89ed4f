"""The truncated joint distribution of (β, b): its densities."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxposi.inference.kernel.acceptance import RegionMass
from jaxposi.inference.kernel.row_priors import map_with_prior
from jaxposi.model.priors import Prior, as_se, check_prior
from jaxposi.model.rules import Rule, as_rule, is_usable
from jaxposi.numerics import normal
from jaxposi.numerics.arguments import as_array, broadcast_shape
from jaxposi.numerics.elementary import log
from jaxposi.numerics.precision import Array, array_module
from jaxposi.numerics.rows.jobs import RowJob
from jaxposi.numerics.rows.mapping import map_rows


class _Point(NamedTuple):
    rule: Rule
    se: Array
    beta: Array
    b: Array = None

    def or_nan(self, value: Array) -> Array:
        xp = array_module(value)
        usable = is_usable(self.se, self.rule, 0.0 if self.b is None else self.b) & (abs(self.beta) < np.inf)
        return xp.where(usable, value, np.nan)


def _point(selection: Any, se: Any, **values: Any) -> _Point:
    arrays = {name: as_array(value, name) for name, value in {"se": se, **values}.items()}
    rule = as_rule(selection)
    broadcast_shape(selection=rule, **arrays)
    return _Point(rule, **arrays)


class _OfRule(RowJob):
    def work(self, rows: _Point, shared: Any) -> int:
        return rows.rule.work()


class _SelectionProbability(_OfRule):
    def core(self, rows: _Point, shared: Any) -> Array:
        xp = array_module(rows.se)
        log_probability = rows.rule.log_probability(rows.beta / rows.se)
        return rows.or_nan(xp.where(log_probability == -np.inf, 0, xp.exp(log_probability)))


class _TruncatedLikelihood(_OfRule):
    def core(self, rows: _Point, shared: Any) -> Array:
        xp = array_module(rows.se)
        z, t = rows.b / rows.se, rows.beta / rows.se
        log_density = rows.rule.log_likelihood(z, t, True) - log(rows.se) - normal.LOG_SQRT_2PI
        return rows.or_nan(xp.where(rows.rule.contains(z), log_density + rows.rule.log_weight(z), -np.inf))


@dataclasses.dataclass(frozen=True)
class _AdjustedPrior(RowJob):
    is_fixed: bool

    def accepts(self, shared: Prior) -> Array:
        return shared.is_valid()

    def core(self, rows: tuple[_Point, Array], shared: Prior) -> Array:
        point, log_normaliser = rows
        log_density = shared.log_density_at(point.beta / point.se, point.se) - log(point.se) - log_normaliser
        if not self.is_fixed:
            log_density += point.rule.log_probability(point.beta / point.se)
        if point.b is not None:
            log_density += _TruncatedLikelihood().core(point, ())
        return point.or_nan(log_density)

    def work(self, rows: tuple[_Point, Array], shared: Prior) -> int:
        return shared.piece_count() + 2 * rows[0].rule.work()

    def fanout(self, shared: Prior) -> int:
        return shared.piece_count()


def _log_density(selection: Any, prior: Prior, se: Any, kind: str, **values: Any) -> Array:
    check_prior(prior, kind)
    point = _point(selection, as_se(se, prior), **values)
    broadcast_shape(arguments=point, prior=prior.row_parameters())
    is_fixed, log_normaliser = kind == "fixed", 0.0
    if not is_fixed or not prior.family.is_normalised:
        # The prior's whole mass, or for the random kind the part of it that gets selected.
        log_normaliser = map_with_prior(
            RegionMass(), (as_rule(0.0) if is_fixed else point.rule, point.se), prior
        )
    return map_with_prior(_AdjustedPrior(is_fixed), (point, log_normaliser), prior)


def selection_probability(beta: Any, selection: Any, se: Any = 1.0) -> Array:
    """`P(β)`: the chance that `z = b / se` is selected when `b ~ N(β, se²)`."""
    return map_rows(_SelectionProbability(), _point(selection, se, beta=beta))


def truncated_logpdf(b: Any, beta: Any, selection: Any, se: Any = 1.0) -> Array:
    """`log f(b | β) w(z) / P(β)`: the likelihood of an estimate that is seen only when selected.

    It is `-inf` for a b outside the selection. Use it as a factor in a NumPyro or BlackJAX model.
    """
    return map_rows(_TruncatedLikelihood(), _point(selection, se, beta=beta, b=b))


def adjusted_prior_logpdf(beta: Any, selection: Any, prior: Prior, se: Any = None, *, kind: str) -> Array:
    """The log density of β among what gets reported: `π(β)` if fixed, `π(β) P(β) / Pr(S)` if random.

    With a point mass in the prior, this is the density of the continuous part.
    """
    return _log_density(selection, prior, se, kind, beta=beta)


def joint_logpdf(beta: Any, b: Any, selection: Any, prior: Prior, se: Any = None, *, kind: str) -> Array:
    """The truncated joint log density: `adjusted_prior_logpdf` plus `truncated_logpdf`."""
    return _log_density(selection, prior, se, kind, beta=beta, b=b)
