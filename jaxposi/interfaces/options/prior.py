"""The prior and kind that the options ask for."""

from argparse import Namespace
from pathlib import Path

from jaxposi.model.families import Flat, NormalMixture
from jaxposi.model.priors import Prior
from jaxposi.storage import load_prior


def stated_prior(arguments: Namespace, scale_units: str = "effect") -> tuple[Prior | None, str | None, str]:
    """The prior, or None if it is to be fitted; its units, if they are settled; and the kind.

    `scale_units` are the default units of `--scales`.
    """
    prior: Prior | None = None
    if (arguments.weights is None) != (arguments.scales is None):
        raise ValueError("--weights and --scales go together")
    if arguments.weights and arguments.prior:
        raise ValueError("give either --prior, or --weights and --scales")
    if arguments.weights:
        prior = NormalMixture(arguments.weights, arguments.scales, units=arguments.prior_units or scale_units)
    elif isinstance(arguments.prior, Prior):
        prior = arguments.prior
    elif arguments.prior and arguments.prior != "flat":
        if not Path(arguments.prior).exists():
            raise ValueError(
                f"--prior: there is no file {arguments.prior}; give flat or a saved prior, "
                "or a mixture of normals with --weights and --scales"
            )
        prior = load_prior(arguments.prior)
        if arguments.prior_units not in (None, prior.units):
            raise ValueError(
                f"--prior-units is {arguments.prior_units}, but {arguments.prior} is in {prior.units} units"
            )
    elif arguments.prior or arguments.kind == "fixed":
        prior = Flat(units="z")  # flat in either units, and quicker in these
    if prior is None:
        return None, arguments.prior_units, "random"
    if not prior.family.is_proper and arguments.kind == "random":
        raise ValueError("effects cannot be drawn from a flat prior, so it needs --kind fixed")
    return prior, prior.units, arguments.kind or ("random" if prior.family.is_proper else "fixed")
