"""Each row's estimate and standard error, from whatever the table offers."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from jaxposi.interfaces.results.columns import choose_columns
from jaxposi.interfaces.results.dialects import VARIANT_TESTS
from jaxposi.interfaces.results.student import could_be_t, implied_df, z_from_log_p, z_from_t
from jaxposi.interfaces.tables.cells import Floats, find_decimal_mark, logarithms, numbers

# Without a t column, larger p-values may have other causes, so only a gross difference counts.
_FEW_DF = 20


class Note(enum.IntEnum):
    """Why a row has no result."""

    NONE = 0
    COVARIATE = enum.auto()
    TOTALS = enum.auto()
    NO_ESTIMATE = enum.auto()
    BAD_ESTIMATE = enum.auto()
    NO_SE = enum.auto()
    BAD_SE = enum.auto()
    NO_DF = enum.auto()
    NO_THRESHOLD = enum.auto()
    NOT_SELECTED = enum.auto()
    NO_POSTERIOR = enum.auto()


NOTES = {
    Note.NONE: "",
    Note.COVARIATE: "covariate or other test",
    Note.TOTALS: "row of totals",
    Note.NO_ESTIMATE: "estimate is missing or not a number",
    Note.BAD_ESTIMATE: "estimate is infinite",
    Note.NO_SE: "standard error is missing or not a number",
    Note.BAD_SE: "standard error is not positive and finite",
    Note.NO_DF: "degrees of freedom are missing or not positive",
    Note.NO_THRESHOLD: "threshold is missing",
    Note.NOT_SELECTED: "not selected",
    Note.NO_POSTERIOR: "no proper posterior",
}


class Estimates(NamedTuple):
    """A batch of rows. `b` and `se` mean something only where `note` is zero."""

    b: Floats
    se: Floats
    log_p: Floats | None
    note: NDArray[np.int8]

    def finest_size(self) -> Floats:
        """Each usable row's |z|, from its p-value where that agrees.

        A table is cut on p, which it prints with more digits than b and se.
        """
        rows = self.note == Note.NONE
        size = abs(self.b[rows] / self.se[rows])
        if self.log_p is None:
            return size
        from_p = z_from_log_p(self.log_p[rows])
        return np.where(abs(from_p - size) < size / 3, from_p, size)


class EstimateReader:
    """Settles on a reading of the table from its first rows, and applies that to each batch.

    Args:
        sample: The table's first rows.
        named: The columns that the user named, by role.
        df: The degrees of freedom that the user gave, if any.
    """

    def __init__(self, sample: pa.RecordBatch, named: Mapping[str, str], df: float | None) -> None:
        columns = choose_columns(sample, named)
        self.position, self._source = dict(columns.position), columns.source
        self._name = {role: sample.schema.names[position].strip() for role, position in self.position.items()}
        cells = {role: sample.column(position) for role, position in self.position.items()}
        self.decimal_mark = find_decimal_mark([column[:2000] for column in cells.values()])
        self._test = self._variant_test(cells)
        self._df = df
        if df is not None:
            self.position.pop("df", None)
        if "se" in named and "p" not in named and "p" in cells and (self._numbers(cells, "p") > 1).any():
            del self.position["p"]  # the user has said what matters, and this is some other p

        self._logged, self._se_of_ratio, self._implied_df = "ratio" in self.position, False, np.inf
        values = self._values(cells)
        with np.errstate(all="ignore"):
            self._settle_scale(values)
            self._settle_df(values)
            self._p_tells_z = "log_p" in values and self._p_is_two_sided_and_fine(values)

    def read(self, columns: Mapping[int, pa.Array]) -> Estimates:
        """`columns` holds, by position, at least the columns in `self.position`."""
        cells = {role: columns[position] for role, position in self.position.items()}
        values = self._values(cells)
        with np.errstate(all="ignore"):
            b, plain_se = self._estimate_and_se(values)
            se = plain_se * self._widening(abs(b / plain_se), values)
            problems = {
                Note.COVARIATE: self._is_covariate(cells),
                Note.NO_ESTIMATE: np.isnan(b),
                Note.BAD_ESTIMATE: np.isinf(b),
                Note.NO_SE: np.isnan(plain_se),
                Note.BAD_SE: ~(plain_se > 0) | np.isinf(plain_se) | np.isinf(b / plain_se),
                Note.NO_DF: ~np.isfinite(se),
            }
        note = np.select(list(problems.values()), list(problems), 0).astype(np.int8)
        return Estimates(b, se, values["log_p"] if self._p_tells_z else None, note)

    def describe(self) -> list[str]:
        """The reading, in plain words."""
        name = self._name
        effect, statistic = name.get("estimate", name.get("ratio")), name.get("z", name.get("t"))
        if self._source is None:
            lines = [
                f"The table has no effect sizes, so the estimate is {statistic} and its standard error 1."
            ]
        else:
            estimate = f"{statistic} times the standard error" if effect is None else effect
            se = {
                "se": f"{name.get('se')} / {effect}" if self._se_of_ratio else name.get("se"),
                "variance": f"the square root of {name.get('variance')}",
                "lower": f"from the 95% interval {name.get('lower')} to {name.get('upper')}",
            }.get(self._source, f"from the estimate and {name[self._source]}")
            lines = [
                f"Estimate: {f'the log of {estimate}' if self._logged else estimate}. Standard error: {se}."
            ]
        if self._logged:
            lines.append("The results are on the log scale.")
        if degrees := self._describe_df():
            lines.append(
                f"The statistics follow a t distribution ({degrees}), so the standard errors were widened "
                "to give its p-values. --df inf turns this off."
            )
        return lines

    def _describe_df(self) -> str | None:
        if self._source in ("p", "log10p"):
            return None
        if "df" in self.position:
            return f"degrees of freedom from {self._name['df']}"
        if self._df is not None and np.isfinite(self._df):
            return f"{self._df:g} degrees of freedom"
        if np.isfinite(self._implied_df):
            p = self._name.get("p", self._name.get("log10p"))
            return f"about {self._implied_df:,.0f} degrees of freedom, going by {p}"
        return None

    def _variant_test(self, cells: Mapping[str, pa.Array]) -> str | None:
        seen = set(_labels(cells["test"]).unique().to_pylist()) if "test" in cells else set()
        test = next((test for test in VARIANT_TESTS if test in seen), None)
        if test is None:
            self.position.pop("test", None)
        return test

    def _is_covariate(self, cells: Mapping[str, pa.Array]) -> NDArray[np.bool_]:
        if self._test is None:
            return np.array(False)
        return pc.not_equal(_labels(cells["test"]), self._test).to_numpy(zero_copy_only=False)

    def _numbers(self, cells: Mapping[str, pa.Array], role: str) -> Floats:
        return numbers(cells[role], self._name[role], self.decimal_mark)

    def _values(self, cells: Mapping[str, pa.Array]) -> dict[str, Floats]:
        """The numbers by role, with the related roles merged into `effect`, `statistic` and `log_p`."""
        merged = {"estimate": "effect", "ratio": "effect", "z": "statistic", "t": "statistic"}
        roles = [role for role in self.position if role not in ("test", "p")]
        values = {merged.get(role, role): self._numbers(cells, role) for role in roles}
        if "p" in self.position:
            values["log_p"] = logarithms(cells["p"], self._name["p"], self.decimal_mark)
            if (above := np.flatnonzero(values["log_p"] > 0)).size:
                raise ValueError(
                    f"column {self._name['p']!r} holds {cells['p'][above[0]].as_py()}, but a p-value is at "
                    "most 1; if these are -log10 p, call the column LOG10P"
                )
        elif "log10p" in values:  # tools differ on its sign
            values["log_p"] = -abs(values["log10p"]) * np.log(10)
        return values

    def _settle_scale(self, values: Mapping[str, Floats]) -> None:
        """Finds ratios that are not named so (as in broom), and standard errors of ratios (as in Stata)."""
        effect = values.get("effect")
        if effect is None or (effect <= 0).any():
            return
        log, size = np.log(effect), _stated_size(values)
        if "se" in values and size is not None and self._source == "se":
            se = values["se"]
            as_log, as_ratio = _misfit(abs(log) / se, size), _misfit(abs(log) * effect / se, size)
            self._logged |= _clearly_less(min(as_log, as_ratio), _misfit(effect / se, size))
            self._se_of_ratio = self._logged and _clearly_less(as_ratio, as_log)
        elif "lower" in values and "upper" in values:
            lower, upper = values["lower"], values["upper"]
            geometric, arithmetic = np.sqrt(lower * upper), (lower + upper) / 2
            self._logged |= _clearly_less(_misfit(geometric, effect), _misfit(arithmetic, effect))
        elif "statistic" in values:
            statistic = values["statistic"]
            self._logged |= bool((statistic < 0).any() and not (statistic * log < 0).any())

    def _settle_df(self, values: Mapping[str, Floats]) -> None:
        if self._df is not None or "df" in values or "log_p" not in values or self._source in ("p", "log10p"):
            return
        b, se = self._estimate_and_se(values)
        df = implied_df(abs(b / se), z_from_log_p(values["log_p"]))
        self._implied_df = df if "t" in self.position or df < _FEW_DF else np.inf

    def _p_is_two_sided_and_fine(self, values: Mapping[str, Floats]) -> bool:
        b, se = self._estimate_and_se(values)
        log_p, size = values["log_p"], abs(b / se)
        as_one_sided = _misfit(z_from_log_p(log_p + np.log(2)), size)
        is_one_sided = _clearly_less(as_one_sided, _misfit(z_from_log_p(log_p), size))
        return not is_one_sided and not _has_few_decimals(np.exp(log_p[log_p < np.inf])).all()

    def _estimate_and_se(self, values: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        if self._source is None:
            return values["statistic"], np.ones_like(values["statistic"])
        to_scale = np.log if self._logged else np.asarray
        if self._source in ("se", "variance"):
            se = values["se"] if self._source == "se" else np.sqrt(values["variance"])
            if "effect" not in values:
                return values["statistic"] * se, se
            return to_scale(values["effect"]), se / values["effect"] if self._se_of_ratio else se
        b = to_scale(values["effect"])
        if self._source == "lower":
            df = values.get("df", self._df)
            half_width = ndtri(0.975) if df is None else stdtrit(df, 0.975)
            return b, (to_scale(values["upper"]) - to_scale(values["lower"])) / (2 * half_width)
        return b, abs(
            b / (values["statistic"] if self._source in ("z", "t") else z_from_log_p(values["log_p"]))
        )

    def _widening(self, size: Floats, values: Mapping[str, Floats]) -> Floats | float:
        """The factor on se that gives `b / se` the p-value of the t test."""
        if self._describe_df() is None:
            return 1.0
        size = np.maximum(size, 1e-4)  # the factor has a limit at zero
        if np.isinf(self._implied_df):
            return size / z_from_t(size, values.get("df", self._df or np.inf))
        # A row's own p-value allows for its own df, unless it has too few digits to tell.
        z = z_from_log_p(values["log_p"])
        typical = _has_few_decimals(np.exp(values["log_p"])) | ~could_be_t(size, z)
        z[typical] = z_from_t(size[typical], self._implied_df)
        return size / z


def _has_few_decimals(p: Floats) -> NDArray[np.bool_]:
    return abs(p - p.round(3)) <= 1e-9 * p


def _labels(column: pa.Array) -> pa.Array:
    return pc.ascii_upper(pc.ascii_trim_whitespace(column.cast(pa.string()).fill_null("")))


def _stated_size(values: Mapping[str, Floats]) -> Floats | None:
    """|z| as the table's own statistic, p-value or interval for a ratio gives it."""
    if "statistic" in values:
        return abs(values["statistic"])
    if "log_p" in values:
        return z_from_log_p(values["log_p"])
    if "lower" in values and "upper" in values:
        return abs(np.log(values["effect"])) * 2 * ndtri(0.975) / np.log(values["upper"] / values["lower"])
    return None


def _misfit(ours: Floats, theirs: Floats) -> float:
    errors = abs(np.log(ours / theirs))
    errors = errors[np.isfinite(errors)]
    return float(np.median(errors)) if len(errors) else np.inf


def _clearly_less(misfit: float, rival: float) -> bool:
    return misfit < 0.02 and 5 * misfit + 0.002 < rival < np.inf
