"""A prior given by its user's log density."""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxposi.model.priors import Pieces, Prior, is_finite, parameter, placement_requirements
from jaxposi.numerics.precision import Array, standard_promotion
from jaxposi.numerics.pytree import Pytree, static


class _Function(Pytree):
    """A callable pytree, split into the float arrays that may be traced and all the rest."""

    arrays: list[Array]
    rest: tuple[Any, ...] = static()  # the leaves, with None for each of those arrays
    structure: Any = static()

    @classmethod
    def of(cls, function: Callable[..., Array]) -> "_Function":
        leaves, structure = jax.tree.flatten(function)
        arrays, rest = [], []
        for leaf in leaves:
            is_array = isinstance(leaf, jax.Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.floating)
            if is_array:
                arrays.append(leaf)
            elif not isinstance(leaf, Hashable) or isinstance(leaf, jax.Array):
                raise ValueError(f"log_density may hold float arrays and hashable values, not {leaf!r}")
            rest.append(None if is_array else leaf)
        return cls(arrays, tuple(rest), structure)

    def __call__(self, *arguments: Any) -> Array:
        arrays = iter(self.arrays)
        leaves = [next(arrays) if leaf is None else leaf for leaf in self.rest]
        return jax.tree.unflatten(self.structure, leaves)(*arguments)

    def __repr__(self) -> str:
        return repr(self.rest[0]) if self.structure.num_nodes == 1 else str(self.structure)


class CustomPrior(Prior):
    """A prior given by its log density, which need not be normalised.

    Each integral is taken at two node counts, and the result is NaN where they disagree.

    Args:
        log_density: A JAX function `(β, *params) -> scalar` of a scalar β. Reuse one function
            object, since a new one is compiled anew. It may also be a callable pytree, such as an
            Equinox module or a `jax.tree_util.Partial`, whose float arrays are then parameters too.
        params: Its parameters. Put here whatever you trace or differentiate, not in a closure.
        loc: Where the prior's mass is centred. It guides the nodes, and does not shift the prior.
        scale: The width of the prior's narrowest feature. It too only guides the nodes.
        breakpoints: Where the density has a kink, a jump or a narrow peak away from `loc`.
        support: The interval outside which the density is zero.
        units: `"effect"` for a prior on β, or `"z"` for a prior on β / se.
    """

    log_density: Callable[..., Array]
    params: Any = ()
    loc: Array = 0.0
    scale: Array = 1.0
    breakpoints: Array = ()
    support: Array = (-np.inf, np.inf)

    smoothness: ClassVar[str] = "unknown"
    is_normalised: ClassVar[bool] = False
    calls_jax: ClassVar[bool] = True

    def _convert(self) -> None:
        if not callable(self.log_density):
            raise ValueError("log_density must be a function of (beta, *params)")
        if not isinstance(self.log_density, _Function):
            self._set(log_density=_Function.of(self.log_density))
        params = self.params if isinstance(self.params, tuple | list) else (self.params,)
        self._set(
            params=jax.tree.map(lambda leaf: parameter(leaf, "params", np.ndim(leaf)), tuple(params)),
            loc=parameter(self.loc, "loc", 0),
            scale=parameter(self.scale, "scale", 0),
            breakpoints=parameter(self.breakpoints, "breakpoints", 1).reshape(-1),
            support=parameter(self.support, "support", 1),
        )
        if self.support.shape != (2,):
            raise ValueError("support must be a pair (lower, upper)")
        self._refuse_closure()

    @standard_promotion()
    def _refuse_closure(self) -> None:
        """Fresh tracers stand in for all the parameters, so any other tracer came from a closure."""
        arguments = jax.tree.map(
            lambda leaf: np.ones(leaf.shape, np.float32), (self.log_density, self.params)
        )
        traced = jax.make_jaxpr(lambda beta, function, params: function(beta, *params))(1.0, *arguments)
        if any(isinstance(value, jax.core.Tracer) for value in traced.consts):
            raise ValueError(
                "log_density closes over a traced value: pass that value in params, "
                "as in CustomPrior(lambda beta, scale: ..., params=(scale,))"
            )

    def _requirements(self) -> dict[str, Array]:
        return {
            "support must be (lower, upper) with lower < upper": self.support[0] < self.support[1],
            "breakpoints must be finite": is_finite(self.breakpoints),
            **placement_requirements(self.loc, self.scale),
        }

    def _pieces(self) -> Pieces:
        lower, upper = self.support
        cuts = jnp.sort(jnp.append(self.breakpoints, self.loc))
        cuts = jnp.where(cuts <= lower, lower, jnp.where(cuts >= upper, upper, cuts))
        edges = jnp.concatenate([self.support[:1], cuts, self.support[1:]])
        finite = jnp.isfinite(edges)
        edges = jnp.where(finite, (jnp.where(finite, edges, 0) - self.loc) / self.scale, edges)
        return Pieces(self.scale, self.loc, self.scale, edges[:-1], edges[1:])

    def piece_count(self) -> int:
        return len(self.breakpoints) + 2

    def log_shape(self, x: Array) -> Array:
        at = jnp.vectorize(lambda beta: jnp.reshape(self.log_density(beta, *self.params), ()))
        return at(self.loc + self.scale * x).astype(x.dtype)
