"""`regression`: select a submodel, and find its coefficients' posterior."""

from typing import Any

import numpy as np

from jaxposi.inference.posteriors.posterior import Posterior, posterior
from jaxposi.inference.regression.arguments import Call, read_call
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.inference.regression.fitted_means import FittedMeans
from jaxposi.inference.regression.least_squares import fit_least_squares
from jaxposi.inference.regression.matching import matching_posterior
from jaxposi.inference.regression.mcmc.compilation import on_cpu
from jaxposi.inference.regression.mcmc.fixed_kind import sample_fixed
from jaxposi.inference.regression.mcmc.learned_prior import mean_prior
from jaxposi.inference.regression.mcmc.random_kind import sample_random
from jaxposi.inference.regression.mcmc.sampling import Goal, Sample
from jaxposi.inference.regression.result import RegressionFit
from jaxposi.inference.text_table import listed
from jaxposi.model.column_rules import Box, ColumnRule
from jaxposi.model.priors import Prior
from jaxposi.model.rules import Outside
from jaxposi.numerics.precision import uses_jax, working_dtype

# A posterior this many times as wide as least squares' is pointed out.
_UNINFORMATIVE = 5


def regression(
    X: Any,
    y: Any,
    selection: ColumnRule,
    prior: Prior | None = None,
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
        X: The design, as an array or a data frame, with no column for the intercept. A frame's text,
            categorical and boolean columns are coded as indicators, and its identifiers are left out.
            A constant column is never selected.
        y: The response.
        selection: `Screen`, `Lasso`, `Stepwise` or `Columns`.
        prior: The prior on each full-model coefficient, independently. With `units="z"` it is on
            `β_j ‖x_j‖ / σ`, and so does not depend on the columns' units. By default the random kind
            learns it along with the coefficients, and the fixed kind takes the
            probability-matching prior, whose intervals cover for any β.
        kind: `"random"` if β was drawn from the prior along with the data. That holds however the
            model was chosen, and a second model on the same data reuses the draws. `"fixed"` if β
            stays put and data are seen only when they select this model; the likelihood is then divided
            by the probability of that, which needs a rule set in advance and at most 100 independent
            columns.
        sigma: The noise's standard deviation. `None` gives it the prior `p(σ²) ∝ 1/σ²`.
        fit_intercept: Whether to centre X and y, which gives an intercept a flat prior.
        key: A JAX random key or an integer seed. The default is a fixed seed.
        ess: The effective sample size to reach for every coefficient. The default is 2,000, and up
            to 40,000 for the smallest designs.
        max_draws: Where to give up. The default is 100,000, or ten times `ess` if that is more.

    Raises:
        ValueError: For bad arguments, all of which it lists.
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
    inputs = (X, y, selection, prior, sigma)
    call = read_call(X, y, selection, prior, kind, sigma, fit_intercept, key, ess, max_draws)
    design, prior, chosen = call.design, call.prior, np.flatnonzero(call.signs)

    result: Posterior | WeightedDraws
    sigmas, diagnostics = WeightedDraws.of([call.sigma]), None
    if chosen.size == 0:
        result = WeightedDraws.of(np.empty((1, 0)))
    elif prior is not None and call.is_exact:
        result = _orthogonal_posterior(call, prior)
    elif prior is None and kind == "fixed":
        rng = np.random.default_rng(call.seed)
        result, sigmas = matching_posterior(
            rng, design, call.selection, call.signs, call.sigma, call.knows_sigma
        )
    else:
        with on_cpu():
            sample = _sample(call, Goal(call.sigma * design.estimator(chosen), call.ess, call.max_draws))
        result = WeightedDraws(sample.targets, sample.weights)
        sigmas, diagnostics = WeightedDraws(call.sigma * sample.sigmas, sample.weights), sample.diagnostics
        prior = prior or mean_prior(sample.priors)

    model, (matrix, codings, notes) = design.positions[chosen], call.candidates
    selected, centred = matrix[:, model], float(fit_intercept)
    centres = centred * selected.mean(0), centred * call.y.mean()
    centre_se = WeightedDraws(centred * sigmas.values / len(matrix) ** 0.5, sigmas.weights)
    least_squares = fit_least_squares(design, chosen, call.sigma, call.knows_sigma)
    unstated = "learned" if kind == "random" else "probability-matching"
    family = unstated if call.prior is None else type(prior).__name__
    return RegressionFit(
        model=model,
        posterior=result,
        sigma=call.sigma if call.knows_sigma else float(sigmas.mean()),
        prior=prior,
        diagnostics=diagnostics,
        least_squares=least_squares,
        fitted=FittedMeans(model, selected, *centres, centre_se, codings),
        description=f"{call.selection_name} selected {len(model)} of {matrix.shape[1]} columns; "
        f"{kind} kind, {family} prior, {len(matrix):,} rows.",
        notes=notes + _cautions(call, result, least_squares.se),
        jax_dtype=working_dtype(inputs) if uses_jax(inputs) else None,
    )


def _sample(call: Call, goal: Goal) -> Sample:
    design, prior = call.design, call.prior
    if prior is None or call.kind == "random":
        return sample_random(call.seed, design, prior, call.sigma, call.knows_sigma, goal)
    rng = np.random.default_rng(call.seed)
    return sample_fixed(rng, design, call.selection, call.signs, prior, call.sigma, call.knows_sigma, goal)


def _orthogonal_posterior(call: Call, prior: Prior) -> Posterior:
    """With orthogonal columns and a known σ, each coefficient is a problem of its own."""
    design, chosen = call.design, call.signs != 0
    estimate, se = design.least_squares(chosen, call.sigma)
    if call.kind == "random":
        return posterior(estimate, 0.0, prior, se, kind="random")
    event = call.selection.event(np.eye(len(chosen)), design.lengths, call.signs)
    assert isinstance(event, Box)
    z, lower, upper = estimate / se, event.lower[chosen] / call.sigma, event.upper[chosen] / call.sigma
    # A column at the very threshold stays selected, whatever the rounding.
    rule = Outside(np.where(z < 0, np.maximum(lower, z), lower), np.where(z > 0, np.minimum(upper, z), upper))
    return posterior(estimate, rule, prior, se, kind="fixed")


def _cautions(call: Call, result: Posterior | WeightedDraws, se: np.ndarray) -> tuple[str, ...]:
    if call.prior is not None and not call.prior.is_proper:
        return ("Under a flat prior these intervals undercover at a sparse β. With no prior they do not.",)
    if call.prior is not None or call.kind == "random":
        return ()
    if not (vague := call.design.names[call.signs != 0][result.std() > _UNINFORMATIVE * se].tolist()):
        return ()
    return (
        f"The selection was nearly different, so given it the data say little about {listed(vague)}: "
        "read the intervals, not the means. kind='random' gives shorter ones.",
    )
