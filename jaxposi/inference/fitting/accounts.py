"""An account of a table: a family of priors, and a filter. Every account is a density of the same rows.

The effect is `centre + se^power × x`, where x is a mixture of normals on a grid of scales.
"""

import dataclasses
import math
from typing import Literal, NamedTuple

import numpy as np

from jaxposi.arrays import Bools, Floats
from jaxposi.inference.fitting.cells import HUGE, Cells
from jaxposi.inference.fitting.filters import Filter
from jaxposi.inference.fitting.observed import Observed

_MOST_SCALES = 60
# A skewed family also has, for each scale s, a normal with its mean at ±0.8 s and an sd of 0.5 s.
_SKEW_MEAN, _SKEW_SD = 0.8, 0.5


@dataclasses.dataclass(frozen=True)
class Account:
    """How a table may have come about.

    Attributes:
        shape: `"symmetric"` or `"skewed"` about the centre; `"mirrored"`, with one cluster at the centre
            and one at its negative; or `"normal"`, a single normal with this `variance`.
        powers: 0 for the effect scale, and 1 for the z scale. Several give components of each.
        centre: In the units of b.
        variance: Of the single normal, for a row whose se is the median, in the square of that.
        se_factor: What the stated standard errors must be multiplied by.
        filter: What kept rows from the table, if anything did.
        free: Which of `centre`, `variance` and `se_factor` are fitted.
    """

    shape: Literal["symmetric", "skewed", "mirrored", "normal"] = "symmetric"
    powers: tuple[float, ...] = (0.0,)
    centre: float = 0.0
    variance: float = 0.0
    se_factor: float = 1.0
    filter: Filter | None = None
    free: tuple[str, ...] = ()

    def changed(self, **changes: object) -> "Account":
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]


class Components(NamedTuple):
    """Normals with mean `centre_factor × centre + loc` and sd `scale × se^power`, all over the unit."""

    centre_factor: Floats
    loc: Floats
    scale: Floats
    power: Floats

    def after_centre(self) -> "Components":
        """A point mass at the centre, and then these."""
        return _components((1, 0, 0, 0), self)

    def take(self, chosen: Bools) -> "Components":
        return Components(*(field[chosen] for field in self))


def _components(*groups: tuple[Floats | float, ...]) -> Components:
    columns = [np.broadcast_arrays(*map(np.atleast_1d, group)) for group in groups]
    return Components(*np.concatenate(columns, axis=1).astype(float))


class Shifts(NamedTuple):
    """What its covariates add to each cell's centre, in multiples of the unit, and to its log scale."""

    loc: Floats | float = 0.0
    log_scale: Floats | float = 0.0

    @property
    def are_absent(self) -> bool:
        return not np.ndim(self.loc) and not np.ndim(self.log_scale)


NO_SHIFTS = Shifts()


def grid_of_components(account: Account, cells: Cells, log_unit: float, shifts: Shifts) -> Components:
    """A point mass, then steps of √2 from a tenth of the least se to twice the largest effect in sight."""
    if account.shape == "normal":
        return _components((1, 0, 1, account.powers[0]))
    log_se = cells.log_se - log_unit
    centre = (account.centre / math.exp(log_unit) + shifts.loc) * np.exp(-log_se)
    residual = abs(cells.z) - abs(centre) if account.shape == "mirrored" else cells.z - centre
    log_excess = np.log(np.clip(residual**2 - 1, 1, HUGE**2)) / 2
    groups: list[tuple[Floats | float, ...]] = [(1, 0, 0, account.powers[0])]
    for order, power in enumerate(account.powers):
        noise = (1 - power) * log_se - shifts.log_scale
        smallest = noise.min() + math.log(0.1 * account.se_factor)
        largest = math.log(2) + (noise + log_excess).max()
        step = max(math.log(2) / 2, (largest - smallest) / (_MOST_SCALES - 1))
        scales = np.exp(smallest + step * np.arange(math.ceil((largest - smallest) / step - 1e-9) + 1))
        if len(account.powers) > 1:
            scales = scales[::-1][order % 2 :: 2][::-1]  # the powers fill each other's gaps
        groups.append((1, 0, scales, power))
        if account.shape == "skewed" and power == 0:
            # Skew cannot be seen in components far narrower than the noise.
            wide = scales[scales >= 0.5 * math.exp(cells.quantile(noise, 0.1))]
            groups += [(1, sign * _SKEW_MEAN * wide, _SKEW_SD * wide, 0) for sign in (1, -1)]
    if account.shape == "mirrored":
        groups += [(-1, *group[1:]) for group in groups]
    if account.centre and shifts.are_absent:
        # Exact nulls stay at zero, wherever the other effects lie. Covariates move a prior only as a whole.
        groups.append((0, 0, 0, 0))
    return _components(*groups)


class Densities(NamedTuple):
    """Under weights w, a cell's z has the density `exp(offset) × w @ density / w @ probability`."""

    density: Floats
    probability: Floats | None
    offset: Floats

    def log_density(self, weights: Floats) -> Floats:
        selected = 1 if self.probability is None else weights @ self.probability
        return self.offset + np.log(weights @ self.density) - np.log(selected)


def densities(account: Account, components: Components, observed: Observed, shifts: Shifts) -> Densities:
    """A line for each component. The constant of the normal density is left out."""
    cells, log_unit = observed.cells, observed.log_unit
    log_se = cells.log_se - log_unit
    centre_factor, loc, scale, _ = (field[:, None] for field in components)
    variance = scale**2 * (account.variance if account.shape == "normal" else 1)
    powers, own = np.unique(components.power, return_inverse=True)
    stretch = np.exp(2 * (np.outer(powers - 1, log_se) + shifts.log_scale))[own]
    precision = 1 / np.sqrt(account.se_factor**2 + variance * stretch)
    mean: Floats | float = 0.0
    if account.centre or np.ndim(shifts.loc) or loc.any():
        centre = account.centre / math.exp(log_unit) + shifts.loc
        mean = (centre_factor * centre + loc * np.exp(shifts.log_scale)) * np.exp(-log_se)
    exponent = (cells.z - mean) * precision
    exponent *= exponent
    least = exponent.min(0)
    # Floors keep out denormal numbers, which slow every later product. The probability's is the higher,
    # so that a component that is on both floors gives the row next to no density.
    density = np.exp(np.maximum((least - exponent) / 2, -300), out=exponent)
    density *= precision
    if account.filter is None:
        return Densities(density, None, -least / 2)
    probability = account.filter.probability(cells, mean, precision)
    greatest = probability.max(0)
    offset = account.filter.log_weight(cells) - least / 2 - np.log(greatest)
    return Densities(density, np.maximum(probability / greatest, math.exp(-150)), offset)
