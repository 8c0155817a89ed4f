"""The random kind's draws. They do not depend on the model, so the last data set's are kept."""

import hashlib
import itertools
from collections.abc import Hashable, Iterator

import jax
import numpy as np

from jaxposi.inference.regression.design import Design
from jaxposi.inference.regression.mcmc.chains import chain_rounds, make_density
from jaxposi.inference.regression.mcmc.learned_prior import learned_rounds
from jaxposi.inference.regression.mcmc.sampling import Goal, Round, Sample, sample_posterior
from jaxposi.model.priors import Prior

_MOST_KEPT_VALUES = 2**25
_kept: dict[Hashable, Iterator[Round]] = {}


def _fingerprint(*parts: object) -> Hashable:
    leaves, structure = jax.tree.flatten(parts)
    return structure, *((np.shape(x), hashlib.sha256(np.asarray(x).tobytes()).digest()) for x in leaves)


def sample_random(
    seed: tuple[int, ...], design: Design, prior: Prior | None, sigma: float, knows_sigma: bool, goal: Goal
) -> Sample:
    """Every call reads the same sequence from its start, so a result never depends on earlier calls."""
    key = _fingerprint(
        seed,
        design.columns,
        design.response,
        design.residual_norm,
        design.rows,
        design.lengths,
        prior,
        sigma,
        knows_sigma,
    )
    # The rounds are removed while in use, so no other thread finds them and an interrupted run is lost.
    rounds = _kept.pop(key, None)
    _kept.clear()
    if rounds is None:
        rng = np.random.default_rng(seed)
        if prior is None:
            rounds = learned_rounds(rng, design, sigma, knows_sigma)
        else:
            rounds = chain_rounds(rng, make_density(design, prior, sigma, knows_sigma), prior)
    # Python reuses a tee that it is given, so repeated calls do not nest.
    rounds, replay = itertools.tee(rounds)
    sample = sample_posterior(replay, goal)
    if sample.diagnostics.draws * len(design.response) <= _MOST_KEPT_VALUES:
        _kept[key] = rounds
    return sample
