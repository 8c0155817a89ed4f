"""What every command tells the user, on standard error."""

import shutil
import sys
import textwrap

from jaxposi.inference.fitting import descriptions
from jaxposi.interfaces.adjustment.survey import Survey
from jaxposi.model.covariates import CovariatePrior
from jaxposi.model.families import NormalMixture
from jaxposi.model.priors import Prior

_OPTIONS = descriptions.Options(
    contents={each: f"--table {each}" for each in ("complete", "hits", "partial", "winners")},
    centre="--center {}",
    units="--prior-units {}",
    prior="give --prior, or --weights and --scales",
    factor="They were multiplied by {:.3g} in se_used; --table complete turns this off",
    family="--family normal",
)


def report(*lines: str) -> None:
    """Wraps only on a terminal, so that logs keep a line per fact."""
    for line in lines:
        if sys.stderr.isatty():
            line = textwrap.fill(line, shutil.get_terminal_size().columns - 1, subsequent_indent="  ")
        print(line, file=sys.stderr)


def describe_model(survey: Survey, given_prior: Prior | None, kind: str, level: float = 0.95) -> list[str]:
    """How the table came about, and the prior."""
    found, lines = survey.found, []
    if survey.inflation != 1:
        lines.append(
            f"The standard errors were multiplied by {survey.inflation:.4g}, the root of --inflation."
        )
    if survey.stated and isinstance(survey.stated.value, str):
        lines.append(f"The column {survey.stated.value} gives each row's threshold.")
    if given_prior is None:
        return lines + found.lines(_OPTIONS, level)
    if found.account.filter:
        lines.append(descriptions.describe_table(found.account, found.known, _OPTIONS))
    if found.se_factor != 1:
        narrow = descriptions.describe_narrow_z(found.se_factor)
        lines.append(f"The spread of {narrow}. With a given prior they are left alone.")
    return [*lines, describe_prior(given_prior, kind, fitted=False)]


def describe_prior(prior: Prior, kind: str, *, fitted: bool) -> str:
    if not prior.family.is_proper:
        return f"Prior: flat, with the {kind} kind."
    scale = "the z scale (effect / standard error)" if prior.units == "z" else "the effect scale"
    shape = type(prior).__name__
    if isinstance(prior, CovariatePrior):
        shape = f"it depends on {', '.join(term.name for term in prior.terms)}"
    elif isinstance(prior, NormalMixture):
        shape = (
            "the sizes of the effects depend on se"
            if prior.se_powers is not None
            else descriptions.describe_mixture(prior)
        )
    return f"Prior: {'fitted' if fitted else 'as given'}, on {scale}, with the {kind} kind: {shape}."
