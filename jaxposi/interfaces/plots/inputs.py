"""Brings what is to be drawn to the host, and checks it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxposi.arrays import Floats, Ints
from jaxposi.inference.eager_arguments import eager_array
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.model.priors import Pieces, Prior, as_se, check_prior
from jaxposi.model.rules import Rule, as_rule
from jaxposi.numerics.arguments import broadcast_shape
from jaxposi.numerics.precision import eager_float64


def on_host(tree: Any, name: str) -> Any:
    return jax.tree.map(lambda leaf: eager_array(leaf, name, finite=False), tree)


def host_prior(prior: Any) -> Prior:
    check_prior(prior, "fixed")  # the kind that every prior suits
    return on_host(prior, "prior")


def host_pieces(prior: Prior, se: float = 1.0) -> Pieces:
    """The prior's pieces as NumPy vectors, placed and scaled in the units of the effect."""
    with eager_float64():
        pieces = jax.tree.map(np.asarray, prior.pieces_at(jnp.asarray(se, float)))
    return pieces._replace(loc=pieces.loc * se, scale=pieces.scale * se)


def point_masses(pieces: Pieces) -> Floats:
    return np.unique(pieces.loc[(pieces.scale == 0) & (pieces.weight > 0)])


def host_posterior(post: Any) -> Posterior:
    if not isinstance(post, Posterior):
        raise ValueError(f"post must be the result of jaxposi.posterior, not {type(post).__name__}")
    return on_host(post, "post")


def one_setting(selection: Any, se: Any, prior: Prior | None = None) -> tuple[Rule, float]:
    rule = on_host(as_rule(selection), "selection")
    se = float(eager_array(se if prior is None else as_se(se, prior), "se", ndim=0))
    if broadcast_shape(selection=rule):
        raise ValueError("selection must be one threshold or rule; call again with the same ax for another")
    if prior is not None and broadcast_shape(prior=prior.row_parameters()):
        raise ValueError("prior must have one loc and one scale; call again with the same ax for another")
    if se <= 0:
        raise ValueError(f"se must be positive, not {se:g}")
    return rule, se


def grid(values: ArrayLike, name: str) -> Floats:
    values = np.unique(eager_array(values, name, ndim=1))
    if len(values) < 2:
        raise ValueError(f"{name} must hold at least two different values")
    return values


def window(rule: Rule, margin: float) -> tuple[float, float]:
    """A range of z that holds zero and the rule's finite bounds."""
    marks = [0.0, *(float(bound) for bound in rule.bends() if np.isfinite(bound))]
    return min(marks) - margin, max(marks) + margin


def take_rows(tree: Any, shape: tuple[int, ...], rows: Ints) -> Any:
    """The given rows of each leaf, once broadcast to `shape` and flattened. One number stays one."""
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, shape).flat[rows] if leaf.ndim else leaf, tree)


def take_posterior(post: Posterior, rows: Ints) -> Posterior:
    """The posterior of these rows of the flattened inputs."""
    taken = post._with_rows(lambda leaf: take_rows(leaf, post.shape or (1,), rows))
    return taken._replace(b=np.broadcast_to(taken.b, rows.shape))
