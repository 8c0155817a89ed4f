"""The ways in which a row's numbers give an estimate, a standard error and z."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.columns import Column
from jaxposi.interfaces.inputs.digits import Sizes, rounding
from jaxposi.interfaces.inputs.fields import Values
from jaxposi.interfaces.inputs.pvalues import sizes_of_p, z_from_log_p
from jaxposi.interfaces.inputs.student import critical_value

FORMS = ("se", "variance", "statistic", "interval", "chi_square", "p")
"""What can give a standard error, best first."""


class Effect(NamedTuple):
    """The column of the estimates, and whether it holds ratios, whose logs are wanted."""

    column: Column
    is_ratio: bool

    def estimates(self, values: Values) -> Floats:
        printed = values[self.column.position]
        return np.log(printed) if self.is_ratio else printed

    def __str__(self) -> str:
        return f"the log of {self.column.name}" if self.is_ratio else self.column.name


class Basis(NamedTuple):
    """The columns that give the standard error, and whether they are on a ratio's scale."""

    form: str
    columns: tuple[Column, ...]
    of_ratio: bool = False

    @property
    def is_spread(self) -> bool:
        """Whether it is in the estimate's units. If not, it states z by itself."""
        return self.form in ("se", "variance", "interval")

    @property
    def option(self) -> str:
        return " ".join([self.columns[0].option, *(column.name for column in self.columns)])

    def __str__(self) -> str:
        return " to ".join(column.name for column in self.columns)


@dataclass(frozen=True)
class Reading:
    """An estimate with a source of its standard error.

    With no `effect` the estimate is `statistic` times the standard error, or else z itself.
    """

    effect: Effect | None
    basis: Basis
    statistic: Column | None = None

    @property
    def columns(self) -> list[Column]:
        extra = [self.effect.column] if self.effect else [self.statistic] if self.statistic else []
        return [*extra, *self.basis.columns]

    def apply(self, values: Values, df: Floats | float = np.inf) -> tuple[Floats, Floats]:
        """b and se. An interval is taken for a t interval with `df` degrees of freedom."""
        form, numbers = self.basis.form, [values[column.position] for column in self.basis.columns]
        if not self.basis.is_spread:
            z = self._stated_z(values)
            if self.effect is None:
                return z, np.ones_like(z)
            return (b := self.effect.estimates(values)), abs(b / z)
        if form == "interval":
            lower, upper = np.log(numbers) if self.basis.of_ratio else numbers
            se = (upper - lower) / (2 * critical_value(df))
        else:
            se = np.sqrt(numbers[0]) if form == "variance" else numbers[0]
        if self.effect is None:
            return values[self.columns[0].position] * se, se
        if self.basis.of_ratio and form != "interval":
            se = se / values[self.effect.column.position]
        return self.effect.estimates(values), se

    def sizes(self, values: Values) -> Sizes:
        """|z|, with its range over every way of rounding the numbers."""
        if self.basis.form == "p":
            (column,) = self.basis.columns
            return sizes_of_p(values[column.position], is_log=column.role == "log10p")
        columns = self.columns if self.basis.is_spread else self.basis.columns
        ends = [(x - rounding(x), x + rounding(x)) for x in (values[column.position] for column in columns)]
        positions = [column.position for column in columns]
        corners = np.array([self._z(dict(zip(positions, corner, strict=True))) for corner in product(*ends)])
        is_open = np.isnan(corners).any(0)  # a ratio or an error might be zero
        least = np.where(is_open | (corners.min(0) * corners.max(0) <= 0), 0, abs(corners).min(0))
        return Sizes(abs(self._z(values)), least, np.where(is_open, np.inf, abs(corners).max(0)))

    def describe(self) -> list[str]:
        form, effect = self.basis.form, self.effect
        if effect is None and self.statistic is None:
            return [
                f"The table has no effect sizes, so the estimate is {self.basis} and its standard error 1."
            ]
        se = {
            "se": f"{self.basis}",
            "variance": f"the square root of {self.basis}",
            "interval": f"from the 95% interval {self.basis}",
        }.get(form, f"from the estimate and {self.basis}")
        if effect and self.basis.of_ratio and form != "interval":
            se += f" / {effect.column.name}"
        estimate = effect or f"{self.columns[0].name} times the standard error"
        scale = ["The results are on the log scale."] if effect and effect.is_ratio else []
        return [f"Estimate: {estimate}. Standard error: {se}.", *scale]

    def _z(self, values: Values) -> Floats:
        if not self.basis.is_spread:
            return self._stated_z(values)
        b, se = self.apply(values)
        return np.where(se > 0, b / se, np.nan)

    def _stated_z(self, values: Values) -> Floats:
        number = values[self.basis.columns[0].position]
        if self.basis.form == "p":
            return z_from_log_p(number)
        return np.sqrt(number) if self.basis.form == "chi_square" else number


def offsets(effect: Effect, interval: Basis, values: Values) -> Floats:
    """How far each estimate is from the middle of its interval, in widths, beyond any rounding."""

    def on_scale(column: Column, is_log: bool) -> tuple[Floats, Floats]:
        printed = values[column.position]
        return (np.log(printed), rounding(printed) / printed) if is_log else (printed, rounding(printed))

    b, error = on_scale(effect.column, effect.is_ratio)
    (lower, below), (upper, above) = (on_scale(column, interval.of_ratio) for column in interval.columns)
    distances = np.maximum(abs(b - (lower + upper) / 2) - error - (below + above) / 2, 0) / abs(upper - lower)
    ends = [values[column.position] for column in interval.columns]
    rows = (
        np.isfinite(b + ends[0] + ends[1]) & (ends[0] != ends[1]) & ((ends[0] != 0) | (not interval.of_ratio))
    )
    return np.nan_to_num(distances[rows], nan=np.inf) if rows.any() else np.array([0.5])
