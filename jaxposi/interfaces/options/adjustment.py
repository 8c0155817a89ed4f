"""What the options of `adjust` ask to have selected and computed."""

import dataclasses
import math
from argparse import Namespace

import numpy as np

from jaxposi.interfaces.adjustment.columns import Adjustment, find_svalues
from jaxposi.interfaces.adjustment.model import Model
from jaxposi.interfaces.adjustment.ranking import thresholds_to_win, top_chances
from jaxposi.interfaces.adjustment.rows import Calibration
from jaxposi.interfaces.adjustment.selection import Selection, own_cut
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.interfaces.adjustment.threshold import Threshold, false_discovery_threshold
from jaxposi.interfaces.options.results_table import Covariates
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.priors import Prior
from jaxposi.model.rules import threshold_from_p

_DEFAULT_P = 0.05


def check_requests(arguments: Namespace, given_prior: Prior | None, kind: str) -> None:
    if given_prior and any(map(np.ndim, given_prior.row_parameters())):
        raise ValueError(
            "the prior has a loc or a scale for each of its own rows; give the one that `given` was called on"
        )
    for option, value in ("--svalue", arguments.svalue), ("--top", arguments.top):
        if value and kind == "fixed":
            raise ValueError(
                f"{option} needs every row's posterior, but the fixed kind has only the selected rows'"
            )
    if arguments.svalue and arguments.compare:
        raise ValueError("--compare conditions on a threshold, so it cannot go with --svalue")


def settle_adjustment(
    survey: Survey, prior: Prior, kind: str, arguments: Namespace, *, is_fitted: bool
) -> Adjustment:
    """All that depends on the table as a whole."""
    null = survey.found.account.centre if arguments.null is None else arguments.null
    calibration = survey.calibration(null, is_fitted=is_fitted)
    is_lowest = arguments.side == "below"
    if arguments.best_of:
        calibration = calibration._replace(thresholds=thresholds_to_win(survey, calibration, is_lowest))
    selection = _choose_selection(survey, calibration, arguments)
    width = _fcr_width(survey, calibration, selection, arguments) if arguments.compare else None
    model = Model(prior, kind, selection, null)
    chances = top_chances(survey, calibration, model, arguments.top, is_lowest) if arguments.top else None
    svalues = find_svalues(survey.spool, calibration, model)
    threshold = threshold_to_replicate(survey, arguments)
    replication = (arguments.replicate, threshold.rule(threshold.values())) if arguments.replicate else None
    return Adjustment(
        model,
        calibration,
        arguments.level,
        survey.spool,
        svalues,
        arguments.beyond,
        chances,
        replication,
        width,
    )


def threshold_to_replicate(survey: Survey, arguments: Namespace) -> Threshold:
    """The stated threshold if it is one number, and else the usual one."""
    if survey.stated and not isinstance(survey.stated.value, str):
        return survey.stated
    return Threshold(arguments.side, _DEFAULT_P, is_p=True)


def wanted_covariates(arguments: Namespace, given_prior: Prior | None) -> Covariates:
    """Those that the options name for a fit, or else those that a saved prior needs."""
    if given_prior is None:
        return [(name, None) for name in dict.fromkeys(arguments.covariate)]
    saved = (
        [(term.name, term.levels is None) for term in given_prior.terms]
        if isinstance(given_prior, CovariatePrior)
        else []
    )
    for option, is_used in {
        "--covariate": not set(arguments.covariate) <= set(dict(saved)),
        "--center": arguments.center is not None,
        "--family": arguments.family != "mixture",
    }.items():
        if is_used:
            raise ValueError(
                f"{option} shapes a fitted prior, so it cannot go with --prior, --scales or --kind fixed"
            )
    return saved


def _choose_selection(survey: Survey, calibration: Calibration, arguments: Namespace) -> Selection:
    """The stricter of the table's own cut and what the options ask for."""
    cut, stated = None if calibration.null else own_cut(survey, arguments.side), survey.stated
    if arguments.svalue:
        reason = f"by an s-value of at most {arguments.svalue:g}"
        return Selection(Threshold(arguments.side, 0.0), reason, most_svalue=arguments.svalue)
    if arguments.best_of:
        side, order = ("below", "lowest") if arguments.side == "below" else ("above", "largest")
        return Selection(
            Threshold(side, arguments.best_of, is_strength=True),
            f"the {order} estimate of each {arguments.best_of}",
        )
    if arguments.fdr:
        tests = _tests(survey, arguments, "--fdr")
        threshold = false_discovery_threshold(
            survey.all_rows(calibration), arguments.side, arguments.fdr, tests
        )
        method = f"by Benjamini-Hochberg at {arguments.fdr:g} over {tests:,} tests"
        if cut and cut.implies(threshold):
            return dataclasses.replace(cut, reason=f"since every hit passes {method}")
        return Selection(
            threshold, f"{method}, which is {threshold.describe()}" if threshold.value != math.inf else method
        )
    if cut and (stated is None or cut.implies(stated)):
        return cut
    threshold = stated or Threshold(arguments.side, _DEFAULT_P, is_p=True)
    return Selection(threshold, f"by {threshold.describe()}")


def _tests(survey: Survey, arguments: Namespace, option: str) -> int:
    if arguments.tests is None and (cut := own_cut(survey, "both")):
        contents = "winners" if cut.winners else "hits"
        raise ValueError(
            f"the table holds only {contents}, so {option} needs the number of tests: give --tests M"
        )
    if arguments.tests is not None and arguments.tests < survey.rows:
        raise ValueError(f"--tests is {arguments.tests:,}, but the table has {survey.rows:,} usable rows")
    return arguments.tests or survey.rows


def _fcr_width(survey: Survey, calibration: Calibration, selection: Selection, arguments: Namespace) -> float:
    """The intervals of Benjamini and Yekutieli depend on the whole table, through the share selected."""
    if selection.winners:
        raise ValueError(
            "the table holds only winners, so --compare needs a threshold to condition on: give --threshold"
        )
    tests, selected = _tests(survey, arguments, "--compare"), survey.rows
    if not selection.is_cut:
        selected = sum(selection.passes(rows).sum() for rows in survey.all_rows(calibration))
    return float(threshold_from_p((1 - arguments.level) * selected / tests))
