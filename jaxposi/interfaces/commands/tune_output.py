"""The results of `tune`, for people and for programs."""

import json
import math
from typing import Any

from scipy.special import ndtr

from jaxposi.inference.risks.tuning import Tuning

Record = dict[str, float | bool]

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


def as_table(results: dict[str, Record]) -> str:
    headings = ("threshold", "p_threshold", *_RISKS)
    rows = [["estimator", *headings]]
    for estimator, record in results.items():
        rows.append(
            [estimator, *("-" if math.isnan(record[name]) else f"{record[name]:.6g}" for name in headings)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def explanations(results: dict[str, Record], units: str, kind: str, cost: float) -> list[str]:
    unit = "squared standard errors" if units == "z" else "the square of the effect's units"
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
            is_free = estimator == "bayes" and kind == "random" and not cost
            reason = ", since the posterior mean never does worse than zero and selecting is free"
            lines.append(
                f"{estimator}: it is best to select everything{reason if is_free else ''}. "
                "Put a price on each selected estimate with --cost, or limit --max-false-sign-rate."
            )
    return lines
