"""`jaxposi tune`: the threshold with the least risk, for each estimator."""

import json
import math
from argparse import Namespace

import numpy as np
from scipy.special import ndtr

from jaxposi.inference.fitting.bins import Bins
from jaxposi.inference.tuning import Tuning, tune
from jaxposi.interfaces.commands.cache import padded
from jaxposi.interfaces.commands.messages import describe_prior, report
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import stated_prior
from jaxposi.interfaces.options.table import open_survey
from jaxposi.interfaces.options.values import number_or_column
from jaxposi.model.priors import Prior
from jaxposi.numerics.precision import Array
from jaxposi.storage import save_prior

_ESTIMATORS = ("bayes", "mle")
_RISKS = ("probability", "selection_error", "estimation_error", "total", "false_sign_rate")
_MOST_SE = 4096


def run(arguments: Namespace) -> None:
    check_destinations(arguments)
    prior, se, kind = _model(arguments)
    options = {"kind": kind, "side": arguments.side, "cost": arguments.cost}
    options["max_false_sign_rate"] = arguments.max_false_sign_rate
    results = {
        estimator: _record(tune(padded(prior), se, estimator=estimator, **options), arguments.side)
        for estimator in _ESTIMATORS
    }
    if arguments.json:
        safe = {
            name: {key: _for_json(value) for key, value in record.items()} for name, record in results.items()
        }
        print(json.dumps({**options, "units": prior.units, **safe}, indent=2, allow_nan=False))
    else:
        print(_table(results))
    report(*_explanations(results, prior, kind, arguments))
    if arguments.save_prior:
        save_prior(prior, arguments.save_prior)
        report(f"Wrote {arguments.save_prior}.")
    if arguments.plot:
        from jaxposi.interfaces.commands.figures import write_risks

        write_risks(arguments.plot, padded(prior), se, _ESTIMATORS, options)


def _model(arguments: Namespace) -> tuple[Prior, Array, str]:
    """The prior, the standard errors and the kind."""
    given_prior, units, kind = stated_prior(arguments)
    if given_prior is not None and not given_prior.is_proper:
        raise ValueError(
            "risk is not defined under a flat prior, which --kind fixed alone means; "
            "give --prior FILE.json, or --weights and --scales"
        )
    if arguments.file is None:
        if given_prior is None:
            raise ValueError("give a FILE to fit a prior to, or --prior FILE.json, or --weights and --scales")
        se = number_or_column(arguments.se or "1")
        if isinstance(se, str) or not 0 < se < math.inf:
            raise ValueError(f"without a FILE, --se must be a positive number, not {arguments.se!r}")
        report(describe_prior(given_prior, kind, fitted=False), f"Standard error: {se:g}.")
        return given_prior, se, kind
    with open_survey(arguments, units) as survey:
        prior = given_prior or survey.fit()
    report(
        *survey.source.reader.describe(),
        f"Usable rows: {survey.rows:,}.",
        *survey.describe(),
        describe_prior(prior, kind, fitted=given_prior is None),
    )
    return prior, _representative_se(survey.bins) if units == "effect" else 1.0, kind


def _representative_se(bins: Bins) -> Array:
    """The table's standard errors, or for a large table the mean of each of many equal groups."""
    cells = bins.cells()
    order = np.argsort(cells.log_se)
    count, se = cells.rows[order], np.exp(cells.log_se[order])
    if count.sum() <= _MOST_SE:
        return se
    rows, sums = (np.append(0, np.cumsum(terms)) for terms in (count, count * se))
    edges = np.linspace(0, rows[-1], _MOST_SE + 1)
    return np.maximum(np.diff(np.interp(edges, rows, sums)) / edges[1], se[0])


def _record(tuned: Tuning, side: str) -> dict[str, float | bool]:
    threshold = float(tuned.threshold)
    p = ndtr(threshold) if side == "below" else ndtr(-threshold) * (2 if side == "both" else 1)
    return {
        "threshold": threshold,
        "p_threshold": float(p),
        **{name: float(getattr(tuned.risk, name)) for name in _RISKS},
        "converged": bool(tuned.converged),
        "feasible": bool(tuned.feasible),
    }


def _for_json(value: float | bool) -> float | str | None:
    """JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else None if math.isnan(value) else str(value)


def _table(results: dict[str, dict[str, float | bool]]) -> str:
    headings = ("threshold", "p_threshold", *_RISKS)
    rows = [["estimator", *headings]]
    for estimator, record in results.items():
        rows.append(
            [estimator, *("-" if math.isnan(record[name]) else f"{record[name]:.6g}" for name in headings)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _explanations(
    results: dict[str, dict[str, float | bool]], prior: Prior, kind: str, arguments: Namespace
) -> list[str]:
    unit = "squared standard errors" if prior.units == "z" else "the square of the effect's units"
    lines = [f"bayes reports the posterior mean and mle the raw estimate. Risks and --cost are in {unit}."]
    for estimator, record in results.items():
        if not record["converged"]:
            lines.append(f"{estimator}: the search did not converge, so do not rely on this threshold.")
        elif not record["feasible"]:
            lines.append(f"{estimator}: no threshold keeps to that false sign rate, so nothing is selected.")
        elif record["p_threshold"] == 0:
            lines.append(
                f"{estimator}: it is best to select nothing, since no estimate repays its error and cost."
            )
        elif record["p_threshold"] == 1:
            is_free = estimator == "bayes" and kind == "random" and not arguments.cost
            reason = ", since the posterior mean never does worse than zero and selecting is free"
            lines.append(
                f"{estimator}: it is best to select everything{reason if is_free else ''}. "
                "Put a price on each selected estimate with --cost, or limit --max-false-sign-rate."
            )
    return lines
