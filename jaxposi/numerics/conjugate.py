"""The posterior of t under a mixture of normals, for z ~ N(t, 1)."""

from jaxposi.numerics.elementary import rsqrt
from jaxposi.numerics.moments import Moments
from jaxposi.numerics.precision import Array


def conjugate_parts(z: Array, weight: Array, loc: Array, scale: Array) -> Moments:
    """The moments of `weight * N(t; loc, scale²) * exp(-(z - t)² / 2)`, for each component."""
    inverse_sd = rsqrt(1 + scale**2)
    residual, sd = (z - loc) * inverse_sd, scale * inverse_sd
    return Moments(-residual * residual / 2, weight * inverse_sd, loc + scale * sd * residual, sd * sd)
