"""Row jobs under a prior, whose location and scale may differ by row."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxposi.model.priors import Prior
from jaxposi.numerics.precision import Array, array_module
from jaxposi.numerics.rows.jobs import RowJob, SmoothJob
from jaxposi.numerics.rows.mapping import map_rows


class PriorJob(SmoothJob):
    """A job whose shared parameter is a prior."""

    def accepts(self, shared: Prior) -> Array:
        return shared.is_valid()


@dataclasses.dataclass(frozen=True)
class _PriorByRow(RowJob):
    """`job`, on rows with their own parameters of the prior. It has too many axes to interpolate."""

    job: RowJob

    def core(self, rows: Any, shared: Prior) -> Any:
        xp = array_module(rows)
        is_valid = shared.with_row_parameters(*rows[1]).is_valid()
        # Harmless values keep a bad row from holding up the loops of its batch.
        return self.job.core(
            rows[0], shared.with_row_parameters(*(xp.where(is_valid, x, 1) for x in rows[1]))
        )

    def finish(self, values: Any, rows: Any, shared: Prior) -> Any:
        xp = array_module(rows)
        prior = shared.with_row_parameters(*rows[1])
        results = self.job.finish(values, rows[0], prior)
        return jax.tree.map(lambda leaf: xp.where(prior.is_valid(), leaf, np.nan), results)

    @property
    def calls_jax(self) -> bool:  # type: ignore[override]
        return self.job.calls_jax

    @property
    def program_length(self) -> int:  # type: ignore[override]
        return self.job.program_length

    def work(self, rows: Any, shared: Prior) -> int:
        return self.job.work(rows[0], shared)

    def fanout(self, shared: Prior) -> int:
        return self.job.fanout(shared)

    def accepts(self, shared: Prior) -> Array:
        return shared.family.is_valid()


def map_with_prior(job: RowJob, rows: Any, prior: Prior) -> Any:
    """`map_rows` for a job whose shared parameter is the prior."""
    prior, own = prior.without_draws(), prior.row_parameters()
    if not any(map(np.ndim, own)):
        return map_rows(job, rows, prior)
    return map_rows(_PriorByRow(job), (rows, own), prior.with_row_parameters(*[None] * len(own)))
