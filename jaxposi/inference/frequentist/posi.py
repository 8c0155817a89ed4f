"""The PoSI constant of Berk, Brown, Buja, Zhang and Zhao (2013)."""

import math
from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import brentq

from jaxposi.inference.eager_arguments import (
    degrees_of_freedom,
    eager_array,
    fraction,
    whole_number,
    without_frame,
)
from jaxposi.inference.frequentist import submodels

# The work that the default spends, and the most allowed, in the units of `submodels.lattice_cost`.
_DEFAULT_COST, _MAX_COST = 5e9, 3e11
_FEWEST_DRAWS, _MOST_DRAWS = 4_000, 20_000
_MAX_NOISE_VALUES = 10**8


class PosiConstant(float):
    """A float that also carries its Monte Carlo `standard_error` and the number of `draws`."""

    standard_error: float = 0.0
    draws: int = 0


def posi_constant(
    X: Any,
    level: float = 0.95,
    df: float | None = None,
    *,
    max_size: int | None = None,
    draws: int | None = None,
    seed: int = 0,
) -> PosiConstant:
    """The K for which `estimate ± K × se` covers every coefficient of every submodel at once.

    Only the direction of the noise is simulated. Its length is integrated exactly, which cuts the
    Monte Carlo error and keeps K below Scheffé's bound.

    Args:
        X: The design, as given: centre it yourself if the models have an intercept. It may be
            rank-deficient, and only its full-rank submodels count.
        level: The simultaneous coverage.
        df: The degrees of freedom of the estimate of σ; `None` if σ is known.
        max_size: Count only submodels with at most this many columns. Needed beyond 22 columns.
        draws: The number of simulated directions. The default is 4,000 to 20,000, by their cost.
        seed: The seed of the simulation.

    >>> K = posi_constant(np.eye(10))
    >>> round(K, 1), K.standard_error < 0.01
    (2.8, True)
    """
    design = _reduced_design(X)
    rank, columns = design.shape
    level = fraction(level, "level")
    df = degrees_of_freedom(df)
    max_size = rank if max_size is None else min(whole_number(max_size, "max_size"), rank)

    lattice_cost, tree_cost = submodels.lattice_cost(columns), submodels.tree_cost(columns, rank, max_size)
    cost = min(lattice_cost, tree_cost)
    if draws is None:
        draws = int(np.clip(_DEFAULT_COST / cost, _FEWEST_DRAWS, _MOST_DRAWS))
    draws = whole_number(draws, "draws", least=100)
    if draws * cost > _MAX_COST or draws * rank > _MAX_NOISE_VALUES:
        raise ValueError(_refusal(columns, rank, max_size, draws, scheffe_bound(rank, level, df)))

    noise = np.random.default_rng(whole_number(seed, "seed", least=0)).standard_normal((draws, rank)).T
    search = submodels.search_lattice if lattice_cost < tree_cost else submodels.search_tree
    largest = search(design, noise / np.linalg.norm(noise, axis=0), max_size)
    return _quantile(np.clip(largest, 1e-6, 1), rank, level, df)


def scheffe_bound(rank: int, level: float, df: float) -> float:
    """The constant that protects all linear combinations, and so bounds K from above."""
    return math.sqrt(
        special.chdtri(rank, 1 - level) if df == math.inf else rank * special.fdtri(rank, df, level)
    )


def _reduced_design(X: Any) -> np.ndarray:
    """The nonzero columns at unit length, in a basis of their span."""
    X = eager_array(without_frame(X), "X")
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or not X.any():
        raise ValueError(f"X must be a matrix with a nonzero column, but has shape {X.shape} or is all zero")
    X = X[:, X.any(0)]
    X = X / np.abs(X).max(0)
    X /= np.linalg.norm(X, axis=0)
    _, singular, basis = np.linalg.svd(np.linalg.qr(X, mode="r"), full_matrices=False)
    return (singular[:, None] * basis)[singular > 1e-9]


def _quantile(largest: np.ndarray, rank: int, level: float, df: float) -> PosiConstant:
    """Solve `mean(Pr(length × largest > K)) = 1 - level`, for the noise's studentised length."""

    def exceedance(constant: float) -> np.ndarray:
        square = (constant / largest) ** 2
        return special.chdtrc(rank, square) if df == math.inf else special.fdtrc(rank, df, square / rank)

    # The root lies between those of the least and the greatest draw, which may be equal.
    low, high = scheffe_bound(rank, level, df) * np.array([largest.min(), largest.max()])
    root = min(brentq(lambda k: exceedance(k).mean() - (1 - level), 0.99 * low, 1.01 * high), high)
    constant, tail = PosiConstant(root), exceedance(root)
    density = (tail - exceedance(1.0001 * root)).mean() / (0.0001 * root)
    constant.standard_error, constant.draws = float(tail.std() / math.sqrt(tail.size) / density), tail.size
    return constant


def _refusal(columns: int, rank: int, max_size: int, draws: int, bound: float) -> str:
    if draws > _MOST_DRAWS:
        way_out = "Ask for fewer draws"
    else:
        sizes = range(1, min(max_size, 60))
        fitting = [size for size in sizes if draws * submodels.tree_cost(columns, rank, size) <= _MAX_COST]
        way_out = f"Pass max_size={max(fitting)} or less" if fitting else "Use fewer columns"
    return (
        f"{draws:,} draws over submodels of up to {max_size} of {columns} columns are too many to finish. "
        f"{way_out}, or use Scheffé's bound, {bound:.3f}, which is always valid"
    )
