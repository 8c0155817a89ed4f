"""The random kind with no prior given: a Gibbs sampler for the coefficients, their prior and σ.

The model follows the sparse linear mixed model of Zhou, Carbonetto and Stephens (2013). On unit
columns each coefficient is `u + γ`:

- `u ~ N(0, σ²τ²)` is a small effect that every column has. The prior of log τ is flat from where these
  are negligible, and falls off once they explain more of y than the noise does.
- γ is zero, or normal with one of `_SCALES`, by weights with a Dirichlet prior. The scales count
  standard errors, for which u is part of the noise.

The design's rows are orthogonal, so u integrates out and leaves a weight on each row. τ and σ then
mix quickly, even with more columns than rows. Only the sweep over columns is a loop worth compiling.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxposi.inference.regression.design import Design
from jaxposi.inference.regression.mcmc.compilation import quick_jit
from jaxposi.inference.regression.mcmc.sampling import CHAINS, ROUND_LENGTH, Round
from jaxposi.model.families import NormalMixture
from jaxposi.numerics.precision import Array

_SCALES = np.append(0, 5 * 4.0 ** np.arange(6))
# The Dirichlet prior's counts: for zero, per column, and for the other scales. Among many columns they
# expect 5 to 25 large effects. A vaguer prior undercovers with few rows, where it either takes real effects
# for noise or fits the noise. The later counts halve, which gives γ heavy tails.
_ZERO_COUNT, _SLAB_COUNTS = 0.4, np.append(5, 0.5 ** np.arange(2, 7))
# More nonzero γ could fit y exactly, and trap a chain near σ = 0. Denser truths are left to u.
_ROWS_PER_EFFECT = 3
_GRID_POINTS = 192
_WARM_UP_ROUNDS, _RELOCATIONS, _LARGEST_BLOCK = 6, 2, 48
_EACH_CHAIN = np.arange(CHAINS)


class _TauGrid(NamedTuple):
    """What depends on τ, for each of its values."""

    variance: np.ndarray  # τ²
    log_mass: np.ndarray  # the prior's, with the determinant that integrating u out leaves
    row_weights: np.ndarray
    precisions: np.ndarray  # each column's weighted sum of squares
    se: np.ndarray  # a typical column's standard error, over σ


def _tau_grid(design: Design, sigma: float) -> _TauGrid:
    squares, even = np.sum(design.columns**2, axis=1), design.rows / len(design.lengths)
    largest = 1e4 * even + 10 * np.sum((design.response / sigma) ** 2)
    variance = np.geomspace(1e-4 * min(even, 1), largest, _GRID_POINTS)
    row_weights = 1 / (1 + np.outer(variance, squares))
    log_mass = np.log(row_weights).sum(1) / 2 - np.log1p(variance / even)
    precisions = row_weights @ design.columns**2
    return _TauGrid(variance, log_mass, row_weights, precisions, precisions.mean(1) ** -0.5)


def _categorical(log_odds: Array, uniform: Array) -> Array:
    """An index along the last axis, for NumPy and JAX arrays alike."""
    xp = log_odds.__array_namespace__()
    totals = xp.exp(log_odds - log_odds.max(-1, keepdims=True)).cumsum(-1)
    return (totals[..., :-1] < uniform[..., None] * totals[..., -1:]).sum(-1)


def _log_bayes_factor(z: Array, ratio: Array) -> Array:
    """For a normal effect with `ratio` times the variance of its estimate, against no effect."""
    return (z**2 * ratio / (1 + ratio) - ratio.__array_namespace__().log(1 + ratio)) / 2


@quick_jit
def _sweep(
    residual: Array, vacancies: Array, row_weights: Array, log_weights: Array, variances: Array, columns: Any
) -> Any:
    """Draw each label and γ given all the others, with σ as the unit. `vacancies` more may be nonzero."""

    def draw(state: Any, inputs: Any) -> Any:
        (weighted, vacancies), (column, gamma, was_nonzero, precision, uniform, normal) = state, inputs
        z = (weighted @ column + precision * gamma) * lax.rsqrt(precision)
        ratios = variances * precision[:, None]
        label = _categorical(log_weights + _log_bayes_factor(z[:, None], ratios), uniform)
        label = jnp.where(vacancies + was_nonzero > 0, label, 0)
        shrinkage = 1 - 1 / (1 + ratios[_EACH_CHAIN, label])
        new = (shrinkage * z + jnp.sqrt(shrinkage) * normal) * lax.rsqrt(precision)
        weighted -= (new - gamma)[:, None] * row_weights * column
        return (weighted, vacancies + was_nonzero - (label > 0)), (new, label)

    return lax.scan(draw, (row_weights * residual, vacancies), columns)[1]


class _Chains:
    """The state of all chains, along the first axis. Each method is one Gibbs step."""

    def __init__(self, rng: np.random.Generator, design: Design, sigma: float, knows_sigma: bool) -> None:
        self.rng, self.knows_sigma, self.rows = rng, knows_sigma, design.rows
        self.columns, self.response = np.ascontiguousarray(design.columns.T), design.response / sigma
        self.device_columns = jax.device_put(self.columns)
        self.residual_squares = (design.residual_norm / sigma) ** 2
        self.grid = _tau_grid(design, sigma)
        self.gamma = np.zeros((CHAINS, len(self.columns)))
        self.label = np.zeros(self.gamma.shape, int)
        # Half of the chains start with γ to explain the data, and half with u.
        self.sigma, self.tau_index = np.ones(CHAINS), np.zeros(CHAINS, int)
        self.draw_scales()
        self.sigma[::2], self.tau_index[::2] = 1, 0

    def residual(self) -> np.ndarray:
        return self.response - self.gamma @ self.columns

    def draw_weights(self) -> None:
        counts = (self.label[..., None] == np.arange(len(_SCALES))).sum(1)
        prior_counts = np.append(1 + _ZERO_COUNT * len(self.columns), _SLAB_COUNTS)
        masses = self.rng.gamma(counts + prior_counts) + 1e-300
        self.weights = masses / masses.sum(1, keepdims=True)

    def sweep(self) -> None:
        grid, sigma, shape = self.grid, self.sigma[:, None], self.gamma.T.shape
        noise = self.rng.random(shape), self.rng.standard_normal(shape)
        by_column = (self.gamma / sigma).T, self.label.T > 0, grid.precisions[self.tau_index].T
        gamma, label = _sweep(
            self.residual() / sigma,
            max(self.rows // _ROWS_PER_EFFECT, 1) - np.count_nonzero(self.label, axis=1),
            grid.row_weights[self.tau_index],
            np.log(self.weights),
            np.outer(grid.se[self.tau_index], _SCALES) ** 2,
            (self.device_columns, *by_column, *noise),
        )
        self.gamma, self.label = sigma * np.asarray(gamma).T, np.array(label).T

    def relocate(self) -> None:
        """Move one nonzero γ to any free column, so that correlated columns can trade places."""
        old = _EACH_CHAIN, self._some_nonzero(1)[:, 0]
        label, precisions = self.label[old], self.grid.precisions[self.tau_index]
        self.gamma[old] = self.label[old] = 0
        scores = self.grid.row_weights[self.tau_index] * self.residual() @ self.columns.T
        z = scores / precisions**0.5 / self.sigma[:, None]
        ratios = (_SCALES[label] * self.grid.se[self.tau_index])[:, None] ** 2 * precisions
        log_odds = np.where(self.label > 0, -np.inf, _log_bayes_factor(z, ratios))
        new = _EACH_CHAIN, _categorical(log_odds, 1 - self.rng.random(CHAINS))
        shrinkage = ratios[new] / (1 + ratios[new])
        value = shrinkage * z[new] + shrinkage**0.5 * self.rng.standard_normal(CHAINS)
        self.gamma[new], self.label[new] = self.sigma * value / precisions[new] ** 0.5, label

    def draw_block(self) -> None:
        """Draw the nonzero γ together, which single steps do slowly when their columns are correlated."""
        chosen = self._some_nonzero(min(np.count_nonzero(self.label, axis=1).max(), _LARGEST_BLOCK))
        block, sigma = (_EACH_CHAIN[:, None], chosen), self.sigma[:, None]
        self.gamma[block] = 0
        scales = _SCALES[self.label[block]] * self.grid.se[self.tau_index, None]
        roots = self.grid.row_weights[self.tau_index] ** 0.5
        columns = self.columns[chosen] * scales[..., None] * roots[:, None]
        # A ridge fit to data and a prior mean that both have noise added is a posterior draw.
        noisy = roots * self.residual() / sigma + self.rng.standard_normal(roots.shape)
        scores = columns @ noisy[..., None] + self.rng.standard_normal((*chosen.shape, 1))
        precision = columns @ columns.mT + np.eye(chosen.shape[1])
        self.gamma[block] = sigma * scales * np.linalg.solve(precision, scores)[..., 0]

    def draw_scales(self) -> None:
        """Draw τ with σ integrated out, and then σ."""
        grid, count = self.grid, np.count_nonzero(self.label, axis=1)[:, None]
        standardised = self.gamma / _SCALES[np.maximum(self.label, 1)]
        squares = self.residual_squares + self.residual() ** 2 @ grid.row_weights.T
        squares += np.outer(np.sum(standardised**2, axis=1), grid.se**-2)
        misfit = squares if self.knows_sigma else (self.rows + count) * np.log(squares)
        log_odds = grid.log_mass - count * np.log(grid.se) - misfit / 2
        self.tau_index = _categorical(log_odds, self.rng.random(CHAINS))
        if not self.knows_sigma:
            self.sigma = (
                squares[_EACH_CHAIN, self.tau_index] / self.rng.chisquare(self.rows + count[:, 0])
            ) ** 0.5

    def advance(self) -> tuple[np.ndarray, ...]:
        """One iteration. Returns draws of `Xβ` and σ, and the weights and scales of the prior on β / σ."""
        self.draw_weights()
        self.sweep()
        for _ in range(_RELOCATIONS):
            self.relocate()
        self.draw_block()
        self.draw_scales()
        row_weights, sigma = self.grid.row_weights[self.tau_index], self.sigma[:, None]
        noise = row_weights * self.residual() + sigma * (1 - row_weights) ** 0.5 * self.rng.standard_normal(
            row_weights.shape
        )
        scales = np.hypot(
            np.outer(self.grid.se[self.tau_index], _SCALES), self.grid.variance[self.tau_index, None] ** 0.5
        )
        return self.response - noise, self.sigma.copy(), np.stack([self.weights, scales], axis=-1)

    def _some_nonzero(self, count: int) -> np.ndarray:
        """Columns in random order, those with a nonzero γ first."""
        keys = self.rng.random(self.label.shape) - (self.label > 0)
        return np.argpartition(keys, max(count - 1, 0), axis=1)[:, :count]


def learned_rounds(
    rng: np.random.Generator, design: Design, sigma: float, knows_sigma: bool
) -> Iterator[Round]:
    """`sigma` is the known σ, or else the unit that the response is measured in."""
    chains = _Chains(rng, design, sigma, knows_sigma)
    for count in itertools.count():
        draws = [chains.advance() for _ in range(ROUND_LENGTH)]
        if count >= _WARM_UP_ROUNDS:
            fitted, sigmas, priors = map(np.stack, zip(*draws, strict=True))
            yield Round(fitted, sigmas, np.ones_like(sigmas), np.zeros_like(sigmas), priors)


def mean_prior(draws: np.ndarray) -> NormalMixture:
    """The average of the drawn priors, with components within a factor of two merged into one."""
    weights, scales = draws.reshape(-1, 2).T
    _, group = np.unique(np.floor(np.log2(np.maximum(scales, 1 / 16))), return_inverse=True)
    masses, squares = np.bincount(group, weights), np.bincount(group, weights * scales**2)
    held = masses > 1e-4 * masses.sum()
    return NormalMixture(masses[held] / masses[held].sum(), (squares[held] / masses[held]) ** 0.5, units="z")
