"""The results of `tune`, for people and for programs."""

import json
import math
from collections.abc import Iterable
from typing import Any

from scipy.special import ndtr

from jaxposi.inference.fitting.descriptions import describe_threshold
from jaxposi.inference.risks.tuning import Tuning
from jaxposi.inference.text_table import text_table

Record = dict[str, float | bool]

SIZES = {"small_se": 0.1, "middling_se": 0.5, "large_se": 0.9}
"""The quantiles of the standard errors that get a threshold of their own."""

_RISKS = ("probability", "selection_error", "estimation_error", "total", "false_sign_rate")


def as_record(tuned: Tuning, side: str) -> Record:
    threshold = float(tuned.threshold)
    p = ndtr(threshold) if side == "below" else ndtr(-threshold) * (2 if side == "both" else 1)
    return {
        "threshold": threshold,
        "p_threshold": float(p),
        **{name: float(getattr(tuned.risk, name)) for name in _RISKS},
        "converged": bool(tuned.converged),
        "feasible": bool(tuned.feasible),
    }


def as_json(settings: dict[str, Any], results: dict[str, Record]) -> str:
    safe = {
        name: {key: _for_json(value) for key, value in record.items()} for name, record in results.items()
    }
    return json.dumps(settings | safe, indent=2, allow_nan=False)


def _for_json(value: float | bool) -> float | str | None:
    """JSON has no infinity and no NaN."""
    return value if math.isfinite(value) else None if math.isnan(value) else str(value)


def risk_printout(results: dict[str, Record]) -> str:
    return _printout("estimator", ("threshold", "p_threshold", *_RISKS), results)


def gain_printout(results: dict[str, Record]) -> str:
    names = {"bayes": "best", "usual": "p<0.05"}
    named = {names.get(name, name): record for name, record in results.items()}
    return _printout(
        "rule", ("threshold", "p_threshold", "probability", "gain", "false_sign_rate", "se"), named
    )


def _printout(title: str, headings: tuple[str, ...], results: dict[str, Record]) -> str:
    columns: dict[str, Iterable[object]] = {title: results}
    for name in headings:
        if any(name in record for record in results.values()):
            values = [record.get(name, math.nan) for record in results.values()]
            columns[name] = ["-" if math.isnan(value) else value for value in values]
    return text_table(columns, left=1)


def explanations(results: dict[str, Record], units: str, kind: str, cost: float) -> list[str]:
    unit = "squared standard errors" if units == "z" else "the square of the effect's units"
    lines = [
        "These thresholds on z give the least squared error in the effects, if those not selected are "
        "taken as zero. For the threshold that earns most, as in deciding what to ship, give --loss gain.",
        f"bayes reports the posterior mean and mle the raw estimate. Risks and --cost are in {unit}.",
    ]
    for estimator, record in results.items():
        if verdict := _verdict(record, "its error and cost"):
            lines.append(f"{estimator}: {verdict}")
        if record["p_threshold"] == 1 and not cost:
            reason = "The posterior mean never does worse than zero, and selecting is free. "
            lines[-1] += (
                f" {reason * (estimator == 'bayes' and kind == 'random')}"
                "Put a price on each selected estimate with --cost, or limit --max-false-sign-rate."
            )
    return lines


def gain_explanations(results: dict[str, Record], side: str, cost: float) -> list[str]:
    earns = {
        "both": "its effect in the direction of its estimate",
        "above": "its effect",
        "below": "minus its effect",
    }
    best, usual = results["bayes"], results["usual"]
    cut = -best["threshold"] if side == "below" else best["threshold"]
    verdict = _verdict(best, "its cost") or f"the rule that earns most is {describe_threshold(cut, side)}."
    lines = [
        f"{verdict[0].upper()}{verdict[1:]} That earns {best['gain']:.4g} for each row tested, where "
        f"{'' if side == 'both' else 'one-sided '}p < 0.05 earns {usual['gain']:.4g}.",
        f"A selected row earns {earns[side]}, less a --cost of {cost:g}, in the units of the estimates. "
        "probability is the share of rows that are selected, and false_sign_rate the share of those whose "
        "effect has the other sign or is too small to tell from zero.",
    ]
    if SIZES.keys() <= results.keys():
        lines.append(
            "The last three rows are the best thresholds at the 10th, 50th and 90th percentiles of se."
        )
    return lines


def _verdict(record: Record, price: str) -> str | None:
    """What is unusual about a result, if anything is."""
    if not record["converged"]:
        return "the search did not converge, so do not rely on this threshold."
    if not record["feasible"]:
        return "no threshold keeps to that false sign rate, so nothing is selected."
    if record["p_threshold"] == 0:
        return f"it is best to select nothing, since no estimate repays {price}."
    return "it is best to select everything." if record["p_threshold"] == 1 else None
