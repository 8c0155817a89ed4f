"""The prior and kind that the options ask for."""

from argparse import Namespace
from pathlib import Path

from jaxposi.model.families import Flat, NormalMixture
from jaxposi.model.priors import Prior
from jaxposi.storage import load_prior

_FLAT = Flat(units="z")  # flat in either units, and quicker in these


def given_prior(arguments: Namespace, scale_units: str = "effect") -> tuple[Prior | None, str]:
    """The prior, or None if none is given, and the kind. `scale_units` is the default for `--scales`."""
    if (arguments.weights is None) != (arguments.scales is None):
        raise ValueError("--weights and --scales go together")
    if arguments.weights and arguments.prior:
        raise ValueError("give either --prior, or --weights and --scales")
    prior: Prior
    if arguments.weights:
        prior = NormalMixture(arguments.weights, arguments.scales, units=arguments.prior_units or scale_units)
    elif not arguments.prior:
        return None, arguments.kind or "random"
    elif isinstance(arguments.prior, Prior):
        prior = arguments.prior
    else:
        prior = _FLAT if arguments.prior == "flat" else _saved_prior(arguments.prior, arguments.prior_units)
    if not prior.family.is_proper and arguments.kind == "random":
        raise ValueError("effects cannot be drawn from a flat prior, so it needs --kind fixed")
    return prior, arguments.kind or ("random" if prior.family.is_proper else "fixed")


def stated_prior(arguments: Namespace) -> tuple[Prior | None, str | None, str]:
    """For a table of results: the prior, or None if it is to be fitted; its units, if settled; and the kind.

    A fitted prior already accounts for selection, so `--kind fixed` alone means the flat one.
    """
    prior, kind = given_prior(arguments)
    if prior is None and kind == "fixed":
        prior = _FLAT
    return prior, arguments.prior_units if prior is None else prior.units, kind


def _saved_prior(path: str, units: str | None) -> Prior:
    if not Path(path).exists():
        raise ValueError(
            f"--prior: there is no file {path}; give flat or a saved prior, "
            "or a mixture of normals with --weights and --scales"
        )
    prior = load_prior(path)
    if units not in (None, prior.units):
        raise ValueError(f"--prior-units is {units}, but {path} is in {prior.units} units")
    return prior
