"""`regression`: select a submodel, and find its coefficients' posterior."""

import math
from typing import Any

import jax
import numpy as np

from jaxposi.inference.eager_arguments import eager_array, whole_number
from jaxposi.inference.posterior import Posterior, posterior
from jaxposi.inference.regression.chains import make_target
from jaxposi.inference.regression.constraints import Constraints, standardise
from jaxposi.inference.regression.design import Design, read_matrix, read_response, reduce_design
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.inference.regression.result import LeastSquares, Predictors, RegressionFit
from jaxposi.inference.regression.sampling import sample_posterior
from jaxposi.model.column_rules import ColumnRule
from jaxposi.model.priors import Prior, check_prior
from jaxposi.model.rules import Outside
from jaxposi.numerics.precision import eager_float64, uses_jax, working_dtype

MAX_FIXED_COLUMNS = 100


def regression(
    X: Any,
    y: Any,
    selection: ColumnRule,
    prior: Prior,
    *,
    kind: str,
    sigma: float | None = None,
    fit_intercept: bool = True,
    key: Any = None,
    ess: int | None = None,
    max_draws: int | None = None,
) -> RegressionFit:
    """Select columns of `y ~ N(Xβ, σ²I)`, and give the posterior of their coefficients in the submodel.

    The target is `β_M = (X_MᵀX_M)⁻¹X_MᵀXβ`, which least squares on the selected columns estimates.
    The call is eager: it does not run under `jit`, `vmap` or `grad`.

    Args:
        X: The design, as an array or a data frame, with no column for the intercept. A constant
            column is never selected.
        y: The response.
        selection: `Screen` or `Lasso`.
        prior: The prior on each full-model coefficient, independently. With `units="z"` it is on
            `β_j ‖x_j‖ / σ`, and so does not depend on the columns' units.
        kind: `"random"` if β was drawn from the prior along with the data. `"fixed"` if β stays put
            and data are seen only when they select this model; the likelihood is then divided by
            the probability of that, which needs independent columns, and at most 100 of them.
        sigma: The noise's standard deviation. `None` gives it the prior `p(σ²) ∝ 1/σ²`.
        fit_intercept: Whether to centre X and y, which gives an intercept a flat prior.
        key: A JAX random key or an integer seed. The default is a fixed seed.
        ess: The effective sample size to reach for every coefficient. The default is 2,000, and up
            to 40,000 for the smallest designs.
        max_draws: Where to give up. The default is 100,000, or ten times `ess` if that is more.

    Raises:
        ConvergenceError: If the chains disagree at the end, or the simulator is too noisy.

    Examples:
        >>> import numpy as np
        >>> import jaxposi as jp
        >>> prior = jp.NormalMixture(weights=[0.9, 0.1], scales=[0.2, 2.0])
        >>> y = np.array([2.5, 0.3, 6.0])
        >>> fit = jp.regression(np.eye(3), y, jp.Screen(2), prior, kind="fixed", sigma=1, fit_intercept=False)
        >>> fit.model, fit.mean().round(3)
        (array([0, 2]), array([0.184, 4.763]))
    """
    check_prior(prior, kind)
    if not isinstance(selection, ColumnRule):
        raise ValueError(f"selection must be jaxposi.Screen or jaxposi.Lasso, not {type(selection).__name__}")
    inputs = (X, y, selection, prior, sigma)
    jax_dtype = working_dtype(inputs) if uses_jax(inputs) else None
    selection = jax.tree.map(lambda leaf: eager_array(leaf, "selection"), selection)
    prior = jax.tree.map(lambda leaf: eager_array(leaf, "prior", finite=False), prior)
    X, names = read_matrix(X)
    y = read_response(y, len(X))
    design = reduce_design(X, y, names, fit_intercept)
    rng, size = _generator(key), len(design.lengths)
    ess = int(np.clip(160_000 / size**2, 2000, 40_000)) if ess is None else whole_number(ess, "ess", 100)
    max_draws = max(100_000, 10 * ess) if max_draws is None else whole_number(max_draws, "max_draws", 100)
    is_known = sigma is not None
    sigma = float(eager_array(sigma, "sigma", ndim=0)) if is_known else design.estimated_sigma()
    if sigma <= 0:
        raise ValueError("sigma must be positive")

    signs = selection.signs(design.columns, design.lengths, design.response)
    chosen = np.flatnonzero(signs)
    if tied := design.collinear_names(chosen):
        raise ValueError(
            f"the selected columns {tied} are collinear, so their coefficients are not defined: "
            "drop one, or select fewer"
        )
    # Least squares on the selected columns, in the user's units.
    estimator = np.linalg.pinv(design.columns[:, chosen]) / design.lengths[chosen, None]
    estimate, se = estimator @ design.response, sigma * np.linalg.norm(estimator, axis=1)

    result: Posterior | WeightedDraws
    sigmas, report = WeightedDraws(np.array([sigma]), np.ones(1)), None
    if chosen.size == 0:
        result = WeightedDraws(np.empty((1, 0)), np.ones(1))
    elif is_known and _is_orthogonal(design):
        result = _exact_posterior(design, selection, signs, prior, kind, estimate, se, sigma)
    else:
        event = _constraints(design, selection, signs, sigma) if kind == "fixed" else None
        if event is not None and not prior.is_proper:
            _check_flat_posterior(design, event, is_known)
        projection = sigma * estimator @ design.columns
        # Rounding here would smear a point mass.
        projection[:, chosen] = np.diag(sigma / design.lengths[chosen])
        with eager_float64():
            target = make_target(design, signs != 0, prior, event, sigma, is_known)
            sample = sample_posterior(rng, target, prior, projection, ess, max_draws)
        result, sigmas = (
            WeightedDraws(values, sample.weights) for values in (sample.targets, sigma * sample.sigmas)
        )
        report = sample.diagnostics

    model = design.positions[chosen]
    centred = float(fit_intercept)
    predictors = Predictors(
        X[:, model], centred * X[:, model].mean(0), centred * y.mean(), centred / len(y) ** 0.5, tuple(names)
    )
    setting = float(jax.tree.leaves(selection)[0])
    return RegressionFit(
        model=model,
        posterior=result,
        sigma=sigma if is_known else float(sigmas.mean()),
        diagnostics=report,
        least_squares=LeastSquares(
            estimate, se, math.inf if is_known else design.residual_df, design.columns
        ),
        predictors=predictors,
        sigma_draws=sigmas,
        description=f"{type(selection).__name__}({setting:.4g}) selected {len(model)} of {len(names)} "
        f"columns; {kind} kind, {type(prior).__name__} prior, {len(y):,} rows.",
        jax_dtype=jax_dtype,
    )


def _generator(key: Any) -> np.random.Generator:
    if isinstance(key, jax.Array) and (
        jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape == (2,)
    ):
        return np.random.default_rng(eager_array(jax.random.key_data(key), "key").astype(np.uint32).ravel())
    return np.random.default_rng(0 if key is None else whole_number(key, "key", 0))


def _is_orthogonal(design: Design) -> bool:
    """Unit columns are orthogonal when all their singular values are 1. Single precision is near enough."""
    rank, size = design.columns.shape
    return rank == size and np.allclose(np.sum(design.columns**2, axis=1), 1, rtol=0, atol=1e-6)


def _exact_posterior(
    design: Design,
    selection: ColumnRule,
    signs: np.ndarray,
    prior: Prior,
    kind: str,
    estimate: np.ndarray,
    se: np.ndarray,
    sigma: float,
) -> Posterior:
    """Each coefficient is then its own problem."""
    event, z, chosen = selection.event(np.eye(len(signs)), design.lengths, signs), estimate / se, signs != 0
    lower, upper = event.lower[chosen] / sigma, event.upper[chosen] / sigma
    # A column at the very threshold stays selected, whatever the rounding.
    rule = Outside(np.where(z < 0, np.maximum(lower, z), lower), np.where(z > 0, np.minimum(upper, z), upper))
    return posterior(estimate, rule, prior, se, kind=kind)


def _constraints(design: Design, selection: ColumnRule, signs: np.ndarray, sigma: float) -> Constraints:
    rank, size = design.columns.shape
    if size > design.rows:
        raise ValueError(
            f"kind='fixed' needs more rows than columns, but X has {size} columns: "
            "use kind='random' with a proper prior"
        )
    if rank < size:
        raise ValueError(
            f"kind='fixed' needs independent columns, but {design.collinear_names(np.arange(size))} are "
            "collinear: drop one, or use kind='random' with a proper prior"
        )
    if size > MAX_FIXED_COLUMNS:
        raise ValueError(
            f"kind='fixed' takes at most {MAX_FIXED_COLUMNS} columns here, not {size}: use kind='random'"
        )
    gram = design.columns.T @ design.columns
    event = selection.event(gram, design.lengths, signs)
    return standardise(event, gram, design.response @ design.columns, signs != 0, sigma)


def _check_flat_posterior(design: Design, event: Constraints, sigma_is_known: bool) -> None:
    if event.gaps().min() < 1e-7:
        raise ValueError(
            "a column lies exactly on the edge of selection, where the flat prior has no posterior: "
            "use a proper prior, or a threshold that was not read off these data"
        )
    # As σ grows, the range of each mean grows like σ² (like σ if its sign is free), against σ^-df.
    needed = 2 * len(event.inside) - event.has_free_sign().sum() + 5
    if not sigma_is_known and design.residual_df < needed:
        raise ValueError(
            f"a flat prior with unknown sigma needs {needed - design.residual_df} more rows here "
            "for the posterior to have a variance: give sigma, or use a proper prior"
        )
