"""`regression`: select a submodel, and find its coefficients' posterior."""

import math
from typing import Any

import jax
import numpy as np

from jaxposi.inference.eager_arguments import eager_array, whole_number
from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.inference.regression.arguments import read_key, read_matrix, read_response
from jaxposi.inference.regression.chains import make_target
from jaxposi.inference.regression.design import reduce_design
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.inference.regression.fixed_kind import check_flat_posterior, selection_event
from jaxposi.inference.regression.least_squares import LeastSquares
from jaxposi.inference.regression.orthogonal import exact_posterior
from jaxposi.inference.regression.predictors import Predictors
from jaxposi.inference.regression.result import RegressionFit
from jaxposi.inference.regression.sampling import sample_posterior
from jaxposi.model.column_rules import ColumnRule
from jaxposi.model.priors import Prior, check_prior
from jaxposi.numerics.precision import eager_float64, uses_jax, working_dtype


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
        Of five correlated columns only the first matters, and screening lets the fourth in with it.
        The posterior takes the fourth's least-squares coefficient most of the way back to zero.

        >>> import numpy as np
        >>> import jaxposi as jp
        >>> rng = np.random.default_rng(3)
        >>> X = rng.normal(size=(100, 5)) + 0.5 * rng.normal(size=(100, 1))
        >>> y = 0.5 * X[:, 0] + rng.normal(size=100)
        >>> prior = jp.NormalMixture(weights=[0.8, 0.2], scales=[0.02, 0.5])
        >>> fit = jp.regression(X, y, jp.Screen(2), prior, kind="random")
        >>> fit.model
        array([0, 3])
        >>> fit.least_squares.estimate.round(1), fit.mean().round(1)
        (array([0.5, 0.2]), array([0.5, 0. ]))
    """
    check_prior(prior, kind)
    if prior.family is not prior or getattr(prior, "se_powers", None) is not None:
        raise ValueError("prior must not be an Affine or have se_powers in a regression")
    if not isinstance(selection, ColumnRule):
        raise ValueError(f"selection must be jaxposi.Screen or jaxposi.Lasso, not {type(selection).__name__}")
    inputs = (X, y, selection, prior, sigma)
    jax_dtype = working_dtype(inputs) if uses_jax(inputs) else None
    selection = jax.tree.map(lambda leaf: eager_array(leaf, "selection"), selection)
    prior = jax.tree.map(lambda leaf: eager_array(leaf, "prior", finite=False), prior)
    X, names = read_matrix(X)
    y = read_response(y, len(X))
    design = reduce_design(X, y, names, fit_intercept)
    rng, size = read_key(key), len(design.lengths)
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

    result: Posterior | WeightedDraws
    sigmas, report = WeightedDraws(np.array([sigma]), np.ones(1)), None
    if chosen.size == 0:
        result = WeightedDraws(np.empty((1, 0)), np.ones(1))
    elif is_known and design.is_orthogonal():
        result = exact_posterior(design, selection, signs, prior, kind, sigma)
    else:
        event = selection_event(design, selection, signs, sigma) if kind == "fixed" else None
        if event is not None and not prior.is_proper:
            check_flat_posterior(design, event, is_known)
        projection = sigma * design.estimator(chosen) @ design.columns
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
    selected, centred = X[:, model], float(fit_intercept)
    centres = centred * selected.mean(0), centred * y.mean()
    centre_se = WeightedDraws(centred * sigmas.values / len(y) ** 0.5, sigmas.weights)
    df = math.inf if is_known else design.residual_df
    setting = float(jax.tree.leaves(selection)[0])
    return RegressionFit(
        model=model,
        posterior=result,
        sigma=sigma if is_known else float(sigmas.mean()),
        diagnostics=report,
        least_squares=LeastSquares(*design.least_squares(chosen, sigma), df, design.columns),
        predictors=Predictors(model, selected, *centres, centre_se, tuple(names)),
        description=f"{type(selection).__name__}({setting:.4g}) selected {len(model)} of {len(names)} "
        f"columns; {kind} kind, {type(prior).__name__} prior, {len(y):,} rows.",
        jax_dtype=jax_dtype,
    )
