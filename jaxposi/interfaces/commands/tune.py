"""`jaxposi tune`: the threshold with the least risk for each estimator, or with the most gain."""

import math
from argparse import Namespace
from typing import Any

import jax
import numpy as np

from jaxposi.arrays import Floats
from jaxposi.inference.fitting.fit import known_prior
from jaxposi.inference.risks.tuning import Tuning, pooled_risk, tune
from jaxposi.interfaces.adjustment.threshold import Threshold
from jaxposi.interfaces.commands.messages import describe_model, describe_prior, report
from jaxposi.interfaces.commands.tune_output import (
    SIZES,
    Record,
    as_json,
    as_record,
    explanations,
    gain_explanations,
    gain_printout,
    risk_printout,
)
from jaxposi.interfaces.options.destinations import check_destinations
from jaxposi.interfaces.options.prior import stated_prior
from jaxposi.interfaces.options.results_table import open_survey
from jaxposi.interfaces.options.values import number_or_column
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.priors import Prior
from jaxposi.storage import save_prior

_ESTIMATORS = ("bayes", "mle")


def run(arguments: Namespace) -> None:
    check_destinations(arguments)
    prior, se, kind = _model(arguments)
    options = {"kind": kind, "side": arguments.side, "cost": arguments.cost}
    options["max_false_sign_rate"] = arguments.max_false_sign_rate
    settings = options | {"loss": arguments.loss, "units": prior.units}
    if arguments.loss == "gain":
        results = _gains(prior, se, options)
        print(as_json(settings | {"units": "effect"}, results) if arguments.json else gain_printout(results))
        report(*gain_explanations(results, arguments.side, arguments.cost))
    else:
        results = {
            name: as_record(tune(prior, se, estimator=name, **options), arguments.side)
            for name in _ESTIMATORS
        }
        print(as_json(settings, results) if arguments.json else risk_printout(results))
        report(*explanations(results, prior.units, kind, arguments.cost))
    if arguments.save_prior:
        save_prior(prior, arguments.save_prior)
        report(f"Wrote {arguments.save_prior}.")
    if arguments.plot:
        from jaxposi.interfaces.commands.figures import write_gain, write_risks

        if arguments.loss == "gain":
            write_gain(arguments.plot, prior, se, options)
        else:
            write_risks(arguments.plot, prior, se, _ESTIMATORS, options)


def _gains(prior: Prior, se: Floats, options: dict[str, Any]) -> dict[str, Record]:
    """At the best threshold, at the usual one, and at the best for errors of each of three sizes."""
    side, usual = options["side"], Threshold(options["side"], 0.05, is_p=True).values()
    usual = np.atleast_1d(-usual if side == "below" else usual)
    at_usual = pooled_risk(usual, prior, se, side, kind=options["kind"], cost=options["cost"], loss="gain")
    tuned = {
        "bayes": tune(prior, se, loss="gain", **options),
        "usual": Tuning(usual[0], jax.tree.map(lambda field: field[0], at_usual), True, True),
    }
    sizes = dict(zip(SIZES, np.quantile(se, list(SIZES.values())), strict=True)) if np.ptp(se) else {}
    tuned |= {name: tune(prior, size, loss="gain", **options) for name, size in sizes.items()}
    return {
        name: as_record(each, side)
        | {"gain": 0 - float(each.risk.total)}
        | ({"se": float(sizes[name])} if name in sizes else {})
        for name, each in tuned.items()
    }


def _model(arguments: Namespace) -> tuple[Prior, Floats, str]:
    """The prior, the standard errors and the kind."""
    given_prior, units, kind = stated_prior(arguments)
    if isinstance(given_prior, CovariatePrior):
        raise ValueError(
            f"{arguments.prior} depends on covariates, but tune finds one threshold for all rows"
        )
    if given_prior is not None and not given_prior.family.is_proper:
        raise ValueError(
            "risk is not defined under a flat prior, which --kind fixed alone means; "
            "give --prior FILE.json, or --weights and --scales"
        )
    if arguments.file is None:
        if given_prior is None:
            raise ValueError("give a FILE to fit a prior to, or --prior FILE.json, or --weights and --scales")
        if arguments.se is None and given_prior.family.requires_se():
            raise ValueError(
                "this prior depends on the standard errors: give their FILE, or one number as --se"
            )
        se = number_or_column(arguments.se or "1")
        if isinstance(se, str) or not 0 < se < math.inf:
            raise ValueError(f"without a FILE, --se must be a positive number, not {arguments.se!r}")
        report(describe_prior(given_prior, kind, fitted=False), f"Standard error: {se:g}.")
        return given_prior, np.array(se), kind
    # A fit on the z scale is first shown how the table came about, which takes every scale to tell.
    is_gain = arguments.loss == "gain"
    units = None if given_prior else units or ("auto" if is_gain else "z")
    with open_survey(arguments, known_prior("effect" if units == "effect" else "auto")) as survey:
        if units == "z":
            survey = survey.on_z_scale()
    prior = given_prior or survey.found.prior
    report(
        *survey.results.reader.describe(),
        f"Usable rows: {survey.rows:,}.",
        *describe_model(survey, given_prior, kind),
    )
    se_factor = 1.0 if given_prior else survey.found.se_factor
    needs_se = prior.units == "effect" or is_gain
    return prior, survey.standard_errors() * se_factor if needs_se else np.ones(()), kind
