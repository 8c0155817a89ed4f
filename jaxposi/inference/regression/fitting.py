"""`regression`: select a submodel, and find its coefficients' posterior."""

from typing import Any

import numpy as np

from jaxposi.inference.posteriors.posterior import Posterior
from jaxposi.inference.regression.call import Call, read_call
from jaxposi.inference.regression.chains import make_target
from jaxposi.inference.regression.coding import quoted
from jaxposi.inference.regression.compilation import on_cpu
from jaxposi.inference.regression.draws import WeightedDraws
from jaxposi.inference.regression.fixed_kind import check_flat_posterior, selection_event
from jaxposi.inference.regression.learned_prior import mean_prior
from jaxposi.inference.regression.least_squares import fit_least_squares
from jaxposi.inference.regression.matching import matching_posterior
from jaxposi.inference.regression.orthogonal import exact_posterior
from jaxposi.inference.regression.predictors import Predictors
from jaxposi.inference.regression.random_kind import sample_random
from jaxposi.inference.regression.result import RegressionFit
from jaxposi.inference.regression.sampling import Goal, Sample
from jaxposi.inference.regression.weighting import sample_fixed
from jaxposi.model.column_rules import ColumnRule
from jaxposi.model.priors import Prior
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
    sigmas, report = WeightedDraws(np.array([call.sigma]), np.ones(1)), None
    if chosen.size == 0:
        result = WeightedDraws(np.empty((1, 0)), np.ones(1))
    elif prior is not None and call.is_exact:
        result = exact_posterior(design, call.selection, call.signs, prior, kind, call.sigma)
    elif prior is None and kind == "fixed":
        random = np.random.default_rng(call.seed)
        result, sigmas = matching_posterior(
            random, design, call.selection, call.signs, call.sigma, call.is_known
        )
    else:
        with on_cpu():
            sample = _sample(call, Goal(call.sigma * design.estimator(chosen), call.ess, call.max_draws))
        result = WeightedDraws(sample.targets, sample.weights)
        sigmas, report = WeightedDraws(call.sigma * sample.sigmas, sample.weights), sample.diagnostics
        prior = prior or mean_prior(sample.priors)

    model, (matrix, terms, notes) = design.positions[chosen], call.candidates
    selected, centred = matrix[:, model], float(fit_intercept)
    centres = centred * selected.mean(0), centred * call.y.mean()
    centre_se = WeightedDraws(centred * sigmas.values / len(matrix) ** 0.5, sigmas.weights)
    least_squares = fit_least_squares(design, chosen, call.sigma, call.is_known)
    if prior is not None and not prior.is_proper:
        notes += ("Under a flat prior these intervals undercover at a sparse β. With no prior they do not.",)
    elif (
        prior is None
        and kind == "fixed"
        and (vague := design.names[chosen][result.std() > _UNINFORMATIVE * least_squares.se]).size
    ):
        notes += (
            f"The selection was nearly different, so given it the data say little about "
            f"{quoted(vague.tolist())}: read the intervals, not the means. kind='random' gives shorter ones.",
        )
    unstated = "learned" if kind == "random" else "probability-matching"
    family = unstated if call.prior is None else type(prior).__name__
    return RegressionFit(
        model=model,
        posterior=result,
        sigma=call.sigma if call.is_known else float(sigmas.mean()),
        prior=prior,
        diagnostics=report,
        least_squares=least_squares,
        predictors=Predictors(model, selected, *centres, centre_se, terms),
        description=f"{call.label} selected {len(model)} of {matrix.shape[1]} columns; "
        f"{kind} kind, {family} prior, {len(matrix):,} rows.",
        notes=notes,
        jax_dtype=working_dtype(inputs) if uses_jax(inputs) else None,
    )


def _sample(call: Call, goal: Goal) -> Sample:
    if call.prior is None or call.kind == "random":
        return sample_random(call.seed, call.design, call.prior, call.sigma, call.is_known, goal)
    event = selection_event(call.design, call.selection, call.signs, call.sigma)
    if not call.prior.is_proper:
        check_flat_posterior(call.design, event, call.is_known)
    target = make_target(call.design, call.prior, call.sigma, call.is_known, event, call.signs != 0)
    return sample_fixed(np.random.default_rng(call.seed), target, event, call.prior, goal)
