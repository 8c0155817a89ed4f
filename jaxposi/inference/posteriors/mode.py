"""The posterior's mode, as a row job."""

import jax
import jax.numpy as jnp

from jaxposi.inference.kernel.tilted import Tilted, integration_work
from jaxposi.inference.posteriors.summaries import Location
from jaxposi.inference.posteriors.summary_job import Row
from jaxposi.model.priors import Prior
from jaxposi.numerics.moments import common_scale, mix
from jaxposi.numerics.precision import Array
from jaxposi.numerics.roots import find_root, with_slope


class Mode(Location):
    calls_jax = True  # for the density's slope

    def work(self, rows: Row, shared: Prior) -> int:
        return (4 + shared.piece_count()) * integration_work(shared, True, rows.rule)

    def fanout(self, shared: Prior) -> int:
        return max(16, 2 * shared.piece_count() ** 2)

    def values(self, posterior: Tilted, row: Row) -> Array:
        parts, pieces = posterior.parts(), posterior.pieces()
        whole, is_point = mix(parts), pieces.scale == 0
        first, last = posterior.support()

        def descent(t: Array) -> tuple[Array, Array]:
            # Outside the support the way up is back in.
            value, bend = with_slope(lambda t: -with_slope(posterior.log_density)(t)[1])(t)
            beyond = (t < first) | (t >= last)
            return jnp.where(beyond, jnp.where(t < first, -1, 1), value), jnp.where(beyond, 0, bend)

        # Climb from each piece's mean, each piece's centre and the estimate, and keep the highest peak.
        spread = jnp.nan_to_num(jnp.sqrt(parts.var), nan=1.0)
        starts = jnp.concatenate([jnp.nan_to_num(parts.mean), pieces.loc, (row.b / row.se)[None]])
        widths = jnp.concatenate([spread, jnp.minimum(spread, pieces.scale), jnp.ones_like(spread[:1])])
        steps = jnp.where(widths > 0, widths / 2, 0.5)
        corners = posterior.corners()
        peaks = find_root(descent, jnp.clip(starts, first, last), steps, jumps=corners[:, None])
        nudge = 16 * jnp.finfo(peaks.dtype).eps * jnp.abs(peaks) + 1e-30
        heights = jnp.fmax(posterior.log_density(peaks - nudge), posterior.log_density(peaks + nudge))
        peak = jnp.take_along_axis(peaks, jnp.nan_to_num(heights, nan=-jnp.inf).argmax(0)[None], 0)[0]

        top, masses = common_scale(parts.exponent, parts.factor)
        log_points = jnp.where(is_point, jax.vmap(posterior.log_point_mass)(pieces.loc), -jnp.inf)
        heaviest = jnp.take_along_axis(pieces.loc, log_points.argmax(0)[None], 0)[0]
        wins = log_points.max(0) > top + jnp.log(jnp.where(is_point, 0, masses).sum(0))
        return jnp.where(jnp.isnan(whole.factor), jnp.nan, jnp.where(wins, heaviest, peak))
