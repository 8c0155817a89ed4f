"""The ways in which a row's numbers give an estimate, a standard error and z."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from jaxposi.arrays import Floats
from jaxposi.interfaces.inputs.columns import Column, Values
from jaxposi.interfaces.inputs.z_values import ZRange, critical_value, rounding, z_from_log_p, z_range_of_p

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


class Source(NamedTuple):
    """The columns that give the standard error, and whether they are on a ratio's scale."""

    form: str
    columns: tuple[Column, ...]
    of_ratio: bool = False

    @property
    def column(self) -> Column:
        """The only one, or an interval's lower end."""
        return self.columns[0]

    @property
    def has_units(self) -> bool:
        """Whether it is in the estimate's units. If not, it states z by itself."""
        return self.form in ("se", "variance", "interval")

    @property
    def option(self) -> str:
        return " ".join([self.column.option, *(column.name for column in self.columns)])

    def __str__(self) -> str:
        return " to ".join(column.name for column in self.columns)


@dataclass(frozen=True)
class Reading:
    """An estimate with a source of its standard error.

    With no `effect` the estimate is `statistic` times the standard error, or else z itself.
    """

    effect: Effect | None
    source: Source
    statistic: Column | None = None

    @property
    def columns(self) -> list[Column]:
        extra = [self.effect.column] if self.effect else [self.statistic] if self.statistic else []
        return [*extra, *self.source.columns]

    def apply(self, values: Values, df: Floats | float = np.inf) -> tuple[Floats, Floats]:
        """b and se. An interval is taken for a t interval with `df` degrees of freedom."""
        form, numbers = self.source.form, [values[column.position] for column in self.source.columns]
        if not self.source.has_units:
            z = self._stated_z(values)
            if self.effect is None:
                return z, np.ones_like(z)
            return (b := self.effect.estimates(values)), abs(b / z)
        if form == "interval":
            lower, upper = np.log(numbers) if self.source.of_ratio else numbers
            se = (upper - lower) / (2 * critical_value(df))
        else:
            se = np.sqrt(numbers[0]) if form == "variance" else numbers[0]
        if self.effect is None:
            return values[self.columns[0].position] * se, se
        if self.source.of_ratio and form != "interval":
            se = se / values[self.effect.column.position]
        return self.effect.estimates(values), se

    def z_range(self, values: Values) -> ZRange:
        """|z|, with its range over every way of rounding the numbers."""
        if self.source.form == "p":
            column = self.source.column
            return z_range_of_p(values[column.position], is_log=column.role == "log10p")
        columns = self.columns if self.source.has_units else self.source.columns
        ends = [(x - rounding(x), x + rounding(x)) for x in (values[column.position] for column in columns)]
        positions = [column.position for column in columns]
        corners = np.array([self._z(dict(zip(positions, corner, strict=True))) for corner in product(*ends)])
        is_open = np.isnan(corners).any(0)  # a ratio or an error might be zero
        least = np.where(is_open | (corners.min(0) * corners.max(0) <= 0), 0, abs(corners).min(0))
        return ZRange(abs(self._z(values)), least, np.where(is_open, np.inf, abs(corners).max(0)))

    def describe(self) -> list[str]:
        form, effect = self.source.form, self.effect
        if effect is None and self.statistic is None:
            return [
                f"The table has no effect sizes, so the estimate is {self.source} and its standard error 1."
            ]
        se = {
            "se": f"{self.source}",
            "variance": f"the square root of {self.source}",
            "interval": f"from the 95% interval {self.source}",
        }.get(form, f"from the estimate and {self.source}")
        if effect and self.source.of_ratio and form != "interval":
            se += f" / {effect.column.name}"
        estimate = effect or f"{self.columns[0].name} times the standard error"
        scale = ["The results are on the log scale."] if effect and effect.is_ratio else []
        return [f"Estimate: {estimate}. Standard error: {se}.", *scale]

    def _z(self, values: Values) -> Floats:
        if not self.source.has_units:
            return self._stated_z(values)
        b, se = self.apply(values)
        return np.where(se > 0, b / se, np.nan)

    def _stated_z(self, values: Values) -> Floats:
        number = values[self.source.column.position]
        if self.source.form == "p":
            return z_from_log_p(number)
        return np.sqrt(number) if self.source.form == "chi_square" else number


def offsets(effect: Effect, interval: Source, values: Values) -> Floats:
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
