"""A call of `regression`, checked as a whole and carried as far as the choice of model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxposi.inference.eager_arguments import eager_array, whole_number, without_frame
from jaxposi.inference.regression.choice import choose
from jaxposi.inference.regression.coding import Candidates, column_names, read_candidates
from jaxposi.inference.regression.design import Design, reduce_design
from jaxposi.model.column_rules import ColumnRule, Stepwise
from jaxposi.model.priors import Prior, check_prior

_MOST_FIXED_COLUMNS = 100


class Call(NamedTuple):
    candidates: Candidates
    y: np.ndarray
    design: Design
    selection: ColumnRule
    signs: np.ndarray  # of the design's columns; 0 outside the model
    selection_name: str
    prior: Prior | None  # None if it is to be learned, or under the fixed kind the matching one
    kind: str
    sigma: float  # as given, or a first estimate
    knows_sigma: bool
    is_exact: bool  # whether each coefficient is a problem of its own
    seed: tuple[int, ...]
    ess: int
    max_draws: int


class Problems:
    """Gathers what is wrong with a call, so that one error can say it all."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        self._messages.append(message)

    def attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result, or None if it refuses its arguments."""
        try:
            return function(*arguments)
        except ValueError as error:
            self.add(str(error))
            return None

    def __bool__(self) -> bool:
        return bool(self._messages)

    def error(self) -> ValueError:
        first, *others = self._messages
        heading = [f"{len(self._messages)} things must change:"] if others else []
        return ValueError("\n- ".join([*heading, first, *others]))


def _read_response(y: Any, rows: int | None) -> np.ndarray:
    y = eager_array(without_frame(y), "y")
    if rows is not None and y.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one value for each of X's {rows} rows, but has shape {y.shape}")
    return y.ravel()


def _read_seed(key: Any) -> tuple[int, ...]:
    if isinstance(key, jax.Array) and (
        jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) or key.shape == (2,)
    ):
        return tuple(int(word) for word in eager_array(jax.random.key_data(key), "key").ravel())
    return (0 if key is None else whole_number(key, "key", 0),)


def _read_rule(selection: Any) -> ColumnRule:
    if not isinstance(selection, ColumnRule):
        raise ValueError(
            f"selection must be jaxposi.Screen, Lasso, Stepwise or Columns, not {type(selection).__name__}"
        )
    return jax.tree.map(lambda x: x if isinstance(x, str) else eager_array(x, "selection"), selection)


def _read_prior(prior: Any, kind: Any) -> Prior | None:
    if prior is None and kind in ("random", "fixed"):
        return None
    check_prior(prior, kind)
    if prior.family is not prior or getattr(prior, "se_powers", None) is not None:
        raise ValueError("prior must not be an Affine or have se_powers in a regression")
    return jax.tree.map(lambda leaf: eager_array(leaf, "prior", finite=False), prior)


def _read_sigma(sigma: Any) -> float:
    if (sigma := float(eager_array(sigma, "sigma", ndim=0))) <= 0:
        raise ValueError("sigma must be positive")
    return sigma


def _check_fixed_rule(selection: ColumnRule) -> None:
    if not selection.has_event():
        raise ValueError(
            f"kind='fixed' cannot condition on how {selection!r} chooses its model: use kind='random', "
            "which holds for any choice, or set a threshold, a penalty or a number of steps in advance"
        )


def _check_fixed_design(design: Design, is_separable: bool) -> None:
    rank, size = design.columns.shape
    if size > design.rows:
        raise ValueError(
            f"kind='fixed' needs more rows than columns, but X has {size} columns: use kind='random'"
        )
    if rank < size:
        raise ValueError(
            f"kind='fixed' needs independent columns, but {design.collinear_names(np.arange(size))} are "
            "collinear: drop one, or use kind='random'"
        )
    if size > _MOST_FIXED_COLUMNS and not is_separable:
        raise ValueError(
            f"kind='fixed' takes at most {_MOST_FIXED_COLUMNS} columns here, not {size}: use kind='random'"
        )


def _check_model(design: Design, signs: np.ndarray) -> None:
    if (count := np.count_nonzero(signs)) > design.rows:
        raise ValueError(
            f"{count} columns were selected, but the rows can fit only {design.rows}: select fewer"
        )
    if tied := design.collinear_names(np.flatnonzero(signs)):
        raise ValueError(
            f"the selected columns {tied} are collinear, so their coefficients are not defined: "
            "drop one, or select fewer"
        )


def read_call(
    X: Any,
    y: Any,
    selection: Any,
    prior: Any,
    kind: Any,
    sigma: Any,
    fit_intercept: bool,
    key: Any,
    ess: Any,
    max_draws: Any,
) -> Call:
    """Raises one `ValueError` for all that is wrong. A check is skipped if what it needs has failed."""
    problems, knows_sigma, has_prior = Problems(), sigma is not None, prior is not None
    attempt = problems.attempt
    candidates = attempt(read_candidates, X, fit_intercept)
    y = attempt(_read_response, y, candidates and len(candidates.matrix))
    selection, prior, seed = (
        attempt(_read_rule, selection),
        attempt(_read_prior, prior, kind),
        attempt(_read_seed, key),
    )
    sigma = attempt(_read_sigma, sigma) if knows_sigma else None
    ess = None if ess is None else attempt(whole_number, ess, "ess", 100)
    max_draws = None if max_draws is None else attempt(whole_number, max_draws, "max_draws", 100)
    if selection is not None and kind == "fixed":
        attempt(_check_fixed_rule, selection)
    design = None
    if candidates is not None and y is not None:
        design = attempt(reduce_design, candidates.matrix, y, column_names(candidates.codings), fit_intercept)
    if design is None:
        raise problems.error()

    # Under the fixed kind, stepwise selection ties even orthogonal columns together.
    is_separable = (kind == "random" or not isinstance(selection, Stepwise)) and design.is_orthogonal()
    is_exact = knows_sigma and prior is not None and is_separable
    if kind == "fixed":
        attempt(_check_fixed_design, design, is_exact or (is_separable and prior is None))
    if not knows_sigma:
        sigma = attempt(design.estimated_sigma)
        if design.residual_df < 1 and (has_prior or kind == "fixed"):
            problems.add(
                f"sigma must be given: X has rank {len(design.columns)}, so no rows are left to estimate it. "
                "Only the random kind with no prior can learn it here"
            )
    choice = None if selection is None else attempt(choose, selection, candidates, y, design, fit_intercept)
    if choice is not None:
        attempt(_check_model, design, choice[0])
    if problems or choice is None:
        raise problems.error()
    # Draws are cheap in a small design, so it gets more of them.
    ess = ess or int(np.clip(160_000 / len(design.lengths) ** 2, 2000, 40_000))
    max_draws, (signs, selection_name) = max_draws or max(100_000, 10 * ess), choice
    return Call(
        candidates,
        y,
        design,
        selection,
        signs,
        selection_name,
        prior,
        kind,
        sigma,
        knows_sigma,
        is_exact,
        seed,
        ess,
        max_draws,
    )
