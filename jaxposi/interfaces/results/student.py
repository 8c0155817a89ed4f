"""Widening the standard errors of t statistics, so that b / se is the z with the same p-value."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri_exp, stdtr

from jaxposi.interfaces.results.fields import Fields, Values
from jaxposi.interfaces.results.pvalues import has_few_decimals, z_from_log_p
from jaxposi.interfaces.tables.numbers import Floats

_SAMPLE = 500
_MOST_DF = 1e4
# Without a t column, larger p-values may have other causes, so only a gross difference counts.
_FEW_DF = 20


@dataclass(frozen=True)
class Widening:
    """The t distribution that a table's statistics follow.

    Attributes:
        origin: Where the degrees of freedom come from, in words.
        df: Their typical number, unless a column holds each row's own.
        is_implied: Whether the p-values imply it.
    """

    origin: str
    df: float = np.nan
    is_implied: bool = False

    def factor(self, size: Floats, values: Values) -> Floats:
        """What multiplies se, given each |t|."""
        size = np.maximum(size, 1e-4)  # the factor has a limit at zero
        if not self.is_implied:
            return size / _z_from_t(size, values.get("df", self.df))
        # A row's own p-value allows for its own df, unless it has too few digits to tell.
        z = z_from_log_p(values["log_p"])
        typical = has_few_decimals(values["log_p"]) | ~_could_be_t(size, z)
        z[typical] = _z_from_t(size[typical], self.df)
        return size / z

    def describe(self) -> str:
        return (
            f"The statistics follow a t distribution ({self.origin}), so the standard errors were widened "
            "to give its p-values. --df inf turns this off."
        )


def find_widening(fields: Fields, sample: Values, size: Floats, df: float | None) -> Widening | None:
    """Goes by the user's `df`, a column, or how the sample's p-values relate to `size`, its |b / se|."""
    if fields.source in ("p", "log10p") or df == np.inf:
        return None
    if df is not None:
        return Widening(f"{df:g} degrees of freedom", df)
    if "df" in sample:
        return Widening(f"degrees of freedom from {fields.name['df']}")
    if "log_p" not in sample:
        return None
    df = _implied_df(size, z_from_log_p(sample["log_p"]))
    if df >= (_MOST_DF if "t" in fields.position else _FEW_DF):
        return None
    p = fields.name.get("p", fields.name.get("log10p"))
    return Widening(f"about {df:,.0f} degrees of freedom, going by {p}", df, is_implied=True)


def _z_from_t(size: Floats, df: Floats | float) -> Floats:
    """The |z| with the same p-value as this |t|."""
    tail = stdtr(df, -size)
    z = 0 - ndtri_exp(np.log(tail))
    # Wallace's approximation, where the tail underflows.
    return np.where(tail < 1e-300, np.sqrt((df - 0.5) * np.log1p(size * size / df)), z)


def _could_be_t(size: Floats, z: Floats) -> NDArray[np.bool_]:
    """Whether some df of about one or more gives this |t| the p-value of this |z|."""
    cauchy = 0 - ndtri_exp(np.log(np.arctan(1 / size) / np.pi))
    return (z < size) & (z >= 0.99 * cauchy)


def _implied_df(size: Floats, z: Floats) -> float:
    """The typical degrees of freedom, given each |t| and the |z| of its p-value.

    Huge or infinite if the p-values are a normal test's, or do not belong to these statistics.
    """
    rows = np.flatnonzero(np.isfinite(size) & np.isfinite(z) & (z > 0))
    # t and z part ways as they grow, so large rows tell the most. The very largest p may be capped.
    rows = rows[np.argsort(-size[rows])][: max(len(rows) // 3, 5)]
    rows = rows[:: len(rows) // _SAMPLE + 1]
    size, z = size[rows], z[rows]
    if not len(rows) or _could_be_t(size, z).mean() < 0.8:
        return np.inf
    low, high = np.zeros_like(size), np.full_like(size, np.log(10 * _MOST_DF))
    for _ in range(40):
        middle = (low + high) / 2
        too_few = _z_from_t(size, np.exp(middle)) < z
        low, high = np.where(too_few, middle, low), np.where(too_few, high, middle)
    return float(np.exp(np.median(low)))
